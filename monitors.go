package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// AllInstances is a count for [Client.MonitorInstances] that stands for as many as the job has, even if that is none.
const AllInstances = monitor.AnyCount

// MonitorInstances waits until a job has exactly n active tasks, and all are RUNNING. An unknown job has none, so
// n = 0 waits for a kill to finish. A drain's spare is an active task like any other. It returns the active tasks that
// it last saw, in order of instance.
//
// A task that keeps crashing is RUNNING between its crashes. To wait for tasks that stay up, add [MinHealthy].
//
// The tasks that monitors and watchers return lack ExecutorConfig.Data, so their configs must not be submitted again.
func (c *Client) MonitorInstances(ctx context.Context, job aurora.JobKey, n int, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	w := monitor.Tasks{Job: job, N: n, Want: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}, NoOthers: true}
	return c.awaitTasks(ctx, w, opts, takesMinHealthy)
}

// MonitorScheduleStatus waits until exactly n instances of a job have one of the wanted statuses, and returns their
// tasks. An instance has the status of its newest task, so history does not count, and neither does a crash that the
// scheduler has already replaced. With an error it returns the tasks that it last saw, wanted or not.
func (c *Client) MonitorScheduleStatus(ctx context.Context, job aurora.JobKey, n int, want []aurora.ScheduleStatus, opts ...MonitorOption) ([]*aurora.ScheduledTask, error) {
	if err := checkWanted("task status", want); err != nil {
		return nil, err
	}
	return c.awaitTasks(ctx, monitor.Tasks{Job: job, N: n, Want: want}, opts, 0)
}

func (c *Client) awaitTasks(ctx context.Context, w monitor.Tasks, opts []MonitorOption, takes optionSet) ([]*aurora.ScheduledTask, error) {
	if w.N < 0 && (w.N != AllInstances || !w.NoOthers) {
		return nil, errors.Errorf("instance count %d is negative", w.N)
	}
	m, err := c.newMonitor(ctx, opts, takes|takesInstances|takesOnWait, checkWatchedJob(w.Job))
	if err != nil {
		return nil, err
	}
	defer m.stop()

	w.Feeds, w.SchedulerTime = c.polls, c.SchedulerTime
	w.Instances, w.MinHealthy, w.Diagnose = m.instances, m.minHealthy, m.onWait != nil
	var last monitor.TasksState
	src := poll.Source[monitor.TasksState]{
		Read: w.Read, ChangedBy: monitor.ChangesTasksOf(w.Job), ExplainsTimeout: true,
	}
	err = follow(m, src, func(s monitor.TasksState) bool {
		last = s
		done := s.Reached || s.CrashLoop != nil
		if !done && w.Diagnose {
			m.report(w.Problems(s))
		}
		return done
	}, nil)
	if last.Reached {
		return deepcopy.Of(last.Wanted), nil
	}
	if last.CrashLoop != nil {
		err = newCrashLoopError(last.CrashLoop)
	}
	err = m.explain(err, w.Goal(FormatJobKey(w.Job)), func() string { return w.Shortfall(last) })
	return deepcopy.Of(last.Tasks), err
}

// CrashLoopError reports that an instance keeps crashing.
type CrashLoopError struct {
	// Problem is the last task that crashed, with its last message.
	Problem Problem
	// Crashes is how many tasks of the instance crashed in a row.
	Crashes int
}

// newCrashLoopError takes the crashes latest first.
func newCrashLoopError(crashes []*aurora.ScheduledTask) error {
	return errors.WithStack(&CrashLoopError{Problem: monitor.ProblemOfEnded(crashes[0]), Crashes: len(crashes)})
}

func (e *CrashLoopError) Error() string {
	return fmt.Sprintf("%d crashes in a row: %s", e.Crashes, e.Problem)
}

