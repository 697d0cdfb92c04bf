package kiruna

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// DeployOptions are the options of [Client.Deploy]. The zero value approves every batch and waits for the update to
// end.
//
// The functions are called on the caller's goroutine, one at a time.
type DeployOptions struct {
	// KeepCount updates the instances that the job has, and adds or removes none: for a job that an autoscaler sizes.
	// Job.Instances then counts only if the job is absent. Job.Release.KeepCount does the same.
	KeepCount bool
	// Plan, if set, is the plan that was approved, for the same job and KeepCount. If the job has changed since, so
	// that the deploy would do something that the plan did not show, it returns ErrStale and writes nothing. A drain's
	// moves are no such change, nor is scaling under KeepCount, nor the same change made by someone else.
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

	// Gate is asked at each auto-pause, which is after each batch but the last. Nil means Continue, and an error means
	// Hold. It must return when its context ends, which also happens if someone else resumes or ends the update. Only a
	// Rollback counts after that, so a gate that could not finish its checks should return the context's error. To
	// record who decided and why, it calls Decided.
	Gate func(context.Context, Progress) (Decision, error)
	// OnProgress gets the update's progress at once and then on each change. While the scheduler is out of reach, the
	// first of its Problems says so.
	OnProgress func(Progress)
	// OnWait gets what Deploy is waiting for while there is no update, whenever that changes: the scheduler, another
	// operation on the job, instances that are on their way down or back, or those not yet healthy if there is no
	// change.
	OnWait func([]Problem)
}

// Deploy takes a service from absent or old to running, and returns the last progress that it saw. It sends pulses if
// the update needs them. Giving up the wait never aborts the update.
//
// If an earlier Deploy of the same job, with the same settings, has an update active, Deploy adopts it in whatever
// state it is. Any other update is [ErrJobUpdating], except for a scale-up by package scale, which it aborts; the
// instances that the scale-up added stay.
//
// Before it starts an update, it waits for a restart, a drain or a scale that holds the job, and for the instances that
// one has taken down, but never for one that has crashed. A drain's spare instance is not counted, and is left alone.
//
// An instance whose configuration means the same as the job's is left alone, whichever tool wrote it, and new instances
// beside it get its configuration. The stored owner stays unless the job names one.
//
// If there is no change, it waits until the instances have been RUNNING for Update.Watch, or returns a
// [*CrashLoopError]. The progress then has no Key.
//
// The error is nil for ROLLED_FORWARD, which can include tolerated failures, and an [*UpdateError] for any other
// ending. It is [ErrHeld] if the gate said hold, and [ErrOutcomeUnknown] if a write's reply was lost and its effect
// not found; after either, the same call carries on. [Classify] sorts the errors.
//
// A job whose Release has a bake or checks is refused, since only package canary can judge them.
func (c *Client) Deploy(ctx context.Context, job Job, opts DeployOptions) (Progress, error) {
	if job.Release.Bake > 0 || len(job.Release.Checks) > 0 {
		return Progress{}, badJob(job.Key(), errors.New("its release has a bake or checks, so it needs canary.Deploy"))
	}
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
	opts.KeepCount = opts.KeepCount || opts.Plan != nil && opts.Plan.shown.RevertKeepsCount()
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
		return Progress{}, usageError(errors.New("deploy: a detached deploy cannot ask a gate"))
	case opts.Plan != nil && !opts.Plan.shown.IsFor(goal):
		return Progress{}, usageError(errors.New("deploy: the plan was not made for this job and these options"))
	}
	ctx, stop := c.bind(ctx)
	defer stop()

	for first := true; ; first = false {
		d := &deployment{follower: follower{client: c, opts: opts}, goal: goal, first: first}
		d.tracker.MinAge = min(goal.Watch(), task.MinAgeAfterCrash)
		if p, err := d.run(ctx); err != nil || !d.leftOldInstances(ctx, p) {
			return p, err
		}
	}
}

func goalOf(job Job, keepCount bool) (goal rollout.Goal, err error) {
	request, err := job.UpdateRequest()
	reserved := slices.IndexFunc(job.Update.Metadata, func(m KeyValue) bool {
		return strings.HasPrefix(m.Key, task.ReservedPrefix)
	})
	switch {
	case err != nil:
		return goal, err
	case job.Cron != "":
		err = errors.New("a cron job is scheduled, not deployed: the scheduler updates only services")
	case !job.Service:
		err = errors.New("a job that is not a service is created, not deployed: the scheduler updates only services")
	case reserved >= 0:
		err = errors.Errorf("update.metadata: the key %q is reserved, as are all that start with %q",
			job.Update.Metadata[reserved].Key, task.ReservedPrefix)
	default:
		// The fingerprint covers update.only as it was written, and the goal cuts it before anything is sent.
		request.Settings.UpdateOnlyTheseInstances = disjointRanges(job.Update.Only, math.MaxInt32)
		goal, err = rollout.NewGoal(*request, keepCount)
	}
	return goal.ByMeaning(rollout.MatchFor(job.Owner, job.Secrets)), badJob(job.Key(), err)
}

func goalOfRequest(request *aurora.JobUpdateRequest, keepCount bool) (rollout.Goal, error) {
	if request == nil || request.TaskConfig == nil || request.TaskConfig.Job == nil || request.Settings == nil ||
		slices.Contains(request.Metadata, nil) || slices.Contains(request.Settings.UpdateOnlyTheseInstances, nil) {
		const needs = "settings and a task configuration with a job key, and no nil in its lists"
		return rollout.Goal{}, usageError(errors.New("the request needs " + needs))
	}
	goal, err := rollout.NewGoal(*request, keepCount)
	return goal, badJob(*request.TaskConfig.Job, err)
}

