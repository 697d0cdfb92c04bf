//go:build integration

package integration

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// wantLoginRefused tries to create a job with another login, and demands one refusal and no job.
func wantLoginRefused(t *testing.T, want error, opts ...kiruna.Option) {
	t.Helper()
	ctx, job := testContext(t), newService(t, 1)
	refusals := 0
	c := newAnonymousClient(t, append(opts, kiruna.WithAttemptHook(func(_ context.Context, a kiruna.Attempt) {
		if errors.Is(a.Err, want) {
			refusals++
		}
	}))...)

	rig.T{TB: t}.Fails(c.CreateJob(ctx, configOf(t, job)), want)
	wantEqual(t, "refused attempts", refusals, 1)
	wantEqual(t, "tasks", len(everyTask(ctx, t, newClient(t), job)), 0)
}

func TestBadLogins(t *testing.T) {
	t.Parallel()
	if os.Getenv("AURORA_USER") == "" {
		t.Skip("this test needs a scheduler with logins: set AURORA_USER and AURORA_PASSWORD")
	}
	wantLoginRefused(t, kiruna.ErrUnauthenticated)
	// An invented user, since wrong passwords could lock a real one out.
	wantLoginRefused(t, kiruna.ErrUnauthenticated, kiruna.WithBasicAuth(role, "wrong"))
}

func TestUserWithoutPermission(t *testing.T) {
	t.Parallel()
	user := os.Getenv("AURORA_GUEST_USER")
	if user == "" {
		t.Skip("this test needs a user without permissions: set AURORA_GUEST_USER and AURORA_GUEST_PASSWORD")
	}
	wantLoginRefused(t, kiruna.ErrForbidden, kiruna.WithBasicAuth(user, os.Getenv("AURORA_GUEST_PASSWORD")))
}

func TestReadsNeedNoLogin(t *testing.T) {
	t.Parallel()
	ctx, job := testContext(t), newService(t, 1)
	launch(ctx, t, newClient(t), job)
	wantEqual(t, "tasks", len(everyTask(ctx, t, newAnonymousClient(t), job)), 1)
}
