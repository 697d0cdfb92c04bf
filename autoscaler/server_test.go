package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/autoscaler/internal/pluginpb"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

// served is a server in this process, on a fake cluster with a till of two instances.
type served struct {
	fake
	server *server
	log    bytes.Buffer
}

// onRig runs a test on the fake clock.
func onRig(t *testing.T, test func(*served), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &served{fake: fake{rig.T{TB: t}, auroratest.Start(t, append(opts, auroratest.WithInMemory())...)}}
		r.create(service("till", 2, "v1"))
		time.Sleep(time.Hour)
		r.restart()
		test(r)
	})
}

// restart puts a new server in the place of the last.
func (r *served) restart() {
	if r.server != nil {
		r.server.close()
	}
	r.server = &server{
		log:     hclog.New(&hclog.LoggerOptions{Output: &r.log, Level: hclog.Debug}),
		options: []kiruna.Option{kiruna.WithHTTPClient(r.srv.Client())},
	}
	r.Cleanup(r.server.close)
	r.OK(r.configure(nil))
}

func with(base, more block) block {
	b := maps.Clone(base)
	maps.Copy(b, more)
	return b
}

// configure sets the fake's address, and more keys.
func (r *served) configure(more block) error { return r.setConfig(with(block{"url": r.srv.URL}, more)) }

func (r *served) setConfig(config block) error {
	_, err := r.server.SetConfig(r.Context(), &pluginpb.SetConfigRequest{Config: config})
	return err
}

func (r *served) statusOf(policy block) (*pluginpb.StatusReply, error) {
	return r.server.Status(r.Context(), &pluginpb.StatusRequest{Config: policy})
}

func (r *served) wantStatus(ready bool, count int64) *pluginpb.StatusReply {
	r.Helper()
	s, err := r.statusOf(tillPolicy)
	r.OK(err)
	r.Equal("ready and count", []any{s.Ready, s.Count}, []any{ready, count})
	return s
}

// act sends an action for the till, whose policy has more keys.
func (r *served) act(action *pluginpb.Action, more block) error {
	_, err := r.server.Scale(r.Context(), &pluginpb.ScaleRequest{Action: action, Config: with(tillPolicy, more)})
	return err
}

func (r *served) scale(count int64) error { return r.act(&pluginpb.Action{Count: count}, nil) }

func meta(json string) *anypb.Any { return &anypb.Any{Value: []byte(json)} }

func dryRun(count int) *pluginpb.Action {
	return &pluginpb.Action{Count: -1, Meta: meta(fmt.Sprintf(`{"nomad_autoscaler.dry_run.count":%d}`, count))}
}

func (r *served) logged(phrase string) {
	r.Helper()
	r.server.close()
	if !strings.Contains(r.log.String(), phrase) {
		r.Fatalf("the log does not say %q:\n%s", phrase, &r.log)
	}
}

func TestDryRunsWriteNothing(t *testing.T) {
	onRig(t, func(r *served) {
		r.OK(r.act(dryRun(4), block{"dry-run": "true"}))
		r.OK(r.act(dryRun(1), nil))
		r.OK(r.act(&pluginpb.Action{Count: 3}, block{"dry_run": "True"})) // which the agent takes for a real run
		r.Equal("writes", r.writes(), 0)
		r.logged("count=4 job=shop/prod/till add=[2, 3]")
	})
}

func TestBadActionsAreRefused(t *testing.T) {
	onRig(t, func(r *served) {
		for _, test := range []struct {
			action *pluginpb.Action
			want   string
		}{
			{&pluginpb.Action{Count: 0}, "cannot be scaled to 0"},
			{dryRun(0), "set the policy's min to 1"},
			{&pluginpb.Action{Count: -2}, "out of range"},
			{&pluginpb.Action{Count: 1<<32 + 1}, "out of range"},
			{&pluginpb.Action{Count: -1}, "a dry run needs a whole number"},
			{&pluginpb.Action{Count: 3, Meta: meta("[]")}, "not a JSON object"},
			{&pluginpb.Action{Count: 3, Error: true, Reason: "no data"}, `reports an error: "no data"`},
		} {
			r.fails(r.act(test.action, nil), codes.InvalidArgument, test.want)
		}
		r.fails(r.act(&pluginpb.Action{Count: 3}, block{"job": "shop/prod/tilt"}), codes.NotFound, "shop/prod/tilt")
		r.Equal("writes", r.writes(), 0)
	})
}

