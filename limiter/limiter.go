package limiter

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Options configure a Limiter. All are optional.
type Options struct {
	Store      Store
	Clock      Clock
	MaxWaiting int
}

// A Limiter admits requests. It has no goroutine of its own: it works when a request arrives, a
// reply is reported, a timer fires or another replica signals.
type Limiter struct {
	store      Store
	clock      Clock
	maxWaiting int64
	replica    uint64
	// standby, which exists only beside a shared store, serves requests that have no budget while
	// that store is away.
	standby *Limiter

	arrivals atomic.Uint64
	waiting  atomic.Int64
	listed   atomic.Int64 // how many keys the last Status returned
	closed   atomic.Bool
	aliases  atomic.Pointer[aliases]

	mu    sync.RWMutex
	lines map[string]*line
}

// New returns a Limiter.
func New(o Options) *Limiter {
	l := &Limiter{
		store: o.Store, clock: orReal(o.Clock), maxWaiting: int64(o.MaxWaiting),
		replica: rand.Uint64() | 1, lines: map[string]*line{},
	}
	switch store := o.Store.(type) {
	case nil:
		l.store = NewMemoryStore(o.Clock, 0)
	case SharedStore:
		l.standby = New(Options{Clock: o.Clock, MaxWaiting: o.MaxWaiting})
		store.Watch(l.changed)
	}
	return l
}

func (l *Limiter) shared() bool { return l.standby != nil }

func (l *Limiter) now() Instant { return At(l.clock.Now()) }

// Wait blocks until the request may be sent, cannot be sent in time, or ctx ends.
func (l *Limiter) Wait(ctx context.Context, t *Ticket) Decision {
	w := l.enter(t)
	var ready chan struct{}
	if !w.done {
		ready = make(chan struct{})
		w.notify = func() { close(ready) }
	}
	w.line.mu.Unlock()
	if ready != nil {
		held := ctx
		if t.Held != nil {
			held = t.Held(ctx)
		}
		select {
		case <-ready:
		case <-held.Done():
			w.leave(context.Cause(held))
		}
	}
	if w.decision.Err == errStoreAway { //nolint:errorlint // never wrapped
		return l.standby.Wait(ctx, t)
	}
	return w.decision
}

// Enter is Wait for simulations: it returns at once, and has the clock call decided. Calling leave
// before then ends the wait with context.Canceled.
func (l *Limiter) Enter(t *Ticket, decided func(Decision)) (leave func()) {
	w := l.enter(t)
	defer w.line.mu.Unlock()
	w.notify = func() { l.clock.AfterFunc(0, func() { decided(w.decision) }) }
	if w.done {
		w.notify()
	}
	return func() { w.leave(context.Canceled) }
}

// enter puts a request in its API's line, which it returns locked.
func (l *Limiter) enter(t *Ticket) *waiter {
	for {
		ln := l.line(l.stored(t.API))
		ln.mu.Lock()
		if !ln.retired {
			return ln.arrive(t)
		}
		ln.mu.Unlock()
	}
}

func (l *Limiter) line(api string) *line {
	l.mu.RLock()
	ln := l.lines[api]
	l.mu.RUnlock()
	if ln != nil {
		return ln
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines[api] == nil {
		l.lines[api] = newLine(l, api)
	}
	return l.lines[api]
}

// eachLine calls visit with each line locked, the standby's included.
func (l *Limiter) eachLine(visit func(*line)) {
	l.mu.RLock()
	lines := slices.Collect(maps.Values(l.lines))
	l.mu.RUnlock()
	for _, ln := range lines {
		ln.mu.Lock()
		visit(ln)
		ln.mu.Unlock()
	}
	if l.shared() {
		l.standby.eachLine(visit)
	}
}

// changed looks again at the waiters on keys that were updated from outside their line.
func (l *Limiter) changed(api string, keys []Key) {
	if api == "" {
		l.eachLine(func(ln *line) { ln.wakeKeys(slices.Collect(maps.Keys(ln.spots))) })
		return
	}
	l.mu.RLock()
	ln := l.lines[api]
	l.mu.RUnlock()
	if ln != nil {
		ln.mu.Lock()
		defer ln.mu.Unlock()
		ln.wakeKeys(keys)
	}
}

// Replan ends every wait with ErrReplan, so that its owner can come back with the claims of a new
// policy. Tickets keep their places.
func (l *Limiter) Replan() {
	l.eachLine(func(ln *line) {
		for _, w := range ln.waiters() {
			ln.finish(w, ErrReplan)
		}
		ln.work()
	})
}

// An Outlook is about how long it will be until some requests have gone.
type Outlook struct {
	Wait    time.Duration // as far as budgets and the API's pauses tell
	Held    time.Duration // by an operator, who may also end it sooner
	Endless bool          // the operator has set no end
}

// Estimate returns the outlook for n more requests with these claims.
func (l *Limiter) Estimate(api string, claims []Claim, n int64) (o Outlook, err error) {
	keys := make([]Key, len(claims))
	for i, c := range claims {
		keys[i] = c.Key
	}
	err = l.store.Update(l.stored(api), keys, func(v View) {
		until, held := v.Now, v.Now
		for i, s := range v.States {
			load := s.advance(0, v.Now)
			s.fit(claims[i].Budgets, v.Now)
			until = max(until, s.Gate.Until, s.afford(load, n*claims[i].Cost, v.Now).until)
			held = max(held, s.Gate.Held)
		}
		o = Outlook{Wait: until.sub(v.Now), Held: held.sub(v.Now), Endless: held >= never}
	})
	return o, err
}

// Close stops the limiter from retrying a store that is away, and from renewing leases.
func (l *Limiter) Close() { l.closed.Store(true) }
