package availability

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// missingGrace is how long an instance with no task still counts as one of its job's. The scheduler ends a task and
	// creates its replacement in one write, but a read can fall between the two, and the job would seem smaller and whole.
	missingGrace = 5 * time.Second
	// A replacement is no longer awaited once it has waited so long for a host, or has taken so long to start.
	longestPending = time.Minute
	longestStart   = 10 * time.Minute
)

// DefaultMinAge is how long a task that a drain has moved must run to be healthy, unless the operator says otherwise.
const DefaultMinAge = 10 * time.Second

// Tracker follows one job's instances from read to read. The zero value has seen nothing. It is not safe for
// concurrent use.
//
// This machine's clock is never compared with the scheduler's, which may be far from it. A task's age is the time for
// which it has been watched, plus what the scheduler's own times prove against each other.
type Tracker struct {
	// MinAge is how long a task must have been RUNNING to be healthy. Soon after a crash of its instance, it needs
	// [task.MinAgeAfterCrash] at least.
	MinAge time.Duration

	reads     int
	instances map[int32]sighting
	history   History
}

// sighting is an instance's task as last seen, and how long it has had its status.
type sighting struct {
	task     *aurora.ScheduledTask
	since    time.Time // when the status began at the latest, by our clock
	predates bool      // it began before the first read
	missed   time.Time // when a read first lacked the instance; zero if the last one had it
}

// isGone reports whether an instance has been missing for too long to be between two tasks.
func (s sighting) isGone(read Read) bool {
	return !s.missed.IsZero() && read.Sent.Sub(s.missed) >= missingGrace
}

// Read is one read of a job. Every read of a [Tracker] must cover the same instances.
type Read struct {
	// Tasks are the active tasks, and any ended ones. A Tracker knows of no crashes but those that it is given.
	Tasks []*aurora.ScheduledTask
	// Sent is when the request was sent, by this machine's clock.
	Sent time.Time
	// Reached is the latest time that the scheduler's clock is known to have reached, apart from the tasks' own events:
	// [task.Latest] of Client.SchedulerTime, [task.UpdateTime] and the like.
	Reached time.Time
	// Spares are the instances that the job's lease names as spares.
	Spares []int32
	// Stopping reports whether a request to stop a task may be on its way. It may be nil.
	Stopping func(*aurora.ScheduledTask) bool
}

// Reader is the part of kiruna.Client that a [Tracker] reads with.
type Reader interface {
	GetTasksWithoutConfigs(context.Context, aurora.TaskQuery) ([]*aurora.ScheduledTask, error)
	SchedulerTime() time.Time
}

// Update is [Tracker.Observe] for a read of active tasks alone. It adds the scheduler's time, and reads the ended tasks
// of the [Tracker.Unexplained] instances, if there are any. After an error it is as if the read had not been made.
func (t *Tracker) Update(ctx context.Context, c Reader, job aurora.JobKey, read Read) (Job, error) {
	read.Reached = task.Latest(read.Reached, c.SchedulerTime())
	if ids := t.Unexplained(read); len(ids) > 0 {
		query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&job}, InstanceIds: ids, Statuses: aurora.TERMINAL_STATES}
		ended, err := c.GetTasksWithoutConfigs(ctx, query)
		if err != nil {
			return Job{}, err
		}
		read.Tasks = slices.Concat(read.Tasks, ended)
	}
	return t.Observe(read), nil
}

// Expect reads the tasks that have just crashed, and counts their instances as the job's. A first read, and even a second,
// may fall between such a task and its replacement. Call it after the first read, before that is observed.
func (t *Tracker) Expect(ctx context.Context, c Reader, job aurora.JobKey) error {
	query := task.Query(job, task.CrashStatuses()...)
	since := c.SchedulerTime()
	ended, err := c.GetTasksWithoutConfigs(ctx, query)
	t.instances = map[int32]sighting{}
	for id, latest := range task.ByInstance(ended) {
		if latest.AssignedTask.Task.IsService && task.Changed(latest).After(since) {
			t.instances[id] = sighting{task: latest}
		}
	}
	return err
}

