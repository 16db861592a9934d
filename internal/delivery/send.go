package delivery

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"

	"sluice/internal/egress"
	"sluice/internal/telemetry"
	"sluice/limiter"
	"sluice/policy"
)

// send makes one attempt and tells the limiter and the trace how it went. The reply's body takes
// over the permit.
func (t *trip) send(ctx context.Context, permit *limiter.Permit) *Attempt {
	a, api := Attempt{Start: time.Now(), Sent: true}, t.Plan.API
	var withheld error
	exchange, answered := t.linger(ctx)
	response, err := t.deliverer.Egress.Send(exchange, &t.Request.Request, egress.Attempt{
		TLS: api.TLS, Timeout: api.Timeout, Repeatable: t.Plan.Repeatable, Written: permit.Written,
		Ready: func() error { withheld = t.ready(ctx); return withheld },
	})
	answered()
	a.End = time.Now()
	t.discard()

	if err != nil {
		judgeError(ctx, &a, err)
		if withheld != nil {
			a.Err, a.Verdict = withheld, policy.Verdict{}
		}
		permit.Replied(t.outcome(&a))
		permit.Done(nil)
		t.result.Err = a.Err
	} else {
		dropOurs(response.Header)
		body := &replyBody{ReadCloser: response.Body, response: response, plan: t.Plan, permit: permit}
		a.Status = response.StatusCode
		a.Verdict = t.Plan.Judge(&policy.Reply{Status: a.Status, Header: response.Header, Peek: body.peek})
		permit.Replied(t.outcome(&a))
		if a.Status == http.StatusSwitchingProtocols {
			permit.Done(nil) // what follows is no longer a request
		} else {
			response.Body = body
		}
		t.result.Response = response
	}

	if withheld == nil {
		t.result.Attempts = append(t.result.Attempts, a)
		t.Trace.Attempt(telemetry.Attempt{N: t.sent(), Start: a.Start, End: a.End, Status: a.Status, Err: a.Err, Verdict: a.Verdict})
	}
	return &a
}

// lingerFor is how long an exchange can outlast its caller.
const lingerFor = 30 * time.Second

// linger returns the context for an exchange. An API may go on working for a caller who has left, so
// a request that takes a concurrency slot keeps it, and its connection, until answered is called.
func (t *trip) linger(ctx context.Context) (exchange context.Context, answered func()) {
	if t.Job != nil || !slices.ContainsFunc(t.Plan.Claims, limiter.Claim.Concurrent) {
		return ctx, func() {}
	}
	exchange, abort := context.WithCancel(context.WithoutCancel(ctx))
	begun := make(chan struct{})
	context.AfterFunc(ctx, func() {
		select {
		case <-begun:
		case <-time.After(lingerFor):
		}
		abort()
	})
	return exchange, func() { close(begun) }
}

// ready is the last look before the first byte goes out.
func (t *trip) ready(ctx context.Context) error {
	if t.dropped.Load() { // just as it was admitted
		return errDropped
	}
	if ctx.Err() != nil || t.Gone != nil && t.Gone() {
		return context.Canceled
	}
	if err := t.stale(time.Now()); err != nil || t.Sending == nil {
		return err
	}
	return t.Sending(ctx)
}

// outcome puts an attempt in the limiter's terms.
func (t *trip) outcome(a *Attempt) limiter.Outcome {
	api, v := t.Plan.API, &a.Verdict
	o := limiter.Outcome{Unsent: !a.Sent, Replied: a.Err == nil, Quotas: v.Quotas, Dated: v.Dated, Backoff: api.Backoff}
	switch v.Class {
	case policy.Throttled, policy.Exhausted:
		t.throttles++
		t.jitter = rand.Float64()
		o.Result, o.Scope, o.Wait, o.Stated, o.Jitter = limiter.Throttled, v.Scope, v.Wait, v.Stated, t.jitter
		o.Long, o.Throttles, o.Exhausted = v.Stated && v.Wait > api.Hold, t.throttles, v.Class == policy.Exhausted
		if o.Reason = "the API answered " + strconv.Itoa(a.Status); v.Rule != "" {
			o.Reason += ": " + v.Rule
		}
	case policy.Transient:
		o.Result, o.Jitter = limiter.Failed, rand.Float64()
	default:
		if a.Err == nil {
			o.Result = limiter.Accepted
		}
	}
	return o
}
