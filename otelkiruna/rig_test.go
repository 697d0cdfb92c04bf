package otelkiruna_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/otelkiruna"
)

// rig is a fake cluster and a client whose telemetry is kept in memory, on the fake clock.
type rig struct {
	*testing.T
	ctx    context.Context // holds the caller's span
	caller trace.SpanContext
	srv    *auroratest.Server
	c      *kiruna.Client

	options  []otelkiruna.Option
	exporter *tracetest.InMemoryExporter
	reader   *sdkmetric.ManualReader
}

// onRig runs a test, and then checks that it has left no span open.
func onRig(t *testing.T, test func(*rig), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, exporter: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
		recorder := tracetest.NewSpanRecorder()
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.exporter), sdktrace.WithSpanProcessor(recorder))
		r.options = []otelkiruna.Option{
			otelkiruna.WithTracerProvider(tracers),
			otelkiruna.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))),
		}
		r.srv = auroratest.Start(t, append(opts, auroratest.WithInMemory())...)
		r.c = r.newClient()

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		ctx, span := tracers.Tracer("test").Start(ctx, "caller")
		r.ctx, r.caller = ctx, span.SpanContext()
		test(r)
		span.End()

		synctest.Wait()
		for _, span := range recorder.Started() {
			if span.EndTime().IsZero() {
				t.Errorf("span %s was left open", span.Name())
			}
		}
	})
}

func (r *rig) newClient(opts ...kiruna.Option) *kiruna.Client {
	c, err := kiruna.NewClient(slices.Concat([]kiruna.Option{otelkiruna.WithTelemetry(r.options...)}, opts,
		[]kiruna.Option{kiruna.WithURL(r.srv.URLs...), kiruna.WithHTTPClient(r.srv.Client())})...)
	r.ok(err)
	r.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T any](r *rig, what string, got, want T) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// till returns a service that pauses between its batches.
func till(instances int, batches ...int) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: instances, CPU: 1, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./till"}},
		Update:    kiruna.Update{Watch: 5 * time.Second, Batches: batches, AutoPause: len(batches) > 0},
	}
}

func (r *rig) read() error {
	_, err := r.c.GetJobs(r.ctx, "shop")
	return err
}

// spans returns the ended spans with a name, in the order of their ends.
func (r *rig) spans(name string) tracetest.SpanStubs {
	return slices.DeleteFunc(r.exporter.GetSpans(), func(s tracetest.SpanStub) bool { return s.Name != name })
}

func (r *rig) span(name string) tracetest.SpanStub {
	r.Helper()
	spans := r.spans(name)
	if len(spans) != 1 {
		r.Fatalf("%d spans are named %s, want 1", len(spans), name)
	}
	return spans[0]
}

func attr(s tracetest.SpanStub, key attribute.Key) string {
	set := attribute.NewSet(s.Attributes...)
	if value, ok := set.Value(key); ok {
		return value.String()
	}
	return ""
}

// describe gives a span's name, an attempt's outcome or a batch's number, and the type of any error.
func describe(s tracetest.SpanStub) string {
	words := []string{s.Name, attr(s, "kiruna.attempt.outcome"), attr(s, "kiruna.batch.number")}
	if s.Status.Code == codes.Error {
		words = append(words, "error="+attr(s, "error.type"))
	}
	return strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), " ")
}

func (r *rig) described(name string) (lines []string) {
	for _, s := range r.spans(name) {
		lines = append(lines, describe(s))
	}
	return lines
}

// tree describes the spans under one, indented by depth.
func (r *rig) tree(parent trace.SpanContext) (lines []string) {
	for _, s := range r.exporter.GetSpans() {
		if s.Parent.Equal(parent) {
			lines = append(lines, describe(s))
			for _, line := range r.tree(s.SpanContext) {
				lines = append(lines, "  "+line)
			}
		}
	}
	return lines
}

func (r *rig) metrics() (all []metricdata.Metrics) {
	var data metricdata.ResourceMetrics
	r.ok(r.reader.Collect(context.Background(), &data))
	for _, scope := range data.ScopeMetrics {
		all = append(all, scope.Metrics...)
	}
	return all
}

// count returns a counter's sum, or a histogram's count, over the series that have each "key=value".
func (r *rig) count(name string, having ...string) (n int) {
	add := func(set attribute.Set, value int) {
		var pairs []string
		for _, kv := range set.ToSlice() {
			pairs = append(pairs, fmt.Sprintf("%s=%s", kv.Key, kv.Value.String()))
		}
		if !slices.ContainsFunc(having, func(pair string) bool { return !slices.Contains(pairs, pair) }) {
			n += value
		}
	}
	for _, m := range r.metrics() {
		if m.Name != name {
			continue
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, int(p.Value))
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, int(p.Count))
			}
		}
	}
	return n
}
