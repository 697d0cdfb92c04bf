package kiruna_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// plan makes a plan, and checks that it only read.
func (r *cluster) plan(job kiruna.Job, opts kiruna.DeployOptions) *kiruna.Plan {
	r.Helper()
	r.Server.ResetCalls()
	plan, err := r.Client.PlanDeploy(r.Ctx, job, opts)
	r.OK(err)
	for _, call := range r.Server.Calls() {
		if !strings.HasPrefix(call.Method, "get") {
			r.Fatalf("the plan called %s", call.Method)
		}
	}
	return plan
}

func (r *cluster) setQuota(cpu float64, ram, disk int64) {
	r.Helper()
	reply, err := r.Server.Admin().SetQuota(r.Ctx, "shop", &aurora.ResourceAggregate{
		Resources: []*aurora.Resource{{NumCpus: &cpu}, {RamMb: &ram}, {DiskMb: &disk}},
	})
	r.OK(err)
	r.Equal("setQuota", reply.ResponseCode, aurora.ResponseCode_OK)
}

// randomTill leaves a job that may be absent, or have gaps, mixed configurations and instances that are being killed.
func (r *cluster) randomTill(random *rand.Rand, version func(string, int) kiruna.Job) {
	n := random.IntN(9)
	if n == 0 {
		return
	}
	r.Create(version("v1", n))
	if last := random.IntN(2 * n); last < n {
		canary := version("v2", n)
		canary.Update = kiruna.Update{Queue: n, NoWatch: true, Only: []kiruna.InstanceRange{{First: random.IntN(last + 1), Last: last}}}
		_, err := r.Client.Deploy(r.Ctx, canary, kiruna.DeployOptions{})
		r.OK(err)
	}
	for range random.IntN(3) {
		r.kill(random.Int32N(int32(n)))
		time.Sleep(time.Duration(random.IntN(2)) * time.Second)
	}
}

func TestPlanIsWhatDeployThenDoes(t *testing.T) {
	rig.Long(t)
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onRig(t, func(r *cluster) {
				random := rand.New(rand.NewPCG(seed, 0))
				r.randomTill(random, func(version string, n int) kiruna.Job { return till(n, version) })
				job := gatedTill(1+random.IntN(9), fmt.Sprint("v", 1+random.IntN(3)))
				job.Update.Watch = time.Second
				for range 1 + random.IntN(3) {
					job.Update.Batches = append(job.Update.Batches, 1+random.IntN(4))
				}
				opts := kiruna.DeployOptions{KeepCount: random.IntN(4) == 0}
				if !opts.KeepCount && random.IntN(3) == 0 {
					job.Update.Only = []kiruna.InstanceRange{{First: random.IntN(job.Instances), Last: job.Instances - 1}}
				}
				plan := r.plan(job, opts)

				var batches [][]int32
				note := func(key kiruna.UpdateKey) {
					details, err := r.Client.GetJobUpdate(r.Ctx, key)
					r.OK(err)
					var ids []int32
					for _, e := range details.InstanceEvents {
						if e.Action == aurora.JobUpdateAction_INSTANCE_UPDATING && !slices.Contains(slices.Concat(batches...), e.InstanceId) {
							ids = append(ids, e.InstanceId)
						}
					}
					batches = append(batches, slices.Sorted(slices.Values(ids)))
				}
				opts.Gate = func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
					note(p.Key)
					return kiruna.Continue, nil
				}
				p, err := r.Client.Deploy(r.Ctx, job, opts)
				r.OK(err)
				if r.Equal("no change", p.Seq == 0, plan.NoChange()); p.Seq > 0 {
					note(p.Key)
				}
				for _, ids := range plan.Batches {
					slices.Sort(ids) // events within a batch have no order
				}
				r.Equal("batches", batches, plan.Batches)

				var running []int32
				for _, task := range r.Server.Tasks() {
					if task.Status == aurora.ScheduleStatus_RUNNING {
						running = append(running, task.Instance)
					}
				}
				r.Equal("instances", running, slices.Sorted(slices.Values(slices.Concat(plan.Added, plan.Updated, plan.Unchanged))))
			})
		})
	}
}

