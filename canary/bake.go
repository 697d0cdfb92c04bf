package canary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// maxCheckInterval is the longest time between two runs of the checks.
const maxCheckInterval = 10 * time.Second

// errWarming is the one break that does not end a bake, since it ends by itself.
var errWarming = errors.New("warming up")

// bake judges some instances, from a pause until its resume, or after the last batch. Its methods return a [*Failure]
// if the instances fail. Any other error is no verdict.
type bake struct {
	*run
	newInstances
	instances []int32 // nil for all in the deploy's scope
	event     Event   // as last reported

	tracker  availability.Tracker
	seen     []*aurora.ScheduledTask // the tasks of the last round that read the record
	spares   []int32                 // as of that round
	read     bool                    // whether any round has read it
	warmed   bool                    // whether every check has begun to count
	guarding bool                    // whether a gate is being asked

	deadline time.Time // a break after this ends the bake
	asked    time.Time // when the checks were last asked
	good     time.Time // since when all has been well; zero if it is not
}

// judge bakes the instances that are new at p, and returns the bake, or nil if there was none to make.
func (r *run) judge(ctx context.Context, p kiruna.Progress) (*bake, error) {
	if !r.opts.Judges() {
		return nil, nil
	}
	b := &bake{
		run:     r,
		event:   Event{Job: r.job, Update: p.Key, Batch: p.Batch, Batches: p.Batches, bake: r.opts.Bake},
		tracker: availability.Tracker{MinAge: r.opts.Bake},
	}
	err := r.retryRead(ctx, func(ctx context.Context) (err error) {
		b.newInstances, err = r.readNewInstances(ctx, p.Key.ID)
		return err
	})
	switch {
	case err != nil:
		return nil, b.conclude(ctx, err)
	case len(b.crashes) == 0 && (!r.opts.BakeUnchanged || !p.Ended()):
		return nil, nil
	case p.Key.ID != "":
		b.instances = slices.Sorted(maps.Keys(b.crashes))
	}
	return b, b.pass(ctx)
}

// pass returns nil once all has been well for Options.Bake, up to the present. Called again, it carries on.
func (b *bake) pass(ctx context.Context) error {
	b.deadline = time.Now().Add(b.opts.Bake)
	b.asked = time.Time{}
	return b.conclude(ctx, b.watch(ctx))
}

// askGate asks the caller's gate, and goes on judging meanwhile. A failure ends the gate's context, and a yes counts
// only once the bake passes again.
func (b *bake) askGate(ctx context.Context, p kiruna.Progress) (kiruna.Decision, error) {
	asking, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ended := make(chan error, 1)
	b.guarding = true
	go func() {
		err := b.watch(asking)
		if asking.Err() != nil && !isFailure(err) {
			err = nil
		}
		stop(err)
		ended <- err
	}()
	decision, gateErr := b.callGate(asking, p)
	stop(nil)
	err := <-ended
	b.guarding = false

	switch {
	case gateErr == nil && decision == kiruna.Rollback:
		return decision, nil
	case isFailure(err), err != nil && !isFailure(gateErr):
		return kiruna.Hold, b.conclude(ctx, err)
	case gateErr == nil && decision == kiruna.Continue:
		return decision, b.pass(ctx)
	}
	return decision, gateErr
}

// watch judges one poll after another, until the bake is over.
func (b *bake) watch(ctx context.Context) error {
	var opts []kiruna.MonitorOption
	if len(b.instances) > 0 {
		opts = append(opts, kiruna.OnlyInstances(b.instances...))
	}
	var last error
	for snapshot, err := range b.client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{b.job}}, opts...) {
		over := false
		if err == nil {
			over, err = b.round(ctx, availability.Read{Tasks: snapshot.Jobs[b.job].Tasks, Sent: snapshot.Time})
		}
		last = err
		switch {
		case ctx.Err() != nil && !isFailure(err):
			return b.stopped(ctx)
		case errors.Is(err, kiruna.ErrUnavailable): // the bake waits through a failover, but saw nothing during it
			b.good = time.Time{}
			b.report(Waiting, kiruna.ErrUnavailable)
		case over:
			return err
		}
	}
	return cmp.Or(last, ctx.Err()) // a watch ends only with an error
}

// round takes one read of the active tasks. If the bake is over, the error is its outcome.
func (b *bake) round(ctx context.Context, read availability.Read) (over bool, err error) {
	job, err := b.observe(ctx, read, !b.read || !slices.EqualFunc(read.Tasks, b.seen, task.SameState))
	if err != nil || !job.ReadTwice {
		return err != nil, err
	}
	b.event.Instances = availability.IDs(job.Instances)
	// A task can be replaced between two polls, and its replacement must bake too.
	since := cmp.Or(b.good, time.Now())
	due := !b.guarding && time.Since(since) >= b.opts.Bake && len(job.Unhealthy()) == 0

	problem := notRunning(job)
	if problem == nil {
		if len(b.opts.Checks) > 0 && time.Since(b.asked) < b.checkInterval() {
			return false, nil
		}
		problem = b.ask(ctx, job, due || b.good.IsZero())
	}
	switch {
	case isFailure(problem), ctx.Err() != nil:
		return true, problem
	case problem != nil:
		b.good = time.Time{}
		if b.guarding || errors.Is(problem, errWarming) || time.Now().Before(b.deadline) {
			b.report(Waiting, problem)
			return false, nil
		}
	case !due:
		b.good = since
		b.report(Baking, nil)
		return false, nil
	}
	_, err = b.observe(ctx, read, true) // a task may have crashed while Prometheus was asked
	return true, cmp.Or(err, problem)
}

