package kiruna_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// In these tests a reply is lost 20 s after its call, and someone else acts in between.
const lostAfter = 20 * time.Second

func (r *writeRig) meanwhile(act func()) { time.AfterFunc(lostAfter/2, act) }

func TestLostStartFindsAnUpdateThatHasRolledBack(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.job.Update = kiruna.Update{Watch: time.Second}
		r.service()
		r.spoil("startJobUpdate", auroratest.DropAfter, lostAfter)
		request := r.request("CRASH")
		r.update = rig.Must(r.Client.StartJobUpdate(r.Ctx, request, ""))
		if status := r.progress(r.update).Status; status != aurora.JobUpdateStatus_ROLLED_BACK || len(r.updates()) != 1 || len(request.Metadata) > 0 {
			r.Errorf("update is %s, one of %d; the caller's metadata is %v", status, len(r.updates()), request.Metadata)
		}
	})
}

func TestStartWhoseFirstCopyLandsJustBeforeTheSecond(t *testing.T) {
	for name, instances := range map[string]int{"answered unchanged": 1, "answered with a conflict": 3} {
		t.Run(name, func(t *testing.T) {
			onWriteRig(t, func(r *writeRig) {
				r.job.Instances = instances
				r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.ApplyLate, Times: 1, Late: time.Second})
				r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Skip: 1, Delay: 2 * time.Second})
				key := rig.Must(r.Client.StartJobUpdate(r.Ctx, r.request("v2"), ""))
				if all := r.updates(); len(all) != 1 || kiruna.UpdateKeyOf(all[0].Key) != key || r.Server.Count("startJobUpdate") != 2 {
					r.Errorf("got %s, of %v, after %d calls", key, all, r.Server.Count("startJobUpdate"))
				}
			})
		})
	}
}

func TestLostStartDoesNotAdoptAnothersUpdate(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.service()
		r.spoil("startJobUpdate", auroratest.DropBefore, lostAfter)
		r.meanwhile(func() { rig.Must(r.other.StartJobUpdate(r.Ctx, r.request("v2"), "")) })
		key, err := r.Client.StartJobUpdate(r.Ctx, r.request("v2"), "")
		if wantMatching(r, err, kiruna.ErrOutcomeUnknown, kiruna.ErrJobUpdating); key != (kiruna.UpdateKey{}) {
			r.Errorf("took %s for its own", key)
		}
	})
}

func TestLostReplyToNothingToDo(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.spoil("killTasks", auroratest.DropAfter, 0)
		if killed, err := r.Client.KillJob(r.Ctx, r.job.Key()); killed || err != nil {
			r.Errorf("killing no job: got %v, %v", killed, err)
		}
		r.service()
		r.spoil("startJobUpdate", auroratest.DropAfter, 0)
		_, err := r.Client.StartJobUpdate(r.Ctx, r.request("v1"), "")
		wantMatching(r, err, kiruna.ErrNoChange)
	})
}

func TestLostKillSparesLaterTasks(t *testing.T) {
	for name, scene := range map[string]func(*writeRig){
		"running": (*writeRig).service,
		"pending": func(r *writeRig) { r.job.CPU = 1000; r.service(); r.job.CPU = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			onWriteRig(t, func(r *writeRig) {
				scene(r)
				r.spoil("killTasks", auroratest.DropAfter, lostAfter)
				r.meanwhile(func() { r.OK(r.other.CreateJob(r.Ctx, r.config())) })
				killed, err := r.Client.KillJob(r.Ctx, r.job.Key())
				r.settle()
				if running := r.tasksIn(aurora.ScheduleStatus_RUNNING); !killed || err != nil || running != 3 {
					r.Errorf("got %v, %v, with %d of 3 new tasks left", killed, err, running)
				}
			})
		})
	}
}

func TestLostKillIsNotResentOnceTheJobHasGrown(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.service()
		r.spoil("killTasks", auroratest.DropBefore, lostAfter)
		r.meanwhile(func() { r.OK(r.other.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: new(r.job.Key())}, 1)) })
		_, err := r.Client.KillJob(r.Ctx, r.job.Key())
		if wantMatching(r, err, kiruna.ErrOutcomeUnknown); r.tasksIn(aurora.ScheduleStatus_RUNNING) != 4 {
			r.Error("tasks were killed")
		}
	})
}

func TestKillWaitsForALateCopy(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.service()
		r.Server.Inject(auroratest.Fault{Method: "killTasks", Kind: auroratest.ApplyLate, Times: 1, Late: time.Second})
		if killed, err := r.Client.KillJob(r.Ctx, r.job.Key()); !killed || err != nil || r.Server.Count("killTasks") != 1 {
			r.Errorf("got %v, %v after %d calls", killed, err, r.Server.Count("killTasks"))
		}
	})
}

