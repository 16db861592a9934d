package dedupe

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"

	"sluice/internal/delivery"
	"sluice/internal/store"
)

// A flight is a request that may become the first of its kind.
type flight struct {
	deduper *Deduper
	request *delivery.Request
	key     string
	window  time.Duration
	entry   entry
	reply   *reply // once it has all come
	tether  tether
}

func (d *Deduper) newFlight(r *delivery.Request) (f *flight, err error) {
	f = &flight{deduper: d, request: r, entry: entry{Flight: rand.Text(), Owner: d.Store.Owner()}}
	f.key, f.entry.Content, f.window, err = d.identify(r)
	return f, err
}

// isRead reports whether the request changes nothing. An entry can say of a GET that it does.
func (f *flight) isRead() bool {
	r := f.request
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && (r.Plan.Repeatable || r.Plan.Unlisted())
}

// onlyOnce reports whether it would do harm to carry out the request twice.
func (f *flight) onlyOnce() bool { return !f.request.Plan.Repeatable && !f.isRead() }

// claim takes the entry, if it is still at this version.
func (f *flight) claim(ctx context.Context, version store.Version) error {
	d := f.deduper
	if err := d.Store.Accepting(ctx); errors.Is(err, store.ErrFull) {
		return err
	}
	f.entry.version, f.entry.Expires = version, d.Store.Now().Add(f.window)
	err := d.save(f.key, &f.entry, nil)
	if err != nil && !errors.Is(err, store.ErrConflict) {
		f.land(held, nil) // it may have been written all the same
	}
	return err
}

// update records how far the request has come. After a write that seemed to fail the entry may have
// a version that the flight does not know, so the flight's name decides whose it is.
func (f *flight) update(s state) error {
	d, e := f.deduper, &f.entry
	e.State, e.Expires = s, d.Store.Now().Add(f.window)
	if e.Owner == "" && (s == failed || s == held && e.Job == "") {
		e.Expires = d.Store.Now()
	}
	err := d.save(f.key, e, f.reply)
	if !errors.Is(err, store.ErrConflict) {
		return err
	}
	stored, err := d.load(d.life, f.key)
	if err != nil {
		return err
	}
	if stored.Flight != e.Flight {
		return store.ErrConflict
	}
	e.version = stored.version
	return d.save(f.key, e, f.reply)
}

// land gives up the entry in its last state. Repeats wait for that, so it goes on trying.
func (f *flight) land(s state, whole *reply) {
	d := f.deduper
	f.entry.Owner, f.reply = "", whole
	if err := f.update(s); err == nil || d.life.Err() != nil {
		whole.close()
		return
	}
	go func() {
		defer whole.close()
		_ = store.Retry(d.life, d.report, func() error { return f.update(s) }) // what is left is then a dead owner's entry, or another flight's
	}()
}

// lead sends the request, and records at each step what a repeat must know if this process dies.
func (f *flight) lead(caller context.Context) delivery.Result {
	r := f.request
	ctx := f.tether.tie(caller)
	r.Sending = func(ctx context.Context) error {
		if f.onlyOnce() {
			if err := f.update(sent); err != nil {
				f.deduper.report(err)
				return store.Problem("Sluice did not send this request, as it could not guard against a duplicate", err)
			}
		}
		f.tether.set(untilAnswered)
		return ctx.Err()
	}
	r.Retrying = func(delivery.Attempt) {
		f.tether.set(atOnce)
		if f.entry.State == sent {
			_ = f.update(held) // if it fails, the entry errs on the safe side
		}
	}
	r.Storing = func(_ context.Context, id string) error {
		f.entry.Job, f.entry.JobWait = id, max(r.Plan.MaxAge, time.Until(r.Expires))
		return f.update(held)
	}

	result := f.deduper.Deliver(ctx, r)
	response := result.Response
	switch {
	case f.entry.Job == "" && result.InDoubt(r.Plan) && !f.isRead():
		f.land(sent, nil)
	case result.End != delivery.Answered || f.isRead() && strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream"):
		f.land(held, nil)
	default:
		f.entry.Status = response.StatusCode
		f.tether.set(afterGrace)
		response.Body = newRecording(f, response)
		return result
	}
	f.tether.set(atOnce)
	return result
}

// answered lands a flight whose reply has been read. whole is nil if the reply could not be kept.
func (f *flight) answered(whole *reply) {
	switch status := f.entry.Status; {
	case status >= http.StatusInternalServerError && status != http.StatusNotImplemented && f.onlyOnce():
		f.land(sent, whole) // final or not, as with a gateway's 524, it does not say that no work was done
	case status >= http.StatusBadRequest:
		f.land(failed, whole)
	case whole == nil && f.isRead():
		f.land(held, nil)
	default:
		f.land(succeeded, whole)
	}
	f.tether.set(atOnce)
}