// MonitorHostMaintenance waits until all the hosts are in wanted modes at the same time, and returns the modes that it
// last saw. A host that the scheduler does not know is ErrNotFound at once, returned beside the modes of the others.
//
// DRAINED means that a host's tasks have ended, and not that their replacements are running.
func (c *Client) MonitorHostMaintenance(ctx context.Context, hosts []string, want []aurora.MaintenanceMode, opts ...MonitorOption) (map[string]aurora.MaintenanceMode, error) {
	if len(hosts) == 0 {
		return nil, errors.New("no hosts to wait for")
	}
	m, err := c.newMonitor(ctx, opts, 0, checkWanted("maintenance mode", want))
	if err != nil {
		return nil, err
	}
	defer m.stop()

	hosts = rpc.SortedSet(hosts)
	src := poll.Source[[]aurora.MaintenanceMode]{
		Read: func(ctx context.Context, r *poll.Round) ([]aurora.MaintenanceMode, error) {
			return c.polls.Modes.Read(ctx, r, hosts...)
		},
		ChangedBy: monitor.ChangesModesOf(hosts),
	}
	unwanted := func(mode aurora.MaintenanceMode) bool { return !slices.Contains(want, mode) }
	var last []aurora.MaintenanceMode
	err = follow(m, src, func(modes []aurora.MaintenanceMode) bool {
		last = modes
		return slices.Contains(modes, monitor.UnknownHost) || !slices.ContainsFunc(modes, unwanted)
	}, nil)

	modes := make(map[string]aurora.MaintenanceMode, len(last))
	var unknown, notYet []string
	for i, mode := range last {
		if mode == monitor.UnknownHost {
			unknown = append(unknown, fmt.Sprintf("%q", hosts[i]))
			continue
		}
		modes[hosts[i]] = mode
		if unwanted(mode) {
			notYet = append(notYet, fmt.Sprintf("%q is %s", hosts[i], mode))
		}
	}
	if len(unknown) > 0 {
		return modes, errors.Wrapf(ErrNotFound, "host %s", text.List(unknown, ", "))
	}
	goal := "hosts to be " + text.List(want, " or ")
	if last == nil {
		goal = fmt.Sprintf("hosts %q to be %s", text.List(hosts, ", "), text.List(want, " or "))
	}
	return modes, m.explain(err, goal, func() string {
		return fmt.Sprintf("%d of %d are not: %s", len(notYet), len(hosts), text.List(notYet, ", "))
	})
}

// MonitorOption changes how a monitor or watcher waits.
type MonitorOption func(*monitorOptions)

type monitorOptions struct {
	interval, timeout time.Duration
	minHealthy        *time.Duration // nil without MinHealthy
	instances         []int32        // nil for all
	onWait            func([]Problem)
}

// optionSet is a set of the options that only some monitors take.
type optionSet uint8

const (
	takesMinHealthy optionSet = 1 << iota
	takesInstances
	takesOnWait
)

// Interval sets the longest time between two polls. Monitors share their polls, so one may check more
// often while another has a shorter interval. Zero means the client's interval, and less is an error.
func Interval(d time.Duration) MonitorOption {
	return func(o *monitorOptions) { o.interval = d }
}

// Timeout ends the wait after d with an error that matches context.DeadlineExceeded, as a deadline on the context
// would. Zero means no limit, and less is an error.
func Timeout(d time.Duration) MonitorOption {
	return func(o *monitorOptions) { o.timeout = d }
}

// MinHealthy makes [Client.MonitorInstances] wait until every task has been RUNNING for d, which may be zero. A task
// whose instance has lately failed must last at least 10 s, and three crashes in a row, counting those before the
// wait, end it with a [*CrashLoopError]. Other monitors refuse this option.
func MinHealthy(d time.Duration) MonitorOption {
	return func(o *monitorOptions) { o.minHealthy = &d }
}

// OnlyInstances makes a monitor or watcher of jobs' tasks read and count only the given instances of each job. An
// empty list is an error. Monitors of updates and hosts refuse this option.
func OnlyInstances(ids ...int32) MonitorOption {
	ids = append([]int32{}, ids...)
	return func(o *monitorOptions) { o.instances = ids }
}

// OnWait makes a monitor of tasks or of an update say why it is waiting. It calls report on the caller's goroutine
// whenever the reasons change, which takes extra requests. Other monitors, and watchers, refuse this option.
func OnWait(report func([]Problem)) MonitorOption {
	return func(o *monitorOptions) { o.onWait = report }
}

func (o monitorOptions) check(takes optionSet) error {
	switch {
	case o.interval < 0:
		return errors.Errorf("interval %v is negative", o.interval)
	case o.timeout < 0:
		return errors.Errorf("timeout %v is negative", o.timeout)
	case o.minHealthy != nil && takes&takesMinHealthy == 0:
		return errors.New("MinHealthy is only for MonitorInstances")
	case o.minHealthy != nil && *o.minHealthy < 0:
		return errors.Errorf("minimum healthy time %v is negative", *o.minHealthy)
	case o.instances != nil && takes&takesInstances == 0:
		return errors.New("OnlyInstances is only for monitors and watchers of jobs' tasks")
	case o.instances != nil && (len(o.instances) == 0 || slices.Min(o.instances) < 0):
		return errors.New("OnlyInstances needs at least one instance, and none that is negative")
	case o.onWait != nil && takes&takesOnWait == 0:
		return errors.New("OnWait is only for monitors of tasks and of one update")
	}
	return nil
}

// newFeeds returns the reads that the client's monitors share.
func (c *Client) newFeeds() *monitor.Feeds {
	return monitor.NewFeeds(c.ctx, caller(c.pollOnce), func(err error) aurora.ResponseCode {
		if refusal := new(ResponseError); errors.As(err, &refusal) {
			return refusal.Code
		}
		return aurora.ResponseCode_OK
	})
}

