package limiter

import (
	"errors"
	"fmt"
	"testing"
	"time"
	_ "time/tzdata"
)

func with(budgets ...Budget) Ticket { return Ticket{Claims: []Claim{counter("k", budgets...)}} }

func TestRollingAgesFromTheReply(t *testing.T) {
	r := newRig(t)
	first, second := r.admit(with(rate(1, time.Second)).Claims), r.send(with(rate(1, time.Second)), time.Minute)
	r.Run(99 * ms)
	first.reply(accepted)
	r.Run(time.Minute)
	r.wantAdmitted(second, 1100*ms, 1100*ms)
	if want := (Delay{CauseBudget, "1/s", "k"}); second.Delay != want {
		t.Errorf("waited for %+v, want %+v", second.Delay, want)
	}
}

func TestUnansweredRequestAgesOnceOverdueAndSlowWriteNotAtAll(t *testing.T) {
	r := newRig(t)
	first, second := r.admit(with(rate(1, time.Second)).Claims), r.send(with(rate(1, time.Second)), time.Minute)
	r.Run(30*time.Second - ms) // longer than a lease
	first.Permit.Written()
	r.Run(time.Minute)
	r.wantAdmitted(second, 31*time.Second+usualPatience, 31*time.Second+usualPatience)
}

func TestUnsentRequestSpendsNothing(t *testing.T) {
	r := newRig(t)
	r.admit(with(rate(1, Day)).Claims).reply(Outcome{Unsent: true})
	r.admit(with(rate(1, Day)).Claims)
}

func TestBucketGivesItsBurstAndThenItsRate(t *testing.T) {
	r := newRig(t)
	calls := r.sendMany(8, with(bucket(2, time.Second, 5)), time.Minute)
	r.Run(time.Minute)
	for i, c := range calls {
		at := time.Duration(max(0, i-4)) * 500 * ms
		r.wantAdmitted(c, at, at)
	}
}

func TestCalendarPeriods(t *testing.T) {
	const la = "America/Los_Angeles"
	for _, c := range []struct {
		window, resetAt    time.Duration
		zone, at, from, to string
	}{
		{Day, 0, "", "2026-03-04T00:00:00Z", "2026-03-04T00:00:00Z", "2026-03-05T00:00:00Z"},
		{Day, 9 * time.Hour, "", "2026-03-04T08:59:59Z", "2026-03-03T09:00:00Z", "2026-03-04T09:00:00Z"},
		{Day, 0, la, "2026-03-08T12:00:00Z", "2026-03-08T08:00:00Z", "2026-03-09T07:00:00Z"}, // 23 hours
		{Day, 0, la, "2026-11-02T07:30:00Z", "2026-11-01T07:00:00Z", "2026-11-02T08:00:00Z"}, // 25 hours
		{time.Hour, 0, "Asia/Kolkata", "2026-03-04T10:00:00Z", "2026-03-04T09:30:00Z", "2026-03-04T10:30:00Z"},
		{12 * time.Hour, 0, la, "2026-03-09T06:00:00Z", "2026-03-08T20:00:00Z", "2026-03-09T07:00:00Z"},
		{Week, 0, "", "2026-03-08T23:00:00Z", "2026-03-02T00:00:00Z", "2026-03-09T00:00:00Z"},
		{Week, time.Hour, "", "2026-03-02T00:30:00Z", "2026-02-23T01:00:00Z", "2026-03-02T01:00:00Z"},
		{Month, 0, "", "2026-01-31T10:00:00Z", "2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z"},
	} {
		b := Budget{Kind: Calendar, Limit: 1, Window: c.window, ResetAt: c.resetAt, Zone: c.zone}
		at, _ := time.Parse(time.RFC3339, c.at)
		from, to := b.period(at)
		if got := from.UTC().Format(time.RFC3339) + to.UTC().Format(time.RFC3339); got != c.from+c.to {
			t.Errorf("%v at %s: from %v to %v", b, c.at, from.UTC(), to.UTC())
		}
	}
}

