//go:build integration

package integration

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// patience bounds one test, and again its cleanup. A real scheduler can sit on a task for many seconds.
const patience = 5 * time.Minute

// role owns every job of this run, and nothing else.
var role = "kiruna-test-" + randomWord()

func randomWord() string { return strings.ToLower(rand.Text()[:6]) }

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// cleanUp runs undo when the test ends, however it ends, with a client and a context of its own.
func cleanUp(t *testing.T, undo func(context.Context, *kiruna.Client) error) {
	t.Helper()
	c := newClient(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := undo(ctx, c); err != nil {
			t.Errorf("clean up: %v", err)
		}
	})
}

// newClient logs in to the scheduler under test, or skips the test if there is none.
func newClient(t *testing.T, opts ...kiruna.Option) *kiruna.Client {
	t.Helper()
	if user := os.Getenv("AURORA_USER"); user != "" {
		opts = append(opts, kiruna.WithBasicAuth(user, os.Getenv("AURORA_PASSWORD")))
	}
	return newAnonymousClient(t, opts...)
}

func newAnonymousClient(t *testing.T, opts ...kiruna.Option) *kiruna.Client {
	t.Helper()
	urls, ensemble := listSetting("AURORA_URL"), os.Getenv("AURORA_ZK")
	if len(urls) == 0 && ensemble == "" {
		t.Skip("no scheduler to test: set AURORA_URL or AURORA_ZK, or run docker/run-tests")
	}
	base := []kiruna.Option{kiruna.WithURL(urls...), kiruna.WithPollInterval(200 * time.Millisecond)}
	if ensemble != "" {
		base = append(base, kiruna.WithZooKeeper(cmp.Or(os.Getenv("AURORA_ZK_PATH"), "/aurora/scheduler"), ensemble))
	}
	c, err := kiruna.NewClient(append(base, opts...)...)
	rig.OK(t, err)
	t.Cleanup(func() { rig.OK(t, c.Close()) })
	return c
}

// listSetting splits an environment variable at commas and white space.
func listSetting(name string) []string {
	return strings.Fields(strings.ReplaceAll(os.Getenv(name), ",", " "))
}

// reserveHosts returns the first n hosts of AURORA_HOSTS, the only ones that a test may drain, and ends their
// maintenance when the test ends. It skips the test if there are too few. Such a test must not be parallel.
func reserveHosts(t *testing.T, n int) []string {
	t.Helper()
	c, hosts := newClient(t), listSetting("AURORA_HOSTS")
	if len(hosts) < n {
		t.Skipf("this test drains hosts: list at least %d in AURORA_HOSTS", n)
	}
	hosts = hosts[:n]
	modes, err := c.MaintenanceStatus(testContext(t), hosts...)
	rig.OK(t, err)
	for host, mode := range modes {
		if mode != aurora.MaintenanceMode_NONE {
			t.Fatalf("%s is already %s, and this test would undo that: end its maintenance, or list another host", host, mode)
		}
	}
	cleanUp(t, func(ctx context.Context, c *kiruna.Client) error {
		_, err := c.EndMaintenance(ctx, hosts...)
		return err
	})
	return hosts
}

// newService describes a small service with a name of its own. Whatever the test makes of it is removed at the end.
func newService(t *testing.T, instances int) kiruna.Job {
	t.Helper()
	// Lower case, because simulated agents act on words such as CRASH anywhere in a task's description.
	name := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(t.Name()), "-")
	job := revised(kiruna.Job{
		Role: role, Environment: "test", Name: name + "-" + randomWord(),
		Service: true, Instances: instances, CPU: 0.25, RAM: 32, Disk: 32,
		Update: kiruna.Update{Watch: 500 * time.Millisecond},
	}, 1)
	cleanUp(t, func(ctx context.Context, c *kiruna.Client) error { return removeJob(ctx, c, job.Key()) })
	return job
}

func removeJob(ctx context.Context, c *kiruna.Client, job aurora.JobKey) error {
	updates, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &job, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
	if err != nil {
		return err
	}
	for _, update := range updates {
		// A refusal means that it has just ended.
		err := c.AbortJobUpdate(ctx, kiruna.UpdateKeyOf(update.Key), "the test is over")
		if refusal := new(kiruna.ResponseError); err != nil && !errors.As(err, &refusal) {
			return err
		}
	}
	if err := c.DescheduleCronJob(ctx, job); err != nil {
		return err
	}
	if _, err := c.KillJob(ctx, job); err != nil {
		return err
	}
	_, err = c.MonitorInstances(ctx, job, 0)
	return err
}

// running returns job with command as its only process.
func running(job kiruna.Job, command string) kiruna.Job {
	job.Processes = []kiruna.Process{{Name: "main", Command: command}}
	return job
}

// revised returns a version of job that keeps running, and differs from its other versions.
func revised(job kiruna.Job, version int) kiruna.Job {
	return running(job, fmt.Sprintf("echo version %d; sleep 86400", version))
}

// crashing returns a version of job that fails at once, on real agents and simulated ones.
func crashing(job kiruna.Job) kiruna.Job { return running(job, "echo CRASH; exit 1") }

// pinned returns job, restricted to hosts.
func pinned(job kiruna.Job, hosts ...string) kiruna.Job {
	job.Constraints = []kiruna.Constraint{{Name: "host", Values: hosts}}
	return job
}

func configOf(t *testing.T, job kiruna.Job) *aurora.JobConfiguration {
	t.Helper()
	config, err := job.Config()
	rig.OK(t, err)
	return config
}

func requestOf(t *testing.T, job kiruna.Job) *aurora.JobUpdateRequest {
	t.Helper()
	request, err := job.UpdateRequest()
	rig.OK(t, err)
	return request
}

// launch creates job, and returns its tasks once they all run.
func launch(ctx context.Context, t *testing.T, c *kiruna.Client, job kiruna.Job) []*aurora.ScheduledTask {
	t.Helper()
	rig.OK(t, c.CreateJob(ctx, configOf(t, job)))
	return awaitInstances(ctx, t, c, job, job.Instances)
}

func awaitInstances(ctx context.Context, t *testing.T, c *kiruna.Client, job kiruna.Job, n int) []*aurora.ScheduledTask {
	t.Helper()
	tasks, err := c.MonitorInstances(ctx, job.Key(), n)
	rig.OK(t, err)
	return tasks
}

func startUpdate(ctx context.Context, t *testing.T, c *kiruna.Client, job kiruna.Job) kiruna.UpdateKey {
	t.Helper()
	key, err := c.StartJobUpdate(ctx, requestOf(t, job), t.Name())
	rig.OK(t, err)
	return key
}

// everyTask returns all the tasks that job has had, ended ones included.
func everyTask(ctx context.Context, t *testing.T, c *kiruna.Client, job kiruna.Job) []*aurora.ScheduledTask {
	t.Helper()
	tasks, err := c.GetTasksStatus(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{new(job.Key())}})
	rig.OK(t, err)
	return tasks
}
