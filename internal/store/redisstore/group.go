package redisstore

import (
	"errors"
	"slices"

	"sluice/limiter"
)

// maxGroup bounds the time for which one script keeps Redis busy.
const maxGroup = 128

var errAbandoned = errors.New("an update of the same API's budgets panicked")

// A request is one call of Update.
type request struct {
	keys   []limiter.Key
	change func(limiter.View)
	cells  []int // of its keys, in the update that has it

	done bool
	err  error
	turn chan struct{} // closed when it is done, or is to send the next group
}

// Update implements limiter.Store. The calls for an API that come during one round trip share the
// next, which the first of them makes.
func (b *Budgets) Update(api string, keys []limiter.Key, change func(limiter.View)) error {
	sh, r := b.shelf(api), &request{keys: keys, change: change, turn: make(chan struct{})}
	if first := sh.join(r); !first {
		if <-r.turn; r.done {
			return r.err
		}
	}
	u := update{Budgets: b, shelf: sh, news: news{API: api}}
	if u.full() {
		u.requests = []*request{r} // so that it is plain who was refused
	} else {
		u.requests = sh.front(maxGroup)
	}
	err := errAbandoned
	defer func() { sh.finish(len(u.requests), err) }()
	err = u.run()
	return err
}

func (sh *shelf) join(r *request) (first bool) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.waiting = append(sh.waiting, r)
	return len(sh.waiting) == 1
}

func (sh *shelf) front(n int) []*request {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return slices.Clone(sh.waiting[:min(n, len(sh.waiting))])
}

// finish ends the first n requests, and gives the next its turn.
func (sh *shelf) finish(n int, err error) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for _, r := range sh.waiting[1:n] {
		r.done, r.err = true, err
		close(r.turn)
	}
	if sh.waiting = slices.Delete(sh.waiting, 0, n); len(sh.waiting) > 0 {
		close(sh.waiting[0].turn)
	}
}
