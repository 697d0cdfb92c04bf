package kiruna_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
)

func TestShortTimeoutGivesAReasonThatCameLate(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		job := stageJob("till", 1, "SLOWKILL")
		s.run(job)
		job.CPU = 1000
		_, err := s.c.MonitorJobUpdate(s.ctx, s.update(job), kiruna.Timeout(4*time.Second)) // PENDING after 3 s
		s.wantFailure(err, context.DeadlineExceeded, "Insufficient: CPU")
	})
}

func TestOversizedReplyEndsOnlyItsOwnMonitor(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		s.c = s.client(kiruna.WithMaxReplySize(32 << 10))
		crowded := s.run(stageJob("crowded", 200, "v1"))
		wordy := s.update(stageJob("wordy", 1, strings.Repeat("x", 40<<10)))
		defer s.launch(fleetWaits(8, false, updateFleet.prepare(s, 8)))()
		defer s.launch(fleetWaits(1, false, func(int, bool) stageWait {
			return func(ctx context.Context, c *kiruna.Client, _ ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorInstances(ctx, wordy.Job, 2))
			}
		}))()
		s.wantFailure(dropResult(s.c.MonitorInstances(s.ctx, crowded, 1)), nil, "limit")
		s.wantFailure(dropResult(s.c.MonitorJobUpdate(s.ctx, wordy)), nil, "limit")
		time.Sleep(5 * time.Second)
	})
}

func TestMonitorsDoNotSwampABrokenScheduler(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		waits := fleetWaits(300, false, updateFleet.prepare(s, 300))
		s.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Status: 500})
		defer s.launch(waits)()
		time.Sleep(10 * time.Second)
		if n := s.Count(); n > 1200 {
			t.Errorf("%d requests in 10 s", n)
		}
	})
}

// The poll leaves after the write's reply was lost and before the write lands, and is answered after the call returns.
func TestMonitorTakesNoReplyOlderThanALateWrite(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		key := s.update(batchedJob(3, "v1", 1))
		time.Sleep(time.Minute)
		s.Inject(auroratest.Fault{Method: "resumeJobUpdate", Kind: auroratest.ApplyLate, Late: time.Second})
		result := make(chan error)
		time.AfterFunc(time.Millisecond, func() {
			s.Inject(auroratest.Fault{Method: "getJobUpdateDetails", ReplyDelay: 2 * time.Second, Times: 1})
			result <- dropResult(s.c.MonitorAutoPausedUpdate(s.ctx, key, kiruna.Timeout(3*time.Second)))
		})
		s.must(s.c.ResumeJobUpdate(s.ctx, key, ""))
		s.wantFailure(<-result, context.DeadlineExceeded)
	})
}
