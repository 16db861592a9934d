package limiter

import (
	"context"
	"time"
)

// Pause holds back the requests of a key for a time, or until Resume if that is zero. An empty key
// is the whole API.
func (l *Limiter) Pause(_ context.Context, api string, key Key, length time.Duration) error {
	if key == "" {
		key = APIKey
	}
	return l.edit(l.stored(api), []Key{key}, func(s *State, now Instant) {
		s.LastUsed = now
		s.Gate.hold(length, now)
	})
}

// Resume ends the pauses of a key, the operator's and the API's alike. An empty key is every key of
// the API.
func (l *Limiter) Resume(ctx context.Context, api string, key Key) error {
	return l.editKeys(ctx, api, key, func(s *State, _ Instant) {
		s.Gate.Held, s.Gate.Until, s.Gate.Strikes, s.Gate.Failures, s.Gate.Suspect = 0, 0, 0, 0, ""
	})
}

// Forget drops what has been learned about a key. An empty key is every key of the API.
func (l *Limiter) Forget(ctx context.Context, api string, key Key) error {
	return l.editKeys(ctx, api, key, func(s *State, _ Instant) {
		s.Lessons, s.Guess, s.Draws, s.DrawsUntil = nil, Guess{}, nil, 0
	})
}

func (l *Limiter) editKeys(ctx context.Context, api string, key Key, change func(*State, Instant)) error {
	if api = l.stored(api); key != "" {
		return l.edit(api, []Key{key}, change)
	}
	var keys []Key
	err := l.store.Each(ctx, func(of string, key Key, _ *State, _ Instant) {
		if of == api {
			keys = append(keys, key)
		}
	})
	for ; err == nil && len(keys) > 0; keys = keys[min(len(keys), maxBatch):] {
		err = l.edit(api, keys[:min(len(keys), maxBatch)], change)
	}
	return err
}

func (l *Limiter) edit(api string, keys []Key, change func(*State, Instant)) error {
	defer l.changed(api, keys)
	return l.store.Update(api, keys, func(v View) {
		for _, s := range v.States {
			change(s, v.Now)
		}
	})
}