func TestReasonAndMetaAreRecorded(t *testing.T) {
	onRig(t, func(r *served) {
		r.OK(r.act(&pluginpb.Action{Count: 1, Reason: "quiet", Meta: meta(`{"capped":true,"history":["a"],"who":"me"}`)}, nil))
		message := r.srv.Calls("killTasks")[0].Args.(*aurora.AuroraSchedulerManagerKillTasksArgs).Message
		r.Equal("message", message, `Scaled to 1: quiet [capped=true] [history=["a"]] [who=me]`)
	})
}

func TestShrinkThatIsRefusedForHealthIsASkip(t *testing.T) {
	onRig(t, func(r *served) {
		r.fails(r.scale(1), codes.Aborted, `keep unhealthy instance 0 and kill healthy instance 1; to kill the unhealthy first`)
		r.Equal("writes", r.writes(), 0)
		r.OK(r.act(&pluginpb.Action{Count: 1}, block{"unhealthy-first": "true"}))
		r.Equal("instances", r.instances(), []int32{1})
	}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.Instance == 0} }))
}

func TestUnknownOutcomeIsNeverASkip(t *testing.T) {
	for method, count := range map[string]int64{"addInstances": 3, "killTasks": 1} {
		t.Run(method, func(t *testing.T) {
			onRig(t, func(r *served) {
				r.srv.Inject(auroratest.Fault{Method: method, Kind: auroratest.ApplyLate})
				r.fails(r.scale(count), codes.Unknown, "outcome unknown")
				r.srv.Release()
				time.Sleep(time.Minute)
				r.wantStatus(true, count)
			})
		})
	}
	if code := codeOf(errors.Join(scale.ErrSkipped, kiruna.ErrOutcomeUnknown)); code != codes.Unknown {
		t.Errorf("an error that matches both has the code %v", code)
	}
}

func TestCallsAreBoundedInTime(t *testing.T) {
	for limit, keys := range map[time.Duration]block{2 * time.Minute: nil, 10 * time.Second: {"timeout": "10s"}} {
		t.Run(limit.String(), func(t *testing.T) {
			onRig(t, func(r *served) {
				r.OK(r.configure(keys))
				r.srv.StepDown()
				began := time.Now()
				r.fails(r.scale(3), codes.DeadlineExceeded, "scale shop/prod/till to 3")
				r.Equal("time taken", time.Since(began), limit)
				r.logged("Waiting for the scheduler")
			})
		})
	}
}

func TestOutageIsNotReady(t *testing.T) {
	onRig(t, func(r *served) {
		r.wantStatus(true, 2)
		r.srv.Failover(time.Minute)
		time.Sleep(10 * time.Second)
		r.wantStatus(false, 2)
		time.Sleep(time.Minute)
		r.wantStatus(true, 2)
		r.logged("the scheduler does not answer")
	})
}

