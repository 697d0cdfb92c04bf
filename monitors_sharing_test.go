package kiruna_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// fleet is a kind of monitor, to be run by the thousand. prepare sets up n subjects, and returns a wait on the ith
// that either is already there or never will be.
type fleet struct {
	name    string
	prepare func(r *cluster, n int) func(i int, there bool) waitFunc
}

var (
	updateFleet = fleet{"updates", func(r *cluster, n int) func(int, bool) waitFunc {
		keys := r.blockedUpdates(n)
		return func(i int, there bool) waitFunc {
			want := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ABORTED}
			if there {
				want = aurora.ACTIVE_JOB_UPDATE_STATES
			}
			return func(ctx context.Context, c *kiruna.Client, o ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorJobUpdateStatus(ctx, keys[i], want, o...))
			}
		}
	}}
	instanceFleet = fleet{"instances", func(r *cluster, n int) func(int, bool) waitFunc {
		jobs := make([]aurora.JobKey, n)
		for i := range jobs {
			jobs[i] = r.submit(namedService(fmt.Sprint("job", i), 1, "v1"))
		}
		r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, jobs[n-1], 1)))
		return func(i int, there bool) waitFunc {
			want := 2
			if there {
				want = 1
			}
			return func(ctx context.Context, c *kiruna.Client, o ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorInstances(ctx, jobs[i], want, o...))
			}
		}
	}}
	hostFleet = fleet{"hosts", func(_ *cluster, n int) func(int, bool) waitFunc {
		hosts := auroratest.Hosts(n)
		return func(i int, there bool) waitFunc {
			want := wantDrained
			if there {
				want = []aurora.MaintenanceMode{aurora.MaintenanceMode_NONE}
			}
			return func(ctx context.Context, c *kiruna.Client, o ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorHostMaintenance(ctx, []string{hosts[i].Name}, want, o...))
			}
		}
	}}
)

// cluster returns the hosts that n subjects need.
func (f fleet) cluster(n int) auroratest.Option {
	if f.name != "hosts" {
		n = n/400 + 1
	}
	return auroratest.WithHosts(auroratest.Hosts(n)...)
}

// blockedUpdates starts updates that wait for a pulse.
func (r *cluster) blockedUpdates(n int) []kiruna.UpdateKey {
	keys := make([]kiruna.UpdateKey, n)
	for i := range keys {
		job := namedService(fmt.Sprint("job", i), 1, "v1")
		job.Update.Pulse = time.Hour
		keys[i] = r.startAside(job)
	}
	return keys
}

func fleetWaits(n int, there bool, wait func(int, bool) waitFunc) []waitFunc {
	waits := make([]waitFunc, n)
	for i := range waits {
		waits[i] = wait(i, there)
	}
	return waits
}

// launch starts waits that must last until stop is called.
func (r *cluster) launch(waits []waitFunc, opts ...kiruna.MonitorOption) (stop func()) {
	ctx, cancel := context.WithCancel(r.Ctx)
	var running sync.WaitGroup
	for _, wait := range waits {
		running.Go(func() {
			if err := wait(ctx, r.Client, opts...); ctx.Err() == nil {
				r.Errorf("a wait ended early: %v", err)
			}
		})
	}
	return func() { cancel(); running.Wait() }
}

func TestAThousandMonitorsShareTheirPolls(t *testing.T) {
	for _, tt := range []struct {
		fleet
		first, later int // requests in a round, at most
	}{{updateFleet, 3, 1}, {instanceFleet, 3, 2}, {hostFleet, 2, 1}} {
		t.Run(tt.name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				waits := fleetWaits(1000, false, tt.prepare(r, 1000))
				time.Sleep(time.Second)
				r.Server.ResetCalls()
				r.Server.Inject(auroratest.Fault{Delay: 5 * time.Millisecond})
				defer r.launch(waits)()
				time.Sleep(time.Second / 2)
				if got := r.Server.Count(); got > tt.first {
					r.Errorf("the first check took %d requests, want %d at most", got, tt.first)
				}
				r.Server.ResetCalls()
				time.Sleep(2 * time.Second)
				r.wantCalls(2 * tt.later)
			}, tt.cluster(1000))
		})
	}
}

