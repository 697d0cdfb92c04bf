// Package pipeline_test takes the repository in this folder through the steps of docs/guides/releases.md.
package pipeline_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

var (
	till     = aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}
	receipts = aurora.JobKey{Role: "shop", Environment: "prod", Name: "receipts"}
)

func TestNoChangeAndDrift(t *testing.T) {
	run(t, func(p *pipeline) {
		p.OK(p.apply("staging", "1.4", "east/migrate:migrated west/migrate:migrated east/report:scheduled "+
			"east/till:deployed west/till:deployed east/receipts:deployed west/receipts:deployed "+
			"east/search:deployed west/search:deployed"))
		p.OK(p.Client.AddInstances(p.Ctx, aurora.InstanceKey{JobKey: &receipts}, 3)) // as its autoscaler would
		p.Server.ResetCalls()
		p.OK(p.apply("prod", "1.4", ""))
		p.Equal("writes", p.Server.Count("startJobUpdate", "scheduleCronJob", "createJob"), 0)
		p.Equal("pending", p.plan("prod", "1.4").Pending(), false)

		_, err := p.Client.KillInstances(p.Ctx, till, 2)
		p.OK(err)
		p.Equal("pending in prod", p.plan("prod", "1.4").Pending(), true)
		p.Equal("pending in staging", p.plan("staging", "1.4").Pending(), false)
		p.OK(p.apply("prod", "1.4", "east/till:deployed"))
		p.Equal("east", versions(p.Rig, till), "1.4 1.4 1.4")
	})
}

func TestAFailedMigrationStopsWhatComesAfter(t *testing.T) {
	run(t, func(p *pipeline) {
		err := p.apply("prod", "1.5", "east/migrate:failed west/migrate:not_started east/till:not_started "+
			"west/till:not_started east/receipts:not_started west/receipts:not_started")
		p.Equal("a migration's error", errors.As(err, new(*apply.MigrationError)), true)
		p.Equal("instances that got it", got(p.Rig, "till-1.5"), 0)
		p.Equal("tasks in west", got(p.west, "-1.5"), 0)
	})
}

func TestAFailedFirstClusterStopsWhatComesAfter(t *testing.T) {
	run(t, func(p *pipeline) {
		err := p.apply("prod", "1.6", "east/migrate:migrated west/migrate:not_started east/till:failed "+
			"west/till:not_started east/receipts:not_started west/receipts:not_started")
		p.Equal("a canary's failure", errors.As(err, new(*canary.Failure)), true)
		p.Equal("east", versions(p.Rig, till), "1.4 1.4 1.4")
		p.Equal("instances that got it", got(p.Rig, "till-1.6"), 1)
		p.Equal("tasks in west", got(p.west, "-1.6"), 0)
	})
}

func TestAReleaseThatIsTakenBackStaysBack(t *testing.T) {
	run(t, func(p *pipeline) {
		p.OK(p.Client.AddInstances(p.Ctx, aurora.InstanceKey{JobKey: &receipts}, 1))
		p.OK(p.apply("prod", "1.7", "east/migrate:migrated west/migrate:migrated east/till:deployed west/till:deployed "+
			"east/receipts:deployed west/receipts:deployed"))
		p.Equal("west", versions(p.west, till), "1.7 1.7 1.7")
		p.Equal("the autoscaled job", versions(p.Rig, receipts), "1.7 1.7 1.7")

		revert, err := history.FindRevert(p.Ctx, p.Client, till, "")
		p.OK(err)
		_, err = canary.Revert(p.Ctx, p.Client, revert, canary.Options{})
		p.OK(err)
		err = p.apply("prod", "1.7", "east/till:held west/till:not_started east/receipts:not_started west/receipts:not_started")
		p.Fails(err, kiruna.ErrHeld)
		p.Equal("east", versions(p.Rig, till), "1.4 1.4 1.4")
	})
}

