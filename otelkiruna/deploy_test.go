package otelkiruna_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestDeployWithLostReply(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropAfter, Times: 1})
		var last kiruna.Progress
		p, err := r.Client.Deploy(r.Ctx, till(3, 1, 2), kiruna.DeployOptions{
			OnProgress: func(p kiruna.Progress) { last = p },
			Gate: func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
				time.Sleep(time.Minute + 500*time.Millisecond) // between polls, or one is cancelled before the fake counts it
				return kiruna.Continue, nil
			},
		})
		r.OK(err)
		r.Equal("the last progress that the user got", last, p)

		deploy := r.span("kiruna.deploy")
		r.Equal("the deploy's parent", deploy.Parent, r.caller)
		r.Equal("the deploy", describe(deploy), "kiruna.deploy")
		r.Equal("the update", attr(deploy, "kiruna.update.id")+" "+attr(deploy, "kiruna.update.status"), p.Key.ID+" ROLLED_FORWARD")
		tree := r.tree(deploy.SpanContext)
		r.Equal("the spans from the write on", tree[slices.Index(tree, "AuroraAdmin/startJobUpdate"):], []string{
			"AuroraAdmin/startJobUpdate",
			"  kiruna.attempt unknown error=unknown",
			"  AuroraAdmin/getJobUpdateSummaries",
			"    kiruna.attempt ok",
			"kiruna.batch 1",
			"AuroraAdmin/resumeJobUpdate",
			"  AuroraAdmin/getJobUpdateDetails",
			"    kiruna.attempt ok",
			"  kiruna.attempt ok",
			"kiruna.batch 2",
		})
		write := r.span("AuroraAdmin/startJobUpdate")
		r.Equal("the write's kind", write.SpanKind, trace.SpanKindClient)
		r.Equal("the write's server", "http://"+attr(write, "server.address")+":"+attr(write, "server.port"), r.Server.URL)
		for _, batch := range r.spans("kiruna.batch") {
			if d := batch.EndTime.Sub(batch.StartTime); d < 4*time.Second || d > 10*time.Second {
				r.Errorf("%s took %v, want about the watch time, without the gate's minute", describe(batch), d)
			}
		}

		const start = "rpc.method=AuroraAdmin/startJobUpdate"
		r.Equal("writes", r.count("rpc.client.call.duration", start, "rpc.system.name=thrift", "rpc.status_code=OK",
			"server.address="+attr(write, "server.address"), "server.port="+attr(write, "server.port")), 1)
		r.Equal("lost replies", r.count("kiruna.client.attempts", start, "kiruna.attempt.outcome=unknown"), 1)
		r.Equal("attempts", r.count("kiruna.client.attempts"), r.Server.Count())
		r.Equal("retries", r.count("kiruna.client.retries"), 0)
		r.Equal("unknown outcomes", r.count("kiruna.client.unknown_outcomes"), 0)
		r.Equal("leader changes", r.count("kiruna.client.leader_changes"), 0)
		polls := r.count("kiruna.client.poll.duration")
		r.Equal("polls", polls, len(r.spans("kiruna.poll")))
		r.Equal("calls and polls", r.count("rpc.client.call.duration")+polls, r.Server.Count())
	})
}

