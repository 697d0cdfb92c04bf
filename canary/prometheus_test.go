package canary_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/testenv"
)

const scrapeInterval = 2 * time.Second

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
	const form = "scrape_configs: [{job_name: tasks, scrape_interval: %v, honor_labels: true, static_configs: [{targets: [%q]}]}]"
	text := fmt.Sprintf(form, scrapeInterval, target.Listener.Addr())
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

// export writes the metrics of the running tasks. The error ratio is high only for instance 1 of the version "bad", and
// an instance's series outlives its tasks, as one does that is scraped by a fixed address.
func (r *cluster) export(w http.ResponseWriter, req *http.Request) {
	running := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&rig.TillKey}, Statuses: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}}
	tasks, _ := r.Client.GetTasksStatus(req.Context(), running) // no metrics are the right answer to an error
	for _, task := range tasks {
		t, ratio := task.AssignedTask, 0.001
		if t.InstanceId == 1 && rig.Version(t.Task) == "bad" {
			ratio = 0.5
		}
		fmt.Fprintf(w, "error_ratio{job=\"shop/prod/till\",shard=\"%d\"} %v\n", t.InstanceId, ratio)
		fmt.Fprintf(w, "requests{shard=\"%d\"} %d\n", t.InstanceId, t.InstanceId) // instance 0 has no traffic
		fmt.Fprintf(w, "serving{instance=%q} 1\n", fmt.Sprintf("%s:%d", t.SlaveHost, t.AssignedPorts["http"]))
	}
	fmt.Fprintln(w, `serving{instance="odd"} 0`) // which an unescaped host would match
	fmt.Fprintln(w, `lonely{shard="0"} 1`)
}

func TestRealPrometheus(t *testing.T) {
	t.Parallel()
	const quick = 5 * time.Millisecond
	hosts := []auroratest.Host{{Name: `odd"|.*\host`}, {Name: "agent.example.com"}}
	r := newRig(t, auroratest.WithTimings(auroratest.Timings{Schedule: quick, Start: quick, Kill: quick}),
		auroratest.WithHosts(hosts...),
		auroratest.WithPlacement(func(task auroratest.Task) string { return hosts[task.Instance].Name }))
	r.Client = r.NewClient(kiruna.WithPollInterval(20 * time.Millisecond))
	job := func(version string) kiruna.Job {
		job := till(version)
		job.Instances, job.Update = 2, kiruna.Update{BatchSize: 2, NoWatch: true}
		return job
	}
	r.Deploy(job("v1"))
	r.opts.Prometheus = startPrometheus(t, r.export)

	// Each bake would be over before the next scrape, so without the warm-up the version before would decide it.
	r.opts.Bake, r.opts.WarmUp = scrapeInterval/10, 2*scrapeInterval+time.Second
	r.opts.Checks = []string{`error_ratio{job="{{job}}", shard=~"{{instances}}"} < bool 0.01`}
	_, err := r.deploy(job("bad"))
	r.failed(err, false, `shard="1"} is 0`)
	r.opts.Checks = append(r.opts.Checks,
		`serving{instance=~"{{addresses.http}}"}`, `scalar(min(serving{instance=~'{{hosts}}:.*'})) >= bool 1`)
	_, err = r.deploy(job("fix"))
	r.OK(err)

	r.opts.Bake, r.opts.WarmUp = 0, time.Nanosecond
	for check, why := range map[string]string{
		`no_such_metric < bool 1`: "no data",
		`error_ratio{shard="1"}`:  "is 0.001, not 1 or 0",
		`0 / 0`:                   "is NaN",
		`error_ratio < bool`:      "parse error",

		`0 * requests / requests < bool 0.01`:          "no traffic",
		`min(0.01 > bool 0 * requests / requests)`:     "no traffic",
		`lonely{shard=~"{{instances}}"}`:               "no data for instance 1",
		`sum(lonely{shard=~"{{instances}}"}) > bool 0`: "no data for instance 1",
	} {
		r.opts.Checks = []string{check}
		_, err := r.deploy(job("fix"))
		r.undecided(err, why)
		_, err = canary.Plan(r.Ctx, r.Client, job("v2"), r.opts)
		r.Equal("whether the plan refuses "+check, err != nil, why == "parse error")
	}
	r.opts.Checks = []string{`requests / requests < bool 0.01`}
	_, err = r.deploy(job("fix"))
	r.failed(err, false, `shard="1"} is 0`)
}
