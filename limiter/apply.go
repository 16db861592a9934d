package limiter

// apply enters a report in the states of its permit's keys.
func (r *round) apply(rep *report) {
	p, o := rep.permit, &rep.outcome
	explained := o.Replied && r.hear(rep)
	for i := range p.claims {
		claim, c := &p.claims[i], r.cell(p.spots[i])
		if o.Result == Accepted && (len(c.Meters)+len(c.Lessons) > 0 || claim.Role == Credential || c.Guess.active()) {
			c.Latency.sample(r.storeTime(rep.written), r.storeTime(rep.at))
		}
		if rep.kind != done {
			r.recount(rep, claim, c)
		}
		if rep.counts {
			r.count(rep, claim, c)
		}
		switch rep.kind {
		case done:
			c.added.Open--
			if len(rep.costs) == len(p.claims) {
				r.settleCost(rep, c, max(0, rep.costs[i])-claim.Cost)
			}
		case replied:
			c.added.Awaited--
		}
		if o.Result == Accepted || rep.kind == overdue {
			r.passed(rep, c)
		}
		if o.Result == Failed && claim.Role == Host {
			r.failed(rep, c)
		}
	}
	if o.Result == Throttled {
		r.throttled(rep, explained)
	}
}

// count turns a request's pending load into spending.
func (r *round) count(rep *report, claim *Claim, c *cell) {
	c.added = c.added.plus(Load{Pending: -claim.Cost, Unanswered: -1})
	if rep.outcome.Unsent || len(c.Meters) == 0 {
		return
	}
	written, at := r.storeTime(rep.written), r.storeTime(rep.at)
	var counted Instant
	switch {
	case rep.outcome.Result == Accepted:
		counted = c.Latency.counted(written, at)
	case rep.outcome.Replied:
		counted = c.Latency.latest(written, at)
	default:
		counted = max(c.Latency.latest(written, at), written.add(guard))
	}
	c.spend(counted, claim.Cost)
}

// passed takes in a request that was accepted, or is so slow that it passes for accepted.
func (r *round) passed(rep *report, c *cell) {
	p := rep.permit
	if rep.kind == replied {
		c.Gate.succeed(p.admitted)
	}
	if p.admitted > c.Gate.Since {
		if c.Lag > 0 && rep.at.sub(rep.written) > 2*c.Lag {
			c.Gate.Strikes = 0 // a throttle would have come by now, and the reply may not until after the next
		}
		c.Guess.passed(r.sent(rep), c.Latency.stall(), r.view.Now)
	}
	if rep.counts {
		c.Gate.widen(p.budgeted, c.Latency.Samples == 0, p.admitted, c.load().Unanswered)
	}
	if c.Gate.Releasing && c.Gate.Width > 1 && r.paced(p) {
		c.Gate.Releasing = false // after the probe, the even pace is the gradual release
	}
}

// storeTime returns a time of ours by the store's clock, erring late.
func (r *round) storeTime(t Instant) Instant { return t.add(r.offset + r.view.Slack) }

func (r *round) settleCost(rep *report, c *cell, extra int64) {
	for i := range c.Meters {
		if extra > 0 {
			c.Meters[i].spend(r.storeTime(rep.at), extra)
		} else if !rep.doubt {
			c.Meters[i].refund(rep.written.add(r.offset), -extra, r.view.Now)
		}
	}
}

func (r *round) failed(rep *report, host *cell) {
	host.LastUsed = r.view.Now
	if host.Gate.Failures++; host.Gate.Failures >= breakerFailures {
		o := Outcome{Backoff: rep.outcome.Backoff, Jitter: rep.outcome.Jitter, Reason: "the host keeps failing"}
		host.Gate.pause(CauseBreaker, &o, rep.permit.admitted, r.storeTime(rep.at))
	}
}

// throttled pauses the scope of a throttle. A long wait that names no scope may be one endpoint's
// alone, so it pauses that route and has the rest of the credential probe. If a second route is
// turned away too, the pause is the credential's.
func (r *round) throttled(rep *report, explained bool) {
	p, o := rep.permit, rep.outcome
	c := r.find(p, func(c *Claim) bool { return c.Key == o.Scope })
	if c == nil {
		if c = r.role(p, Credential); c == nil {
			return
		}
		route := r.role(p, Route)
		if o.Long && route != nil && (c.Gate.Suspect == "" || c.Gate.Suspect == route.spot.key) {
			c.Gate.suspect(route.spot.key, o.Reason, r.view.Now)
			c = route
		}
	}
	c.LastUsed, c.Lag = r.view.Now, max(rep.at.sub(rep.written), 1)
	if explained || o.Exhausted {
		c.Gate.pause(CausePause, &o, p.admitted, r.storeTime(rep.at))
		return
	}
	g := r.guessFor(p, c)
	o.Backoff = g.probing(o.Backoff, c.Gate.Strikes)
	if rep.singledOut {
		o.Backoff.Max = min(o.Backoff.Max, rep.outcome.Backoff.Base)
	}
	c.Gate.pause(CausePause, &o, p.admitted, r.storeTime(rep.at))
	g.throttled(rep, r.sent(rep))
}

func (r *round) role(p *Permit, role Role) *cell {
	return r.find(p, func(c *Claim) bool { return c.Role == role })
}

func (r *round) find(p *Permit, fits func(*Claim) bool) *cell {
	for i := range p.claims {
		if fits(&p.claims[i]) {
			return r.cell(p.spots[i])
		}
	}
	return nil
}
