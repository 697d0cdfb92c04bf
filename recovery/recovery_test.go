package recovery_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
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
	synctest.Test(t, func(t *testing.T) {
		ctx, srv := t.Context(), auroratest.Start(t, auroratest.WithInMemory())
		did := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))
		did(err)
		defer c.Close()
		create := func(name string, instances int32) error {
			return c.CreateJob(ctx, &aurora.JobConfiguration{Key: new(key(name)), TaskConfig: config(name, "v1"), InstanceCount: instances})
		}
		if _, err := recovery.Compare(ctx, c); err == nil || !strings.Contains(err.Error(), "No backup loaded") {
			t.Errorf("with nothing staged: %v", err)
		}

		did(create("same", 2))
		did(create("till", 4))
		did(create("web", 2))
		if err := create("young", 1); err != nil { // still without a host in the backup
			t.Fatal(err)
		}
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
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}
