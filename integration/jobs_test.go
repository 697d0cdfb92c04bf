//go:build integration

package integration

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestJobLifeCycle(t *testing.T) {
	for protocol, opts := range map[string][]kiruna.Option{"binary": nil, "json": {kiruna.WithJSONProtocol()}} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			ctx, c, job := testContext(t), newClient(t, opts...), newService(t, 2)
			launch(ctx, t, c, job)
			wantRefusal(t, c.CreateJob(ctx, configOf(t, job)))

			rig.OK(t, c.AddInstances(ctx, aurora.InstanceKey{JobKey: new(job.Key())}, 2))
			wantEqual(t, "instances after adding", instanceIDs(awaitInstances(ctx, t, c, job, 4)), []int32{0, 1, 2, 3})

			rig.OK(t, c.RestartShards(ctx, job.Key(), 1))
			awaitInstances(ctx, t, c, job, 4)
			wantEqual(t, "tasks after a restart", instanceIDs(everyTask(ctx, t, c, job)), []int32{0, 1, 1, 2, 3})

			killed, err := c.KillInstances(ctx, job.Key(), 0, 2)
			rig.OK(t, err)
			wantEqual(t, "killed", killed, true)
			wantEqual(t, "instances after a kill", instanceIDs(awaitInstances(ctx, t, c, job, 2)), []int32{1, 3})

			for _, want := range []bool{true, false} {
				killed, err = c.KillJob(ctx, job.Key())
				rig.OK(t, err)
				wantEqual(t, "killed", killed, want)
				awaitInstances(ctx, t, c, job, 0)
			}
		})
	}
}

func TestOneOffJobEndings(t *testing.T) {
	for command, want := range map[string]aurora.ScheduleStatus{
		"echo FINISH":        aurora.ScheduleStatus_FINISHED,
		"echo CRASH; exit 1": aurora.ScheduleStatus_FAILED,
	} {
		t.Run(want.String(), func(t *testing.T) {
			t.Parallel()
			ctx, c, job := testContext(t), newClient(t), running(newService(t, 2), command)
			job.Service = false
			rig.OK(t, c.CreateJob(ctx, configOf(t, job)))
			tasks, err := c.MonitorScheduleStatus(ctx, job.Key(), 2, []aurora.ScheduleStatus{want})
			rig.OK(t, err)
			wantEqual(t, "instances", instanceIDs(tasks), []int32{0, 1})
		})
	}
}

func TestConfigSurvivesTheScheduler(t *testing.T) {
	t.Parallel()
	ctx, c := testContext(t), newClient(t)
	job := running(newService(t, 1), `echo "\\ é 世界" {{thermos.ports[http]}}; sleep 86400`)
	job.Metadata = []kiruna.KeyValue{{Key: "team", Value: "caisse"}}
	sent := configOf(t, job).TaskConfig
	if port := launch(ctx, t, c, job)[0].AssignedTask.AssignedPorts["http"]; port == 0 {
		t.Error("the task has no port named http")
	}

	for _, reader := range []*kiruna.Client{c, newClient(t, kiruna.WithJSONProtocol())} {
		stored := everyTask(ctx, t, reader, job)[0].AssignedTask.Task
		wantEqual(t, "executor", stored.ExecutorConfig, sent.ExecutorConfig)
		wantEqual(t, "metadata", stored.Metadata, sent.Metadata)
		_, err := reader.StartJobUpdate(ctx, requestOf(t, job), "")
		rig.T{TB: t}.Fails(err, kiruna.ErrNoChange)
	}

	job.Tier = "no-such-tier"
	_, err := c.PopulateJobConfig(ctx, configOf(t, job))
	wantRefusal(t, err)
}

func TestTaskQueries(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 3)
	tasks := launch(ctx, t, c, job)
	_, err := c.KillInstances(ctx, job.Key(), 2)
	rig.OK(t, err)
	awaitInstances(ctx, t, c, job, 2)

	keys := []*aurora.JobKey{new(job.Key())}
	for name, tt := range map[string]struct {
		query aurora.TaskQuery
		want  []int32
	}{
		"by key":            {aurora.TaskQuery{JobKeys: keys}, []int32{0, 1, 2}},
		"by name":           {aurora.TaskQuery{Role: &job.Role, JobName: &job.Name}, []int32{0, 1, 2}},
		"by status":         {aurora.TaskQuery{JobKeys: keys, Statuses: aurora.ACTIVE_STATES}, []int32{0, 1}},
		"by instance":       {aurora.TaskQuery{JobKeys: keys, InstanceIds: []int32{1}}, []int32{1}},
		"by task":           {aurora.TaskQuery{TaskIds: []string{tasks[0].AssignedTask.TaskId}}, instanceIDs(tasks[:1])},
		"by a missing name": {aurora.TaskQuery{Role: &job.Role, JobName: new("missing")}, nil},
	} {
		got, err := c.GetTasksStatus(ctx, tt.query)
		rig.OK(t, err)
		wantEqual(t, "tasks "+name, instanceIDs(got), tt.want)
		got, err = c.GetTasksWithoutConfigs(ctx, tt.query)
		rig.OK(t, err)
		wantEqual(t, "tasks without configs "+name, instanceIDs(got), tt.want)
	}
}

