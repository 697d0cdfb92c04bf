package kiruna_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// stage is a fake scheduler and a client of it. Its helpers act on the scheduler directly, as another client would.
type stage struct {
	*auroratest.Server
	tb  testing.TB
	ctx context.Context
	c   *kiruna.Client
}

// onStage runs a test in a synctest bubble.
func onStage(t *testing.T, test func(*testing.T, *stage), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newStage(t, append(opts, auroratest.WithInMemory())...)) })
}

func newStage(tb testing.TB, opts ...auroratest.Option) *stage {
	s := &stage{Server: auroratest.Start(tb, opts...), tb: tb, ctx: tb.Context()}
	s.c = s.client()
	return s
}

func (s *stage) client(opts ...kiruna.Option) *kiruna.Client {
	c, err := kiruna.NewClient(append([]kiruna.Option{kiruna.WithURL(s.URLs...), kiruna.WithHTTPClient(s.Client())}, opts...)...)
	s.must(err)
	s.tb.Cleanup(func() { c.Close() })
	return c
}

func (s *stage) must(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatal(err)
	}
}

func (s *stage) ok(resp *aurora.Response, err error) *aurora.Response {
	s.tb.Helper()
	if s.must(err); resp.ResponseCode != aurora.ResponseCode_OK {
		s.tb.Fatal(resp)
	}
	return resp
}

func stageJob(name string, instances int, command string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, Service: true, Instances: instances, CPU: 0.1, RAM: 16, Disk: 16,
		Processes: []kiruna.Process{{Name: "serve", Command: command}},
		Update:    kiruna.Update{Watch: 3 * time.Second},
	}
}

func (s *stage) submit(job kiruna.Job) aurora.JobKey {
	s.tb.Helper()
	config, err := job.Config()
	s.must(err)
	s.ok(s.Admin().CreateJob(s.ctx, config))
	return job.Key()
}

// run creates a job and gives it time to start.
func (s *stage) run(job kiruna.Job) aurora.JobKey {
	s.tb.Helper()
	defer time.Sleep(time.Second)
	return s.submit(job)
}

func (s *stage) update(job kiruna.Job) kiruna.UpdateKey {
	s.tb.Helper()
	request, err := job.UpdateRequest()
	s.must(err)
	return kiruna.UpdateKeyOf(s.ok(s.Admin().StartJobUpdate(s.ctx, request, "")).Result_.StartJobUpdateResult_.Key)
}

// endlessUpdate starts an update that is still watching its one instance when the test ends.
func (s *stage) endlessUpdate(name string) kiruna.UpdateKey {
	s.tb.Helper()
	job := stageJob(name, 1, "v1")
	job.Update.Watch = 24 * time.Hour
	return s.update(job)
}

func (s *stage) wantCalls(n int, methods ...string) {
	s.tb.Helper()
	if got := s.Count(methods...); got != n {
		s.tb.Errorf("%d calls of %v, want %d", got, methods, n)
	}
}

// wantFailure checks that err matches target, if that is not nil, and mentions each text.
func (s *stage) wantFailure(err, target error, texts ...string) {
	s.tb.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		s.tb.Fatalf("error = %v, want one matching %v", err, target)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			s.tb.Errorf("error %q does not mention %q", err, text)
		}
	}
}

// stopwatch returns a function that checks the time since this call.
func (s *stage) stopwatch() func(least, most time.Duration) {
	start := time.Now()
	return func(least, most time.Duration) {
		s.tb.Helper()
		if took := time.Since(start); took < least || took > most {
			s.tb.Errorf("took %v, want %v to %v", took, least, most)
		}
	}
}

// stageWait runs a monitor or a watcher to its end.
type stageWait func(ctx context.Context, c *kiruna.Client, opts ...kiruna.MonitorOption) error

func dropResult[T any](_ T, err error) error { return err }

func drainWatcher[T any](watcher func(func(T, error) bool), until func(T) bool) error {
	for value, err := range watcher {
		if err != nil && !errors.Is(err, kiruna.ErrUnavailable) {
			return err
		}
		if err == nil && until(value) {
			break
		}
	}
	return nil
}

