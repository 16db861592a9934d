package limiter

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// KeyStatus is one key as an operator sees it. Waiters are those of this replica.
type KeyStatus struct {
	API         string         `json:"api"`
	Key         Key            `json:"key"`
	Budgets     []BudgetStatus `json:"budgets"`
	InFlight    int64          `json:"in_flight"`
	Waiting     int            `json:"waiting"`
	LongestWait float64        `json:"longest_wait_seconds"`
	WaitingFor  string         `json:"waiting_for,omitempty"`
	Pause       *PauseStatus   `json:"pause,omitempty"`
}

// BudgetStatus is how much of a budget is taken.
type BudgetStatus struct {
	Name    string `json:"name,omitempty"`
	Budget  string `json:"budget"`
	Kind    string `json:"kind"`
	Limit   int64  `json:"limit"`
	Used    int64  `json:"used"`
	Learned string `json:"learned,omitempty"` // what from: "headers" or "throttles"
}

// PauseStatus is a pause that is in force.
type PauseStatus struct {
	Cause  Cause     `json:"cause"`
	Reason string    `json:"reason"`
	Manual bool      `json:"manual"`
	Until  time.Time `json:"until,omitzero"` // zero if it lasts until someone resumes
}

// Status returns the keys that have a budget, a pause, something learned or someone waiting, in
// order of API and key. If the store is away, it returns the waiters and the error.
func (l *Limiter) Status(ctx context.Context) ([]KeyStatus, error) {
	// Few keys have waiters or attempts, so those are indexed, and not all.
	now, busy := l.now(), map[address]KeyStatus{}
	l.eachLine(func(ln *line) {
		for key, s := range ln.spots {
			if at := (address{ln.api, key}); len(s.lanes) > 0 || s.load.Open > 0 {
				k := busy[at]
				s.describe(&k, now)
				busy[at] = k
			}
		}
	})
	all := make([]KeyStatus, 0, l.listed.Load()*9/8) // growing it would allocate five times as much
	err := l.store.Each(ctx, func(api string, key Key, s *State, now Instant) {
		if stored := s.status(l.replica, now); len(stored.Budgets) > 0 || stored.Pause != nil {
			k := busy[address{api, key}]
			delete(busy, address{api, key})
			k.API, k.Key, k.Budgets, k.Pause, k.InFlight = l.shown(api), key, stored.Budgets, stored.Pause, k.InFlight+stored.InFlight
			all = append(all, k)
		}
	})
	for at, k := range busy {
		if k.Waiting > 0 {
			k.API, k.Key, k.Budgets = l.shown(at.api), at.key, []BudgetStatus{}
			all = append(all, k)
		}
	}
	l.listed.Store(int64(len(all)))
	slices.SortFunc(all, func(a, b KeyStatus) int { return cmp.Or(cmp.Compare(a.API, b.API), cmp.Compare(a.Key, b.Key)) })
	return all, err
}

func (s *State) status(me uint64, now Instant) KeyStatus {
	load := s.advance(me, now)
	k := KeyStatus{Budgets: []BudgetStatus{}, InFlight: max(load.Open, load.Awaited)}
	if i := slices.IndexFunc(s.Holders, func(h Holder) bool { return h.Replica == me }); i >= 0 {
		load = load.plus(s.Holders[i].Load)
	}
	for i := range s.Meters {
		m := &s.Meters[i]
		b := m.Budget.status(m.used(now) + load.Pending)
		if m.Budget.Kind == Concurrency {
			b.Used = load.Open
		}
		k.Budgets = append(k.Budgets, b)
	}
	k.Budgets = append(k.Budgets, s.learnedStatus(now)...)
	switch g := s.Gate; {
	case g.Held >= never:
		k.Pause = &PauseStatus{Cause: CausePause, Reason: operator, Manual: true}
	case g.Held > max(now, g.Until):
		k.Pause = &PauseStatus{CausePause, operator, true, g.Held.Time().UTC()}
	case g.Until > now:
		k.Pause = &PauseStatus{g.Cause, g.Reason, false, g.Until.Time().UTC()}
	}
	return k
}

func (b Budget) status(used int64) BudgetStatus {
	return BudgetStatus{Name: b.Name, Budget: b.String(), Kind: b.Kind.String(), Limit: b.Capacity(), Used: used}
}

func (s *spot) describe(k *KeyStatus, now Instant) {
	k.InFlight += s.load.Open
	for _, la := range s.lanes {
		k.Waiting += len(la.waiters)
		k.WaitingFor = s.block.String()
		for _, w := range la.waiters {
			k.LongestWait = max(k.LongestWait, now.sub(w.since).Seconds())
		}
	}
}

// Waiting returns how many requests wait on this replica, by API.
func (l *Limiter) Waiting() map[string]int {
	counts := map[string]int{}
	l.eachLine(func(ln *line) { counts[l.shown(ln.api)] += ln.waiting })
	return counts
}
