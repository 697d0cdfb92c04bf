package apply

import (
	"context"
	"errors"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
)

// onWait is told what a step is waiting for.
type onWait func([]kiruna.Problem)

func (f onWait) holder(h *lease.Holder) { f([]kiruna.Problem{monitor.HeldBy(h)}) }

// withLease does some work, which reads the job and then writes it, while no other operation has the job. If the write
// is not sent because the read has grown old, the work starts again.
func (s Step) withLease(ctx context.Context, operation string, report onWait, work func(*lease.Lease) error) error {
	for {
		l, err := lease.Of(s.client).Take(ctx, s.Key.Job, lease.Purpose{Operation: operation}, report.holder)
		if err != nil {
			return err
		}
		err = work(l)
		l.Release(ctx)
		if !errors.Is(err, lease.ErrLate) || errors.Is(err, kiruna.ErrOutcomeUnknown) {
			return err
		}
	}
}

// awaitTasks watches the job's active tasks until done accepts them.
func (s Step) awaitTasks(ctx context.Context, done func([]*aurora.ScheduledTask) bool) (last error) {
	for snapshot, err := range s.client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{s.Key.Job}}) {
		if err == nil && done(snapshot.Jobs[s.Key.Job].Tasks) {
			return nil
		}
		last = err
	}
	return fmt.Errorf("wait for its tasks to end: %w", last)
}
