package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// DeployOptions are the options of [Client.Deploy]. The zero value approves every batch and waits for the update to end.
//
// The functions are called on the caller's goroutine, one at a time.
type DeployOptions struct {
	// KeepCount updates the instances that the job has, and adds or removes none: for a job that an autoscaler sizes.
	// Job.Instances then counts only if the job is absent. Job.Release.KeepCount does the same.
	KeepCount bool
	// Plan, if set, is the plan that was approved, for the same job and KeepCount. If the job has changed since, so that
	// the deploy would do something that the plan did not show, it returns ErrStale and writes nothing. A drain's moves
	// are no such change, nor is scaling under KeepCount, nor the same change made by someone else.
	Plan *Plan
	// Again deploys a version that a person has rolled back or reverted. Without it that is ErrHeld, which says who did
	// so and why, for as long as the scheduler keeps the update. A rollback by the scheduler, a canary or a gate that
	// names no person holds nothing.
	Again bool
	// Detach returns as soon as the update is started or adopted, or there proves to be no change. Nothing then sends
	// its pulses or resumes its auto-pauses, until Deploy is run again without Detach.
	Detach bool
	// Message goes on the update's first event.
	Message string

	// Gate is asked at each auto-pause, which is after each batch but the last. Nil means Continue, and an error means Hold.
	// It must return when its context ends, which also happens if someone else resumes or ends the update. Only a
	// Rollback counts after that, so a gate that could not finish its checks should return the context's error. To
	// record who decided and why, it calls Decided.
	Gate func(context.Context, Progress) (Decision, error)
	// OnProgress gets the update's progress at once and then on each change. While the scheduler is out of reach, the
	// first of its Problems says so.
	OnProgress func(Progress)
	// OnWait gets what Deploy is waiting for while there is no update, whenever that changes: the scheduler, another
	// operation on the job, instances that are on their way down or back, or those not yet healthy if there is no change.
	OnWait func([]Problem)
}

// Deploy takes a service from absent or old to running, and returns the last progress that it saw. It sends pulses if
// the update needs them. Giving up the wait never aborts the update.
//
// If an earlier Deploy of the same job, with the same settings, has an update active, Deploy adopts it in whatever
// state it is. Any other update is [ErrJobUpdating], except for a scale-up by package scale, which it aborts; the
// instances that the scale-up added stay.
//
// An instance whose configuration means the same as the job's is left alone, whichever tool wrote it, and new instances
// beside it get its configuration. The stored owner stays unless the job names one.
//
// If there is no change, it waits until the instances have been RUNNING for Update.Watch, or returns a [*CrashLoopError].
// The progress then has no Key.
//
// The error is nil for ROLLED_FORWARD, which can include tolerated failures, and an [*UpdateError] for any other
// ending. It is [ErrHeld] if the gate said hold, and [ErrOutcomeUnknown] if a write's reply was lost and its effect
// not found; after either, the same call carries on.
func (c *Client) Deploy(ctx context.Context, job Job, opts DeployOptions) (Progress, error) {
	opts.KeepCount = opts.KeepCount || job.Release.KeepCount
	goal, err := goalOf(job, opts.KeepCount)
	if err != nil {
		return Progress{}, err
	}
	return c.deploy(ctx, goal, opts)
}

// DeployRequest is [Client.Deploy] for a request that was put together by other means, such as from an earlier update.
// Its configuration is sent as it is, and replaces any other, even one that means the same. An owner's user that is
// empty is left out, which is how gorealis stored it.
func (c *Client) DeployRequest(ctx context.Context, request *aurora.JobUpdateRequest, opts DeployOptions) (Progress, error) {
	goal, err := goalOfRequest(request, opts.KeepCount)
	if err != nil {
		return Progress{}, err
	}
	return c.deploy(ctx, goal, opts)
}

func (c *Client) deploy(ctx context.Context, goal rollout.Goal, opts DeployOptions) (p Progress, err error) {
	ctx, end := c.traceDeploy(ctx, &opts)
	defer func() { end(p, err) }()
	switch {
	case opts.Detach && opts.Gate != nil:
		return Progress{}, usageError{errors.New("deploy: a detached deploy cannot ask a gate")}
	case opts.Plan != nil && !opts.Plan.shown.IsFor(goal):
		return Progress{}, usageError{errors.New("deploy: the plan was not made for this job and these options")}
	}
	ctx, stop := c.bind(ctx)
	defer stop()

	for first := true; ; first = false {
		d := &deployment{follower: follower{client: c, opts: opts}, goal: goal, first: first}
		if p, err := d.run(ctx); err != nil || !d.leftOldInstances(ctx, p) {
			return p, err
		}
	}
}

