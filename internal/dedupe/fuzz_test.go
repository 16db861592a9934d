package dedupe

import (
	"bytes"
	"io"
	"net/http"
	"testing"
	"time"

	"sluice/internal/delivery"
	"sluice/internal/secret"
	"sluice/internal/store"
)

// FuzzStoredEntries seals any bytes under the right key, so that they get past the encryption.
func FuzzStoredEntries(f *testing.F) {
	key, _ := secret.New("a key that only this test uses, too long to be stretched")
	for _, r := range []store.Record{
		store.Seal(key, entryPrefix, 0, &entry{State: sent, Owner: "o", Expires: time.Unix(2e9, 0)}),
		store.Seal(key, entryPrefix, 0, &reply{Status: 200, Header: http.Header{"Content-Encoding": {"gzip"}}, Body: []byte("\x1f\x8b\xff")}),
	} {
		plain, _ := key.Open(r.Value, []byte(r.Key))
		f.Add(plain)
	}
	f.Fuzz(func(t *testing.T, plain []byte) {
		record := store.Record{Key: entryPrefix, Value: key.Seal(plain, []byte(entryPrefix))}
		if e, err := store.Unseal[entry](key, record); err == nil && e.removal().Before(e.Expires) {
			t.Errorf("%+v is removed before it expires", e)
		}
		if r, err := store.Unseal[reply](key, record); err == nil {
			repeat, before := r.response(io.NopCloser(bytes.NewReader(r.Body))), r.Header.Get("Content-Encoding")
			decodeFor(&delivery.Request{Directives: delivery.Directives{Dedupe: "k"}}, repeat)
			_, _ = io.CopyN(io.Discard, repeat.Body, 1<<20)
			if r.Header.Get("Content-Encoding") != before {
				t.Error("answering one repeat changed the reply that the others share")
			}
		}
	})
}
