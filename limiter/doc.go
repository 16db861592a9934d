// Package limiter decides when a request may be sent. It keeps budgets, pauses, learned limits and
// the waiting line, and knows nothing of HTTP or YAML.
//
// It has two halves. A State is all that is known of one key, and its rules (meter.go, gate.go,
// lesson.go, guess.go) are pure functions of that state and a time. A line (line.go) holds the
// requests that wait on this replica. A round (round.go) joins the two: in one atomic update of the
// Store it applies the replies that have come and offers what is free to the front of the line.
//
// Limits are learned in two ways, which learn.go joins to a round. A Lesson is what headers say is left
// of a limit, and its Model is the window that they imply. A Guess has only throttles to go by: at each
// Wall of them it reads its History and sets a Pace (revise.go), or begins a Trial without one.
package limiter