func TestWatchersShareTheirDiagnoses(t *testing.T) {
	onRig(t, func(r *cluster) {
		for i := range 20 {
			job := namedService(fmt.Sprint("job", i), 1, "v1")
			job.CPU = 1000
			key := r.startAside(job)
			defer r.launch([]waitFunc{func(ctx context.Context, c *kiruna.Client, _ ...kiruna.MonitorOption) error {
				return drainWatcher(c.WatchJobUpdate(ctx, key), func(kiruna.Progress) bool { return false })
			}})()
			time.Sleep(333 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		r.Server.ResetCalls()
		time.Sleep(10 * time.Second)
		if got := r.Server.Count(); got > 14 || r.Server.Count("getPendingReason") == 0 || r.Server.Count("getJobUpdateDetails") > 0 {
			r.Errorf("10 rounds took %d requests: %v", got, r.Server.Calls())
		}
	})
}

func TestManyUpdatesEndInFewRequests(t *testing.T) {
	onRig(t, func(r *cluster) {
		var running sync.WaitGroup
		for i := range 100 {
			key := r.startAside(namedService(fmt.Sprint("job", i), 1, "v1"))
			running.Go(func() {
				if p, err := r.Client.MonitorJobUpdate(r.Ctx, key); err != nil || p.Key != key || p.Updated != 1 {
					r.Errorf("%v: got %v, %v", key, p, err)
				}
			})
		}
		time.Sleep(2500 * time.Millisecond)
		r.Server.ResetCalls()
		running.Wait()
		if got := r.Server.Count("getJobUpdateDetails"); got > 10 {
			r.Errorf("100 endings took %d requests", got)
		}
	})
}

func TestLoneMonitorSendsTheNarrowestQuery(t *testing.T) {
	onRig(t, func(r *cluster) {
		key := r.startAside(namedService("till", 1, "v1"))
		r.OK(dropResult(r.Client.MonitorJobUpdate(r.Ctx, key)))
		r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, key.Job, 1)))
		for _, call := range r.Server.Calls() {
			narrow := false
			switch args := call.Args.(type) {
			case *aurora.ReadOnlySchedulerGetJobUpdateSummariesArgs:
				narrow = kiruna.UpdateKeyOf(args.JobUpdateQuery.Key) == key
			case *aurora.ReadOnlySchedulerGetJobUpdateDetailsArgs:
				narrow = kiruna.UpdateKeyOf(args.Query.Key) == key
			case *aurora.ReadOnlySchedulerGetTasksWithoutConfigsArgs:
				narrow = len(args.Query.JobKeys) == 1 && len(args.Query.Statuses) == len(aurora.ACTIVE_STATES)
			}
			if !narrow {
				r.Errorf("sent %s %v", call.Method, call.Args)
			}
		}
	})
}

// Each monitor's goal holds when its first request is answered, and is undone by a write while the reply is on its way.
func TestMonitorsTakeNoReplyOlderThanAWrite(t *testing.T) {
	type scene struct {
		*cluster
		key  kiruna.UpdateKey
		task auroratest.Task
	}
	brief := kiruna.Timeout(2 * time.Second)
	instances := func(r scene) error { return dropResult(r.Client.MonitorInstances(r.Ctx, r.task.Job, 1, brief)) }
	paused := func(r scene) error { return dropResult(r.Client.MonitorAutoPausedUpdate(r.Ctx, r.key, brief)) }
	query := func(r scene) error {
		q := aurora.JobUpdateQuery{Role: new("shop"), UpdateStatuses: []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED}}
		return dropResult(r.Client.MonitorJobUpdateQuery(r.Ctx, q, brief))
	}
	host := func(r scene) error {
		return dropResult(r.Client.MonitorHostMaintenance(r.Ctx, []string{r.task.Host}, []aurora.MaintenanceMode{aurora.MaintenanceMode_NONE}, brief))
	}
	snapshot := func(r scene) error {
		return drainWatcher(r.Client.Watch(r.Ctx, kiruna.Scope{Hosts: []string{r.task.Host}}, brief), func(snap kiruna.Snapshot) bool {
			return snap.Hosts[r.task.Host].Mode == aurora.MaintenanceMode_NONE
		})
	}
	resume := func(r scene) error { return r.Client.ResumeJobUpdate(r.Ctx, r.key, "") }
	drain := func(r scene) error { return dropResult(r.Client.DrainHosts(r.Ctx, r.task.Host)) }
	for name, tt := range map[string]struct{ wait, write func(scene) error }{
		"instances, kill":  {instances, func(r scene) error { return dropResult(r.Client.KillJob(r.Ctx, r.task.Job)) }},
		"instances, force": {instances, func(r scene) error { return r.Client.ForceTaskState(r.Ctx, r.task.ID, aurora.ScheduleStatus_DRAINING) }},
		"instances, drain": {instances, drain},
		"update, resume":   {paused, resume},
		"query, resume":    {query, resume},
		"host, drain":      {host, drain},
		"snapshot, drain":  {snapshot, drain},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.run(namedService("slow", 1, "SLOWKILL"))
				sc := scene{cluster: r, task: r.Server.Tasks()[0], key: r.startAside(batchedJob(3, "v1", 1))}
				time.Sleep(time.Minute)
				r.OK(tt.wait(sc))

				r.Server.Inject(auroratest.Fault{ReplyDelay: time.Second, Times: 1})
				result := make(chan error)
				go func() { result <- tt.wait(sc) }()
				synctest.Wait()
				r.OK(tt.write(sc))
				r.Fails(<-result, context.DeadlineExceeded)
			})
		})
	}
}

