package otelkiruna_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/otelkiruna"
)

func TestRetries(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient, Times: 2})
		r.OK(r.read())
		r.Equal("spans", r.tree(r.caller), []string{
			"AuroraAdmin/getJobs",
			"  kiruna.attempt unavailable error=unavailable",
			"  kiruna.attempt unavailable error=unavailable",
			"  kiruna.attempt ok",
		})
		r.Equal("retries", r.count("kiruna.client.retries", "rpc.method=AuroraAdmin/getJobs", "kiruna.attempt.outcome=unavailable"), 2)
		r.Equal("calls", r.count("rpc.client.call.duration"), 1)
	})
}

func TestResentWriteIsOneCall(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropBefore, Times: 1})
		request, err := till(1).UpdateRequest()
		r.OK(err)
		_, err = r.Client.StartJobUpdate(r.Ctx, request, "")
		r.OK(err)
		r.Equal("calls", r.described("AuroraAdmin/startJobUpdate"), []string{"AuroraAdmin/startJobUpdate"})
		r.Equal("retries", r.count("kiruna.client.retries"), 1)
		r.Equal("retries of the write", r.count("kiruna.client.retries", "rpc.method=AuroraAdmin/startJobUpdate", "kiruna.attempt.outcome=unknown"), 1)
	})
}

func TestUnknownOutcome(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "resumeJobUpdate", Kind: auroratest.DropBefore})
		if _, err := r.Client.Deploy(r.Ctx, till(2, 1), kiruna.DeployOptions{}); !errors.Is(err, kiruna.ErrOutcomeUnknown) {
			r.Fatal(err)
		}
		r.Equal("the write", describe(r.span("AuroraAdmin/resumeJobUpdate")), "AuroraAdmin/resumeJobUpdate error=OUTCOME_UNKNOWN")
		r.Equal("the deploy", describe(r.span("kiruna.deploy")), "kiruna.deploy error=OUTCOME_UNKNOWN")
		r.Equal("unknown outcomes", r.count("kiruna.client.unknown_outcomes"), 1)
		r.Equal("failed calls", r.count("rpc.client.call.duration", "error.type=OUTCOME_UNKNOWN"), 1)
	})
}

func TestLeaderChanges(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.OK(r.Server.Elect(1))
		r.OK(r.read())
		r.Equal("spans", r.tree(r.caller), []string{"AuroraAdmin/getJobs", "  kiruna.attempt redirected", "  kiruna.attempt ok"})
		r.Equal("retries after a redirect", r.count("kiruna.client.retries"), 0)
		r.Equal("changes after finding the first leader", r.count("kiruna.client.leader_changes"), 0)

		r.Server.Failover(2 * time.Second)
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() { r.Equal("error", r.read(), nil) })
		}
		callers.Wait()
		r.Equal("changes after a failover", r.count("kiruna.client.leader_changes"), 1)
		var events []string
		for _, s := range r.spans("AuroraAdmin/getJobs") {
			for _, event := range s.Events {
				events = append(events, fmt.Sprintf("%s http://%s:%s", event.Name, attr(s, "server.address"), attr(s, "server.port")))
			}
		}
		r.Equal("events", events, []string{"kiruna.leader_change " + r.Server.URLs[r.Server.Leader()]})
	}, auroratest.WithEndpoints(3))
}

func TestOldLeadersLateReplyIsNoChange(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.OK(r.read())
		r.Server.Inject(auroratest.Fault{ReplyDelay: 2 * time.Second, Times: 1})
		var slow sync.WaitGroup
		slow.Go(func() { r.Equal("error", r.read(), nil) })
		time.Sleep(time.Second)
		r.OK(r.Server.Elect(1))
		r.OK(r.read())
		slow.Wait()
		r.OK(r.read())
		r.Equal("leader changes", r.count("kiruna.client.leader_changes"), 1)
	}, auroratest.WithEndpoints(2))
}

