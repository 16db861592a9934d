package limiter

import "time"

// A Wall is a run of throttles, up to the request that gets through again.
type Wall struct {
	_           struct{} `cbor:",toarray"`
	First, Last Instant  // when its throttled requests were sent; zero if there is no wall
	Stood       Instant  // the latest moment at which the API is known to have had no room
	Victims     int      // different requests that it has throttled
	Stubborn    bool     // one of them has been throttled again and again
	Pressed     bool     // requests were going as fast as a guess let them
}

// crowd is how many victims show beyond doubt that a wall is about the pace.
const crowd = 5

func (w *Wall) standing() bool { return w.Last != 0 }

// add takes in a throttle.
func (w *Wall) add(sent Instant, o *Outcome, pressed bool) {
	if !w.standing() || sent < w.First {
		w.First = sent
	}
	w.Pressed, w.Stubborn = w.Pressed || pressed, w.Stubborn || o.Throttles >= stubborn
	w.Last, w.Stood = max(w.Last, sent), max(w.Stood, sent)
	if o.Stated {
		// A wait runs from when the API counted, however slow its reply, and may have been rounded up.
		rounding := time.Second
		if o.Dated {
			rounding *= 2 // and so may the date that it is read against
		} else if o.Wait%time.Second != 0 {
			rounding /= 2
		}
		w.Stood = max(w.Stood, sent.add(o.Wait-rounding))
	}
}
