package kiruna_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestDeployCreatesThenUpdatesThenChangesNothing(t *testing.T) {
	onRig(t, func(r *rig) {
		_, err := r.c.Deploy(r.ctx, till(2, "v1"), kiruna.DeployOptions{})
		r.ok(err)
		r.wantRunning("0:v1 1:v1")

		var seen []kiruna.Progress
		opts := kiruna.DeployOptions{Message: "release 2", OnProgress: func(p kiruna.Progress) { seen = append(seen, p) }}
		p, err := r.c.Deploy(r.ctx, gatedTill(3, "v2", 1), opts)
		r.ok(err)
		r.wantRunning("0:v2 1:v2 2:v2")
		r.equal("first message", seen[0].Message, "release 2")
		r.equal("last progress", seen[len(seen)-1], p)
		r.equal("updated", p.Updated, 3)

		began, tasks := time.Now(), len(r.srv.Tasks())
		p, err = r.c.Deploy(r.ctx, till(3, "v2"), kiruna.DeployOptions{})
		r.ok(err)
		r.equal("key", p.Key, kiruna.UpdateKey{})
		r.equal("tasks", len(r.srv.Tasks()), tasks)
		r.equal("waited a round", time.Since(began) >= time.Second, false)
	})
}

func TestDeployRefusesBeforeAnyRequest(t *testing.T) {
	for phrase, change := range map[string]func(*kiruna.Job, *kiruna.DeployOptions){
		"not a service": func(j *kiruna.Job, _ *kiruna.DeployOptions) { j.Service = false },
		"cron job":      func(j *kiruna.Job, _ *kiruna.DeployOptions) { j.Service, j.Cron = false, "0 0 * * *" },
		"cpu":           func(j *kiruna.Job, _ *kiruna.DeployOptions) { j.CPU = 0 },
		"limit":         func(j *kiruna.Job, _ *kiruna.DeployOptions) { j.Instances = 1 << 30 },
		"reserved": func(j *kiruna.Job, _ *kiruna.DeployOptions) {
			j.Update.Metadata = []kiruna.KeyValue{{Key: "kiruna.scale", Value: "1"}}
		},
		"detached": func(_ *kiruna.Job, o *kiruna.DeployOptions) { o.Detach, o.Gate = true, new(scriptedGate).ask },
	} {
		onRig(t, func(r *rig) {
			job, opts := till(1, "v1"), kiruna.DeployOptions{}
			change(&job, &opts)
			_, err := r.c.Deploy(r.ctx, job, opts)
			r.fails(err, nil, phrase)
			r.equal("requests", r.srv.Count(), 0)
		})
	}
}

func TestDeployReportsAFailedUpdate(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(2, "v1"))
		p, err := r.c.Deploy(r.ctx, till(2, "CRASH"), kiruna.DeployOptions{})
		r.endedAs(err, aurora.JobUpdateStatus_ROLLED_BACK)
		r.equal("failed", p.Failed, 1)
		r.wantRunning("0:v1 1:v1")
	})
}

// With one batch, the scheduler answers a second start with "unchanged"; with several, with a conflict.
func TestDeployAdoptsItsUpdateAfterGivingUp(t *testing.T) {
	for _, batch := range []int{1, 3} {
		onRig(t, func(r *rig) {
			r.create(till(3, "v1"))
			job := till(3, "v2")
			job.Update.BatchSize = batch
			first, err := r.c.Deploy(r.within(2*time.Second), job, kiruna.DeployOptions{})
			r.fails(err, context.DeadlineExceeded)

			job.Update.Metadata = []kiruna.KeyValue{{Key: "run", Value: "2"}}
			second, err := r.newClient().Deploy(r.ctx, job, kiruna.DeployOptions{})
			r.ok(err)
			r.equal("key", second.Key, first.Key)
			r.equal("starts and aborts", r.srv.Count("startJobUpdate", "abortJobUpdate"), 1)
			r.wantRunning("0:v2 1:v2 2:v2")
		})
	}
}

// A deploy by one release must be adopted by the next.
func TestDeployFingerprintIsFrozen(t *testing.T) {
	onRig(t, func(r *rig) {
		p, err := r.c.Deploy(r.ctx, gatedTill(3, "v1", 1, 2), kiruna.DeployOptions{Detach: true})
		r.ok(err)
		details, err := r.c.GetJobUpdate(r.ctx, p.Key)
		r.ok(err)
		metadata := map[string]string{}
		for _, m := range details.Update.Summary.Metadata {
			metadata[m.Key] = m.Value
		}
		r.equal("fingerprint", metadata["kiruna.deploy"], "234a9fcc68be69dbc9e0e814e1ed76a2")
	})
}

