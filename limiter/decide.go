package limiter

import (
	"cmp"
	"slices"
)

// A verdict is what a round decided for a candidate. Its times are by the store's clock.
type verdict struct {
	err   error
	block block // the longest, if it has to wait
	claim int   // where it is to wait
	news  int   // the claim whose replies can end the wait
	wake  Instant
	keep  bool // see keeps
}

// decide is the atomic part of a round. It changes nothing but the states and the round.
func (r *round) decide(v View) {
	l := r.line.limiter
	if r.view = v; l.shared() {
		r.offset = v.Now.sub(l.now())
	}
	for i := range r.cells {
		c := &r.cells[i]
		c.State = v.States[i]
		c.others, c.added, c.queued, c.took = c.advance(l.replica, v.Now), Load{}, 0, false
		c.bar, c.barredBy = c.parked, c.front
		c.barredBy.until = c.front.until.add(r.offset)
	}
	for i := range r.reports {
		r.apply(&r.reports[i])
	}
	for i := range r.candidates {
		r.candidates[i].verdict = r.offer(&r.candidates[i])
	}
	for i := range r.cells {
		c := &r.cells[i]
		c.record(l.replica, c.mine.plus(c.added), v.Now)
		if l.shared() {
			c.Turns.stand(l.replica, c.took, c.bar != last)
		}
	}
}

// offer takes from all of a candidate's keys, or from none.
func (r *round) offer(w *candidate) (v verdict) {
	now := r.view.Now
	var sure block // the longest wait that is beyond doubt, counting those who must go first
	weigh := func(b block, claim, news int) {
		if b.outlasts(v.block) {
			v.block, v.claim, v.news = b, claim, news
		}
		if b.certain && !b.behind && b.outlasts(sure) {
			sure = b.of(&w.claims[claim])
		}
	}
	for i := range w.claims {
		claim, c := &w.claims[i], r.cell(w.spots[i])
		if r.view.Full && c.LastUsed == 0 && claim.needsState() {
			return verdict{err: ErrTooManyKeys}
		}
		c.fit(claim.Budgets, now)
		weigh(r.check(w, claim, c), i, i)
		if b := r.checkLessons(&w.Permit, c); b.blocked() {
			// A lesson may bind only some routes, so it is the route that waits.
			weigh(b, max(i, slices.IndexFunc(w.claims, func(c Claim) bool { return c.Role == Route })), i)
		}
	}
	if !v.block.blocked() {
		r.take(w)
		return v
	}

	v.block = v.block.of(&w.claims[v.claim])
	if w.from == nil {
		sure = sure.or(r.queueing(w))
	}
	switch deadline := w.deadline.add(r.offset); {
	case sure.blocked() && sure.until > deadline:
		return verdict{err: sure.late(now)}
	case now >= deadline && w.from == nil:
		return verdict{err: v.block.late(now)}
	}
	r.detain(w, &v)
	return v
}

func (c *Claim) needsState() bool { return len(c.Budgets) > 0 || c.Role == Credential }

// of names the block as one of a claim.
func (b block) of(claim *Claim) block {
	if b.Key = claim.Key; b.budget > 0 {
		b.Name, b.budget = claim.Budgets[b.budget-1].Label(), 0
	}
	return b
}

// check says what, if anything, keeps a candidate from taking from one key.
func (r *round) check(w *candidate, claim *Claim, c *cell) block {
	now, load, deadline := r.view.Now, c.load(), w.deadline.add(r.offset)
	// Opening gradually is only caution, so it gives way to a request that can wait no longer.
	urgent := now >= deadline
	wary := claim.Role == Credential && !w.budgeted && !urgent && !r.paced(&w.Permit)
	if wary && c.Gate.Width == 0 {
		c.Gate.Width = openingWidth
	}
	b := c.Gate.check(wary, load.Unanswered, now).or(c.afford(load, claim.Cost, now)).or(c.Guess.check(deadline, now))
	switch {
	case b.blocked():
		return b
	case c.keptFor.before(w.rank):
		return block{Delay: Delay{Cause: CauseBudget, Name: "that an earlier request is owed"}, until: now, behind: true}
	case c.bar.before(w.rank) && (!urgent || c.barredBy.Cause != CauseOpening):
		b = block{Delay: Delay{Cause: CauseBudget}, until: now}.or(c.barredBy)
		b.Delay, b.behind = cmp.Or(c.barredBy.Delay, b.Delay), true
		return b
	}
	return c.Turns.check(r.line.limiter.replica, now)
}

// queueing returns how long a newcomer's budgets need to get through those before it.
func (r *round) queueing(w *candidate) (longest block) {
	for i := range w.claims {
		claim, c := &w.claims[i], r.cell(w.spots[i])
		amount := claim.Cost + c.queued
		if w.ahead != nil {
			amount += w.ahead[i]
		}
		if b := c.afford(c.load(), amount, r.view.Now); b.certain {
			longest = longest.or(b.of(claim))
		}
	}
	return longest
}

func (r *round) take(w *candidate) {
	w.ground = told // a shared store may have had us try before
	shortest, longest := usualPatience, usualPatience
	for i := range w.claims {
		claim, c := &w.claims[i], r.cell(w.spots[i])
		r.takeLearned(&w.Permit, claim, c)
		patience := c.patience(claim.Role == Credential && !w.budgeted, r.view.Now)
		shortest, longest = min(shortest, patience), max(longest, patience)
		c.added, c.took = c.added.plus(Load{Pending: claim.Cost, Unanswered: 1, Awaited: 1, Open: 1}), true
		if claim.needsState() || c.Gate.Releasing || c.Guess.active() {
			c.LastUsed = r.view.Now
		}
	}
	if w.patience = longest; shortest < usualPatience {
		w.patience = shortest
	}
}

// detain stands a candidate on the key that blocks it, so that no later one takes from that key.
func (r *round) detain(w *candidate, v *verdict) {
	c := r.cell(w.spots[v.claim])
	if w.rank.before(c.bar) {
		c.bar, c.barredBy = w.rank, v.block
	}
	if w.from == nil {
		c.queued += w.claims[v.claim].Cost
	}
	if v.wake = v.block.until; v.block.signal {
		v.wake = r.cell(w.spots[v.news]).nextLapse(r.line.limiter.replica)
	}
	overtaken := w.rank.before(c.lastTaker) && c.lastTaken >= w.since
	if v.keep = w.from != nil && overtaken && w.keeps(w.from, v); v.keep {
		if from := r.cell(w.from); w.rank.before(from.bar) {
			from.bar, from.barredBy = w.rank, v.block
		}
	}
}

// keeps says whether a waiter may keep its turn on s while it waits where the verdict says.
//
// A request that needs two budgets could starve while requests that need only one use up each in
// turn. So once it has been overtaken, it keeps the slower budget while it waits for the quicker.
func (w *waiter) keeps(s *spot, v *verdict) bool {
	i := slices.Index(w.spots, s)
	return i != v.claim && v.block.Cause == CauseBudget && len(w.claims[i].Budgets) > 0 &&
		w.claims[i].span() >= w.claims[v.claim].span()
}

func (c *Claim) span() (longest Instant) {
	for _, b := range c.Budgets {
		longest = max(longest, Instant(b.span()))
	}
	return longest
}