func TestDeployEndings(t *testing.T) {
	gate := func(d kiruna.Decision) kiruna.DeployOptions {
		return kiruna.DeployOptions{Gate: func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return d, nil }}
	}
	crash := func(t auroratest.Task) auroratest.Outcome {
		if t.Instance == 1 {
			return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 2 * time.Second}
		}
		return auroratest.Outcome{}
	}
	for name, tc := range map[string]struct {
		opts      kiruna.DeployOptions
		crash     bool
		tolerated int
		interrupt func(*cluster, context.CancelFunc) // in the first batch
		want      string
	}{
		"detached":    {opts: kiruna.DeployOptions{Detach: true}, want: "kiruna.deploy"},
		"held":        {opts: gate(kiruna.Hold), want: "kiruna.batch 1, kiruna.deploy error=HELD"},
		"rejected":    {opts: gate(kiruna.Rollback), want: "kiruna.batch 1, kiruna.deploy error=UPDATE_FAILED"},
		"rolled back": {crash: true, want: "kiruna.batch 1, kiruna.batch 2 error=ROLLING_BACK, kiruna.deploy error=UPDATE_FAILED"},
		"tolerated":   {crash: true, tolerated: 1, want: "kiruna.batch 1, kiruna.batch 2 error=INSTANCE_FAILED, kiruna.deploy"},
		"cancelled": {
			interrupt: func(_ *cluster, cancel context.CancelFunc) { cancel() },
			want:      "kiruna.batch 1 error=CANCELLED, kiruna.deploy error=CANCELLED",
		},
		"closed": {
			interrupt: func(r *cluster, _ context.CancelFunc) { r.Client.Close() },
			want:      "kiruna.batch 1 error=CLOSED, kiruna.deploy error=CLOSED",
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := []auroratest.Option{auroratest.WithTimings(auroratest.Timings{Kill: 3 * time.Second})}
			if tc.crash {
				opts = append(opts, auroratest.WithOutcomes(crash))
			}
			onRig(t, func(r *cluster) {
				ctx, cancel := context.WithCancel(r.Ctx)
				defer cancel()
				if tc.interrupt != nil {
					time.AfterFunc(2500*time.Millisecond, func() { tc.interrupt(r, cancel) })
				}
				job := till(3, 1, 2)
				job.Update.MaxFailedInstances = tc.tolerated
				_, err := r.Client.Deploy(ctx, job, tc.opts)
				r.Equal("whether it failed", err != nil, strings.Contains(tc.want, "deploy error"))
				r.Equal("spans", strings.Join(append(r.described("kiruna.batch"), r.described("kiruna.deploy")...), ", "), tc.want)
			}, opts...)
		})
	}
}

func TestDeployThroughFailover(t *testing.T) {
	onRig(t, func(r *cluster) {
		time.AfterFunc(2500*time.Millisecond, func() { r.Server.Failover(3 * time.Second) })
		_, err := r.Client.Deploy(r.Ctx, till(3, 1, 2), kiruna.DeployOptions{})
		r.OK(err)
		r.Equal("batches", r.described("kiruna.batch"), []string{"kiruna.batch 1", "kiruna.batch 2"})
		r.Equal("leader changes", r.count("kiruna.client.leader_changes"), 1)
		if r.count("kiruna.client.poll.duration", "error.type=UNAVAILABLE") == 0 {
			r.Error("no poll failed during the election")
		}
	}, auroratest.WithEndpoints(3))
}

func TestDeployWithoutBatches(t *testing.T) {
	onRig(t, func(r *cluster) {
		for range 2 { // a queue, and then no change
			_, err := r.Client.Deploy(r.Ctx, till(2), kiruna.DeployOptions{})
			r.OK(err)
		}
		r.Equal("deploys", r.described("kiruna.deploy"), []string{"kiruna.deploy", "kiruna.deploy"})
		r.Equal("batches", r.described("kiruna.batch"), []string{})
		r.Equal("calls that succeeded", r.count("rpc.client.call.duration", "rpc.status_code=OK"), r.count("rpc.client.call.duration"))
	})
}

func TestPanicInGateEndsSpans(t *testing.T) {
	onRig(t, func(r *cluster) {
		broken := errors.New("broken gate")
		defer func() {
			r.Equal("the panic", recover() == any(broken), true)
			r.span("kiruna.deploy")
		}()
		_, _ = r.Client.Deploy(r.Ctx, till(3, 1, 2), kiruna.DeployOptions{
			Gate: func(context.Context, kiruna.Progress) (kiruna.Decision, error) { panic(broken) },
		})
	})
}
