package kiruna_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// beside is a running job on a cluster where tasks are slow to start, for a deploy beside another operation.
type beside struct {
	*rig.Rig
	running *rig.Running
	waits   []string // what the deploys have given OnWait
}

// runBeside makes each task of the version "bad" crash.
func runBeside(t *testing.T, instances int, test func(*beside), opts ...auroratest.Option) {
	running := &rig.Running{Job: tillKey}
	crashBad := func(t auroratest.Task) (o auroratest.Outcome) {
		if rig.Version(t.Config) == "bad" {
			o.Exit, o.After = aurora.ScheduleStatus_FAILED, 2*time.Second
		}
		return o
	}
	opts = append(opts, auroratest.WithHosts(auroratest.Hosts(4)...), auroratest.WithTaskHook(running.Observe),
		auroratest.WithTimings(auroratest.Timings{Start: 8 * time.Second, Kill: 2 * time.Second}),
		auroratest.WithOutcomes(crashBad))
	rig.Run(t, func(r *rig.Rig) {
		r.Deploy(till(instances, "v1"))
		time.Sleep(2 * time.Minute)
		running.Reset()
		r.Server.ResetCalls()
		test(&beside{Rig: r, running: running})
	}, opts...)
}

func (b *beside) deploy(job kiruna.Job, opts kiruna.DeployOptions) (kiruna.Progress, error) {
	opts.OnWait = func(problems []kiruna.Problem) {
		for _, problem := range problems {
			b.waits = append(b.waits, problem.String())
		}
	}
	return b.Client.Deploy(b.Ctx, job, opts)
}

// surge takes the job's lease in another process, and adds a spare as a drain does.
func (b *beside) surge() (l *lease.Lease, kill func()) {
	c, kill := b.NewProcess()
	query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&tillKey}, Statuses: aurora.ACTIVE_STATES}
	active := rig.Must(c.GetTasksWithoutConfigs(b.Ctx, query))
	purpose := lease.Purpose{Operation: "drain", Hosts: []string{"agent-01"}, Spare: lease.NextInstance(active)}
	l = rig.Must(lease.Of(c).Take(b.Ctx, tillKey, purpose, nil))
	b.OK(l.AddSpare(b.Ctx, active, 0))
	time.Sleep(10 * time.Second)
	return l, kill
}

func (b *beside) endSurgeAfter(d time.Duration, l *lease.Lease) {
	go func() {
		time.Sleep(d)
		for done := false; !done && b.Ctx.Err() == nil; time.Sleep(time.Second) {
			done, _ = l.RemoveSpare(b.Ctx)
		}
	}()
}

func (b *beside) wantEnd(state string) {
	b.Helper()
	time.Sleep(time.Minute)
	b.Equal("the job", b.State(tillKey), state)
	b.Equal("a lease is left", rig.Must(lease.Of(b.Client).Read(b.Ctx, tillKey)) != nil, false)
}

