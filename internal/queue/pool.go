package queue

import (
	"container/heap"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	seats        = 256  // on each bench
	lineInFlight = 256  // jobs of one line
	poolInFlight = 2048 // jobs of one API, give or take those that are seated

	// While lines stand waiting for a seat, those who have one are reviewed this often.
	reviewEvery = 100 * time.Millisecond
	// A head that is blocked for this long gives its seat to one who needs it.
	longWait = time.Second
	// crowdWait is the same for a head in the crowd, whose successor is likely to be blocked as well.
	crowdWait = 10 * time.Second
	// keptSeats stay with those who have waited longest, so that none loses its turn in the limiter for ever.
	keptSeats = seats / 4
)

// A pool decides which of an API's lines have their heads in memory. Unlisted hosts share one.
//
// A head waits in the limiter from a seat. While there are seats to spare, that is all. When they
// run out, a line that is blocked for a known time is parked until then, and one that only competes
// with many others joins the crowd, which has seats of its own. So blocked lines leave room for one
// that could go now, and a line without a seat costs a few dozen bytes.
type pool struct {
	queue *Queue
	name  string

	mu           sync.Mutex
	seated       map[lineID]*turn
	standing     lineSet // on a bench, or parked
	ready, crowd bench
	parked       parking
	inFlight     map[lineID]int
	sending      int // in all lines
	timer        *time.Timer
	alarm        time.Time // of the timer; zero if it is not running
	closed       bool
}

// A bench is some seats, and the lines that stand waiting for them.
type bench struct {
	grace   time.Duration // before a head on it is reviewed
	lines   []lineID
	taken   int
	loading int  // seats whose heads have yet to be found blocked, or to wait
	newest  bool // which end of the ready bench goes next
}

func newPool(q *Queue, name string) *pool {
	return &pool{
		queue: q, name: name, ready: bench{grace: reviewEvery}, crowd: bench{grace: crowdWait},
		seated: map[lineID]*turn{}, standing: lineSet{}, inFlight: map[lineID]int{},
	}
}

// wake is told that a line has a job, and its rank if that is known.
func (p *pool) wake(id lineID, rank string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.seated[id]; t != nil {
		t.hear(rank)
	} else {
		p.stand(id, &p.ready)
		p.seat()
	}
}

// stand has a line wait for a seat, unless it does or is parked. A line at its limit of jobs in
// flight is left out, and is woken when one of them ends.
func (p *pool) stand(id lineID, b *bench) {
	if p.inFlight[id] < lineInFlight && p.standing.add(id) {
		b.lines = append(b.lines, id)
	}
}

// seat fills the free seats, and sets the timer for whatever must be looked at later.
func (p *pool) seat() {
	if p.closed {
		return
	}
	for _, b := range []*bench{&p.ready, &p.crowd} {
		for len(b.lines) > 0 && b.taken < seats && p.sending < poolInFlight && !p.busy(b) {
			t := &turn{pool: p, bench: b, line: p.next(b)}
			p.standing.remove(t.line)
			p.seated[t.line] = t
			b.taken++
			b.loading++
			p.queue.working.Go(func() { p.queue.serve(t) })
		}
	}

	var alarm time.Time
	if len(p.parked) > 0 {
		alarm = time.Unix(0, p.parked[0].until)
	}
	if len(p.ready.lines)+len(p.crowd.lines) > 0 {
		alarm = time.Now().Add(reviewEvery)
	}
	if !alarm.IsZero() && (p.alarm.IsZero() || alarm.Before(p.alarm)) {
		if p.alarm = alarm; p.timer != nil {
			p.timer.Stop()
		}
		p.timer = time.AfterFunc(time.Until(alarm), p.review)
	}
}

// busy reports whether a bench with a long queue is loading all the heads that it may at once. On the
// embedded store that is pure computation, and going through a million lines must leave cores for
// everything else. On a shared one it is mostly waiting.
func (p *pool) busy(b *bench) bool {
	return len(b.lines) > seats && !p.queue.Store.Shared() && b.loading >= max(1, runtime.GOMAXPROCS(0)/2)
}

// next takes a line from a bench. The ready one is served from both ends in turn, so that a new line
// does not wait behind a million that woke together, and none of those waits for ever.
func (p *pool) next(b *bench) (id lineID) {
	if b.newest = !b.newest; b.newest && b == &p.ready {
		id, b.lines = b.lines[len(b.lines)-1], b.lines[:len(b.lines)-1]
	} else {
		id, b.lines = b.lines[0], b.lines[1:]
	}
	if len(b.lines) == 0 && cap(b.lines) > seats {
		b.lines = nil
	}
	return id
}

// review wakes the parked lines that are due, and unseats blocked heads where seats are short.
func (p *pool) review() {
	now := time.Now()
	p.mu.Lock()
	p.alarm = time.Time{}
	for len(p.parked) > 0 && p.parked[0].until <= now.UnixNano() {
		p.ready.lines = append(p.ready.lines, heap.Pop(&p.parked).(parked).line)
	}
	p.seat()
	var blocked []*turn
	for _, t := range p.seated {
		if len(t.bench.lines) > 0 && t.waiting() && now.Sub(t.since) >= t.bench.grace {
			blocked = append(blocked, t)
		}
	}
	p.mu.Unlock()

	slices.SortFunc(blocked, func(a, b *turn) int { return a.since.Compare(b.since) })
	for i, t := range blocked {
		if i >= keptSeats && now.Sub(t.since) >= longWait || t.blockedFor() >= longWait {
			t.unseat()
		}
	}
}

// park rests a line. It looks again sooner than a long wait says, as a reload or an operator may end
// that wait; the more lines are parked the less soon, so that looking stays cheap.
func (p *pool) park(id lineID, wait time.Duration) {
	wait = min(wait, max(10*time.Second, time.Duration(len(p.parked))*time.Millisecond))
	p.standing.add(id)
	heap.Push(&p.parked, parked{id, time.Now().Add(wait).UnixNano()})
}

// heads returns the turns whose jobs wait in the limiter.
func (p *pool) heads() []*turn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(p.seated)), func(t *turn) bool { return !t.waiting() })
}

// close ends the waits of the heads. Jobs in flight go on.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.timer != nil {
		p.timer.Stop()
	}
	for _, t := range p.seated {
		t.interrupt()
	}
}