// everyWait sets a scene, and returns a call of each monitor and watcher that waits until finish is called.
func (s *stage) everyWait() (waits map[string]stageWait, finish func()) {
	job := stageJob("till", 1, "v1")
	job.Update = kiruna.Update{AutoPause: true, NoWatch: true, Pulse: time.Hour}
	key, hosts := s.update(job), []string{"agent-12"}
	time.Sleep(time.Second)
	finish = func() {
		s.ok(s.Admin().PulseJobUpdate(s.ctx, key.Thrift()))
		s.ok(s.Admin().DrainHosts(s.ctx, &aurora.Hosts{HostNames: hosts}))
		time.Sleep(time.Second)
	}
	type (
		client = *kiruna.Client
		option = kiruna.MonitorOption
	)
	done := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLLED_FORWARD}
	running := func(tasks []*aurora.ScheduledTask) bool {
		return len(tasks) == 1 && tasks[0].Status == aurora.ScheduleStatus_RUNNING
	}
	return map[string]stageWait{
		"MonitorJobUpdate": func(ctx context.Context, c client, o ...option) error {
			return dropResult(c.MonitorJobUpdate(ctx, key, o...))
		},
		"MonitorJobUpdateStatus": func(ctx context.Context, c client, o ...option) error {
			return dropResult(c.MonitorJobUpdateStatus(ctx, key, done, o...))
		},
		"MonitorJobUpdateQuery": func(ctx context.Context, c client, o ...option) error {
			return dropResult(c.MonitorJobUpdateQuery(ctx, aurora.JobUpdateQuery{JobKey: &key.Job, UpdateStatuses: done}, o...))
		},
		"MonitorAutoPausedUpdate": func(ctx context.Context, c client, o ...option) error {
			return dropResult(c.MonitorAutoPausedUpdate(ctx, key, o...))
		},
		"MonitorInstances": func(ctx context.Context, c client, o ...option) error {
			return dropResult(c.MonitorInstances(ctx, key.Job, 1, o...))
		},
		"MonitorScheduleStatus": func(ctx context.Context, c client, o ...option) error {
			return dropResult(c.MonitorScheduleStatus(ctx, key.Job, 1, []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}, o...))
		},
		"MonitorHostMaintenance": func(ctx context.Context, c client, o ...option) error {
			return dropResult(c.MonitorHostMaintenance(ctx, hosts, wantDrained, o...))
		},
		"WatchJobUpdate": func(ctx context.Context, c client, o ...option) error {
			return drainWatcher(c.WatchJobUpdate(ctx, key, o...), func(kiruna.Progress) bool { return false })
		},
		"WatchJob": func(ctx context.Context, c client, o ...option) error {
			return drainWatcher(c.WatchJob(ctx, key.Job, o...), running)
		},
		"Watch": func(ctx context.Context, c client, o ...option) error {
			return drainWatcher(c.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{key.Job}}, o...), func(s kiruna.Snapshot) bool {
				return running(s.Jobs[key.Job].Tasks)
			})
		},
	}, finish
}

var wantDrained = []aurora.MaintenanceMode{aurora.MaintenanceMode_DRAINED}

// forEveryWait runs a test once for each monitor and watcher, on a stage of its own.
func forEveryWait(t *testing.T, test func(t *testing.T, s *stage, wait stageWait, finish func()), opts ...auroratest.Option) {
	var names []string
	onStage(t, func(_ *testing.T, s *stage) {
		waits, _ := s.everyWait()
		for name := range waits {
			names = append(names, name)
		}
	})
	for _, name := range slices.Sorted(slices.Values(names)) {
		t.Run(name, func(t *testing.T) {
			onStage(t, func(t *testing.T, s *stage) {
				waits, finish := s.everyWait()
				test(t, s, waits[name], finish)
			}, opts...)
		})
	}
}

// requestsPerRound is how many requests a round takes for the monitor that a subtest of forEveryWait is named for.
func requestsPerRound(t *testing.T) int {
	if strings.HasSuffix(t.Name(), "/Watch") {
		return 2 // updates and tasks
	}
	return 1
}

func TestMonitorsAlreadyThere(t *testing.T) {
	forEveryWait(t, func(t *testing.T, s *stage, wait stageWait, finish func()) {
		finish()
		took := s.stopwatch()
		s.must(wait(s.ctx, s.c))
		took(0, 0)
		time.Sleep(time.Minute) // an idle client polls nothing
		s.wantCalls(requestsPerRound(t))
	})
}

func TestMonitorsKeepTheirInterval(t *testing.T) {
	forEveryWait(t, func(t *testing.T, s *stage, wait stageWait, _ func()) {
		s.Inject(auroratest.Fault{Delay: 5 * time.Millisecond})
		ctx, cancel := context.WithCancel(s.ctx)
		time.AfterFunc(999*time.Millisecond, cancel)
		s.wantFailure(wait(ctx, s.c, kiruna.Interval(50*time.Millisecond)), context.Canceled)
		s.wantCalls(20 * requestsPerRound(t))
	})
}

func TestMonitorsRefuseNegativeOptions(t *testing.T) {
	forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, _ func()) {
		s.wantFailure(wait(s.ctx, s.c, kiruna.Interval(-time.Second)), nil, "interval -1s")
		s.wantFailure(wait(s.ctx, s.c, kiruna.Timeout(-time.Second)), nil, "timeout -1s")
		s.wantCalls(0)
	})
}

