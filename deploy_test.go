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
	onRig(t, func(r *cluster) {
		_, err := r.Client.Deploy(r.Ctx, till(2, "v1"), kiruna.DeployOptions{})
		r.OK(err)
		r.wantRunning("0:v1 1:v1")

		var seen []kiruna.Progress
		opts := kiruna.DeployOptions{Message: "release 2", OnProgress: func(p kiruna.Progress) { seen = append(seen, p) }}
		p, err := r.Client.Deploy(r.Ctx, gatedTill(3, "v2", 1), opts)
		r.OK(err)
		r.wantRunning("0:v2 1:v2 2:v2")
		r.Equal("first message", seen[0].Message, "release 2")
		r.Equal("last progress", seen[len(seen)-1], p)
		r.Equal("updated", p.Updated, 3)

		began, tasks := time.Now(), len(r.Server.Tasks())
		p, err = r.Client.Deploy(r.Ctx, till(3, "v2"), kiruna.DeployOptions{})
		r.OK(err)
		r.Equal("key", p.Key, kiruna.UpdateKey{})
		r.Equal("tasks", len(r.Server.Tasks()), tasks)
		r.Equal("waited a round", time.Since(began) >= time.Second, false)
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
		onRig(t, func(r *cluster) {
			job, opts := till(1, "v1"), kiruna.DeployOptions{}
			change(&job, &opts)
			_, err := r.Client.Deploy(r.Ctx, job, opts)
			r.Fails(err, nil, phrase)
			r.Equal("requests", r.Server.Count(), 0)
		})
	}
}

func TestDeployReportsAFailedUpdate(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(2, "v1"))
		p, err := r.Client.Deploy(r.Ctx, till(2, "CRASH"), kiruna.DeployOptions{})
		r.endedAs(err, aurora.JobUpdateStatus_ROLLED_BACK)
		r.Equal("failed", p.Failed, 1)
		r.wantRunning("0:v1 1:v1")
	})
}

// With one batch, the scheduler answers a second start with "unchanged"; with several, with a conflict.
func TestDeployAdoptsItsUpdateAfterGivingUp(t *testing.T) {
	for _, batch := range []int{1, 3} {
		onRig(t, func(r *cluster) {
			r.Create(till(3, "v1"))
			job := till(3, "v2")
			job.Update.BatchSize = batch
			first, err := r.Client.Deploy(r.Within(2*time.Second), job, kiruna.DeployOptions{})
			r.Fails(err, context.DeadlineExceeded)

			job.Update.Metadata = []kiruna.KeyValue{{Key: "run", Value: "2"}}
			second, err := r.NewClient().Deploy(r.Ctx, job, kiruna.DeployOptions{})
			r.OK(err)
			r.Equal("key", second.Key, first.Key)
			r.Equal("starts and aborts", r.Server.Count("startJobUpdate", "abortJobUpdate"), 1)
			r.wantRunning("0:v2 1:v2 2:v2")
		})
	}
}

// A deploy by one release must be adopted by the next.
func TestDeployFingerprintIsFrozen(t *testing.T) {
	onRig(t, func(r *cluster) {
		p, err := r.Client.Deploy(r.Ctx, gatedTill(3, "v1", 1, 2), kiruna.DeployOptions{Detach: true})
		r.OK(err)
		details, err := r.Client.GetJobUpdate(r.Ctx, p.Key)
		r.OK(err)
		metadata := map[string]string{}
		for _, m := range details.Update.Summary.Metadata {
			metadata[m.Key] = m.Value
		}
		r.Equal("fingerprint", metadata["kiruna.deploy"], "234a9fcc68be69dbc9e0e814e1ed76a2")
	})
}

func TestDeployAdoptsAnUpdateThatAPersonPaused(t *testing.T) {
	onRig(t, func(r *cluster) {
		p, err := r.Client.Deploy(r.Ctx, till(2, "v1"), kiruna.DeployOptions{Detach: true})
		r.OK(err)
		r.Equal("status", p.Status, aurora.JobUpdateStatus_ROLLING_FORWARD)
		r.OK(r.Client.PauseJobUpdate(r.Ctx, p.Key, "lunch"))

		gate := new(scriptedGate)
		_, err = r.Client.Deploy(r.Within(time.Minute), till(2, "v1"), kiruna.DeployOptions{Gate: gate.ask})
		r.Fails(err, context.DeadlineExceeded, "lunch")
		r.Equal("questions and resumes", len(gate.asked)+r.Server.Count("resumeJobUpdate"), 0)
	})
}

