package limiter

import (
	"slices"
	"time"
)

// A Permit is leave to send one request. Its holder calls Written if the request goes out, Replied
// once, and Done once.
type Permit struct {
	line     *line
	ticket   *Ticket
	claims   []Claim
	spots    []*spot // one for each claim
	fewSpots [6]*spot
	budgeted bool

	admitted Instant // by the store's clock
	written  Instant // by ours
	// How many of the credential's requests the API had surely counted by then, and had not refused.
	countedBefore, acceptedBefore int64
	ground                        ground        // the least certain of those on which lessons let it go
	patience                      time.Duration // how long it waits for a reply before it is overdue
	overdue                       Timer
	counted                       bool // it has stopped being pending
}

// A Result is how an attempt went, as far as limits are concerned.
type Result uint8

// The results.
const (
	Inconclusive Result = iota // it says nothing about the API, as when the caller left
	Accepted                   // any final reply, good or bad
	Throttled
	Failed // a transient failure, which counts towards the circuit breaker
)

// An Outcome is what became of an attempt.
type Outcome struct {
	Result  Result
	Unsent  bool // the API certainly never saw it, so it spends nothing
	Replied bool // a reply began, so the API has done its counting

	// The pause that a throttle or an open breaker calls for.
	Scope   Key // the claim to pause; empty is the one with the Credential role
	Wait    time.Duration
	Stated  bool // Wait is the API's word; if not, the pause follows Backoff
	Long    bool // Wait is more than requests are held for
	Backoff Backoff
	Jitter  float64 // from 0 to 1
	Reason  string  // for the operator

	Throttles int  // how often this request has been throttled, this time included
	Exhausted bool // a quota is used up until its reset, which says nothing about a rate
	Quotas    []Quota
	Dated     bool // waits and resets were given as times, in whole seconds of the clock
}

// A report is news of a permit, waiting for a round to apply it.
type report struct {
	permit  *Permit
	kind    reportKind
	at      Instant // by our clock, as is written
	written Instant
	counts  bool // this is the report that ends the permit's pending load
	outcome Outcome
	costs   []int64
	doubt   bool // a round that failed may have applied it

	singledOut bool // see note
}

type reportKind uint8

const (
	replied reportKind = iota
	overdue
	done
)

const usualPatience = time.Second

// Written says that the whole request is on its way. If no reply follows soon, the request begins
// to age and passes for a success, so that long polls and nested calls block nothing.
func (p *Permit) Written() {
	ln := p.line
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if !p.counted {
		p.written = ln.limiter.now()
		p.overdue = ln.limiter.clock.AfterFunc(p.patience, func() { p.report(report{kind: overdue}) })
	}
}

// Replied says how the attempt went.
func (p *Permit) Replied(o Outcome) { p.report(report{kind: replied, outcome: o}) }

// Done says that the reply has ended. If costs is not nil, it has what the request really cost
// for each claim, and the difference is charged or given back.
func (p *Permit) Done(costs []int64) {
	ln := p.line
	if len(costs) == len(p.claims) || slices.ContainsFunc(p.claims, Claim.Concurrent) {
		p.report(report{kind: done, costs: costs})
		ln.mu.Lock()
	} else {
		ln.mu.Lock()
		for _, s := range p.spots {
			// No state records this, unless a reload has brought a concurrency budget since.
			if s.load.Open--; s.block.signal && s.block.Cause == CauseBudget {
				ln.wake(s)
			}
		}
	}
	defer ln.mu.Unlock()
	ln.release(p.spots)
	ln.work()
}

func (p *Permit) report(r report) {
	ln := p.line
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if r.kind != overdue || !p.counted {
		p.queue(r)
		ln.work()
	}
}

func (p *Permit) queue(r report) {
	ln := p.line
	r.permit, r.at = p, ln.limiter.now()
	if p.written == 0 {
		p.written = r.at
	}
	r.written, r.counts, p.counted = p.written, !p.counted, true
	r.singledOut = p.note(&r)
	stop(p.overdue)
	for _, s := range p.spots {
		s.users++
	}
	ln.reports = append(ln.reports, r)
}

// abandon gives back a permit whose waiter left while it was being granted.
func (p *Permit) abandon() {
	p.queue(report{kind: replied, outcome: Outcome{Unsent: true}})
	p.queue(report{kind: done})
}
