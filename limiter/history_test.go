package limiter

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

// However long and uneven the past, a burst that ends in a wall is seen whole.
func TestHistoryFindsTheLastBurst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var h History
		now := At(start)
		for _, gap := range rapid.SliceOf(rapid.IntRange(1, 3600)).Draw(t, "seconds between earlier requests") {
			now = now.add(time.Duration(gap) * time.Second)
			h.add(now)
		}
		now = now.add(2 * time.Hour)
		burst, refused := rapid.Int64Range(100, 5000).Draw(t, "burst"), rapid.Int64Range(0, 20).Draw(t, "refused")
		began := now
		for range burst + refused {
			now = now.add(time.Duration(rapid.IntRange(1, 100).Draw(t, "µs")) * time.Microsecond)
			h.add(now)
		}
		for range refused {
			h.remove(h.Stretches[len(h.Stretches)-1].To)
		}
		window := time.Duration(rapid.IntRange(2, 60).Draw(t, "window")) * time.Second
		if got := h.fullest(0, began.add(window-400*ms), 0); got.Window != window || got.Limit < burst*97/100 || got.Limit > burst {
			t.Fatalf("got %v from %d stretches", got, len(h.Stretches))
		}
		if len(h.Stretches) > maxStretches {
			t.Fatalf("%d stretches", len(h.Stretches))
		}
	})
}
