package kiruna

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// DeployOptions says how [Client.Deploy] goes about it. The zero value deploys to the end, and asks nobody.
//
// The functions are called on the caller's goroutine, one at a time.
type DeployOptions struct {
	// KeepCount updates the instances that the job has, and adds or removes none: for a job that an autoscaler sizes.
	// Job.Instances then counts only if the job is absent.
	KeepCount bool
	// Detach returns as soon as the update is started or adopted, or there proves to be no change. Nothing then sends
	// its pulses or resumes its auto-pauses, until Deploy is run again without Detach.
	Detach bool
	// Message goes on the update's first event.
	Message string

	// Gate is asked at each auto-pause, once for each batch. Nil means Continue, and an error means Hold.
	// It must return when its context ends, which also happens if someone else resumes or ends the update. Only a
	// Rollback counts after that, so a gate that could not finish its checks should return the context's error.
	Gate func(context.Context, Progress) (Decision, error)
	// OnProgress gets the update's progress at once and then on each change.
	OnProgress func(Progress)
	// OnWait gets the instances that Deploy is waiting for while there is no update, whenever they change: those still
	// being killed before it starts one, or those not yet running when there is no change.
	OnWait func([]Problem)
}

// Deploy takes a service from absent or old to running, and returns the last progress that it saw. It sends pulses if
// the update needs them. Giving up the wait never aborts the update.
//
// If an earlier Deploy of the same job, with the same settings, has an update active, Deploy adopts it in whatever
// state it is. Any other update is [ErrJobUpdating], except for a growth by package scale, which it ends; the
// instances that the growth added stay.
//
// If there is no change, it waits until the instances are running. The progress then has no Key.
//
// The error is nil for ROLLED_FORWARD, which can include tolerated failures, and an [*UpdateError] for any other
// ending. It is [ErrHeld] if the gate said hold, and [ErrOutcomeUnknown] if a write's reply was lost for good; after
// either, the same call carries on.
func (c *Client) Deploy(ctx context.Context, job Job, opts DeployOptions) (Progress, error) {
	if opts.Detach && opts.Gate != nil {
		return Progress{}, errors.New("deploy: a detached deploy cannot ask a gate")
	}
	goal, err := newDeployGoal(job, opts.KeepCount)
	if err != nil {
		return Progress{}, err
	}
	ctx, stop := c.bind(ctx)
	defer stop()

	for {
		d := &deployment{client: c, goal: goal, opts: opts}
		if p, err := d.run(ctx); err != nil || !d.missedSome(ctx, p) {
			return p, err
		}
	}
}

// deployment is Deploy's work on one update.
type deployment struct {
	client *Client
	goal   deployGoal
	opts   DeployOptions

	waitingFor []Problem // as last given to OnWait
	approved   milestone // the last that the gate let through
}

func (d *deployment) run(ctx context.Context) (Progress, error) {
	key, err := d.begin(ctx)
	switch {
	case errors.Is(err, ErrNoChange) && !errors.Is(err, ErrOutcomeUnknown):
		return d.awaitRunning(ctx)
	case err != nil:
		return Progress{Problems: d.waitingFor}, errors.WithMessagef(err, "deploy %s", FormatJobKey(d.goal.job))
	case d.opts.Detach:
		return d.glance(ctx, key), nil
	}
	return d.follow(ctx, key)
}

// missedSome reports whether an update that kept the count has left old instances behind: an autoscaler can add some
// between Deploy's look and its write. If the update's own instances have changed again, that is someone else's doing.
func (d *deployment) missedSome(ctx context.Context, p Progress) bool {
	if !d.opts.KeepCount || d.opts.Detach || p.Seq == 0 {
		return false
	}
	plan, err := d.client.plan(ctx, d.goal)
	if err != nil || plan.Blocked || len(plan.Updated) == 0 {
		return false // a failed check does not undo the update's success
	}
	return !slices.ContainsFunc(p.Instances, func(i InstanceProgress) bool { return slices.Contains(plan.Updated, i.ID) })
}

// deployLooks bounds how often Deploy looks again because the job changed between its look and its write.
const deployLooks = 8