// Where clocks change at midnight, the reset's own time does not exist on some days.
func TestCalendarPeriodsTileAYear(t *testing.T) {
	for _, zone := range []string{"America/Santiago", "America/Havana", "Australia/Lord_Howe", "Europe/Berlin"} {
		for _, resetAt := range []time.Duration{0, 150 * time.Minute} {
			b := Budget{Kind: Calendar, Limit: 1, Window: Day, ResetAt: resetAt, Zone: zone}
			for at := start; at.Before(start.AddDate(1, 0, 0)); at = at.Add(29 * time.Minute) {
				if from, to := b.period(at); from.After(at) || !to.After(at) || (to.Sub(from)-Day).Abs() > time.Hour {
					t.Fatalf("%v at %v: from %v to %v", b, at, from, to)
				}
			}
		}
	}
}

func TestCalendarRefillsJustAfterItsReset(t *testing.T) {
	r := newRig(t)
	calls := r.sendMany(7, with(Budget{Kind: Calendar, Limit: 3, Window: Day}), 30*time.Hour)
	r.Run(Week)
	midnight := start.Truncate(Day).Add(Day).Sub(start)
	r.wantAdmitted(calls[2], 0, 0)
	r.wantAdmitted(calls[3], midnight, midnight+time.Second)
	r.wantAdmitted(calls[5], midnight, midnight+time.Second)
	if late := r.wantLate(calls[6], 0); (late.RetryAfter - midnight - Day).Abs() > time.Second {
		t.Errorf("told to come back in %v", late.RetryAfter)
	}
}

func TestConcurrencyLastsUntilDone(t *testing.T) {
	r := newRig(t)
	first, second := r.admit(with(atOnce(1)).Claims), r.send(with(atOnce(1)), time.Hour)
	first.Permit.Replied(accepted)
	r.Run(10*time.Minute - ms)
	first.Permit.Done(nil)
	r.Run(time.Minute)
	r.wantAdmitted(second, 10*time.Minute, 10*time.Minute)
}

func TestCostsAreSettled(t *testing.T) {
	for _, b := range []Budget{rate(1000, time.Minute), bucket(1000, time.Minute, 1000)} {
		r := newRig(t)
		costing := func(cost int64) []Claim { return []Claim{{Key: "k", Budgets: []Budget{b}, Cost: cost}} }
		settle := func(estimate, actual int64) {
			c := r.admit(costing(estimate))
			c.Permit.Replied(accepted)
			c.Permit.Done([]int64{actual})
		}
		settle(900, 100)
		settle(800, 900)
		refused, never := r.ask(Ticket{Claims: costing(1)}, 0), r.ask(Ticket{Claims: costing(1001)}, Day)
		r.Run(0)
		r.wantLate(refused, 0)
		if _, ok := errors.AsType[*CostError](never.Err); !ok {
			t.Errorf("%v: a cost over the limit gave %v", b, never.Err)
		}
	}
}

func TestChangedBudgetKeepsWhatIsSpent(t *testing.T) {
	daily := Budget{Kind: Calendar, Limit: 10, Window: Day}
	for _, c := range []struct {
		before, after []Budget
		left          int
	}{
		{[]Budget{rate(10, time.Minute)}, []Budget{rate(12, time.Minute)}, 4},
		{[]Budget{rate(10, time.Minute)}, []Budget{rate(5, time.Minute)}, 0},
		{[]Budget{rate(10, time.Minute)}, []Budget{rate(10, time.Hour)}, 2},
		{[]Budget{rate(10, time.Minute)}, []Budget{bucket(1, time.Minute, 11)}, 3},
		{[]Budget{bucket(1, time.Hour, 10)}, []Budget{bucket(2, time.Hour, 20)}, 11},
		{[]Budget{rate(10, Day)}, []Budget{daily}, 2},
		{[]Budget{daily}, []Budget{rate(100, time.Second), {Name: "renamed", Kind: Calendar, Limit: 9, Window: Day}}, 1},
		{[]Budget{rate(50, time.Second), rate(10, time.Hour)}, []Budget{rate(11, time.Hour), rate(50, time.Second)}, 3},
	} {
		r := newRig(t)
		r.sendMany(8, with(c.before...), 0)
		r.Run(2 * time.Second)
		calls := r.sendMany(20, with(c.after...), 0)
		r.Run(0)
		if got := admitted(calls); got != c.left && (got != c.left+1 || c.before[0].Kind != Bucket) {
			t.Errorf("from %v to %v: %d left, want %d", c.before, c.after, got, c.left)
		}
	}
}

