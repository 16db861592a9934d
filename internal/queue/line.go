package queue

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A lineID stands for a set of limiter keys and a priority.
type lineID uint64

func lineName(pool string, id lineID) string {
	return fmt.Sprintf("%s%s/%016x", lineLists, pool, uint64(id))
}

func parseLine(list string) (pool string, id lineID) {
	at := strings.LastIndexByte(list, '/')
	n, _ := strconv.ParseUint(list[at+1:], 16, 64) // lineName wrote it
	return strings.TrimPrefix(list[:at], lineLists), lineID(n)
}

// A lineSet holds a million lines in under a third of the room that a map of them takes. IDs are
// random, so their top bits spread them over short sorted slices.
type lineSet map[uint16][]lineID

func (id lineID) shard() uint16 { return uint16(id >> 52) }

// add reports whether the line was not there before.
func (s lineSet) add(id lineID) bool {
	at, found := slices.BinarySearch(s[id.shard()], id)
	if !found {
		s[id.shard()] = slices.Insert(s[id.shard()], at, id)
	}
	return !found
}

func (s lineSet) remove(id lineID) {
	ids := s[id.shard()]
	if at, found := slices.BinarySearch(ids, id); found && len(ids) == 1 {
		delete(s, id.shard())
	} else if found {
		s[id.shard()] = slices.Delete(ids, at, at+1)
	}
}

type parked struct {
	line  lineID
	until int64 // Unix nanoseconds
}

// parking is a heap, with the line that is due first on top.
type parking []parked

func (h parking) Len() int           { return len(h) }
func (h parking) Less(i, j int) bool { return h[i].until < h[j].until }
func (h parking) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *parking) Push(x any)        { *h = append(*h, x.(parked)) }

func (h *parking) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
