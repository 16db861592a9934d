package limiter

import (
	"cmp"
	"time"
)

// A finding is what a wall has shown, once a request gets through again.
type finding struct {
	stood   Instant       // the latest moment at which the API is known to have had no room
	window  Budget        // the fullest that ended then
	given   int64         // what the API accepted since the wall before
	took    time.Duration // and in what time
	lasted  time.Duration // from the first throttle until one got through
	victims int
	pressed bool
	crowded bool // it is about the pace, beyond doubt
}

const (
	below = 0.95 // of the rate at a wall
	few   = 10   // requests, below which a count says little
)

// cuts are what is left of the pace after each wall in a series. One more wall begins a trial.
var cuts = [...]float64{below, 0.9, 0.8, 0.8}

// find sums up the wall, given when the request that ends it was sent.
func (g *Guess) find(sent Instant, stall time.Duration) finding {
	if g.Pace.known() {
		stall = 0 // it would only blur an even pace
	}
	w, h := &g.Wall, &g.History
	stood := min(w.Stood, sent-1)
	return finding{
		stood: stood, window: h.fullest(g.Since, stood, stall), given: h.between(g.Recovered, stood), took: stood.sub(g.Stood),
		lasted: sent.sub(w.First), victims: w.Victims, pressed: w.Pressed,
		crowded: w.Victims >= crowd && int64(w.Victims) > h.between(w.First, w.Last),
	}
}

// first returns a first pace, and by what share the limit may be above it.
func (f *finding) first() (rate, gap float64) {
	switch rate = f.window.rate(); {
	case f.window.Window == time.Second && f.window.Limit < few:
		return below * rate, 1 // so small a burst may have come back long before the pause was over
	case f.victims <= 1:
		return rate, closeEnough // the throttles may have been strays, so nothing is given up yet
	default:
		return below * rate, 0
	}
}

// revise returns the pace to follow one that has met a wall, and by what share the limit may be above it.
// The pace goes below the most that the wall allows, and further if the wall is one of a series.
func (g *Guess) revise(f *finding) (rate, gap float64) {
	failed := g.Pace.rate()
	most, gave := g.measure(f, failed)
	if all := g.History.fullest(0, f.stood, 0); g.echoes(all, f.stood) {
		g.Failed = failed
		return below * all.rate(), 0
	}
	rate = below * most
	switch {
	case g.Before > 0 && failed >= g.Failed: // a limit stays where it was
		rate, g.Cuts = min(rate, g.Before), 0
	case g.Cuts > 1 && f.given > g.Calmest*3/2: // slowing down is having its effect
		rate = min(rate, cmp.Or(g.Before, rate))
	case gave > failed/2: // a pace that is further off is only being corrected
		if g.Cuts < len(cuts) {
			rate = min(rate, failed*cuts[g.Cuts])
		}
		g.Cuts++
	}
	if g.Failed, g.Calmest = failed, max(g.Calmest, f.given); g.Cuts == 0 {
		g.Calmest = 0
	}
	if gap = most/rate - 1; g.Before == 0 && g.Growth >= closeEnough {
		gap = max(gap, 2*g.Growth) // the search upward had not begun, so it has not ended
	}
	return rate, gap
}

// measure returns the most that the limit can be after a wall, and about what the API gave.
func (g *Guess) measure(f *finding, failed float64) (most, gave float64) {
	if !f.pressed && !f.crowded { // light traffic says nothing of a limit
		g.Drain = Drain{}
		return failed, failed
	}
	if f.given > max(1, g.Size/2) {
		g.Drain = Drain{}
		if most = min(failed, f.window.rate()); most < failed/2 || g.Size < few {
			g.Size = max(g.Size, f.window.Limit)
		}
		return most, most
	}
	if g.Drain.add(f); g.Drain.telling() || f.crowded {
		return min(failed, g.Drain.rate()), g.Drain.rate()
	}
	return failed, g.Drain.rate()
}