func (b *bake) checkInterval() time.Duration {
	if b.guarding {
		return maxCheckInterval
	}
	return min(b.opts.Bake/10, maxCheckInterval)
}

// observe returns the instances being judged. With record, it also looks for what polls of the active tasks can miss:
// a crash, or another deploy.
func (b *bake) observe(ctx context.Context, read availability.Read, record bool) (availability.Job, error) {
	var ended []*aurora.ScheduledTask
	if record {
		var err error
		if ended, err = b.readRecord(ctx, read.Tasks); err != nil {
			return availability.Job{}, err
		}
		b.seen = read.Tasks
	}
	scope := b.request.Settings.UpdateOnlyTheseInstances
	read.Tasks = slices.DeleteFunc(slices.Concat(read.Tasks, ended), func(t *aurora.ScheduledTask) bool {
		id := t.AssignedTask.InstanceId
		return slices.Contains(b.spares, id) || b.instances == nil && len(scope) > 0 && !task.InRanges(scope, id)
	})
	read.Reached = b.client.SchedulerTime()
	job := b.tracker.Observe(read)
	for _, t := range job.Ended {
		// A task is LOST with its host, which says nothing of the new code.
		if task.Crashed(t) && t.Status != aurora.ScheduleStatus_LOST && (b.read || b.counts(t)) {
			return job, &Failure{"a new task crashed: " + monitor.ProblemOfEnded(t).String()}
		}
	}
	b.read = true
	return job, nil
}

// readRecord returns the instances' ended tasks, or an error if another deploy has begun. It also finds any spare.
func (b *bake) readRecord(ctx context.Context, active []*aurora.ScheduledTask) ([]*aurora.ScheduledTask, error) {
	if b.instances == nil { // an update changes no spare
		leases := lease.Of(b.client)
		holder, err := leases.Read(ctx, b.job)
		if err == nil {
			b.spares, err = leases.Spares(ctx, b.job, holder, active)
		}
		if err != nil {
			return nil, err
		}
	}
	ended, err := b.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{
		JobKeys: []*aurora.JobKey{&b.job}, InstanceIds: b.instances, Statuses: aurora.TERMINAL_STATES,
	})
	if err != nil {
		return nil, err
	}
	updates, err := jobstate.ReadUpdates(ctx, b.client, b.job)
	if latest := updates.Deploy; latest != nil && latest.Key.ID != b.latest {
		return nil, fmt.Errorf("update %s by %q has begun meanwhile", latest.Key.ID, latest.User)
	}
	return ended, err
}

func notRunning(job availability.Job) error {
	if len(job.Instances) == 0 {
		return errors.New("there is no new instance to judge")
	}
	if down := job.Where(func(in availability.Instance) bool { return !in.Running() }); len(down) > 0 {
		return errors.New("not running: " + text.List(down, ", "))
	}
	return nil
}

// ask asks the checks for which every task has warmed up, as checker.ask does. If the bake's first answer is slow it
// says so, since nothing has yet said that the bake has begun.
func (b *bake) ask(ctx context.Context, job availability.Job, each bool) error {
	youngest := slices.MinFunc(job.Instances, func(a, b availability.Instance) int { return cmp.Compare(a.Age, b.Age) })
	var (
		warm    []string
		warming error
	)
	for _, check := range b.opts.Checks {
		if youngest.Age+time.Nanosecond >= b.opts.warmUp(check) { // a nanosecond stands for none
			warm = append(warm, check)
		} else {
			warming = fmt.Errorf("%w: the checks count once the new tasks have run for %v", errWarming, b.opts.longestWarmUp())
		}
	}
	if !b.warmed {
		b.deadline = time.Now().Add(b.opts.Bake)
		b.warmed = warming == nil
	}
	if len(warm) == 0 {
		return warming
	}

	var slow <-chan time.Time
	if b.asked.IsZero() {
		slow = time.After(slowAnswer)
	}
	b.asked = time.Now()
	on, answer := canaries{b.job, availability.Tasks(job.Instances)}, make(chan error)
	go func() { answer <- b.checker.ask(ctx, warm, on, each && warming == nil) }()
	var err error
	select {
	case err = <-answer:
	case <-slow:
		b.report(Waiting, errors.New("no answer from Prometheus yet"))
		err = <-answer
	}
	if isFailure(err) {
		return err
	}
	return cmp.Or(warming, err)
}

// stopped returns the error for a context that has ended.
func (b *bake) stopped(ctx context.Context) error {
	if b.event.State == Waiting {
		return fmt.Errorf("%w (%s)", ctx.Err(), b.event.Reason)
	}
	return ctx.Err()
}

// conclude reports an outcome, and returns it.
func (b *bake) conclude(ctx context.Context, outcome error) error {
	switch {
	case outcome == nil:
		b.report(Passed, nil)
	case isFailure(outcome):
		b.failure = outcome
		b.report(Failed, outcome)
	case errors.Is(context.Cause(ctx), kiruna.ErrStale):
		b.report(Undecided, errors.New("someone else has moved the update on; "+
			"if it goes forward, the next bake covers these instances too"))
	case ctx.Err() == nil:
		b.report(Undecided, outcome)
	}
	return outcome
}

// report passes on a state, if it is new. It is silent while a gate has the deploy's goroutine.
func (b *bake) report(state State, why error) {
	reason := ""
	if why != nil {
		reason = why.Error()
	}
	if !b.guarding && (state != b.event.State || reason != b.event.Reason) {
		b.event.State = state
		b.event.Reason = reason
		b.emit(b.event)
	}
}
