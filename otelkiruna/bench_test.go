package otelkiruna_test

import (
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/otelkiruna"
)

// BenchmarkCall makes the cheapest call over loopback, with and without telemetry in turn, so that both meet the same
// load. "recorded" samples every span and discards it; "noop" has no providers.
func BenchmarkCall(b *testing.B) {
	recorded := otelkiruna.WithTelemetry(
		otelkiruna.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter()))),
		otelkiruna.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))))
	for name, option := range map[string]kiruna.Option{"noop": otelkiruna.WithTelemetry(), "recorded": recorded} {
		b.Run(name, func(b *testing.B) {
			srv := auroratest.Start(b)
			timedCall := func(opts ...kiruna.Option) func() time.Duration {
				c, err := kiruna.NewClient(append(opts, kiruna.WithURL(srv.URL))...)
				if err != nil {
					b.Fatal(err)
				}
				b.Cleanup(func() { c.Close() })
				return func() time.Duration {
					start := time.Now()
					if _, err := c.Leader(b.Context()); err != nil {
						b.Fatal(err)
					}
					return time.Since(start)
				}
			}
			plain, traced := timedCall(), timedCall(option)
			var without, with time.Duration
			for b.Loop() {
				without += plain()
				with += traced()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(without)/float64(b.N), "ns/without")
			b.ReportMetric(float64(with)/float64(b.N), "ns/with")
			b.ReportMetric(float64(with)/float64(without), "with/without")
		})
	}
}
