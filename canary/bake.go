package canary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// maxCheckInterval is the longest time between two runs of the checks.
const maxCheckInterval = 10 * time.Second

// bake judges some instances once.
type bake struct {
	*run
	subject

	health task.Health
	seen   []*aurora.ScheduledTask // the tasks of the last round that read the record
	read   bool                    // whether any round has

	began time.Time
	asked time.Time // when the checks were last asked
	good  time.Time // since when all has been well; zero if it is not
}

// watch returns nil if the bake passes, and a [*Failure] if it fails. Any other error is no verdict.
func (b *bake) watch(ctx context.Context) error {
	b.began = time.Now()
	var opts []kiruna.MonitorOption
	if len(b.instances) > 0 {
		opts = append(opts, kiruna.OnlyInstances(b.instances...))
	}
	var last error
	for snapshot, err := range b.client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{b.event.Job}}, opts...) {
		over := false
		if err == nil {
			over, err = b.round(ctx, b.inScope(task.Live(snapshot.Jobs[b.event.Job].Tasks)), snapshot.Time)
		}
		switch last = err; {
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

// round takes one read of the tasks. If the bake is over, the error is its outcome.
func (b *bake) round(ctx context.Context, tasks []*aurora.ScheduledTask, sent time.Time) (over bool, err error) {
	b.event.Instances = task.Instances(tasks)
	b.health.Observe(tasks, sent, b.client.SchedulerTime())
	if !b.read || !slices.EqualFunc(tasks, b.seen, task.SameState) {
		if err := b.readRecord(ctx, tasks); err != nil {
			return true, err
		}
	}

	problem := b.notRunning(tasks)
	if problem == nil {
		if len(b.opts.Checks) > 0 && time.Since(b.asked) < min(b.opts.Bake/10, maxCheckInterval) {
			return false, nil
		}
		problem = b.ask(ctx, tasks)
	}
	switch {
	case isFailure(problem), ctx.Err() != nil:
		return true, problem
	case problem != nil:
		b.good = time.Time{}
		if over = time.Since(b.began) >= b.opts.Bake; !over {
			b.report(Waiting, problem)
		}
	default:
		if b.good.IsZero() {
			b.good = time.Now()
			b.report(Baking, nil)
		}
		// A task can be replaced between two polls, and its replacement must bake too.
		over = time.Since(b.good) >= b.opts.Bake && len(b.health.Unhealthy(tasks, b.opts.Bake)) == 0
	}
	if !over {
		return false, nil
	}
	return true, cmp.Or(b.readRecord(ctx, tasks), problem)
}

// ask is checker.ask. If the bake's first answer is slow it says so, since nothing has yet said that the bake has begun.
func (b *bake) ask(ctx context.Context, tasks []*aurora.ScheduledTask) error {
	var slow <-chan time.Time
	if b.asked.IsZero() {
		slow = time.After(slowAnswer)
	}
	b.asked = time.Now()
	job, answer := b.event.Job, make(chan error)
	go func() { answer <- b.checker.ask(ctx, job, tasks) }()
	select {
	case err := <-answer:
		return err
	case <-slow:
		b.report(Waiting, errors.New("no answer from Prometheus yet"))
		return <-answer
	}
}

func (b *bake) notRunning(tasks []*aurora.ScheduledTask) error {
	if len(tasks) == 0 {
		return errors.New("there is no new instance to judge")
	}
	var problems []monitor.Problem
	for _, t := range tasks {
		if t.Status != aurora.ScheduleStatus_RUNNING {
			problems = append(problems, monitor.ProblemOf(t, ""))
		}
	}
	if len(problems) > 0 {
		return errors.New("not running: " + text.List(problems, ", "))
	}
	return nil
}

// readRecord looks for what polls of the active tasks can miss: a crash, or another deploy.
func (b *bake) readRecord(ctx context.Context, tasks []*aurora.ScheduledTask) error {
	ended, err := b.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{
		JobKeys: []*aurora.JobKey{&b.event.Job}, InstanceIds: b.instances, Statuses: aurora.TERMINAL_STATES,
	})
	if err != nil {
		return err
	}
	updates, err := jobstate.ReadUpdates(ctx, b.client, b.event.Job)
	if err != nil {
		return err
	}
	if latest := updates.Deploy; latest != nil && latest.Key.ID != b.latest {
		return fmt.Errorf("update %s by %q has begun meanwhile", latest.Key.ID, latest.User)
	}
	for _, t := range b.health.AddEnded(b.inScope(ended)) {
		if task.Crashed(t) && (b.read || b.countsEarlier(t)) {
			return &Failure{"a new task crashed: " + monitor.ProblemOfEnded(t).String()}
		}
	}
	b.seen, b.read = tasks, true
	return nil
}

// stopped returns the error for a context that has ended.
func (b *bake) stopped(ctx context.Context) error {
	if b.event.State == Waiting {
		return fmt.Errorf("%w (%s)", ctx.Err(), b.event.Reason)
	}
	return ctx.Err()
}

// report passes on a state, if it is new.
func (b *bake) report(state State, why error) {
	reason := ""
	if why != nil {
		reason = why.Error()
	}
	if state != b.event.State || reason != b.event.Reason {
		b.event.State, b.event.Reason, b.event.bake = state, reason, b.opts.Bake
		b.emit(b.event)
	}
}
