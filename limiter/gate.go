package limiter

import "time"

// A Gate holds a key back for reasons other than its budgets. It is shut during a pause. It opens
// gradually, both afterwards and for a key of which nothing is known, by limiting how many requests
// may be unanswered at once.
type Gate struct {
	_ struct{} `cbor:",toarray"`

	Since, Until Instant // the latest pause
	Cause        Cause
	Reason       string
	Stated       bool    // Until is the API's word, not our guess
	Held         Instant // the end of an operator's pause

	Strikes  int // pauses since the last success
	Failures int // transient failures in a row
	Suspect  Key // a route that is paused for long, while the rest of the credential is probed

	Releasing bool  // Width follows a pause, and so binds requests with a budget too
	Width     int64 // zero until it is needed
	Regain    int64 // the Width at which the release ends
	Earned    int   // successes towards the next step of Width
}

const (
	openingWidth    = 8
	successesToGrow = 4  // doubling overshoots a limit by too much
	blindWidth      = 32 // the most that requests can earn by only passing for a success
	releasedWidth   = 16
	breakerFailures = 10
)

// pause shuts the gate in answer to a request admitted at the given time. Requests that were
// already out when it last shut tell nothing new, so they do not lengthen a backoff.
func (g *Gate) pause(cause Cause, o *Outcome, admitted, now Instant) {
	fresh := admitted > g.Since
	if fresh {
		g.Since = now
		g.Strikes++
	}
	wait := o.Wait
	switch {
	case o.Stated:
	case fresh:
		wait = o.Backoff.Step(g.Strikes, o.Jitter)
	default:
		return
	}
	if until := now.add(wait); until > g.Until {
		g.Until, g.Cause, g.Reason, g.Stated = until, cause, o.Reason, o.Stated
	}
	g.narrow()
}

// suspect has the key probed, because one of its routes has been paused for long.
func (g *Gate) suspect(route Key, reason string, now Instant) {
	if g.Suspect, g.Since = route, now; g.Until <= now {
		g.Cause, g.Reason = CausePause, reason
	}
	g.narrow()
}

// narrow lets one request through, as a probe.
func (g *Gate) narrow() {
	if !g.Releasing {
		g.Regain = max(openingWidth, g.Width*3/4)
	}
	g.Releasing, g.Width, g.Earned = true, 1, 0
}

// widen takes in a request that was not throttled, with unanswered others still out. A key is blind
// until the API has accepted one.
func (g *Gate) widen(budgeted, blind bool, admitted Instant, unanswered int64) {
	switch {
	case g.Width == 0 || admitted < g.Since:
	case g.Releasing:
		g.Width++
		g.Releasing = g.Width < g.Regain || budgeted && g.Width < releasedWidth
	case g.Width >= blindWidth && blind:
	case 2*(unanswered+1) >= g.Width: // a trickle proves nothing about a burst
		if g.Earned++; g.Earned == successesToGrow {
			g.Width, g.Earned = g.Width+1, 0
		}
	}
}

// patience is how long the nth request may go unanswered before it passes for a success.
func (g *Gate) patience(opening bool, n int64, lag time.Duration) time.Duration {
	const steps = 8
	switch {
	case g.Releasing && lag > 0:
		return min(4*lag, lag*5/4+guard) // a refusal would have come by then
	case opening:
		// If a whole wave passed at once, the next would go at once, too soon for a refusal to stop any.
		return usualPatience - (usualPatience-guard)*time.Duration((n-1)%steps)/(steps-1)
	default:
		return usualPatience
	}
}

// succeed takes in a final reply.
func (g *Gate) succeed(admitted Instant) {
	g.Failures = 0
	if admitted > g.Since {
		g.Strikes, g.Suspect = 0, ""
	}
}

// check says what, if anything, keeps a request from passing. A wary request is one for which no
// budget is known.
func (g *Gate) check(wary bool, unanswered int64, now Instant) block {
	switch {
	case g.Until > now && (g.Stated || g.Held <= now):
		return block{Delay: Delay{Cause: g.Cause, Name: g.Reason}, until: g.Until, certain: g.Stated}
	case g.Held > now:
		return block{Delay: Delay{Cause: CausePause, Name: operator}, until: g.Held}
	case g.Releasing && unanswered >= g.Width:
		return block{Delay: Delay{Cause: g.Cause, Name: g.Reason}, until: now, signal: true}
	case wary && unanswered >= g.Width:
		return block{Delay: Delay{Cause: CauseOpening}, until: now, signal: true}
	}
	return block{}
}

const operator = "paused by the operator"

// hold pauses the key on an operator's order; a length of zero is until further notice.
func (g *Gate) hold(length time.Duration, now Instant) {
	if g.Held = now.add(length); length <= 0 {
		g.Held = never
	}
}
