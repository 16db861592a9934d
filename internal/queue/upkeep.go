package queue

import (
	"context"
	"strings"

	"sluice/internal/store"
)

// ring acts on jobs whose timers are due, wherever they stand in their lines.
func (q *Queue) ring(ctx context.Context, keys []string) error {
	jobs, err := q.loadJobs(ctx, keys...)
	if err != nil {
		return err
	}
	_, err = q.changeAll(ctx, jobs, func(ctx context.Context, j *job) ([]store.Record, error) {
		now := q.Store.Now()
		switch timer := j.timer(q.KeepDelivered); {
		case timer.IsZero():
			return nil, nil
		case timer.After(now) && j.State == Delivered: // keep_delivered has been raised
			record := q.record(j)
			j.State = "" // it has not ended anew
			return []store.Record{record}, nil
		case timer.After(now):
			return nil, nil
		case j.State == Delivered:
			return removal(j), nil
		case j.Deadline.After(now):
			j.requeue(now, 0)
			return q.keep(j, nil), nil
		}
		return q.end(ctx, j, Expired, "", nil)
	})
	return err
}

// rescue deals with the jobs that were being sent by replicas that have died.
func (q *Queue) rescue(ctx context.Context) error {
	for list, err := range store.EachList(ctx, q.Store, ownerLists) {
		if err != nil {
			return err
		}
		owner := strings.TrimPrefix(list.Name, ownerLists)
		alive, err := q.Store.Alive(ctx, owner)
		if err == nil && !alive {
			err = q.rescueFrom(ctx, owner, int(list.Len))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *Queue) rescueFrom(ctx context.Context, owner string, count int) error {
	items, err := q.Store.Scan(ctx, store.Range{List: ownerLists + owner, Limit: count})
	if err != nil {
		return err
	}
	jobs, err := q.loadJobs(ctx, store.Keys(items)...)
	if err != nil {
		return err
	}
	_, err = q.changeAll(ctx, jobs, func(ctx context.Context, j *job) ([]store.Record, error) {
		if j.Owner != owner {
			return nil, nil
		}
		const lost = "Sluice stopped before it had recorded a reply."
		j.add(Attempt{At: j.Changed, Error: lost})
		if j.doubt(j.Changed); j.Repeatable {
			j.requeue(j.Changed, 0)
			return q.keep(j, nil), nil
		}
		j.Error = lost
		return q.end(ctx, j, Dead, OutcomeUnknown, nil)
	})
	return err
}
