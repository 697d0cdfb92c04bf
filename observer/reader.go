package observer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	// noticeTime is how long an observer may not know a task that exists: it looks for tasks every 5 s.
	noticeTime = 6 * time.Second
	// restartTime is how long the observer of an ended task is waited for, while the next task's output waits.
	restartTime = 30 * time.Second
)

var (
	errUnknownTask = errors.New("the observer does not know the task; it takes up to 5s to notice one")
	errStopped     = errors.New("the caller has stopped reading")
)

// A reader reads the output of one process of one task, run after run.
type reader struct {
	*request
	assigned *aurora.AssignedTask                 // as first read, with its executor data
	task     atomic.Pointer[aurora.ScheduledTask] // as the scheduler last gave it
	tail     *int                                 // nil once it has been applied
	emit     func(Event, error) bool

	process process
	sandbox sandbox
	run     int
	cursor  *cursor // nil before the run is opened
	began   bool    // the run's Began has been sent
	hadFile bool    // some run has had a file

	failure  error     // the kind of the latest failure, until a read succeeds
	failedAt time.Time // when that kind began
	reported error     // the kind in the latest Waiting
}

// read sends the task's events, the last of which is Ended or Skipped. It returns the error that it sent.
func (r *reader) read(ctx context.Context) (err error) {
	if r.process, err = chooseProcess(r.assigned, r.query.Process); err == nil {
		err = r.poll(ctx)
	}
	switch {
	case errors.Is(err, errStopped) || ctx.Err() != nil:
		return errStopped
	case err == nil:
		return r.send(Event{Kind: Ended})
	}
	err = fmt.Errorf("instance %d: %w", r.task.Load().AssignedTask.InstanceId, err)
	if !r.emit(r.describe(Event{Kind: Skipped}), err) {
		return errStopped
	}
	return err
}

// poll reads until there can be no more, or until a failure has lasted too long to be waited out.
func (r *reader) poll(ctx context.Context) error {
	for {
		t := r.task.Load() // before the read, so that the last read comes after the task's end
		last := !r.query.Follow || task.IsEndStatus(t.Status)
		switch err := r.readAvailable(ctx, t); {
		case ctx.Err() != nil || errors.Is(err, errStopped):
			return errStopped
		case err == nil && last:
			return nil
		case r.query.Follow && last && t.AssignedTask.SlaveHost == "": // killed before it could print anything
			return nil
		case err == nil:
			r.failure, r.reported = nil, nil
		default:
			if err := r.failed(err, t, last); err != nil {
				return err
			}
		}
		if !poll.Sleep(ctx, r.client.scheduler.PollInterval()) {
			return errStopped
		}
	}
}

// failed returns the error to give up with, or else says why the reader waits. An active task that is followed is
// waited for without end, unless its process has no file.
func (r *reader) failed(err error, t *aurora.ScheduledTask, last bool) error {
	if kind := kindOf(err); !errors.Is(kind, r.failure) {
		r.failure, r.failedAt = kind, time.Now()
	}
	if !r.query.Follow {
		r.failedAt = r.start // so that many instances share one wait
	}
	if time.Since(r.failedAt) >= r.waitFor(err, t) {
		if err = explain(err, t); last || errors.Is(err, ErrNoFile) {
			return err
		}
	}
	if errors.Is(err, r.reported) {
		return nil
	}
	r.reported = kindOf(err)
	return r.send(Event{Kind: Waiting, Reason: err})
}

func kindOf(err error) error {
	for _, kind := range []error{ErrUnreachable, ErrSandboxGone, ErrNotStarted, ErrNoFile} {
		if errors.Is(err, kind) {
			return kind
		}
	}
	return err
}

// waitFor returns how long a failure must last before it is believed.
func (r *reader) waitFor(err error, t *aurora.ScheduledTask) time.Duration {
	hasRun := task.IsEndStatus(t.Status) && task.Was(t, aurora.ScheduleStatus_RUNNING)
	switch {
	case r.query.Follow && (errors.Is(err, ErrUnreachable) || errors.Is(err, errUnknownTask) && hasRun):
		return restartTime
	case errors.Is(err, ErrUnreachable), errors.Is(err, ErrNotStarted):
		return 0
	}
	return noticeTime // which also outlasts a rotation that is half done, and a sandbox that is half deleted
}

// explain says what it means that a failure has lasted.
func explain(err error, t *aurora.ScheduledTask) error {
	switch {
	case !errors.Is(err, errUnknownTask) && !errors.Is(err, errMissing):
		return err
	case errors.Is(err, errMissing):
		return fmt.Errorf("%w: the log on %s was deleted while it was read", ErrSandboxGone, t.AssignedTask.SlaveHost)
	case task.Was(t, aurora.ScheduleStatus_RUNNING):
		return fmt.Errorf("%w: the observer on %s does not know task %s", ErrSandboxGone, t.AssignedTask.SlaveHost, t.AssignedTask.TaskId)
	}
	return notStarted(t)
}

