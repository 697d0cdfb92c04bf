package status_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/status"
)

const failed = aurora.ScheduleStatus_FAILED

// onEachClock runs a test with the scheduler's clock, or a proxy's, away from this machine's.
func onEachClock(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	for name, clock := range map[string]auroratest.Option{
		"same": auroratest.WithClockSkew(0), "ahead": auroratest.WithClockSkew(72 * time.Hour), "behind": auroratest.WithClockSkew(-72 * time.Hour),
		"proxy ahead": auroratest.WithDateSkew(5 * time.Second), "proxy behind": auroratest.WithDateSkew(-5 * time.Second),
	} {
		t.Run(name, func(t *testing.T) { onCluster(t, test, append(opts, clock)...) })
	}
}

// breakEverything breaks a cluster in each way, beside a job that is well.
func (r *cluster) breakEverything() {
	r.create(service("well", 3))
	r.create(service("crashes", 2))
	r.create(service("hangs", 1))
	pinned := service("pinned", 2)
	pinned.Constraints = []kiruna.Constraint{{Name: "host", Values: []string{"nowhere"}}}
	r.create(pinned)
	lingers, flaps, cutOff := r.create(service("lingers", 2)), r.create(service("flaps", 4)), service("cut-off", 1)
	cutOff.Partition = &kiruna.PartitionPolicy{}
	r.create(cutOff)

	gated, pulsed := r.create(service("gated", 2)), r.create(service("pulsed", 2))
	gated.Update.AutoPause, pulsed.Update.Pulse = true, time.Minute
	r.update(gated, "v2")
	r.update(pulsed, "v2")
	r.update(r.create(service("bad", 2)), "CRASH")
	r.OK(r.Client.PauseJobUpdate(r.Ctx, r.update(r.create(service("paused", 2)), "v2"), "lunch"))

	time.Sleep(10 * time.Minute)
	r.crash(flaps, 3, failed, 3)
	rig.Must(r.Client.KillInstances(r.Ctx, lingers.Key(), 1))
	r.OK(r.Server.ReportTask(r.running(cutOff, 0), aurora.ScheduleStatus_PARTITIONED, ""))
	rig.Must(r.Client.StartMaintenance(r.Ctx, "agent-02", "agent-01"))
	time.Sleep(3 * time.Minute)
}

func TestEachTroubleIsNamedAndNothingElse(t *testing.T) {
	onEachClock(t, func(r *cluster) {
		r.breakEverything()
		report := r.expect(everything,
			"crashing crashes 0-1", "crashing flaps 3", "waiting pinned 0-1", "stuck_starting hangs 0", "partitioned cut-off 0",
			"stuck_stopping lingers 1", "update_failed bad", "update_starved pulsed", "update_held gated", "update_held paused",
			"maintenance [agent-01 agent-02]")
		for i, want := range []string{
			`shop/prod/crashes: instances 0-1 crashed 14 times in the last 1\dm, last as FAILED: out of memory`,
			`shop/prod/flaps: instance 3 crashed 3 times in the last [34]m, last as FAILED: it broke`,
			`shop/prod/pinned: instances 0-1 PENDING for 1[34]m: Constraint not satisfied: host`,
			`shop/prod/hangs: instance 0 stuck in STARTING for 1[34]m on agent-\d+: not started, or not past the health check`,
			`shop/prod/cut-off: instance 0 stuck in PARTITIONED for [23]m on agent-\d+`,
			`shop/prod/lingers: instance 1 stuck in KILLING for [23]m on agent-\d+`,
			`shop/prod/bad: update by UNSECURE ended as ROLLED_BACK 1[34]m ago`,
			`shop/prod/pulsed: update by UNSECURE has waited 1[34]m for a pulse`,
			`shop/prod/gated: update by UNSECURE paused itself 1[34]m ago, and awaits a gate, a canary or a person: batch 1 of 2 is done`,
			`shop/prod/paused: update paused by UNSECURE 1[34]m ago: lunch`,
			`in maintenance, SCHEDULED: agent-01, agent-02`,
		} {
			if got := report.Findings[i].String(); !regexp.MustCompile("^" + want + "$").MatchString(got) {
				r.Errorf("got  %s\nwant %s", got, want)
			}
		}
	})
}

