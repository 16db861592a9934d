package limiter

import "time"

// A Pace keeps requests to a rolling window that was learned, and spaces them evenly once half of it
// is in use. If the window is wrong, that costs a throttle or two and not a burst of them.
type Pace struct {
	_     struct{} `cbor:",toarray"`
	Meter Meter    // has no Limit while there is no pace
	Due   Instant  // when all that was admitted would have gone at an even pace
}

func (p *Pace) known() bool { return p.Meter.Budget.Limit > 0 }

func (p *Pace) rate() float64         { return p.Meter.Budget.rate() }
func (p *Pace) step() time.Duration   { return p.Meter.Budget.refill(1) }
func (p *Pace) window() time.Duration { return p.Meter.Budget.Window }

// pressed reports whether requests have been going about as fast as they may.
func (p *Pace) pressed(now Instant) bool { return p.known() && p.Due.sub(now) > p.window()/2 }

// set changes the pace to a rate per second, in windows of a size, with nothing saved up.
func (p *Pace) set(size int64, rate float64, now Instant) {
	b := Budget{Limit: size, Window: max(time.Millisecond, min(Month, scale(time.Second, float64(size)/rate)))}
	p.Meter, p.Due = p.Meter.rebudget(b, now), now.add(b.Window)
}

// earliest returns when the next request may go. Even spacing is a nicety, so one that could not sit
// out a whole window is only counted.
func (p *Pace) earliest(deadline, now Instant) Instant {
	at := p.Meter.earliest(now, 0, 1)
	if window := p.window(); deadline.sub(now) > window {
		at = max(at, p.Due.add(p.step()-window))
	}
	return at
}

func (p *Pace) take(now Instant) {
	p.Meter.spend(p.aged(now), 1)
	p.Due = min(max(p.Due, now).add(p.step()), now.add(p.window()+p.step()))
}

// aged returns when a request starts to age: a little early, or the lateness of timers would add up
// from one window to the next.
func (p *Pace) aged(admitted Instant) Instant {
	return admitted.add(-min(p.step()/2, p.window()/100))
}

func (p *Pace) String() string {
	b := p.Meter.Budget
	b.Window = b.Window.Round(max(time.Millisecond, min(time.Second, scale(b.Window, 0.01).Truncate(10*time.Millisecond))))
	return "about " + b.String()
}
