package limiter

import "time"

// A Drain is a series of walls that each came long before a window's worth was accepted, as at a
// bucket that has run empty. What the API accepts from the first to the last is then its refill.
type Drain struct {
	_     struct{} `cbor:",toarray"`
	Walls int
	Given int64
	Took  time.Duration
}

func (d *Drain) add(f *finding) {
	d.Walls, d.Given, d.Took = d.Walls+1, d.Given+f.given, d.Took+f.took
}

// telling reports whether the series is too long to be chance.
func (d *Drain) telling() bool { return d.Walls >= 3 || d.Walls == 2 && d.Given >= 20 }

// step is how long the bucket takes over one request. It was half way to the next at the last wall.
func (d *Drain) step() time.Duration { return scale(d.Took, 1/(float64(d.Given)+0.5)) }

func (d *Drain) rate() float64 { return 1 / max(d.step(), 1).Seconds() }

// echoes reports whether what looks like a bucket's refill is rather a window in which a burst followed
// slower traffic. Room then comes free at that slower pace, and says nothing of the limit.
func (g *Guess) echoes(burst Budget, stood Instant) bool {
	d := &g.Drain
	return d.Walls > 0 && d.Given < g.Size*3/2 && burst.rate() > 1.3*d.rate() &&
		g.History.kept(d.rate(), d.Took/2, stood.add(-burst.Window+time.Second))
}
