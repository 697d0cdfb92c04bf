package kiruna_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// forEachSampleJob gives each golden job, and each job of the sample files, a fake scheduler of its own.
func forEachSampleJob(t *testing.T, test func(*testing.T, *kiruna.Client, kiruna.Job)) {
	jobs := goldenJobs()
	for _, name := range []string{"till.yaml", "reports.yaml", "australis-job.yaml", "australis-update.yaml", "official.json"} {
		loaded, err := jobfile.Load("examples/jobs/" + name)
		if err != nil {
			t.Fatal(err)
		}
		jobs[name] = loaded[0]
	}
	for name, job := range jobs {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithExecutors(aurora.AURORA_EXECUTOR_NAME, "compose"))
				c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))
				if err != nil {
					t.Fatal(err)
				}
				defer c.Close()
				quota := []*aurora.Resource{{NumCpus: new(1e3)}, {RamMb: new(int64(1e7))}, {DiskMb: new(int64(1e7))}}
				if err := c.SetQuota(t.Context(), job.Role, &aurora.ResourceAggregate{Resources: quota}); err != nil {
					t.Fatal(err)
				}
				test(t, c, job)
			})
		})
	}
}

func TestJobConfigIsAcceptedByTheFake(t *testing.T) {
	forEachSampleJob(t, func(t *testing.T, c *kiruna.Client, job kiruna.Job) {
		submit := c.CreateJob
		if job.Cron != "" {
			submit = c.ScheduleCronJob
		}
		config, _ := compiledJob(t, job)
		if err := submit(t.Context(), config); err != nil {
			t.Fatal(err)
		}
	})
}

func TestJobRedeployChangesNothingOnTheFake(t *testing.T) {
	forEachSampleJob(t, func(t *testing.T, c *kiruna.Client, job kiruna.Job) {
		job.Service, job.Cron = true, ""
		config, request := compiledJob(t, job)
		if err := c.CreateJob(t.Context(), config); err != nil {
			t.Fatal(err)
		}
		if _, err := c.StartJobUpdate(t.Context(), request, ""); !errors.Is(err, kiruna.ErrNoChange) {
			t.Fatalf("the same job again: got %v, want ErrNoChange", err)
		}
		job.RAM++
		_, request = compiledJob(t, job)
		if _, err := c.StartJobUpdate(t.Context(), request, ""); err != nil {
			t.Fatalf("a changed job: %v", err)
		}
	})
}
