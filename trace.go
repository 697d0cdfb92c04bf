package kiruna

import (
	"context"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// Tracer is told when a client's work starts and ends. Module otelkiruna provides one for OpenTelemetry.
//
// Each function may be nil. It returns the context for the work, which must be derived from ctx, and a function that
// is called once when the work ends. All are called concurrently and delay the work. They must not call the client.
// The text of an error can quote a job.
type Tracer struct {
	// Call covers one RPC or page with all its retries. A write's call also covers the calls that read the state
	// before it, and those that check for its effect after a lost reply.
	Call func(ctx context.Context, method string) (_ context.Context, end func(error))
	// Poll covers one read that monitors share. Its context holds no caller's values.
	Poll func(ctx context.Context, method string) (_ context.Context, end func(error))
	// Attempt covers one HTTP request of a call or a poll.
	Attempt func(ctx context.Context, method string) (_ context.Context, end func(Attempt))
	// Deploy covers [Client.Deploy] or [Client.DeployRequest], once the job is found valid. progress gets what
	// DeployOptions.OnProgress does, and end gets the results. Neither may change a Progress.
	Deploy func(ctx context.Context) (_ context.Context, progress func(Progress), end func(Progress, error))
}

// WithTracer reports the client's work to the tracer that newTracer makes, once for each client. It replaces an earlier
// WithTracer, and is independent of [WithAttemptHook].
func WithTracer(newTracer func() Tracer) Option {
	return func(cfg *config) error {
		if newTracer == nil {
			return sentinel("WithTracer needs a function")
		}
		cfg.tracer = newTracer()
		return nil
	}
}

// startTrace calls one of a Tracer's functions, if it is set.
func startTrace[R any](ctx context.Context, method string, start func(context.Context, string) (context.Context, func(R))) (context.Context, func(R)) {
	if start == nil {
		return ctx, func(R) {}
	}
	return start(ctx, method)
}

// pollOnce is callOnce for the reads that monitors share.
func (c *Client) pollOnce(ctx context.Context, method string, args thrift.TStruct, result rpc.Reply) error {
	if c.tracer.Poll == nil {
		return c.callOnce(ctx, method, args, result)
	}
	ctx, end := c.tracer.Poll(ctx, method)
	err := c.callOnce(ctx, method, args, result)
	if err != nil && (ctx.Err() != nil || rpc.FailureOf(err).Temporary) {
		end(gaveUp(ctx, method, false, err)) // so that it matches the same errors as a call's
	} else {
		end(err)
	}
	return err
}

// traceDeploy starts the trace of a deploy, and has opts report its progress there too.
func (c *Client) traceDeploy(ctx context.Context, opts *DeployOptions) (context.Context, func(Progress, error)) {
	if c.tracer.Deploy == nil {
		return ctx, func(Progress, error) {}
	}
	ctx, progress, end := c.tracer.Deploy(ctx)
	onProgress := opts.OnProgress
	opts.OnProgress = func(p Progress) {
		progress(p)
		if onProgress != nil {
			onProgress(p)
		}
	}
	return ctx, end
}
