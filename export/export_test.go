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
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/export"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/test/jobtest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

// cluster is a fake in which the tests' roles have ample quota.
type cluster struct{ *rig.Rig }

func withCluster(t *testing.T, test func(cluster), opts ...auroratest.Option) {
	rig.Run(t, func(r *rig.Rig) {
		ample := []*aurora.Resource{{NumCpus: new(1e6)}, {RamMb: new(int64(1e12))}, {DiskMb: new(int64(1e12))}}
		for _, role := range []string{"r", "a", "b", "B", "web-1", "x.y"} {
			r.OK(r.Client.SetQuota(r.Ctx, role, &aurora.ResourceAggregate{Resources: ample}))
		}
		test(cluster{r})
	}, append(opts, auroratest.WithExecutors("compose", "other"))...)
}

func (c cluster) submit(config *aurora.JobConfiguration) {
	c.Helper()
	if config.IsSetCronSchedule() {
		c.OK(c.Client.ScheduleCronJob(c.Ctx, config))
	} else {
		c.OK(c.Client.CreateJob(c.Ctx, config))
	}
}

// exported returns a job's export, with the job as it reads back from YAML.
func (c cluster) exported(key aurora.JobKey) export.Result {
	c.Helper()
	results, err := export.Jobs(c.Ctx, c.Client, key)
	c.OK(err)
	var file bytes.Buffer
	c.OK(jobfile.Write(&file, results[0].Job))
	jobs, _, err := jobfile.Read(&file, "export")
	c.OK(err)
	results[0].Job = jobs[0]
	return results[0]
}

func (c cluster) wantNoChange(job kiruna.Job) {
	c.Helper()
	if job.Cron != "" {
		if plans, err := c.Client.PlanCron(c.Ctx, job); err != nil || !plans[0].NoChange() {
			c.Fatalf("got %v, %v; want no change", plans, err)
		}
	} else if plan, err := c.Client.Plan(c.Ctx, job); err != nil || !plan.NoChange() {
		c.Fatalf("got %v, %v; want no change", plan, err)
	}
}

func TestASpareIsNotCounted(t *testing.T) {
	withCluster(t, func(c cluster) {
		job := rig.Till(2, "v1")
		c.Create(job)
		drainer, kill := c.NewProcess()
		l := rig.Must(lease.Of(drainer).Take(c.Ctx, job.Key(), lease.Purpose{Operation: "drain", Spare: new(int32(2))}, nil))
		query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{new(job.Key())}}
		c.OK(l.AddSpare(c.Ctx, rig.Must(drainer.GetTasksStatus(c.Ctx, query)), 0))
		for _, when := range []string{"during the move", "after the drain was killed"} {
			time.Sleep(3 * time.Minute)
			c.Equal("tasks", len(c.Active(job.Key())), 3)
			r := c.exported(job.Key())
			c.Equal(when, []any{r.Job.Instances, r.Exact}, []any{2, true})
			kill()
		}
		l.Abandon()
	})
}

func TestDefaultDockerParametersAreLeftOut(t *testing.T) {
	withCluster(t, func(c cluster) {
		for name, cron := range map[string]string{"service": "", "cron": "0 0 * * *"} {
			job := service(name)
			job.Service, job.Cron, job.Docker = cron == "", cron, &kiruna.Docker{Image: "till:1"}
			c.submit(rig.Must(job.Config()))
			r := c.exported(job.Key())
			c.Equal("export", r, export.Result{Job: job, Exact: true})
			c.wantNoChange(r.Job)
		}
	}, auroratest.WithDefaultDockerParameter("log-driver", "journald"))
}