func TestSummaries(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newService(t, 2)
	launch(ctx, t, c, job)

	configs, err := c.GetConfigSummary(ctx, job.Key())
	rig.OK(t, err)
	wantEqual(t, "groups", len(configs.Groups), 1)
	wantEqual(t, "instances", configs.Groups[0].Instances, []*aurora.Range{{First: 0, Last: 1}})

	wantEqual(t, "stats", summaryOf(ctx, t, c, job).Stats, &aurora.JobStats{ActiveTaskCount: 2})

	jobs, err := c.GetJobs(ctx, role)
	rig.OK(t, err)
	wantEqual(t, "job is listed", slices.ContainsFunc(jobs, func(j *aurora.JobConfiguration) bool { return *j.Key == job.Key() }), true)

	roles, err := c.GetRoleSummary(ctx)
	rig.OK(t, err)
	wantEqual(t, "role is listed", slices.ContainsFunc(roles, func(r *aurora.RoleSummary) bool { return r.Role == role }), true)
}

func summaryOf(ctx context.Context, t *testing.T, c *kiruna.Client, job kiruna.Job) *aurora.JobSummary {
	t.Helper()
	summaries, err := c.GetJobSummary(ctx, job.Role)
	rig.OK(t, err)
	i := slices.IndexFunc(summaries, func(s *aurora.JobSummary) bool { return *s.Job.Key == job.Key() })
	if i < 0 {
		t.Fatalf("%s has no summary", job.Name)
	}
	return summaries[i]
}

func TestTimeoutSaysWhyATaskWaits(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), pinned(newService(t, 1), "no-such-host")
	rig.OK(t, c.CreateJob(ctx, configOf(t, job)))

	// The reason is empty until the scheduler has tried to place the task.
	for {
		_, err := c.MonitorInstances(ctx, job.Key(), 1, kiruna.Timeout(2*time.Second))
		rig.T{TB: t}.Fails(err, context.DeadlineExceeded)
		if strings.Contains(err.Error(), "Constraint not satisfied: host") {
			return
		}
		if ctx.Err() != nil {
			t.Fatalf("the error never gave the pending reason: %v", err)
		}
	}
}

func TestCron(t *testing.T) {
	t.Parallel()
	ctx, c, job := testContext(t), newClient(t), newCronJob(t)
	rig.T{TB: t}.Fails(c.StartCronJob(ctx, job.Key()), kiruna.ErrNotFound)

	rig.OK(t, c.ScheduleCronJob(ctx, configOf(t, job)))
	summary := summaryOf(ctx, t, c, job)
	wantEqual(t, "schedule", summary.Job.GetCronSchedule(), job.Cron)
	wantEqual(t, "month of the next run", time.UnixMilli(summary.GetNextCronRunMs()).UTC().Month(), distantMonth())

	job.Instances = 2
	rig.OK(t, c.ReplaceCronTemplate(ctx, configOf(t, job)))
	rig.OK(t, c.StartCronJob(ctx, job.Key()))
	awaitInstances(ctx, t, c, job, 2)

	rig.OK(t, c.DescheduleCronJob(ctx, job.Key()))
	rig.T{TB: t}.Fails(c.ReplaceCronTemplate(ctx, configOf(t, job)), kiruna.ErrNotFound)
	awaitInstances(ctx, t, c, job, 2) // the run goes on
}

// newCronJob describes a job that is not due for months.
func newCronJob(t *testing.T) kiruna.Job {
	t.Helper()
	job := newService(t, 1)
	job.Service, job.Cron = false, "30 4 1 "+strings.ToUpper(distantMonth().String()[:3])+" *"
	return job
}

func distantMonth() time.Month { return (time.Now().UTC().Month()+5)%12 + 1 }

// TestQuota is not parallel, since quota is shared by the role.
func TestQuota(t *testing.T) {
	ctx, c := testContext(t), newClient(t)
	quota := func(cpu float64, mb int64) *aurora.ResourceAggregate {
		return &aurora.ResourceAggregate{Resources: []*aurora.Resource{{NumCpus: &cpu}, {RamMb: &mb}, {DiskMb: &mb}}}
	}
	cleanUp(t, func(ctx context.Context, c *kiruna.Client) error { return c.SetQuota(ctx, role, quota(0, 0)) })
	job := newService(t, 2)
	job.Tier = "preferred"
	wantRefusal(t, c.CreateJob(ctx, configOf(t, job)))

	rig.OK(t, c.SetQuota(ctx, role, quota(0.5, 1024)))
	launch(ctx, t, c, job)
	wantRefusal(t, c.AddInstances(ctx, aurora.InstanceKey{JobKey: new(job.Key())}, 1))

	got, err := c.GetQuota(ctx, role)
	rig.OK(t, err)
	for what, total := range map[string]*aurora.ResourceAggregate{"quota": got.Quota, "use": got.ProdSharedConsumption} {
		var cores float64
		for _, resource := range total.Resources {
			cores += resource.GetNumCpus()
		}
		wantEqual(t, "cores of "+what, cores, 0.5)
	}

	tiers, err := c.GetTierConfigs(ctx)
	rig.OK(t, err)
	wantEqual(t, "tier is listed", slices.ContainsFunc(tiers.Tiers, func(tier *aurora.TierConfig) bool { return tier.Name == job.Tier }), true)
}
