package apply

import (
	"context"
	"errors"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Migration is the plan for a one-off job that another names in its release's After.
//
// It runs only if a job that names it is to change, and not if it has finished with the same configuration. The
// scheduler forgets that after two days, so a migration must be safe to repeat.
type Migration struct {
	// Running is true if it has active tasks, which are waited for.
	Running bool `json:"running"`
	// Fields has what differs from its last run, and is empty if the scheduler remembers none.
	Fields []kiruna.FieldChange `json:"fields"`
	Quota  kiruna.QuotaCheck    `json:"quota"`

	desired *aurora.TaskConfig // as the scheduler would store it
	seen    map[string]*aurora.ScheduledTask
}

// MigrationError says that a migration has ended without finishing.
type MigrationError struct {
	// Failures has the instances that ended other than FINISHED.
	Failures []kiruna.Problem
}

// Error says how each instance ended.
func (e *MigrationError) Error() string {
	if len(e.Failures) == 0 {
		return "the migration did not finish: it was killed before it was placed"
	}
	return "the migration did not finish: " + text.List(e.Failures, ", ")
}

// Classify is for [kiruna.Classify].
func (*MigrationError) Classify() (kind kiruna.Kind, repeat bool) { return kiruna.KindFailed, false }

// runs is what the scheduler remembers of a migration.
type runs struct {
	tasks, active []*aurora.ScheduledTask
	others        []*aurora.ScheduledTask // those with another configuration
	finished      bool                    // each instance has finished with this one
}

func (s Step) readRuns(ctx context.Context) (r runs, err error) {
	r.tasks, err = s.client.GetTasksStatus(ctx, task.Query(s.Key.Job))
	if err != nil {
		return r, err
	}
	left := map[int32]bool{}
	for id := range int32(max(s.Job.Instances, 1)) {
		left[id] = true
	}
	for _, t := range r.tasks {
		if !task.IsEndStatus(t.Status) {
			r.active = append(r.active, t)
		}
		if len(s.differences(t)) > 0 {
			r.others = append(r.others, t)
		} else if t.Status == aurora.ScheduleStatus_FINISHED {
			delete(left, t.AssignedTask.InstanceId)
		}
	}
	r.finished = len(left) == 0
	if slices.ContainsFunc(r.active, func(t *aurora.ScheduledTask) bool { return t.AssignedTask.Task.IsService }) {
		return r, errors.New("a service with that key is running: kill it first")
	}
	return r, nil
}

// isOurs reports whether the run in progress has the migration's configuration.
func (r runs) isOurs() bool { return len(r.active) > 0 && !slices.Contains(r.others, r.active[0]) }

func (s Step) differences(t *aurora.ScheduledTask) []kiruna.FieldChange {
	return rollout.MatchFor(s.Job.Owner, s.Job.Secrets).Changes(t.AssignedTask.Task, s.Migration.desired)
}

func (s *Step) planMigration(ctx context.Context) error {
	m := &Migration{Fields: []kiruna.FieldChange{}, Quota: kiruna.QuotaCheck{Sufficient: true}}
	s.Migration = m
	config, err := s.Job.Config()
	if err != nil {
		return err
	}
	if m.desired, err = s.client.PopulateJobConfig(ctx, config); err != nil {
		return err
	}
	runs, err := s.readRuns(ctx)
	if err != nil {
		return err
	}
	m.Running, m.seen = len(runs.active) > 0, task.ByID(runs.tasks)
	switch {
	case runs.finished && !m.Running:
		s.Action = Keep
		return nil
	case runs.finished || runs.isOurs():
		s.Action = Resume
		return nil
	}
	s.Action = Migrate
	if len(runs.tasks) > 0 {
		byTime := func(a, b *aurora.ScheduledTask) int { return task.Changed(a).Compare(task.Changed(b)) }
		m.Fields = append(m.Fields, s.differences(slices.MaxFunc(runs.tasks, byTime))...)
	}
	if !rollout.UsesQuota(m.desired) {
		return nil
	}
	quota, err := s.client.GetQuota(ctx, s.Job.Role)
	if err == nil {
		config.TaskConfig = m.desired
		m.Quota = rollout.CronQuota(quota, nil, config)
		m.Quota.After = m.Quota.Used
	}
	return err
}

// migrate runs a migration unless it has finished, and waits for its end. It starts one run at most.
func (s Step) migrate(ctx context.Context, report onWait) error {
	started := s.Action == Resume
	for {
		var now runs
		err := poll.Retry(ctx, s.client.PollInterval(), jobstate.IsOutage, func() (err error) {
			now, err = s.readRuns(ctx)
			return err
		})
		switch {
		case err != nil:
			return err
		case len(now.active) > 0:
			started = started || now.isOurs()
			err = s.awaitRun(ctx, report)
		case now.finished: // and a run that was killed as it started the migration may have left its lease
			return lease.Of(s.client).Finish(ctx, s.Key.Job, report.holder)
		case started:
			return &MigrationError{new(jobstate.Run).Judge(now.tasks).Failures}
		default:
			err = s.withLease(ctx, "migration", report, func(l *lease.Lease) (err error) {
				started, err = s.startRun(ctx, l)
				return err
			})
		}
		if err != nil {
			return err
		}
	}
}

// startRun reads the migration's runs afresh, and starts one if that is still what the plan showed.
func (s Step) startRun(ctx context.Context, l *lease.Lease) (started bool, err error) {
	runs, err := s.readRuns(ctx)
	if err != nil || runs.finished || len(runs.active) > 0 {
		return false, err
	}
	isNewRun := func(t *aurora.ScheduledTask) bool {
		return t.AncestorId == "" && s.Migration.seen[t.AssignedTask.TaskId] == nil
	}
	if slices.ContainsFunc(runs.others, isNewRun) {
		return false, stale("someone has run it with another configuration")
	}
	config, err := s.Job.Config()
	if err == nil {
		err = l.Do(ctx, func(ctx context.Context) error { return s.client.CreateJob(ctx, config) })
	}
	return err == nil, err
}

// awaitRun waits until the migration has no active task, and reports those it has whenever they change.
func (s Step) awaitRun(ctx context.Context, report onWait) error {
	var shown []kiruna.Problem
	return s.awaitTasks(ctx, func(tasks []*aurora.ScheduledTask) bool {
		reasons, _ := jobstate.PendingReasons(ctx, s.client, tasks...) // they are only an explanation
		var problems []kiruna.Problem
		for _, t := range tasks {
			problems = append(problems, monitor.ProblemOf(t, reasons[t.AssignedTask.TaskId]))
		}
		if len(problems) > 0 && !slices.Equal(problems, shown) {
			shown = problems
			report(slices.Clone(problems))
		}
		return len(tasks) == 0
	})
}
