package dedupe

import (
	"context"
	"time"

	"sluice/internal/store"
)

const (
	entryPrefix = "dedupe/"
	replySuffix = "/reply"
	entryList   = "dedupe" // by when an entry is removed

	// linger keeps an entry past its time, for the repeats that are waiting to read it.
	linger = 10 * time.Second
	// longestFlight is how long past its time an entry with an owner is left alone.
	longestFlight = 7 * 24 * time.Hour
)

// A state is how far a request has come. Each stays true if the entry's owner dies.
type state uint8

const (
	held      state = iota // the API has not acted on it, unless it is safe to repeat
	sent                   // the API may have
	succeeded              // it has
	failed                 // it refused
)

// An entry is what is known of the first of some identical requests.
type entry struct {
	State   state
	Flight  string   // tells apart the requests that have had this entry
	Owner   string   // the replica that is working on it, if any
	Content [32]byte // see identify
	Status  int
	Kept    bool  // whether there is a reply
	Size    int64 // of its body
	Expires time.Time

	Job     string        // that it was about to become
	JobWait time.Duration // the longest that the job can wait

	version store.Version
	running bool
}

func (e *entry) removal() time.Time {
	last := e.Expires.Add(max(0, e.JobWait))
	if e.Owner != "" {
		return last.Add(longestFlight)
	}
	return last.Add(linger)
}

// load returns an entry. One that does not exist has long expired.
func (d *Deduper) load(ctx context.Context, key string) (*entry, error) {
	records, err := d.Store.Get(ctx, key)
	if err != nil || records[0].Version == 0 {
		return &entry{}, err
	}
	e, err := store.Unseal[entry](d.Key, records[0])
	if err != nil {
		return nil, err
	}
	if e.version = records[0].Version; e.Owner != "" {
		e.running, err = d.Store.Alive(ctx, e.Owner)
	}
	return e, err
}

// save writes an entry with its reply, which may be nil, if the stored one is still at its version.
func (d *Deduper) save(key string, e *entry, r *reply) error {
	kept := store.Record{Key: key + replySuffix, Version: store.Any}
	if e.Kept = r != nil; e.Kept {
		e.Size = r.spooled.Len()
		defer d.Reserve(e.Size)()
		whole := *r
		if whole.Body = r.spooled.Prefix(int(e.Size)); int64(len(whole.Body)) < e.Size {
			return d.save(key, e, nil) // its file cannot be read
		}
		kept = store.Seal(d.Key, kept.Key, store.Any, &whole)
	}
	place := store.Place{List: entryList, Rank: store.TimeRank(e.removal())}
	version, err := d.Store.Write(d.life, store.Seal(d.Key, key, e.version, e, place), kept)
	if err == nil {
		e.version = version
	}
	return err
}

func (d *Deduper) sweep(ctx context.Context, keys []string) error {
	records, err := d.Store.Get(ctx, keys...)
	if err != nil {
		return err
	}
	var removals []store.Record
	for _, r := range records {
		if e, err := store.Unseal[entry](d.Key, r); err != nil || !e.removal().After(d.Store.Now()) {
			removals = append(removals, store.Record{Key: r.Key, Version: r.Version}, store.Record{Key: r.Key + replySuffix, Version: store.Any})
		}
	}
	if removals != nil {
		_, err = d.Store.Write(ctx, removals...)
	}
	return err
}
