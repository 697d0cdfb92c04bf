package scale

import (
	"context"
	"fmt"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// maxTries bounds how often Scale starts over because the job changed between its read and its write.
	maxTries = 8
	// killTime is how long a scale-up waits for the ids of instances that are being killed, before it takes higher ones.
	killTime = time.Minute
)

// Scale sets the number of a service's instances, and returns once the scheduler has accepted that: new instances may
// still be pending, and old ones being killed. It restarts nothing, and is safe to repeat, even after
// [kiruna.ErrOutcomeUnknown]. Calls for one job take turns.
//
// It shrinks by killing the highest ids, but returns an [*UnhealthyError] rather than kill healthy instances and keep
// mostly unhealthy ones. It scales up by an update of the lowest missing ids alone, with the configuration that most
// healthy instances have. If one of these ids is still being killed, it waits up to a minute for it, and then takes a
// higher one. It aborts an active scale-up to a different count, even another process's.
//
// An instance that has lately crashed is healthy once it has run for 10 s. If the choice depends on one, Scale waits that long.
//
// During any other update it returns [ErrSkipped], as it does while a drain has a spare in the job, unless the count
// is above the job's with the spare. A job with no instances is [kiruna.ErrNotFound].
func (t *Target) Scale(ctx context.Context, job aurora.JobKey, action Action) error {
	_, err := t.scale(ctx, job, action)
	return err
}

// Plan returns what [Target.Scale] would do now, or its refusal, and changes nothing. It does not check quota or
// permissions, and goes round ids that are being killed where Scale would wait for them.
func (t *Target) Plan(ctx context.Context, job aurora.JobKey, action Action) (Plan, error) {
	action.DryRun = true
	return t.scale(ctx, job, action)
}

func (t *Target) scale(ctx context.Context, job aurora.JobKey, action Action) (Plan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()

	s := &scaling{Target: t, job: job, action: action}
	plan, err := s.run(ctx)
	if t.ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = fmt.Errorf("%w: %w", errClosed, err)
	}
	return plan, errors.WithMessagef(err, "scale %s to %d", kiruna.FormatJobKey(job), action.Count)
}

// scaling is one call of Scale or Plan.
type scaling struct {
	*Target
	job    aurora.JobKey
	action Action
	health *rollout.Health // nil until it is needed

	awaitedKills, awaitedRecovery bool
	wrote                         bool // or may have
}

func (s *scaling) run(ctx context.Context) (Plan, error) {
	if _, err := kiruna.ParseJobKey(kiruna.FormatJobKey(s.job)); err != nil {
		return Plan{}, err
	}
	if err := s.action.check(); err != nil {
		return Plan{}, err
	}
	if s.ctx.Err() != nil {
		return Plan{}, errClosed
	}
	if err := s.locks.Lock(ctx, s.job); err != nil {
		return Plan{}, errors.Wrap(err, "waiting for another call that is scaling the job")
	}
	defer s.locks.Unlock(s.job)
	defer func() {
		if s.wrote {
			s.changed(s.job)
		}
	}()

	for range maxTries {
		now, err := s.read(ctx)
		if err != nil {
			return Plan{}, err
		}
		step, err := nextStep(now, s.action)
		if err == nil {
			err = s.checkNoSpare(ctx, now.live)
		}
		if err != nil {
			return Plan{}, err
		}
		if done, err := s.apply(ctx, step, now); done || err != nil {
			return step.Plan, err
		}
	}
	return Plan{}, errors.Wrap(ErrSkipped, "others keep changing the job")
}

// read reads what the action needs to know of the job. The cache is too old to write by.
func (s *scaling) read(ctx context.Context) (now state, err error) {
	sent := time.Now()
	if now.Job, err = rollout.ReadJob(ctx, s.client, s.job); err != nil {
		return now, err
	}
	now.live = liveInstances(now.Tasks)
	if checkScalable(now) != nil || len(now.live) == s.action.Count {
		return now, nil
	}
	if len(now.live) < s.action.Count {
		summary, err := s.client.GetConfigSummary(ctx, s.job)
		if err != nil {
			return now, err
		}
		if now.configs = summary.Groups; len(now.configs) < 2 {
			return now, nil // there is no choice for health to decide
		}
	}
	return now, s.readHealth(ctx, &now, sent)
}

