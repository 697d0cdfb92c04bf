package kiruna

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// RestartOptions says what [Client.Restart] restarts, and how fast. The zero value restarts every instance, one at a
// time.
type RestartOptions struct {
	// Instances are the ones to restart. Nil means all; a list that is empty but not nil is an error.
	Instances []int32
	// BatchSize is how many are restarted together, less any other instances of the job that are down. Zero means one.
	BatchSize int
	// Watch is how long each new task must be seen RUNNING. Zero means 45 s.
	Watch time.Duration
	// IgnoreSLA restarts instances whatever the job's own SLA policy says, and does not ask its coordinator.
	IgnoreSLA bool
	// CoordinatorClient asks the job's SLA coordinator. Nil means [http.DefaultClient]. The scheduler's client is not
	// used, since its credentials are not for an address that a job names.
	CoordinatorClient *http.Client
	// OnProgress is called on the caller's goroutine: as a batch begins, as it ends, and when the Problems change.
	OnProgress func(RestartProgress)
}

// RestartProgress is how far a restart has come. Each instance is in one of its three lists, which are ascending.
type RestartProgress struct {
	// Batch counts from 1, and is 0 before the first. Batches grows if instances that are down make a batch smaller.
	Batch   int `json:"batch"`
	Batches int `json:"batches"`
	// Restarted are running again, Current may have been told to restart, and Remaining have not been touched.
	Restarted []int32 `json:"restarted,omitempty"`
	Current   []int32 `json:"current,omitempty"`
	Remaining []int32 `json:"remaining,omitempty"`
	// Problems are the instances that are waited for, and why: those of Current or, between batches, those that leave no
	// room for the next. A wait for a lease's holder, the job's SLA or its coordinator comes first, as instance -1.
	Problems []Problem `json:"problems,omitempty"`
}

const noRoomForBatch = "instances that are not healthy count against the batch size"

// String describes the progress in one line, for people. Messages are quoted, so it is safe to print.
func (p RestartProgress) String() string {
	total := len(p.Restarted) + len(p.Current) + len(p.Remaining)
	s := fmt.Sprintf("batch %d/%d, %d of %d instances restarted", p.Batch, p.Batches, len(p.Restarted), total)
	if len(p.Problems) > 0 {
		s += "; " + p.describeProblems()
	}
	return s
}

func (p RestartProgress) describeProblems() string {
	if len(p.Current) == 0 && p.Problems[0].Instance >= 0 {
		return noRoomForBatch + "; " + text.List(p.Problems, "; ")
	}
	return text.List(p.Problems, "; ")
}

// ErrNoCoordinator means that [Client.Restart] could not reach the job's SLA coordinator.
var ErrNoCoordinator error = sentinel("the job's SLA coordinator cannot be reached")

// RestartError reports that a restarted instance did not stay up.
type RestartError struct {
	// Problem is the new task that ended, with its last message.
	Problem Problem
}

func (e *RestartError) Error() string { return "a new task did not stay up: " + e.Problem.String() }

// Restart restarts a job's instances in batches, and takes the next batch only when each new task has been RUNNING for
// the watch time. An instance that is waiting to be placed, or already being replaced, is only waited for.
//
// Instances that are down go first, then those that are not healthy yet, and then the rest in ascending order. The
// job's other instances count against the batch size while they are down, so Restart may wait for them before a batch.
// If they keep crashing, it stops with a [*CrashLoopError].
//
// It keeps the job's own SLA policy, and asks its coordinator, if it has one, about each task. A coordinator that
// cannot be reached is an error. It holds the job's [Lease] for one batch at a time, and so takes turns with drains and
// others.
//
// If a new task crashes or is killed, Restart stops with a [*RestartError]. If an update holds the job it stops with
// [ErrJobUpdating]. It returns its progress even with an error.
//
// The scheduler keeps no record of a restart, so the same call starts over. To carry on, pass the Remaining instances.
func (c *Client) Restart(ctx context.Context, job aurora.JobKey, opts RestartOptions) (RestartProgress, error) {
	ctx, stop := c.bind(ctx)
	defer stop()
	opts.BatchSize = cmp.Or(opts.BatchSize, 1)
	r := &restart{RestartOptions: opts, client: c, key: job, declined: map[int32]decline{}}
	r.tracker.MinAge = cmp.Or(opts.Watch, defaultUpdateWatch).Truncate(time.Millisecond) // as the scheduler's times are
	if opts.Instances != nil {
		r.progress.Remaining = append([]int32{}, rpc.SortedSet(opts.Instances)...) // never nil, which would mean all
	}
	err := cmp.Or(checkWatchedJob(job), opts.check())
	if err == nil {
		err = r.run(ctx)
	}
	if err == nil {
		return r.progress, nil
	}
	if r.progress.Batches > 0 && len(r.progress.Remaining) > 0 {
		err = fmt.Errorf("stopped short of instances %s: %w", task.FormatInstances(r.progress.Remaining), err)
	}
	return r.progress, fmt.Errorf("restart %s: %w", FormatJobKey(job), err)
}

func (o RestartOptions) check() error {
	switch {
	case o.Instances != nil && len(o.Instances) == 0:
		return errors.New("the list of instances is empty; nil means all")
	case o.BatchSize < 0:
		return fmt.Errorf("batch size %d is negative", o.BatchSize)
	case o.Watch < 0:
		return fmt.Errorf("watch time %v is negative", o.Watch)
	}
	return nil
}