func goalOf(job Job, keepCount bool) (goal rollout.Goal, err error) {
	request, err := job.UpdateRequest()
	reserved := slices.IndexFunc(job.Update.Metadata, func(m KeyValue) bool { return strings.HasPrefix(m.Key, task.ReservedPrefix) })
	switch {
	case err != nil:
		return goal, err
	case job.Cron != "":
		err = errors.New("a cron job is scheduled, not deployed: the scheduler updates only services")
	case !job.Service:
		err = errors.New("a job that is not a service is created, not deployed: the scheduler updates only services")
	case reserved >= 0:
		err = errors.Errorf("update.metadata: the key %q is reserved, as are all that start with %q", job.Update.Metadata[reserved].Key, task.ReservedPrefix)
	default:
		// The fingerprint covers update.only as it was written, and the goal cuts it before anything is sent.
		request.Settings.UpdateOnlyTheseInstances = disjointRanges(job.Update.Only, math.MaxInt32)
		goal, err = rollout.NewGoal(*request, keepCount)
	}
	return goal.ByMeaning(job.match()), badJob(job.Key(), err)
}

func (j Job) match() rollout.Match {
	return rollout.Match{AnyOwner: j.Owner == nil, Secrets: j.Secrets}
}

func goalOfRequest(request *aurora.JobUpdateRequest, keepCount bool) (rollout.Goal, error) {
	if request == nil || request.TaskConfig == nil || request.TaskConfig.Job == nil || request.Settings == nil ||
		slices.Contains(request.Metadata, nil) || slices.Contains(request.Settings.UpdateOnlyTheseInstances, nil) {
		return rollout.Goal{}, errors.New("the request needs settings and a task configuration with a job key, and no nil in its lists")
	}
	goal, err := rollout.NewGoal(*request, keepCount)
	return goal, badJob(*request.TaskConfig.Job, err)
}

// badJob returns err, if there is one, as a fault of the job that was given.
func badJob(job aurora.JobKey, err error) error {
	if err == nil {
		return nil
	}
	return usageError{errors.WithMessagef(err, "job %s", FormatJobKey(job))}
}

// deployment is Deploy's work on one update.
type deployment struct {
	follower
	goal  rollout.Goal
	first bool // no update of this call has come before
}

func (d *deployment) run(ctx context.Context) (Progress, error) {
	key, err := d.begin(d.tellingOutages(ctx))
	if errors.Is(err, ErrNoChange) && !errors.Is(err, ErrOutcomeUnknown) {
		if err = d.awaitHealthy(d.tellingOutages(ctx)); err == nil {
			return Progress{Status: aurora.JobUpdateStatus_ROLLED_FORWARD}, nil
		}
		err = errors.WithMessage(err, "no change, but cannot confirm that it runs")
	}
	switch {
	case err != nil:
		return Progress{Problems: d.waitingFor}, errors.WithMessagef(err, "deploy %s", FormatJobKey(d.goal.Key()))
	case d.opts.Detach:
		return d.detach(ctx, key)
	}
	return d.follow(ctx, key, d.goal.Settings())
}

// detach returns the progress of an update that has started, which matters more than a failed read of it.
func (d *deployment) detach(ctx context.Context, key UpdateKey) (Progress, error) {
	p := Progress{Key: key}
	if details, err := d.client.GetJobUpdate(ctx, key); err == nil {
		p = UpdateProgress(details)
		if d.strategyDropped(d.goal.Settings(), details.Update.Instructions.Settings, p.Total) {
			return d.follow(ctx, key, d.goal.Settings()) // which takes it back
		}
	}
	return p, nil
}

// leftOldInstances reports whether an update that kept the count has left old instances behind: an autoscaler can add some
// between Deploy's read and its write. If the update's own instances differ again, someone else has changed them.
func (d *deployment) leftOldInstances(ctx context.Context, p Progress) bool {
	if !d.opts.KeepCount || d.opts.Detach || p.Seq == 0 {
		return false
	}
	plan, err := d.client.plan(ctx, d.goal, DeployOptions{Again: true})
	if err != nil || plan.Blocked || len(plan.Updated) == 0 {
		return false // a failed check does not undo the update's success
	}
	return !slices.ContainsFunc(p.Instances, func(i InstanceProgress) bool { return slices.Contains(plan.Updated, i.ID) })
}

// maxDeployAttempts bounds how often Deploy starts over because the job changed between its read and its write.
const maxDeployAttempts = 8

