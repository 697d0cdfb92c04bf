package otelkiruna

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// deploy is a deploy in progress. Only its caller's goroutine uses it.
type deploy struct {
	*telemetry
	ctx  context.Context
	span trace.Span

	update kiruna.UpdateKey // a deploy can run a second update, whose batches count from 1 again
	number int              // of the update's latest batch to get a span
	batch  trace.Span       // nil between batches
}

func (t *telemetry) startDeploy(ctx context.Context) (context.Context, func(kiruna.Progress), func(kiruna.Progress, error)) {
	ctx, span := t.tracer.Start(ctx, "kiruna.deploy", trace.WithAttributes(t.with()...))
	d := &deploy{telemetry: t, ctx: ctx, span: span}
	return ctx, d.progress, d.end
}

// progress starts and ends batches' spans. It goes by the instances and not by pauses, since a scheduler can pause in
// the middle of a batch after a failover.
func (d *deploy) progress(p kiruna.Progress) {
	if p.Key != d.update {
		d.update, d.number = p.Key, 0
	}
	d.endBatchIfOver(p)
	if p.Batch > d.number {
		d.endBatch(statusOK)
		d.number = p.Batch
		_, d.batch = d.tracer.Start(d.ctx, "kiruna.batch",
			trace.WithAttributes(d.with(batchNumberKey.Int(p.Batch), batchCountKey.Int(p.Batches))...))
		d.endBatchIfOver(p)
	}
}

func (d *deploy) endBatchIfOver(p kiruna.Progress) {
	has := func(states ...kiruna.InstanceState) bool {
		return slices.ContainsFunc(p.Instances, func(i kiruna.InstanceProgress) bool {
			return i.Batch == d.number && slices.Contains(states, i.State)
		})
	}
	switch {
	case !isGoingForward(p.Status) && p.Batch == d.number:
		d.endBatch(p.Status.String())
	case has(kiruna.InstanceWaiting, kiruna.InstanceUpdating) && !p.Ended():
	case has(kiruna.InstanceFailed):
		d.endBatch("INSTANCE_FAILED")
	default:
		d.endBatch(statusOK)
	}
}

func isGoingForward(status aurora.JobUpdateStatus) bool {
	switch status {
	case aurora.JobUpdateStatus_ROLLING_FORWARD, aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED,
		aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE, aurora.JobUpdateStatus_ROLLED_FORWARD:
		return true
	}
	return false
}

// endBatch ends the batch's span, if one is open.
func (d *deploy) endBatch(status string) {
	if d.batch != nil {
		endSpan(d.batch, status)
		d.batch = nil
	}
}

func (d *deploy) end(p kiruna.Progress, err error) {
	status := statusOf(err)
	d.endBatch(status)
	if p.Key.ID != "" {
		d.span.SetAttributes(updateIDKey.String(p.Key.ID))
	}
	if p.Seq > 0 {
		d.span.SetAttributes(updateStatusKey.String(p.Status.String()))
	}
	endSpan(d.span, status)
}

func endSpan(span trace.Span, status string) {
	if status != statusOK {
		markFailed(span, status)
	}
	span.End()
}
