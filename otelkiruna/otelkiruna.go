// Package otelkiruna reports a Kiruna client's work to OpenTelemetry, as spans and metrics:
//
//	client, err := kiruna.NewClient(kiruna.WithURL(url), otelkiruna.WithTelemetry())
//
// It records no job's name or configuration, no credentials, and no error's text, which can quote a job.
// docs/reference/telemetry.md lists the spans and metrics.
package otelkiruna

import (
	"errors"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/rpcconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
)

const scopeName = "github.com/kiruna-sdk/kiruna/otelkiruna"

// WithTelemetry is the option for [kiruna.NewClient] that turns on spans and metrics. By default they go to
// OpenTelemetry's global providers. It uses [kiruna.WithTracer], and leaves [kiruna.WithAttemptHook] free.
func WithTelemetry(opts ...Option) kiruna.Option {
	var cfg config
	for _, opt := range opts {
		opt(&cfg)
	}
	return kiruna.WithTracer(func() kiruna.Tracer {
		t := newTelemetry(cfg)
		return kiruna.Tracer{Call: t.startCall, Poll: t.startPoll, Attempt: t.startAttempt, Deploy: t.startDeploy}
	})
}

// Option configures [WithTelemetry].
type Option func(*config)

type config struct {
	tracers trace.TracerProvider
	meters  metric.MeterProvider
	attrs   []attribute.KeyValue
}

// WithTracerProvider sends spans to provider. Nil means the global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(cfg *config) { cfg.tracers = provider }
}

// WithMeterProvider sends metrics to provider. Nil means the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(cfg *config) { cfg.meters = provider }
}

// WithAttributes adds attributes to every span and metric, such as a cluster's name to tell two clients apart.
func WithAttributes(attrs ...attribute.KeyValue) Option {
	return func(cfg *config) { cfg.attrs = append(cfg.attrs, attrs...) }
}

// telemetry is one client's instruments.
type telemetry struct {
	tracer trace.Tracer
	attrs  []attribute.KeyValue // the user's

	calls, polls                                      metric.Float64Histogram
	attempts, retries, unknownOutcomes, leaderChanges metric.Int64Counter

	leader leader
}

func newTelemetry(cfg config) *telemetry {
	if cfg.tracers == nil {
		cfg.tracers = otel.GetTracerProvider()
	}
	if cfg.meters == nil {
		cfg.meters = otel.GetMeterProvider()
	}
	meter := cfg.meters.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL))
	calls, callsErr := rpcconv.NewClientCallDuration(meter)
	polls, pollsErr := meter.Float64Histogram("kiruna.client.poll.duration", metric.WithUnit("s"),
		metric.WithDescription("The duration of a read that monitors share."),
		metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30))
	errs := []error{callsErr, pollsErr}
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	t := &telemetry{
		tracer:          cfg.tracers.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL)),
		attrs:           cfg.attrs,
		calls:           calls.Inst(),
		polls:           polls,
		attempts:        counter("kiruna.client.attempts", "{request}", "HTTP requests, by how they ended."),
		retries:         counter("kiruna.client.retries", "{request}", "Requests that were sent again after a failure."),
		unknownOutcomes: counter("kiruna.client.unknown_outcomes", "{call}", "Writes that may or may not have been applied."),
		leaderChanges:   counter("kiruna.client.leader_changes", "{change}", "Times that another scheduler answered as the leader."),
	}
	if err := errors.Join(errs...); err != nil {
		otel.Handle(err) // a provider returns a usable instrument even with an error
	}
	return t
}

// with returns the user's attributes and then attrs, which win if a key is in both.
func (t *telemetry) with(attrs ...attribute.KeyValue) []attribute.KeyValue {
	return slices.Concat(t.attrs, attrs)
}
