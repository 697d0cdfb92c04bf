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
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// accepted checks a call of the fake's own client.
func (r *cluster) accepted(resp *aurora.Response, err error) *aurora.Response {
	r.Helper()
	if r.OK(err); resp.ResponseCode != aurora.ResponseCode_OK {
		r.Fatal(resp)
	}
	return resp
}

func namedService(name string, instances int, command string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, Service: true, Instances: instances, CPU: 0.1, RAM: 16, Disk: 16,
		Processes: []kiruna.Process{{Name: "serve", Command: command}},
		Update:    kiruna.Update{Watch: 3 * time.Second},
	}
}

func (r *cluster) submit(job kiruna.Job) aurora.JobKey {
	r.Helper()
	config, err := job.Config()
	r.OK(err)
	r.accepted(r.Server.Admin().CreateJob(r.Ctx, config))
	return job.Key()
}

// run creates a job and gives it time to start.
func (r *cluster) run(job kiruna.Job) aurora.JobKey {
	r.Helper()
	defer time.Sleep(time.Second)
	return r.submit(job)
}

// startAside starts an update without the rig's client, which therefore knows of no write.
func (r *cluster) startAside(job kiruna.Job) kiruna.UpdateKey {
	return kiruna.UpdateKeyOf(r.accepted(r.Server.Admin().StartJobUpdate(r.Ctx, rig.Must(job.UpdateRequest()), "")).Result_.StartJobUpdateResult_.Key)
}

// endlessUpdate starts an update that is still watching its one instance when the test ends.
func (r *cluster) endlessUpdate(name string) kiruna.UpdateKey {
	r.Helper()
	job := namedService(name, 1, "v1")
	job.Update.Watch = 24 * time.Hour
	return r.startAside(job)
}

func (r *cluster) wantCalls(n int, methods ...string) {
	r.Helper()
	if got := r.Server.Count(methods...); got != n {
		r.Errorf("%d calls of %v, want %d", got, methods, n)
	}
}

// stopwatch returns a function that checks the time since this call.
func (r *cluster) stopwatch() func(least, most time.Duration) {
	start := time.Now()
	return func(least, most time.Duration) {
		r.Helper()
		if took := time.Since(start); took < least || took > most {
			r.Errorf("took %v, want %v to %v", took, least, most)
		}
	}
}

// waitFunc runs a monitor or a watcher to its end.
type waitFunc func(ctx context.Context, c *kiruna.Client, opts ...kiruna.MonitorOption) error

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
func (r *cluster) everyWait() (waits map[string]waitFunc, finish func()) {
	job := namedService("till", 1, "v1")
	job.Update = kiruna.Update{AutoPause: true, NoWatch: true, Pulse: time.Hour}
	key, hosts := r.startAside(job), []string{"agent-12"}
	time.Sleep(time.Second)
	finish = func() {
		r.accepted(r.Server.Admin().PulseJobUpdate(r.Ctx, key.Thrift()))
		r.accepted(r.Server.Admin().DrainHosts(r.Ctx, &aurora.Hosts{HostNames: hosts}))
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
	return map[string]waitFunc{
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

// forEveryWait runs a test once for each monitor and watcher, on a rig of its own.
func forEveryWait(t *testing.T, test func(r *cluster, wait waitFunc, finish func()), opts ...auroratest.Option) {
	var names []string
	onRig(t, func(r *cluster) {
		waits, _ := r.everyWait()
		for name := range waits {
			names = append(names, name)
		}
	})
	for _, name := range slices.Sorted(slices.Values(names)) {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				waits, finish := r.everyWait()
				test(r, waits[name], finish)
			}, opts...)
		})
	}
}

// requestsPerRound is how many requests a round takes for the monitor that a subtest of forEveryWait is named for.
func requestsPerRound(t testing.TB) int {
	if strings.HasSuffix(t.Name(), "/Watch") {
		return 2 // updates and tasks
	}
	return 1
}

func TestMonitorsAlreadyThere(t *testing.T) {
	forEveryWait(t, func(r *cluster, wait waitFunc, finish func()) {
		finish()
		took := r.stopwatch()
		r.OK(wait(r.Ctx, r.Client))
		took(0, 0)
		time.Sleep(time.Minute) // an idle client polls nothing
		r.wantCalls(requestsPerRound(r))
	})
}

func TestMonitorsKeepTheirInterval(t *testing.T) {
	forEveryWait(t, func(r *cluster, wait waitFunc, _ func()) {
		r.Server.Inject(auroratest.Fault{Delay: 5 * time.Millisecond})
		ctx, cancel := context.WithCancel(r.Ctx)
		time.AfterFunc(999*time.Millisecond, cancel)
		r.Fails(wait(ctx, r.Client, kiruna.Interval(50*time.Millisecond)), context.Canceled)
		r.wantCalls(20 * requestsPerRound(r))
	})
}

func TestMonitorsRefuseNegativeOptions(t *testing.T) {
	forEveryWait(t, func(r *cluster, wait waitFunc, _ func()) {
		r.Fails(wait(r.Ctx, r.Client, kiruna.Interval(-time.Second)), nil, "interval -1s")
		r.Fails(wait(r.Ctx, r.Client, kiruna.Timeout(-time.Second)), nil, "timeout -1s")
		r.wantCalls(0)
	})
}

