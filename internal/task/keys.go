package task

import (
	"cmp"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// InScope reports whether a job's key agrees with those parts of scope that are not empty.
func InScope(job, scope aurora.JobKey) bool {
	matches := func(got, want string) bool { return want == "" || got == want }
	return matches(job.Role, scope.Role) && matches(job.Environment, scope.Environment) && matches(job.Name, scope.Name)
}

// CompareJobs orders jobs by role, then environment, then name.
func CompareJobs(a, b aurora.JobKey) int {
	return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Environment, b.Environment), cmp.Compare(a.Name, b.Name))
}

// CompareInstances orders one job's tasks by instance.
func CompareInstances(a, b *aurora.ScheduledTask) int {
	return cmp.Compare(a.AssignedTask.InstanceId, b.AssignedTask.InstanceId)
}

// InstanceKey names one instance of a job. Unlike the generated key, it can be the key of a map.
type InstanceKey struct {
	Job aurora.JobKey
	ID  int32
}

// InstanceOf returns the instance that a task runs.
func InstanceOf(t *aurora.ScheduledTask) InstanceKey {
	return InstanceKey{*t.AssignedTask.Task.Job, t.AssignedTask.InstanceId}
}
