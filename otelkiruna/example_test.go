package otelkiruna_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/otelkiruna"
)

func ExampleWithTelemetry() {
	srv := auroratest.NewServer()
	defer srv.Close()
	srv.Inject(auroratest.Fault{Kind: auroratest.Transient, Times: 1})

	exporter := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	client, err := kiruna.NewClient(kiruna.WithURL(srv.URL), otelkiruna.WithTelemetry(otelkiruna.WithTracerProvider(provider)))
	if err != nil {
		log.Print(err)
		return
	}
	defer client.Close()

	if _, err := client.GetJobs(context.Background(), "shop"); err != nil {
		log.Print(err)
	}
	for _, span := range exporter.GetSpans() {
		fmt.Println(span.Name, span.Status.Code)
	}
	// Output:
	// kiruna.attempt Error
	// kiruna.attempt Unset
	// AuroraAdmin/getJobs Unset
}
