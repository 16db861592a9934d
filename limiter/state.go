package limiter

import (
	"fmt"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// A State is all that is known of one key. Its size does not depend on the traffic, and it carries
// its own budgets, so that it can be read without the policy. The zero State is an unused key.
//
// The fields are exported for encoding. Stores treat a State as opaque.
type State struct {
	Holders  []Holder `cbor:"1,keyasint,omitempty"`
	Meters   []Meter  `cbor:"2,keyasint,omitempty"`
	Latency  Latency  `cbor:"3,keyasint,omitzero"`
	Gate     Gate     `cbor:"4,keyasint,omitzero"`
	Turns    Turns    `cbor:"5,keyasint,omitzero"`
	LastUsed Instant  `cbor:"6,keyasint,omitempty"` // zero while there is nothing to keep

	Admitted   int64         `cbor:"9,keyasint,omitempty"`  // of a credential, ever
	Draws      []string      `cbor:"10,keyasint,omitempty"` // of a route: the lessons that its replies mention
	DrawsUntil Instant       `cbor:"11,keyasint,omitempty"`
	RoutesDue  Instant       `cbor:"12,keyasint,omitempty"` // of a credential: see noteDraws
	Lag        time.Duration `cbor:"13,keyasint,omitempty"` // how long the API took over its last throttle

	// These can be learned anew. If one changes shape, give it a new number: stored states then still open.
	Lessons []Lesson `cbor:"14,keyasint,omitempty"`
	Guess   Guess    `cbor:"15,keyasint,omitzero"`
}

// Load is what is in flight on a key.
type Load struct {
	_          struct{} `cbor:",toarray"`
	Pending    int64    // cost that has been admitted and has not begun to age
	Unanswered int64    // the requests that make up Pending
	Awaited    int64    // requests whose reply has not begun
	Open       int64    // requests whose reply has not ended
}

func (l Load) plus(m Load) Load {
	return Load{
		Pending: l.Pending + m.Pending, Unanswered: l.Unanswered + m.Unanswered,
		Awaited: l.Awaited + m.Awaited, Open: l.Open + m.Open,
	}
}

// A Holder is one replica's load. The replica writes it whole, so no lost or repeated update can
// leak a slot. If it stops renewing the lease, its requests count as sent when the lease ends.
type Holder struct {
	_       struct{} `cbor:",toarray"`
	Replica uint64
	Load    Load
	Lease   Instant
}

const (
	leaseLength = 12 * time.Second
	heartbeat   = leaseLength / 4
	keepIdle    = time.Minute // how long an unused key remembers how far it had opened
)

// advance brings the state up to now, and returns the load of all replicas but me.
func (s *State) advance(me uint64, now Instant) (others Load) {
	s.Holders = slices.DeleteFunc(s.Holders, func(h Holder) bool {
		switch {
		case h.Replica == me:
		case h.Lease <= now:
			s.spend(h.Lease, h.Load.Pending)
			return true
		default:
			others = others.plus(h.Load)
		}
		return false
	})
	for i := range s.Meters {
		s.Meters[i].expire(now)
	}
	s.forgetStale(now)
	return others
}

// record keeps my load, if any rule of this key depends on it.
func (s *State) record(me uint64, load Load, now Instant) {
	if !slices.ContainsFunc(s.Meters, func(m Meter) bool { return m.Budget.Kind == Concurrency }) {
		load.Open = 0
	}
	i := slices.IndexFunc(s.Holders, func(h Holder) bool { return h.Replica == me })
	switch idle := load == (Load{}) || s.LastUsed == 0; {
	case idle && i >= 0:
		s.Holders = slices.Delete(s.Holders, i, i+1)
	case idle:
	case i < 0:
		s.Holders = append(s.Holders, Holder{Replica: me, Load: load, Lease: now.add(leaseLength)})
	case s.Holders[i].Load != load || s.Holders[i].Lease.sub(now) < leaseLength-heartbeat/2:
		s.Holders[i].Load, s.Holders[i].Lease = load, now.add(leaseLength)
	}
}

// nextLapse is when the first lease of another replica runs out.
func (s *State) nextLapse(me uint64) Instant {
	first := never
	for _, h := range s.Holders {
		if h.Replica != me {
			first = min(first, h.Lease)
		}
	}
	return first
}

// fit makes the meters those of budgets.
func (s *State) fit(budgets []Budget, now Instant) {
	if !slices.EqualFunc(s.Meters, budgets, func(m Meter, b Budget) bool { return m.Budget == b }) {
		s.Meters = refit(s.Meters, budgets, now)
	}
}

// afford says which budget, if any, is the last to have room for an amount.
func (s *State) afford(load Load, amount int64, now Instant) (worst block) {
	for i := range s.Meters {
		m := &s.Meters[i]
		b := block{Delay: Delay{Cause: CauseBudget}, budget: i + 1, until: now, signal: true}
		if m.Budget.Kind != Concurrency {
			if b.until = m.earliest(now, load.Pending, amount); b.until <= now {
				continue
			}
			b.certain, b.signal = true, load.Pending > 0 && load.Pending+amount > m.Budget.Capacity()
		} else if load.Open < m.Budget.Limit {
			continue
		}
		worst = worst.or(b)
	}
	return worst
}

// patience is how long to wait for a reply before a request begins to age and passes for a success.
// The longer that is, the more is known of when the API counted it.
func (s *State) patience(opening bool, now Instant) time.Duration {
	patience := s.Gate.patience(opening, s.Admitted, s.Lag)
	if s.Latency.usual(now) > guard { // waiting would only starve a short budget
		for i := range s.Meters {
			patience = min(patience, s.Meters[i].Budget.span())
		}
	}
	return max(guard, patience)
}

func (s *State) spend(counted Instant, amount int64) {
	for i := range s.Meters {
		s.Meters[i].spend(counted, amount)
	}
}

// Expires is when forgetting the state will change nothing that matters: no budget is refilled by
// it and no pause ended. It is zero for a state with nothing in it.
func (s *State) Expires() Instant {
	if s.LastUsed == 0 {
		return 0
	}
	latest := max(max(s.LastUsed, s.Gate.Until, s.Gate.Held).add(keepIdle), s.learnedUntil())
	for _, m := range s.Meters {
		for _, h := range s.Holders {
			latest = max(latest, h.Lease)
			if h.Load.Pending > 0 && m.Budget.Kind != Concurrency {
				latest = max(latest, m.Budget.expiry(h.Lease), max(m.Full, h.Lease).add(m.Budget.refill(h.Load.Pending)))
			}
		}
		latest = max(latest, m.idle())
	}
	return latest
}

// lasting reports whether the state holds anything that should survive a restart.
func (s *State) lasting() bool {
	return len(s.Meters) > 0 || s.Gate.Since != 0 || s.Gate.Held != 0 || len(s.Lessons)+len(s.Draws) > 0
}

// Encode returns the state as bytes. Equal states give equal bytes.
func (s *State) Encode() []byte {
	data, err := cbor.Marshal(s)
	if err != nil {
		panic(fmt.Sprintf("limiter: a state holds a type that cannot be encoded: %v", err))
	}
	return data
}

// Names in a state come from requests and replies, and so need not be UTF-8.
var decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode() // the options are valid

// DecodeState is the inverse of Encode.
func DecodeState(data []byte) (*State, error) {
	s := new(State)
	if err := decoding.Unmarshal(data, s); err != nil {
		return nil, fmt.Errorf("a stored budget is damaged: %w", err)
	}
	for _, m := range s.Meters {
		if b := m.Budget; b.Kind > Concurrency || b.Limit <= 0 || b.Window <= 0 && b.Kind != Concurrency {
			return nil, fmt.Errorf("a stored budget is damaged: it has a limit of %d in %v", b.Limit, b.Window)
		}
	}
	return s, nil
}
