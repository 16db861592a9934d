package policy

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"sluice/internal/config"
)

// A regex is a regular expression that ignores case.
type regex struct {
	text     string
	compiled *regexp.Regexp
}

func (r *regex) UnmarshalText(text []byte) (err error) {
	r.text = string(text)
	r.compiled, err = regexp.Compile("(?i)" + r.text)
	if e, ok := errors.AsType[*syntax.Error](err); ok {
		return fmt.Errorf(`this is not a regular expression (%s); put \ before a character that is meant literally`, e.Code)
	}
	return err
}

// conditions are values, each with something that it must contain.
type conditions []condition

type condition struct {
	value
	contains regex
}

// parseConditions puts headers first, so that a body is read only if they hold.
func parseConditions(written map[string]regex, at config.Position, check valueCheck) (conditions, error) {
	var headers, others conditions
	for _, text := range config.Names(written) {
		c := condition{contains: written[text]}
		if err := c.UnmarshalText([]byte(text)); err != nil {
			return nil, at.Errorf("%q: %v", text, err)
		}
		if err := check(at, c.value); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(c.sources, func(s source) bool { return s.kind != fromHeader }) {
			others = append(others, c)
		} else {
			headers = append(headers, c)
		}
	}
	return append(headers, others...), nil
}

func (c *condition) holds(read reader) bool {
	text := c.read(read)
	return text != "" && c.contains.compiled.MatchString(text)
}

func (cs conditions) all(read reader) bool {
	return !slices.ContainsFunc(cs, func(c condition) bool { return !c.holds(read) })
}

func (cs conditions) any(read reader) bool {
	return slices.ContainsFunc(cs, func(c condition) bool { return c.holds(read) })
}

func (c condition) String() string   { return c.text + " ~ " + c.contains.text }
func (cs conditions) String() string { return strings.Join(texts(cs), " and ") }
