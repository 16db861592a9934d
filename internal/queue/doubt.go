package queue

import (
	"time"

	"sluice/internal/delivery"
)

// keyLife is how long an API is trusted to remember an idempotency key. Stripe does for 24 hours, but
// Zendesk for two, and the key may have been used for a while before Sluice saw it.
const keyLife = time.Hour

// doubt notes that an attempt which began at this time may have been carried out.
func (j *job) doubt(start time.Time) {
	if j.Doubted.IsZero() {
		j.Doubted = start
	}
}

// sendBy returns when the job can no longer be sent as r. That is its deadline, unless it may have
// been carried out and only an idempotency key makes a repeat harmless.
func (j *job) sendBy(r *delivery.Request) time.Time {
	if j.Doubted.IsZero() || j.About != "" {
		return j.Deadline
	}
	keyless := r.Request
	keyless.Header = nil
	if r.Plan.Policy.Plan(&keyless).Repeatable {
		return j.Deadline
	}
	last := j.Doubted // a reload or a replay may have taken the key away
	if r.Plan.Repeatable {
		last = last.Add(keyLife)
	}
	if last.After(j.Deadline) {
		return j.Deadline
	}
	return last
}
