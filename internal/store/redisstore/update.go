package redisstore

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"time"

	"sluice/limiter"
)

const (
	// turnLength is what a replica may take over its turn, besides its round trips.
	turnLength = 100 * time.Millisecond
	// A turn is about a round trip long, so the first few looks at the queue need no sleep between.
	eagerLooks = 4
	lookEvery  = time.Millisecond
)

var errContended = errors.New("other replicas kept a budget in Redis busy for too long")

// An update is a group of requests, which are decided in order and saved together.
type update struct {
	*Budgets
	shelf    *shelf
	requests []*request
	era      era
	cells    []cell
	ticket   string // its place in the queue of turns
	giveUp   time.Time

	// What the latest decision came to.
	view limiter.View
	news news
}

// A cell is one state within an update.
type cell struct {
	name     string
	expected string // the version in Redis, as far as is known
	base     *entry // the newest known, which is not the one in Redis if that has lost it
	awaited  bool
	next     *entry // nil if there is nothing to save
}

func (u *update) run() (err error) {
	if u.era, err = u.store.health.era(); err != nil {
		return err
	}
	u.begin()
	// The first try may fail on a copy that was merely old. If the second does, this is a race.
	for insist := false; ; insist = true {
		u.decide()
		if saved, err := u.save(insist); saved || err != nil {
			return err
		}
		u.conflicts.Add(1)
	}
}

func (u *update) begin() {
	now, roundTrip := u.store.clock.read()
	u.ticket = u.shelf.id + ":" + strconv.FormatInt((turnLength+4*roundTrip).Milliseconds(), 10)
	u.giveUp = time.Now().Add(recordTimeout)
	cells := map[limiter.Key]int{}
	for _, r := range u.requests {
		for _, key := range r.keys {
			if _, known := cells[key]; !known {
				cells[key], u.cells = len(u.cells), append(u.cells, u.newCell(key, now))
			}
			r.cells = append(r.cells, cells[key])
		}
	}
}

func (u *update) newCell(key limiter.Key, now limiter.Instant) cell {
	name := u.stateName(u.shelf.tag, u.shelf.api, key)
	base := u.copies.get(name)
	if base == nil || base.Expires+lifeMargin <= now {
		base = &entry{content: content{API: u.shelf.api, Key: key}}
	}
	return cell{name: name, base: base, expected: version(base.value)}
}

// decide has each request make its change, and works out what is to be saved.
func (u *update) decide() {
	states := make([]*limiter.State, len(u.cells))
	for i := range u.cells {
		state, err := u.cells[i].base.decode()
		if err != nil {
			u.store.complain(damaged, err)
			state = new(limiter.State)
		}
		state.Excuse(u.era.left, u.era.back)
		states[i], u.cells[i].awaited = state, state.Awaited()
	}
	u.view = limiter.View{Full: u.full()}
	u.view.Now, u.view.Slack = u.store.clock.read()
	for _, r := range u.requests {
		view := u.view
		for _, i := range r.cells {
			view.States = append(view.States, states[i])
		}
		r.change(view)
	}

	u.news.Keys = nil
	for i, state := range states {
		c := &u.cells[i]
		if c.next = nil; state.Expires() == 0 && c.base.State == nil {
			continue
		}
		if encoded := state.Encode(); !bytes.Equal(encoded, c.base.State) || c.expected != version(c.base.value) {
			c.next = c.base.next(u.store.options.Key, c.name, state, encoded, u.view.Now)
			if c.awaited || state.Awaited() {
				u.news.Keys = append(u.news.Keys, c.base.Key)
			}
		}
	}
}

func (u *update) full() bool {
	limit := int64(u.store.options.MaxKeys)
	return limit > 0 && u.shelf.states >= limit
}

// save has Redis check what the decision rested on, and keep its result. If it was stale, the cells
// are brought up to date.
func (u *update) save(insist bool) (saved bool, err error) {
	s, sh, now := u.store, u.shelf, u.view.Now
	sh.serial++
	keys := append(make([]string, 0, len(u.cells)+4), sh.receipt, sh.turns, sh.index)
	args := append(make([]any, 0, 3*len(u.cells)+7),
		sh.serial, u.ticket, insist, millis(now), receiptLife.Milliseconds(), s.channel("budgets"), s.announce(u.news))
	var expires limiter.Instant
	for _, c := range u.cells {
		if keys = append(keys, c.name); c.next == nil {
			args = append(args, c.expected, "", 0)
		} else {
			args, expires = append(args, c.expected, c.next.value, c.next.life(now)), max(expires, c.next.Expires)
		}
	}
	if s.cluster == nil {
		keys = append(keys, s.lease(s.owner)) // shows a flush at once; a Cluster waits for the heartbeat
	}
	if err := u.keepListed(expires); err != nil {
		return false, err
	}

	reply, err := u.send(keys, args)
	if err != nil {
		return false, err
	}
	if sh.states = number(reply[1]); reply[0] == "stale" {
		for fresh := reply[2:]; len(fresh) > 0; fresh = fresh[2:] {
			u.refresh(&u.cells[number(fresh[0])], fresh[1])
		}
		return false, nil
	}
	for _, c := range u.cells {
		if c.next != nil {
			u.copies.put(c.name, c.next)
		}
	}
	refusedInError := u.view.Full && !u.full() && expires == 0
	return !refusedInError, nil
}

// send runs the script until it is this replica's turn.
func (u *update) send(keys []string, args []any) ([]string, error) {
	for looks := 1; time.Now().Before(u.giveUp); looks++ {
		reply, err := u.store.run(context.Background(), quickTimeout, updateScript, keys, args...)
		if err != nil {
			return nil, err
		}
		if reply[0] == "lost" {
			u.store.doubt(lostData)
		}
		if era, err := u.store.health.era(); err != nil || era != u.era || reply[0] == "lost" {
			return nil, errSettling // the answer may be that of a server with less than it should have
		}
		if reply[0] != "queued" {
			return reply, nil
		}
		if looks >= eagerLooks {
			time.Sleep(lookEvery)
		}
	}
	u.store.complain("a budget could not be updated", errContended)
	return nil, errContended
}

func (u *update) keepListed(expires limiter.Instant) error {
	sh := u.shelf
	if expires == 0 || sh.listed.era == u.era.number && sh.listed.until >= expires {
		return nil
	}
	until := expires + listAhead
	err := u.store.call(context.Background(), quickTimeout, func(ctx context.Context) error {
		return u.list(ctx, u.store.client, sh.tag, until)
	})
	if err == nil {
		sh.listed = listing{u.era.number, until}
	}
	return err
}

// refresh takes in the value that Redis has for a cell. If that is older than the copy here, as
// after an eviction, the copy stands and will be saved over it.
func (u *update) refresh(c *cell, value string) {
	c.expected = version(value)
	found := u.read(c.name, value)
	if found == nil {
		found = &entry{content: content{API: c.base.API, Key: c.base.Key}}
	}
	if found.stamp() < c.base.stamp() && c.base.Trusted > u.view.Now {
		u.store.complain("Redis has lost a budget, which is restored from this replica's copy", errEvicted)
		u.store.health.hurry()
		return
	}
	c.base = found
	u.copies.put(c.name, found)
}

var errEvicted = errors.New("if Redis evicts keys, set `maxmemory-policy noeviction` there")
