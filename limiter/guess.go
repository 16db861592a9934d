package limiter

import (
	"math"
	"time"
)

// A Guess is a limit inferred from throttles alone.
//
// At a Wall it takes the highest rate that would explain it, and paces requests just below that: too
// high a guess soon meets another wall and is mended, whereas too low a one would go unnoticed.
// Between walls the pace rises, by twice as much each time. At walls that keep coming it is cut ever
// deeper, and if that does not stop them a Trial asks whether a pace helps at all.
type Guess struct {
	_ struct{} `cbor:",toarray"`

	History   History
	Wall      Wall
	Stood     Instant // that of the last wall
	Recovered Instant // when the request that ended it was sent
	Victims   int     // different requests that have been throttled
	Misled    bool    // a wall may have been drawn out by a request that is always throttled
	Stray     Budget  // the window of a first wall, if it had only one

	Pace    Pace
	Since   Instant // when it was last set after a wall
	Size    int64   // the most that the API has accepted in the window of a wall
	Failed  float64 // the pace, per second, that met the last wall
	Set     float64 // the one that followed it
	Before  float64 // and the one before the last rise since then, if there has been one
	Growth  float64 // the next rise
	Owed    int64   // requests that must go at full pace before it
	Cuts    int     // since a rise last took the pace back to where it had failed
	Calmest int64   // the most that were accepted between two of those
	Drain   Drain
	Trial   Trial
}

const (
	leastGrowth = 0.004
	closeEnough = 0.1
	wallsWorth  = 30           // requests to be sent for each that a wall cost, before the next is sought
	surelyAlone = stubborn + 2 // throttles of a request that has been singled out
	outgrown    = 16           // times the pace that followed the last wall
)

// active reports whether the key has met a throttle that is not yet forgotten.
func (g *Guess) active() bool { return g.Victims > 0 }

// check says what, if anything, keeps a request from going.
func (g *Guess) check(deadline, now Instant) block {
	if !g.Pace.known() {
		return block{}
	}
	until := g.Pace.earliest(deadline, now)
	if until <= now {
		return block{}
	}
	return block{Delay: Delay{Cause: CauseLearned, Name: g.Pace.String()}, until: min(until, g.expires())}
}

// take counts an admission.
func (g *Guess) take(now Instant) {
	if g.History.add(now); !g.Pace.known() {
		return
	}
	if g.Pace.take(now); g.Pace.pressed(now) && !g.Wall.standing() {
		if g.Owed--; g.Owed <= 0 {
			g.rise(now)
		}
	}
}

func (g *Guess) rise(now Instant) {
	if g.Before = g.Pace.rate(); g.Before > outgrown*g.Set {
		g.Pace = Pace{}
		return
	}
	g.Pace.set(g.Size, g.Before*(1+g.Growth), now)
	g.Growth = min(1, 2*g.Growth)
	g.Owed = g.lap()
}

// lap is how many requests go before the next rise: a window's worth, and enough to show a small excess.
func (g *Guess) lap() int64 { return max(g.Size, int64(max(5, min(20, 1/g.Growth)))) }

// throttled takes in a throttle that no header explains.
func (g *Guess) throttled(rep *report, sent Instant) {
	switch {
	case sent < g.Recovered:
	case g.alone(rep):
		if g.Misled && rep.outcome.Throttles <= surelyAlone {
			g.Misled, g.Pace = false, Pace{} // so it is to be learned anew
		}
	default:
		first := rep.outcome.Throttles <= 1
		if g.Wall.add(sent, &rep.outcome, g.Pace.pressed(sent)); first {
			g.Wall.Victims++
			g.Victims++
		}
	}
}

// alone reports whether a throttle is surely about its request. Being singled out is not enough, since
// at an empty bucket one gets through for each that does not.
func (g *Guess) alone(rep *report) bool {
	return rep.singledOut && (g.History.between(g.Recovered, never) >= stubborn || rep.outcome.Throttles >= surelyAlone)
}

// probing returns the backoff to use at a wall. Where that is surely a limit, the steps are finer, as
// the moment at which it ends is what there is to learn.
func (g *Guess) probing(b Backoff, strikes int) Backoff {
	switch {
	case g.Pace.known():
		b.Base = max(g.Pace.step(), g.Pace.window()/24, g.Drain.step()/2)
	case g.Wall.Victims < crowd:
		return b
	}
	step := min(b.Max, scale(b.Base, math.Pow(1.4, float64(min(strikes, 40)))))
	return Backoff{step, step}
}

// passed takes in a request that got through, and learns from the wall if it ends one.
func (g *Guess) passed(sent Instant, stall time.Duration, now Instant) {
	if !g.Wall.standing() || sent <= g.Wall.Last {
		return
	}
	f := g.find(sent, stall)
	g.Misled = g.Misled || g.Wall.Stubborn
	g.Wall, g.Stood, g.Recovered = Wall{}, f.stood, sent
	if f.crowded {
		g.Cuts = 0
	}
	switch {
	case g.Trial.on():
		if g.Trial = g.Trial.after(&f, g.Failed); !g.Trial.on() {
			g.setPace(below*max(g.Failed, float64(f.given)/f.took.Seconds()), closeEnough, &f, now)
		}
	case f.window.Limit == 0:
	case g.Victims == 1: // one stray throttle teaches nothing
		g.Stray = f.window
	case !g.Pace.known():
		if g.Stray.Limit >= f.window.Limit && g.Stray.Window > f.window.Window {
			f.window = g.Stray // this wall was only the first one's burst coming free
		}
		g.Size, g.Stray, g.Cuts, g.Drain = max(g.Size, f.window.Limit), Budget{}, 0, Drain{}
		rate, gap := f.first()
		g.setPace(max(rate, g.Set), gap, &f, now) // a pace is only ever dropped for being too slow
	default:
		rate, gap := g.revise(&f)
		if g.setPace(rate, gap, &f, now); g.Cuts > len(cuts) {
			g.Pace, g.Cuts, g.Calmest, g.Drain, g.Trial = Pace{}, 0, 0, Drain{}, newTrial
		}
	}
}

// setPace sets the pace after a wall. The gap is by what share the limit may be above it.
func (g *Guess) setPace(rate, gap float64, f *finding, now Instant) {
	g.Pace = Pace{}
	g.Pace.set(g.Size, rate, now)
	g.Since, g.Set, g.Before, g.Growth = g.Recovered, rate, 0, max(leastGrowth, min(1, gap)/4)
	if g.Owed = g.lap(); gap < closeEnough {
		const throttles = 2
		unused := g.Recovered.sub(f.stood).Seconds() * rate
		g.Owed += int64(wallsWorth * (throttles + min(unused, float64(g.Size)/2)))
	}
}

// expires is when a guess is forgotten if no wall confirms it.
func (g *Guess) expires() Instant {
	return max(g.Recovered, g.Wall.Stood).add(max(time.Hour, min(Month, scale(g.Pace.window(), 20))))
}
