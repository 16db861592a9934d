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
	news    chan struct{} // the record has changed, or may have

	mu      sync.Mutex
	places  map[string][]string
	unsaved bool   // the store has yet to hear of places
	known   record // stands in for the store's while that is away or lost
}

type record struct {
	_ struct{} `cbor:",toarray"`
	// If Redis loses the record, a new replica may begin another before an old one puts it back. The
	// budgets that are put back go by the older.
	Begun   int64
	Members []member
}

// New returns a roster, which is empty until Adopt.
func New(o Options) *Roster {
	r := &Roster{options: o, news: make(chan struct{}, 1)}
	o.Store.Watch(func(item store.Item) {
		if item.List == recordKey || item == (store.Item{}) {
			store.Signal(r.news)
		}
	})
	return r
}

// Adopt takes in a policy, before that comes into force.
func (r *Roster) Adopt(p *policy.Policy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.places, r.unsaved = p.Places(), true
	r.sync(context.Background())
}

// Run follows what other replicas write, and puts back what an outage has lost, until ctx ends.
func (r *Roster) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.news:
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
	if r.unsaved = r.unsaved && err != nil; err != nil {
		r.options.Log.Debug("the roster of APIs was not saved", "error", err) // the store reports its own outages
	}
	ledgers := make(map[string]string, len(r.known.Members))
	for _, m := range r.known.Members {
		ledgers[m.Name] = m.Ledger
	}
	r.options.Limiter.Alias(ledgers)
}

// update fits what is known to the places, even if the store fails. It does not answer another
// replica's write with its own, or two with different policies would never stop.
func (r *Roster) update(ctx context.Context) error {
	o := r.options
	found, err := o.Store.Get(ctx, recordKey)
	if err != nil {
		r.known.Members = assign(r.known.Members, r.places)
		return err
	}
	var stored record
	before, err := o.Key.Open(found[0].Value, []byte(recordKey))
	sound := err == nil && cbor.Unmarshal(before, &stored) == nil && (r.known.Begun == 0 || stored.Begun <= r.known.Begun)
	if sound {
		r.known = stored
	} else if r.known.Begun == 0 {
		r.known.Begun = o.Store.Now().UnixMicro()
	}
	r.known.Members = assign(r.known.Members, r.places)
	after, _ := cbor.Marshal(r.known) // strings and numbers always encode
	if sound && (!r.unsaved || bytes.Equal(before, after)) {
		return nil
	}
	_, err = o.Store.Write(ctx, store.Record{
		Key: recordKey, Version: found[0].Version, Value: o.Key.Seal(after, []byte(recordKey)),
		Places: []store.Place{{List: recordKey, Rank: "0"}}, // so that watchers are told
	})
	return err
}
