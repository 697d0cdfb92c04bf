package connect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/leader"
)

func TestOutageNotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var notes []string
		o := &outage{notef: func(format string, args ...any) {
			notes = append(notes, fmt.Sprint(time.Since(start), " ", fmt.Sprintf(format, args...)))
		}}
		ctx := context.Background()

		// One address is down, and the next answers.
		o.attempted(ctx, kiruna.Attempt{Outcome: kiruna.OutcomeUnavailable, Err: errors.New("refused")})
		o.attempted(ctx, kiruna.Attempt{Outcome: kiruna.OutcomeOK})
		time.Sleep(time.Minute)

		// ZooKeeper names no leader, so there is one warning and no attempt.
		slog.New(o).Warn("polls are failing", "error", "no leader")
		time.Sleep(40 * time.Second)
		o.attempted(ctx, kiruna.Attempt{Outcome: kiruna.OutcomeOK})
		time.Sleep(time.Hour)

		// One address hangs, and a probe finds the leader at the next.
		slog.New(o).Warn("still waiting", "waited", 3*time.Second, "error", leader.Silence{Host: "s1"})
		o.attempted(ctx, kiruna.Attempt{Outcome: kiruna.OutcomeOK})

		want := []string{
			"1m0.5s Waiting for the scheduler: no leader",
			"1m30.5s Waiting for the scheduler: no leader",
			"1m40s The scheduler answers again.",
			"1h1m40s Waiting for the scheduler: s1: no answer for 3s",
			"1h1m40s The scheduler answers again.",
		}
		if diff := cmp.Diff(want, notes); diff != "" {
			t.Error(diff)
		}
	})
}
