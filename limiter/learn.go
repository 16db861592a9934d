package limiter

import (
	"slices"
	"time"
)

// This file is where a round meets what has been learned: lessons from headers, which lie with the
// key that they count, and guesses from throttles, which lie with the key that those pause. A route's
// state notes which lessons its replies have mentioned, so that one spent pool does not stop another.

// drawing calls visit with each lesson of c that bears on a request.
func (r *round) drawing(p *Permit, c *cell, visit func(l *Lesson, stranger bool)) {
	if len(c.Lessons) == 0 {
		return
	}
	route := r.role(p, Route)
	stranger := route != nil && len(route.Draws) == 0
	for i := range c.Lessons {
		if l := &c.Lessons[i]; route == nil || stranger && l.Latest || slices.Contains(route.Draws, l.ID) {
			visit(l, stranger)
		}
	}
}

// checkLessons says which lesson of c, if any, keeps a request back for longest.
func (r *round) checkLessons(p *Permit, c *cell) (worst block) {
	r.drawing(p, c, func(l *Lesson, stranger bool) {
		worst = worst.or(l.check(stranger, c.load(), r.view.Now))
	})
	return worst
}

// takeLearned counts an admission against what has been learned about c.
func (r *round) takeLearned(p *Permit, claim *Claim, c *cell) {
	r.drawing(p, c, func(l *Lesson, stranger bool) {
		p.ground = max(p.ground, l.take(stranger, r.view.Now))
	})
	if claim.Role == Credential {
		p.countedBefore, p.acceptedBefore = c.Admitted-c.load().Unanswered, c.Guess.History.Accepted
		c.Admitted++
	}
	if claim.Role == Credential || c.Guess.active() {
		c.Guess.take(r.view.Now)
	}
}

// recount corrects what takeLearned assumed, which is that a request is sent when it is admitted and
// then accepted. It may have waited long for a connection, and its reply tells when it was counted.
func (r *round) recount(rep *report, claim *Claim, c *cell) {
	p, o, g, now := rep.permit, &rep.outcome, &c.Guess, r.view.Now
	was, sent, replied := p.admitted, r.sent(rep), r.storeTime(rep.at)
	if !rep.counts {
		was = sent // an earlier report has said so
	}
	refused := o.Result == Throttled || o.Unsent
	if (claim.Role == Credential || g.active()) && (refused || sent != was) {
		if g.History.remove(was); !refused {
			g.History.add(sent)
		}
	}
	var late time.Duration // if it was, the count may have been too
	if o.Result == Accepted {
		late = max(0, replied.sub(sent)-c.Latency.Mean*9/8)
	}
	r.drawing(p, c, func(l *Lesson, _ bool) {
		switch m := &l.Model; {
		case refused:
			m.Meter.refund(m.counted(was), 1, now)
		case o.Result == Accepted && replied.sub(sent) < usualPatience && !c.Latency.slow(sent):
			m.Meter.move(m.counted(was), c.Latency.counted(sent, replied), now)
		default:
			m.Meter.move(m.counted(was), m.counted(sent).add(min(late, m.window()/4)), now)
		}
	})
	if pace := &g.Pace; pace.known() && !refused && p.admitted >= g.Recovered {
		pace.Meter.move(pace.aged(was), pace.aged(sent).add(min(late, pace.window()/4)), now)
	}
}

// sent is when a request was written, by the store's clock. A short wait is not worth correcting for.
func (r *round) sent(rep *report) Instant {
	if written := r.storeTime(rep.written); written.sub(rep.permit.admitted) > 5*time.Millisecond {
		return written
	}
	return rep.permit.admitted
}

// paced reports whether what has been learned spaces out a request.
func (r *round) paced(p *Permit) (paced bool) {
	for _, s := range p.spots {
		c := r.cell(s)
		r.drawing(p, c, func(l *Lesson, _ bool) { paced = paced || l.Counts && l.Left == 0 })
		paced = paced || c.Guess.Pace.known()
	}
	return paced
}

// guessFor returns the guess that learns from a throttle that pauses c. A route that has a guess has
// a limit of its own, however short the wait is this time. Only credentials keep a history before
// their first throttle, so any other key starts from its credential's.
func (r *round) guessFor(p *Permit, c *cell) *Guess {
	credential, route := r.role(p, Credential), r.role(p, Route)
	switch {
	case c == credential && route != nil && route.Guess.Pace.known() && !c.Guess.Pace.known():
		return &route.Guess
	case c != credential && credential != nil && !c.Guess.active():
		c.Guess = Guess{History: credential.Guess.History}
		c.Guess.History.Stretches = slices.Clone(c.Guess.History.Stretches)
	}
	return &c.Guess
}