func TestCrashLoopIsCaughtWhileRunningAndForgottenLater(t *testing.T) {
	// The active tasks of a small job are read, and the ended ones of a large one.
	for _, size := range []int{1, 20} {
		for _, how := range []aurora.ScheduleStatus{failed, aurora.ScheduleStatus_LOST, aurora.ScheduleStatus_FINISHED} {
			t.Run(fmt.Sprint(size, how), func(t *testing.T) {
				onEachClock(t, func(r *cluster) {
					job := r.create(service("till", size))
					r.crash(job, 0, how, 2)
					r.expect(everything)
					r.crash(job, 0, how, 1)
					r.expect(everything, "crashing till 0")
					time.Sleep(4 * time.Minute)
					r.expect(everything, "crashing till 0")
					r.expect(status.Options{MinHealthy: time.Minute})
					time.Sleep(3 * time.Minute)
					r.expect(everything)
					r.crash(job, 0, how, 1) // after a long run, which ends the row
					r.expect(everything)
				})
			})
		}
	}
}

func TestCrashLoopIsCaughtAtEveryMoment(t *testing.T) {
	onCluster(t, func(r *cluster) {
		r.create(service("till", 1))
		time.Sleep(5 * time.Minute)
		for range 200 {
			r.expect(everything, "crashing till 0")
			time.Sleep(7 * time.Second)
		}
	}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome {
		return auroratest.Outcome{Exit: failed, After: 40 * time.Second}
	}))
}

func TestOldFailuresAreNotReadInFull(t *testing.T) {
	onCluster(t, func(r *cluster) {
		small, large := r.create(service("small", 1)), r.create(service("large", 20))
		r.crash(small, 0, failed, 5)
		r.crash(large, 0, failed, 5)
		time.Sleep(30 * time.Hour)
		r.Server.ResetCalls()
		r.expect(everything)
		for _, call := range r.Server.Calls("getTasksWithoutConfigs") {
			if query := call.Args.(*aurora.ReadOnlySchedulerGetTasksWithoutConfigsArgs).Query; len(query.Statuses) == 0 {
				r.Errorf("read all of %v", query.JobKeys)
			}
		}
	})
}

func TestCrashesThatAreDealtWith(t *testing.T) {
	onCluster(t, func(r *cluster) {
		deployed, killed, restarted := r.create(service("deployed", 1)), r.create(service("killed", 1)), r.create(service("restarted", 1))
		for _, job := range []kiruna.Job{deployed, killed, restarted} {
			r.crash(job, 0, failed, 3)
		}
		r.update(deployed, "v2")
		rig.Must(r.Client.KillJob(r.Ctx, killed.Key()))
		r.OK(r.Client.RestartShards(r.Ctx, restarted.Key(), 0))
		time.Sleep(time.Second)
		r.expect(everything)
	})
}

func TestNormalWorkNeedsNoAttention(t *testing.T) {
	onEachClock(t, func(r *cluster) {
		job, once := r.create(service("till", 4)), service("once", 3)
		once.Service, once.Processes[0].Command = false, "FINISH"
		r.create(once)
		job.Processes[0].Command, job.Update.AutoPause, job.Update.Pulse = "v2", true, time.Minute
		done := make(chan error, 1)
		go func() {
			_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Gate: func(context.Context, kiruna.Progress) (kiruna.Decision, error) {
				time.Sleep(20 * time.Second)
				return kiruna.Continue, nil
			}})
			done <- err
		}()
		var updates, notRunning int
		for ; len(done) == 0; time.Sleep(3 * time.Second) {
			report := r.expect(everything)
			updates, notRunning = updates+report.Updates, notRunning+report.NotRunning
		}
		r.OK(<-done)
		if report := r.expect(everything); updates == 0 || notRunning == 0 || report.Jobs != 1 || report.Tasks != 4 || report.Updates != 0 {
			r.Errorf("saw %d updates and %d tasks on their way, and at last %+v", updates, notRunning, report)
		}
	}, auroratest.WithOfferFilter(5*time.Second), auroratest.WithTimings(auroratest.Timings{Start: 40 * time.Second, Kill: 30 * time.Second}))
}

func TestFailedUpdateIsReportedUntilMendedOrOld(t *testing.T) {
	onEachClock(t, func(r *cluster) {
		mended, left, aborted := r.create(service("mended", 1)), r.create(service("left", 1)), r.create(service("aborted", 2))
		r.update(mended, "CRASH")
		r.update(left, "CRASH")
		r.OK(r.Client.AbortJobUpdate(r.Ctx, r.update(aborted, "v2"), ""))
		time.Sleep(time.Hour)
		r.expect(everything, "update_failed aborted", "update_failed left", "update_failed mended")

		r.update(mended, "v3")
		r.expect(everything, "update_failed aborted", "update_failed left")

		// A scale-up mends nothing, and one that is aborted is no failure.
		scaleUp := func(job kiruna.Job) kiruna.UpdateKey {
			job.Instances++
			request := rig.Must(job.UpdateRequest())
			request.Metadata = []*aurora.Metadata{{Key: task.ScaleKey, Value: "2"}}
			return rig.Must(r.Client.StartJobUpdate(r.Ctx, request, ""))
		}
		scaleUp(left)
		r.OK(r.Client.AbortJobUpdate(r.Ctx, scaleUp(r.create(service("scaled", 1))), ""))
		time.Sleep(time.Hour)
		r.expect(everything, "update_failed aborted", "update_failed left")
		time.Sleep(23 * time.Hour)
		r.expect(everything)
	})
}

