package export_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/export"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/jobtest"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withCluster runs a test against a fake of its own, in simulated time.
func withCluster(t *testing.T, test func(*testing.T, *kiruna.Client)) {
	synctest.Test(t, func(t *testing.T) {
		srv := auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithExecutors("compose", "other"))
		c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))
		check(t, err)
		defer c.Close()
		quota := &aurora.ResourceAggregate{Resources: []*aurora.Resource{{NumCpus: new(1e6)}, {RamMb: new(int64(1e12))}, {DiskMb: new(int64(1e12))}}}
		for _, role := range []string{"r", "a", "b", "B", "web-1", "x.y"} {
			check(t, c.SetQuota(t.Context(), role, quota))
		}
		test(t, c)
	})
}

func submit(t *testing.T, c *kiruna.Client, config *aurora.JobConfiguration) {
	t.Helper()
	if config.IsSetCronSchedule() {
		check(t, c.ScheduleCronJob(t.Context(), config))
	} else {
		check(t, c.CreateJob(t.Context(), config))
	}
}

func compile(t *testing.T, job kiruna.Job) *aurora.JobConfiguration {
	t.Helper()
	config, err := job.Config()
	check(t, err)
	return config
}

// exported returns a job's export, with the job as it reads back from YAML.
func exported(t *testing.T, c *kiruna.Client, key aurora.JobKey) export.Result {
	t.Helper()
	results, err := export.Jobs(t.Context(), c, key)
	check(t, err)
	var file bytes.Buffer
	check(t, jobfile.Write(&file, results[0].Job))
	jobs, _, err := jobfile.Read(&file, "export")
	check(t, err)
	results[0].Job = jobs[0]
	return results[0]
}

func wantNoChange(t *testing.T, c *kiruna.Client, job kiruna.Job) {
	t.Helper()
	if job.Cron != "" {
		plans, err := c.PlanCron(t.Context(), job)
		if err != nil || !plans[0].NoChange() {
			t.Fatalf("got %v, %v; want no change", plans, err)
		}
		return
	}
	if plan, err := c.Plan(t.Context(), job); err != nil || !plan.NoChange() {
		t.Fatalf("got %v, %v; want no change", plan, err)
	}
}

func TestOfficialJobsPlanAsNoChange(t *testing.T) {
	keptWhole := []string{"ports", "shell_port", "duplicate_process"}
	var count int
	for _, name := range []string{"conversion", "helpers", "scopes", "updates"} {
		file := "../aurorafile/testdata/" + name
		data, err := os.ReadFile(file + ".json")
		check(t, err)
		var samples []struct {
			Key, UpdateSettingsError string
			JobConfiguration         *aurora.JobConfiguration
		}
		check(t, json.Unmarshal(data, &samples))
		for _, s := range samples {
			// The official client refused the job or, unless it crashed on them, its update settings.
			if s.JobConfiguration == nil || s.UpdateSettingsError != "" && !strings.HasPrefix(s.UpdateSettingsError, "AttributeError") {
				continue
			}
			count++
			t.Run(path.Base(s.Key), func(t *testing.T) {
				withCluster(t, func(t *testing.T, c *kiruna.Client) {
					jobs, _, err := jobload.Load(t.Context(), file+".aurora", jobload.Options{Jobs: []string{s.Key}})
					check(t, err)
					official, job := s.JobConfiguration.TaskConfig, jobs[0]
					if job.Cron == "" { // a one-off job cannot be planned
						official.IsService, job.Service = true, true
					}
					if job.SLA != nil { // the scheduler refuses an SLA in the sample's tier
						official.Tier, official.Production, job.Tier = new("preferred"), new(true), "preferred"
					}
					submit(t, c, s.JobConfiguration)
					wantNoChange(t, c, job)
					r := exported(t, c, *s.JobConfiguration.Key)
					wantNoChange(t, c, r.Job)
					if !r.Exact || (len(r.Notes) > 0) != slices.Contains(keptWhole, r.Job.Name) {
						t.Errorf("got exact %v, with notes %q", r.Exact, r.Notes)
					}
				})
			})
		}
	}
	if count < 40 {
		t.Errorf("only %d samples were tried", count)
	}
}