func TestPlanKnowsWhetherQuotaSuffices(t *testing.T) {
	rig.Long(t)
	verdicts := map[bool]int{}
	for seed := range uint64(100) {
		onRig(t, func(r *cluster) {
			random := rand.New(rand.NewPCG(seed, 1))
			version := func(version string, n int) kiruna.Job {
				job := till(n, version)
				job.CPU, job.RAM, job.Production = float64(1+random.IntN(4))/2, 64<<random.IntN(2), random.IntN(5) > 0
				return job
			}
			r.setQuota(100, 1e5, 1e5)
			r.randomTill(random, version)
			quota, err := r.Client.GetQuota(r.Ctx, "shop")
			r.OK(err)
			var cpu, ram = float64(random.IntN(5)), int64(random.IntN(5) * 64)
			for _, used := range quota.ProdSharedConsumption.Resources {
				cpu, ram = cpu+used.GetNumCpus(), ram+used.GetRamMb()
			}
			r.setQuota(cpu, ram, 1e5)

			job := version("v3", 1+random.IntN(8))
			plan := r.plan(job, kiruna.DeployOptions{})
			_, err = r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Detach: true})
			if plan.Quota.Sufficient != (err == nil) {
				r.Fatalf("seed %d: the plan has %+v, and the deploy gave %v", seed, plan.Quota, err)
			}
			if verdicts[plan.Quota.Sufficient]++; err == nil && plan.Quota.Applies {
				during := r.plan(version("v4", 1), kiruna.DeployOptions{}).Quota
				if during.Applies && during.Used != plan.Quota.Needed {
					r.Fatalf("seed %d: the plan needed %v, and the update uses %v", seed, plan.Quota.Needed, during.Used)
				}
			}
		})
	}
	if min(verdicts[true], verdicts[false]) < 15 {
		t.Errorf("the cases are one-sided: %v", verdicts)
	}
}

func TestPlanListsFieldChanges(t *testing.T) {
	const task = "executorConfig.data.task."
	for name, tt := range map[string]struct {
		change func(*kiruna.Job)
		want   []string
	}{
		"command": {func(j *kiruna.Job) { j.Processes[0].Command = "a && b <c" },
			[]string{`~ ` + task + `processes.serve.cmdline: "./till v1" -> "a && b <c"`}},
		"memory": {func(j *kiruna.Job) { j.RAM = 128 },
			[]string{`~ ` + task + `resources.ram: 67108864 -> 134217728`, `~ resources.ramMb: 64 -> 128`}},
		"port and the link that the scheduler adds": {func(j *kiruna.Job) { j.Ports = []string{"http", "admin"} },
			[]string{`+ resources.namedPort: ["admin","http"]`, `+ taskLinks.http: "http://%host%:%port:http%"`}},
		"metadata": {func(j *kiruna.Job) { j.Metadata = []kiruna.KeyValue{{Key: "a.b", Value: "\x1b[2J\u009b\u202e"}} },
			[]string{`- metadata.team: "coins"`, `+ metadata["a.b"]: "\u001b[2J\u009b\u202e"`}},
		"constraint": {func(j *kiruna.Job) { j.Constraints[0].Limit = 2 },
			[]string{`~ constraints.host.limit.limit: 1 -> 2`}},
		"tier": {func(j *kiruna.Job) { j.Production = true },
			[]string{`~ production: false -> true`, `~ tier: "preemptible" -> "preferred"`}},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				job := till(2, "v1")
				job.Environment = "qa" // which an update allows, and populateJobConfig does not
				job.Metadata, job.Constraints = []kiruna.KeyValue{{Key: "team", Value: "coins"}}, []kiruna.Constraint{{Name: "host", Limit: 1}}
				_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
				r.OK(err)
				tt.change(&job)
				var got []string
				for _, field := range r.plan(job, kiruna.DeployOptions{}).Changes[0].Fields {
					got = append(got, field.String())
				}
				r.Equal("fields", got, tt.want)
			})
		})
	}
}

func TestPlanComparesOtherExecutorData(t *testing.T) {
	for _, tt := range [][3]string{
		{`one`, `two`, `~ executorConfig.data: "one" -> "two"`},
		{`{"a":1}`, `{"a": 1.0}`, `~ executorConfig.data: "{\"a\":1}" -> "{\"a\": 1.0}"`},
		{`{"a":[{"b":1},{"b":2}]}`, `{"a":[{"b":1},{"b":3}]}`, `~ executorConfig.data.a[1].b: 2 -> 3`},
		{`{"a":[],"task":7}`, `{"a":[1],"task":7}`, `~ executorConfig.data.a: [] -> [1]`},
	} {
		onRig(t, func(r *cluster) {
			job := till(1, "")
			job.Processes, job.Executor = nil, &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME, Data: tt[0]}
			r.Create(job)
			job.Executor.Data = tt[1]
			r.Equal("fields", fmt.Sprint(r.plan(job, kiruna.DeployOptions{}).Changes[0].Fields), "["+tt[2]+"]")
		})
	}
}

func TestPlanTellsOfAnActiveUpdate(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		p, err := r.deployGated((&scriptedGate{answers: []kiruna.Decision{kiruna.Hold}}).ask)
		r.Fails(err, kiruna.ErrHeld)

		own := r.plan(gatedTill(4, "v2", 1, 2), kiruna.DeployOptions{})
		r.Equal("own", []any{own.Active, own.Adopts, own.Blocked, own.Updated}, []any{p.Key, true, false, []int32{1, 2, 3}})
		r.Equal("batches left", own.Batches, [][]int32{{1, 2}, {3}})
		other := r.plan(till(4, "v3"), kiruna.DeployOptions{})
		r.Equal("other", []any{other.Active, other.Adopts, other.Blocked}, []any{p.Key, false, true})
		r.Equal("groups", [][]int32{other.Changes[0].Instances, other.Changes[1].Instances}, [][]int32{{0}, {1, 2, 3}})
	})
}

