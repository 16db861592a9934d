package harness

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait. Only a failing test ever spends it.
const Patience = time.Minute

// A Reply is a whole response, or the reason that there was none.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	Err    error
}

func (r Reply) String() string {
	return fmt.Sprintf("status %d, error %v, body %.400q", r.Status, r.Err, r.Body)
}

// Send makes one request. headers alternates names and values.
func Send(ctx context.Context, client *http.Client, method, url, body string, headers ...string) Reply {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return Reply{Err: err}
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return Reply{Err: err}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Reply{response.StatusCode, response.Header, string(text), err}
}

// Do sends one request through the proxy.
func (g *Gateway) Do(method, url, body string, headers ...string) Reply {
	return Send(g.t.Context(), g.Client, method, url, body, headers...)
}

// Go is Do in the background.
func (g *Gateway) Go(method, url, body string, headers ...string) <-chan Reply {
	reply := make(chan Reply, 1)
	go func() { reply <- g.Do(method, url, body, headers...) }()
	return reply
}

// Admin calls the admin listener with the token.
func (g *Gateway) Admin(method, path, body string) Reply {
	return Send(g.t.Context(), Direct, method, "http://"+g.AdminAddr+path, body, "Authorization", "Bearer "+Token)
}

// Direct is a client that uses no proxy.
var Direct = newClient(nil, nil)

func newClient(proxy *url.URL, config *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyURL(proxy), TLSClientConfig: config, DisableCompression: true, MaxIdleConnsPerHost: 512,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       Patience,
	}
}

// Burst makes n calls at once.
func Burst(n int, call func(i int) Reply) []Reply {
	replies := make([]Reply, n)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { replies[i] = call(i) })
	}
	calls.Wait()
	return replies
}

// Want ends the test unless every reply is whole and has this status.
func Want(t testing.TB, status int, replies ...Reply) {
	t.Helper()
	for i, reply := range replies {
		if reply.Status != status || reply.Err != nil {
			t.Fatalf("reply %d of %d: want status %d, got %v", i+1, len(replies), status, reply)
		}
	}
}

// WantRefusal ends the test unless Sluice itself gave the reply, with this status and some text.
func WantRefusal(t testing.TB, reply Reply, status int, mention string) {
	t.Helper()
	Want(t, status, reply)
	if reply.Header.Get("Proxy-Status") == "" || !strings.Contains(reply.Body, mention) {
		t.Fatalf("want a refusal by Sluice that mentions %q, got %v", mention, reply)
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for something in another process, which cannot signal the test.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("not within %v: %s", Patience, what)
		}
	}
}