func TestDeployAdoptsAnUpdateThatAPersonPaused(t *testing.T) {
	onRig(t, func(r *rig) {
		p, err := r.c.Deploy(r.ctx, till(2, "v1"), kiruna.DeployOptions{Detach: true})
		r.ok(err)
		r.equal("status", p.Status, aurora.JobUpdateStatus_ROLLING_FORWARD)
		r.ok(r.c.PauseJobUpdate(r.ctx, p.Key, "lunch"))

		gate := new(scriptedGate)
		_, err = r.c.Deploy(r.within(time.Minute), till(2, "v1"), kiruna.DeployOptions{Gate: gate.ask})
		r.fails(err, context.DeadlineExceeded, "lunch")
		r.equal("questions and resumes", len(gate.asked)+r.srv.Count("resumeJobUpdate"), 0)
	})
}

func TestDeployAdoptsARollback(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(2, "v1"))
		p, err := r.c.Deploy(r.ctx, till(2, "v2"), kiruna.DeployOptions{Detach: true})
		r.ok(err)
		time.Sleep(time.Second)
		r.ok(r.c.RollbackJobUpdate(r.ctx, p.Key, ""))

		_, err = r.c.Deploy(r.ctx, till(2, "v2"), kiruna.DeployOptions{})
		r.endedAs(err, aurora.JobUpdateStatus_ROLLED_BACK)
		r.wantRunning("0:v1 1:v1")
	})
}

func TestDeployYieldsToADifferentUpdate(t *testing.T) {
	deploy := func(r *rig, job kiruna.Job) kiruna.UpdateKey {
		p, err := r.c.Deploy(r.ctx, job, kiruna.DeployOptions{Detach: true})
		r.ok(err)
		return p.Key
	}
	for name, start := range map[string]func(*rig) kiruna.UpdateKey{
		"another tool's, to the same end": func(r *rig) kiruna.UpdateKey { return r.start(till(1, "v2")) },
		"another version":                 func(r *rig) kiruna.UpdateKey { return deploy(r, till(1, "v3")) },
		"another count":                   func(r *rig) kiruna.UpdateKey { return deploy(r, till(2, "v2")) },
		"other settings":                  func(r *rig) kiruna.UpdateKey { return deploy(r, gatedTill(1, "v2", 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				key := start(r)
				time.Sleep(time.Second)
				_, err := r.c.Deploy(r.ctx, till(1, "v2"), kiruna.DeployOptions{})
				r.fails(err, kiruna.ErrJobUpdating)
				refusal, _ := errors.AsType[*kiruna.ResponseError](err)
				r.equal("holder", refusal.Update, key)
				r.equal("its status", r.progress(key).Status, aurora.JobUpdateStatus_ROLLING_FORWARD)
			})
		})
	}
}

func TestDeploysThatRaceShareOneUpdate(t *testing.T) {
	onRig(t, func(r *rig) {
		r.srv.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: time.Second})
		keys := make(chan kiruna.UpdateKey, 2)
		for range 2 {
			go func() {
				p, err := r.c.Deploy(r.ctx, till(1, "v1"), kiruna.DeployOptions{})
				if err != nil {
					r.Error(err)
				}
				keys <- p.Key
			}()
		}
		r.equal("keys", <-keys, <-keys)
	})
}

func TestDeploySurvivesALostStart(t *testing.T) {
	onRig(t, func(r *rig) {
		r.srv.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropAfter, Times: 1})
		_, err := r.c.Deploy(r.ctx, till(2, "v1"), kiruna.DeployOptions{})
		r.ok(err)
		r.equal("starts", r.srv.Count("startJobUpdate"), 1)
	})
}

func TestDeployGivesUpOnASchedulerThatIsDown(t *testing.T) {
	onRig(t, func(r *rig) {
		r.srv.StepDown()
		_, err := r.c.Deploy(context.Background(), till(1, "v1"), kiruna.DeployOptions{})
		r.fails(err, kiruna.ErrUnavailable)
	})
}

