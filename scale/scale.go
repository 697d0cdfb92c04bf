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
	leave, err := t.takeTurn(ctx, job)
	if err != nil {
		return err
	}
	defer leave()

	s := &scaling{Target: t, job: job, action: action}
	err = s.run(ctx)
	switch {
	case s.wrote:
		t.changed(job)
	case s.scalingUp:
		_, _ = t.use(job) // so that the scale-up is timed, even if nobody asks for a status
	}
	if err != nil && s.doubt != nil {
		return s.inDoubt(ctx, err)
	}
	return err
}

// inDoubt keeps the text of an error that followed a lost kill, but not its claim that nothing was done.
func (s *scaling) inDoubt(ctx context.Context, later error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("%w; then %w", s.doubt, ctx.Err())
	}
	return fmt.Errorf("%w; then %s", s.doubt, later.Error())
}

// takeTurn waits until no other call is scaling the job.
func (t *Target) takeTurn(ctx context.Context, job aurora.JobKey) (leave func(), err error) {
	for t.ctx.Err() == nil {
		t.mu.Lock()
		ended, busy := t.scaling[job]
		if !busy {
			ended = make(chan struct{})
			t.scaling[job] = ended
		}
		t.mu.Unlock()
		if !busy {
			return func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				delete(t.scaling, job)
				close(ended)
			}, nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, errors.Wrap(ctx.Err(), "waiting for another call that is scaling the job")
		}
	}
	return nil, errClosed
}

// scaling is one call of Scale.
type scaling struct {
	*Target
	job    aurora.JobKey
	action Action

	waited    bool  // for instances that are being killed
	wrote     bool  // or may have
	scalingUp bool  // at the last read
	doubt     error // of a kill whose reply was lost
}

func (s *scaling) run(ctx context.Context) error {
	for range maxTries {
		now, err := s.readJob(ctx)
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

// readJob reads the job afresh: the cache is too old to write by.
func (s *scaling) readJob(ctx context.Context) (now kiruna.JobSnapshot, err error) {
	updates, err := s.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &s.job, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
	if err != nil {
		return now, err
	}
	for _, update := range updates { // one at most
		now.Update = update
	}
	now.Tasks, err = s.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&s.job}, Statuses: aurora.ACTIVE_STATES})
	return now, err
}

// apply takes a step, or clears the way for it. If it is not done, the job must be read again.
func (s *scaling) apply(ctx context.Context, m step, now kiruna.JobSnapshot) (done bool, err error) {
	switch {
	case len(m.add)+len(m.kill) == 0:
		return true, nil
	case len(m.dying) > 0 && !s.waited:
		s.waited = true
		return false, s.awaitKills(ctx)
	case now.Update != nil:
		s.wrote = true
		return false, s.abortScaleUp(ctx, now.Update, fmt.Sprintf("Making way for a count of %d", s.action.Count))
	case len(m.kill) > 0:
		return s.shrink(ctx, m.kill)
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
		if m, _ := next(kiruna.JobSnapshot{Tasks: tasks}, s.action.Count); len(m.dying) == 0 {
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
	unknown := errors.Is(err, kiruna.ErrOutcomeUnknown)
	s.wrote = s.wrote || err == nil || unknown
	if !unknown && (errors.Is(err, kiruna.ErrJobUpdating) || errors.Is(err, kiruna.ErrNoChange)) {
		return false, nil
	}
	return err == nil, err
}

// shrink uses the generated client, since KillInstances takes no message. After a lost reply, the next read tells
// whether anything is left to kill; a late first copy then finds the same instances dying, and does nothing.
func (s *scaling) shrink(ctx context.Context, ids []int32) (done bool, err error) {
	reply, err := aurora.NewAuroraAdminClient(s.client.Thrift()).KillTasks(ctx, &s.job, ids, s.action.killMessage())
	switch {
	case errors.Is(err, kiruna.ErrOutcomeUnknown):
		s.wrote, s.doubt = true, err
		return false, nil
	case err != nil:
		return false, err
	case reply.ResponseCode == aurora.ResponseCode_OK:
		s.wrote = true
		return true, nil
	case reply.ResponseCode == aurora.ResponseCode_JOB_UPDATING_ERROR:
		return false, nil
	}
	refusal := &kiruna.ResponseError{Method: "killTasks", Code: reply.ResponseCode}
	for _, detail := range reply.Details {
		refusal.Messages = append(refusal.Messages, detail.GetMessage())
	}
	return false, errors.WithStack(refusal)
}

// abortScaleUp aborts a scale-up. Its tasks stay, pending or not.
func (t *Target) abortScaleUp(ctx context.Context, update *aurora.JobUpdateSummary, message string) error {
	err := t.client.AbortJobUpdate(ctx, kiruna.UpdateKeyOf(update.Key), message)
	if refusal := new(kiruna.ResponseError); errors.As(err, &refusal) && refusal.Code == aurora.ResponseCode_INVALID_REQUEST {
		return nil // it has just ended by itself
	}
	return errors.WithMessage(err, "end the earlier scale-up")
}
