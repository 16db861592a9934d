//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"sluice/test/harness"
)

// A table is rows of cells, the first being the heading, and the notes that go below it.
type table struct {
	labels int // how many columns hold words; the rest hold figures
	rows   [][]string
	notes  []string
}

func newTable(labels int, heading ...string) table {
	return table{labels: labels, rows: [][]string{heading}}
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

// extend adds a cell to the row that starts with labels, which it makes if there is none.
func (t *table) extend(cell string, labels ...string) {
	for i, row := range t.rows {
		if slices.Equal(row[:len(labels)], labels) {
			t.rows[i] = append(row, cell)
			return
		}
	}
	t.add(append(labels, cell)...)
}

func (t *table) note(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

func (t *table) markdown() string {
	var text strings.Builder
	for i, row := range t.rows {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|%s%s\n", strings.Repeat(" --- |", t.labels), strings.Repeat(" ---: |", len(row)-t.labels))
		}
	}
	for _, note := range t.notes {
		fmt.Fprintf(&text, "\n%s\n", note)
	}
	return text.String()
}

// publish prints a table and, with -write, puts it between its markers in the manual.
func publish(s *scope, name string, t table) {
	fmt.Printf("## %s\n\n%s\n", name, t.markdown())
	if *docs == "" {
		return
	}
	path, begin, end := filepath.Join(*docs, "performance.md"), "<!-- bench "+name+" -->\n", "<!-- end -->"
	page, err := os.ReadFile(path)
	harness.Must(s, err)
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		s.Fatalf("%s has no place for the table: add the lines %q and %q", path, begin, end)
	}
	writeFile(s, path, before+begin+"\n"+t.markdown()+"\n"+end+after)
}

func writeFile(s *scope, path, content string) {
	harness.Must(s, os.MkdirAll(filepath.Dir(path), 0o755))
	harness.Must(s, os.WriteFile(path, []byte(content), 0o644))
}

func median[T ~int64 | ~float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func timed(run func()) time.Duration {
	start := time.Now()
	run()
	return time.Since(start)
}

func count(n int) string            { return humanize.Comma(int64(n)) }
func decimal(x float64) string      { return humanize.FormatFloat("#,###.#", x) }
func millis(d time.Duration) string { return decimal(d.Seconds()*1000) + " ms" }
func mebibytes(n int) string        { return decimal(float64(n)/(1<<20)) + " MiB" }
func percent(share float64) string  { return fmt.Sprintf("%.0f%%", share*100) }

func perSecond(n int, d time.Duration) string   { return count(int(float64(n)/d.Seconds())) + "/s" }
func microsEach(d time.Duration, n int) float64 { return d.Seconds() * 1e6 / float64(n) }