func TestNoChangeWaitsForPendingInstances(t *testing.T) {
	onRig(t, func(r *rig) {
		_, err := r.c.DrainHosts(r.ctx, "agent-01")
		r.ok(err)
		r.create(till(1, "v1"))

		var told []kiruna.Problem
		p, err := r.c.Deploy(r.within(time.Minute), till(1, "v1"), kiruna.DeployOptions{OnWait: func(p []kiruna.Problem) { told = p }})
		r.fails(err, context.DeadlineExceeded, "instance 0 PENDING", "maintenance")
		r.equal("problems", len(told), 1)
		r.equal("problems", p.Problems, told)

		time.AfterFunc(time.Minute, func() { _, _ = r.c.EndMaintenance(r.ctx, "agent-01") })
		_, err = r.c.Deploy(r.ctx, till(1, "v1"), kiruna.DeployOptions{})
		r.ok(err)
		r.wantRunning("0:v1")
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
}

func TestNoChangeIsNotFooledByACrashLoop(t *testing.T) {
	crash := auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome {
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 3 * time.Second, Message: "out of coins"}
	})
	for _, skew := range []time.Duration{0, -10 * time.Second, -time.Hour, time.Hour} {
		for name, prepare := range map[string]func(*rig, *kiruna.Job){
			"first task":  func(*rig, *kiruna.Job) {},
			"replacement": func(r *rig, _ *kiruna.Job) { r.awaitReplacement(0) },
			"no watch":    func(r *rig, job *kiruna.Job) { r.awaitReplacement(0); job.Update = kiruna.Update{NoWatch: true} },
		} {
			t.Run(fmt.Sprint(name, " ", skew), func(t *testing.T) {
				onRig(t, func(r *rig) {
					job := till(1, "v1")
					r.create(job)
					prepare(r, &job)
					_, err := r.c.Deploy(r.within(2*time.Minute), job, kiruna.DeployOptions{})
					r.fails(err, nil, "out of coins")
					_, isLoop := errors.AsType[*kiruna.CrashLoopError](err)
					r.equal("crash loop", isLoop, true)
				}, crash, auroratest.WithClockSkew(skew))
			})
		}
	}
}

func TestNoChangeWaitsOnlyForYoungTasks(t *testing.T) {
	for _, skew := range []time.Duration{0, -time.Hour, time.Hour} {
		onRig(t, func(r *rig) {
			waited := func() time.Duration {
				began := time.Now()
				p, err := r.c.Deploy(r.ctx, till(2, "v1"), kiruna.DeployOptions{})
				r.ok(err)
				r.equal("progress", p.String(), "no change")
				return time.Since(began).Truncate(5 * time.Second)
			}
			r.create(till(2, "v1"))
			r.equal("wait for a new job", waited(), 5*time.Second)
			time.Sleep(2 * time.Minute)
			r.equal("wait for a quiet job", waited(), time.Duration(0))
		}, auroratest.WithClockSkew(skew))
	}
}

func TestDeploySaysThatANewTaskIsStillStarting(t *testing.T) {
	onRig(t, func(r *rig) {
		var last kiruna.Progress
		_, err := r.c.Deploy(r.within(12*time.Second), till(1, "v1"), kiruna.DeployOptions{OnProgress: func(p kiruna.Progress) { last = p }})
		r.fails(err, context.DeadlineExceeded, "instance 0 STARTING")
		r.equal("problems", len(last.Problems), 1)
	}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: true} }))
}

func TestDeployCutsOnlyToTheInstancesThatExistOrWill(t *testing.T) {
	for count, want := range map[int]string{3: "0:v1 1:v1 2:v2", 6: "0:v1 1:v1 2:v2 3:v2 4:v2 5:v2"} {
		onOldTill(t, func(r *rig) {
			job := till(count, "v2")
			job.Update.Only = []kiruna.InstanceRange{{First: 2, Last: 999_999_999}}
			_, err := r.c.Plan(r.ctx, job)
			r.ok(err)
			_, err = r.c.Deploy(r.ctx, job, kiruna.DeployOptions{})
			r.ok(err)
			r.wantRunning(want)
			cut := []*aurora.Range{{First: 2, Last: int32(max(count, 4) - 1)}}
			diff := r.srv.Calls("getJobUpdateDiff")[0].Args.(*aurora.ReadOnlySchedulerGetJobUpdateDiffArgs)
			r.equal("planned", diff.Request.Settings.UpdateOnlyTheseInstances, cut)
			start := r.srv.Calls("startJobUpdate")[0].Args.(*aurora.AuroraSchedulerManagerStartJobUpdateArgs)
			r.equal("started", start.Request.Settings.UpdateOnlyTheseInstances, cut)

			job.Update.Only[0].First = 6
			_, err = r.c.Deploy(r.ctx, job, kiruna.DeployOptions{})
			r.fails(err, nil, "names none")
			r.equal("starts", r.srv.Count("startJobUpdate"), 1)
		})
	}
}

