package test

import (
	"net/http"
	"strings"
	"testing"

	"sluice/internal/mockapi"
	"sluice/internal/queue"
	"sluice/internal/store/redisstore/redistest"
	"sluice/test/harness"
)

// named returns a config in which the API has a name, and two requests an hour on /few.
func named(api *harness.API, name string) string {
	return "apis:\n" + api.Entry(name, alwaysQueue, "hold: 0s", "budgets: [{rate: 2/hour, match: /few}]")
}

func rename(t *testing.T, g *harness.Gateway, config string) {
	t.Helper()
	if !g.Reload(config) {
		t.Fatal("the reload was refused")
	}
}

func TestARenamedAPIKeepsItsBudgetsPausesAndJobs(t *testing.T) {
	t.Parallel()
	api := harness.StartAPI(t, mockapi.Options{})
	g := harness.Start(t, named(api, "mock"))
	few := func() harness.Reply { return g.Do("GET", api.URL+"/few", "") }
	harness.Want(t, 200, few())
	setPaused(t, g, true)
	job := jobID(t, g.Do("POST", api.URL+"/jobs/1", ""))

	rename(t, g, named(api, "second"))

	harness.Want(t, 429, g.Do("GET", api.URL+"/free", ""))
	if shown := g.Admin("GET", "/api/v1/budgets", "").Body; !strings.Contains(shown, `"second"`) || strings.Contains(shown, `"mock"`) || len(api.Hits()) != 1 {
		t.Errorf("after %d requests, the budgets are %s", len(api.Hits()), shown)
	}
	harness.Want(t, 200, g.Admin("POST", "/api/v1/resume", `{"api":"second"}`))
	awaitJob(t, g, job, queue.Delivered)
	harness.Want(t, 200, few())
	harness.Want(t, 429, few())

	g.Stop()
	g.Configure(named(api, "third"))
	g.Start()
	harness.Want(t, 429, few())
}

func TestARenamedAPICountsWhatIsInFlight(t *testing.T) {
	t.Parallel()
	gate := harness.NewGate(t)
	api := scriptedAPI(t, func(w http.ResponseWriter, r *http.Request, _ int) { gate.ServeHTTP(w, r) })
	config := func(name string) string { return "apis:\n" + api.Entry(name, "budgets: [{concurrency: 1}]") }
	g := harness.Start(t, config("first"))
	g.Go("GET", api.URL, "")
	gate.Await(1)

	rename(t, g, config("second"))

	g.Go("GET", api.URL, "")
	g.AwaitWaiting(1)
}

func TestReplicasShareBudgetsWhateverTheyCallAnAPI(t *testing.T) {
	t.Parallel()
	server, api := redistest.Start(t, redistest.Durable...), harness.StartAPI(t, mockapi.Options{})
	behind, ahead := harness.Start(t, onRedis(server)+named(api, "first")), harness.Start(t, onRedis(server)+named(api, "first"))
	few := func(g *harness.Gateway) harness.Reply { return g.Do("GET", api.URL+"/few", "") }
	harness.Want(t, 200, few(behind))

	rename(t, ahead, onRedis(server)+named(api, "second"))
	newcomer := harness.Start(t, onRedis(server)+named(api, "third"))

	harness.Want(t, 200, few(ahead))
	harness.Want(t, 429, few(behind), few(ahead), few(newcomer))

	server.Kill()
	server.Wipe()
	server.Run()
	for _, g := range []*harness.Gateway{behind, ahead, newcomer} {
		g.AwaitLog("Redis is back")
	}
	harness.Want(t, 429, few(ahead), few(newcomer))
}
