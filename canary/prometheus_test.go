package canary_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/testenv"
)

// startPrometheus starts a real Prometheus that scrapes a handler, and returns its URL.
func startPrometheus(t *testing.T, metrics http.HandlerFunc) string {
	program, err := exec.LookPath("prometheus")
	if err != nil {
		testenv.Missing(t, "prometheus")
	}
	target := httptest.NewServer(metrics)
	t.Cleanup(target.Close)
	dir, addr := t.TempDir(), testenv.FreeAddr(t)
	config := filepath.Join(dir, "prometheus.yml")
	text := fmt.Sprintf("scrape_configs: [{job_name: tasks, scrape_interval: 200ms, honor_labels: true, static_configs: [{targets: [%q]}]}]", target.Listener.Addr())
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	url := "http://" + addr
	testenv.Serve(t, exec.Command(program, "--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", addr), func() bool {
		resp, err := http.Get(url + "/api/v1/query?query=up")
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body) // if it is cut short, the next try will do
		return strings.Contains(string(body), `"job":"tasks"`)
	})
	return url
}

func TestRealPrometheus(t *testing.T) {
	const quick = 5 * time.Millisecond
	r := newRig(t, auroratest.WithTimings(auroratest.Timings{Schedule: quick, Start: quick, Kill: quick}),
		auroratest.WithHosts(auroratest.Host{Name: "agent.example.com"}, auroratest.Host{Name: `odd"|.*\host`}),
		auroratest.WithPlacement(func(task auroratest.Task) string { return []string{`odd"|.*\host`, "agent.example.com"}[task.Instance] }))
	r.c = r.newClient(r.srv.Client(), kiruna.WithPollInterval(20*time.Millisecond))

	// Each running task has an error ratio, which is high only for instance 1 of the version "bad".
	var scrapes atomic.Int64
	r.opts.Prometheus = startPrometheus(t, func(w http.ResponseWriter, _ *http.Request) {
		defer scrapes.Add(1)
		running := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&tillKey}, Statuses: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}}
		tasks, _ := r.c.GetTasksStatus(context.Background(), running) // no metrics are the right answer to an error
		for _, task := range tasks {
			t, ratio := task.AssignedTask, 0.001
			if t.InstanceId == 1 && versionOf(t.Task) == "bad" {
				ratio = 0.5
			}
			fmt.Fprintf(w, "error_ratio{job=\"shop/prod/till\",shard=\"%d\",instance=%q} %v\n", t.InstanceId, fmt.Sprintf("%s:%d", t.SlaveHost, t.AssignedPorts["http"]), ratio)
		}
		fmt.Fprintln(w, `error_ratio{job="shop/prod/till",shard="0",instance="odd"} 1`) // which an unescaped host would match
	})
	job := func(version string) kiruna.Job {
		job := till(version)
		job.Instances, job.Update = 2, kiruna.Update{AutoPause: true, NoWatch: true}
		return job
	}
	r.opts.Bake, r.opts.Rollback = 300*time.Millisecond, true
	r.opts.Checks = []string{
		`error_ratio{job="{{job}}", shard=~"{{instances}}", instance=~"{{addresses.http}}"} < bool 0.01`,
		`scalar(count(error_ratio{instance=~'{{hosts}}:.*'})) >= bool 1`,
	}
	// On a busy machine a scrape can be late, so each bake begins only once Prometheus has the new tasks.
	r.opts.OnProgress = func(p kiruna.Progress) {
		if p.AutoPaused || p.Ended() {
			for until := scrapes.Load() + 3; scrapes.Load() < until && r.ctx.Err() == nil; {
				time.Sleep(quick)
			}
		}
	}
	_, err := r.deploy(job("v1"))
	r.ok(err)
	_, err = r.deploy(job("bad"))
	r.failed(err, false, `shard="1"} is 0`)
	r.want("v1 v1", deployed, reverted)

	r.opts.Bake = 0
	for check, why := range map[string]string{
		`no_such_metric < bool 1`: "no data",
		`error_ratio{shard="1"}`:  "is 0.001, not 1 or 0",
		`0 / 0`:                   "is NaN",
		`error_ratio < bool`:      "parse error",
	} {
		r.opts.Checks = []string{check}
		_, err := r.deploy(job("v1"))
		r.undecided(err, why)
		_, err = canary.Plan(r.ctx, r.c, job("v2"), r.opts)
		r.equal("whether the plan refuses "+check, err != nil, why == "parse error")
	}
}
