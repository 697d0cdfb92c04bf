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
	prepare func(s *stage, n int) func(i int, there bool) stageWait
}

var (
	updateFleet = fleet{"updates", func(s *stage, n int) func(int, bool) stageWait {
		keys := s.blockedUpdates(n)
		return func(i int, there bool) stageWait {
			want := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ABORTED}
			if there {
				want = aurora.ACTIVE_JOB_UPDATE_STATES
			}
			return func(ctx context.Context, c *kiruna.Client, o ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorJobUpdateStatus(ctx, keys[i], want, o...))
			}
		}
	}}
	instanceFleet = fleet{"instances", func(s *stage, n int) func(int, bool) stageWait {
		jobs := make([]aurora.JobKey, n)
		for i := range jobs {
			jobs[i] = s.submit(stageJob(fmt.Sprint("job", i), 1, "v1"))
		}
		s.must(dropResult(s.c.MonitorInstances(s.ctx, jobs[n-1], 1)))
		return func(i int, there bool) stageWait {
			want := 2
			if there {
				want = 1
			}
			return func(ctx context.Context, c *kiruna.Client, o ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorInstances(ctx, jobs[i], want, o...))
			}
		}
	}}
	hostFleet = fleet{"hosts", func(_ *stage, n int) func(int, bool) stageWait {
		hosts := auroratest.Hosts(n)
		return func(i int, there bool) stageWait {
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
func (s *stage) blockedUpdates(n int) []kiruna.UpdateKey {
	keys := make([]kiruna.UpdateKey, n)
	for i := range keys {
		job := stageJob(fmt.Sprint("job", i), 1, "v1")
		job.Update.Pulse = time.Hour
		keys[i] = s.update(job)
	}
	return keys
}

func fleetWaits(n int, there bool, wait func(int, bool) stageWait) []stageWait {
	waits := make([]stageWait, n)
	for i := range waits {
		waits[i] = wait(i, there)
	}
	return waits
}

// launch starts waits that must last until stop is called.
func (s *stage) launch(waits []stageWait, opts ...kiruna.MonitorOption) (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	for _, wait := range waits {
		running.Go(func() {
			if err := wait(ctx, s.c, opts...); ctx.Err() == nil {
				s.tb.Errorf("a wait ended early: %v", err)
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
			onStage(t, func(t *testing.T, s *stage) {
				waits := fleetWaits(1000, false, tt.prepare(s, 1000))
				time.Sleep(time.Second)
				s.ResetCalls()
				s.Inject(auroratest.Fault{Delay: 5 * time.Millisecond})
				defer s.launch(waits)()
				time.Sleep(time.Second / 2)
				if got := s.Count(); got > tt.first {
					t.Errorf("the first check took %d requests, want %d at most", got, tt.first)
				}
				s.ResetCalls()
				time.Sleep(2 * time.Second)
				s.wantCalls(2 * tt.later)
			}, tt.cluster(1000))
		})
	}
}

func TestWatchersShareTheirDiagnoses(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		for i := range 20 {
			job := stageJob(fmt.Sprint("job", i), 1, "v1")
			job.CPU = 1000
			key := s.update(job)
			defer s.launch([]stageWait{func(ctx context.Context, c *kiruna.Client, _ ...kiruna.MonitorOption) error {
				return drainWatcher(c.WatchJobUpdate(ctx, key), func(kiruna.Progress) bool { return false })
			}})()
			time.Sleep(333 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		s.ResetCalls()
		time.Sleep(10 * time.Second)
		if got := s.Count(); got > 14 || s.Count("getPendingReason") == 0 || s.Count("getJobUpdateDetails") > 0 {
			t.Errorf("10 rounds took %d requests: %v", got, s.Calls())
		}
	})
}

func TestManyUpdatesEndInFewRequests(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		var running sync.WaitGroup
		for i := range 100 {
			key := s.update(stageJob(fmt.Sprint("job", i), 1, "v1"))
			running.Go(func() {
				if p, err := s.c.MonitorJobUpdate(s.ctx, key); err != nil || p.Key != key || p.Updated != 1 {
					t.Errorf("%v: got %v, %v", key, p, err)
				}
			})
		}
		time.Sleep(2500 * time.Millisecond)
		s.ResetCalls()
		running.Wait()
		if got := s.Count("getJobUpdateDetails"); got > 10 {
			t.Errorf("100 endings took %d requests", got)
		}
	})
}

func TestLoneMonitorSendsTheNarrowestQuery(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		key := s.update(stageJob("till", 1, "v1"))
		s.must(dropResult(s.c.MonitorJobUpdate(s.ctx, key)))
		s.must(dropResult(s.c.MonitorInstances(s.ctx, key.Job, 1)))
		for _, call := range s.Calls() {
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
				t.Errorf("sent %s %v", call.Method, call.Args)
			}
		}
	})
}

