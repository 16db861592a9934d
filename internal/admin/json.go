package admin

import (
	"encoding/json"
	"io"
	"net/http"

	"sluice/internal/problem"
)

const maxBody = 64 << 10

// answerJSON makes a handler that replies with what answer returns, or with its error as a problem.
func answerJSON[T any](answer func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		reply, err := answer(r)
		if err != nil {
			problem.From(err).Write(w)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // a caller who has left cannot be told
	})
}

// decode reads a request's JSON body. It refuses unknown fields: a misspelt filter would otherwise
// widen an action.
func decode[T any](r *http.Request) (T, error) {
	var body T
	d := json.NewDecoder(r.Body)
	d.DisallowUnknownFields()
	if err := d.Decode(&body); err != nil {
		return body, problem.BadRequest.New("The body must be a JSON object of this action's fields (%v).", err)
	}
	if _, err := d.Token(); err != io.EOF {
		return body, problem.BadRequest.New("The body must be one JSON object, with nothing after it.")
	}
	return body, nil
}