func TestDeployTakesOneAndThenTheRest(t *testing.T) {
	onOldTill(t, func(r *rig) {
		job := gatedTill(4, "v2", 1, math.MaxInt32)
		r.equal("batches", r.plan(job, kiruna.DeployOptions{}).Batches, [][]int32{{0}, {1, 2, 3}})
		p, err := r.c.Deploy(r.ctx, job, kiruna.DeployOptions{})
		r.ok(err)
		r.equal("batches and instances", []int{p.Batches, p.Updated}, []int{2, 4})
	})
}

// The fingerprints are those that release 1b6c976 gave these jobs.
func TestDeployAdoptsTheUpdateOfAnEarlierRelease(t *testing.T) {
	for _, tt := range []struct {
		update      kiruna.Update
		keepCount   bool
		fingerprint string
	}{
		{kiruna.Update{Only: []kiruna.InstanceRange{{First: 0, Last: 1}, {First: 2, Last: 3}}}, false, "1101406eba2f2ec1afca933959d46c67"},
		{kiruna.Update{Only: []kiruna.InstanceRange{{First: 1, Last: 999_999_999}}}, true, "f6bc0a9357636fc6d667f5539fcd124c"},
		{kiruna.Update{Batches: []int{1, math.MaxInt32 - 1}}, false, "0979dee4380a226471cd4a2212c3f6f9"},
	} {
		onOldTill(t, func(r *rig) {
			job := till(4, "v2")
			job.Update.Metadata = []kiruna.KeyValue{{Key: "kiruna.deploy", Value: tt.fingerprint}}
			key := r.start(job)
			job.Update = tt.update
			p, err := r.c.Deploy(r.ctx, job, kiruna.DeployOptions{KeepCount: tt.keepCount})
			r.ok(err)
			r.equal("key", p.Key, key)
		})
	}
}

// twoSchedulers sends reads of tasks to another scheduler until a time.
type twoSchedulers struct {
	usual, other *auroratest.Server
	until        time.Time
}

func (s twoSchedulers) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	to := s.usual
	if time.Now().Before(s.until) && bytes.Contains(body, []byte("getTasksWithoutConfigs")) {
		to = s.other
	}
	sent, err := http.NewRequestWithContext(req.Context(), req.Method, to.URL+req.URL.Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	sent.Header = req.Header
	return to.Client().Transport.RoundTrip(sent)
}

// A real scheduler reads without a lock, so a poll can miss both a task that ends and its replacement.
func TestNoChangeIsNotFooledByAPollThatMissesAnInstance(t *testing.T) {
	for _, keepCount := range []bool{false, true} {
		onRig(t, func(r *rig) {
			r.create(till(2, "v1"))
			short := newRig(r)
			short.create(till(1, "v1"))

			transport := twoSchedulers{usual: r.srv, other: short.srv, until: time.Now().Add(time.Second / 2)}
			c, err := kiruna.NewClient(kiruna.WithURL(r.srv.URL), kiruna.WithHTTPClient(&http.Client{Transport: transport}))
			r.ok(err)
			defer c.Close()
			_, err = c.Deploy(r.within(time.Minute), till(2, "v1"), kiruna.DeployOptions{KeepCount: keepCount})
			r.fails(err, context.DeadlineExceeded, "instance 1 STARTING")
		}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.Instance == 1} }))
	}
}

func TestNoChangeMindsOnlyItsOwnInstances(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(3, "v1"))
		job := till(3, "v1")
		job.Update.Only = []kiruna.InstanceRange{{First: 0, Last: 1}}
		_, err := r.c.Deploy(r.within(time.Minute), job, kiruna.DeployOptions{})
		r.ok(err)
		_, err = r.c.Deploy(r.within(time.Minute), till(3, "v1"), kiruna.DeployOptions{})
		r.fails(err, context.DeadlineExceeded, "instance 2 STARTING")
	}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.Instance == 2} }))
}