func TestMonitorsRefuseWhatCannotBeMet(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		job := aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}
		key, bad := kiruna.UpdateKey{Job: job, ID: "1"}, aurora.JobKey{Role: "shop", Environment: "prod", Name: "a b"}
		query := func(q aurora.JobUpdateQuery) error { return dropResult(s.c.MonitorJobUpdateQuery(s.ctx, q)) }
		for text, err := range map[string]error{
			"no update status":      dropResult(s.c.MonitorJobUpdateStatus(s.ctx, key, nil)),
			"no task status":        dropResult(s.c.MonitorScheduleStatus(s.ctx, job, 1, nil)),
			"no maintenance mode":   dropResult(s.c.MonitorHostMaintenance(s.ctx, []string{"agent-01"}, nil)),
			"no hosts":              dropResult(s.c.MonitorHostMaintenance(s.ctx, nil, wantDrained)),
			"no jobs or hosts":      drainWatcher(s.c.Watch(s.ctx, kiruna.Scope{}), nil),
			"no id":                 dropResult(s.c.MonitorJobUpdate(s.ctx, kiruna.UpdateKey{Job: job})),
			"count -1":              dropResult(s.c.MonitorInstances(s.ctx, job, -1)),
			"a b":                   dropResult(s.c.MonitorInstances(s.ctx, bad, 1)),
			"the name must":         drainWatcher(s.c.WatchJob(s.ctx, bad), nil),
			"job key":               drainWatcher(s.c.Watch(s.ctx, kiruna.Scope{Jobs: []aurora.JobKey{job, bad}}), nil),
			"update status -3":      query(aurora.JobUpdateQuery{UpdateStatuses: []aurora.JobUpdateStatus{-3}}),
			"role is set but empty": query(aurora.JobUpdateQuery{Role: new("")}),
			"user is set but empty": query(aurora.JobUpdateQuery{User: new("")}),
			"offset -1":             query(aurora.JobUpdateQuery{Offset: -1}),
			"different jobs":        query(aurora.JobUpdateQuery{Key: key.Thrift(), JobKey: &bad}),
		} {
			s.wantFailure(err, nil, text)
		}
		s.wantCalls(0)
	})
}

func TestMonitorsTimeOutWhilePollsFail(t *testing.T) {
	for text, fault := range map[string]auroratest.Fault{
		"502":          {Kind: auroratest.StatusBefore},
		"not answered": {Delay: time.Hour},
	} {
		t.Run(text, func(t *testing.T) {
			forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, _ func()) {
				s.Inject(fault)
				took := s.stopwatch()
				s.wantFailure(wait(s.ctx, s.c, kiruna.Timeout(3*time.Second)), context.DeadlineExceeded, text)
				took(3*time.Second, 3*time.Second)
			})
		})
	}
}

func TestMonitorsOutlastAFailover(t *testing.T) {
	forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, finish func()) {
		finish()
		s.Stop(s.Leader())
		s.Failover(3 * time.Minute)
		took := s.stopwatch()
		s.must(wait(s.ctx, s.c, kiruna.Interval(time.Hour)))
		took(3*time.Minute, 3*time.Minute+time.Second)
	}, auroratest.WithEndpoints(3))
}

func TestMonitorsEndWhenRefused(t *testing.T) {
	forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, _ func()) {
		s.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Status: 401})
		s.wantFailure(wait(s.ctx, s.c), kiruna.ErrUnauthenticated)
		s.wantCalls(1)
	})
}

func TestMonitorsEndWithTheClient(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Hour} {
		t.Run(fmt.Sprint("latency ", delay), func(t *testing.T) {
			forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, _ func()) {
				s.Inject(auroratest.Fault{Delay: delay})
				time.AfterFunc(2500*time.Millisecond, func() { s.c.Close() })
				took := s.stopwatch()
				s.wantFailure(wait(s.ctx, s.c, kiruna.Timeout(time.Minute)), kiruna.ErrClosed)
				s.wantFailure(wait(s.ctx, s.c), kiruna.ErrClosed)
				took(2500*time.Millisecond, 2500*time.Millisecond)
			})
		})
	}
}

func TestMonitorsKeepTheCauseOfACancellation(t *testing.T) {
	forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, finish func()) {
		finish()
		ctx, cancel := context.WithCancelCause(s.ctx)
		cause := errors.New("shutting down")
		cancel(cause)
		err := wait(ctx, s.c)
		s.wantFailure(err, context.Canceled)
		s.wantFailure(err, cause)
		s.wantCalls(0)
	})
}

// An earlier monitor's reply, which says "not yet", is still on its way. The new monitor must ask for itself.
func TestMonitorsTakeNoReplyOlderThanThemselves(t *testing.T) {
	forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, finish func()) {
		s.Inject(auroratest.Fault{ReplyDelay: 10 * time.Second, Times: 1})
		go wait(s.ctx, s.c) //nolint:errcheck // it only keeps a request in flight
		synctest.Wait()
		finish()
		took := s.stopwatch()
		s.must(wait(s.ctx, s.c))
		took(0, 0)
	})
}