func TestDeployWaitsForAnInstanceThatWasTakenDown(t *testing.T) {
	for name, takeDown := range map[string]func(*beside){
		"by a drain":   func(b *beside) { rig.Must(b.NewClient().DrainHosts(b.Ctx, b.Active(tillKey)[1].Host)) },
		"by a restart": func(b *beside) { b.OK(b.NewClient().RestartShards(b.Ctx, tillKey, 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			runBeside(t, 2, func(b *beside) {
				takeDown(b)
				rig.Must(b.deploy(till(2, "v2"), kiruna.DeployOptions{}))
				b.Equal("the fewest running", b.running.Fewest(), 1)
				b.Says(strings.Join(b.waits, "\n"), "instance 1 STARTING")
				b.wantEnd("0:v2 1:v2")
			})
		})
	}
}

func TestDeployDoesNotWaitForACrash(t *testing.T) {
	runBeside(t, 2, func(b *beside) {
		bad := till(2, "bad")
		bad.Update.NoWatch, bad.Update.Watch = true, 0
		b.Deploy(bad)
		time.Sleep(time.Minute)
		b.OK(b.Client.RestartShards(b.Ctx, tillKey, 0))
		began := time.Now()
		rig.Must(b.deploy(till(2, "v2"), kiruna.DeployOptions{Detach: true}))
		b.Equal("the wait", time.Since(began), time.Duration(0))
	})
}

func TestDeployTakesTheLeaseOnlyOnAMarkedHost(t *testing.T) {
	runBeside(t, 2, func(b *beside) {
		b.Deploy(till(2, "v2"))
		b.Equal("updates and leases on unmarked hosts", b.Server.Count("startJobUpdate"), 1)
		rig.Must(b.Client.StartMaintenance(b.Ctx, b.Active(tillKey)[0].Host))
		b.Deploy(till(2, "v3"))
		b.Equal("updates and leases", b.Server.Count("startJobUpdate"), 3)
		b.wantEnd("0:v3 1:v3")
	})
}

func TestDeployWaitsForALeaseAndNamesItsHolder(t *testing.T) {
	runBeside(t, 1, func(b *beside) {
		l, _ := b.surge()
		b.endSurgeAfter(5*time.Minute, l)
		plan := rig.Must(b.Client.Plan(b.Ctx, till(1, "v2")))
		b.Says(plan.String(), "0 to add, 1 to update, 0 to remove", "will wait for a drain of agent-01")
		began := time.Now()
		rig.Must(b.deploy(till(1, "v2"), kiruna.DeployOptions{Plan: plan}))
		b.Equal("it waited", time.Since(began) > 5*time.Minute, true)
		b.Says(b.waits[0], "held by a drain of agent-01")
		b.wantEnd("0:v2")
	})
}

func TestUnchangedDeployLeavesASpareAlone(t *testing.T) {
	runBeside(t, 1, func(b *beside) {
		b.surge()
		plan := rig.Must(b.Client.Plan(b.Ctx, till(1, "v1")))
		b.Equal("the plan", plan.String(), "shop/prod/till: no change\n  unchanged  0")
		p := rig.Must(b.deploy(till(1, "v1"), kiruna.DeployOptions{Plan: plan}))
		b.Equal("the result", p.String(), "no change")
		b.Equal("the job", b.State(tillKey), "0:v1 1:v1")
	})
}

func TestDeployAfterADeadSurge(t *testing.T) {
	for name, tt := range map[string]struct {
		job       kiruna.Job
		keepCount bool
		want      string
	}{
		"the same size":        {till(2, "v2"), false, "0:v2 1:v2"},
		"keeping the count":    {till(5, "v2"), true, "0:v2 1:v2"},
		"rolled back":          {till(2, "bad"), false, "0:v1 1:v1"},
		"wanting the spare":    {till(3, "v2"), false, "0:v2 1:v2 2:v2"},
		"only wanting the id":  {till(3, "v1"), false, "0:v1 1:v1 2:v1"},
		"smaller than the job": {till(1, "v2"), false, "0:v2"},
	} {
		for state, needed := range map[string]bool{"idle": false, "needed": true} {
			t.Run(name+", "+state, func(t *testing.T) {
				runBeside(t, 2, func(b *beside) {
					_, kill := b.surge()
					kill()
					if needed { // so that the spare is still there when the lease is known to be dead
						time.AfterFunc(55*time.Second, func() { _ = b.Client.RestartShards(b.Ctx, tillKey, 0) })
					}
					opts := kiruna.DeployOptions{KeepCount: tt.keepCount}
					opts.Plan = rig.Must(b.Client.PlanDeploy(b.Ctx, tt.job, opts))
					b.Equal("the instances to remove", len(opts.Plan.Removed), max(2-tt.job.Instances, 0))
					began := time.Now()
					var waited time.Duration
					opts.OnProgress = func(kiruna.Progress) {
						if waited == 0 {
							waited = time.Since(began)
						}
					}
					_, err := b.deploy(tt.job, opts)
					b.Equal("it failed", err != nil, name == "rolled back")
					b.Equal("it waited over two minutes", waited > 2*time.Minute, false)
					b.wantEnd(tt.want)
				})
			})
		}
	}
}

func TestRerunClearsTheLeaseOfAKilledDeploy(t *testing.T) {
	runBeside(t, 2, func(b *beside) {
		c, kill := b.NewProcess()
		rig.Must(lease.Of(c).Take(b.Ctx, tillKey, lease.Purpose{Operation: "deploy"}, nil))
		kill()
		b.Deploy(till(2, "v1"))
		b.wantEnd("0:v1 1:v1")
	})
}

func TestDeployByARolesOwnUser(t *testing.T) {
	for name, user := range map[string]auroratest.User{
		"of the role":     {Name: "ann", Password: "pw", Roles: []string{"shop"}},
		"refused a lease": {Name: "ann", Password: "pw", Jobs: []aurora.JobKey{tillKey}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(r *rig.Rig) {
				root := r.NewClient(kiruna.WithBasicAuth("root", "pw"))
				r.Client = r.NewClient(kiruna.WithBasicAuth("ann", "pw"))
				r.Deploy(till(2, "v1"))
				rig.Must(root.StartMaintenance(r.Ctx, r.Active(tillKey)[0].Host))
				r.Deploy(till(2, "v2"))
				r.Equal("the job", r.State(tillKey), "0:v2 1:v2")
			}, auroratest.WithUsers(user, auroratest.User{Name: "root", Password: "pw", Admin: true}))
		})
	}
}

