package telemetry

import (
	"sync"
	"time"

	"sluice/limiter"
)

const (
	historyStep   = 5 // seconds
	historyLength = 60
	// maxUnlistedHistories bounds what traffic can add. Named APIs are bounded by the policy.
	maxUnlistedHistories = 500
)

// A History is one API's last minutes on this replica. Its series run from the oldest step to the
// one that is under way.
type History struct {
	StepSeconds int       `json:"step_seconds"`
	Sent        []int     `json:"sent"`                 // attempts
	Throttled   []int     `json:"throttled"`            // those of them that the API throttled
	Failed      []int     `json:"failed"`               // those with no reply, or a transient failure
	LongestWait []float64 `json:"longest_wait_seconds"` // of the waits that ended in the step
}

// A tally is one step of a history. It is counted into as things happen, and reused when its turn
// comes again, so history needs no timer.
type tally struct {
	number                  int64 // of steps since 1970
	sent, throttled, failed int
	longestWait             time.Duration
}

type history struct {
	latest int64
	steps  [historyLength]tally
}

func (h *history) over(now int64) bool { return h.latest <= now-historyLength }

type histories struct {
	mu    sync.Mutex
	byAPI map[string]*history
	byKey map[keyID]*keyHistory
	swept int64
}

func stepAt(t time.Time) int64 { return max(t.Unix(), 0) / historyStep }

// add counts something that happened to a trace.
func (hs *histories) add(t *Trace, at time.Time, more tally, heldBy limiter.Key) {
	now := stepAt(at)
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.sweep(now)
	hs.addToKeys(t, at, more, heldBy)
	h := hs.byAPI[t.subject()]
	if h == nil {
		if t.api == "" && len(hs.byAPI) >= maxUnlistedHistories {
			return
		}
		h = new(history)
		hs.byAPI[t.subject()] = h
	}
	h.count(now, more)
}

func (h *history) count(now int64, more tally) {
	s := &h.steps[now%historyLength]
	if s.number != now {
		*s = tally{number: now}
	}
	h.latest = max(h.latest, now)
	s.sent += more.sent
	s.throttled += more.throttled
	s.failed += more.failed
	s.longestWait = max(s.longestWait, more.longestWait)
}

// Active returns how many attempts each API or unlisted host that has a history made in it.
func (r *Recorder) Active() map[string]int {
	now, sent := stepAt(time.Now()), map[string]int{}
	r.histories.mu.Lock()
	defer r.histories.mu.Unlock()
	for api, h := range r.histories.byAPI {
		total := 0
		for _, s := range &h.steps {
			if s.number > now-historyLength {
				total += s.sent
			}
		}
		if !h.over(now) {
			sent[api] = total
		}
	}
	return sent
}

// History returns the history of an API or an unlisted host, which is all zeros if it was idle.
func (r *Recorder) History(api string) History {
	r.histories.mu.Lock()
	defer r.histories.mu.Unlock()
	return r.histories.byAPI[api].series(stepAt(time.Now()))
}

// series takes a nil history for an idle one.
func (h *history) series(now int64) History {
	out := History{
		StepSeconds: historyStep, Sent: make([]int, historyLength), Throttled: make([]int, historyLength),
		Failed: make([]int, historyLength), LongestWait: make([]float64, historyLength),
	}
	first := now - historyLength + 1
	if h != nil {
		for _, s := range &h.steps {
			if i := s.number - first; i >= 0 && i < historyLength {
				out.Sent[i], out.Throttled[i], out.Failed[i] = s.sent, s.throttled, s.failed
				out.LongestWait[i] = s.longestWait.Round(time.Millisecond).Seconds()
			}
		}
	}
	return out
}
