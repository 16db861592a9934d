package limiter

// A request may be throttled for what it is, and not for the pace. As a retry keeps its place, it
// would be the probe after every pause, and hold up all behind it for as long as it is held. So when
// retries keep failing, an untried request is the probe. If that gets through, one that still does
// not has been singled out, and backs off by itself.

const stubborn = 3 // throttles of one request

// A record is what the line remembers of a ticket's throttles.
type record struct {
	last       Instant
	givesWay   bool
	asideUntil Instant // zero until it is singled out
}

// note takes in a report, and says whether it is a throttle of a request that has been singled out.
func (p *Permit) note(rep *report) (singledOut bool) {
	o := &rep.outcome
	for i, s := range p.spots {
		switch {
		case p.claims[i].Role != Credential:
		case o.Result == Accepted || rep.kind == overdue:
			s.lastAccepted, s.stubborn = max(s.lastAccepted, p.written), false
		case o.Result == Throttled:
			rec := &p.ticket.record
			s.stubborn = s.stubborn || o.Throttles >= stubborn
			singledOut = rec.asideUntil != 0 || o.Throttles >= stubborn && rec.last != 0 && s.lastAccepted >= rec.last
			if rec.last, rec.givesWay = rep.at, s.stubborn; singledOut {
				rec.asideUntil = rep.at.add(o.Backoff.Step(o.Throttles, o.Jitter))
			}
		}
	}
	return singledOut
}

// giveWay ranks a request, for this wait alone, just behind an untried one on the same credential.
func (ln *line) giveWay(w *waiter) {
	for i, s := range w.spots {
		if w.claims[i].Role != Credential {
			continue
		}
		for _, la := range s.lanes[:min(len(s.lanes), maxBatch)] {
			for _, v := range la.waiters[:min(len(la.waiters), maxBatch)] {
				if v.ticket.record.last == 0 {
					if w.rank.before(v.rank) {
						w.rank = rank{v.rank.priority, v.rank.share, ln.limiter.arrivals.Add(1)}
					}
					return
				}
			}
		}
	}
}

// standAside keeps a request out of the line until a time.
func (ln *line) standAside(w *waiter, until, now Instant) {
	ln.limiter.clock.AfterFunc(min(until, w.deadline).sub(now), func() {
		ln.mu.Lock()
		defer ln.mu.Unlock()
		switch t := w.ticket; {
		case w.done:
		case t.Outdated != nil && t.Outdated():
			ln.finish(w, ErrReplan)
		default:
			w.decision.Delay = Delay{Cause: CausePause, Name: "this request keeps being throttled"}
			ln.giveWay(w)
			ln.arrivals = append(ln.arrivals, w)
		}
		ln.work()
	})
}