// pipeline is the two clusters, with 1.4 in production. The rig's is east.
type pipeline struct {
	*rig.Rig
	west *rig.Rig
}

// faults has a migration that fails, and a till that outlasts the scheduler's watch, but not the bake.
var faults = auroratest.WithOutcomes(func(task auroratest.Task) auroratest.Outcome {
	if data := task.Config.ExecutorConfig.Data; strings.Contains(data, "migrate-1.5") || strings.Contains(data, "till-1.6") {
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 30 * time.Second, Message: "out of memory"}
	}
	return auroratest.Outcome{}
})

func run(t *testing.T, test func(*pipeline)) {
	rig.Run(t, func(east *rig.Rig) {
		p := &pipeline{east, rig.New(east.TB, faults)}
		p.Ctx = p.Within(24 * time.Hour)
		p.Client = p.NewClient(kiruna.WithPollInterval(10 * time.Second))
		p.west.Client = p.west.NewClient(kiruna.WithPollInterval(10 * time.Second))
		_, err := p.plan("prod", "1.4").Run(p.Ctx)
		p.OK(err)
		time.Sleep(2 * time.Hour)
		test(p)
	}, faults)
}

// prometheus passes every check.
var prometheus = &http.Client{Transport: rig.RoundTripper(func(*http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	_, err := io.WriteString(reply, `{"status":"success","data":{"resultType":"vector","result":[{"metric":{},"value":[0,"1"]}]}}`)
	return reply.Result(), err
})}

// plan is: kiruna apply jobs --var-file vars/ENV.yaml --var till_version=VERSION --prune shop/ENV --keep-going --prometheus URL
func (p *pipeline) plan(env, version string) *apply.Plan {
	file, err := os.Open("vars/" + env + ".yaml")
	p.OK(err)
	defer file.Close()
	variables, err := jobfile.ReadVariables(file, file.Name())
	p.OK(err)
	variables["till_version"] = version
	jobs, _, err := apply.Load(p.Ctx, []string{"jobs"}, apply.LoadOptions{Variables: variables})
	p.OK(err)
	clusters := map[string]*rig.Rig{"east": p.Rig, "west": p.west}
	plan, err := apply.NewPlan(p.Ctx, jobs, apply.Options{
		Connect: func(cluster string) (*kiruna.Client, error) { return clusters[cluster].Client, nil },
		Deploy: func(apply.Key) canary.Options {
			return canary.Options{Prometheus: "http://prometheus.test", HTTPClient: prometheus}
		},
		Prune:     []apply.Scope{{Role: "shop", Environment: env}},
		KeepGoing: true,
	})
	p.OK(err)
	return plan
}

// apply checks the outcomes of the jobs that are not unchanged.
func (p *pipeline) apply(env, version, want string) error {
	p.Helper()
	results, err := p.plan(env, version).Run(p.Ctx)
	var outcomes []string
	for _, result := range results {
		if key := result.Step.Key; result.Outcome != apply.Unchanged {
			outcomes = append(outcomes, key.Cluster+"/"+key.Job.Name+":"+string(result.Outcome))
		}
	}
	if strings.Join(outcomes, " ") != want {
		p.Fatalf("got %v and %v, want %s", outcomes, err, want)
	}
	return err
}

// got counts the instances that have ever had a command.
func got(cluster *rig.Rig, command string) int {
	instances := map[int32]bool{}
	for _, task := range cluster.Server.Tasks() {
		if strings.Contains(task.Config.ExecutorConfig.Data, command) {
			instances[task.Instance] = true
		}
	}
	return len(instances)
}

var version = regexp.MustCompile(`\./\w+-([\d.]+)`)

func versions(cluster *rig.Rig, job aurora.JobKey) string {
	var found []string
	for _, task := range cluster.Active(job) {
		found = append(found, version.FindStringSubmatch(task.Config.ExecutorConfig.Data)[1])
	}
	return strings.Join(found, " ")
}
