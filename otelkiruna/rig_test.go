package otelkiruna_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/otelkiruna"
)

// cluster is a rig with a client whose telemetry is kept in memory, on the fake clock.
type cluster struct {
	*rig.Rig
	caller trace.SpanContext // the span that Ctx holds

	options  []otelkiruna.Option
	exporter *tracetest.InMemoryExporter
	reader   *sdkmetric.ManualReader
}

// onRig runs a test, and then checks that it has left no span open.
func onRig(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &cluster{Rig: rig.New(t, opts...), exporter: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
		recorder := tracetest.NewSpanRecorder()
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.exporter), sdktrace.WithSpanProcessor(recorder))
		r.options = []otelkiruna.Option{
			otelkiruna.WithTracerProvider(tracers),
			otelkiruna.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))),
		}
		r.Client = r.newClient()

		ctx, span := tracers.Tracer("test").Start(r.Ctx, "caller")
		r.Ctx, r.caller = ctx, span.SpanContext()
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

func (r *cluster) newClient(opts ...kiruna.Option) *kiruna.Client {
	return r.NewClient(append(opts, otelkiruna.WithTelemetry(r.options...))...)
}

// till returns a service that pauses between its batches.
func till(instances int, batches ...int) kiruna.Job {
	job := rig.Till(instances, "v1")
	job.Update.Batches = batches
	job.Update.AutoPause = len(batches) > 0
	return job
}

func (r *cluster) read() error {
	_, err := r.Client.GetJobs(r.Ctx, "shop")
	return err
}

// spans returns the ended spans with a name, in the order of their ends.
func (r *cluster) spans(name string) tracetest.SpanStubs {
	return slices.DeleteFunc(r.exporter.GetSpans(), func(s tracetest.SpanStub) bool { return s.Name != name })
}

func (r *cluster) span(name string) tracetest.SpanStub {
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

func (r *cluster) described(name string) (lines []string) {
	for _, s := range r.spans(name) {
		lines = append(lines, describe(s))
	}
	return lines
}

// tree describes the spans under one, indented by depth.
func (r *cluster) tree(parent trace.SpanContext) (lines []string) {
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

func (r *cluster) metrics() (all []metricdata.Metrics) {
	var data metricdata.ResourceMetrics
	r.OK(r.reader.Collect(context.Background(), &data))
	for _, scope := range data.ScopeMetrics {
		all = append(all, scope.Metrics...)
	}
	return all
}

// count returns a counter's sum, or a histogram's count, over the series that have each "key=value".
func (r *cluster) count(name string, having ...string) (n int) {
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