// A start that is held up must not be sent again on the strength of its old read.
func TestHeldUpStartIsWorkedOutAgain(t *testing.T) {
	for name, kind := range map[string]auroratest.FaultKind{"unsent": auroratest.Transient, "lost": auroratest.DropBefore} {
		t.Run(name, func(t *testing.T) {
			runBeside(t, 2, func(b *beside) {
				b.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: kind, Times: 1, Delay: 20 * time.Second})
				time.AfterFunc(time.Second, func() { _, _ = b.Client.KillInstances(b.Ctx, tillKey, 1) })
				rig.Must(b.deploy(till(2, "v2"), kiruna.DeployOptions{KeepCount: true}))
				b.wantEnd("0:v2")
			})
		})
	}
}

func TestDeployOnASlowScheduler(t *testing.T) {
	runBeside(t, 2, func(b *beside) {
		b.Server.Inject(auroratest.Fault{Delay: 2 * time.Second})
		b.Deploy(till(2, "v2"))
		b.wantEnd("0:v2 1:v2")
	})
}

// BenchmarkDeployRequests counts the requests of a deploy on unmarked hosts, up to the start of its update.
func BenchmarkDeployRequests(b *testing.B) {
	for name, job := range map[string]kiruna.Job{"changed": till(10, "v2"), "unchanged": till(10, "v1")} {
		b.Run(name, func(b *testing.B) {
			var reads, writes float64
			for b.Loop() {
				r := rig.New(b)
				first := till(10, "v1")
				first.Update = kiruna.Update{BatchSize: 10, NoWatch: true}
				r.Deploy(first)
				job.Update = first.Update
				reads, writes = 0, 0
				c := r.NewClient(kiruna.WithAttemptHook(func(_ context.Context, a kiruna.Attempt) {
					if strings.HasPrefix(a.Method, "get") || strings.HasPrefix(a.Method, "/") {
						reads++
					} else {
						writes++
					}
				}))
				rig.Must(c.Deploy(r.Ctx, job, kiruna.DeployOptions{Detach: true}))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(reads, "reads")
			b.ReportMetric(writes, "writes")
		})
	}
}

func TestDeployClearsItsLeaseAfterAStartInDoubt(t *testing.T) {
	runBeside(t, 2, func(b *beside) {
		rig.Must(b.Client.StartMaintenance(b.Ctx, b.Active(tillKey)[0].Host))
		time.AfterFunc(time.Second, func() { // once it has the lease
			b.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropBefore, Times: 1, Delay: 10 * time.Second})
		})
		b.Deploy(till(2, "v2"))
		b.wantEnd("0:v2 1:v2")
	})
}

func TestRevertDoesNotBringBackARemovedJob(t *testing.T) {
	runBeside(t, 2, func(b *beside) {
		request := rig.Must(till(2, "v0").UpdateRequest())
		request.Metadata = []*aurora.Metadata{{Key: task.RevertKey, Value: "undone"}}
		rig.Must(b.Client.KillJob(b.Ctx, tillKey))
		_, err := b.Client.DeployRequest(b.Ctx, request, kiruna.DeployOptions{KeepCount: true})
		b.Fails(err, kiruna.ErrNotFound, "no instances")
		b.wantEnd("")
	})
}

// A rerun of the revert would be refused, and so could not clear a lease that a killed run had taken.
func TestRevertTakesNoLeaseOnAJobThatWasPrunedAsItWaited(t *testing.T) {
	runBeside(t, 2, func(b *beside) {
		request := rig.Must(till(2, "v0").UpdateRequest())
		request.Metadata = []*aurora.Metadata{{Key: task.RevertKey, Value: "undone"}}
		rig.Must(b.Client.StartMaintenance(b.Ctx, b.Active(tillKey)[0].Host))
		b.Server.Inject(auroratest.Fault{Method: "getJobUpdateDiff", Delay: 2 * time.Second, Times: 1})
		go func() {
			time.Sleep(time.Second)
			c := b.NewClient()
			l := rig.Must(lease.Of(c).Take(b.Ctx, tillKey, lease.Purpose{Operation: "prune"}, nil))
			rig.Must(c.KillJob(b.Ctx, tillKey))
			l.Release(b.Ctx)
		}()
		_, err := b.Client.DeployRequest(b.Ctx, request, kiruna.DeployOptions{KeepCount: true})
		b.Fails(err, kiruna.ErrNotFound, "no instances")
		b.Equal("leases", b.Server.Count("startJobUpdate"), 1)
	})
}

func TestDeployKeepsTheCountOfAJobWhoseOnlyTaskIsBeingReplaced(t *testing.T) {
	onRig(t, func(r *cluster) {
		rig.Must(r.Client.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{}))
		r.OK(r.Client.ForceTaskState(r.Ctx, r.task(0).ID, aurora.ScheduleStatus_DRAINING))
		r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", HalfWrite: 5 * time.Second, Times: 1})
		rig.Must(r.Client.Deploy(r.Ctx, till(3, "v2"), kiruna.DeployOptions{KeepCount: true}))
		r.Equal("instances", len(r.Active(tillKey)), 1)
	})
}
