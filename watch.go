package kiruna

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// WatchJobUpdate yields an update's progress at once and then on each change, until the update ends. However it ends,
// the final state is yielded with a nil error. Problems are looked up when an instance fails, and every fifth interval
// while instances are in progress.
//
// Like every watcher, it runs on the caller's goroutine and keeps going through failovers. It may skip states, more of
// them if the loop body is slow, but never reorders them. An error comes with what it last saw, and ends the sequence.
func (c *Client) WatchJobUpdate(ctx context.Context, key UpdateKey, opts ...MonitorOption) iter.Seq2[Progress, error] {
	return func(yield func(Progress, error) bool) {
		var last Progress
		w := &updateWait{key: key}
		err := w.run(ctx, c, "to end", opts, func() bool {
			same := w.progress.sameAs(&last)
			last = w.progress
			return !same && !yield(deepcopy.Of(last), nil)
		})
		if err != nil {
			yield(w.progress, err)
		}
	}
}

// WatchJob yields a job's active tasks, in order of instance, at once and then whenever one comes, goes or has a new
// event. An unknown job has none. It ends only with an error, or when the loop does.
func (c *Client) WatchJob(ctx context.Context, job aurora.JobKey, opts ...MonitorOption) iter.Seq2[[]*aurora.ScheduledTask, error] {
	return func(yield func([]*aurora.ScheduledTask, error) bool) {
		m, err := c.newMonitor(ctx, opts, takesInstances, checkWatchedJob(job))
		if err != nil {
			yield(nil, err)
			return
		}
		defer m.stop()

		var last []*aurora.ScheduledTask
		first := true
		src := poll.Source[[]*aurora.ScheduledTask]{
			Read: func(ctx context.Context, r *poll.Round) ([]*aurora.ScheduledTask, error) {
				return c.polls.ActiveTasks.Get(ctx, r, monitor.JobTasks(job, m.instances...))
			},
			ChangedBy: monitor.ChangesTasksOf(job),
		}
		err = follow(m, src, func(tasks []*aurora.ScheduledTask) bool {
			changed := first || !slices.EqualFunc(tasks, last, task.SameState)
			first = false
			last = tasks
			return changed && !yield(deepcopy.Of(tasks), nil)
		}, nil)
		if err != nil {
			yield(deepcopy.Of(last), m.explain(err, "changes to "+FormatJobKey(job), func() string {
				return fmt.Sprintf("it has %d active tasks", len(last))
			}))
		}
	}
}

// Scope is what Watch reads. It must name at least one job or host.
type Scope struct {
	Jobs  []aurora.JobKey
	Hosts []string
}

// Snapshot is one read of the jobs and hosts of a Scope, with an entry for each.
//
// It is not atomic. Its parts are read one after another: hosts' modes, jobs' updates, hosts' tasks, jobs' tasks. So
// tasks are at least as new as the modes and updates beside them.
type Snapshot struct {
	// Time is when the first request was sent, by this machine's clock. Nothing in the snapshot is older.
	Time  time.Time
	Jobs  map[aurora.JobKey]JobSnapshot
	Hosts map[string]HostSnapshot
	// Leases has an entry for each of the jobs that an operation holds. They are read with the updates.
	Leases map[aurora.JobKey]*Lease
}

// JobSnapshot is a job's part of a Snapshot. It is empty for an unknown job.
type JobSnapshot struct {
	// Tasks are the active ones, in order of instance and without ExecutorConfig.Data.
	Tasks []*aurora.ScheduledTask
	// Update is the active update, or nil.
	Update *aurora.JobUpdateSummary
}

// HostSnapshot is a host's part of a Snapshot.
type HostSnapshot struct {
	// Known is false if the scheduler does not know the host. Mode is then zero.
	Known bool
	Mode  aurora.MaintenanceMode
	// Tasks are the active ones, of any job, without ExecutorConfig.Data.
	Tasks []*aurora.ScheduledTask
}

