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
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// Scope is what Watch looks at. It must name at least one job or host.
type Scope struct {
	Jobs  []aurora.JobKey
	Hosts []string
}

// Snapshot is one look at the jobs and hosts of a Scope, with an entry for each.
//
// It is not atomic. Its parts are read one after another: hosts' modes, jobs' updates, hosts' tasks, jobs' tasks. So
// tasks are at least as new as the modes and updates beside them.
type Snapshot struct {
	// Time is when the first request was sent, by this machine's clock. Nothing in the snapshot is older.
	Time  time.Time
	Jobs  map[aurora.JobKey]JobSnapshot
	Hosts map[string]HostSnapshot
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
	// Known is false if the scheduler has never heard of the host. Mode is then zero.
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
		if err := scope.check(); err != nil {
			yield(Snapshot{}, err)
			return
		}
		m, err := c.newMonitor(ctx, opts, takesInstances)
		if err != nil {
			yield(Snapshot{}, err)
			return
		}
		defer m.stop()

		var last time.Time
		err = follow(m, scope.source(c.polls, m.instances), func(s Snapshot) bool {
			last = s.Time
			s.Jobs, s.Hosts = deepcopy.Of(s.Jobs), deepcopy.Of(s.Hosts)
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
// for, so the watch blames the scheduler if that has fallen behind, and otherwise adds nothing.
func (m *monitor) explainWatch(err error, age time.Duration) error {
	if errors.Is(err, errGaveUp) && m.answered && m.pollErr == nil && age < m.interval+time.Second {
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

func (s Scope) source(p *polls, instances []int32) poll.Source[Snapshot] {
	return poll.Source[Snapshot]{
		Read: func(ctx context.Context, round *poll.Round) (Snapshot, error) {
			return s.read(ctx, round, p, instances)
		},
		ChangedBy: func(w poll.Write) bool {
			if w.Job == (aurora.JobKey{}) {
				return w.All || w.Task || len(w.Hosts) > 0
			}
			return len(s.Hosts) > 0 || slices.Contains(s.Jobs, w.Job) // any job may have a task on the hosts
		},
	}
}

func (s Scope) read(ctx context.Context, round *poll.Round, p *polls, instances []int32) (Snapshot, error) {
	modes, err := p.modes.Read(ctx, round, s.Hosts...)
	if err != nil {
		return Snapshot{}, err
	}
	filters, jobs, hosts := make([]updateFilter, len(s.Jobs)), make([]taskKey, len(s.Jobs)), make([]taskKey, len(s.Hosts))
	for i, job := range s.Jobs {
		filters[i], jobs[i] = activeUpdates(job, ""), jobTasks(job, instances...)
	}
	for i, host := range s.Hosts {
		hosts[i] = taskKey{host: host}
	}
	updates, err := p.summaries.Read(ctx, round, filters...)
	if err != nil {
		return Snapshot{}, err
	}
	hostTasks, err := p.hostTasks.Read(ctx, round, hosts...)
	if err != nil {
		return Snapshot{}, err
	}
	jobTasks, err := p.activeTasks.Read(ctx, round, jobs...)
	if err != nil {
		return Snapshot{}, err
	}

	snapshot := Snapshot{
		Time:  round.Sent(),
		Jobs:  make(map[aurora.JobKey]JobSnapshot, len(s.Jobs)),
		Hosts: make(map[string]HostSnapshot, len(s.Hosts)),
	}
	for i, host := range s.Hosts {
		snapshot.Hosts[host] = HostSnapshot{Known: modes[i] != unknownHost, Mode: modes[i], Tasks: hostTasks[i]}
	}
	for i, key := range s.Jobs {
		job := JobSnapshot{Tasks: jobTasks[i]}
		if len(updates[i]) > 0 {
			job.Update = updates[i][0]
		}
		snapshot.Jobs[key] = job
	}
	return snapshot, nil
}