// Unexplained returns the instances whose ended tasks should be added to a read before it is observed: those whose
// task has gone since the last read, those about to be given up, and those with a new task that may follow a crash.
func (t *Tracker) Unexplained(read Read) []int32 {
	var ids []int32
	live := task.ByInstance(task.Live(read.Tasks))
	reached := task.Latest(read.Reached, task.Newest(read.Tasks))
	for id, now := range live {
		last, known := t.instances[id]
		if known && last.task.AssignedTask.TaskId == now.AssignedTask.TaskId {
			continue
		}
		age := read.Sent.Sub(t.sight(now, reached).since)
		if now.Status != aurora.ScheduleStatus_RUNNING || age < max(t.MinAge, task.MinAgeAfterCrash) {
			ids = append(ids, id)
		}
	}
	for id, last := range t.instances {
		if live[id] == nil && (last.missed.IsZero() || last.isGone(read)) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Observe takes the next read, and returns the job as it shows it. It makes no request.
func (t *Tracker) Observe(read Read) Job {
	job := Job{ReadTwice: t.reads > 0}
	for _, scheduled := range read.Tasks {
		if task.HasEnded(scheduled) && t.history.add(scheduled) {
			job.Ended = append(job.Ended, scheduled)
		}
	}
	t.history.minAge = t.MinAge
	t.instances = t.sightings(read, job.Ended)
	t.reads++

	job.History = t.history
	for _, id := range slices.Sorted(maps.Keys(t.instances)) {
		if slices.Contains(read.Spares, id) {
			job.Spares = append(job.Spares, t.judge(id, read))
		} else {
			job.Instances = append(job.Instances, t.judge(id, read))
		}
	}
	return job
}

// sightings returns the instances that the job has after a read, of which the given ended tasks are new.
func (t *Tracker) sightings(read Read, newlyEnded []*aurora.ScheduledTask) map[int32]sighting {
	reached := task.Latest(read.Reached, task.Newest(read.Tasks))
	seen := maps.Clone(t.instances)
	if seen == nil {
		seen = map[int32]sighting{}
	}
	// An instance that keeps crashing can be between two tasks at each read. A task that has come and gone shows that.
	for id, latest := range task.ByInstance(newlyEnded) {
		if s, known := seen[id]; known && !s.missed.IsZero() && task.Changed(latest).After(task.Changed(s.task)) {
			seen[id] = sighting{task: latest}
		}
	}
	active := task.ByInstance(slices.DeleteFunc(slices.Clone(read.Tasks), task.HasEnded))
	for id, now := range active {
		seen[id] = t.sight(now, reached)
	}
	for id, s := range seen {
		last := s.task
		ended := t.history.EndedTask(last.AssignedTask.TaskId)
		if ended != nil {
			last = ended
		}
		if s.missed.IsZero() && (active[id] == nil || ended != nil) {
			s.missed = read.Sent
			seen[id] = s
		}
		if task.Was(last, aurora.ScheduleStatus_KILLING) || s.isGone(read) {
			delete(seen, id)
		}
	}
	return seen
}

// sight works out since when a task has had its status.
func (t *Tracker) sight(now *aurora.ScheduledTask, reached time.Time) sighting {
	received, changed := time.Now(), task.Changed(now)
	s := sighting{task: now, since: received, predates: t.reads == 0 && len(now.TaskEvents) > 0}
	last, known := t.instances[now.AssignedTask.InstanceId]
	if known && task.SameState(last.task, now) && task.Changed(last.task).Equal(changed) {
		s.since, s.predates = last.since, last.predates
	}
	// A task that we saw start needs no proof, and a new leader whose clock is ahead would give a false one.
	if proved := received.Add(-reached.Sub(changed)); s.predates && proved.Before(s.since) {
		s.since = proved
	}
	return s
}

func (t *Tracker) judge(id int32, read Read) Instance {
	s := t.instances[id]
	if !s.missed.IsZero() {
		return Instance{ID: id, State: Missing, Awaited: true}
	}
	in := Instance{ID: id, Task: s.task, Age: max(read.Sent.Sub(s.since), 0), minAge: t.MinAge}
	afterCrash := max(t.MinAge, task.MinAgeAfterCrash)
	if t.history.followsCrash(s.task) {
		in.followsCrash = true
		in.minAge = afterCrash
	}
	switch {
	case task.IsBeingReplaced(s.task) || read.Stopping != nil && read.Stopping(s.task):
		in.State = Leaving
	case !in.Running():
		in.State = Down
	case in.Age < in.minAge:
		in.State = Young
	default:
		in.State = Healthy
		return in
	}
	in.Crashes = t.history.crashesBefore(s.task, afterCrash)
	in.mayBeOld = in.Running() && s.predates
	in.recovered = task.RanFor(s.task, afterCrash) || in.Running() && in.Age >= afterCrash
	in.Awaited = t.awaited(in)
	return in
}

// awaited reports whether an instance that is not healthy was taken down, and is on its way back.
func (t *Tracker) awaited(in Instance) bool {
	if in.State == Leaving {
		return t.history.CrashBefore(in.Task) == nil
	}
	before := t.history.EndedTask(in.Task.AncestorId) // if it has not been read, it may have been stopped
	switch {
	case in.Task.AncestorId == "", before != nil && task.Crashed(before), t.history.CrashBefore(in.Task) != nil:
		return false
	case task.IsUnplaced(in.Task):
		return in.Age < longestPending
	case in.Running():
		return true
	}
	return in.Task.Status != aurora.ScheduleStatus_PARTITIONED && in.Age < longestStart
}
