package otelkiruna

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strconv"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// The attributes that OpenTelemetry's conventions have no name for.
const (
	outcomeKey      = attribute.Key("kiruna.attempt.outcome")
	updateIDKey     = attribute.Key("kiruna.update.id")
	updateStatusKey = attribute.Key("kiruna.update.status")
	batchNumberKey  = attribute.Key("kiruna.batch.number")
	batchCountKey   = attribute.Key("kiruna.batch.count")
)

const (
	thrift = "thrift"

	statusOK        = "OK"
	statusCancelled = "CANCELLED"
	statusClosed    = "CLOSED"
	other           = "_OTHER" // the conventions' word for a method or an error that is not in a known set
)

// methods maps the client's name for each method to its rpc.method.
var methods = sync.OnceValue(func() map[string]string {
	names := map[string]string{}
	for rpc := range aurora.NewAuroraAdminProcessor(nil).ProcessorMap() {
		names[rpc] = "AuroraAdmin/" + rpc
	}
	return names
})

// systemOf returns a method's rpc.system.name, which the conventions require of every call.
func systemOf(method string) string {
	switch method {
	case "/agents", "/maintenance", "/offers":
		return "http"
	case "schedulers":
		return "zookeeper"
	}
	return thrift
}

// methodName returns one of a fixed set of names, since Client.Thrift passes on any text as a method.
func methodName(method string) string {
	if systemOf(method) != thrift {
		return method
	}
	return cmp.Or(methods()[method], other)
}

// statuses names errors. An error can match several, and the first says most.
var statuses = []struct {
	err  error
	name string
}{
	{kiruna.ErrOutcomeUnknown, "OUTCOME_UNKNOWN"},
	{kiruna.ErrNoChange, statusOK},
	{kiruna.ErrHeld, "HELD"},
	{kiruna.ErrClosed, statusClosed},
	{context.Canceled, statusCancelled},
	{context.DeadlineExceeded, "DEADLINE_EXCEEDED"},
	{kiruna.ErrUnavailable, "UNAVAILABLE"},
	{kiruna.ErrUnauthenticated, "UNAUTHENTICATED"},
	{kiruna.ErrForbidden, "FORBIDDEN"},
	{kiruna.ErrJobUpdating, "JOB_UPDATING"},
	{kiruna.ErrNotFound, "NOT_FOUND"},
	{kiruna.ErrStale, "STALE"},
}

// statusOf returns one of a fixed set of names for how some work ended. It never reads an error's text.
func statusOf(err error) string {
	if err == nil {
		return statusOK
	}
	for _, s := range statuses {
		if errors.Is(err, s.err) {
			return s.name
		}
	}
	if refusal, ok := errors.AsType[*kiruna.ResponseError](err); ok {
		return refusal.Code.String()
	}
	if _, ok := errors.AsType[*kiruna.UpdateError](err); ok {
		return "UPDATE_FAILED"
	}
	if _, ok := errors.AsType[*kiruna.CrashLoopError](err); ok {
		return "CRASH_LOOP"
	}
	return other
}

// markFailed marks a span as failed. Span.RecordError would record the error's text.
func markFailed(span trace.Span, errorType string) {
	span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
	span.SetStatus(codes.Error, "")
}

// serverOf returns the host and port of a scheduler's URL. The rest is left out: a proxy's path can hold a secret.
func serverOf(address string) []attribute.KeyValue {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return nil
	}
	port, _ := strconv.Atoi(u.Port()) // 0 if the URL has none
	port = cmp.Or(port, map[string]int{"http": 80, "https": 443}[u.Scheme])
	return []attribute.KeyValue{semconv.ServerAddress(u.Hostname()), semconv.ServerPort(port)}
}
