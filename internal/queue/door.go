package queue

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/problem"
	"sluice/internal/store"
)

var queueFull = problem.Kind{Code: "queue_full", Status: http.StatusServiceUnavailable, Proxy: "proxy_internal_error"}

// No store takes ampleRoom jobs in ampleFor, so a count that leaves that much room holds that long.
const (
	ampleRoom = 10_000
	ampleFor  = 100 * time.Millisecond
)

// A door keeps the number of jobs within MaxJobs. Far from the limit many pass at once; where they
// might overshoot it together, they pass one at a time.
type door struct {
	passing atomic.Int64
	ample   atomic.Pointer[time.Time] // when a count last left ample room
	mu      sync.RWMutex
}

// admit makes room for one job, which must be written before leave is called.
func (q *Queue) admit(ctx context.Context) (leave func(), err error) {
	if err := q.Store.Accepting(ctx); err != nil {
		return nil, err
	}
	d := &q.door
	d.mu.RLock()
	passing := d.passing.Add(1)
	leave = func() { d.passing.Add(-1); d.mu.RUnlock() }
	now := time.Now()
	if counted := d.ample.Load(); counted != nil && now.Sub(*counted) < ampleFor {
		return leave, nil
	}
	room, err := q.room(ctx)
	if room-passing >= ampleRoom {
		d.ample.Store(&now)
	}
	if room >= passing {
		return leave, nil
	}
	if leave(); err != nil {
		return nil, err
	}

	d.mu.Lock()
	if _, err := q.room(ctx); err != nil {
		d.mu.Unlock()
		return nil, err
	}
	return d.mu.Unlock, nil
}

// room returns how many more jobs may wait, or zero and an error if none may.
func (q *Queue) room(ctx context.Context) (int64, error) {
	room := q.MaxJobs
	for list, err := range store.EachList(ctx, q.Store, jobLists+string(Queued)+"/") {
		if err != nil {
			return 0, err
		}
		room -= list.Len
	}
	if room <= 0 {
		p := queueFull.New("Sluice did not queue this request: %d jobs are waiting, which is all that may. Cancel some, or raise limits.jobs.", q.MaxJobs)
		p.RetryAfter = time.Minute
		return 0, p
	}
	return room, nil
}
