package scale

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// maxCount is far above the 4,000 instances that a scheduler allows unless its operator says otherwise.
	maxCount = 100_000
	// maxTries bounds how often Scale starts over because the job changed between its read and its write.
	maxTries = 8
	// killTime is how long a scale-up waits for the ids of instances that are being killed, before it takes higher ones.
	killTime = time.Minute
)

// ErrSkipped means that someone else's update holds the job, so its size was left alone. It is no reason for an
// autoscaler to start a cooldown. It also matches [kiruna.ErrJobUpdating].
var ErrSkipped = fmt.Errorf("skipped: %w", kiruna.ErrJobUpdating)

// Action is a size for a job.
type Action struct {
	// Count is the number of instances wanted, at least 1.
	Count int
	// Reason and Metadata are recorded on the update that grows the job, or in the events of the tasks that are killed.
	// Keys that start with "kiruna." are reserved.
	Reason   string
	Metadata map[string]string
	// DryRun reads the job, and returns any error that this shows, but changes nothing.
	DryRun bool
}

func (a Action) check() error {
	if a.Count < 1 || a.Count > maxCount {
		return errors.Errorf("the count must be from 1 to %d", maxCount)
	}
	for key := range a.Metadata {
		if strings.HasPrefix(key, task.ReservedPrefix) {
			return errors.Errorf("the metadata key %q is reserved", key)
		}
	}
	return nil
}

// killMessage holds the metadata too, since a kill has no other place for it.
func (a Action) killMessage() string {
	text := fmt.Sprintf("Scaled to %d", a.Count)
	if a.Reason != "" {
		text += ": " + a.Reason
	}
	for _, key := range slices.Sorted(maps.Keys(a.Metadata)) {
		text += fmt.Sprintf(" [%s=%s]", key, a.Metadata[key])
	}
	return text
}

// Scale sets the number of a service's instances, and returns once the scheduler has taken that on: new instances may
// still be pending, and old ones being killed. It restarts nothing, and is safe to repeat, even after
// [kiruna.ErrOutcomeUnknown]. Calls for one job take turns.
//
// It shrinks by killing the highest ids. It grows by an update of the lowest missing ids alone, with the configuration
// that most instances have. If one of these ids is still being killed, it waits up to a minute for it, and then takes a
// higher one. A scale-up that is still active, even another process's, gives way to a different count.
//
// During any other update it returns [ErrSkipped]. A job with no instances is [kiruna.ErrNotFound].
func (t *Target) Scale(ctx context.Context, job aurora.JobKey, action Action) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()

	err := t.scale(ctx, job, action)
	if t.ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = fmt.Errorf("%w: %w", errClosed, err)
	}
	return errors.WithMessagef(err, "scale %s to %d", kiruna.FormatJobKey(job), action.Count)
}

func (t *Target) scale(ctx context.Context, job aurora.JobKey, action Action) error {
	if _, err := kiruna.ParseJobKey(kiruna.FormatJobKey(job)); err != nil {
		return err
	}
	if err := action.check(); err != nil {
		return err
	}
	if t.ctx.Err() != nil {
		return errClosed
	}
	if err := t.scaling.Lock(ctx, job); err != nil {
		return errors.Wrap(err, "waiting for another call that is scaling the job")
	}
	defer t.scaling.Unlock(job)

	s := &scaling{Target: t, job: job, action: action}
	err := s.run(ctx)
	switch {
	case s.wrote:
		t.changed(job)
	case s.scalingUp:
		_, _ = t.use(job) // so that the scale-up is timed, even if nobody asks for a status
	}
	return err
}

// scaling is one call of Scale.
type scaling struct {
	*Target
	job    aurora.JobKey
	action Action

	waited    bool // for instances that are being killed
	wrote     bool // or may have
	scalingUp bool // at the last read
}

func (s *scaling) run(ctx context.Context) error {
	for range maxTries {
		now, err := rollout.ReadJob(ctx, s.client, s.job) // the cache is too old to write by
		if err != nil {
			return err
		}
		m, err := next(now, s.action.Count)
		if err != nil || s.action.DryRun {
			return err
		}
		s.scalingUp = now.Update != nil
		if done, err := s.apply(ctx, m, now); done || err != nil {
			return err
		}
	}
	return errors.Wrap(ErrSkipped, "others keep changing the job")
}

// apply takes a step, or clears the way for it. If it is not done, the job must be read again.
func (s *scaling) apply(ctx context.Context, m step, now rollout.Job) (done bool, err error) {
	switch {
	case len(m.add)+len(m.kill) == 0:
		return true, nil
	case len(m.dying) > 0 && !s.waited:
		s.waited = true
		return false, s.awaitKills(ctx)
	case now.Update != nil:
		s.wrote = true
		return false, rollout.AbortScaleUp(ctx, s.client, now.Update, fmt.Sprintf("Making way for a count of %d", s.action.Count))
	case len(m.kill) > 0:
		_, err := s.client.KillInstancesWithMessage(ctx, s.job, s.action.killMessage(), m.kill...)
		return s.afterWrite(err)
	}
	return s.grow(ctx, liveInstances(now.Tasks), m.add)
}

// awaitKills waits until the ids to add are free, but leaves time to grow before any deadline.
func (s *scaling) awaitKills(ctx context.Context) error {
	limit := killTime
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	wait, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for tasks, err := range s.client.WatchJob(wait, s.job) {
		if err != nil {
			break // time is up, or the next read fails too and says why
		}
		if m, _ := next(rollout.Job{Tasks: tasks}, s.action.Count); len(m.dying) == 0 {
			break
		}
	}
	return errors.Wrap(ctx.Err(), "waiting for instances that are being killed")
}

func (s *scaling) grow(ctx context.Context, live, add []int32) (done bool, err error) {
	summary, err := s.client.GetConfigSummary(ctx, s.job)
	if err != nil {
		return false, err
	}
	config := commonestConfig(summary.Groups, live)
	if config == nil || anyActive(summary.Groups, add) {
		return false, nil // the job has changed, or the read fell between a task and its replacement
	}
	_, err = s.client.StartJobUpdate(ctx, scaleUpRequest(config, live, add, s.action), s.action.Reason)
	return s.afterWrite(err)
}

// afterWrite notes the outcome of a write. One that was refused because the job had just changed is not an error.
func (s *scaling) afterWrite(err error) (done bool, _ error) {
	if err == nil || errors.Is(err, kiruna.ErrOutcomeUnknown) {
		s.wrote = true
	} else if errors.Is(err, kiruna.ErrJobUpdating) || errors.Is(err, kiruna.ErrNoChange) {
		return false, nil
	}
	return err == nil, err
}
