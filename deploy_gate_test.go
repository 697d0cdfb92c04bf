package kiruna_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

type gateFunc = func(context.Context, kiruna.Progress) (kiruna.Decision, error)

// deployGated takes the till to v2 in batches of 1, 2 and 1.
func (r *cluster) deployGated(gate gateFunc) (kiruna.Progress, error) {
	return r.Client.Deploy(r.Ctx, gatedTill(4, "v2", 1, 2), kiruna.DeployOptions{Gate: gate})
}

// onOldTill runs a test on each scheduler that can pause. TestGateOnAurora021 has the one that cannot.
func onOldTill(t *testing.T, test func(*cluster), opts ...auroratest.Option) {
	t.Helper()
	onVersions(t, []string{"0.22"}, func(r *cluster) {
		r.Create(till(4, "v1"))
		test(r)
	}, opts...)
}

func TestGateHoldsAndTheNextRunCarriesOn(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		gate := &scriptedGate{answers: []kiruna.Decision{kiruna.Continue, kiruna.Hold}}
		held, err := r.deployGated(gate.ask)
		r.Fails(err, kiruna.ErrHeld, "after batch 2 of 3")
		time.Sleep(time.Minute)
		r.wantRunning("0:v2 1:v2 2:v2 3:v1")

		p, err := r.deployGated(gate.ask)
		r.OK(err)
		r.Equal("key", p.Key, held.Key)
		r.Equal("asked", gate.asked, []int{1, 2, 2})
	})
}

func TestGateRollsBack(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		_, err := r.deployGated((&scriptedGate{answers: []kiruna.Decision{kiruna.Continue, kiruna.Rollback}}).ask)
		r.endedAs(err, aurora.JobUpdateStatus_ROLLED_BACK)
		r.wantRunning("0:v1 1:v1 2:v1 3:v1")
	})
}

func TestGateHoldsOnAnErrorOrAnUnknownAnswer(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		broken := errors.New("no metrics")
		for _, decision := range []kiruna.Decision{kiruna.Continue, kiruna.Rollback} {
			_, err := r.deployGated(func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return decision, broken })
			r.Fails(err, kiruna.ErrHeld)
			r.Fails(err, broken)
		}
		_, err := r.deployGated((&scriptedGate{answers: []kiruna.Decision{7}}).ask)
		r.Fails(err, kiruna.ErrHeld, "Decision(7)")
		r.Equal("writes", r.Server.Count("resumeJobUpdate", "rollbackJobUpdate"), 0)
	})
}

func TestGateAnswerAfterGivingUpIsIgnored(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		r.Ctx = r.Within(30 * time.Second)
		p, err := r.deployGated(func(ctx context.Context, _ kiruna.Progress) (kiruna.Decision, error) {
			<-ctx.Done()
			return kiruna.Continue, nil
		})
		r.Fails(err, context.DeadlineExceeded)
		r.Equal("batch", p.Batch, 1)
		r.Equal("writes", r.Server.Count("resumeJobUpdate", "abortJobUpdate"), 0)
	})
}

func TestGateIsCalledOffByClose(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		_, err := r.deployGated(func(ctx context.Context, _ kiruna.Progress) (kiruna.Decision, error) {
			r.Client.Close()
			<-ctx.Done()
			return kiruna.Hold, ctx.Err()
		})
		r.Fails(err, kiruna.ErrClosed)
	})
}

func TestGateIsCalledOffWhenTheUpdateEnds(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		_, err := r.deployGated(func(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			r.OK(r.NewClient().AbortJobUpdate(ctx, p.Key, ""))
			<-ctx.Done()
			return kiruna.Hold, ctx.Err()
		})
		r.endedAs(err, aurora.JobUpdateStatus_ABORTED)
	})
}

func TestGateApprovalIsNotSpentOnALaterBatch(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		_, err := r.deployGated(func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			if p.Batch > 1 {
				return kiruna.Hold, nil
			}
			r.OK(r.NewClient().ResumeJobUpdate(r.Ctx, p.Key, ""))
			time.Sleep(time.Minute)
			return kiruna.Continue, nil
		})
		r.Fails(err, kiruna.ErrHeld, "after batch 2")
		r.wantRunning("0:v2 1:v2 2:v2 3:v1")
	})
}