// readHealth fills in which instances are healthy, and which may yet prove to be.
func (s *scaling) readHealth(ctx context.Context, now *state, sent time.Time) (err error) {
	if s.health == nil {
		if s.health, err = rollout.NewHealth(ctx, s.client, s.job, 0); err != nil {
			return err
		}
	}
	if err := s.health.Observe(ctx, now.Tasks, sent); err != nil {
		return err
	}
	var healthy, recovering []*aurora.ScheduledTask
	for _, t := range now.Tasks {
		if s.health.Healthy(t) {
			healthy = append(healthy, t)
		} else if t.Status == aurora.ScheduleStatus_RUNNING && !s.awaitedRecovery {
			recovering = append(recovering, t)
		}
	}
	now.healthy, now.recovering = task.Instances(healthy), task.Instances(recovering)
	return nil
}

// apply takes a step, or clears the way for it. If it is not done, the job must be read again.
func (s *scaling) apply(ctx context.Context, step step, now state) (done bool, err error) {
	switch {
	case step.undecided:
		s.awaitedRecovery = true
		return false, s.awaitRecovery(ctx, now.recovering)
	case s.action.DryRun:
		return true, nil
	case len(step.Add)+len(step.Kill) == 0:
		if now.Update != nil {
			_, _ = s.use(s.job) // so that the scale-up is timed, even if nobody asks for a status
		}
		return true, nil
	case len(step.dying) > 0 && !s.awaitedKills:
		s.awaitedKills = true
		return false, s.awaitKills(ctx, step.dying)
	case now.Update != nil:
		s.wrote = true
		return false, rollout.AbortScaleUp(ctx, s.client, now.Update, fmt.Sprintf("Making way for a count of %d", s.action.Count))
	case len(step.Kill) > 0:
		_, err = s.client.KillInstancesWithMessage(ctx, s.job, s.action.killMessage(), step.Kill...)
	case step.config == nil || anyActive(now.configs, step.Add):
		return false, nil // the job has changed, or the read fell between a task and its replacement
	default:
		_, err = s.client.StartJobUpdate(ctx, scaleUpRequest(step.config, now.live, step.Add, s.action), s.action.Reason)
	}
	if err == nil || errors.Is(err, kiruna.ErrOutcomeUnknown) {
		s.wrote = true
	} else if errors.Is(err, kiruna.ErrJobUpdating) || errors.Is(err, kiruna.ErrNoChange) {
		return false, nil // the job has changed since it was read
	}
	return err == nil, err
}

func (s *scaling) report(w Wait) {
	if s.action.OnWait != nil {
		s.action.OnWait(w)
	}
}

// awaitRecovery lets enough time pass for the next read to tell whether the instances are healthy.
func (s *scaling) awaitRecovery(ctx context.Context, ids []int32) error {
	wait := Wait{Recovering: ids, Limit: task.MinAgeAfterCrash}
	s.report(wait)
	if !poll.Sleep(ctx, wait.Limit) {
		return errors.Wrap(ctx.Err(), wait.String())
	}
	return nil
}

// awaitKills waits until the ids to add are free, but leaves time to add others before any deadline.
func (s *scaling) awaitKills(ctx context.Context, ids []int32) error {
	limit := killTime
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	s.report(Wait{Dying: ids, Limit: limit})
	wait, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for tasks, err := range s.client.WatchJob(wait, s.job) {
		if err != nil {
			break // time is up, or the next read fails too and says why
		}
		if _, dying := idsToAdd(tasks, s.action.Count); len(dying) == 0 {
			break
		}
	}
	return errors.Wrap(ctx.Err(), "waiting for instances that are being killed")
}