func TestNoChangeNoticesWhatOthersDoMeanwhile(t *testing.T) {
	for phrase, meddle := range map[string]func(*rig){
		"changed or killed":  func(r *rig) { r.kill(0) },
		"JOB_UPDATING_ERROR": func(r *rig) { r.start(till(2, "v2")) },
	} {
		var hung atomic.Bool
		onRig(t, func(r *rig) {
			r.create(till(1, "v1"))
			var meddled bool
			_, err := r.c.Deploy(r.ctx, till(1, "v1"), kiruna.DeployOptions{OnWait: func([]kiruna.Problem) {
				if !meddled {
					meddled = true
					meddle(r)
				}
			}})
			r.fails(err, nil, phrase)
		}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: !hung.Swap(true)} }))
	}
}

// To the scheduler, a task that is being killed is still there and needs no change.
func TestDeployBringsBackInstancesThatAreBeingKilled(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(2, "SLOWKILL"))
		r.kill(1)
		var told []kiruna.Problem
		p, err := r.c.Deploy(r.ctx, till(2, "SLOWKILL"), kiruna.DeployOptions{OnWait: func(p []kiruna.Problem) { told = p }})
		r.ok(err)
		r.equal("waited for", told[0].String(), "instance 1 KILLING")
		r.equal("instances updated", p.Updated, 1)
		r.wantRunning("0:SLOWKILL 1:SLOWKILL")
	})
}

func TestKeepCount(t *testing.T) {
	keep := kiruna.DeployOptions{KeepCount: true}
	t.Run("of an absent job", func(t *testing.T) {
		onRig(t, func(r *rig) {
			first, err := r.c.Deploy(r.within(2*time.Second), till(3, "v1"), keep)
			r.fails(err, context.DeadlineExceeded)
			second, err := r.c.Deploy(r.ctx, till(3, "v1"), keep) // the job now has one instance
			r.ok(err)
			r.equal("key", second.Key, first.Key)
			r.wantRunning("0:v1 1:v1 2:v1")
		})
	})
	t.Run("with a gap and a dying instance", func(t *testing.T) {
		onRig(t, func(r *rig) {
			r.create(till(5, "SLOWKILL"))
			r.kill(1)
			time.Sleep(time.Minute)
			r.kill(3)
			_, err := r.c.Deploy(r.ctx, till(1, "v2"), keep)
			r.ok(err)
			r.wantRunning("0:v2 2:v2 4:v2")
			_, err = r.c.Deploy(r.ctx, till(9, "v2"), keep)
			r.ok(err)
			r.wantRunning("0:v2 2:v2 4:v2")
		})
	})
	t.Run("of a job that grows as the update starts", func(t *testing.T) {
		onRig(t, func(r *rig) {
			r.create(till(2, "v1"))
			r.srv.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: 2 * time.Second, Times: 1})
			time.AfterFunc(time.Second, func() { r.ok(r.c.AddInstances(r.ctx, aurora.InstanceKey{JobKey: &tillKey}, 1)) })
			_, err := r.c.Deploy(r.ctx, till(1, "v2"), keep)
			r.ok(err)
			r.wantRunning("0:v2 1:v2 2:v2")
		})
	})
	t.Run("that someone else deploys over at once", func(t *testing.T) {
		onRig(t, func(r *rig) {
			r.create(till(2, "v1"))
			_, err := r.c.Deploy(r.ctx, till(1, "v2"), kiruna.DeployOptions{KeepCount: true, OnProgress: func(p kiruna.Progress) {
				if p.Ended() {
					r.start(till(2, "v3"))
					time.Sleep(time.Minute)
				}
			}})
			r.ok(err)
			r.wantRunning("0:v3 1:v3")
		})
	})
	t.Run("with ranges", func(t *testing.T) {
		onRig(t, func(r *rig) {
			r.create(till(3, "v1"))
			job := till(9, "v2")
			job.Update.Only = []kiruna.InstanceRange{{First: 5, Last: 8}}
			_, err := r.c.Deploy(r.ctx, job, keep)
			r.fails(err, nil, "names none")
			job.Update.Only[0].First = 2
			_, err = r.c.Deploy(r.ctx, job, keep)
			r.ok(err)
			r.wantRunning("0:v1 1:v1 2:v2")
		})
	})
}
