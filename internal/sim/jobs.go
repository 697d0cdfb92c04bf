package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const maxInstances = 4000

func cronRefusal() *aurora.Response {
	return invalid("Cron jobs may only be created/updated by calling scheduleCronJob.")
}

func (j *job) checkUnlocked() *aurora.Response {
	if j.activeUpdate() != nil {
		return respond(aurora.ResponseCode_JOB_UPDATING_ERROR, "Job is currently updating")
	}
	return nil
}

func (j *job) checkNew() *aurora.Response {
	if len(j.active) > 0 || j.cron != nil {
		return invalid("Job %s already exists", jobPath(j.key))
	}
	return nil
}

func checkCount(instances int) *aurora.Response {
	if instances < 1 || instances > maxInstances {
		return invalid("Instance count must be between 1 and %d inclusive.", maxInstances)
	}
	return nil
}

// collides reports whether any of the job's first count instances is active.
func (j *job) collides(count int32) bool {
	for id := range j.active {
		if id < count {
			return true
		}
	}
	return false
}

func (s *Scheduler) createJob(a *aurora.AuroraSchedulerManagerCreateJobArgs) *aurora.Response {
	c, refusal := s.checkJob(a.Description)
	if refusal != nil {
		return refusal
	}
	if a.Description.CronSchedule != nil {
		return cronRefusal()
	}
	j, count := s.jobOrEmpty(*a.Description.Key), a.Description.InstanceCount
	refusal = cmp.Or(j.checkUnlocked(), j.checkNew(), checkCount(int(count)), s.checkAddition(c, count))
	if refusal != nil {
		return refusal
	}
	// The checks went by the job's key, but the tasks go under the key in their own configuration.
	if s.jobOrEmpty(*c.Job).collides(count) {
		return failure("Instance ID collision detected.")
	}
	s.addTasks(c, 0, count)
	return done()
}

func (s *Scheduler) addInstances(a *aurora.AuroraSchedulerManagerAddInstancesArgs) *aurora.Response {
	if a.Key == nil || !validKey(a.Key.JobKey) {
		return bareFailure()
	}
	j := s.jobOrEmpty(*a.Key.JobKey)
	model := j.active[a.Key.InstanceId]
	switch {
	case a.Count <= 0:
		return invalid("Instance count must be positive.")
	case j.cron != nil:
		return invalid("Instances may not be added to cron jobs.")
	case j.activeUpdate() != nil:
		return j.checkUnlocked()
	case model == nil:
		return invalid("No active task found for a given instance ID.")
	}
	if refusal := cmp.Or(checkCount(len(j.active)+int(a.Count)), s.checkAddition(model.config, a.Count)); refusal != nil {
		return refusal
	}
	s.addTasks(model.config, slices.Max(slices.Collect(maps.Keys(j.active)))+1, a.Count)
	return done()
}

// activeAmong returns the active tasks of the given instances. None means all.
func (j *job) activeAmong(instances []int32) []*task {
	if len(instances) == 0 {
		return ranked(maps.Values(j.active))
	}
	var tasks []*task
	for _, id := range instances {
		if t := j.active[id]; t != nil {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (s *Scheduler) killTasks(a *aurora.AuroraSchedulerManagerKillTasksArgs) *aurora.Response {
	if !validKey(a.Job) {
		return bareFailure()
	}
	j := s.jobOrEmpty(*a.Job)
	if refusal := j.checkUnlocked(); refusal != nil {
		return refusal
	}
	message := "Killed by " + s.user
	if a.Message != null {
		message += ".\n" + a.Message
	}
	changed := false
	for _, t := range j.activeAmong(a.Instances) {
		changed = s.move(t, killing, message) || changed
	}
	if !changed {
		return done("No tasks to kill.")
	}
	return done()
}

func (s *Scheduler) restartShards(a *aurora.AuroraSchedulerManagerRestartShardsArgs) *aurora.Response {
	if !validKey(a.Job) {
		return bareFailure()
	}
	j := s.jobOrEmpty(*a.Job)
	tasks := j.activeAmong(a.ShardIds)
	switch {
	case len(a.ShardIds) == 0:
		return blankArgument()
	case j.activeUpdate() != nil:
		return j.checkUnlocked()
	case len(tasks) != len(a.ShardIds):
		return invalid("Not all requested shards are active.")
	}
	for _, t := range tasks {
		s.move(t, restarting, "Restarted by "+s.user)
	}
	return done()
}