func TestHungLeader(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.OK(r.read())
		r.Server.Inject(auroratest.Fault{ReplyDelay: time.Minute, Times: 1})
		time.AfterFunc(time.Second, func() { r.Equal("error", r.Server.Elect(1), nil) })
		r.OK(r.read())
		r.Equal("attempts", r.tree(r.spans("AuroraAdmin/getJobs")[1].SpanContext), []string{
			"kiruna.attempt ok", "kiruna.attempt redirected", // the probes
			"kiruna.attempt unknown error=unknown", "kiruna.attempt ok",
		})
		r.Equal("retries", r.count("kiruna.client.retries"), 1)
		r.Equal("leader changes", r.count("kiruna.client.leader_changes"), 1)
	}, auroratest.WithEndpoints(2))
}

func TestOneOptionServesTwoClusters(t *testing.T) {
	onRig(t, func(r *cluster) {
		option := otelkiruna.WithTelemetry(append(r.options, otelkiruna.WithAttributes(attribute.String("team", "tills")))...)
		second := auroratest.Start(r, auroratest.WithInMemory(), auroratest.WithEndpoints(2))
		r.OK(second.Elect(1)) // at another address than the first cluster's leader
		for _, srv := range []*auroratest.Server{r.Server, second} {
			c, err := kiruna.NewClient(option, kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))
			r.OK(err)
			_, err = c.Leader(r.Ctx)
			r.OK(errors.Join(err, c.Close()))
		}
		r.Equal("leader changes", r.count("kiruna.client.leader_changes"), 0)
		r.Equal("calls", r.count("rpc.client.call.duration", "team=tills"), 2)
		for _, s := range r.exporter.GetSpans() {
			r.Equal("the team on "+s.Name, attr(s, "team"), "tills")
		}
	})
}

func TestSharedPollsBelongToNoCaller(t *testing.T) {
	onRig(t, func(r *cluster) {
		ctx, cancel := context.WithTimeout(r.Ctx, 5500*time.Millisecond)
		defer cancel()
		var monitors sync.WaitGroup
		for i := range 20 {
			monitors.Go(func() {
				for _, err := range r.Client.WatchJob(ctx, aurora.JobKey{Role: "shop", Environment: "prod", Name: fmt.Sprint("till", i)}) {
					if err != nil && !errors.Is(err, context.DeadlineExceeded) {
						r.Error(err)
					}
				}
			})
		}
		monitors.Wait()
		r.Equal("spans under the caller's", r.tree(r.caller), []string{})
		polls := r.spans("kiruna.poll")
		if len(polls) < 5 || len(polls) >= 5*20 {
			r.Errorf("%d polls, want them shared", len(polls))
		}
		r.Equal("polls with a span", len(polls), r.Server.Count())
		r.Equal("polls in the metric", r.count("kiruna.client.poll.duration", "rpc.status_code=OK"), r.Server.Count())
		r.Equal("calls", r.count("rpc.client.call.duration"), 0)
		for _, poll := range polls {
			r.Equal("a poll's parent", poll.Parent, trace.SpanContext{})
			r.Equal("a poll's attempts", r.tree(poll.SpanContext), []string{"kiruna.attempt ok"})
		}
	})
}

func TestInterruptedWorkEndsItsSpans(t *testing.T) {
	for status, interrupt := range map[string]func(*cluster, context.CancelFunc){
		"CANCELLED":         func(_ *cluster, cancel context.CancelFunc) { cancel() },
		"CLOSED":            func(r *cluster, _ context.CancelFunc) { r.Client.Close() },
		"DEADLINE_EXCEEDED": func(*cluster, context.CancelFunc) {},
	} {
		t.Run(status, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.Server.Inject(auroratest.Fault{Delay: 10 * time.Second})
				ctx, cancel := context.WithTimeout(r.Ctx, 2*time.Second)
				defer cancel()
				config, err := till(1).Config()
				r.OK(err)
				var work sync.WaitGroup
				for range 2 { // one waits for the job's lock
					work.Go(func() { _ = r.Client.CreateJob(ctx, config) })
				}
				work.Go(func() {
					_, _ = r.Client.MonitorHostMaintenance(ctx, []string{"a"}, []aurora.MaintenanceMode{aurora.MaintenanceMode_DRAINED})
				})
				time.Sleep(time.Second)
				interrupt(r, cancel)
				work.Wait()
				time.Sleep(time.Second)

				r.Equal("writes", r.described("AuroraAdmin/createJob"), slices.Repeat([]string{"AuroraAdmin/createJob error=" + status}, 2))
				poll := r.span("kiruna.poll")
				r.Equal("a poll that nobody waits for", append(r.tree(poll.SpanContext), describe(poll)), []string{"kiruna.attempt unknown", "kiruna.poll"})
			})
		})
	}
}

