package otelkiruna

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
)

// call is a call or a poll in progress. Its attempts find it in their context.
type call struct {
	method string
	span   trace.Span

	mu     sync.Mutex
	last   kiruna.Outcome       // of the latest attempt to end
	server []attribute.KeyValue // the last that was asked
}

type callKey struct{}

func (c *call) lastAttempt() (kiruna.Outcome, []attribute.KeyValue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last, c.server
}

func (c *call) attempted(outcome kiruna.Outcome, server []attribute.KeyValue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = outcome
	if server != nil {
		c.server = server
	}
}

func (t *telemetry) startCall(ctx context.Context, method string) (context.Context, func(error)) {
	name := methodName(method)
	ctx, end := t.startRPC(ctx, name, method, t.calls)
	return ctx, func(err error) {
		if errors.Is(err, kiruna.ErrOutcomeUnknown) {
			t.unknownOutcomes.Add(ctx, 1, metric.WithAttributes(t.with(semconv.RPCMethodKey.String(name))...))
		}
		status := statusOf(err)
		end(status, status != statusOK)
	}
}

func (t *telemetry) startPoll(ctx context.Context, method string) (context.Context, func(error)) {
	ctx, end := t.startRPC(ctx, "kiruna.poll", method, t.polls)
	return ctx, func(err error) {
		status := statusOf(err)
		end(status, status != statusOK && !isUnwanted(status))
	}
}

// isUnwanted reports whether work ended because nobody waited for it. For a poll or an attempt, that is no failure.
func isUnwanted(status string) bool { return status == statusCancelled || status == statusClosed }

// startRPC starts the span of a call or a poll. end also records the span's duration.
func (t *telemetry) startRPC(ctx context.Context, spanName, method string, duration metric.Float64Histogram,
) (_ context.Context, end func(status string, failed bool)) {
	start := time.Now()
	attrs := t.with(semconv.RPCSystemNameKey.String(systemOf(method)), semconv.RPCMethodKey.String(methodName(method)))
	ctx, span := t.tracer.Start(ctx, spanName,
		trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(start), trace.WithAttributes(attrs...))
	c := &call{method: method, span: span}
	ctx = context.WithValue(ctx, callKey{}, c)
	return ctx, func(status string, failed bool) {
		now, code := time.Now(), semconv.RPCStatusCodeKey.String(status)
		_, server := c.lastAttempt()
		ending := append(slices.Clip(server), code)
		span.SetAttributes(ending...)
		attrs = append(attrs, ending...)
		if failed {
			markFailed(span, status)
			attrs = append(attrs, semconv.ErrorTypeKey.String(status))
		}
		duration.Record(ctx, now.Sub(start).Seconds(), metric.WithAttributes(attrs...))
		span.End(trace.WithTimestamp(now))
	}
}

// startAttempt starts the span of one request. Its kind is internal, so that a call counts as one client span.
func (t *telemetry) startAttempt(ctx context.Context, method string) (context.Context, func(kiruna.Attempt)) {
	start, name := time.Now(), semconv.RPCMethodKey.String(methodName(method))
	// A request for another method, such as a probe for the leader, is not one of the call's tries.
	c, _ := ctx.Value(callKey{}).(*call)
	isTry := c != nil && c.method == method
	if isTry {
		if last, _ := c.lastAttempt(); last != "" && last != kiruna.OutcomeRedirected {
			t.retries.Add(ctx, 1, metric.WithAttributes(t.with(name, outcomeKey.String(string(last)))...))
		}
	}
	ctx, span := t.tracer.Start(ctx, "kiruna.attempt", trace.WithAttributes(t.with(name)...))
	return ctx, func(a kiruna.Attempt) {
		defer span.End()
		outcome, server := outcomeKey.String(string(a.Outcome)), serverOf(a.Leader)
		t.attempts.Add(ctx, 1, metric.WithAttributes(t.with(name, outcome)...))
		span.SetAttributes(append(server, outcome)...)
		// The cause tells a request that nobody waits for from one that the client gave up because the scheduler hung.
		unwanted := isUnwanted(statusOf(context.Cause(ctx)))
		if a.Outcome != kiruna.OutcomeOK && a.Outcome != kiruna.OutcomeRedirected && !unwanted {
			markFailed(span, string(a.Outcome))
		}
		if !isTry {
			return
		}
		c.attempted(a.Outcome, server)
		_, refused := errors.AsType[*kiruna.ResponseError](a.Err) // only a leader refuses with a response code
		if (a.Outcome == kiruna.OutcomeOK || refused) && t.leader.answered(a.Leader, start) {
			t.leaderChanges.Add(ctx, 1, metric.WithAttributes(t.with()...))
			c.span.AddEvent("kiruna.leader_change", trace.WithAttributes(server...))
		}
	}
}

// leader is the scheduler that last answered a client.
type leader struct {
	mu    sync.Mutex
	url   string
	since time.Time // its first answer
}

// answered records the answer to a request that was sent at the given time, and reports whether the leader has changed.
// A request from before the last change is ignored, since an old leader's reply can arrive after the new one's.
func (l *leader) answered(url string, sent time.Time) (changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if url == l.url || sent.Before(l.since) {
		return false
	}
	changed = l.url != ""
	l.url, l.since = url, time.Now()
	return changed
}