func TestRandomJobsPlanAsNoChange(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 4))
	for range 100 {
		job := jobtest.Random(r)
		job.Environment, job.Instances, job.Service = "prod", 10, job.Cron == ""
		if job.SLA != nil {
			job.Tier = "preferred"
		} else if job.Tier != "" {
			job.Tier = []string{"preferred", "preemptible", "revocable"}[r.IntN(3)]
		}
		withCluster(t, func(t *testing.T, c *kiruna.Client) {
			submit(t, c, compile(t, job))
			got := exported(t, c, job.Key())
			wantNoChange(t, c, got.Job)
			if !got.Exact || len(got.Notes) > 0 || len(got.Job.Processes) != len(job.Processes) {
				t.Fatalf("got %+v\nfor %+v", got, job)
			}
		})
	}
}

func service(name string) kiruna.Job {
	return kiruna.Job{
		Role: "r", Environment: "prod", Name: name, Service: true, Instances: 3, CPU: 0.5, RAM: 64, Disk: 64, Ports: []string{"admin"},
		Processes: []kiruna.Process{{Name: "p", Command: "echo ${var.x} {{thermos.ports[http]}}", Logs: &kiruna.ProcessLogs{Rotate: true}}},
		Announce:  &kiruna.Announce{},
	}
}

func TestDefaultsAreLeftOut(t *testing.T) {
	withCluster(t, func(t *testing.T, c *kiruna.Client) {
		job := service("a")
		submit(t, c, compile(t, job))
		if diff := cmp.Diff(export.Result{Job: job, Exact: true}, exported(t, c, job.Key())); diff != "" {
			t.Error(diff)
		}
	})
}

func TestScope(t *testing.T) {
	withCluster(t, func(t *testing.T, c *kiruna.Client) {
		cron, devel := service("a"), service("c")
		cron.Service, cron.Cron, devel.Environment = false, "0 0 * * *", "devel"
		devel.Service = false
		for _, job := range []kiruna.Job{service("b"), cron, devel} {
			submit(t, c, compile(t, job))
		}
		check(t, c.StartCronJob(t.Context(), cron.Key()))
		for scope, want := range map[aurora.JobKey]string{
			{Role: "r"}: "cab", {Role: "r", Environment: "prod"}: "ab", cron.Key(): "a", {Role: "b"}: "", {Role: "r", Environment: "test"}: "",
		} {
			results, err := export.Jobs(t.Context(), c, scope)
			var got string
			for _, r := range results {
				got += r.Job.Name
			}
			if got != want || errors.Is(err, kiruna.ErrNotFound) != (want == "") {
				t.Errorf("%v: got %q, %v; want %q", scope, got, err, want)
			}
		}
		if results, err := export.Jobs(t.Context(), c, aurora.JobKey{}); err == nil {
			t.Errorf("with no role: got %v", results)
		}
	})
}

func wantNote(t *testing.T, r export.Result, exact bool, note string) {
	t.Helper()
	if r.Exact != exact || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], note) {
		t.Errorf("got exact %v with notes %q, want %v with %q", r.Exact, r.Notes, exact, note)
	}
}