// hear takes in the quotas of a reply, and reports whether one of them is spent.
func (r *round) hear(rep *report) (spent bool) {
	p, quotas := rep.permit, rep.outcome.Quotas
	credential, route := r.role(p, Credential), r.role(p, Route)
	if credential == nil {
		return false
	}
	if len(quotas) == 0 {
		if len(credential.Lessons) > 0 && route != nil && len(route.Draws) == 0 && rep.outcome.Result == Accepted {
			r.drawing(p, credential, func(l *Lesson, _ bool) { l.Probed = false }) // so the next stranger may try too
			r.noteDraws(credential, route, []string{drawsOnNothing}, credential.learnedUntil())
		}
		return false
	}
	h := &hearing{
		admitted: p.admitted, counted: r.storeTime(min(rep.at, rep.written.add(guard))), replied: r.storeTime(rep.at),
		overlap: max(0, credential.Admitted-p.countedBefore-1), throttled: rep.outcome.Result == Throttled, dated: rep.outcome.Dated,
		accepted: p.acceptedBefore, history: &credential.Guess.History, ground: p.ground,
	}
	for _, s := range p.spots {
		for i, c := 0, r.cell(s); i < len(c.Lessons); i++ {
			c.Lessons[i].Latest = false
		}
	}
	var draws []string
	var until Instant
	for i := range quotas[:min(len(quotas), maxLessons)] {
		q := &quotas[i]
		c := r.find(p, func(c *Claim) bool { return c.Key == q.Key })
		if c == nil {
			c = credential
		}
		l := c.lesson(q.id())
		l.hear(q, h, r.view.Now)
		c.LastUsed, draws, spent = r.view.Now, append(draws, l.ID), spent || l.Spent != 0
		until = max(until, l.expires())
	}
	if route != nil {
		r.noteDraws(credential, route, draws, until)
	}
	return spent
}

// Paths can be endless in number, so a credential may give a state to only so many routes at once,
// and then to one a minute. The others stay strangers.
const (
	routesAtOnce = 256
	routeEvery   = time.Minute
)

// noteDraws records the lessons that a route's replies mention.
func (r *round) noteDraws(credential, route *cell, draws []string, until Instant) {
	now := r.view.Now
	if route.LastUsed == 0 {
		if r.view.Full || credential.RoutesDue.sub(now) >= routesAtOnce*routeEvery {
			return
		}
		credential.RoutesDue = max(credential.RoutesDue, now).add(routeEvery)
	}
	route.Draws, route.DrawsUntil, route.LastUsed = draws, until, now
}

const drawsOnNothing = "\x00"

// forgetStale drops what has not been confirmed for long.
func (s *State) forgetStale(now Instant) {
	if len(s.Lessons) > 0 {
		s.Lessons = slices.DeleteFunc(s.Lessons, func(l Lesson) bool { return l.expires() <= now })
		for i := range s.Lessons {
			s.Lessons[i].Model.Meter.expire(now)
		}
	}
	if s.Guess.Pace.Meter.expire(now); s.Guess.active() && s.Guess.expires() <= now {
		s.Guess = Guess{}
	}
}

// learnedUntil is when the last of what has been learned will be forgotten.
func (s *State) learnedUntil() (latest Instant) {
	for i := range s.Lessons {
		latest = max(latest, s.Lessons[i].expires())
	}
	if s.Guess.Pace.known() || s.Guess.Wall.standing() || s.Guess.Trial.on() {
		latest = max(latest, s.Guess.expires())
	}
	return max(latest, s.DrawsUntil)
}

func (s *State) learnedStatus(now Instant) (all []BudgetStatus) {
	for i := range s.Lessons {
		l := &s.Lessons[i]
		b := Budget{Limit: l.Model.Size}.status(l.Model.Meter.Total)
		if b.Name, b.Budget, b.Learned = l.ID, l.Model.String(), "headers"; l.Counts && l.Surely > now {
			b.Used = max(0, b.Limit-l.Left)
		}
		all = append(all, b)
	}
	if p := &s.Guess.Pace; p.known() {
		b := p.Meter.Budget.status(p.Meter.Total)
		b.Budget, b.Learned = p.String(), "throttles"
		all = append(all, b)
	}
	return all
}