func TestDeployAdoptsARollback(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(2, "v1"))
		p, err := r.Client.Deploy(r.Ctx, till(2, "v2"), kiruna.DeployOptions{Detach: true})
		r.OK(err)
		time.Sleep(time.Second)
		r.OK(r.Client.RollbackJobUpdate(r.Ctx, p.Key, ""))

		_, err = r.Client.Deploy(r.Ctx, till(2, "v2"), kiruna.DeployOptions{})
		r.endedAs(err, aurora.JobUpdateStatus_ROLLED_BACK)
		r.wantRunning("0:v1 1:v1")
	})
}

func TestDeployYieldsToADifferentUpdate(t *testing.T) {
	deploy := func(r *cluster, job kiruna.Job) kiruna.UpdateKey {
		p, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{Detach: true})
		r.OK(err)
		return p.Key
	}
	for name, start := range map[string]func(*cluster) kiruna.UpdateKey{
		"another tool's, to the same end": func(r *cluster) kiruna.UpdateKey { return r.StartUpdate(till(1, "v2")) },
		"another version":                 func(r *cluster) kiruna.UpdateKey { return deploy(r, till(1, "v3")) },
		"another count":                   func(r *cluster) kiruna.UpdateKey { return deploy(r, till(2, "v2")) },
		"other settings":                  func(r *cluster) kiruna.UpdateKey { return deploy(r, gatedTill(1, "v2", 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				key := start(r)
				time.Sleep(time.Second)
				_, err := r.Client.Deploy(r.Ctx, till(1, "v2"), kiruna.DeployOptions{})
				r.Fails(err, kiruna.ErrJobUpdating)
				refusal, _ := errors.AsType[*kiruna.ResponseError](err)
				r.Equal("holder", refusal.Update, key)
				r.Equal("its status", r.progress(key).Status, aurora.JobUpdateStatus_ROLLING_FORWARD)
			})
		})
	}
}

func TestDeploysThatRaceShareOneUpdate(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: time.Second})
		keys := make(chan kiruna.UpdateKey, 2)
		for range 2 {
			go func() {
				p, err := r.Client.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{})
				if err != nil {
					r.Error(err)
				}
				keys <- p.Key
			}()
		}
		r.Equal("keys", <-keys, <-keys)
	})
}

func TestDeploySurvivesALostStart(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.DropAfter, Times: 1})
		_, err := r.Client.Deploy(r.Ctx, till(2, "v1"), kiruna.DeployOptions{})
		r.OK(err)
		r.Equal("starts", r.Server.Count("startJobUpdate"), 1)
	})
}

func TestDeployGivesUpOnASchedulerThatIsDown(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.StepDown()
		_, err := r.Client.Deploy(context.Background(), till(1, "v1"), kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrUnavailable)
	})
}

func TestNoChangeWaitsForPendingInstances(t *testing.T) {
	onRig(t, func(r *cluster) {
		_, err := r.Client.DrainHosts(r.Ctx, "agent-01")
		r.OK(err)
		r.Create(till(1, "v1"))

		var told []kiruna.Problem
		p, err := r.Client.Deploy(r.Within(time.Minute), till(1, "v1"), kiruna.DeployOptions{OnWait: func(p []kiruna.Problem) { told = p }})
		r.Fails(err, context.DeadlineExceeded, "instance 0 PENDING", "maintenance")
		r.Equal("problems", len(told), 1)
		r.Equal("problems", p.Problems, told)

		time.AfterFunc(time.Minute, func() { _, _ = r.Client.EndMaintenance(r.Ctx, "agent-01") })
		_, err = r.Client.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{})
		r.OK(err)
		r.wantRunning("0:v1")
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
}

func TestNoChangeIsNotFooledByACrashLoop(t *testing.T) {
	crash := auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome {
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 3 * time.Second, Message: "out of coins"}
	})
	for _, skew := range []time.Duration{0, -10 * time.Second, -time.Hour, time.Hour} {
		for name, prepare := range map[string]func(*cluster, *kiruna.Job){
			"first task":  func(*cluster, *kiruna.Job) {},
			"replacement": func(r *cluster, _ *kiruna.Job) { r.awaitReplacement(0) },
			"no watch":    func(r *cluster, job *kiruna.Job) { r.awaitReplacement(0); job.Update = kiruna.Update{NoWatch: true} },
		} {
			t.Run(fmt.Sprint(name, " ", skew), func(t *testing.T) {
				onRig(t, func(r *cluster) {
					job := till(1, "v1")
					r.Create(job)
					prepare(r, &job)
					_, err := r.Client.Deploy(r.Within(2*time.Minute), job, kiruna.DeployOptions{})
					r.Fails(err, nil, "out of coins")
					_, isLoop := errors.AsType[*kiruna.CrashLoopError](err)
					r.Equal("crash loop", isLoop, true)
				}, crash, auroratest.WithClockSkew(skew))
			})
		}
	}
}