func TestOfficialJobsPlanAsNoChange(t *testing.T) {
	rig.Long(t)
	keptWhole := []string{"ports", "shell_port", "duplicate_process"}
	var count int
	for _, name := range []string{"conversion", "helpers", "scopes", "updates"} {
		file := "../aurorafile/testdata/" + name
		data, err := os.ReadFile(file + ".json")
		rig.T{TB: t}.OK(err)
		var samples []struct {
			Key, UpdateSettingsError string
			JobConfiguration         *aurora.JobConfiguration
		}
		rig.T{TB: t}.OK(json.Unmarshal(data, &samples))
		for _, s := range samples {
			// The official client refused the job or, unless it crashed on them, its update settings.
			if s.JobConfiguration == nil || s.UpdateSettingsError != "" && !strings.HasPrefix(s.UpdateSettingsError, "AttributeError") {
				continue
			}
			count++
			t.Run(path.Base(s.Key), func(t *testing.T) {
				withCluster(t, func(c cluster) {
					jobs, _, err := jobload.Load(t.Context(), file+".aurora", jobload.Options{Jobs: []string{s.Key}})
					c.OK(err)
					official, job := s.JobConfiguration.TaskConfig, jobs[0]
					if job.Cron == "" { // a one-off job cannot be planned
						official.IsService, job.Service = true, true
					}
					if job.SLA != nil { // the scheduler refuses an SLA in the sample's tier
						official.Tier, official.Production, job.Tier = new("preferred"), new(true), "preferred"
					}
					c.submit(s.JobConfiguration)
					c.wantNoChange(job)
					r := c.exported(*s.JobConfiguration.Key)
					c.wantNoChange(r.Job)
					if !r.Exact || (len(r.Notes) > 0) != slices.Contains(keptWhole, r.Job.Name) {
						c.Errorf("got exact %v, with notes %q", r.Exact, r.Notes)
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
	for range rig.Seeds(100) {
		job := jobtest.Random(r)
		job.Environment, job.Instances, job.Service = "prod", 10, job.Cron == ""
		if job.SLA != nil {
			job.Tier = "preferred"
		} else if job.Tier != "" {
			job.Tier = []string{"preferred", "preemptible", "revocable"}[r.IntN(3)]
		}
		withCluster(t, func(c cluster) {
			c.submit(rig.Must(job.Config()))
			got := c.exported(job.Key())
			c.wantNoChange(got.Job)
			if !got.Exact || len(got.Notes) > 0 || len(got.Job.Processes) != len(job.Processes) {
				c.Fatalf("got %+v\nfor %+v", got, job)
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
	withCluster(t, func(c cluster) {
		job := service("a")
		c.submit(rig.Must(job.Config()))
		if diff := cmp.Diff(export.Result{Job: job, Exact: true}, c.exported(job.Key())); diff != "" {
			c.Error(diff)
		}
	})
}

func TestScope(t *testing.T) {
	withCluster(t, func(c cluster) {
		cron, devel := service("a"), service("c")
		cron.Service, cron.Cron, devel.Environment = false, "0 0 * * *", "devel"
		devel.Service = false
		for _, job := range []kiruna.Job{service("b"), cron, devel} {
			c.submit(rig.Must(job.Config()))
		}
		c.OK(c.Client.StartCronJob(c.Ctx, cron.Key()))
		for scope, want := range map[aurora.JobKey]string{
			{Role: "r"}: "cab", {Role: "r", Environment: "prod"}: "ab", cron.Key(): "a", {Role: "b"}: "", {Role: "r", Environment: "test"}: "",
		} {
			results, err := export.Jobs(c.Ctx, c.Client, scope)
			var got string
			for _, r := range results {
				got += r.Job.Name
			}
			if got != want || errors.Is(err, kiruna.ErrNotFound) != (want == "") {
				c.Errorf("%v: got %q, %v; want %q", scope, got, err, want)
			}
		}
		if results, err := export.Jobs(c.Ctx, c.Client, aurora.JobKey{}); err == nil {
			c.Errorf("with no role: got %v", results)
		}
	})
}

func wantNote(t testing.TB, r export.Result, exact bool, note string) {
	t.Helper()
	if r.Exact != exact || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], note) {
		t.Errorf("got exact %v with notes %q, want %v with %q", r.Exact, r.Notes, exact, note)
	}
}

func TestInstancesThatDiffer(t *testing.T) {
	withCluster(t, func(c cluster) {
		job := service("a")
		c.submit(rig.Must(job.Config()))
		update := func(job kiruna.Job, only int) {
			job.Update = kiruna.Update{NoWatch: true, Only: []kiruna.InstanceRange{{First: only, Last: only}}}
			request, err := job.UpdateRequest()
			c.OK(err)
			_, err = c.Client.StartJobUpdate(c.Ctx, request, "")
			c.OK(err)
			time.Sleep(time.Minute)
		}
		job.Owner = new("ada")
		update(job, 1)
		if r := c.exported(job.Key()); !r.Exact {
			c.Errorf("another owner made a difference: %q", r.Notes)
		}
		job.Contact = "ada@example.com"
		update(job, 0)
		r := c.exported(job.Key())
		wantNote(c, r, false, "this is the configuration of instances 1-2, and a deploy would change instance 0 (contactEmail)")
		if r.Job.Contact != "" || r.Job.Instances != 3 {
			c.Errorf("got %+v, want the configuration of most, for all", r.Job)
		}
		_, err := c.Client.KillInstances(c.Ctx, job.Key(), 0)
		c.OK(err)
		time.Sleep(time.Minute)
		wantNote(c, c.exported(job.Key()), false, "instances 1-2, with gaps")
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
			withCluster(t, func(c cluster) {
				config := rig.Must(service("a").Config())
				test.change(config.TaskConfig)
				c.submit(config)
				results, err := export.Jobs(c.Ctx, c.Client, *config.Key)
				c.OK(err)
				if wantNote(c, results[0], test.exact, test.note); test.exact {
					c.wantNoChange(c.exported(*config.Key).Job)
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
			rig.T{TB: t}.OK(os.WriteFile(file, []byte(source), 0o600))
			jobs, _, err := jobload.Load(t.Context(), file, jobload.Options{})
			rig.T{TB: t}.OK(err)
			return jobs[0]
		}
		config, job := rig.Must(load("").Config()), load(setting)
		config.TaskConfig.ExecutorConfig.Data = "{" + stored + "," + config.TaskConfig.ExecutorConfig.Data[1:]
		withCluster(t, func(c cluster) {
			c.submit(config)
			c.wantNoChange(job)
			c.wantNoChange(c.exported(job.Key()).Job)
		})
	}
}