func TestFailedUpdateIsFoundBehindManyOthers(t *testing.T) {
	onCluster(t, func(r *cluster) {
		r.update(r.create(service("bad", 1)), "CRASH")
		time.Sleep(time.Minute)
		for i := range 510 {
			r.update(service(fmt.Sprint("job", i), 1), "v1")
		}
		time.Sleep(time.Minute)
		r.expect(everything, "update_failed bad")
	})
}

func TestScope(t *testing.T) {
	onCluster(t, func(r *cluster) {
		for _, key := range []aurora.JobKey{{Role: "shop", Environment: "prod"}, {Role: "shop", Environment: "devel"}, {Role: "bank", Environment: "prod"}} {
			for _, name := range []string{"crashes", "hangs", "paused"} {
				job := service(name, 1)
				job.Role, job.Environment = key.Role, key.Environment
				if r.create(job); name == "paused" {
					r.OK(r.Client.PauseJobUpdate(r.Ctx, r.update(job, "v2"), ""))
				}
			}
		}
		rig.Must(r.Client.StartMaintenance(r.Ctx, "agent-01"))
		time.Sleep(10 * time.Minute)

		scope := func(role, environment, name string) status.Options {
			return status.Options{Scope: aurora.JobKey{Role: role, Environment: environment, Name: name}}
		}
		const crashes, hangs, paused = "crashing crashes 0", "stuck_starting hangs 0", "update_held paused"
		r.expect(scope("shop", "", ""), crashes, crashes, hangs, hangs, paused, paused)
		for _, f := range r.expect(scope("shop", "devel", ""), crashes, hangs, paused).Findings {
			if f.Job.Role != "shop" || f.Job.Environment != "devel" {
				r.Errorf("out of scope: %s", f)
			}
		}
		r.expect(scope("bank", "prod", "hangs"), hangs)

		for _, opts := range []status.Options{scope("shpo", "", ""), scope("bank", "devel", "")} {
			if report, err := status.Read(r.Ctx, r.Client, opts); !errors.Is(err, kiruna.ErrNotFound) || report.Healthy {
				r.Errorf("%v: %+v, %v", opts.Scope, report, err)
			}
		}
		r.Server.ResetCalls()
		for _, opts := range []status.Options{scope("", "prod", ""), scope(" ", "", ""), scope("shop", "", "hangs"), {MinHealthy: -1}} {
			if report, err := status.Read(r.Ctx, r.Client, opts); err == nil || report.Healthy || r.Server.Count() > 0 {
				r.Errorf("%+v: %+v, %v", opts, report, err)
			}
		}
	})
}

// failingAt refuses the nth request, and no other.
type failingAt struct {
	http.RoundTripper
	n int
}

func (f *failingAt) RoundTrip(req *http.Request) (*http.Response, error) {
	if f.n--; f.n == 0 {
		return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody, Request: req}, nil
	}
	return f.RoundTripper.RoundTrip(req)
}

func TestNoFailedReadIsOverlooked(t *testing.T) {
	for name, broken := range map[string]bool{"well": false, "broken": true} {
		t.Run(name, func(t *testing.T) {
			onCluster(t, func(r *cluster) {
				if r.create(service("till", 1)); broken {
					r.breakEverything()
				}
				for n := 1; ; n++ {
					transport := &failingAt{r.Server.Client().Transport, n}
					report, err := status.Read(r.Ctx, r.NewClient(kiruna.WithHTTPClient(&http.Client{Transport: transport})), everything)
					if transport.n > 0 { // there are fewer requests than n
						if r.OK(err); n < 6 {
							r.Errorf("only %d requests", n-1)
						}
						return
					}
					if err == nil || report.Healthy {
						r.Errorf("request %d failed: Healthy is %v, error %v", n, report.Healthy, err)
					} else if broken && strings.Contains(err.Error(), "maintenance") && len(report.Findings) != 10 {
						r.Errorf("the other findings were lost: %v", report.Findings)
					}
				}
			})
		})
	}
}

