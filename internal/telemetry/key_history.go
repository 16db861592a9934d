package telemetry

import (
	"maps"
	"time"

	"sluice/limiter"
)

// There may be a million keys, so a key has a history only while it is wanted: for as long as a
// chart spans after it last held a request up, was throttled or was shown.
const (
	maxKeyHistories = 1000
	maxTroubledKeys = 500 // traffic adds none beyond this, which leaves room for those on show
)

// A KeyHistory is the History of the requests that count against one key.
type KeyHistory struct {
	History
	Since time.Time `json:"since"` // nothing earlier was counted
}

type keyID struct {
	api string
	key limiter.Key
}

type keyHistory struct {
	history
	since  time.Time
	wanted int64 // the latest step in which it was
}

// want starts or prolongs a key's history. It returns nil if there are already room others.
func (hs *histories) want(id keyID, at time.Time, room int) *keyHistory {
	h := hs.byKey[id]
	if h == nil {
		if len(hs.byKey) >= room || id.key == limiter.APIKey { // that one's history is the API's
			return nil
		}
		h = &keyHistory{since: at}
		hs.byKey[id] = h
	}
	h.wanted = max(h.wanted, stepAt(at))
	return h
}

// addToKeys counts something under each key of a trace that has a history. heldBy is the key that
// it waited for, if any.
func (hs *histories) addToKeys(t *Trace, at time.Time, more tally, heldBy limiter.Key) {
	if len(hs.byKey) == 0 && more.throttled == 0 && heldBy == "" {
		return
	}
	for i := range t.claims {
		id := keyID{t.subject(), t.claims[i].Key}
		if more.throttled > 0 || id.key == heldBy {
			hs.want(id, at, maxTroubledKeys)
		}
		if h := hs.byKey[id]; h != nil && !claimed(t.claims[:i], id.key) {
			h.count(stepAt(at), more)
		}
	}
}

func claimed(claims []limiter.Claim, key limiter.Key) bool {
	for i := range claims {
		if claims[i].Key == key {
			return true
		}
	}
	return false
}

// sweep forgets what no chart would show, once in each step.
func (hs *histories) sweep(now int64) {
	if now <= hs.swept {
		return
	}
	hs.swept = now
	maps.DeleteFunc(hs.byAPI, func(_ string, h *history) bool { return h.over(now) })
	maps.DeleteFunc(hs.byKey, func(_ keyID, h *keyHistory) bool { return h.wanted <= now-historyLength })
}

// ShowKey returns a key's history, if anything has happened in it, and has one kept from now on.
func (r *Recorder) ShowKey(api string, key limiter.Key) (KeyHistory, bool) {
	at := time.Now()
	now := stepAt(at)
	r.histories.mu.Lock()
	defer r.histories.mu.Unlock()
	r.histories.sweep(now)
	h := r.histories.want(keyID{api, key}, at, maxKeyHistories)
	if h == nil || h.over(now) {
		return KeyHistory{}, false
	}
	return KeyHistory{h.series(now), h.since.UTC()}, true
}
