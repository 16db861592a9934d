//go:build linux

package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"sluice/internal/mockapi"
	"sluice/internal/store/redisstore/redistest"
	"sluice/test/harness"
)

// A column times features on one gateway, and adds each figure to the feature's row.
type column struct {
	*scope
	table  *table
	g      *harness.Gateway
	before func() // if set, precedes each call of typical, off the clock
}

// typical returns the median time of a call that changes nothing.
func (c column) typical(call func()) string {
	times := make([]time.Duration, sized(7, 1))
	for i := range times {
		if c.before != nil {
			c.before()
		}
		times[i] = timed(call)
	}
	return millis(median(times))
}

func (c column) put(feature, via, figure string) { c.table.extend(figure, feature, via) }

// expect keeps a quick wrong answer from passing for a quick answer.
func (c column) expect(what, answer, text string, times int) {
	if n := strings.Count(answer, text); n < times {
		c.Fatalf("%s: want %q %d times, got it %d times in %.400q", what, text, times, n, answer)
	}
}

// get times a read of the admin API, whose answer must have text at least so many times.
func (c column) get(feature, path, text string, times int) {
	var reply harness.Reply
	c.put(feature, "Admin API", c.typical(func() { reply = c.g.Admin(http.MethodGet, path, "") }))
	harness.Want(c, http.StatusOK, reply)
	c.expect(path, reply.Body, text, times)
}

// run is get for a command.
func (c column) run(feature, command, text string, times int) {
	var output string
	var status int
	c.put(feature, "Command line", c.typical(func() { output, status = c.g.Run(strings.Fields(command)...) }))
	if status != 0 {
		c.Fatalf("sluice %s failed: %s", command, output)
	}
	c.expect(command, output, text, times)
}

// post times an action of the admin API.
func (c column) post(action, body, text string) time.Duration {
	var reply harness.Reply
	took := timed(func() { reply = c.g.Admin(http.MethodPost, "/api/v1/"+action, body) })
	harness.Want(c, http.StatusOK, reply)
	c.expect(action, reply.Body, text, 1)
	return took
}

func stores(s *scope) table {
	t := newTable(2, "Feature", "Through")
	for _, store := range []string{"Embedded", "Redis"} {
		if _, err := exec.LookPath("redis-server"); store == "Redis" && err != nil {
			t.note("Redis was left out, as `redis-server` is not on the PATH.")
			continue
		}
		for _, n := range sized([]int{1000, 10_000}, []int{10, 100}) {
			s := s.child()
			var arrived atomic.Int64
			api := harness.StartAPI(s, mockapi.Options{NoLedger: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				arrived.Add(1)
				fmt.Fprint(w, kilobyte)
			})})
			config := api.Config("budgets: [{rate: 1000000/s}, {rate: 100/hour, per: credential, match: /keys}]")
			if store == "Redis" {
				config += "secret_key: a-key-for-the-benchmark-and-nothing-else\nredis: " + redistest.Start(s, redistest.Durable...).URL
			}
			t.rows[0] = append(t.rows[0], store+", "+count(n))
			c := column{s, &t, harness.Start(s, config), nil}
			c.keys(api.URL, n)
			c.repeats(api.URL, n)
			c.jobs(api.URL, n)
			if int(arrived.Load()) != 3*n {
				s.Fatalf("the API got %d requests, not one for each of %d keys, dedupe entries and jobs", arrived.Load(), n)
			}
			s.close()
		}
	}
	return t
}

const mockAPI = `{"api": "mock"}`

var kilobyte = strings.Repeat("x", 1024)

// toGateway points a command at the gateway, whose config leaves its ports to the system.
func (c column) toGateway(command string) string { return command + " --admin-listen " + c.g.AdminAddr }

func (c column) keys(url string, n int) {
	c.put("Requests, each with a new key", "Proxy", perSecond(n, useCredentials(c.scope, c.g, url+"/keys", n)))
	// Readers share a recent survey of the keys. Any action ends that, so each call here makes its own.
	anew := c
	anew.before = func() { c.post("resume", mockAPI, "mock") }
	anew.get("List budgets", "/api/v1/budgets", "100/h", min(n, 99))
	anew.run("Status", c.toGateway("status mock"), "100/h", 1)
	anew.get("The dashboard's overview", "/api/v1/overview", `"mock"`, 1)
	c.get("List recent requests", "/api/v1/requests", `"trace_id"`, min(n, 100))
	c.get("Metrics", "/metrics", "sluice_requests_total", 1)
}

