package limiter

import (
	"math"
	"slices"
	"time"
)

// A History is when the requests that an API has accepted were sent. It keeps the corners of their
// count over time, such as the start and end of a burst, and takes the pace between two as even.
type History struct {
	_        struct{} `cbor:",toarray"`
	Accepted int64    // ever
	Marks    []Mark
}

// A Mark is how many had been accepted before a request that was sent at a time.
type Mark struct {
	_        struct{} `cbor:",toarray"`
	At       Instant
	Accepted int64
}

const maxMarks = 16

// add counts a request, which is taken to be accepted until it is removed.
func (h *History) add(now Instant) {
	if len(h.Marks) == maxMarks {
		i := h.flattest(now)
		h.Marks = slices.Delete(h.Marks, i, i+1)
	}
	h.Marks = append(h.Marks, Mark{At: now, Accepted: h.Accepted})
	h.Accepted++
}

// flattest returns the mark that bends the count least, for how long ago it was.
func (h *History) flattest(now Instant) (index int) {
	least := math.Inf(1)
	for i := 1; i < len(h.Marks)-1; i++ {
		a, b, c := h.Marks[i-1], h.Marks[i], h.Marks[i+1]
		bend := math.Abs(float64(b.At-a.At)*float64(c.Accepted-b.Accepted) - float64(c.At-b.At)*float64(b.Accepted-a.Accepted))
		if bend /= float64(now.sub(b.At)+time.Second) * float64(h.Accepted-b.Accepted+1); bend < least {
			index, least = i, bend
		}
	}
	return index
}

// remove takes back a request that was not accepted after all.
func (h *History) remove(admitted Instant) {
	h.Accepted = max(0, h.Accepted-1)
	for i := range h.Marks {
		if m := &h.Marks[i]; m.At > admitted || m.Accepted > h.Accepted {
			m.Accepted = max(0, m.Accepted-1)
		}
	}
}

// before returns how many of the accepted were sent before a time.
func (h *History) before(t Instant) int64 {
	i := slices.IndexFunc(h.Marks, func(m Mark) bool { return m.At >= t })
	if i < 0 {
		return h.Accepted
	}
	if i == 0 {
		return h.Marks[0].Accepted
	}
	a, b := h.Marks[i-1], h.Marks[i]
	return a.Accepted + int64(math.Ceil(float64(b.Accepted-a.Accepted)*float64(t-a.At)/float64(b.At-a.At)))
}

// between returns how many of the accepted were sent from one time to another, both included.
func (h *History) between(from, to Instant) int64 { return h.before(to+1) - h.before(from) }

// fullest returns, of the windows that end at a time, the one with the highest rate. Windows are
// whole seconds, as APIs' are. Of two with much the same rate, the shorter promises less.
func (h *History) fullest(end Instant) (fullest Budget) {
	for _, m := range slices.Backward(h.Marks) {
		whole := end.sub(m.At).Truncate(time.Second)
		for _, window := range [...]time.Duration{whole, whole + time.Second} {
			if m.At > end || window == 0 {
				continue
			}
			if b := (Budget{Limit: h.between(end.add(-window)+1, end), Window: window}); b.rate() > fullest.rate()*1.03 {
				fullest = b
			}
		}
	}
	return fullest
}

// restart forgets what was sent before a time.
func (h *History) restart(from Instant) {
	first := Mark{At: from, Accepted: h.before(from)}
	h.Marks = slices.Insert(slices.DeleteFunc(h.Marks, func(m Mark) bool { return m.At <= from }), 0, first)
	h.Marks = h.Marks[:min(len(h.Marks), maxMarks)]
}