func TestLostMarkIsResentAfterAWait(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		for timeout, wait := range map[time.Duration]time.Duration{time.Hour: 10 * time.Second, 4 * time.Second: 2 * time.Second} {
			r.spoil("startMaintenance", auroratest.DropBefore, 0)
			ctx, cancel := context.WithTimeout(r.Ctx, timeout)
			start := time.Now()
			modes, err := r.Client.StartMaintenance(ctx, "agent-01")
			cancel()
			if took := time.Since(start); err != nil || modes["agent-01"] != aurora.MaintenanceMode_SCHEDULED || took != wait {
				r.Errorf("with %v to spare: got %v, %v after %v, want a wait of %v", timeout, modes, err, took, wait)
			}
			rig.Must(r.Client.EndMaintenance(r.Ctx, "agent-01"))
		}
	})
}

func TestAnotherEffectIsNotTakenForOurs(t *testing.T) {
	add := func(r *writeRig, c *kiruna.Client, n int) error {
		return c.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: new(r.job.Key())}, n)
	}
	for _, tc := range []struct {
		method       string
		scene        func(*writeRig)
		ours, theirs func(*writeRig) error
	}{
		{"createJob", func(*writeRig) {}, func(r *writeRig) error { return r.Client.CreateJob(r.Ctx, r.config()) }, func(r *writeRig) error {
			config := r.config()
			config.TaskConfig.ExecutorConfig.Data = "theirs"
			return r.other.CreateJob(r.Ctx, config)
		}},
		{"addInstances", (*writeRig).service, func(r *writeRig) error { return add(r, r.Client, 2) }, func(r *writeRig) error { return add(r, r.other, 3) }},
		{"restartShards", (*writeRig).service, func(r *writeRig) error { return r.Client.RestartShards(r.Ctx, r.job.Key(), 0, 1) },
			func(r *writeRig) error { return r.other.RestartShards(r.Ctx, r.job.Key(), 1) }},
		{"resumeJobUpdate", (*writeRig).pausedUpdate, func(r *writeRig) error { return r.Client.ResumeJobUpdate(r.Ctx, r.update, "go") },
			func(r *writeRig) error { return r.other.ResumeJobUpdate(r.Ctx, r.update, "go") }},
	} {
		t.Run(tc.method, func(t *testing.T) {
			onWriteRig(t, func(r *writeRig) {
				tc.scene(r)
				r.spoil(tc.method, auroratest.DropBefore, lostAfter)
				r.meanwhile(func() { r.OK(tc.theirs(r)) })
				wantMatching(r, tc.ours(r), kiruna.ErrOutcomeUnknown)
			})
		})
	}
}

// twice makes two calls at once, and returns how many succeeded and the other's error.
func twice(call func() error) (succeeded int, failure error) {
	var (
		wg   sync.WaitGroup
		errs [2]error
	)
	for i := range errs {
		wg.Go(func() { errs[i] = call() })
	}
	wg.Wait()
	for _, err := range errs {
		if err == nil {
			succeeded++
		} else {
			failure = err
		}
	}
	return succeeded, failure
}

func TestOneClientTellsItsOwnWritesApart(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.service()
		r.spoil("addInstances", auroratest.DropBefore, time.Second)
		succeeded, err := twice(func() error { return r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: new(r.job.Key())}, 2) })
		if wantMatching(r, err, kiruna.ErrOutcomeUnknown); succeeded != 1 {
			r.Errorf("%d calls succeeded, but one was applied", succeeded)
		}
	})
}

func TestApproveBatch(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.pausedUpdate()
		first := r.progress(r.update)
		r.Server.Inject(auroratest.Fault{Method: "resumeJobUpdate", Delay: time.Second})
		succeeded, err := twice(func() error { return r.Client.ApproveBatch(r.Ctx, first) })
		wantMatching(r, err, kiruna.ErrStale)
		rolling := r.progress(r.update)
		r.settle()
		wantMatching(r, r.Client.ApproveBatch(r.Ctx, first), kiruna.ErrStale)
		wantMatching(r, r.Client.ApproveBatch(r.Ctx, rolling))
		wantMatching(r, r.Client.ApproveBatch(r.Ctx, kiruna.Progress{}))
		if p := r.progress(r.update); succeeded != 1 || p.Batch != 2 || !p.AutoPaused {
			r.Errorf("after %d approvals: %v", succeeded, p)
		}
	})
}

func TestApproveBatchChecksAgainBeforeEachTry(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.pausedUpdate()
		r.spoil("resumeJobUpdate", auroratest.Transient, lostAfter)
		r.meanwhile(func() { r.OK(r.other.ResumeJobUpdate(r.Ctx, r.update, "")) })
		wantMatching(r, r.Client.ApproveBatch(r.Ctx, r.progress(r.update)), kiruna.ErrStale)
	})
}

