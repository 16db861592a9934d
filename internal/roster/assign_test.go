package roster

import (
	"fmt"
	"strings"
	"testing"
)

// ledgers applies policies in turn, each written as "NAME:PLACE,PLACE NAME:PLACE", and gives the
// ledgers of the last.
func ledgers(policies ...string) string {
	var members []member
	var got []string
	for _, text := range policies {
		places := map[string][]string{}
		for api := range strings.FieldsSeq(text) {
			name, hosts, _ := strings.Cut(api, ":")
			places[name] = strings.Split(hosts, ",")
		}
		members, got = assign(members, places), nil
		for _, m := range members[:len(places)] {
			got = append(got, m.Name+"="+m.Ledger)
		}
	}
	return strings.Join(got, " ")
}

func TestAnAPIKeepsItsLedger(t *testing.T) {
	for history, want := range map[string]string{
		"a:1 | b:1 | c:1":             "c=a",
		"a:1,2 | b:2,3":               "b=a",
		"a:1 | a:2":                   "a=a",
		"a:1 b:2 | a:2 b:1":           "a=b b=a",
		"a:1 | | b:1":                 "b=a",
		"a:1 | b:1 | a:1":             "a=a",
		"a:1 | a:2 b:1":               "a=a~2 b=a",
		"b:1,2 | a:1 b:2":             "a=a b=b",
		"a:1 | b:1 | | a:2 | a:2 c:1": "a=a~2 c=a",
	} {
		if got := ledgers(strings.Split(history, "|")...); got != want {
			t.Errorf("%s: got %s, want %s", history, got, want)
		}
	}
}

func TestFewAPIsAreRememberedOnceGone(t *testing.T) {
	var members []member
	for round := range 3 {
		places := map[string][]string{}
		for i := range maxAbsent {
			name := fmt.Sprint(round, "-", i)
			places[name] = []string{name}
		}
		members = assign(members, places)
	}
	if last := members[len(members)-1].Name; len(members) != 2*maxAbsent || last[0] != '1' {
		t.Errorf("got %d members, ending with %s", len(members), last)
	}
}
