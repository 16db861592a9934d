package policy

import (
	"errors"
	"strings"
	"time"
	_ "time/tzdata" // a static binary may run where there is no zone database
)

// A zone is the IANA name of a time zone that exists.
type zone string

func (z *zone) UnmarshalText(text []byte) error {
	name := string(text)
	if strings.EqualFold(name, "utc") {
		name = "UTC"
	}
	// Local would differ between replicas.
	if _, err := time.LoadLocation(name); err != nil || name == "Local" || name == "" {
		return errors.New("unknown time zone; use UTC or an IANA name with its capitals, such as America/Los_Angeles")
	}
	*z = zone(name)
	return nil
}

// resets is when a calendar window starts anew: HH:MM [ZONE].
type resets struct {
	at   time.Duration
	zone zone
}

func (r *resets) UnmarshalText(text []byte) error {
	clock, name, _ := strings.Cut(string(text), " ")
	if strings.EqualFold(clock, "midnight") {
		clock = "00:00"
	}
	t, err := time.Parse("15:04", clock)
	if err != nil {
		return errors.New("this must be a 24-hour time and a zone, such as 00:00 UTC or 09:30 Europe/Berlin")
	}
	r.at = time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
	if name == "" {
		return nil
	}
	return r.zone.UnmarshalText([]byte(strings.TrimSpace(name)))
}
