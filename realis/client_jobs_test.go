package realis

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestJobLifecycle(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(3))
		r.wantTrue(r.c.JobExists(till))
		wantRefusal(r, r.c.CreateJob(tillJob(3)), "already exists")

		r.OK(r.c.AddInstances(aurora.InstanceKey{JobKey: &till}, 2)) // whose role and name differ
		r.wantRunning(0, 1, 2, 3, 4)
		r.wantTrue(r.c.KillInstances(till, 1))
		r.wantRunning(0, 2, 3, 4)
		killed, err := r.c.KillInstances(till, 1)
		r.OK(err)
		wantEqual(r, killed, false)

		r.OK(r.c.RemoveInstances(till, 1))
		r.OK(r.c.RemoveInstances(till, 1)) // while the first is KILLING
		r.wantRunning(0, 2)

		r.OK(r.c.RestartInstances(till, 2))
		r.wantRunning(0, 2)
		r.OK(r.c.RestartJob(till))
		r.wantRunning(0, 2)
		ended, err := r.c.GetInstanceIds(till, aurora.TERMINAL_STATES)
		r.OK(err)
		wantEqual(r, ended, []int32{0, 1, 2, 2, 3, 4})
		wantRefusal(r, r.c.RestartInstances(till, 1), "Not all requested shards are active")

		r.OK(r.c.KillJob(till))
		r.wantRunning()
		r.OK(r.c.KillJob(till))
		r.Fails(r.c.RestartJob(till), kiruna.ErrNotFound)
		exists, err := r.c.JobExists(till)
		r.OK(err)
		wantEqual(r, exists, false)
	})
}

func TestNothingMeansNothingRatherThanTheWholeJob(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(2))
		wantRefusal(r, errorOf(r.c.KillInstances(till)), "no instances")
		wantRefusal(r, r.c.RestartInstances(till), "no instances")
		r.OK(r.c.RemoveInstances(till, 0))
		wantRefusal(r, r.c.RemoveInstances(till, -1), "-1")
		wantRefusal(r, r.c.RemoveInstances(till, 3), "has 2")
		wantEqual(r, r.Server.Count("killTasks", "restartShards"), 0)
	})
}

func TestRemoveInstancesKeepsTheSchedulersError(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(2))
		r.start(tillUpdate(2, "./till2"))
		r.Fails(r.c.RemoveInstances(till, 1), kiruna.ErrJobUpdating)
	})
}

func TestReadsOfJobsAndTasks(t *testing.T) {
	inBubble(t, func(r scene) {
		job := tillJob(2)
		r.launch(job)
		r.OK(r.c.CreateJob(tillJob(1).Role("lab").CPU(1000)))
		time.Sleep(time.Second)

		for role, want := range map[string]int{"": 2, "shop": 1, "nobody": 0} {
			jobs, err := r.c.GetJobs(role)
			r.OK(err)
			wantEqual(r, len(jobs.GetConfigs()), want)
		}
		summary, err := r.c.GetJobSummary("shop")
		r.OK(err)
		wantEqual(r, summary.Summaries[0].Stats.ActiveTaskCount, 2)

		query := &aurora.TaskQuery{Role: new("shop")}
		full, err := r.c.GetTaskStatus(query)
		r.OK(err)
		wantEqual(r, full[1].AssignedTask.Task.ExecutorConfig, job.TaskConfig().ExecutorConfig)
		bare, err := r.c.GetTasksWithoutConfigs(query)
		r.OK(err)
		wantEqual(r, bare[1].AssignedTask.Task.ExecutorConfig.Data, "")
		reasons, err := r.c.GetPendingReason(&aurora.TaskQuery{Role: new("lab")})
		r.OK(err)
		wantEqual(r, reasons[0].Reason, "Insufficient: CPU")

		config, err := r.c.FetchTaskConfig(aurora.InstanceKey{JobKey: &till, InstanceId: 1})
		r.OK(err)
		r.Fails(errorOf(r.c.CreateService(JobUpdateFromConfig(config).InstanceCount(2))), kiruna.ErrNoChange)
		r.Fails(errorOf(r.c.FetchTaskConfig(aurora.InstanceKey{JobKey: &till, InstanceId: 2})), kiruna.ErrNotFound)
	})
}

func TestCron(t *testing.T) {
	inBubble(t, func(r scene) {
		r.OK(r.c.ScheduleCronJob(tillJob(2).IsService(false).CronSchedule("0 12 1 6 *")))
		r.wantRunning()
		r.OK(r.c.StartCronJob(till))
		r.wantRunning(0, 1)
		r.OK(r.c.DescheduleCronJob(till))
		r.wantRunning(0, 1)
		r.Fails(r.c.StartCronJob(till), kiruna.ErrNotFound)
	})
}

func TestMissingArgumentsAreErrors(t *testing.T) {
	inBubble(t, func(r scene) {
		wantRefusal(r, r.c.CreateJob(nil), "no job")
		wantRefusal(r, errorOf(r.c.CreateService(nil)), "no update")
		wantRefusal(r, r.c.PauseJobUpdate(nil, ""), "no job key")
		wantRefusal(r, r.c.AddInstances(aurora.InstanceKey{}, 1), "no job key")
		wantRefusal(r, errorOf(r.c.FetchTaskConfig(aurora.InstanceKey{})), "no job key")
		wantRefusal(r, r.c.SetQuota("shop", new(1.0), nil, nil), "RAM")
		wantRefusal(r, r.c.ForceExplicitTaskReconciliation(new(int32(0))), "at least 1")
		wantEqual(r, r.Server.Count(), 0)
	})
}

func TestWritesHappenOnceWhenRepliesAreLost(t *testing.T) {
	inBubble(t, func(r scene) {
		writes := []string{"createJob", "addInstances", "restartShards", "killTasks", "startJobUpdate", "resumeJobUpdate"}
		for _, method := range writes {
			r.Server.Inject(auroratest.Fault{Method: method, Kind: auroratest.DropAfter, Times: 1})
		}
		r.launch(tillJob(2))
		r.OK(r.c.AddInstances(aurora.InstanceKey{JobKey: &till}, 2))
		r.wantRunning(0, 1, 2, 3)
		r.OK(r.c.RestartJob(till))
		r.wantRunning(0, 1, 2, 3)
		r.OK(r.c.RemoveInstances(till, 1))
		r.wantRunning(0, 1, 2)
		key := r.start(tillUpdate(3, "./till2").BatchUpdateStrategy(true, 1))
		r.OK(errorOf(r.c.MonitorAutoPausedUpdate(key, time.Second, time.Minute)))
		r.OK(r.c.ResumeJobUpdate(key, ""))
		wantEqual(r, r.Server.Count(writes...), len(writes))
	})
}