func TestWhatMayPassIsNotReady(t *testing.T) {
	for reason, spoil := range map[string]func(*served) (mend func()){
		"no scheduler leads": func(r *served) func() {
			r.srv.Failover(time.Minute)
			return func() { time.Sleep(time.Minute) }
		},
		"connection refused": func(r *served) func() {
			r.srv.Stop(0)
			return func() { r.OK(errors.Join(r.srv.Restart(0), r.srv.Elect(0))) }
		},
		"deadline exceeded": func(r *served) func() { return r.srv.Inject(auroratest.Fault{Delay: 10 * time.Second}) },
		"deploy it first": func(r *served) func() {
			r.accepted(r.srv.Admin().KillTasks(r.Context(), new(service("till", 1, "").Key()), nil, ""))
			return func() { r.create(service("till", 2, "v1")) }
		},
	} {
		t.Run(reason, func(t *testing.T) {
			onRig(t, func(r *served) {
				mend := spoil(r)
				ctx, cancel := context.WithTimeout(r.Context(), 750*time.Millisecond)
				defer cancel()
				first, err := r.server.Status(ctx, &pluginpb.StatusRequest{Config: tillPolicy})
				r.OK(errors.Join(err, ctx.Err()))
				r.Equal("ready", first.Ready, false)
				time.Sleep(time.Second)
				mend()
				time.Sleep(time.Minute)
				r.wantStatus(true, 2)
				r.logged(reason)
			})
		})
	}
}

// To the agent, these words in any error mean that the plugin has died.
func TestAClusterThatIsDownRestartsNoPolicy(t *testing.T) {
	onRig(t, func(r *served) {
		r.srv.Stop(0)
		err := r.scale(3)
		r.fails(err, codes.DeadlineExceeded, "nothing listens there")
		r.Equal("the words", strings.Contains(err.Error(), "connection refused"), false)
	})
}

func TestAScaleUpThatCannotBePlacedIsReady(t *testing.T) {
	onRig(t, func(r *served) {
		r.OK(r.configure(block{"abort-stuck-scale-ups": "true"}))
		r.OK(r.scale(5))
		r.wantStatus(true, 5)
		r.OK(r.scale(3))
		r.wantStatus(true, 3)
	}, auroratest.WithHosts(auroratest.Host{Name: "only", CPU: 4}))
}

func (r *served) lastEvent(count int64) time.Time {
	r.Helper()
	ns, err := strconv.ParseInt(r.wantStatus(true, count).Meta["nomad_autoscaler.last_event"], 10, 64)
	r.OK(err)
	return time.Unix(0, ns)
}

func TestLastEventSurvivesARestart(t *testing.T) {
	onRig(t, func(r *served) {
		for _, count := range []int64{4, 1} {
			r.OK(r.scale(count))
			scaled := time.Now()
			time.Sleep(time.Minute)
			r.restart()
			r.Equal("seconds from the scale to the last event", int(r.lastEvent(count).Sub(scaled).Seconds()), 0)
		}
	})
}

func TestLastEventIsNeverInTheFuture(t *testing.T) {
	onRig(t, func(r *served) {
		r.Equal("last event", r.lastEvent(2), time.Now())
	}, auroratest.WithClockSkew(2*time.Hour))
}

func TestReloadLetsAScaleFinish(t *testing.T) {
	onRig(t, func(r *served) {
		r.srv.Inject(auroratest.Fault{Method: "killTasks", ReplyDelay: 2 * time.Second})
		scaled := make(chan error)
		go func() { scaled <- r.scale(1) }()
		time.Sleep(6 * time.Second)
		began := time.Now()
		r.OK(r.configure(nil))
		r.Equal("time to reload", time.Since(began), time.Duration(0))
		r.OK(<-scaled)

		synctest.Wait()
		r.srv.ResetCalls()
		time.Sleep(time.Minute)
		r.Equal("polls of the old connection", r.srv.Count(), 0)
		r.wantStatus(true, 1)
	})
}

func TestThousandPoliciesShareTheirPolls(t *testing.T) {
	onRig(t, func(r *served) {
		policies := r.createMany(1000)
		errs := make(chan error)
		round := func() {
			for _, policy := range policies {
				go func() { _, err := r.statusOf(policy); errs <- err }()
			}
			for range policies {
				r.OK(<-errs)
			}
			time.Sleep(time.Second)
		}
		round()
		r.srv.ResetCalls()
		const rounds = 3
		for range rounds {
			round()
		}
		if r.srv.Count() > 4*rounds {
			r.Errorf("%d requests in %d rounds", r.srv.Count(), rounds)
		}
	})
}
