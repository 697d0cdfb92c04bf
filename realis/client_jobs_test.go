package realis

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestJobLifecycle(t *testing.T) {
	inBubble(t, func(r rig) {
		r.launch(tillJob(3))
		r.wantTrue(r.c.JobExists(till))
		wantRefusal(r, r.c.CreateJob(tillJob(3)), "already exists")

		check(r, r.c.AddInstances(aurora.InstanceKey{JobKey: &till}, 2)) // whose role and name differ
		r.wantRunning(0, 1, 2, 3, 4)
		r.wantTrue(r.c.KillInstances(till, 1))
		r.wantRunning(0, 2, 3, 4)
		killed, err := r.c.KillInstances(till, 1)
		check(r, err)
		wantEqual(r, killed, false)

		check(r, r.c.RemoveInstances(till, 1))
		check(r, r.c.RemoveInstances(till, 1)) // while the first is KILLING
		r.wantRunning(0, 2)

		check(r, r.c.RestartInstances(till, 2))
		r.wantRunning(0, 2)
		check(r, r.c.RestartJob(till))
		r.wantRunning(0, 2)
		ended, err := r.c.GetInstanceIds(till, aurora.TERMINAL_STATES)
		check(r, err)
		wantEqual(r, ended, []int32{0, 1, 2, 2, 3, 4})
		wantRefusal(r, r.c.RestartInstances(till, 1), "Not all requested shards are active")

		check(r, r.c.KillJob(till))
		r.wantRunning()
		check(r, r.c.KillJob(till))
		wantIs(r, r.c.RestartJob(till), kiruna.ErrNotFound)
		exists, err := r.c.JobExists(till)
		check(r, err)
		wantEqual(r, exists, false)
	})
}

func TestNothingMeansNothingRatherThanTheWholeJob(t *testing.T) {
	inBubble(t, func(r rig) {
		r.launch(tillJob(2))
		wantRefusal(r, errorOf(r.c.KillInstances(till)), "no instances")
		wantRefusal(r, r.c.RestartInstances(till), "no instances")
		check(r, r.c.RemoveInstances(till, 0))
		wantRefusal(r, r.c.RemoveInstances(till, -1), "-1")
		wantRefusal(r, r.c.RemoveInstances(till, 3), "has 2")
		wantEqual(r, r.srv.Count("killTasks", "restartShards"), 0)
	})
}

func TestRemoveInstancesKeepsTheSchedulersError(t *testing.T) {
	inBubble(t, func(r rig) {
		r.launch(tillJob(2))
		r.start(tillUpdate(2, "./till2"))
		wantIs(r, r.c.RemoveInstances(till, 1), kiruna.ErrJobUpdating)
	})
}

func TestReadsOfJobsAndTasks(t *testing.T) {
	inBubble(t, func(r rig) {
		job := tillJob(2)
		r.launch(job)
		check(r, r.c.CreateJob(tillJob(1).Role("lab").CPU(1000)))
		time.Sleep(time.Second)

		for role, want := range map[string]int{"": 2, "shop": 1, "nobody": 0} {
			jobs, err := r.c.GetJobs(role)
			check(r, err)
			wantEqual(r, len(jobs.GetConfigs()), want)
		}
		summary, err := r.c.GetJobSummary("shop")
		check(r, err)
		wantEqual(r, summary.Summaries[0].Stats.ActiveTaskCount, 2)

		query := &aurora.TaskQuery{Role: new("shop")}
		full, err := r.c.GetTaskStatus(query)
		check(r, err)
		wantEqual(r, full[1].AssignedTask.Task.ExecutorConfig, job.TaskConfig().ExecutorConfig)
		bare, err := r.c.GetTasksWithoutConfigs(query)
		check(r, err)
		wantEqual(r, bare[1].AssignedTask.Task.ExecutorConfig.Data, "")
		reasons, err := r.c.GetPendingReason(&aurora.TaskQuery{Role: new("lab")})
		check(r, err)
		wantEqual(r, reasons[0].Reason, "Insufficient: CPU")

		config, err := r.c.FetchTaskConfig(aurora.InstanceKey{JobKey: &till, InstanceId: 1})
		check(r, err)
		wantIs(r, errorOf(r.c.CreateService(JobUpdateFromConfig(config).InstanceCount(2))), kiruna.ErrNoChange)
		wantIs(r, errorOf(r.c.FetchTaskConfig(aurora.InstanceKey{JobKey: &till, InstanceId: 2})), kiruna.ErrNotFound)
	})
}

func TestCron(t *testing.T) {
	inBubble(t, func(r rig) {
		check(r, r.c.ScheduleCronJob(tillJob(2).IsService(false).CronSchedule("0 12 1 6 *")))
		r.wantRunning()
		check(r, r.c.StartCronJob(till))
		r.wantRunning(0, 1)
		check(r, r.c.DescheduleCronJob(till))
		r.wantRunning(0, 1)
		wantIs(r, r.c.StartCronJob(till), kiruna.ErrNotFound)
	})
}

func TestMissingArgumentsAreErrors(t *testing.T) {
	inBubble(t, func(r rig) {
		wantRefusal(r, r.c.CreateJob(nil), "no job")
		wantRefusal(r, errorOf(r.c.CreateService(nil)), "no update")
		wantRefusal(r, r.c.PauseJobUpdate(nil, ""), "no job key")
		wantRefusal(r, r.c.AddInstances(aurora.InstanceKey{}, 1), "no job key")
		wantRefusal(r, errorOf(r.c.FetchTaskConfig(aurora.InstanceKey{})), "no job key")
		wantRefusal(r, r.c.SetQuota("shop", new(1.0), nil, nil), "RAM")
		wantRefusal(r, r.c.ForceExplicitTaskReconciliation(new(int32(0))), "at least 1")
		wantEqual(r, r.srv.Count(), 0)
	})
}

func TestWritesHappenOnceWhenRepliesAreLost(t *testing.T) {
	inBubble(t, func(r rig) {
		writes := []string{"createJob", "addInstances", "restartShards", "killTasks", "startJobUpdate", "resumeJobUpdate"}
		for _, method := range writes {
			r.srv.Inject(auroratest.Fault{Method: method, Kind: auroratest.DropAfter, Times: 1})
		}
		r.launch(tillJob(2))
		check(r, r.c.AddInstances(aurora.InstanceKey{JobKey: &till}, 2))
		r.wantRunning(0, 1, 2, 3)
		check(r, r.c.RestartJob(till))
		r.wantRunning(0, 1, 2, 3)
		check(r, r.c.RemoveInstances(till, 1))
		r.wantRunning(0, 1, 2)
		key := r.start(tillUpdate(3, "./till2").BatchUpdateStrategy(true, 1))
		check(r, errorOf(r.c.MonitorAutoPausedUpdate(key, time.Second, time.Minute)))
		check(r, r.c.ResumeJobUpdate(key, ""))
		wantEqual(r, r.srv.Count(writes...), len(writes))
	})
}
