package queue

import (
	"context"
	"errors"

	"sluice/internal/store"
)

// An edit changes a job, and returns the records to write for it, if any.
type edit func(context.Context, *job) ([]store.Record, error)

// change applies an edit to one job, afresh if the job changes meanwhile.
func (q *Queue) change(ctx context.Context, id string, e edit) (*job, error) {
	for {
		j, err := q.loadJob(ctx, id)
		if err != nil {
			return nil, err
		}
		release := q.Reserve(j.weight())
		records, err := e(ctx, j)
		if err == nil {
			err = q.commit(ctx, records, j)
		}
		if release(); !errors.Is(err, store.ErrConflict) {
			return j, err
		}
	}
}

// changeAll applies an edit to jobs in order, in few calls of the store, and returns how many it
// changed. It passes over those that the edit refuses with wrongState. reads is as in an Action.
func (q *Queue) changeAll(ctx context.Context, jobs []*job, e edit, reads ...string) (changed int, err error) {
	for batch, weight := range batches(jobs) {
		release := q.Reserve(weight)
		edited, err := q.changeTogether(ctx, batch, e, reads)
		if release(); err == nil {
			changed += len(edited)
			continue
		}
		if !errors.Is(err, store.ErrConflict) {
			return changed, err
		}
		for _, j := range edited {
			if _, err := q.change(ctx, j.ID, e); err == nil {
				changed++
			} else if !wrongState.Is(err) && !errors.Is(err, errNoJob) {
				return changed, err
			}
		}
	}
	return changed, nil
}

// changeTogether writes the edits of some jobs at once. It returns the jobs that the write was for.
func (q *Queue) changeTogether(ctx context.Context, jobs []*job, e edit, reads []string) (edited []*job, err error) {
	for _, prefix := range reads {
		if err := q.prefetch(ctx, jobs, prefix); err != nil {
			return nil, err
		}
	}
	var all []store.Record
	for _, j := range jobs {
		records, err := e(ctx, j)
		if j.fetched = nil; err != nil && !wrongState.Is(err) {
			return nil, err
		}
		if records != nil {
			edited, all = append(edited, j), append(all, records...)
		}
	}
	return edited, q.commit(ctx, all, edited...)
}

// commit writes the records of some jobs, if there are any, and announces the ends among them.
func (q *Queue) commit(ctx context.Context, records []store.Record, jobs ...*job) error {
	if records == nil {
		return nil
	}
	if _, err := q.Store.Write(ctx, records...); err != nil {
		return err
	}
	for _, j := range jobs {
		q.announce(j)
	}
	return nil
}

// removal returns the writes that delete a job.
func removal(j *job) []store.Record {
	j.State = ""
	return []store.Record{
		{Key: jobPrefix + j.ID, Version: j.version},
		{Key: requestPrefix + j.ID, Version: store.Any},
		{Key: replyPrefix + j.ID, Version: store.Any},
	}
}
