package test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"sluice/internal/mockapi"
	"sluice/internal/queue"
	"sluice/test/harness"
)

func TestRunningOutOfDescriptorsLosesNothingAndPasses(t *testing.T) {
	t.Parallel()
	const descriptors = 48
	api := harness.StartAPI(t, mockapi.Options{})

	g := harness.New(t, api.Config(alwaysQueue, "retry: {base: 10ms, max: 50ms}"))
	g.Ulimit = fmt.Sprint("-n ", descriptors)
	g.Start()
	// This leaves the caller a connection to Sluice, and Sluice none to the API.
	harness.Want(t, http.StatusNotFound, g.Do(http.MethodGet, "http://sluice.internal/jobs/none", ""))

	var crowd []net.Conn
	for range descriptors {
		conn, err := net.Dial("tcp", g.Addr)
		harness.Must(t, err)
		defer conn.Close()
		crowd = append(crowd, conn)
	}
	g.AwaitLog("New callers have to wait.*ulimit -n")

	harness.WantRefusal(t, g.Do(http.MethodPost, api.URL+"/refused", "x"), http.StatusServiceUnavailable, "ulimit -n")
	job := jobID(t, g.Do(http.MethodPost, api.URL+"/jobs/1", "x"))
	harness.WantRefusal(t, g.Do(http.MethodPost, api.URL+"/refused", strings.Repeat("x", 1<<20+1)), http.StatusServiceUnavailable, "ulimit -n")
	newcomer := make(chan harness.Reply, 1)
	go func() { newcomer <- harness.Send(t.Context(), g.NewClient(nil), http.MethodPost, api.URL+"/new", "x") }()

	for _, conn := range crowd {
		conn.Close()
	}
	harness.Want(t, http.StatusOK, <-newcomer)
	awaitJob(t, g, job, queue.Delivered)
	if sum := api.Summary(); sum.Accepted != 2 || len(hitsOn(api, "/refused")) > 0 {
		t.Errorf("the API saw %+v, want the job and the newcomer once each", sum)
	}
}

// Go reads the system's roots once, and remembers a failure for good. Were that left to the first
// handshake, a moment without a descriptor would fail every later one. Here the file goes instead.
func TestSystemRootsAreReadAtStart(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "darwin" {
		t.Skip("macOS verifies certificates itself")
	}
	api := harness.StartAPI(t, mockapi.Options{TLS: true})
	g := harness.New(t, fmt.Sprintf("apis: {mock: {hosts: [%q]}}", api.Addr))
	g.Write("roots.pem", string(api.CA))
	g.Env = []string{"SSL_CERT_FILE=" + g.Path("roots.pem"), "SSL_CERT_DIR=" + t.TempDir()}
	g.Start()
	harness.Must(t, os.Remove(g.Path("roots.pem")))
	harness.Want(t, http.StatusOK, g.Do(http.MethodGet, api.URL, ""))
}
