package roster

import (
	"slices"
	"strconv"

	"sluice/internal/config"
)

// maxAbsent is how many APIs are remembered after they have left the policy. One may come back, or
// still be in another replica's.
const maxAbsent = 1000

// A member is an API as it was last seen.
type member struct {
	_      struct{} `cbor:",toarray"`
	Name   string
	Places []string
	Ledger string // the name under which its states are stored; no two members share one
}

// assign returns the members for a policy's places, followed by those of before that it lacks.
func assign(before []member, places map[string][]string) (members []member) {
	byName, byPlace := map[string]*member{}, map[string]*member{}
	for i := range slices.Backward(before) { // the earlier are the more recent
		m := &before[i]
		byName[m.Name] = m
		for _, place := range m.Places {
			byPlace[place] = m
		}
	}
	for _, name := range config.Names(places) {
		members = append(members, member{Name: name, Places: places[name]})
	}

	taken := map[string]bool{}
	inherit := func(heir, from *member) {
		if heir.Ledger == "" && from != nil && !taken[from.Ledger] {
			heir.Ledger, taken[from.Ledger] = from.Ledger, true
		}
	}
	// The same name in the same place is surest. Then a place counts for more than a name, which
	// may have passed to another API.
	for _, needsName := range []bool{true, false} {
		for i := range members {
			for _, place := range members[i].Places {
				if !needsName || byPlace[place] == byName[members[i].Name] {
					inherit(&members[i], byPlace[place])
				}
			}
		}
	}
	for i := range members {
		inherit(&members[i], byName[members[i].Name])
	}

	for _, m := range before {
		if !taken[m.Ledger] && places[m.Name] == nil && len(members) < len(places)+maxAbsent {
			members = append(members, m)
		}
		taken[m.Ledger] = true
	}
	for i := range members {
		inherit(&members[i], &member{Ledger: members[i].Name})
		for n := 2; members[i].Ledger == ""; n++ {
			inherit(&members[i], &member{Ledger: members[i].Name + "~" + strconv.Itoa(n)}) // no name has a ~
		}
	}
	return members
}
