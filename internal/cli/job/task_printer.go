package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// quietTime is how long a wait goes on before it says what it is for.
const quietTime = 2 * time.Second

// taskPrinter prints what a job's tasks do while a command waits for them.
type taskPrinter struct {
	*app.App
	job  aurora.JobKey
	goal string // such as "to finish"
	run  jobstate.Run

	explained bool                   // a monitor prints the tasks that are not running, with its reasons
	watched   bool                   // and those that are, until they are old enough
	shown     map[int32]app.TaskJSON // by instance
	state     string                 // of the job, at the last read
	noted     bool
	began     time.Time
}

type taskEvent struct {
	Type string `json:"type"`
	app.TaskJSON
}

func (a commands) newTaskPrinter(job aurora.JobKey, goal string) *taskPrinter {
	return &taskPrinter{App: a.App, job: job, goal: goal, shown: map[int32]app.TaskJSON{}, state: "the scheduler has not answered", began: time.Now()}
}

// awaitHealthy prints the tasks beside a monitor, with which it shares its polls.
func (v *taskPrinter) awaitHealthy(ctx context.Context, count int, minHealthy time.Duration) ([]*aurora.ScheduledTask, error) {
	v.explained, v.watched = true, minHealthy > 0
	following, stop := context.WithCancel(ctx)
	defer stop()
	followed := make(chan error)
	go func() { followed <- v.follow(following, func([]*aurora.ScheduledTask) bool { return false }) }()
	tasks, err := v.Client.MonitorInstances(ctx, v.job, count,
		kiruna.MinHealthy(minHealthy), kiruna.OnWait((&release.Printer{App: v.App, Job: v.job}).ShowWait))
	if ctx.Err() == nil { // otherwise its cause, and not ours, must reach the follower
		stop()
	}
	if stopped := <-followed; ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil, stopped // the monitor's would repeat the reasons that it has printed
	}
	if err == nil {
		v.show(tasks, nil)
	}
	return tasks, err
}

// follow prints the job's active tasks until they are as wanted.
func (v *taskPrinter) follow(ctx context.Context, reached func([]*aurora.ScheduledTask) bool) error {
	for snapshot, err := range v.Client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{v.job}}) {
		if errors.Is(err, kiruna.ErrUnavailable) && ctx.Err() == nil {
			continue
		}
		if err != nil {
			return fmt.Errorf("waiting for %s %s: %s: %w", kiruna.FormatJobKey(v.job), v.goal, v.state, cmp.Or(context.Cause(ctx), err))
		}
		tasks := snapshot.Jobs[v.job].Tasks
		var reasons map[string]string
		if v.Out.JSON || !v.explained {
			reasons, _ = jobstate.PendingReasons(ctx, v.Client, tasks...) // they are only an explanation
		}
		if v.show(tasks, reasons); reached(tasks) {
			return nil
		}
		v.waiting(tasks)
	}
	return context.Cause(ctx)
}

// waiting notes that the active tasks are not yet as wanted, and says so once if that lasts and no monitor does.
func (v *taskPrinter) waiting(tasks []*aurora.ScheduledTask) {
	v.state = "it has " + cmp.Or(task.CountStatuses(tasks), "no active tasks")
	if !v.noted && !v.explained && time.Since(v.began) >= quietTime {
		v.noted = true
		v.Out.Notef("Waiting for %s %s: %s.", kiruna.FormatJobKey(v.job), v.goal, v.state)
	}
}

// show prints what is new in the active tasks.
func (v *taskPrinter) show(tasks []*aurora.ScheduledTask, reasons map[string]string) {
	v.run.Observe(tasks)
	var changes release.InstanceChanges
	first := len(v.shown) == 0
	for _, t := range app.DescribeTasks(tasks) {
		t.Message = cmp.Or(reasons[t.TaskID], t.Message)
		before := v.shown[t.Instance]
		if before.TaskID == t.TaskID && before.Status == t.Status && before.Message == t.Message {
			continue
		}
		v.shown[t.Instance] = t
		v.Out.Emit(taskEvent{"task", t})
		if running := t.Status == aurora.ScheduleStatus_RUNNING; running && (first || v.watched) || !running && v.explained {
			continue // it is no news, or the monitor tells it
		}
		what := app.WithMessage(t.Status.String(), t.Message)
		if before.TaskID != "" && before.TaskID != t.TaskID {
			what = "replaced, " + what
		}
		changes.Add(t.Instance, console.Plain, what)
	}
	changes.Print(v.App)
}