// The scheduler judges an SLA policy by the count in each request, a diff's too.
func TestPlanOfAJobWithAnSLAAndAGap(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.setQuota(100, 1e5, 1e5)
		job := till(24, "v1")
		job.Production, job.SLA = true, &kiruna.SLAPolicy{Count: new(20), Duration: time.Minute}
		r.Create(job)
		r.kill(1)
		time.Sleep(time.Second)
		job.Contact = "till@example.com"
		r.Equal("updated", len(r.plan(job, kiruna.DeployOptions{KeepCount: true}).Updated), 23)
	}, auroratest.WithStockLimits())
}

func TestPlanRefusesWhatDeployWould(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		job := till(4, "v2")
		job.Update.Only = []kiruna.InstanceRange{{First: 4, Last: 1 << 20}}
		_, err := r.Client.Plan(r.Ctx, job)
		r.Fails(err, nil, "names none")
		job = till(4, "v2")
		job.Tier = "gold"
		_, err = r.Client.Plan(r.Ctx, job)
		r.Fails(err, nil, "Invalid tier")
		job.Service = false
		_, err = r.Client.Plan(r.Ctx, job)
		r.Fails(err, nil, "not a service")
	})
}

func TestPlanWarnsOfInstancesThatAreDown(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		r.crash(1)
		r.crash(2)
		r.awaitReplacement(2)
		plan := r.plan(till(4, "v2"), kiruna.DeployOptions{})
		r.Equal("down", plan.Down, []int32{1, 2})
		r.Equal("last line", strings.HasSuffix(plan.String(), "\nwarning: 2 of 4 instances are down or have just crashed: 1-2"), true)
		time.Sleep(2 * time.Minute)
		r.Equal("down later", r.plan(till(4, "v2"), kiruna.DeployOptions{}).Down, []int32{1})
	}, replacementOf(1, auroratest.Outcome{Hang: true}))
}

func TestPlanWarnsOfAGateThatWouldNotBeAsked(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		warnings := func(job kiruna.Job) string {
			return strings.Join(r.plan(job, kiruna.DeployOptions{Gate: new(scriptedGate).ask}).Warnings, "; ")
		}
		r.Equal("one batch", strings.Contains(warnings(gatedTill(4, "v2", 4)), "has one batch"), true)
		r.Equal("no pauses", strings.Contains(warnings(till(4, "v2")), "does not pause"), true)
		r.Equal("no change", warnings(gatedTill(4, "v1", 4)), "")
		r.Equal("no gate", r.plan(gatedTill(4, "v2", 4), kiruna.DeployOptions{}).Warnings, []string(nil))

		twoBatches := gatedTill(4, "v2", 2)
		r.Equal("two batches", warnings(twoBatches), "")
		_, err := r.Client.Deploy(r.Ctx, twoBatches, kiruna.DeployOptions{Gate: (&scriptedGate{answers: []kiruna.Decision{kiruna.Hold}}).ask})
		r.Fails(err, kiruna.ErrHeld)
		r.Equal("paused before the last batch", warnings(twoBatches), "")
	})
}

func TestPlanAsTextAndJSON(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.setQuota(2.5, 1024, 1024)
		job := till(2, "v1")
		job.Production = true
		r.Create(job)
		r.Equal("text", r.plan(job, kiruna.DeployOptions{}).String(), "shop/prod/till: no change\n  unchanged  0-1")

		job.Instances, job.Contact, job.Update.Queue = 3, "till@example.com", 2
		plan := r.plan(job, kiruna.DeployOptions{})
		r.Equal("text", plan.String(), `shop/prod/till: 1 to add, 2 to update, 0 to remove
  add        2
  update     0-1
  queue      2 at a time
  quota      NOT sufficient
    needed   3 cores, 192 MB RAM, 192 MB disk
    limit    2.5 cores, 1024 MB RAM, 1024 MB disk
  changes    to 0-1
    + contactEmail: "till@example.com"`)
		text, err := json.Marshal(plan)
		r.OK(err)
		r.Equal("JSON", string(text), `{"job":{"role":"shop","environment":"prod","name":"till"},`+
			`"added":[2],"updated":[0,1],"removed":[],"unchanged":[],"batches":[],"queue":2,"auto_pause":false,`+
			`"changes":[{"instances":[0,1],"fields":[{"path":"contactEmail","new":"till@example.com"}]}],`+
			`"quota":{"sufficient":false,"applies":true,"limit":{"cpu":2.5,"ram":1024,"disk":1024},`+
			`"used":{"cpu":2,"ram":128,"disk":128},"needed":{"cpu":3,"ram":192,"disk":192},"after":{"cpu":3,"ram":192,"disk":192}},"adopts":false,"blocked":false}`)
	})
}
