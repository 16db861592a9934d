package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const (
	protocolHTTP = "http/protobuf"
	protocolJSON = "http/json"
	protocolGRPC = "grpc"
)

// The client's own first wait, 5 s, would outlast the flush at a stop and, under load, the queue.
var retries = otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 250 * time.Millisecond, MaxInterval: 5 * time.Second, MaxElapsedTime: time.Minute}

// A collector is where spans go. OpenTelemetry's client does the sending, with its retries and its
// variables for headers, certificates, compression and timeout.
type collector struct {
	url      *url.URL
	fromEnv  bool // the client reads the URL itself, by the rules of the variable that has it
	protocol string

	client otlptrace.Client
	source *resourcepb.Resource
	scope  *commonpb.InstrumentationScope
}

// findCollector returns nil if export is off.
func findCollector(o Options) (*collector, error) {
	endpoint := cmp.Or(o.Endpoint, otlpVariable("ENDPOINT"))
	if endpoint == "" || strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true") || strings.EqualFold(variable("OTEL_TRACES_EXPORTER"), "none") {
		return nil, nil
	}
	c := &collector{fromEnv: o.Endpoint == "", protocol: strings.ToLower(cmp.Or(o.Protocol, otlpVariable("PROTOCOL"), protocolHTTP))}
	switch c.protocol {
	case "http":
		c.protocol = protocolHTTP
	case protocolHTTP, protocolJSON, protocolGRPC:
	default:
		return nil, fmt.Errorf("the tracing protocol %q is unknown; use %s, %s or %s", c.protocol, protocolHTTP, protocolJSON, protocolGRPC)
	}

	setting := "tracing.endpoint"
	if c.fromEnv {
		setting = "OTEL_EXPORTER_OTLP_ENDPOINT (or _TRACES_ENDPOINT)"
	}
	var err error
	switch c.url, err = url.Parse(endpoint); {
	case err != nil || c.url.Hostname() == "" || c.url.Scheme != "http" && c.url.Scheme != "https":
		return nil, fmt.Errorf("%s must be an http or https URL, such as http://127.0.0.1:4318", setting)
	case c.url.User != nil || c.url.RawQuery != "":
		return nil, fmt.Errorf("%s cannot hold a login or a query; put credentials in OTEL_EXPORTER_OTLP_HEADERS", setting)
	}
	return c, nil
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func otlpVariable(name string) string {
	return cmp.Or(variable("OTEL_EXPORTER_OTLP_TRACES_"+name), variable("OTEL_EXPORTER_OTLP_"+name))
}

// connect starts the client. It ignores the proxy variables, which may well name this gateway.
func (c *collector) connect(ctx context.Context, version string) error {
	c.scope = &commonpb.InstrumentationScope{Name: "sluice", Version: version}
	if c.protocol == protocolGRPC {
		c.client = c.grpcClient()
	} else {
		c.client = c.httpClient()
	}
	if err := c.client.Start(ctx); err != nil {
		return fmt.Errorf("cannot export traces to %s: %w", c.url.Host, err)
	}
	return nil
}

func (c *collector) grpcClient() otlptrace.Client {
	options := []otlptracegrpc.Option{
		// A service config is a DNS TXT look-up, which the first export would wait for.
		otlptracegrpc.WithDialOption(grpc.WithNoProxy(), grpc.WithDisableServiceConfig()),
		otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig(retries)),
	}
	if !c.fromEnv {
		options = append(options, otlptracegrpc.WithEndpointURL(c.url.String()))
	}
	return otlptracegrpc.NewClient(options...)
}

func (c *collector) httpClient() otlptrace.Client {
	encoding := otlptracehttp.EncodingProtobuf
	if c.protocol == protocolJSON {
		encoding = otlptracehttp.EncodingJSON
	}
	options := []otlptracehttp.Option{
		otlptracehttp.WithEncoding(encoding),
		otlptracehttp.WithRetry(retries),
		otlptracehttp.WithProxy(func(*http.Request) (*url.URL, error) { return nil, nil }),
	}
	if !c.fromEnv {
		const path = "/v1/traces"
		base := strings.TrimSuffix(strings.TrimSuffix(c.url.String(), "/"), path)
		options = append(options, otlptracehttp.WithEndpointURL(base+path))
	}
	return otlptracehttp.NewClient(options...)
}

// upload retries as OTLP prescribes. With an error, it returns how many spans were lost.
func (c *collector) upload(ctx context.Context, b *batch) (lost int, err error) {
	spans := new(tracepb.ScopeSpans)
	if c.protocol != protocolJSON {
		// Protobuf writes a message's unknown fields out as they are, so the batch is only copied.
		spans.ProtoReflect().SetUnknown(b.data)
	} else if err := proto.Unmarshal(b.data, spans); err != nil {
		return b.spans, err
	}
	spans.Scope = c.scope
	// The client's timeout, 10 s by default, also ends its retries, so it is called again for the rest.
	for end := time.Now().Add(retries.MaxElapsedTime); ; {
		err = c.client.UploadTraces(ctx, []*tracepb.ResourceSpans{{Resource: c.source, ScopeSpans: []*tracepb.ScopeSpans{spans}}})
		if !timedOut(err) || ctx.Err() != nil || time.Now().After(end) {
			break
		}
	}
	if err == nil {
		return 0, nil
	}
	lost = b.spans
	if m := partialSuccess.FindStringSubmatch(err.Error()); m != nil {
		rejected, _ := strconv.Atoi(m[1]) // the pattern admits only a small number
		lost = min(lost, rejected)
	}
	text, _, _ := strings.Cut(err.Error(), "body: ") // a collector's reply may quote our credentials
	return lost, errors.New(clip(urlPath.ReplaceAllString(strings.TrimRight(text, " (:"), "$1")))
}

func timedOut(err error) bool {
	return err != nil && (errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "exporter export timeout"))
}

var (
	// The client tells of a partly accepted batch only in the text of an error.
	partialSuccess = regexp.MustCompile(`(?s)^OTLP partial success: .*\((\d{1,9}) spans rejected\)$`)
	// Some collectors have a token in their path.
	urlPath = regexp.MustCompile(`(https?://[^/\s"]+)[^\s"]*`)
)

// describeProcess returns the OTLP resource. OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES win.
func describeProcess(ctx context.Context, version string) (*resourcepb.Resource, error) {
	host, _ := os.Hostname() // left out if there is none
	found, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "sluice"),
		attribute.String("service.version", version),
		attribute.String("host.name", host),
	), resource.WithFromEnv())
	if err != nil {
		return nil, errors.New("OTEL_RESOURCE_ATTRIBUTES must be a list such as key=value,other=value")
	}
	source := new(resourcepb.Resource)
	for _, a := range found.Attributes() {
		if text := clip(a.Value.AsString()); text != "" {
			value := &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: text}}
			source.Attributes = append(source.Attributes, &commonpb.KeyValue{Key: clip(string(a.Key)), Value: value})
		}
	}
	return source, nil
}