// Watch yields a snapshot at once and then every round, changed or not. It is the base for control loops: each
// snapshot is read after the loop body for the one before has returned, so it reflects the body's writes.
//
// A round that fails for a reason that may pass yields an error that matches ErrUnavailable, and the watch goes on if
// the loop does. Any other error is the last. An error comes with an empty Snapshot.
func (c *Client) Watch(ctx context.Context, scope Scope, opts ...MonitorOption) iter.Seq2[Snapshot, error] {
	scope = Scope{Jobs: slices.Clone(scope.Jobs), Hosts: slices.Clone(scope.Hosts)}
	return func(yield func(Snapshot, error) bool) {
		m, err := c.newMonitor(ctx, opts, takesInstances, scope.check())
		if err != nil {
			yield(Snapshot{}, err)
			return
		}
		defer m.stop()

		var last time.Time
		read := func(ctx context.Context, r *poll.Round) (Snapshot, error) {
			return scope.read(ctx, r, c, m.instances)
		}
		err = follow(m, poll.Source[Snapshot]{Read: read, ChangedBy: scope.changedBy}, func(s Snapshot) bool {
			last = s.Time
			s.Jobs = deepcopy.Of(s.Jobs)
			s.Hosts = deepcopy.Of(s.Hosts)
			return !yield(s, nil)
		}, func(err error) bool {
			if !errors.Is(err, ErrUnavailable) {
				err = fmt.Errorf("%w: %w", ErrUnavailable, err)
			}
			return !yield(Snapshot{}, err)
		})
		if err != nil {
			yield(Snapshot{}, m.explainWatch(err, time.Since(last)))
		}
	}
}

// explainWatch is explain for a watch whose last snapshot has the given age. Only its caller knows what it was waiting
// for, so the error says only whether the scheduler has stopped answering.
func (m *monitorRun) explainWatch(err error, age time.Duration) error {
	if errors.Is(err, errStopped) && m.answered && m.pollErr == nil && age < m.interval+time.Second {
		return errors.WithStack(m.cause())
	}
	return m.explain(err, "a look at the cluster", func() string {
		return fmt.Sprintf("the scheduler last answered %v ago", age.Round(time.Second))
	})
}

func (s Scope) check() error {
	if len(s.Jobs) == 0 && len(s.Hosts) == 0 {
		return errors.New("no jobs or hosts to watch")
	}
	for _, job := range s.Jobs {
		if err := checkWatchedJob(job); err != nil {
			return err
		}
	}
	return nil
}

func (s Scope) changedBy(w poll.Write) bool {
	if w.Job == (aurora.JobKey{}) {
		return w.All || w.Task || len(w.Hosts) > 0
	}
	written := func(job aurora.JobKey) bool { return w.Job == job || lease.IsKey(w.Job) && w.Job == lease.Key(job) }
	return len(s.Hosts) > 0 || slices.ContainsFunc(s.Jobs, written) // any job may have a task on the hosts
}

func (s Scope) read(ctx context.Context, round *poll.Round, c *Client, instances []int32) (Snapshot, error) {
	p := c.polls
	modes, err := p.Modes.Read(ctx, round, s.Hosts...)
	if err != nil {
		return Snapshot{}, err
	}
	var (
		filters, leases []monitor.UpdateFilter
		jobs, hosts     []monitor.TaskKey
	)
	for _, job := range s.Jobs {
		filters = append(filters, monitor.ActiveUpdates(job, ""))
		leases = append(leases, monitor.ActiveUpdates(lease.Key(job), ""))
		jobs = append(jobs, monitor.JobTasks(job, instances...))
	}
	for _, host := range s.Hosts {
		hosts = append(hosts, monitor.HostTasks(host))
	}
	updates, err := p.Summaries.Read(ctx, round, append(filters, leases...)...)
	if err != nil {
		return Snapshot{}, err
	}
	hostTasks, err := p.HostTasks.Read(ctx, round, hosts...)
	if err != nil {
		return Snapshot{}, err
	}
	jobTasks, err := p.ActiveTasks.Read(ctx, round, jobs...)
	if err != nil {
		return Snapshot{}, err
	}

	snapshot := Snapshot{
		Time:   round.Sent(),
		Jobs:   make(map[aurora.JobKey]JobSnapshot, len(s.Jobs)),
		Hosts:  make(map[string]HostSnapshot, len(s.Hosts)),
		Leases: map[aurora.JobKey]*Lease{},
	}
	for i, host := range s.Hosts {
		snapshot.Hosts[host] = HostSnapshot{Known: modes[i] != monitor.UnknownHost, Mode: modes[i], Tasks: hostTasks[i]}
	}
	for i, key := range s.Jobs {
		job := JobSnapshot{Tasks: jobTasks[i]}
		if len(updates[i]) > 0 {
			job.Update = updates[i][0]
		}
		snapshot.Jobs[key] = job
		if holder := c.leases.Observe(lease.Key(key), updates[len(s.Jobs)+i], round.Sent()); holder != nil {
			snapshot.Leases[key] = holder
		}
	}
	return snapshot, nil
}
