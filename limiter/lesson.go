package limiter

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"
)

// A Lesson is one of the API's own limits, as its replies describe it, counted in requests.
type Lesson struct {
	_    struct{} `cbor:",toarray"`
	ID   string
	Cost float64 // of a typical request, in the API's unit

	Counts          bool // the API says what remains
	Left            int64
	Spent           Instant // when it last said "nothing", unless a later request has been told otherwise
	Raised, Lowered Instant // the admission of the requests whose replies last moved Left
	Soonest, Surely Instant // when there will be more

	Model   Model
	Revised Instant // a throttle of what was admitted before this tells nothing new

	Taken  Instant // the latest admission
	Heard  Instant // the latest admission that has been answered
	Seen   Instant // the latest reply
	Lag    time.Duration
	Latest bool // the key's latest reply had it, so it is assumed of routes that have not answered
	Probed bool // such a route has tried while it was spent
}

// A ground is why a lesson lets a request go.
type ground uint8

// The grounds, in falling order of certainty.
const (
	told     ground = iota // the API has said that there is room, and we have not used it since
	ventured               // the limit has reset and its model, evenly paced, has room; this costs no round trip
	asking                 // nothing is out that would tell what is left, so one request goes to find out
)

const (
	maxLessons = 16
	// A route that has never answered may try, rather than wait this long for a limit that may not be its own.
	probeAfter = time.Minute
)

func (q *Quota) id() string {
	switch {
	case q.Bucket != "":
		return q.Bucket + " " + q.Name
	case q.Name != "" || q.Limit < 0:
		return q.Name
	default: // endpoints often report limits of their own under the same headers
		return "of " + strconv.FormatInt(q.Limit, 10)
	}
}

// A hearing is a reply, as far as learning is concerned.
type hearing struct {
	admitted, counted, replied Instant
	overlap                    int64 // our requests that the API may have counted after this one
	accepted                   int64 // our requests that it had accepted before this one
	history                    *History
	ground                     ground
	throttled, dated           bool
}

// hear takes in what a reply said about the limit.
func (l *Lesson) hear(q *Quota, h *hearing, now Instant) {
	if cost := float64(max(q.Cost, 1)); l.Cost == 0 {
		l.Cost = cost
	} else {
		l.Cost += (cost - l.Cost) / 4
	}
	l.Seen, l.Latest, l.Counts, l.Revised = now, true, q.Remaining >= 0, cmp.Or(l.Revised, now)
	if !h.throttled {
		l.Lag = h.replied.sub(h.admitted)
	}
	modelled, reset := l.Model.known(), l.Model.reset()
	if h.admitted < l.Revised && q.Reset > l.Model.Longest {
		l.Model.Aligned = false // the throttle that said so came before this was known
	}
	if l.Model.describe(q, l.Cost, h.dated); l.Counts {
		remaining := int64(float64(q.Remaining) / l.Cost)
		l.test(h, remaining, now)
		l.count(q, h, remaining)
	}
	if l.Model.refit(now); l.Model.known() && (!modelled || l.Model.reset() > reset) {
		l.catchUp(q, h, now)
	}
}

// catchUp fills a model that is new, or whose window has grown, with all that was sent in the last
// window, and whatever else the reply tells of, which counts until its reset.
func (l *Lesson) catchUp(q *Quota, h *hearing, now Instant) {
	const parts = 32
	m, window := &l.Model, l.Model.window()
	m.Meter = Meter{Budget: m.Meter.Budget}
	for end := now; end > now.add(-window); end = end.add(-window/parts - 1) {
		m.spend(m.counted(end), h.history.between(end.add(-window/parts), end))
	}
	if l.Counts {
		others := m.Size - int64(float64(q.Remaining)/l.Cost) - h.history.between(h.admitted.add(-window), h.counted)
		m.spend(min(now, h.counted.add(cmp.Or(q.Reset, window)-window)), max(0, others))
	}
}

// test holds the model against a reply.
func (l *Lesson) test(h *hearing, remaining int64, now Instant) {
	switch fresh := h.admitted > l.Revised; {
	case !h.throttled:
		if l.Model.observe(h, remaining, fresh) {
			l.Revised = now
		}
	case remaining == 0 && fresh && h.ground != asking:
		l.Model.doubt(h)
		l.Revised = now
	}
}

