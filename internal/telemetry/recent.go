package telemetry

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Request is a finished request, job or tunnel as an operator sees it.
type Request struct {
	Kind          string    `json:"kind"`
	TraceID       string    `json:"trace_id,omitempty"`
	Exported      bool      `json:"exported"` // its spans were queued for the collector
	Start         time.Time `json:"start"`
	Seconds       float64   `json:"seconds"`
	API           string    `json:"api,omitempty"`
	Host          string    `json:"host"`
	Method        string    `json:"method"`
	Route         string    `json:"route,omitempty"`
	URL           string    `json:"url,omitempty"`
	Client        string    `json:"client,omitempty"`
	Label         string    `json:"label,omitempty"`
	Job           string    `json:"job,omitempty"`
	Status        int       `json:"status,omitempty"`
	Outcome       string    `json:"outcome"`
	Code          string    `json:"code,omitempty"`
	Detail        string    `json:"detail,omitempty"`
	Attempts      int       `json:"attempts"`
	WaitedSeconds float64   `json:"waited_seconds"`
	Steps         []Step    `json:"steps"`
	StepsOmitted  int       `json:"steps_omitted,omitempty"` // from before the last step
}

// A Step is a wait, which has a Cause, or an attempt, which has a number.
type Step struct {
	Start   time.Time `json:"start"`
	Seconds float64   `json:"seconds"`
	Cause   string    `json:"wait,omitempty"`
	Attempt int       `json:"attempt,omitempty"`
	Name    string    `json:"name,omitempty"` // the budget or pause waited for, or the rule that judged the reply
	Key     string    `json:"key,omitempty"`
	Status  int       `json:"status,omitempty"`
	Class   string    `json:"class,omitempty"`
	Error   string    `json:"error,omitempty"`
}

const ringSize = 500

// A ring holds the last traces to end.
type ring struct {
	mu     sync.Mutex
	traces [ringSize]*Trace
	added  int
}

func (r *ring) add(t *Trace) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.traces[r.added%ringSize] = t
	r.added++
}

func (r *ring) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.added
}

func (r *ring) oldestFirst() []*Trace {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.added % ringSize
	return slices.DeleteFunc(slices.Concat(r.traces[next:], r.traces[:next]), func(t *Trace) bool { return t == nil })
}

// A Filter chooses among recent requests. Empty fields match everything.
type Filter struct {
	API      string // an API's name, or an unlisted host
	Client   string
	Label    string
	TraceID  string
	Search   string // part of any of those or of the URL, in any case
	Troubled bool   // only those that waited, were resent or did not end well
	Limit    int
}

func (f Filter) matches(t *Trace) bool {
	return (f.API == "" || f.API == t.subject()) && (f.Client == "" || f.Client == t.client) &&
		(f.Label == "" || f.Label == t.label) && (f.TraceID == "" || f.TraceID == t.ID()) &&
		(f.Search == "" || slices.ContainsFunc([]string{t.subject(), t.client, t.label, t.url, t.ID()}, func(text string) bool {
			return strings.Contains(strings.ToLower(text), strings.ToLower(f.Search))
		}))
}

// Recent returns finished requests, the last to end first.
func (r *Recorder) Recent(f Filter) []Request {
	traces := r.troubled.oldestFirst()
	if !f.Troubled {
		traces = append(traces, r.all.oldestFirst()...)
	}
	found, seen := []Request{}, map[*Trace]bool{}
	for _, t := range slices.Backward(traces) {
		if !seen[t] && f.matches(t) && len(found) < cmp.Or(f.Limit, len(traces)) {
			seen[t] = true
			found = append(found, t.summary())
		}
	}
	return found
}

func (t *Trace) summary() Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Request{
		Kind: t.kind.String(), TraceID: t.ID(), Exported: t.sampled, Start: t.start, Seconds: t.end.Sub(t.start).Seconds(),
		API: t.api, Host: t.host.Name, Method: t.method, Route: t.route, URL: t.url,
		Client: t.client, Label: t.label, Job: t.job,
		Status: t.status, Outcome: t.outcome.String(), Code: t.failure.code, Detail: t.failure.detail,
		Attempts: t.attempts, WaitedSeconds: t.waited.Seconds(), Steps: slices.Clone(t.steps), StepsOmitted: t.omitted,
	}
}