func TestConstantPulsesStarveNoMonitor(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := namedService("till", 1, "v1")
		job.Update.Pulse = time.Minute
		key := r.startAside(job)
		r.Server.Inject(auroratest.Fault{Method: "getJobUpdateSummaries", Delay: 200 * time.Millisecond})
		r.Server.Inject(auroratest.Fault{Method: "getJobUpdateDetails", Delay: 200 * time.Millisecond})
		go r.pulseEvery(30*time.Millisecond, key)
		r.OK(dropResult(r.Client.MonitorJobUpdate(r.Ctx, key, kiruna.Timeout(6*time.Second))))
	})
}

func TestTaskWithoutExecutorTroublesNobody(t *testing.T) {
	onRig(t, func(r *cluster) {
		config, err := namedService("docker", 1, "v1").Config()
		r.OK(err)
		config.TaskConfig.ExecutorConfig = nil
		config.TaskConfig.Container = &aurora.Container{Docker: &aurora.DockerContainer{Image: "nginx"}}
		r.accepted(r.Server.Admin().CreateJob(r.Ctx, config))
		plain := r.run(namedService("plain", 1, "v1"))

		rounds := 0
		for snap, err := range r.Client.Watch(r.Ctx, kiruna.Scope{Jobs: []aurora.JobKey{*config.Key, plain}}) {
			r.OK(err)
			if len(snap.Jobs[*config.Key].Tasks) != 1 || snap.Jobs[plain].Tasks[0].AssignedTask.Task.ExecutorConfig.Data != "" {
				r.Errorf("got %+v", snap)
			}
			if rounds++; rounds == 5 {
				break
			}
		}
		broken := 0
		for _, call := range r.Server.Calls() {
			if call.Status != 200 {
				broken++
			}
		}
		if broken != 1 {
			r.Errorf("%d replies broke, want only the first", broken)
		}
	})
}

func TestHungDetailsHoldUpNoOtherUpdate(t *testing.T) {
	onRig(t, func(r *cluster) {
		hung, key := r.endlessUpdate("hung"), r.startAside(namedService("till", 1, "v1"))
		r.Server.Inject(auroratest.Fault{Method: "getJobUpdateDetails", Delay: time.Hour, Times: 1})
		go r.Client.MonitorJobUpdate(r.Ctx, hung) //nolint:errcheck // it ends with the test
		synctest.Wait()
		r.OK(dropResult(r.Client.MonitorJobUpdate(r.Ctx, key, kiruna.Timeout(5*time.Second))))
	})
}

func TestCancelledMonitorLeavesTheSharedRequestToOthers(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := r.submit(namedService("till", 1, "v1"))
		time.AfterFunc(time.Second/2, func() { r.Server.Inject(auroratest.Fault{Delay: time.Second}) })
		go r.Client.MonitorInstances(r.Ctx, job, 1, kiruna.Timeout(1500*time.Millisecond)) //nolint:errcheck // it times out in mid-request
		took := r.stopwatch()
		r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, job, 1)))
		took(2*time.Second, 2100*time.Millisecond)
	})
}

func TestEachMonitorGetsItsOwnCopy(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := r.submit(namedService("till", 1, "serve {{thermos.ports[http]}}"))
		var (
			running sync.WaitGroup
			mu      sync.Mutex
			intact  atomic.Int32
		)
		for range 5 {
			running.Go(func() {
				tasks, err := r.Client.MonitorInstances(r.Ctx, job, 1)
				mu.Lock()
				defer mu.Unlock()
				task := tasks[0].AssignedTask
				if err == nil && len(task.AssignedPorts) == 1 && task.Task.Job.Name == "till" && task.Task.Resources[0] != nil {
					intact.Add(1)
				}
				clear(task.AssignedPorts)
				task.Task.Job.Name, task.Task.Resources[0] = "", nil
			})
		}
		if running.Wait(); intact.Load() != 5 {
			r.Errorf("%d of 5 monitors got an intact task", intact.Load())
		}
	})
}
