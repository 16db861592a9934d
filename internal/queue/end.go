package queue

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"sluice/internal/store"
)

// end returns the records that end a job. Its callbacks are among them, as jobs of their own, so a
// crash cannot come between the end and the telling.
func (q *Queue) end(ctx context.Context, j *job, state State, reason Reason, latest *reply) ([]store.Record, error) {
	j.State, j.Reason, j.Owner, j.Resume, j.Changed = state, reason, "", time.Time{}, q.Store.Now().UTC()
	var records []store.Record
	if state == Delivered {
		records = append(records, store.Record{Key: requestPrefix + j.ID, Version: store.Any})
	}

	callbacks, err := q.callbacks(ctx, j, latest)
	if err != nil {
		return nil, err
	}
	return slices.Concat(records, callbacks, q.keep(j, latest)), nil
}

// announce counts and logs a job that has just been written, if that was its end.
func (q *Queue) announce(j *job) {
	if j.State == "" || !j.ended() {
		return
	}
	kind := "job"
	if j.About != "" {
		kind = "callback"
	}
	q.metrics.ended.WithLabelValues(kind, string(j.State), string(j.Reason)).Inc()
	if j.State == Dead || j.State == Expired {
		q.Recorder.Warn("a "+kind+" was not delivered", j.API, slog.String("job", j.ID), slog.String("api", j.API),
			slog.String("state", string(j.State)), slog.String("reason", string(j.Reason)), slog.Int("status", j.Status))
	}
}
