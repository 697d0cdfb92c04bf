package realis

import (
	"errors"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestStartJobUpdate(t *testing.T) {
	inBubble(t, func(r scene) {
		result, err := r.c.StartJobUpdate(tillUpdate(2, "./till"), "first")
		r.OK(err)
		wantEqual(r, result.UpdateSummary.Key, result.Key)
		wantEqual(r, result.UpdateSummary.User, "UNSECURE")
		details, err := r.c.JobUpdateDetails(aurora.JobUpdateQuery{Key: result.Key})
		r.OK(err)
		wantEqual(r, details[0].UpdateEvents[0].GetMessage(), "first")

		second, err := r.c.CreateService(tillUpdate(2, "./till2"))
		var conflict *kiruna.ResponseError
		if second != nil || !errors.As(err, &conflict) || conflict.Update.ID != result.Key.ID {
			r.Errorf("got %v, %v; want an error with the key of the first update", second, err)
		}

		none := aurora.JobUpdateQuery{Role: new("nobody")}
		summaries, err := r.c.GetJobUpdateSummaries(&none)
		r.OK(err)
		details, err = r.c.JobUpdateDetails(none)
		r.OK(err)
		wantEqual(r, len(summaries.UpdateSummaries)+len(details), 0)
	})
}

func TestStartJobUpdateDoesNotNeedTheSummary(t *testing.T) {
	inBubble(t, func(r scene) {
		r.Server.Inject(auroratest.Fault{Method: "getJobUpdateSummaries", Kind: auroratest.Transient})
		start := time.Now()
		result, err := r.c.CreateService(tillUpdate(1, "./till"))
		r.OK(err)
		wantEqual(r, result.UpdateSummary, &aurora.JobUpdateSummary{Key: result.Key})
		wantEqual(r, time.Since(start), summaryTimeout)
	})
}

func TestSteeringAnUpdate(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(3))
		key, start := r.start(tillUpdate(3, "./till2")), time.Now()
		r.OK(r.c.PauseJobUpdate(&key, ""))
		wantEqual(r, time.Since(start), 0)
		r.wantStatus(key, aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED)
		r.OK(r.c.ResumeJobUpdate(key, ""))
		r.wantStatus(key, aurora.JobUpdateStatus_ROLLING_FORWARD)
		time.Sleep(time.Second)
		r.OK(r.c.RollbackJobUpdate(key, ""))
		r.wantStatus(key, aurora.JobUpdateStatus_ROLLING_BACK)
		r.OK(r.c.AbortJobUpdate(key, ""))
		r.wantStatus(key, aurora.JobUpdateStatus_ABORTED)
		wantRefusal(r, r.c.ResumeJobUpdate(key, ""), "Cannot transition")
	})
}

func TestPulseJobUpdate(t *testing.T) {
	inBubble(t, func(r scene) {
		key := r.start(tillUpdate(1, "./till").PulseIntervalTimeout(time.Minute))
		r.wantStatus(key, aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE)
		for _, want := range []aurora.JobUpdatePulseStatus{aurora.JobUpdatePulseStatus_OK, aurora.JobUpdatePulseStatus_FINISHED} {
			status, err := r.c.PulseJobUpdate(key)
			r.OK(err)
			wantEqual(r, status, want)
			r.wantTrue(r.c.MonitorJobUpdate(key, 1, 50))
		}
		r.Server.StepDown()
		status, err := r.c.PulseJobUpdate(key)
		r.Fails(err, kiruna.ErrUnavailable)
		wantEqual(r, status, 0)
	})
}
