package policy

import (
	"regexp"
	"unicode/utf8"
)

const maxNameLength = 64

// A nameForm is what a name in the policy must look like. The length is counted apart: an expression
// would keep a copy of its Unicode tables for each place, which comes to megabytes.
type nameForm struct{ characters *regexp.Regexp }

func newNameForm(expression string) nameForm { return nameForm{regexp.MustCompile(expression)} }

func (f nameForm) MatchString(name string) bool {
	return utf8.RuneCountInString(name) <= maxNameLength && f.characters.MatchString(name)
}

// The name of an API or a client goes into keys, logs and URLs as it is.
var validName = newNameForm(`^[\pL\pN][\pL\pN_.-]*$`)

const nameRule = "a name has up to 64 letters, digits, dots, dashes and underscores"

// The name of a budget, rule, quota or cost is shown in traces and logs.
var validLabel = newNameForm(`^[^\pC]+$`)

const labelRule = "a name is one line of up to 64 characters"