func TestNoChangeWaitsOnlyForYoungTasks(t *testing.T) {
	for _, skew := range []time.Duration{0, -time.Hour, time.Hour} {
		onRig(t, func(r *cluster) {
			waited := func() time.Duration {
				began := time.Now()
				p, err := r.Client.Deploy(r.Ctx, till(2, "v1"), kiruna.DeployOptions{})
				r.OK(err)
				r.Equal("progress", p.String(), "no change")
				return time.Since(began).Truncate(5 * time.Second)
			}
			r.Create(till(2, "v1"))
			r.Equal("wait for a new job", waited(), 5*time.Second)
			time.Sleep(2 * time.Minute)
			r.Equal("wait for a quiet job", waited(), time.Duration(0))
		}, auroratest.WithClockSkew(skew))
	}
}

func TestDeploySaysThatANewTaskIsStillStarting(t *testing.T) {
	onRig(t, func(r *cluster) {
		var last kiruna.Progress
		_, err := r.Client.Deploy(r.Within(12*time.Second), till(1, "v1"), kiruna.DeployOptions{OnProgress: func(p kiruna.Progress) { last = p }})
		r.Fails(err, context.DeadlineExceeded, "instance 0 STARTING")
		r.Equal("problems", len(last.Problems), 1)
	}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: true} }))
}

func TestDeployCutsOnlyToTheInstancesThatExistOrWill(t *testing.T) {
	for count, want := range map[int]string{3: "0:v1 1:v1 2:v2", 6: "0:v1 1:v1 2:v2 3:v2 4:v2 5:v2"} {
		onOldTill(t, func(r *cluster) {
			job := till(count, "v2")
			job.Update.Only = []kiruna.InstanceRange{{First: 2, Last: 999_999_999}}
			_, err := r.Client.Plan(r.Ctx, job)
			r.OK(err)
			_, err = r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
			r.OK(err)
			r.wantRunning(want)
			cut := []*aurora.Range{{First: 2, Last: int32(max(count, 4) - 1)}}
			diff := r.Server.Calls("getJobUpdateDiff")[0].Args.(*aurora.ReadOnlySchedulerGetJobUpdateDiffArgs)
			r.Equal("planned", diff.Request.Settings.UpdateOnlyTheseInstances, cut)
			start := r.Server.Calls("startJobUpdate")[0].Args.(*aurora.AuroraSchedulerManagerStartJobUpdateArgs)
			r.Equal("started", start.Request.Settings.UpdateOnlyTheseInstances, cut)

			job.Update.Only[0].First = 6
			_, err = r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
			r.Fails(err, nil, "names none")
			r.Equal("starts", r.Server.Count("startJobUpdate"), 1)
		})
	}
}

func TestDeployTakesOneAndThenTheRest(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		job := gatedTill(4, "v2", 1, math.MaxInt32)
		r.Equal("batches", r.plan(job, kiruna.DeployOptions{}).Batches, [][]int32{{0}, {1, 2, 3}})
		p, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
		r.OK(err)
		r.Equal("batches and instances", []int{p.Batches, p.Updated}, []int{2, 4})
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
		onOldTill(t, func(r *cluster) {
			job := till(4, "v2")
			job.Update.Metadata = []kiruna.KeyValue{{Key: "kiruna.deploy", Value: tt.fingerprint}}
			key := r.StartUpdate(job)
			job.Update = tt.update
			p, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{KeepCount: tt.keepCount})
			r.OK(err)
			r.Equal("key", p.Key, key)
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
		onRig(t, func(r *cluster) {
			r.Create(till(2, "v1"))
			short := newRig(r)
			short.Create(till(1, "v1"))

			transport := twoSchedulers{usual: r.Server, other: short.Server, until: time.Now().Add(time.Second / 2)}
			c, err := kiruna.NewClient(kiruna.WithURL(r.Server.URL), kiruna.WithHTTPClient(&http.Client{Transport: transport}))
			r.OK(err)
			defer c.Close()
			_, err = c.Deploy(r.Within(time.Minute), till(2, "v1"), kiruna.DeployOptions{KeepCount: keepCount})
			r.Fails(err, context.DeadlineExceeded, "instance 1 STARTING")
		}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.Instance == 1} }))
	}
}