func (c column) repeats(url string, n int) {
	write := func(i int) {
		harness.Want(c, http.StatusOK, c.g.Do(http.MethodPost, url, kilobyte, "Sluice-Dedupe", strconv.Itoa(i)))
	}
	c.put("Dedupe: first writes", "Proxy", perSecond(n, spread(callers, n, write)))
	c.put("Dedupe: repeats", "Proxy", perSecond(n, spread(callers, n, write)))
}

func (c column) jobs(url string, n int) {
	c.post("pause", mockAPI, "mock")
	ids := make([]string, n)
	accept := func(i int) {
		reply := c.g.Do(http.MethodPost, url+"/jobs", kilobyte,
			"Sluice-Queue", "always", "Sluice-Label", fmt.Sprint("order-", i), "Authorization", fmt.Sprint("Bearer ", i%callers))
		harness.Want(c, http.StatusAccepted, reply)
		ids[i] = reply.Header.Get("Sluice-Job")
	}
	accept(0) // alone, so that a search from the newest has to pass every other job
	c.put("Accept jobs", "Proxy", perSecond(n-1, spread(callers, n-1, func(i int) { accept(i + 1) })))

	c.put("Show a job", "Proxy", c.typical(func() {
		harness.Want(c, http.StatusOK, c.g.Do(http.MethodGet, "http://sluice.internal/jobs/"+ids[0], ""))
	}))
	c.get("Show a job", "/api/v1/jobs/"+ids[0], ids[0], 1)
	c.run("Show a job", c.toGateway("jobs show "+ids[0]), ids[0], 1)
	c.get("List 50 jobs", "/api/v1/jobs?limit=50", "order-", min(n, 50))
	c.run("List 50 jobs", c.toGateway("jobs list"), "order-", min(n, 50))
	c.get("Find the oldest job by its label", "/api/v1/jobs?label=order-0", ids[0], 1)
	c.run("Find the oldest job by its label", c.toGateway("jobs list --label order-0"), ids[0], 1)
	c.get("Export all jobs", "/api/v1/jobs/export", "order-", n)
	c.run("Export all jobs", c.toGateway("jobs export"), "order-", n)

	all := fmt.Sprintf(`"changed":%d,`, n)
	c.put("Cancel all jobs", "Admin API", millis(c.post("jobs/cancel", mockAPI, all)))
	c.put("Replay all jobs", "Admin API", millis(c.post("jobs/replay", mockAPI, all)))
	c.g.Stop()
	c.put("Start with all of this stored", "Command line", millis(timed(c.g.Start)))

	c.post("resume", mockAPI, "mock")
	delivered := fmt.Sprintf(`"state":"delivered","jobs":%d}`, n)
	c.put("Drain jobs", "Proxy", perSecond(n, timed(func() {
		harness.Eventually(c, "every job is delivered", func() bool {
			return strings.Contains(c.g.Admin(http.MethodGet, "/api/v1/jobs?limit=1", "").Body, delivered)
		})
	})))
	c.put("Delete all jobs", "Admin API", millis(c.post("jobs/delete", mockAPI, all)))
}

func configs(s *scope) table {
	t := newTable(2, "Feature", "Through")
	for _, n := range sized([]int{5, 500, 5000}, []int{5, 50}) {
		s := s.child()
		t.rows[0] = append(t.rows[0], count(n)+" entries")
		config := "apis:\n" + moreEntries(n, byHost)
		c := column{s, &t, harness.New(s, config), nil}
		explain := fmt.Sprintf("explain GET https://api%d.example/v1/items", n-1)
		c.run("Check", "check", "100/10s", n)
		c.run("Explain", explain, "100/10s", 1)
		for _, requests := range sized([]int{1000, 10_000}, []int{100}) {
			c.run("Forecast "+count(requests)+" requests", fmt.Sprint(explain, " --count ", requests), "Forecast", 1)
		}
		c.put("First start", "Command line", millis(timed(c.g.Start)))
		c.put("Reload", "SIGHUP", millis(timed(func() {
			if !c.g.Reload(config + "unlisted: deny") {
				s.Fatal("the gateway refused the reload")
			}
		})))
		s.close()
	}
	return t
}