// begin starts the update or adopts it. It returns ErrNoChange only if no update but a growth is active.
func (d *deployment) begin(ctx context.Context) (UpdateKey, error) {
	var unchanged bool
	for range deployLooks {
		now, err := rollout.ReadJob(ctx, d.client, d.goal.job)
		if err != nil {
			return UpdateKey{}, err
		}
		switch d.goal.next(now) {
		case adoptUpdate:
			return UpdateKeyOf(now.Update.Key), nil
		case yieldToUpdate:
			return UpdateKey{}, checkNotHeld("startJobUpdate", now.Update)
		case awaitKills:
			unchanged, err = false, d.awaitKills(ctx)
		case startUpdate:
			if unchanged {
				return UpdateKey{}, ErrNoChange
			}
			var key UpdateKey
			switch key, err = d.start(ctx, now); {
			case err == nil, errors.Is(err, ErrOutcomeUnknown):
				return key, err
			case errors.Is(err, ErrNoChange): // which is also the answer if an update has just done the same
				unchanged, err = true, nil
			case errors.Is(err, ErrJobUpdating):
				err = rollout.AbortScaleUp(ctx, d.client, now.Update, abortScaleUpMessage)
			}
		}
		if err != nil {
			return UpdateKey{}, err
		}
	}
	return UpdateKey{}, errors.Wrap(ErrJobUpdating, "others keep changing the job")
}

func (d *deployment) start(ctx context.Context, now rollout.Job) (UpdateKey, error) {
	request, err := d.goal.requestFor(now.Tasks)
	if err != nil {
		return UpdateKey{}, err
	}
	return d.client.StartJobUpdate(ctx, request, d.opts.Message)
}

// glance returns an update's progress, or just its key: that the update has started matters more than a failed read.
func (d *deployment) glance(ctx context.Context, key UpdateKey) Progress {
	details, err := d.client.GetJobUpdate(ctx, key)
	if err != nil {
		return Progress{Key: key}
	}
	return UpdateProgress(details)
}

// awaitKills waits until the tasks that are being killed have ended, or an update holds the job.
func (d *deployment) awaitKills(ctx context.Context) error {
	err := d.client.awaitJob(ctx, d.goal.job, d.report, func(s Snapshot) ([]*aurora.ScheduledTask, error) {
		now := rollout.Job(s.Jobs[d.goal.job])
		if d.goal.next(now) != awaitKills {
			return nil, nil
		}
		return d.goal.dying(now.Tasks), nil
	})
	if err == nil {
		d.waitingFor = nil
	}
	return err
}

// awaitRunning waits until the instances of a job that needs no change are running.
func (d *deployment) awaitRunning(ctx context.Context) (Progress, error) {
	done := Progress{Status: aurora.JobUpdateStatus_ROLLED_FORWARD}
	if d.opts.Detach {
		return done, nil
	}
	health := steadiness{watch: d.goal.watch()}
	err := d.client.awaitJob(ctx, d.goal.job, d.report, func(s Snapshot) ([]*aurora.ScheduledTask, error) {
		now := rollout.Job(s.Jobs[d.goal.job])
		if err := checkNotHeld("startJobUpdate", now.Update); err != nil {
			return nil, err
		}
		if waiting := health.unsteady(d.goal.covered(now.Tasks), s.Time); len(waiting) > 0 {
			return waiting, nil
		}
		return nil, d.checkUnchanged(ctx, now.Tasks)
	})
	if err != nil {
		return Progress{Problems: d.waitingFor}, errors.WithMessagef(err, "deploy %s: no change, but cannot confirm that it runs", FormatJobKey(d.goal.job))
	}
	return done, nil
}

// checkUnchanged makes sure that the running tasks are the ones wanted: the job may have been changed during the wait,
// and a poll that falls between a task's end and its replacement lacks the very instance that is not running.
func (d *deployment) checkUnchanged(ctx context.Context, tasks []*aurora.ScheduledTask) error {
	request, err := d.goal.requestFor(tasks)
	if err != nil {
		return err
	}
	reply, err := d.client.GetJobUpdateDiff(ctx, request)
	if err != nil {
		return err
	}
	diff, err := newUpdateDiff(reply)
	if err != nil {
		return err
	}
	polled := task.ByInstance(tasks)
	missed := func(id int32) bool { return polled[id] == nil && inUpdateScope(d.goal.request.Settings, id) }
	switch {
	case slices.ContainsFunc(diff.ids(fateUnchanged), missed):
		return errPollAgain
	case len(tasks) == 0 || len(slices.Concat(reply.Add, reply.Update, reply.Remove)) > 0:
		return errors.New("someone else has changed or killed its instances meanwhile")
	}
	return nil
}

func (d *deployment) report(problems []Problem) {
	d.waitingFor = problems
	if d.opts.OnWait != nil {
		d.opts.OnWait(slices.Clone(problems))
	}
}
