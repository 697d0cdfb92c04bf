package status

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// How long a task may stay in a status before it needs attention.
const (
	// normalRefusal is for a task that no offer fits. Mesos withholds a host's offer for 5 s after each launch.
	normalRefusal = 15 * time.Second
	normalWait    = time.Minute
	// normalTransient is for ASSIGNED and the stopping statuses, in which a task is LOST after 5 minutes.
	normalTransient = 2 * time.Minute
	// normalStart allows for fetching an image, and for the first health check.
	normalStart = 5 * time.Minute
)

func (r *reader) checkTasks(ctx context.Context) error {
	jobs, err := r.readJobs(ctx)
	if err != nil {
		return err
	}
	if err := r.dropKilledJobs(ctx, jobs); err != nil {
		return err
	}
	notRunning, err := r.readTasks(ctx, aurora.TaskQuery{
		Role: rpc.NilIfZero(r.scope.Role), Environment: rpc.NilIfZero(r.scope.Environment), JobName: rpc.NilIfZero(r.scope.Name),
		Statuses: task.ActiveExcept(aurora.ScheduleStatus_RUNNING),
	})
	if err != nil {
		return err
	}
	notRunning = slices.DeleteFunc(notRunning, func(t *aurora.ScheduledTask) bool { return !r.inScope(task.JobOf(t)) })
	r.report.NotRunning = len(notRunning)
	stuck, err := r.findStuck(ctx, notRunning)
	if err != nil {
		return err
	}
	loops, err := r.findCrashLoops(ctx, jobs, notRunning)

	// An instance is named once. Crashes explain a throttle; any other long wait is the newer trouble.
	for id, f := range stuck {
		if loops[id] != nil && f.Status == aurora.ScheduleStatus_THROTTLED.String() {
			delete(stuck, id)
		} else {
			delete(loops, id)
		}
	}
	r.addStuck(stuck)
	r.addCrashLoops(loops)
	return err
}

// readJobs returns and counts the jobs of the scope.
func (r *reader) readJobs(ctx context.Context) ([]*aurora.JobSummary, error) {
	jobs, err := r.client.GetJobSummary(ctx, r.scope.Role)
	jobs = slices.DeleteFunc(jobs, func(job *aurora.JobSummary) bool { return !r.inScope(*job.Job.Key) })
	for _, job := range jobs {
		r.known = true
		if n := activeTasks(job); n > 0 || job.Job.GetCronSchedule() != "" {
			r.report.Jobs++
			r.report.Tasks += n
		}
	}
	return jobs, err
}

func activeTasks(job *aurora.JobSummary) int {
	return int(job.Stats.ActiveTaskCount + job.Stats.PendingTaskCount)
}

func (r *reader) readTasks(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	tasks, err := r.client.GetTasksWithoutConfigs(ctx, query)
	r.saw(task.Newest(tasks))
	return tasks, err
}

// findStuck returns a finding for each of the tasks that has been too long in its status.
func (r *reader) findStuck(ctx context.Context, tasks []*aurora.ScheduledTask) (map[task.InstanceKey]Finding, error) {
	reasons, err := r.pendingReasons(ctx, tasks)
	if err != nil {
		return nil, err
	}
	stuck := map[task.InstanceKey]Finding{}
	for _, t := range tasks {
		id := task.InstanceOf(t)
		f := Finding{Job: id.Job, Instances: []int32{id.ID}, Status: t.Status.String(), Since: task.Changed(t), Message: reasons[t.AssignedTask.TaskId]}
		normal := normalWait
		switch {
		case task.IsUnplaced(t) && f.Message != "":
			f.Kind, normal = Waiting, normalRefusal
		case t.Status == aurora.ScheduleStatus_THROTTLED:
			f.Kind, f.Message = Waiting, "the scheduler delays a task that has ended soon after its start"
		case task.IsUnplaced(t):
			f.Kind, f.Message = Waiting, "the scheduler gives no reason, as when it has no offers"
		case t.Status == aurora.ScheduleStatus_ASSIGNED:
			f.Kind, normal = StuckStarting, normalTransient
		case t.Status == aurora.ScheduleStatus_STARTING:
			f.Kind, f.Message, normal = StuckStarting, "not started, or not past the health check", normalStart
		case task.IsStopStatus(t.Status):
			f.Kind, normal = StuckStopping, normalTransient
		default:
			f.Kind = Partitioned
		}
		if host := t.AssignedTask.SlaveHost; host != "" {
			f.Hosts = []string{host}
		}
		if r.overdue(f.Since, normal) {
			stuck[id] = f
		}
	}
	return stuck, nil
}

// pendingReasons returns reasons by task id. It asks only if one of the tasks has been PENDING for long enough to matter.
func (r *reader) pendingReasons(ctx context.Context, tasks []*aurora.ScheduledTask) (map[string]string, error) {
	if !slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool {
		return t.Status == aurora.ScheduleStatus_PENDING && r.overdue(task.Changed(t), normalRefusal)
	}) {
		return nil, nil
	}
	list, err := r.client.GetPendingReason(ctx, aurora.TaskQuery{Role: rpc.NilIfZero(r.scope.Role)})
	return task.ReasonsByID(list), err
}

// addStuck joins the findings that say the same of one job.
func (r *reader) addStuck(stuck map[task.InstanceKey]Finding) {
	type cause struct {
		job             aurora.JobKey
		status, message string
	}
	joined := map[cause]Finding{}
	for _, f := range stuck {
		key := cause{f.Job, f.Status, f.Message}
		if other, ok := joined[key]; ok {
			f.Instances, f.Hosts = append(other.Instances, f.Instances...), append(other.Hosts, f.Hosts...)
			f.Since = slices.MinFunc([]time.Time{f.Since, other.Since}, time.Time.Compare)
		}
		joined[key] = f
	}
	for _, f := range joined {
		slices.Sort(f.Instances)
		slices.Sort(f.Hosts)
		f.Hosts = slices.Compact(f.Hosts)
		r.add(f)
	}
}