// begin starts the update or adopts it. It returns ErrNoChange only if no update but a scale-up is active.
func (d *deployment) begin(ctx context.Context) (UpdateKey, error) {
	goal, err := d.goal.Sendable(ctx, d.client)
	if err != nil {
		return UpdateKey{}, err
	}
	d.goal = goal
	var unchanged bool
	for range maxDeployAttempts {
		now, updates, err := rollout.ReadAll(ctx, d.client, d.goal.Key())
		if err != nil {
			return UpdateKey{}, err
		}
		switch d.goal.Next(now) {
		case rollout.Adopt:
			return UpdateKeyOf(now.Update.Key), nil
		case rollout.Refuse:
			return UpdateKey{}, checkNoUpdate("startJobUpdate", now.Update)
		case rollout.AwaitKills:
			unchanged, err = false, d.awaitKills(ctx)
		case rollout.Start:
			if unchanged {
				return UpdateKey{}, ErrNoChange
			}
			var key UpdateKey
			switch key, err = d.start(ctx, now, updates); {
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

func (d *deployment) start(ctx context.Context, now rollout.Job, updates []*aurora.JobUpdateSummary) (UpdateKey, error) {
	diff, err := d.goal.Update(ctx, d.client, now)
	if err != nil {
		return UpdateKey{}, err
	}
	if diff.NoChange() && len(now.Tasks) > 0 {
		return UpdateKey{}, ErrNoChange
	}
	if !d.opts.Again {
		if held, err := d.goal.TakenBack(ctx, d.client, updates, diff); err != nil || held != "" {
			return UpdateKey{}, cmp.Or[error](err, restatedError{ErrHeld, held})
		}
	}
	if plan := d.opts.Plan; plan != nil {
		if surprise := plan.shown.Surprise(diff); surprise != "" {
			return UpdateKey{}, stalePlan(surprise)
		}
		if plan.Adopts && d.first {
			return UpdateKey{}, stalePlan("its update has ended")
		}
	}
	return d.client.StartJobUpdate(ctx, diff.Request, d.opts.Message)
}

func stalePlan(how string) error {
	return errors.WithStack(restatedError{ErrStale, "the job has changed since it was planned: " + how + "; plan again"})
}

// awaitKills waits until the tasks that are being killed have ended, or an update holds the job.
func (d *deployment) awaitKills(ctx context.Context) error {
	err := d.client.awaitJob(ctx, d.goal.Key(), nil, d.report, func(job rollout.Job, _ time.Time) ([]*aurora.ScheduledTask, error) {
		if d.goal.Next(job) != rollout.AwaitKills {
			return nil, nil
		}
		return d.goal.BeingKilled(job), nil
	})
	if err == nil {
		d.waitingFor = nil
	}
	return err
}

// awaitHealthy waits until the instances of a job that needs no change are healthy.
func (d *deployment) awaitHealthy(ctx context.Context) error {
	if d.opts.Detach {
		return nil
	}
	health, err := rollout.NewHealth(ctx, d.client, d.goal.Key(), d.goal.Watch())
	if err != nil {
		return err
	}
	return d.client.awaitJob(ctx, d.goal.Key(), nil, d.report, func(job rollout.Job, sent time.Time) ([]*aurora.ScheduledTask, error) {
		if err := checkNoUpdate("startJobUpdate", job.Update); err != nil {
			return nil, err
		}
		if err := health.Observe(ctx, job.Tasks, sent); err != nil {
			return nil, err
		}
		unhealthy := slices.DeleteFunc(d.goal.InScope(job), health.Healthy)
		if loops := health.CrashLoops(unhealthy); len(loops) > 0 {
			return nil, newCrashLoopError(loops[0])
		}
		if len(unhealthy) > 0 {
			return unhealthy, nil
		}
		reached, err := d.goal.Reached(ctx, d.client, job)
		if errors.Is(err, rollout.ErrChanged) && d.opts.Plan != nil {
			return nil, stalePlan(err.Error())
		}
		if reached || err != nil {
			return nil, err
		}
		return nil, errPollAgain
	})
}

// checkNoUpdate returns the refusal that a write would meet during any update but a scale-up, for callers to treat like
// the scheduler's own.
func checkNoUpdate(method string, update *aurora.JobUpdateSummary) error {
	if update == nil || task.IsScaleUp(update) {
		return nil
	}
	key := UpdateKeyOf(update.Key)
	return errors.WithStack(&ResponseError{
		Method:   method,
		Code:     aurora.ResponseCode_JOB_UPDATING_ERROR,
		Messages: []string{fmt.Sprintf("update %s by %q is %s", key, update.User, update.State.Status)},
		Update:   key,
	})
}

// abortScaleUpMessage goes on a scale-up that a deploy or a restart aborts.
const abortScaleUpMessage = "Making way for other work; the new instances stay"

// errPollAgain is the answer to awaitJob for a read that proves to be incomplete.
const errPollAgain = sentinel("the poll missed an instance")

// awaitJob watches some instances of a job, or all if none is given, until awaited returns no tasks, or an error that will
// not pass. awaited gets each read, and when it was sent. report gets the reasons for waiting whenever they change.
func (c *Client) awaitJob(ctx context.Context, key aurora.JobKey, instances []int32, report func([]Problem),
	awaited func(rollout.Job, time.Time) ([]*aurora.ScheduledTask, error),
) error {
	var (
		opts     []MonitorOption
		problems []Problem
		failure  error
	)
	if len(instances) > 0 {
		opts = append(opts, OnlyInstances(instances...))
	}
	for s, err := range c.Watch(ctx, Scope{Jobs: []aurora.JobKey{key}}, opts...) {
		if failure = err; err != nil {
			continue // the watch ends after one that will not pass
		}
		tasks, err := awaited(rollout.Job(s.Jobs[key]), s.Time)
		if errors.Is(err, errPollAgain) || errors.Is(err, ErrUnavailable) {
			continue
		}
		if err != nil || len(tasks) == 0 {
			return err
		}
		if now := c.explainTasks(ctx, key, tasks); ctx.Err() == nil && !slices.Equal(now, problems) {
			problems = now
			report(problems)
		}
	}
	if len(problems) > 0 {
		return errors.WithMessage(failure, "waiting for "+text.List(problems, "; "))
	}
	return failure
}
