package kiruna_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
)

// Module otelkiruna tests a whole tracer. These tests keep the SDK's own promises.

func TestTracerWithOnlyCalls(t *testing.T) {
	onRig(t, func(r *cluster) {
		type pathKey struct{}
		var ended []string
		c := r.NewClient(kiruna.WithTracer(func() kiruna.Tracer {
			return kiruna.Tracer{Call: func(ctx context.Context, method string) (context.Context, func(error)) {
				parent, _ := ctx.Value(pathKey{}).(string)
				path := parent + "/" + method
				return context.WithValue(ctx, pathKey{}, path), func(err error) {
					r.OK(err)
					ended = append(ended, path)
				}
			}}
		}))
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropAfter, Times: 1})
		_, err := c.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{})
		r.OK(err)
		if want := []string{"/startJobUpdate/getJobUpdateSummaries", "/startJobUpdate"}; !slices.Equal(ended[len(ended)-2:], want) {
			r.Errorf("calls ended as %q, want the last to be %q", ended, want)
		}
	})
}

func TestPollsHaveNoCallersContext(t *testing.T) {
	onRig(t, func(r *cluster) {
		type callerKey struct{}
		check := func(ctx context.Context) {
			if ctx.Value(callerKey{}) != nil {
				r.Error("a poll has a caller's context")
			}
		}
		var errs []error
		c := r.NewClient(
			kiruna.WithAttemptHook(func(ctx context.Context, _ kiruna.Attempt) { check(ctx) }),
			kiruna.WithTracer(func() kiruna.Tracer {
				return kiruna.Tracer{Poll: func(ctx context.Context, _ string) (context.Context, func(error)) {
					check(ctx)
					return ctx, func(err error) { errs = append(errs, err) }
				}}
			}))
		r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient, Times: 1})
		for _, err := range c.WatchJob(context.WithValue(r.Within(750*time.Millisecond), callerKey{}, true), tillKey) {
			if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, kiruna.ErrUnavailable) {
				r.Error(err)
			}
		}
		c.Close()
		if len(errs) != 2 || !errors.Is(errs[0], kiruna.ErrUnavailable) || errs[1] != nil {
			r.Errorf("polls ended with %v, want ErrUnavailable and then nil", errs)
		}
	})
}

func TestWithTracerRefusesNil(t *testing.T) {
	if _, err := kiruna.NewClient(kiruna.WithURL("localhost"), kiruna.WithTracer(nil)); err == nil {
		t.Error("no error")
	}
}