func TestAttemptHookStaysTheUsers(t *testing.T) {
	onRig(t, func(r *cluster) {
		var seen []trace.SpanContext
		r.Client = r.newClient(kiruna.WithAttemptHook(func(ctx context.Context, _ kiruna.Attempt) {
			seen = append(seen, trace.SpanContextFromContext(ctx))
		}))
		r.OK(r.read())
		r.Equal("the spans that the hook saw", seen, []trace.SpanContext{r.span("kiruna.attempt").SpanContext})
	})
}

func TestPagesHaveTheirNames(t *testing.T) {
	onRig(t, func(r *cluster) {
		_, offersErr := r.Client.Offers(r.Ctx)
		_, hostsErr := r.Client.Hosts(r.Ctx)
		_, modesErr := r.Client.HostsInMaintenance(r.Ctx)
		r.OK(errors.Join(offersErr, hostsErr, modesErr))
		for _, page := range []string{"/offers", "/agents", "/maintenance"} {
			r.Equal(page, r.count("rpc.client.call.duration", "rpc.method="+page, "rpc.system.name=http"), 1)
		}
	})
}

func TestNoJobDataOrSecrets(t *testing.T) {
	const mark = "s3cret"
	crash := auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome {
		if t.Instance == 1 {
			return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, Message: mark}
		}
		return auroratest.Outcome{}
	})
	onRig(t, func(r *cluster) {
		quotesMark := func(err error) {
			r.Helper()
			if err == nil || !strings.Contains(err.Error(), mark) {
				r.Errorf("the error %v does not quote the mark, so it tests nothing", err)
			}
		}
		login := kiruna.WithBasicAuth(mark+"-user", mark+"-password")
		r.Client = r.newClient(login, kiruna.WithURL(r.Server.URL+"/"+mark+"-proxy"))
		job := till(2, 1)
		job.Role, job.Name, job.Processes[0].Command = mark+"-role", mark+"-name", "./till --key="+mark
		job.Update.Metadata = []kiruna.KeyValue{{Key: mark, Value: mark}}

		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropAfter, Times: 1})
		_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{
			Message: mark,
			Gate:    func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return kiruna.Hold, errors.New(mark) },
		})
		quotesMark(err)
		_, err = r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
		quotesMark(err)
		quotesMark(r.Client.PauseJobUpdate(r.Ctx, kiruna.UpdateKey{Job: job.Key(), ID: mark}, mark))
		_, err = r.Client.Thrift().Call(r.Ctx, mark, &aurora.ReadOnlySchedulerGetTierConfigsArgs{}, &aurora.ReadOnlySchedulerGetTierConfigsResult{})
		quotesMark(err)
		r.Client = r.newClient(kiruna.WithAuth(func(*http.Request) error { return errors.New(mark) }))
		quotesMark(r.read())

		r.Equal("calls of an unknown method", r.count("rpc.client.call.duration", "rpc.method=_OTHER"), 1)
		r.Equal("deploys", r.described("kiruna.deploy"), []string{"kiruna.deploy error=HELD", "kiruna.deploy error=UPDATE_FAILED"})
		for _, recorded := range []any{r.exporter.GetSpans(), r.metrics()} {
			text, err := json.Marshal(recorded)
			r.OK(err)
			r.Equal("whether the dump shows attributes", strings.Contains(string(text), "AuroraAdmin/startJobUpdate"), true)
			if i := strings.Index(string(text), mark); i >= 0 {
				r.Errorf("recorded: %s", text[max(0, i-200):i+len(mark)])
			}
		}
	}, crash, auroratest.WithLogin(mark+"-user", mark+"-password"))
}