// monitorRun is one wait: what the monitors and watchers have in common.
type monitorRun struct {
	monitorOptions
	client *Client
	ctx    context.Context
	stop   context.CancelFunc

	answered     bool      // some round has succeeded
	pollErr      error     // of the last round
	refusedSince time.Time // when polls began to fail in a way that is not temporary
	reported     []Problem // as last given to onWait
}

// newMonitor starts a wait, unless an argument or an option is bad. The caller must call stop.
func (c *Client) newMonitor(ctx context.Context, opts []MonitorOption, takes optionSet, badArgument error) (*monitorRun, error) {
	m := &monitorRun{client: c}
	for _, opt := range opts {
		if opt != nil {
			opt(&m.monitorOptions)
		}
	}
	if err := cmp.Or(badArgument, m.check(takes)); err != nil {
		return nil, err
	}
	m.interval = cmp.Or(m.interval, c.pollInterval)
	m.ctx, m.stop = c.bind(ctx)
	if m.timeout > 0 {
		unbind := m.stop
		timed, cancel := context.WithTimeout(m.ctx, m.timeout)
		m.ctx, m.stop = timed, func() { cancel(); unbind() }
	}
	return m, nil
}

// report calls onWait if the problems have changed.
func (m *monitorRun) report(problems []Problem) {
	if m.onWait != nil && m.ctx.Err() == nil && !slices.Equal(problems, m.reported) {
		m.reported = problems
		m.onWait(slices.Clone(problems))
	}
}

// errStopped is what follow returns when the monitor's context has ended. explain replaces it.
var errStopped = errors.New("stopped")

// follow passes each round's value to done until that returns true. It retries failures that may pass, and reports
// them to failed, if that is not nil; failed can end the wait as done can.
func follow[V any](m *monitorRun, src poll.Source[V], done func(V) bool, failed func(error) bool) error {
	for value, err := range poll.Rounds(m.ctx, m.client.polls.Hub, m.interval, src) {
		switch {
		case err == nil:
			m.answered = true
			m.pollErr = nil
			m.refusedSince = time.Time{}
			if done(value) {
				return nil
			}
		case m.client.ctx.Err() != nil:
			return errStopped
		case !m.retries(err):
			return err
		default:
			if m.pollErr == nil {
				m.client.log.WarnContext(m.ctx, "polls are failing; still waiting", "error", err.Error())
			}
			m.pollErr = err
			if failed != nil && failed(err) {
				return nil
			}
		}
	}
	return errStopped
}

// refusalGrace is how long a wait retries a failure that is usually permanent.
const refusalGrace = 30 * time.Second

// retries reports whether to go on after a failed round. A 404, or a failure to get credentials, usually means that the
// client is set up wrongly. But if it has just had answers, a proxy or a token service is more likely to be restarting.
func (m *monitorRun) retries(err error) bool {
	failure := rpc.FailureOf(err)
	if failure.Temporary {
		m.refusedSince = time.Time{}
		return true
	}
	if failure.Err == nil || failure.TooLarge || loginError(failure.Status) != nil {
		return false // the scheduler itself has answered
	}
	if m.refusedSince.IsZero() {
		// Another wait's answer counts, since a drain or a restart is one wait after another.
		if !m.answered && time.Since(m.client.polls.LastAnswer()) > refusalGrace {
			return false
		}
		m.refusedSince = time.Now()
	}
	return time.Since(m.refusedSince) < refusalGrace
}

// explain turns an error of follow into the caller's. goal is what the monitor waited for, and seen describes what it
// last saw.
func (m *monitorRun) explain(err error, goal string, seen func() string) error {
	if !errors.Is(err, errStopped) {
		return errors.Wrapf(err, "waiting for %s", goal)
	}
	state := "the scheduler has not answered"
	if m.answered {
		state = seen()
	}
	if m.pollErr != nil {
		state += fmt.Sprintf(" (the last poll failed: %v)", m.pollErr)
	}
	return errors.Wrapf(m.cause(), "waiting for %s: %s", goal, state)
}

// cause returns why the monitor's context ended.
func (m *monitorRun) cause() error {
	err, cause := m.ctx.Err(), context.Cause(m.ctx)
	switch {
	case err == nil || errors.Is(cause, ErrClosed):
		return ErrClosed
	case errors.Is(cause, err):
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// checkWanted refuses a list of wanted values that could never be met.
func checkWanted[T fmt.Stringer](what string, want []T) error {
	if len(want) == 0 {
		return errors.Errorf("no %s to wait for", what)
	}
	for _, value := range want {
		if !rpc.Known(value) {
			return errors.Errorf("unknown %s %#v", what, value)
		}
	}
	return nil
}

// checkWatchedJob keeps a malformed key out of the shared polls, where the scheduler would refuse the whole query.
func checkWatchedJob(job aurora.JobKey) error {
	_, err := ParseJobKey(FormatJobKey(job))
	return err
}

func checkWatchedUpdate(key UpdateKey) error {
	if key.ID == "" {
		return errors.Errorf("update key %q has no id", key)
	}
	return checkWatchedJob(key.Job)
}