func TestMonitorsRefuseWhatCannotBeMet(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}
		key, bad := kiruna.UpdateKey{Job: job, ID: "1"}, aurora.JobKey{Role: "shop", Environment: "prod", Name: "a b"}
		query := func(q aurora.JobUpdateQuery) error { return dropResult(r.Client.MonitorJobUpdateQuery(r.Ctx, q)) }
		for text, err := range map[string]error{
			"no update status":      dropResult(r.Client.MonitorJobUpdateStatus(r.Ctx, key, nil)),
			"no task status":        dropResult(r.Client.MonitorScheduleStatus(r.Ctx, job, 1, nil)),
			"no maintenance mode":   dropResult(r.Client.MonitorHostMaintenance(r.Ctx, []string{"agent-01"}, nil)),
			"no hosts":              dropResult(r.Client.MonitorHostMaintenance(r.Ctx, nil, wantDrained)),
			"no jobs or hosts":      drainWatcher(r.Client.Watch(r.Ctx, kiruna.Scope{}), nil),
			"no id":                 dropResult(r.Client.MonitorJobUpdate(r.Ctx, kiruna.UpdateKey{Job: job})),
			"count -1":              dropResult(r.Client.MonitorInstances(r.Ctx, job, -1)),
			"a b":                   dropResult(r.Client.MonitorInstances(r.Ctx, bad, 1)),
			"the name must":         drainWatcher(r.Client.WatchJob(r.Ctx, bad), nil),
			"job key":               drainWatcher(r.Client.Watch(r.Ctx, kiruna.Scope{Jobs: []aurora.JobKey{job, bad}}), nil),
			"update status -3":      query(aurora.JobUpdateQuery{UpdateStatuses: []aurora.JobUpdateStatus{-3}}),
			"role is set but empty": query(aurora.JobUpdateQuery{Role: new("")}),
			"user is set but empty": query(aurora.JobUpdateQuery{User: new("")}),
			"offset -1":             query(aurora.JobUpdateQuery{Offset: -1}),
			"different jobs":        query(aurora.JobUpdateQuery{Key: key.Thrift(), JobKey: &bad}),
		} {
			r.Fails(err, nil, text)
		}
		r.wantCalls(0)
	})
}

func TestMonitorsTimeOutWhilePollsFail(t *testing.T) {
	for text, fault := range map[string]auroratest.Fault{
		"502":          {Kind: auroratest.StatusBefore},
		"not answered": {Delay: time.Hour},
	} {
		t.Run(text, func(t *testing.T) {
			forEveryWait(t, func(r *cluster, wait waitFunc, _ func()) {
				r.Server.Inject(fault)
				took := r.stopwatch()
				r.Fails(wait(r.Ctx, r.Client, kiruna.Timeout(3*time.Second)), context.DeadlineExceeded, text)
				took(3*time.Second, 3*time.Second)
			})
		})
	}
}

func TestMonitorsOutlastAFailover(t *testing.T) {
	forEveryWait(t, func(r *cluster, wait waitFunc, finish func()) {
		finish()
		r.Server.Stop(r.Server.Leader())
		r.Server.Failover(3 * time.Minute)
		took := r.stopwatch()
		r.OK(wait(r.Ctx, r.Client, kiruna.Interval(time.Hour)))
		took(3*time.Minute, 3*time.Minute+time.Second)
	}, auroratest.WithEndpoints(3))
}

func TestMonitorsEndWhenRefused(t *testing.T) {
	forEveryWait(t, func(r *cluster, wait waitFunc, _ func()) {
		r.Server.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Status: 401})
		r.Fails(wait(r.Ctx, r.Client), kiruna.ErrUnauthenticated)
		r.wantCalls(1)
	})
}

func TestMonitorsEndWithTheClient(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Hour} {
		t.Run(fmt.Sprint("latency ", delay), func(t *testing.T) {
			forEveryWait(t, func(r *cluster, wait waitFunc, _ func()) {
				r.Server.Inject(auroratest.Fault{Delay: delay})
				time.AfterFunc(2500*time.Millisecond, func() { r.Client.Close() })
				took := r.stopwatch()
				r.Fails(wait(r.Ctx, r.Client, kiruna.Timeout(time.Minute)), kiruna.ErrClosed)
				r.Fails(wait(r.Ctx, r.Client), kiruna.ErrClosed)
				took(2500*time.Millisecond, 2500*time.Millisecond)
			})
		})
	}
}

func TestMonitorsKeepTheCauseOfACancellation(t *testing.T) {
	forEveryWait(t, func(r *cluster, wait waitFunc, finish func()) {
		finish()
		ctx, cancel := context.WithCancelCause(r.Ctx)
		cause := errors.New("shutting down")
		cancel(cause)
		err := wait(ctx, r.Client)
		r.Fails(err, context.Canceled)
		r.Fails(err, cause)
		r.wantCalls(0)
	})
}

// An earlier monitor's reply, which says "not yet", is still on its way. The new monitor must ask for itself.
func TestMonitorsTakeNoReplyOlderThanThemselves(t *testing.T) {
	forEveryWait(t, func(r *cluster, wait waitFunc, finish func()) {
		r.Server.Inject(auroratest.Fault{ReplyDelay: 10 * time.Second, Times: 1})
		go wait(r.Ctx, r.Client) //nolint:errcheck // it only keeps a request in flight
		synctest.Wait()
		finish()
		took := r.stopwatch()
		r.OK(wait(r.Ctx, r.Client))
		took(0, 0)
	})
}