func TestStateIsBoundedAndGoesWhenIdle(t *testing.T) {
	r := newRig(t)
	for range 20_000 {
		r.send(Ticket{Claims: usual("c", "r", counter("k", rate(50_000_000, time.Minute)))}, 0)
		r.Run(5 * ms)
	}
	for at, e := range r.store.states {
		if size := len(e.Encode()); size > 3000 {
			t.Errorf("%s takes %d bytes", at.key, size)
		}
	}
	for i := range 1000 {
		r.send(Ticket{Claims: usual(fmt.Sprint(i), "r")}, 0)
	}
	r.Run(3 * time.Minute)
	if len(r.store.states) > 0 || len(r.lines) > 0 || r.Step() {
		t.Errorf("left behind: %d states, %d lines, or a timer", len(r.store.states), len(r.lines))
	}
}

func TestFullStoreRefusesNewKeysAndForgetsNothing(t *testing.T) {
	r := newRig(t)
	r.store.maxKeys = 2
	daily := func(key Key) Ticket { return Ticket{Claims: []Claim{counter(key, rate(2, Day))}} }
	r.sendMany(2, daily("a"), 0)
	r.send(daily("b"), 0)
	r.Run(time.Hour)
	spent, known, unknown := r.send(daily("a"), 0), r.send(daily("b"), 0), r.send(daily("c"), 0)
	r.Run(0)
	r.wantLate(spent, time.Hour)
	if known.Err != nil || !errors.Is(unknown.Err, ErrTooManyKeys) {
		t.Errorf("a known key gave %v and a new one %v", known.Err, unknown.Err)
	}
}

func TestRestoredStoreKeepsSpendingAndPausesButNoSlots(t *testing.T) {
	r := newRig(t)
	r.store.Changed()
	claims := []Claim{counter("k", rate(2, Day), atOnce(1))}
	r.admit(claims)
	r.admit(usual("paused", "r")).reply(retryAfter(time.Minute))

	next := newRig(t)
	for _, change := range r.store.Changes() {
		if err := next.store.Restore(change); err != nil {
			t.Fatal(err)
		}
	}
	calls, paused := next.sendMany(2, Ticket{Claims: claims}, time.Second), next.send(Ticket{Claims: usual("paused", "r")}, time.Hour)
	next.Run(time.Hour)
	next.wantAdmitted(calls[0], 0, 0)
	next.wantLate(calls[1], 0)
	next.wantAdmitted(paused, time.Minute, time.Minute+5*ms)

	r.Run(2 * Day)
	if changes := r.store.Changes(); len(changes) != 2 {
		t.Errorf("want the pause deleted and the key in flight renewed, got %v", changes)
	}
}

func FuzzDecodeState(f *testing.F) {
	r := newRig(f)
	r.admit(usual("c", "r", counter("k", rate(5, time.Second), bucket(1, time.Second, 3)))).reply(retryAfter(time.Second))
	for _, e := range r.store.states {
		f.Add(e.Encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := DecodeState(data)
		if err != nil {
			return
		}
		s.status(1, At(start))
		s.afford(Load{}, 1, At(start))
		s.Expires()
		if _, err := DecodeState(s.Encode()); err != nil {
			t.Error(err)
		}
	})
}

func BenchmarkAdmit(b *testing.B) {
	l := New(Options{})
	claims := usual("c", "r", counter("k", rate(50_000_000, time.Minute)))
	claims[1].Budgets = []Budget{rate(10_000_000, time.Second)}
	b.ReportAllocs()
	for b.Loop() {
		p := l.Wait(b.Context(), &Ticket{API: "api", Claims: claims, Deadline: start}).Permit
		p.Written()
		p.Replied(accepted)
		p.Done(nil)
	}
}

func TestStateWithAnOddByteSurvivesEncoding(t *testing.T) {
	s, err := DecodeState((&State{Gate: Gate{Reason: "\xff"}}).Encode())
	if err != nil || s.Gate.Reason != "\xff" {
		t.Errorf("got %+v, %v", s, err)
	}
}