func TestWithoutTheSchedulersTimeDoubtIsReported(t *testing.T) {
	onCluster(t, func(r *cluster) {
		r.create(service("till", 1))
		time.Sleep(time.Hour)
		r.expect(everything)
		r.create(service("hangs", 1))
		time.Sleep(time.Hour)
		r.expect(everything, "stuck_starting hangs 0")
	}, auroratest.WithoutDate())
}

func TestWhoPausedIsNotWhoStarted(t *testing.T) {
	onCluster(t, func(r *cluster) {
		login := func(user string) *kiruna.Client {
			return r.NewClient(kiruna.WithHTTPClient(r.Server.Client()), kiruna.WithBasicAuth(user, "secret"))
		}
		nobody := r.Client
		r.Client = login("ann")
		key := r.update(r.create(service("till", 3)), "v2")
		r.OK(login("bob").PauseJobUpdate(r.Ctx, key, "wait\x1b[31m"))
		r.Client = nobody
		if f := r.expect(everything, "update_held till").Findings[0]; f.Update != key || !strings.HasSuffix(f.String(), `paused by bob 0s ago: wait\x1b[31m`) {
			r.Errorf("got %s for %s", f, f.Update)
		}
	}, auroratest.WithLogin("ann", "secret"), auroratest.WithLogin("bob", "secret"))
}

func TestTimeIsTheSchedulers(t *testing.T) {
	const skew = 72 * time.Hour
	onCluster(t, func(r *cluster) {
		r.create(service("hangs", 1))
		time.Sleep(time.Hour)
		report := r.expect(everything, "stuck_starting hangs 0")
		if age := report.Findings[0].Age; !report.Time.Equal(time.Now().Add(skew)) || age.Round(time.Second) != time.Hour {
			r.Errorf("the time is %v, and the age %v", report.Time, age)
		}
	}, auroratest.WithClockSkew(skew))
}

func TestMinHealthyIsNeverUnderTenSeconds(t *testing.T) {
	onCluster(t, func(r *cluster) {
		r.crash(r.create(service("flaps", 1)), 0, failed, 3)
		time.Sleep(3 * time.Second)
		r.update(service("other", 1), "v2") // its time proves that the task has run for over a second
		r.expect(status.Options{MinHealthy: time.Second}, "crashing flaps 0")
	})
}

func TestFailedUpdateOfAKilledJobNeedsNoAttention(t *testing.T) {
	onEachClock(t, func(r *cluster) {
		aborted, rolledBack := r.create(service("aborted", 2)), r.create(service("rolled-back", 1))
		r.OK(r.Client.AbortJobUpdate(r.Ctx, r.update(aborted, "v2"), ""))
		r.update(rolledBack, "CRASH")
		r.update(service("first", 1), "CRASH")
		time.Sleep(time.Hour)
		r.expect(everything, "update_failed aborted", "update_failed first", "update_failed rolled-back")

		rig.Must(r.Client.KillJob(r.Ctx, aborted.Key()))
		rig.Must(r.Client.KillJob(r.Ctx, rolledBack.Key()))
		time.Sleep(time.Minute)
		r.expect(everything, "update_failed first")
	})
}

func TestLeaseIsAFindingOnlyWhenDeadWithASpare(t *testing.T) {
	onCluster(t, func(r *cluster) {
		surged, restarted := r.create(service("surged", 1)).Key(), r.create(service("restarted", 1)).Key()
		c, kill := r.NewProcess()
		surge := lease.Purpose{Operation: "drain", Hosts: []string{"agent-01"}, Spare: new(int32(1))}
		rig.Must(lease.Of(c).Take(r.Ctx, surged, surge, nil))
		rig.Must(lease.Of(c).Take(r.Ctx, restarted, lease.Purpose{Operation: "restart"}, nil))
		time.Sleep(time.Hour)
		r.Equal("active updates", r.expect(everything).Updates, 0)
		job := rig.Must(status.ReadJob(r.Ctx, r.Client, restarted))
		r.Equal("the holder", []any{job.Lease.Operation, job.Lease.Dead, job.Update == nil}, []any{"restart", false, true})

		kill()
		time.Sleep(3 * time.Minute)
		r.Says(r.expect(everything, "spare_left surged 1").Findings[0].String(), "spare of a drain of agent-01")
		r.Equal("dead", rig.Must(status.ReadJob(r.Ctx, r.Client, restarted)).Lease.Dead, true)
	})
}