func TestExistingJobIsARefusal(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.service()
		var refusal *kiruna.ResponseError
		if err := r.Client.CreateJob(r.Ctx, r.config()); !errors.As(err, &refusal) || refusal.Method != "createJob" ||
			refusal.Code != aurora.ResponseCode_INVALID_REQUEST || !strings.Contains(refusal.Messages[0], "already exists") {
			r.Errorf("got %v", err)
		}
	})
}

func TestKillWithAMessage(t *testing.T) {
	for name, tc := range map[string]struct {
		fault     auroratest.FaultKind
		wantCalls int
	}{"reply lost": {auroratest.DropAfter, 2}, "request lost": {auroratest.DropBefore, 3}} {
		t.Run(name, func(t *testing.T) {
			onWriteRig(t, func(r *writeRig) {
				const message = "Scaled to 1"
				r.service()
				r.spoil("killTasks", tc.fault, lostAfter)
				r.meanwhile(func() { rig.Must(r.other.KillInstancesWithMessage(r.Ctx, r.job.Key(), message, 2)) })
				killed, err := r.Client.KillInstancesWithMessage(r.Ctx, r.job.Key(), message, 1, 2)
				r.settle()
				if calls := r.Server.Count("killTasks"); !killed || err != nil || calls != tc.wantCalls {
					r.Errorf("got %v, %v after %d calls", killed, err, calls)
				}
				events := rig.Must(r.Client.GetTasksStatus(r.Ctx, aurora.TaskQuery{InstanceIds: []int32{1}}))[0].TaskEvents
				if e := events[len(events)-2]; e.Status != aurora.ScheduleStatus_KILLING || e.GetMessage() != "Killed by UNSECURE.\n"+message {
					r.Errorf("the event is %v, with the message %q", e.Status, e.GetMessage())
				}
			})
		})
	}
}

func TestLostMarkDoesNotReopenADrainedHost(t *testing.T) {
	for name, kind := range map[string]auroratest.FaultKind{"reply lost": auroratest.DropAfter, "request lost": auroratest.DropBefore} {
		t.Run(name, func(t *testing.T) {
			onWriteRig(t, func(r *writeRig) {
				r.spoil("startMaintenance", kind, lostAfter)
				r.meanwhile(func() { rig.Must(r.other.DrainHosts(r.Ctx, "agent-01")) })
				_, err := r.Client.StartMaintenance(r.Ctx, "agent-01", "agent-02")
				wantMatching(r, err, kiruna.ErrOutcomeUnknown)
				mode := rig.Must(r.other.MaintenanceStatus(r.Ctx, "agent-01"))["agent-01"]
				if sent := r.Server.Count("startMaintenance"); sent != 1 || mode != aurora.MaintenanceMode_DRAINED {
					r.Errorf("sent %d times, and the drained host is %v", sent, mode)
				}
			})
		})
	}
}

func TestLongMessagesAreShortened(t *testing.T) {
	long := "x" + strings.Repeat("🚀", 600) // 1,201 UTF-16 units
	onWriteRig(t, func(r *writeRig) {
		r.service()
		r.update = rig.Must(r.Client.StartJobUpdate(r.Ctx, r.request("v2"), long))
		r.OK(r.Client.PauseJobUpdate(r.Ctx, r.update, long))
		r.spoil("resumeJobUpdate", auroratest.DropAfter, 0) // these succeed only if the token is whole
		r.spoil("rollbackJobUpdate", auroratest.DropAfter, 0)
		r.OK(r.Client.ResumeJobUpdate(r.Ctx, r.update, long))
		r.OK(r.Client.RollbackJobUpdate(r.Ctx, r.update, strings.Repeat("x", 1000)))
		r.OK(r.Client.AbortJobUpdate(r.Ctx, r.update, long))
		if got := rig.Must(r.Client.GetJobUpdate(r.Ctx, r.update)).UpdateEvents[0].GetMessage(); got != "x"+strings.Repeat("🚀", 511)+"…" {
			r.Errorf("the first message is %q", got)
		}
		r.spoil("killTasks", auroratest.DropAfter, 0)
		killed := rig.Must(r.Client.KillInstancesWithMessage(r.Ctx, r.job.Key(), long, 2))
		if sent := r.Server.Calls("killTasks")[0].Args.(*aurora.AuroraSchedulerManagerKillTasksArgs).Message; !killed || len(sent) >= len(long) {
			r.Errorf("killed: %v, with a message of %d bytes", killed, len(sent))
		}
	})
}
