package test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sluice/internal/mockapi"
	"sluice/internal/queue"
	"sluice/test/harness"
)

// blockedQueue starts a gateway whose jobs wait an hour, and whose other routes are free.
func blockedQueue(b *testing.B) (*harness.Gateway, *harness.API) {
	api := harness.StartAPI(b, mockapi.Options{NoLedger: true})
	g := harness.Start(b, "limits: {jobs: 10000000}\n"+api.Config("queue: {when: always, match: '/jobs/*', max_age: 365d}", "budgets: [{rate: 1/hour, match: '/jobs/*'}]"))
	awaitJob(b, g, jobID(b, g.Do("POST", api.URL+"/jobs/", "")), queue.Delivered)
	return g, api
}

// fillQueue has 64 callers queue jobs of 1 KB, spread over some lines, and returns how many a second.
func fillQueue(b *testing.B, g *harness.Gateway, api *harness.API, jobs, lines int) float64 {
	body, start := strings.Repeat("x", 1024), time.Now()
	var next atomic.Int64
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() {
			for i := int(next.Add(1)); i <= jobs; i = int(next.Add(1)) {
				if reply := g.Do("POST", api.URL+"/jobs/", body, "Authorization", strconv.Itoa(i%lines)); reply.Status != http.StatusAccepted {
					b.Error(reply)
					return
				}
			}
		})
	}
	callers.Wait()
	return float64(jobs) / time.Since(start).Seconds()
}

func BenchmarkAcceptJobs(b *testing.B) {
	g, api := blockedQueue(b)
	b.ResetTimer()
	b.ReportMetric(fillQueue(b, g, api, b.N, 1), "jobs/s")
}

// BenchmarkWaitingJobs is meant for -benchtime 1x. A million jobs take minutes and gigabytes of disk.
func BenchmarkWaitingJobs(b *testing.B) {
	for _, c := range []struct{ jobs, lines int }{{1000, 1}, {1_000_000, 1}, {100_000, 100_000}, {1_000_000, 1_000_000}} {
		b.Run(fmt.Sprintf("jobs=%d/lines=%d", c.jobs, c.lines), func(b *testing.B) {
			g, api := blockedQueue(b)
			b.ReportMetric(fillQueue(b, g, api, c.jobs, c.lines), "jobs/s")
			g.Kill()
			start := time.Now()
			g.Start()
			b.ReportMetric(time.Since(start).Seconds(), "start-s")

			b.ReportMetric(medianMillis(func() { harness.Want(b, 200, g.Admin("GET", "/api/v1/jobs?state=queued", "")) }), "list-ms")
			b.ReportMetric(medianMillis(func() { harness.Want(b, 200, g.Do("GET", api.URL+"/free", "")) }), "other-request-ms")
			b.ReportMetric(medianMillis(func() {
				location := g.Do("POST", api.URL+"/free", "x", "Sluice-Queue", "always").Header.Get("Location")
				for parseJob(b, g.Do("GET", location, "").Body).State != queue.Delivered {
					time.Sleep(100 * time.Microsecond)
				}
			}), "other-job-ms")
			b.ReportMetric(g.Metrics()["go_memstats_heap_inuse_bytes"]/1e6, "heap-MB")
			b.ReportMetric(0, "ns/op")
		})
	}
}

func medianMillis(call func()) float64 {
	times := make([]float64, 201)
	for i := range times {
		start := time.Now()
		call()
		times[i] = time.Since(start).Seconds() * 1000
	}
	slices.Sort(times)
	return times[len(times)/2]
}

// heapMegabytes includes garbage that is yet to be collected.