// count takes in what remained. Replies come out of order, and each is old news by an unknown
// amount. So each only bounds what is left: no more than it says, and no less than that minus all
// that may have been used since.
func (l *Lesson) count(q *Quota, h *hearing, remaining int64) {
	most := max(0, remaining-l.Model.reserved(l.Lag))
	if least := most - h.overlap; least > l.Left && h.admitted >= l.Lowered {
		l.Left, l.Raised, l.Probed = least, max(l.Raised, h.admitted), false
	} else if most <= l.Left && h.admitted >= l.Raised {
		l.Left, l.Lowered = most, h.admitted
	}
	if remaining == 0 && h.admitted >= l.Raised {
		l.Spent = max(l.Spent, h.counted)
	} else if h.admitted >= l.Spent || l.Left > 0 {
		l.Spent = 0
	}
	if remaining == 0 && h.admitted >= l.Raised || h.admitted >= max(l.Heard, l.Spent) {
		l.Heard = max(l.Heard, h.admitted)
		l.Soonest, l.Surely = l.reset(q, h)
	}
}

// reset returns the bounds on when there will be more.
func (l *Lesson) reset(q *Quota, h *hearing) (soonest, surely Instant) {
	wait := cmp.Or(q.Reset, min(time.Hour, l.Model.window()), time.Second)
	if q.Refill > 0 {
		wait = min(Day, scale(time.Second, l.Cost/q.Refill))
	}
	soonest, surely = h.counted.add(wait), h.replied.add(wait)
	if q.Refill == 0 && l.Model.window() <= shortWindow {
		soonest = soonest.add(-time.Second) // resets are rounded up to a second, which here is a lot
	}
	return soonest, surely
}

// check says what, if anything, keeps a request from going. A stranger is one whose route has not
// been seen to draw on this limit.
func (l *Lesson) check(stranger bool, load Load, now Instant) block {
	if l.Left > 0 || !l.Counts && !l.Model.known() {
		return block{}
	}
	until := min(l.venture(now), l.ask(load, now), l.expires())
	if until <= now || stranger && !l.Probed && until.sub(now) > probeAfter {
		return block{}
	}
	return block{
		Delay: Delay{Cause: CauseLearned, Name: l.Model.String()}, until: until,
		certain: l.Spent != 0 && !stranger && until <= l.Surely && l.Soonest > now,
	}
}

// venture returns when the model allows a request.
func (l *Lesson) venture(now Instant) Instant {
	if !l.Model.known() || l.Model.measuring() {
		return never
	}
	at := l.Model.Meter.earliest(now, 0, 1)
	if l.Counts {
		at = max(at, l.Soonest, l.Taken.add(l.Model.Meter.Budget.refill(1)))
	}
	return at
}

// ask returns when one request may go to find out what is left.
func (l *Lesson) ask(load Load, now Instant) Instant {
	switch {
	case !l.Counts:
		return never
	case load.Awaited > 0: // their replies will tell, unless they take longer than a reset
		return max(l.Surely, l.Taken.add(max(time.Second, min(2*l.Lag, l.Model.window()))+guard))
	case l.Spent != 0:
		return l.Surely
	default: // our count ran out before the API's did
		return now
	}
}

// take counts an admission.
func (l *Lesson) take(stranger bool, now Instant) (on ground) {
	if l.Left == 0 {
		if l.Probed, on = l.Probed || stranger, asking; l.venture(now) <= now {
			on = ventured
			l.Model.Ventures++
		}
	}
	l.Left, l.Taken = max(0, l.Left-1), now
	l.Model.spend(l.Model.counted(now), 1)
	return on
}

// expires is when a limit that replies no longer mention is forgotten.
func (l *Lesson) expires() Instant {
	return max(l.Seen, l.Surely).add(min(Day, max(time.Minute, l.Model.window())))
}

// lesson returns the lesson with an id, making room for it if it is new.
func (s *State) lesson(id string) *Lesson {
	if i := slices.IndexFunc(s.Lessons, func(l Lesson) bool { return l.ID == id }); i >= 0 {
		return &s.Lessons[i]
	}
	if len(s.Lessons) == maxLessons {
		stalest, seen := 0, Instant(math.MaxInt64)
		for i := range s.Lessons {
			if s.Lessons[i].Seen < seen {
				stalest, seen = i, s.Lessons[i].Seen
			}
		}
		s.Lessons = slices.Delete(s.Lessons, stalest, stalest+1)
	}
	s.Lessons = append(s.Lessons, Lesson{ID: id})
	return &s.Lessons[len(s.Lessons)-1]
}
