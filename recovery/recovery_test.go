package recovery_test

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/recovery"
)

func key(name string) aurora.JobKey {
	return aurora.JobKey{Role: "shop", Environment: "prod", Name: name}
}

func config(name, version string) *aurora.TaskConfig {
	return &aurora.TaskConfig{
		Job: new(key(name)), IsService: true, ExecutorConfig: &aurora.ExecutorConfig{Name: aurora.AURORA_EXECUTOR_NAME, Data: version},
		Resources: []*aurora.Resource{{NumCpus: new(1.0)}, {RamMb: new(int64(64))}, {DiskMb: new(int64(64))}},
	}
}

func TestCompareNamesEachChangeSinceTheBackup(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		ctx, c := r.Ctx, r.Client
		did := func(err error) {
			r.Helper()
			r.OK(err)
			time.Sleep(time.Second)
		}
		create := func(name string, instances int32) error {
			return c.CreateJob(ctx, &aurora.JobConfiguration{Key: new(key(name)), TaskConfig: config(name, "v1"), InstanceCount: instances})
		}
		_, err := recovery.Compare(ctx, c)
		r.Fails(err, kiruna.ErrNotFound, "No backup loaded")

		did(create("same", 2))
		did(create("till", 4))
		did(create("web", 2))
		r.OK(create("young", 1)) // still without a host in the backup
		did(c.PerformBackup(ctx))
		backups, err := c.ListBackups(ctx)
		did(err)
		did(c.StageRecovery(ctx, backups[0]))

		did(create("new", 2))
		did(c.RestartShards(ctx, key("till"), 1))
		_, err = c.KillInstances(ctx, key("till"), 2, 3)
		did(err)
		update, err := c.StartJobUpdate(ctx, &aurora.JobUpdateRequest{TaskConfig: config("web", "v2"), InstanceCount: 2,
			Settings: &aurora.JobUpdateSettings{UpdateGroupSize: 1, MinWaitInInstanceRunningMs: 3_600_000}}, "")
		did(err)

		got, err := recovery.Compare(ctx, c)
		did(err)
		want := recovery.Comparison{Unchanged: 4, Updates: []kiruna.UpdateKey{update}, Jobs: []recovery.JobChange{
			{Job: key("new"), Removed: []int32{0, 1}},
			{Job: key("till"), Restarted: []int32{1}, Restored: []int32{2, 3}},
			{Job: key("web"), Reverted: []int32{0}},
			{Job: key("young"), Restarted: []int32{0}},
		}}
		r.Equal("the comparison", got, want)
	})
}

func TestReconcileWaitsForTheRestartedScheduler(t *testing.T) {
	const method = "triggerImplicitTaskReconciliation"
	rig.Run(t, func(r *rig.Rig) {
		r.OK(r.Client.PerformBackup(r.Ctx))
		r.OK(r.Client.StageRecovery(r.Ctx, rig.Must(r.Client.ListBackups(r.Ctx))[0]))
		r.OK(r.Client.CommitRecovery(r.Ctx))
		done := make(chan error, 1)
		go func() { done <- recovery.Reconcile(r.Ctx, r.Client) }()

		time.Sleep(10 * time.Minute)
		r.Equal("reconciliations before the restart", r.Server.Count(method), 0)
		r.OK(r.Server.Restart(0))
		r.Server.Failover(0)
		r.OK(<-done)
		r.Equal("reconciliations", r.Server.Count(method), 1)
	})
}

func TestReconcileEndsWithItsClient(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Client.Close()
		r.Fails(recovery.Reconcile(r.Ctx, r.Client), kiruna.ErrClosed)
	})
}