// badJob returns err, if there is one, as a fault of the job that was given.
func badJob(job aurora.JobKey, err error) error {
	if err == nil {
		return nil
	}
	return usageError(errors.WithMessagef(err, "job %s", FormatJobKey(job)))
}

// deployment is Deploy's work on one update.
type deployment struct {
	follower
	goal    rollout.Goal
	first   bool          // no update of this call has come before
	seen    rollout.State // at the last read before the update
	tracker availability.Tracker

	lease   *lease.Lease  // while the deploy holds the job's lease
	dead    *lease.Holder // a lease that could not be cleared, and is not waited for
	other   *lease.Holder // another's lease at the last read, or nil
	late    int           // how often a read was too old for its write
	inDoubt error         // of a start that may have been applied, or may be yet
}

func (d *deployment) run(ctx context.Context) (p Progress, err error) {
	key, err := d.begin(d.tellingOutages(ctx))
	switch {
	case errors.Is(err, ErrNoChange) && !errors.Is(err, ErrOutcomeUnknown):
		p, err = d.unchanged(d.tellingOutages(ctx))
	case err != nil:
		return d.failure(err)
	case d.opts.Detach:
		p, err = d.detach(ctx, key)
	default:
		p, err = d.follow(ctx, key, d.goal.Settings())
	}
	if p.Ended() && !d.opts.Detach {
		d.clearUp(ctx, p)
	}
	return p, err
}

// failure ends a deploy that has no update.
func (d *deployment) failure(err error) (Progress, error) {
	return Progress{Problems: d.waitingFor}, errors.WithMessagef(err, "deploy %s", FormatJobKey(d.goal.Key()))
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

// unchanged ends a deploy that needs no update.
func (d *deployment) unchanged(ctx context.Context) (Progress, error) {
	if !d.opts.Detach {
		if err := d.awaitHealthy(ctx); err != nil {
			return d.failure(errors.WithMessage(err, "no change, but cannot confirm that it runs"))
		}
	}
	return Progress{Status: aurora.JobUpdateStatus_ROLLED_FORWARD}, nil
}

// awaitHealthy waits until the instances of a job that needs no change are healthy.
func (d *deployment) awaitHealthy(ctx context.Context) error {
	tracker := availability.Tracker{MinAge: d.goal.Watch()}
	return d.await(ctx, func(now rollout.State) ([]*aurora.ScheduledTask, error) {
		if err := checkNoUpdate("startJobUpdate", now.Update); err != nil {
			return nil, err
		}
		job, err := now.Observe(ctx, d.client, &tracker)
		if err != nil {
			return nil, err
		}
		unhealthy := slices.DeleteFunc(d.goal.InScope(now), job.Healthy)
		for _, t := range unhealthy {
			if instance, _ := job.Instance(t.AssignedTask.InstanceId); instance.CrashLoop() != nil {
				return nil, newCrashLoopError(instance.Crashes)
			}
		}
		if len(unhealthy) > 0 {
			return unhealthy, nil
		}
		reached, err := d.goal.Reached(ctx, d.client, now)
		switch {
		case errors.Is(err, rollout.ErrChanged):
			return nil, fault.Restate(err.Error()+"; plan again", ErrStale)
		case reached || err != nil:
			return nil, err
		}
		return nil, errReadAgain
	})
}

// longestClearing bounds clearUp. A lease is known to be dead after a minute.
const longestClearing = 2 * time.Minute

// clearUp clears the dead surge that an update has worked around, or a lease that this deploy has left: in an earlier
// run, or after a start in doubt. What it cannot clear is left to the next operation, and does not undo the result.
func (d *deployment) clearUp(ctx context.Context, p Progress) {
	workedAround := p.Seq > 0 && (d.other != nil || len(d.seen.Spares) > 0)
	leftOwn := d.inDoubt != nil || d.other != nil && d.other.Operation == deployOperation
	if !workedAround && !leftOwn {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, longestClearing)
	defer cancel()
	if d.inDoubt != nil { // Finish would take this deploy's own last renewal for a sign of life
		_, _ = d.client.leases.Await(ctx, d.goal.Key(), d.reportHolder)
	}
	if err := d.client.leases.Finish(ctx, d.goal.Key(), d.reportHolder); err != nil {
		d.client.log.WarnContext(ctx, "a dead lease is left", "job", FormatJobKey(d.goal.Key()), "error", err.Error())
	}
}

// leftOldInstances reports whether an update that kept the count has left old instances behind: an autoscaler can add
// some between Deploy's read and its write. If the update's own instances differ again, someone else has changed them.
func (d *deployment) leftOldInstances(ctx context.Context, p Progress) bool {
	if !d.opts.KeepCount || d.opts.Detach || p.Seq == 0 {
		return false
	}
	plan, err := d.client.plan(ctx, d.goal, DeployOptions{Again: true})
	if err != nil || plan.Blocked || len(plan.Updated) == 0 {
		return false // a failed check does not undo the update's success
	}
	return !slices.ContainsFunc(p.Instances, func(i InstanceProgress) bool {
		return slices.Contains(plan.Updated, i.ID)
	})
}
