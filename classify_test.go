package kiruna_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

type declinedError struct{ error }

func (e declinedError) Unwrap() error { return e.error }

func (declinedError) Classify() (kiruna.Kind, bool) { return "declined", true }

func TestClassify(t *testing.T) {
	both := func(a, b error) error { return fmt.Errorf("%w: %w", a, b) }
	declined := declinedError{errors.New("declined")}
	for _, tt := range []struct {
		err    error
		kind   kiruna.Kind
		repeat bool
	}{
		{nil, "", false},
		{errors.New("other"), kiruna.KindError, false},
		{kiruna.ErrNotFound, kiruna.KindError, false},
		{kiruna.ErrStale, kiruna.KindError, false},
		{kiruna.ErrUnavailable, kiruna.KindError, true},
		{kiruna.ErrJobUpdating, kiruna.KindError, true},
		{both(kiruna.ErrUnavailable, kiruna.ErrClosed), kiruna.KindError, false},
		{both(kiruna.ErrUnavailable, context.Canceled), kiruna.KindError, false},
		{both(kiruna.ErrUnavailable, context.DeadlineExceeded), kiruna.KindTimeout, true},
		{both(context.DeadlineExceeded, kiruna.ErrOutcomeUnknown), kiruna.KindUnknown, false},
		{both(declined, kiruna.ErrOutcomeUnknown), kiruna.KindUnknown, false},
		{both(kiruna.ErrHeld, declined), kiruna.KindHeld, false},
		{declinedError{kiruna.ErrHeld}, "declined", true},
		{both(new(kiruna.UpdateError), declined), "declined", true},
		{both(new(kiruna.UpdateError), kiruna.ErrUnavailable), kiruna.KindFailed, false},
		{new(kiruna.CrashLoopError), kiruna.KindFailed, false},
		{kiruna.Job{}.Validate(), kiruna.KindUsage, false},
	} {
		if kind, repeat := kiruna.Classify(tt.err); kind != tt.kind || repeat != tt.repeat {
			t.Errorf("Classify(%v) = %q, %v; want %q, %v", tt.err, kind, repeat, tt.kind, tt.repeat)
		}
	}
}

func TestRefusalsAreToldWithoutTheirText(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		job := rig.Till(1, "v1")
		ended := r.Deploy(job)
		r.Fails(r.Client.RollbackJobUpdate(r.Ctx, ended, ""), kiruna.ErrUpdateEnded)
		r.Fails(r.Client.PauseJobUpdate(r.Ctx, ended, ""), kiruna.ErrUpdateEnded)
		r.Fails(r.Client.AbortJobUpdate(r.Ctx, ended, ""), kiruna.ErrUpdateEnded)

		job.Tier = "preferred"
		_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
		r.Fails(err, kiruna.ErrQuota)
		r.Equal("it matches ErrUpdateEnded", errors.Is(err, kiruna.ErrUpdateEnded), false)

		r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient})
		_, err = r.Client.Deploy(r.Within(time.Minute), job, kiruna.DeployOptions{})
		kind, repeat := kiruna.Classify(err)
		r.Equal("out of reach", []any{kind, repeat}, []any{kiruna.KindTimeout, true})
	})
}