func TestGateRollbackAfterOthersHaveActed(t *testing.T) {
	late := func(r *cluster, resumes int) error {
		_, err := r.deployGated(func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			for range resumes {
				r.OK(r.Client.ResumeJobUpdate(r.Ctx, p.Key, ""))
				time.Sleep(time.Minute)
			}
			return kiruna.Rollback, nil
		})
		return err
	}
	onOldTill(t, func(r *cluster) { r.endedAs(late(r, 1), aurora.JobUpdateStatus_ROLLED_BACK) })
	onRig(t, func(r *cluster) { // 0.22 would pause once more
		r.Create(till(4, "v1"))
		r.endedAs(late(r, 2), aurora.JobUpdateStatus_ROLLED_FORWARD)
	})
}

// A new leader walks the update from its start, waits for the instance that has just crashed, and pauses again.
func TestGateIsNotAskedAboutAnExtraPause(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		var asked []int
		p, err := r.deployGated(func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			if asked = append(asked, p.Batch); p.Batch == 2 {
				r.Server.Failover(time.Second)
				time.Sleep(2 * time.Second)
				r.OK(r.Server.ReportTask(r.task(0).ID, aurora.ScheduleStatus_LOST, ""))
			}
			return kiruna.Continue, nil
		})
		r.OK(err)
		r.Equal("asked", asked, []int{1, 2})
		if resumes := r.Server.Count("resumeJobUpdate"); resumes < 3 {
			r.Fatalf("%d resumes, so there was no extra pause: %v", resumes, p)
		}
	})
}

func TestGateOutlastsALongElection(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		var asked []int
		_, err := r.deployGated(func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
			asked = append(asked, p.Batch)
			r.Server.Failover(10 * time.Minute)
			return kiruna.Continue, nil
		})
		r.OK(err)
		r.Equal("asked", asked, []int{1, 2})
	})
}

func TestLostApprovalNeverReleasesASecondBatch(t *testing.T) {
	for kind, want := range map[auroratest.FaultKind]error{
		auroratest.DropAfter: kiruna.ErrHeld,
		auroratest.ApplyLate: kiruna.ErrOutcomeUnknown,
	} {
		onOldTill(t, func(r *cluster) {
			r.Server.Inject(auroratest.Fault{Method: "resumeJobUpdate", Kind: kind, Late: time.Minute, Times: 1})
			_, err := r.deployGated((&scriptedGate{answers: []kiruna.Decision{kiruna.Continue, kiruna.Hold}}).ask)
			r.Fails(err, want)
			time.Sleep(5 * time.Minute)
			r.Equal("resumes", r.Server.Count("resumeJobUpdate"), 1)
			r.wantRunning("0:v2 1:v2 2:v2 3:v1")
		})
	}
}

func TestPulsesGoOnDuringTheGateAndStopWithDeploy(t *testing.T) {
	onOldTill(t, func(r *cluster) {
		job := gatedTill(4, "v2", 1)
		job.Update.Pulse = 3 * time.Second
		var expired bool
		_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{
			OnProgress: func(p kiruna.Progress) {
				if p.Seq > 1 && p.Status == aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE {
					expired = true
				}
			},
			Gate: func(_ context.Context, p kiruna.Progress) (kiruna.Decision, error) {
				before := r.Server.Count("pulseJobUpdate")
				time.Sleep(30*time.Second + time.Second/2)
				if n := r.Server.Count("pulseJobUpdate") - before; n < 30 {
					r.Errorf("%d pulses in 30 s", n)
				}
				if p.Batch == 2 {
					return kiruna.Hold, nil
				}
				return kiruna.Continue, nil
			},
		})
		r.Fails(err, kiruna.ErrHeld)
		r.Equal("pulses ran out", expired, false)
		synctest.Wait() // for a request that was called off on its way
		r.Server.ResetCalls()
		time.Sleep(time.Minute)
		r.Equal("requests after the end", r.Server.Count(), 0)
	})
}

func TestRefusedPulsesEndTheDeploy(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := till(1, "v1")
		job.Update.Pulse = time.Minute
		_, err := r.NewClient(kiruna.WithBasicAuth("ada", "secret")).Deploy(r.Ctx, job, kiruna.DeployOptions{Detach: true})
		r.OK(err)
		_, err = r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrUnauthenticated, "pulses")
	}, auroratest.WithLogin("ada", "secret"))
}