func TestNoChangeMindsOnlyItsOwnInstances(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(3, "v1"))
		job := till(3, "v1")
		job.Update.Only = []kiruna.InstanceRange{{First: 0, Last: 1}}
		_, err := r.Client.Deploy(r.Within(time.Minute), job, kiruna.DeployOptions{})
		r.OK(err)
		_, err = r.Client.Deploy(r.Within(time.Minute), till(3, "v1"), kiruna.DeployOptions{})
		r.Fails(err, context.DeadlineExceeded, "instance 2 STARTING")
	}, auroratest.WithOutcomes(func(t auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: t.Instance == 2} }))
}

func TestNoChangeNoticesWhatOthersDoMeanwhile(t *testing.T) {
	for phrase, meddle := range map[string]func(*cluster){
		"changed or killed":  func(r *cluster) { r.kill(0) },
		"JOB_UPDATING_ERROR": func(r *cluster) { r.StartUpdate(till(2, "v2")) },
	} {
		var hung atomic.Bool
		onRig(t, func(r *cluster) {
			r.Create(till(1, "v1"))
			var meddled bool
			_, err := r.Client.Deploy(r.Ctx, till(1, "v1"), kiruna.DeployOptions{OnWait: func([]kiruna.Problem) {
				if !meddled {
					meddled = true
					meddle(r)
				}
			}})
			r.Fails(err, nil, phrase)
		}, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome { return auroratest.Outcome{Hang: !hung.Swap(true)} }))
	}
}

// To the scheduler, a task that is being killed is still there and needs no change.
func TestDeployBringsBackInstancesThatAreBeingKilled(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Create(till(2, "SLOWKILL"))
		r.kill(1)
		var told []kiruna.Problem
		p, err := r.Client.Deploy(r.Ctx, till(2, "SLOWKILL"), kiruna.DeployOptions{OnWait: func(p []kiruna.Problem) { told = p }})
		r.OK(err)
		r.Equal("waited for", told[0].String(), "instance 1 KILLING")
		r.Equal("instances updated", p.Updated, 1)
		r.wantRunning("0:SLOWKILL 1:SLOWKILL")
	})
}

func TestKeepCount(t *testing.T) {
	keep := kiruna.DeployOptions{KeepCount: true}
	t.Run("of an absent job", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			first, err := r.Client.Deploy(r.Within(2*time.Second), till(3, "v1"), keep)
			r.Fails(err, context.DeadlineExceeded)
			second, err := r.Client.Deploy(r.Ctx, till(3, "v1"), keep) // the job now has one instance
			r.OK(err)
			r.Equal("key", second.Key, first.Key)
			r.wantRunning("0:v1 1:v1 2:v1")
		})
	})
	t.Run("with a gap and a dying instance", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			r.Create(till(5, "SLOWKILL"))
			r.kill(1)
			time.Sleep(time.Minute)
			r.kill(3)
			_, err := r.Client.Deploy(r.Ctx, till(1, "v2"), keep)
			r.OK(err)
			r.wantRunning("0:v2 2:v2 4:v2")
			_, err = r.Client.Deploy(r.Ctx, till(9, "v2"), keep)
			r.OK(err)
			r.wantRunning("0:v2 2:v2 4:v2")
		})
	})
	t.Run("of a job that grows as the update starts", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			r.Create(till(2, "v1"))
			r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: 2 * time.Second, Times: 1})
			time.AfterFunc(time.Second, func() { r.OK(r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: &tillKey}, 1)) })
			_, err := r.Client.Deploy(r.Ctx, till(1, "v2"), keep)
			r.OK(err)
			r.wantRunning("0:v2 1:v2 2:v2")
		})
	})
	t.Run("that someone else deploys over at once", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			r.Create(till(2, "v1"))
			_, err := r.Client.Deploy(r.Ctx, till(1, "v2"), kiruna.DeployOptions{KeepCount: true, OnProgress: func(p kiruna.Progress) {
				if p.Ended() {
					r.StartUpdate(till(2, "v3"))
					time.Sleep(time.Minute)
				}
			}})
			r.OK(err)
			r.wantRunning("0:v3 1:v3")
		})
	})
	t.Run("with ranges", func(t *testing.T) {
		onRig(t, func(r *cluster) {
			r.Create(till(3, "v1"))
			job := till(9, "v2")
			job.Update.Only = []kiruna.InstanceRange{{First: 5, Last: 8}}
			_, err := r.Client.Deploy(r.Ctx, job, keep)
			r.Fails(err, nil, "names none")
			job.Update.Only[0].First = 2
			_, err = r.Client.Deploy(r.Ctx, job, keep)
			r.OK(err)
			r.wantRunning("0:v1 1:v1 2:v2")
		})
	})
}
