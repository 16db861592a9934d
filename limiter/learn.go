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

// untakeLearned undoes takeLearned for a request that the API did not count.
func (r *round) untakeLearned(p *Permit, c *cell) {
	r.drawing(p, c, func(l *Lesson, _ bool) { l.Model.Meter.refund(l.Model.counted(p.admitted), 1, r.view.Now) })
	c.Guess.History.remove(p.admitted)
}

// delayLearned takes in a reply that was late by so much. The API may have counted it that much later.
func (r *round) delayLearned(p *Permit, c *cell, late time.Duration) {
	if late <= 0 {
		return
	}
	r.drawing(p, c, func(l *Lesson, _ bool) { l.Model.Meter.delay(l.Model.counted(p.admitted), late, r.view.Now) })
	if g := &c.Guess; p.admitted >= g.Recovered {
		g.Pace.Meter.delay(g.Pace.aged(p.admitted), late, r.view.Now)
	}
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
		c.Guess.History.Marks = slices.Clone(c.Guess.History.Marks)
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
		overlap: max(0, credential.Admitted-p.countedBefore-1), throttled: rep.outcome.Result == Throttled,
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
func (s *State) learnedUntil() (last Instant) {
	for i := range s.Lessons {
		last = max(last, s.Lessons[i].expires())
	}
	if s.Guess.Pace.known() || s.Guess.Wall.standing() || s.Guess.Trial.on() {
		last = max(last, s.Guess.expires())
	}
	return max(last, s.DrawsUntil)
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