// Each monitor's goal holds when its first request is answered, and is undone by a write while the reply is on its way.
func TestMonitorsTakeNoReplyOlderThanAWrite(t *testing.T) {
	type scene struct {
		*stage
		key  kiruna.UpdateKey
		task auroratest.Task
	}
	brief := kiruna.Timeout(2 * time.Second)
	instances := func(s scene) error { return dropResult(s.c.MonitorInstances(s.ctx, s.task.Job, 1, brief)) }
	paused := func(s scene) error { return dropResult(s.c.MonitorAutoPausedUpdate(s.ctx, s.key, brief)) }
	query := func(s scene) error {
		q := aurora.JobUpdateQuery{Role: new("shop"), UpdateStatuses: []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED}}
		return dropResult(s.c.MonitorJobUpdateQuery(s.ctx, q, brief))
	}
	host := func(s scene) error {
		return dropResult(s.c.MonitorHostMaintenance(s.ctx, []string{s.task.Host}, []aurora.MaintenanceMode{aurora.MaintenanceMode_NONE}, brief))
	}
	snapshot := func(s scene) error {
		return drainWatcher(s.c.Watch(s.ctx, kiruna.Scope{Hosts: []string{s.task.Host}}, brief), func(snap kiruna.Snapshot) bool {
			return snap.Hosts[s.task.Host].Mode == aurora.MaintenanceMode_NONE
		})
	}
	resume := func(s scene) error { return s.c.ResumeJobUpdate(s.ctx, s.key, "") }
	drain := func(s scene) error { return dropResult(s.c.DrainHosts(s.ctx, s.task.Host)) }
	for name, tt := range map[string]struct{ wait, write func(scene) error }{
		"instances, kill":  {instances, func(s scene) error { return dropResult(s.c.KillJob(s.ctx, s.task.Job)) }},
		"instances, force": {instances, func(s scene) error { return s.c.ForceTaskState(s.ctx, s.task.ID, aurora.ScheduleStatus_DRAINING) }},
		"instances, drain": {instances, drain},
		"update, resume":   {paused, resume},
		"query, resume":    {query, resume},
		"host, drain":      {host, drain},
		"snapshot, drain":  {snapshot, drain},
	} {
		t.Run(name, func(t *testing.T) {
			onStage(t, func(t *testing.T, s *stage) {
				s.run(stageJob("slow", 1, "SLOWKILL"))
				sc := scene{stage: s, task: s.Tasks()[0], key: s.update(batchedJob(3, "v1", 1))}
				time.Sleep(time.Minute)
				s.must(tt.wait(sc))

				s.Inject(auroratest.Fault{ReplyDelay: time.Second, Times: 1})
				result := make(chan error)
				go func() { result <- tt.wait(sc) }()
				synctest.Wait()
				s.must(tt.write(sc))
				s.wantFailure(<-result, context.DeadlineExceeded)
			})
		})
	}
}

func TestConstantPulsesStarveNoMonitor(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		job := stageJob("till", 1, "v1")
		job.Update.Pulse = time.Minute
		key := s.update(job)
		s.Inject(auroratest.Fault{Method: "getJobUpdateSummaries", Delay: 200 * time.Millisecond})
		s.Inject(auroratest.Fault{Method: "getJobUpdateDetails", Delay: 200 * time.Millisecond})
		go s.pulseEvery(30*time.Millisecond, key)
		s.must(dropResult(s.c.MonitorJobUpdate(s.ctx, key, kiruna.Timeout(6*time.Second))))
	})
}

func TestTaskWithoutExecutorTroublesNobody(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		config, err := stageJob("docker", 1, "v1").Config()
		s.must(err)
		config.TaskConfig.ExecutorConfig = nil
		config.TaskConfig.Container = &aurora.Container{Docker: &aurora.DockerContainer{Image: "nginx"}}
		s.ok(s.Admin().CreateJob(s.ctx, config))
		plain := s.run(stageJob("plain", 1, "v1"))

		rounds := 0
		for snap, err := range s.c.Watch(s.ctx, kiruna.Scope{Jobs: []aurora.JobKey{*config.Key, plain}}) {
			s.must(err)
			if len(snap.Jobs[*config.Key].Tasks) != 1 || snap.Jobs[plain].Tasks[0].AssignedTask.Task.ExecutorConfig.Data != "" {
				t.Errorf("got %+v", snap)
			}
			if rounds++; rounds == 5 {
				break
			}
		}
		broken := 0
		for _, call := range s.Calls() {
			if call.Status != 200 {
				broken++
			}
		}
		if broken != 1 {
			t.Errorf("%d replies broke, want only the first", broken)
		}
	})
}

func TestHungDetailsHoldUpNoOtherUpdate(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		hung, key := s.endlessUpdate("hung"), s.update(stageJob("till", 1, "v1"))
		s.Inject(auroratest.Fault{Method: "getJobUpdateDetails", Delay: time.Hour, Times: 1})
		go s.c.MonitorJobUpdate(s.ctx, hung) //nolint:errcheck // it ends with the test
		synctest.Wait()
		s.must(dropResult(s.c.MonitorJobUpdate(s.ctx, key, kiruna.Timeout(5*time.Second))))
	})
}

func TestCancelledMonitorLeavesTheSharedRequestToOthers(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := s.submit(stageJob("till", 1, "v1"))
		time.AfterFunc(time.Second/2, func() { s.Inject(auroratest.Fault{Delay: time.Second}) })
		go s.c.MonitorInstances(s.ctx, job, 1, kiruna.Timeout(1500*time.Millisecond)) //nolint:errcheck // it times out in mid-request
		took := s.stopwatch()
		s.must(dropResult(s.c.MonitorInstances(s.ctx, job, 1)))
		took(2*time.Second, 2100*time.Millisecond)
	})
}

func TestEachMonitorGetsItsOwnCopy(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		job := s.submit(stageJob("till", 1, "serve {{thermos.ports[http]}}"))
		var (
			running sync.WaitGroup
			mu      sync.Mutex
			intact  atomic.Int32
		)
		for range 5 {
			running.Go(func() {
				tasks, err := s.c.MonitorInstances(s.ctx, job, 1)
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
			t.Errorf("%d of 5 monitors got an intact task", intact.Load())
		}
	})
}
