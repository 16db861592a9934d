// Package roster lets an API be renamed without refilling its budgets. It knows each by the hosts and
// paths that it serves, and remembers the name under which its states were first stored. The roster is
// a record in the store, so it holds across restarts, and for replicas that reload at different times.
package roster

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"sluice/internal/secret"
	"sluice/internal/store"
	"sluice/limiter"
	"sluice/policy"
)

const (
	recordKey = "roster"
	patience  = 5 * time.Second // with the store, which a reload waits for
)

// Options are what a Roster works with.
type Options struct {
	Store   store.Store
	Key     *secret.Key
	Limiter *limiter.Limiter
	Log     *slog.Logger
}

// A Roster keeps a limiter's aliases in step with the policy and the store.
type Roster struct {
	options Options

	mu      sync.Mutex
	places  map[string][]string
	members []member // stands in for the record while the store lacks it
}

// New returns a roster, which is empty until Adopt.
func New(o Options) *Roster { return &Roster{options: o} }

// Adopt takes in a policy, before that comes into force.
func (r *Roster) Adopt(p *policy.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.places = p.Places()
	r.sync(context.Background())
}

// Run goes back to the store after each outage, which may have lost the record or a change to it.
// It returns when ctx ends.
func (r *Roster) Run(ctx context.Context) {
	back := make(chan struct{}, 1)
	r.options.Store.Watch(func(item store.Item) {
		if item == (store.Item{}) {
			store.Signal(back)
		}
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-back:
			r.mu.Lock()
			r.sync(ctx)
			r.mu.Unlock()
		}
	}
}

func (r *Roster) sync(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := r.update(ctx)
	for errors.Is(err, store.ErrConflict) {
		err = r.update(ctx)
	}
	if err != nil {
		r.options.Log.Debug("the roster of APIs was not saved", "error", err) // the store reports its own outages
	}
	ledgers := make(map[string]string, len(r.members))
	for _, m := range r.members {
		ledgers[m.Name] = m.Ledger
	}
	r.options.Limiter.Alias(ledgers)
}

// update sets members, even if the store fails.
func (r *Roster) update(ctx context.Context) error {
	o := r.options
	records, err := o.Store.Get(ctx, recordKey)
	if err != nil {
		r.members = assign(r.members, r.places)
		return err
	}
	var stored []member
	record := records[0]
	before, err := o.Key.Open(record.Value, []byte(recordKey))
	if err != nil || cbor.Unmarshal(before, &stored) != nil { // it is missing or damaged
		stored = r.members
	}
	r.members = assign(stored, r.places)
	after, _ := cbor.Marshal(r.members) // strings always encode
	if bytes.Equal(before, after) {
		return nil
	}
	record.Value = o.Key.Seal(after, []byte(recordKey))
	_, err = o.Store.Write(ctx, record)
	return err
}