func TestInstancesThatDiffer(t *testing.T) {
	withCluster(t, func(t *testing.T, c *kiruna.Client) {
		job := service("a")
		submit(t, c, compile(t, job))
		update := func(job kiruna.Job, only int) {
			job.Update = kiruna.Update{NoWatch: true, Only: []kiruna.InstanceRange{{First: only, Last: only}}}
			request, err := job.UpdateRequest()
			check(t, err)
			_, err = c.StartJobUpdate(t.Context(), request, "")
			check(t, err)
			time.Sleep(time.Minute)
		}
		job.Owner = new("ada")
		update(job, 1)
		if r := exported(t, c, job.Key()); !r.Exact {
			t.Errorf("another owner made a difference: %q", r.Notes)
		}
		job.Contact = "ada@example.com"
		update(job, 0)
		r := exported(t, c, job.Key())
		wantNote(t, r, false, "this is the configuration of instances 1-2, and a deploy would change instance 0 (contactEmail)")
		if r.Job.Contact != "" || r.Job.Instances != 3 {
			t.Errorf("got %+v, want the configuration of most, for all", r.Job)
		}
		_, err := c.KillInstances(t.Context(), job.Key(), 0)
		check(t, err)
		time.Sleep(time.Minute)
		wantNote(t, exported(t, c, job.Key()), false, "instances 1-2, with gaps")
	})
}

func TestWhatAJobCannotSay(t *testing.T) {
	data := func(old, replacement string) func(*aurora.TaskConfig) {
		return func(c *aurora.TaskConfig) {
			c.ExecutorConfig.Data = strings.Replace(c.ExecutorConfig.Data, old, replacement, 1)
		}
	}
	for name, test := range map[string]struct {
		change func(*aurora.TaskConfig)
		exact  bool
		note   string
	}{
		"unknown key": {data(`"task":`, `"extra":1,"task":`), true, "kept whole under executor, since to write out its processes would change"},
		"other RAM":   {data(`"ram":67108864`, `"ram":167108864`), true, "kept whole"},
		"gorealis":    {data(`"ram":67108864`, `"ram":65664`), true, "would change executorConfig.data.task.resources.ram"},
		"placeholder": {data("echo", "{{cluster}}"), true, "a job file cannot have its processes[0].command"},
		"not JSON":    {data("{", ""), true, "it is not a task with processes"},
		"empty name": {func(c *aurora.TaskConfig) {
			c.MesosFetcherUris = []*aurora.MesosFetcherURI{{Value: "u", OutputFile: new("")}}
		}, false, "cannot express mesosFetcherUris"},
		"invalid": {func(c *aurora.TaskConfig) { c.Metadata = []*aurora.Metadata{{Key: " "}} }, false, "must be edited before it is used"},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(t *testing.T, c *kiruna.Client) {
				config := compile(t, service("a"))
				test.change(config.TaskConfig)
				submit(t, c, config)
				results, err := export.Jobs(t.Context(), c, *config.Key)
				check(t, err)
				if wantNote(t, results[0], test.exact, test.note); test.exact {
					wantNoChange(t, c, exported(t, c, *config.Key).Job)
				}
			})
		})
	}
}

// Thermos ignores these settings, and a Job refuses them, but a job that runs with them must still be left alone.
func TestAuroraSettingsWithoutTheirPortPlanAsNoChange(t *testing.T) {
	for setting, stored := range map[string]string{
		"health_check_config=HealthCheckConfig(interval_secs=3)":                    `"health_check_config":{"interval_secs":3}`,
		"lifecycle=LifecycleConfig(http=HttpLifecycleConfig(shutdown_wait_secs=9))": `"lifecycle":{"http":{"shutdown_wait_secs":9}}`,
	} {
		load := func(setting string) kiruna.Job {
			file := t.TempDir() + "/a.aurora"
			source := "jobs = [Service(cluster='c', role='r', environment='prod', name='a', task=SimpleTask('p', 'run'), " + setting + ")]"
			check(t, os.WriteFile(file, []byte(source), 0o600))
			jobs, _, err := jobload.Load(t.Context(), file, jobload.Options{})
			check(t, err)
			return jobs[0]
		}
		config, job := compile(t, load("")), load(setting)
		config.TaskConfig.ExecutorConfig.Data = "{" + stored + "," + config.TaskConfig.ExecutorConfig.Data[1:]
		withCluster(t, func(t *testing.T, c *kiruna.Client) {
			submit(t, c, config)
			wantNoChange(t, c, job)
			wantNoChange(t, c, exported(t, c, job.Key()).Job)
		})
	}
}
