// Package telemetry is the one place where spans, metrics, log lines and the list of recent
// requests are made. Of a request it keeps only what the policy has masked.
package telemetry

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
)

// Options configure a Recorder. The zero value exports nothing, unless the OTEL_* variables name a
// collector.
type Options struct {
	Endpoint    string       // the OTLP collector's URL
	Protocol    string       // http/protobuf, http/json or grpc; empty leaves it to the environment
	SampleRatio float64      // the share of traces to export, from 0 (none) to 1 (all)
	Log         *slog.Logger // nil discards
	LogRequests bool         // write a line for every request
	Version     string
}

// Check finds the mistakes that New would, in the options and the OTEL_* variables. It starts nothing.
func (o Options) Check() error {
	_, _, err := o.export(context.Background())
	return err
}

// export says where spans go, and which. The collector is nil if export is off.
func (o Options) export(ctx context.Context) (to *collector, which sampler, err error) {
	if to, err = findCollector(o); to == nil {
		return nil, which, err
	}
	if to.source, err = describeProcess(ctx, o.Version); err != nil {
		return nil, which, err
	}
	which, err = newSampler(o.SampleRatio)
	return to, which, err
}

// A Recorder observes a gateway. No method but Shutdown waits for the collector.
type Recorder struct {
	log         *slog.Logger
	logRequests bool
	quiet       *quietLog
	metrics     *metrics
	exporter    *exporter // nil if export is off
	sampler     sampler
	all         ring
	troubled    ring // kept apart, so that healthy traffic does not push them out
	hints       hints
	patterns    patterns
	histories   histories
}

// New returns a Recorder. It does not wait for the collector to answer.
func New(ctx context.Context, o Options) (*Recorder, error) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	r := &Recorder{log: o.Log, logRequests: o.LogRequests, quiet: &quietLog{log: o.Log}, metrics: newMetrics(o.Version)}
	r.histories.byAPI, r.histories.byKey = map[string]*history{}, map[keyID]*keyHistory{}
	to, which, err := o.export(ctx)
	if err != nil {
		return nil, err
	}
	if to == nil {
		return r, nil
	}
	if err := to.connect(ctx, o.Version); err != nil {
		return nil, err
	}
	r.sampler, r.exporter = which, newExporter(to, r.metrics, r.quiet)
	r.log.Info("exporting traces", "collector", to.url.Host, "protocol", to.protocol)
	return r, nil
}

// Shutdown sends the spans that are left, for at most flushTimeout. Those that a collector did not
// take are counted and logged, and are no error: the gateway itself has stopped cleanly.
func (r *Recorder) Shutdown(ctx context.Context) error {
	defer r.quiet.flush()
	if r.exporter == nil {
		return nil
	}
	return r.exporter.shutdown(ctx)
}

// Registry returns the gateway's metrics.
func (r *Recorder) Registry() *prometheus.Registry { return r.metrics.registry }

// Log returns the gateway's log.
func (r *Recorder) Log() *slog.Logger { return r.log }

// Warn logs something that traffic can cause at any rate. Repeats of a message about one subject
// are counted, not written.
func (r *Recorder) Warn(message, subject string, attrs ...slog.Attr) {
	if r.quiet.admit(slog.LevelWarn, message, subject) {
		r.log.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
	}
}
