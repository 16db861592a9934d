package harness

import (
	"net/http"
	"strconv"
	"strings"
)

// Metrics returns what /metrics shows, by each series' name with its labels.
func (g *Gateway) Metrics() map[string]float64 {
	g.t.Helper()
	reply := g.Admin(http.MethodGet, "/metrics", "")
	Want(g.t, http.StatusOK, reply)
	values := map[string]float64{}
	for line := range strings.Lines(reply.Body) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			Must(g.t, err)
			values[line[:at]] = value
		}
	}
	return values
}
