// Package dedupe gives a repeated request the first one's reply, in place of sending it again.
//
// Every request that may be repeated has an entry in the store. Whoever creates the entry sends the
// request (flight.go); its repeats, on any replica, read the entry and wait for it to change.
package dedupe

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"sluice/internal/delivery"
	"sluice/internal/problem"
	"sluice/internal/secret"
	"sluice/internal/spool"
	"sluice/internal/store"
	"sluice/internal/telemetry"
)

// Options are what a Deduper works with.
type Options struct {
	Store    store.Store
	Key      *secret.Key
	Recorder *telemetry.Recorder
	Spool    *spool.Spool
	Deliver  delivery.Handler

	// Ticket returns the 202 for a job, nil if there is no such job, or a problem if it will not be sent.
	Ticket func(ctx context.Context, id string) (*http.Response, error)
	// Ended returns when a job ended, which is now if it has yet to, and the zero time if there is no such job.
	Ended func(ctx context.Context, id string) (time.Time, error)
	// Reserve waits until a body of this size may be in memory.
	Reserve func(size int64) (release func())

	ReplyBytes int64 // the largest body that is kept
}

// A Deduper stands before a handler.
type Deduper struct {
	Options
	life    context.Context
	stop    context.CancelFunc
	working sync.WaitGroup

	mu      sync.Mutex
	waiting map[string]map[chan struct{}]struct{} // by key
	loans   map[loanName]*loan
}

// New returns a Deduper, which removes old entries until it is closed.
func New(o Options) *Deduper {
	d := &Deduper{Options: o, waiting: map[string]map[chan struct{}]struct{}{}, loans: map[loanName]*loan{}}
	d.life, d.stop = context.WithCancel(context.Background())
	o.Store.Watch(d.hear)
	sweeper := store.NewSweeper(o.Store, entryList)
	d.working.Go(func() { sweeper.Run(d.life, d.sweep, d.report) })
	return d
}

// Close stops the work in the background. No request may be under way.
func (d *Deduper) Close() {
	d.stop()
	d.working.Wait()
}

func (d *Deduper) report(err error) {
	d.Recorder.Warn("dedupe cannot use its store", "", slog.Any("error", err))
}

// leaseCheck is how often a repeat asks whether another replica, which has the first request, lives.
const leaseCheck = time.Second

// Handle is a delivery.Handler.
func (d *Deduper) Handle(ctx context.Context, r *delivery.Request) delivery.Result {
	if r.Dedupe == "" && r.Plan.Dedupe == 0 || r.Header["Upgrade"] != nil {
		return d.Deliver(ctx, r)
	}
	f, err := d.newFlight(r)
	if err != nil {
		return delivery.Result{End: delivery.Failed, Err: err}
	}
	repeat, waited, err := d.follow(ctx, f)
	var result delivery.Result
	_, refused := errors.AsType[*problem.Problem](err)
	switch {
	case repeat != nil:
		repeat.Header.Set("Sluice-Repeat", "true")
		decodeFor(r, repeat)
		result.Response = repeat
	case err == nil:
		result = f.lead(ctx)
	case ctx.Err() != nil:
		result = delivery.Result{End: delivery.Left, Err: context.Canceled}
	case refused:
		result = delivery.Result{End: delivery.Failed, Err: err}
	case f.isRead(): // for which dedupe is only a cache
		d.report(err)
		result = d.Deliver(ctx, r)
	default:
		d.report(err)
		result = delivery.Result{End: delivery.Failed, Err: store.Problem("Sluice did not send this request, as it could not rule out a duplicate", err)}
	}
	result.Waited += waited
	return result
}

// follow returns the reply to an earlier request like f's, waiting for it if need be. If it returns
// neither a reply nor an error, f has the entry and must be sent.
func (d *Deduper) follow(ctx context.Context, f *flight) (repeat *http.Response, waited time.Duration, err error) {
	changed, forget := d.watch(f.key)
	defer forget()
	r, start := f.request, time.Now()
	defer func() {
		if waited > 0 {
			r.Trace.Wait(telemetry.Wait{Start: start, End: start.Add(waited), Cause: "dedupe", Name: "the request that this one repeats"})
		}
	}()
	patience := r.Plan.Hold + r.Plan.API.Timeout
	if r.HasHold {
		patience = r.Hold
	}

	for awaited := ""; ; {
		e, err := d.load(ctx, f.key)
		if err != nil {
			return nil, waited, err
		}
		if !e.running {
			if repeat, err = d.answer(ctx, f, e, awaited); repeat == nil && err == nil {
				err = f.claim(ctx, e.version)
			}
			if errors.Is(err, store.ErrConflict) {
				continue
			}
			return repeat, waited, err
		}
		if e.Content != f.entry.Content {
			return nil, waited, errKeyReused
		}
		left := patience - time.Since(start)
		if left <= 0 {
			p := inProgress.New("This request repeats one that is still under way. Send it again to get that one's reply.")
			p.RetryAfter = time.Second
			return nil, waited, p
		}
		if awaited = e.Flight; e.Owner != d.Store.Owner() {
			left = min(left, leaseCheck)
		}
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
		}
		if waited = time.Since(start); ctx.Err() != nil {
			return nil, waited, ctx.Err()
		}
	}
}

// watch returns a channel that receives when the entry with this key may have changed.
func (d *Deduper) watch(key string) (changed chan struct{}, forget func()) {
	changed = make(chan struct{}, 1)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.waiting[key] == nil {
		d.waiting[key] = map[chan struct{}]struct{}{}
	}
	d.waiting[key][changed] = struct{}{}
	return changed, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if delete(d.waiting[key], changed); len(d.waiting[key]) == 0 {
			delete(d.waiting, key)
		}
	}
}

func (d *Deduper) hear(item store.Item) {
	if item.List != entryList && item.List != "" {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	wake := func(key string) {
		for changed := range d.waiting[key] {
			store.Signal(changed)
		}
	}
	if wake(item.Key); item.Key == "" {
		for key := range d.waiting {
			wake(key)
		}
	}
}
