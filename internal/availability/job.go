// Package availability knows a job's instances: which are healthy, which are not and why, and which may stop now.
//
// A [Tracker] follows one job from read to read, and turns each read into a [Job]. An operation that is about to stop
// instances asks [Job.Admit].
package availability

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// State is how an instance stands.
type State int

// The states. The zero value is that of an instance which the job does not have.
const (
	Missing State = iota // it had a task a moment ago, and the read may have fallen between two
	Down                 // its task is not RUNNING
	Leaving              // its task has been told to stop, and will be replaced
	Young                // its task is RUNNING, but not yet for long enough
	Healthy              // its task has been RUNNING for long enough
)

// Instance is one instance of a job at one read.
type Instance struct {
	ID    int32
	Task  *aurora.ScheduledTask // nil if it is Missing
	State State
	// Age is how long the task is known to have had its status.
	Age time.Duration
	// Crashes are the tasks that crashed in a row before this one, latest first. A healthy instance has none.
	Crashes []*aurora.ScheduledTask
	// Awaited means that an operation took it down, and it is on its way back. Any other instance that is not healthy
	// is so by itself: its replacement has crashed, or has been pending for a minute.
	Awaited bool

	minAge       time.Duration
	followsCrash bool // the instance crashed shortly before the task was created
	mayBeOld     bool // the task was RUNNING at the first read, and so may be older than Age
	recovered    bool // the task has run for long enough, even if it is not RUNNING now
}

// Running reports whether the instance's task is RUNNING.
func (in Instance) Running() bool {
	return in.Task != nil && in.Task.Status == aurora.ScheduleStatus_RUNNING
}

// Host returns the host of the instance's task, or "" if it has none.
func (in Instance) Host() string {
	if in.Task == nil {
		return ""
	}
	return in.Task.AssignedTask.SlaveHost
}

// Failing reports whether the instance is not RUNNING, or has crashed lately and is not healthy yet.
func (in Instance) Failing() bool { return in.State != Healthy && (!in.Running() || in.followsCrash) }

// CrashLoop returns Crashes if they are a crash loop, and otherwise nil. They are none while a task that was RUNNING
// at the first read still is: it may have recovered long ago, and only watching it can tell.
func (in Instance) CrashLoop() []*aurora.ScheduledTask {
	if in.mayBeOld {
		return nil
	}
	return in.PossibleCrashLoop()
}

// PossibleCrashLoop is [Instance.CrashLoop] for a caller that reads once and cannot watch: a RUNNING task is in the
// loop until it is proved healthy.
func (in Instance) PossibleCrashLoop() []*aurora.ScheduledTask {
	if len(in.Crashes) < task.CrashLoopLength || in.recovered || in.State == Leaving {
		return nil
	}
	return in.Crashes
}

// String says how the instance stands, as in "instance 3 is THROTTLED after a crash (FAILED: out of memory)".
func (in Instance) String() string {
	var state string
	switch {
	case in.State == Missing:
		state = "has no task"
	case in.State == Healthy:
		state = "is healthy"
	case !in.Running():
		state = "is " + in.Task.Status.String()
	case in.State == Leaving:
		state = "is about to move"
	default:
		state = fmt.Sprintf("is not yet known to have been RUNNING for %v", in.minAge)
	}
	if len(in.Crashes) > 0 && in.State != Leaving {
		state += fmt.Sprintf(" after a crash (%s)", DescribeCrash(in.Crashes[0]))
	}
	return fmt.Sprintf("instance %d %s", in.ID, state)
}

// DescribeCrash gives an ended task's status and last message.
func DescribeCrash(t *aurora.ScheduledTask) string {
	if message := task.LastMessage(t); message != "" {
		return fmt.Sprintf("%s: %s", t.Status, message)
	}
	return t.Status.String()
}

// Job is a job at one read. An instance that is being killed is no longer one of its instances.
type Job struct {
	// Instances are the job's own, ascending. Spares are apart from them, and count for nothing.
	Instances, Spares []Instance
	// Ended are the read's ended tasks that no earlier read had.
	Ended []*aurora.ScheduledTask
	// ReadTwice is false at the first read, which may have missed an instance that was between two tasks.
	ReadTwice bool

	History
}

// Instance returns one of the job's instances or spares, and whether there is such a one.
func (j Job) Instance(id int32) (Instance, bool) {
	for _, list := range [][]Instance{j.Instances, j.Spares} {
		i, found := slices.BinarySearchFunc(list, id, func(in Instance, id int32) int { return cmp.Compare(in.ID, id) })
		if found {
			return list[i], true
		}
	}
	return Instance{ID: id}, false
}

// Healthy reports whether t is the task of a healthy instance or spare.
func (j Job) Healthy(t *aurora.ScheduledTask) bool {
	in, _ := j.Instance(t.AssignedTask.InstanceId)
	return in.State == Healthy && in.Task.AssignedTask.TaskId == t.AssignedTask.TaskId
}

// Where returns the job's own instances that meet a condition.
func (j Job) Where(condition func(Instance) bool) []Instance {
	var found []Instance
	for _, in := range j.Instances {
		if condition(in) {
			found = append(found, in)
		}
	}
	return found
}

// Unhealthy returns the job's own instances that are not healthy.
func (j Job) Unhealthy() []Instance {
	return j.Where(func(in Instance) bool { return in.State != Healthy })
}

// Awaited returns the job's own instances that an operation took down, and that are on their way back.
func (j Job) Awaited() []Instance { return j.Where(func(in Instance) bool { return in.Awaited }) }

// NeedSpare returns the instances for which a running spare stays. One that is down by itself may never be healthy, so
// it counts only if no other is healthy.
func (j Job) NeedSpare() []Instance {
	if len(j.Unhealthy()) == len(j.Instances) {
		return j.Instances
	}
	return j.Awaited()
}

// IDs returns the ids of instances.
func IDs(instances []Instance) []int32 {
	var ids []int32
	for _, in := range instances {
		ids = append(ids, in.ID)
	}
	return ids
}

// Tasks returns the tasks of those instances that have one.
func Tasks(instances []Instance) []*aurora.ScheduledTask {
	var tasks []*aurora.ScheduledTask
	for _, in := range instances {
		if in.Task != nil {
			tasks = append(tasks, in.Task)
		}
	}
	return tasks
}