func notStarted(t *aurora.ScheduledTask) error {
	if message := task.LastMessage(t); message != "" {
		return fmt.Errorf("%w: the task is %v: %s", ErrNotStarted, t.Status, message)
	}
	return fmt.Errorf("%w: the task is %v", ErrNotStarted, t.Status)
}

// readAvailable sends all that has been written so far. After an error, the next call goes on from the same byte.
func (r *reader) readAvailable(ctx context.Context, t *aurora.ScheduledTask) error {
	latest, err := r.latestRun(ctx, t)
	if errors.Is(err, ErrNotStarted) {
		r.tail = nil // all that it prints will be new
	}
	if err == nil && r.tail != nil {
		err = r.seekTail(ctx, t, latest.Number)
	}
	for err == nil {
		if err = r.readRun(ctx); errors.Is(err, errMissing) && !r.began {
			err = r.checkRunWithoutFile(ctx, t, latest)
		}
		if err != nil || r.run >= latest.Number {
			break
		}
		r.run, r.cursor, r.began = r.run+1, nil, false
	}
	return err
}

// checkRunWithoutFile returns nil if the run has no file because it has yet to open one, or was lost before it did.
func (r *reader) checkRunWithoutFile(ctx context.Context, t *aurora.ScheduledTask, latest processRun) error {
	if _, err := r.latestRun(ctx, t); err != nil { // an observer that has just restarted has no files either
		return err
	}
	if r.run < latest.Number || !latest.started() || r.hadFile {
		return nil
	}
	return fmt.Errorf("%w: process %s has none on %s, whose executor may send output to the console or nowhere",
		ErrNoFile, r.processName(), t.AssignedTask.SlaveHost)
}

// latestRun asks which run the process is in. Every earlier run has written all that it will.
func (r *reader) latestRun(ctx context.Context, t *aurora.ScheduledTask) (processRun, error) {
	if t.AssignedTask.SlaveHost == "" {
		return processRun{}, notStarted(t)
	}
	base, err := fillIn(r.template, t.AssignedTask.SlaveHost)
	if err != nil {
		return processRun{}, err
	}
	r.sandbox = sandbox{r.client, base, t.AssignedTask.TaskId}
	processes, err := r.sandbox.processes(ctx)
	latest := processes[r.processName()]
	switch {
	case err != nil:
		return latest, err
	case len(processes) == 0:
		return latest, errUnknownTask
	case latest.Number > 0 || latest.started():
		return latest, nil
	}
	var states []string
	for _, name := range slices.Sorted(maps.Keys(processes)) {
		states = append(states, name+" is "+cmp.Or(processes[name].State, "WAITING"))
	}
	return latest, fmt.Errorf("%w: process %s has not run; %s", ErrNotStarted, r.processName(), text.List(states, ", "))
}

func (r *reader) processName() string { return r.process.nameIn(r.task.Load().AssignedTask) }

func (r *reader) newCursor(run int) *cursor {
	stream := "stdout"
	if r.query.Stderr {
		stream = "stderr"
	}
	path := fmt.Sprintf(".logs/%s/%d/%s", url.PathEscape(r.processName()), run, stream)
	return &cursor{sandbox: r.sandbox, path: path, keeps: r.process.Logger.Rotate.Backups}
}

// seekTail goes back from the latest run until it has passed enough lines.
func (r *reader) seekTail(ctx context.Context, t *aurora.ScheduledTask, run int) error {
	for lines := *r.tail; ; run-- {
		c := r.newCursor(run)
		var err error
		if lines, err = c.seekTail(ctx, lines); err != nil {
			return err
		}
		if lines > 0 && run > 0 {
			continue
		}
		if _, err := r.latestRun(ctx, t); err != nil { // or files were missing because the observer had restarted
			return err
		}
		r.run, r.cursor, r.tail = run, c, nil
		return nil
	}
}

func (r *reader) readRun(ctx context.Context) error {
	if r.cursor == nil {
		r.cursor = r.newCursor(r.run)
	}
	for {
		step, err := r.cursor.next(ctx)
		if err == nil && !r.began {
			r.began, r.hadFile = true, true
			err = r.send(Event{Kind: Began, Reason: r.process.delay()})
		}
		if err == nil && step.lost != nil {
			err = r.send(Event{Kind: Lost, Reason: step.lost})
		}
		if err == nil && len(step.data) > 0 {
			err = r.send(Event{Kind: Output, Data: step.data})
		}
		if err != nil || step.atEnd {
			return err
		}
	}
}

func (r *reader) send(e Event) error {
	if !r.emit(r.describe(e), nil) {
		return errStopped
	}
	return nil
}

func (r *reader) describe(e Event) Event {
	t := r.task.Load().AssignedTask
	e.Instance, e.TaskID, e.Host, e.Process, e.Run = t.InstanceId, t.TaskId, t.SlaveHost, r.processName(), r.run
	return e
}
