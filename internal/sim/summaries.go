package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// jobsOf returns the jobs of a role, or of all roles if it is blank, in a fixed order.
func (s *Scheduler) jobsOf(role string) []*job {
	var jobs []*job
	all := blank(role)
	for key, j := range s.jobs {
		if all || key.Role == role {
			jobs = append(jobs, j)
		}
	}
	slices.SortFunc(jobs, func(a, b *job) int {
		return cmp.Or(cmp.Compare(a.key.Name, b.key.Name), cmp.Compare(a.key.Environment, b.key.Environment),
			cmp.Compare(a.key.Role, b.key.Role))
	})
	return jobs
}

// describe returns the job's cron template, or else a description made up from the given tasks, or
// else nil. A blank role that is not absent selects every job's tasks, but no template.
func (j *job) describe(role string, tasks []*task) *aurora.JobConfiguration {
	if j.cron != nil && (role == null || role == j.key.Role) {
		return j.cron.template
	}
	if len(tasks) == 0 {
		return nil
	}
	latest := slices.MaxFunc(tasks, func(a, b *task) int {
		switch {
		case a.active() == b.active():
			return cmp.Or(cmp.Compare(a.since(), b.since()), cmp.Compare(a.rank, b.rank))
		case a.active():
			return 1
		default:
			return -1
		}
	})
	return &aurora.JobConfiguration{
		Key: &j.key, Owner: latest.config.Owner, TaskConfig: latest.config.TaskConfig, CronCollisionPolicy: nullEnum,
		InstanceCount: int32(len(tasks)),
	}
}

func (s *Scheduler) getJobs(a *aurora.ReadOnlySchedulerGetJobsArgs) *aurora.Response {
	r := &aurora.GetJobsResult_{}
	for _, j := range s.jobsOf(a.OwnerRole) {
		if d := j.describe(a.OwnerRole, slices.Collect(maps.Values(j.active))); d != nil {
			r.Configs = append(r.Configs, d)
		}
	}
	return result(&aurora.Result_{GetJobsResult_: r})
}

func (s *Scheduler) getJobSummary(a *aurora.ReadOnlySchedulerGetJobSummaryArgs) *aurora.Response {
	r := &aurora.JobSummaryResult_{}
	for _, j := range s.jobsOf(a.Role) {
		d := j.describe(a.Role, slices.Collect(maps.Keys(j.tasks)))
		if d == nil {
			continue
		}
		summary := &aurora.JobSummary{Job: d, Stats: j.stats()}
		if d.CronSchedule != nil {
			if next := j.cron.schedule.Next(s.now); !next.IsZero() {
				summary.NextCronRunMs = new(next.UnixMilli())
			}
		}
		r.Summaries = append(r.Summaries, summary)
	}
	return result(&aurora.Result_{JobSummaryResult_: r})
}

func (j *job) stats() *aurora.JobStats {
	stats := &aurora.JobStats{}
	for t := range j.tasks {
		switch t.Status {
		case pending, throttled:
			stats.PendingTaskCount++
		case finished, killed:
			stats.FinishedTaskCount++
		case failed, lost:
			stats.FailedTaskCount++
		default:
			stats.ActiveTaskCount++
		}
	}
	return stats
}

func (s *Scheduler) getRoleSummary(*aurora.ReadOnlySchedulerGetRoleSummaryArgs) *aurora.Response {
	r, roles := &aurora.RoleSummaryResult_{}, map[string]*aurora.RoleSummary{}
	for _, j := range s.jobsOf(null) {
		if len(j.tasks) == 0 && j.cron == nil {
			continue
		}
		role := roles[j.key.Role]
		if role == nil {
			role = &aurora.RoleSummary{Role: j.key.Role}
			roles[role.Role], r.Summaries = role, append(r.Summaries, role)
		}
		if len(j.tasks) > 0 {
			role.JobCount++
		}
		if j.cron != nil {
			role.CronJobCount++
		}
	}
	return result(&aurora.Result_{RoleSummaryResult_: r})
}

func (s *Scheduler) getConfigSummary(a *aurora.ReadOnlySchedulerGetConfigSummaryArgs) *aurora.Response {
	if !validKey(a.Job) {
		return bareFailure()
	}
	configs := layout{}
	for id, t := range s.jobOrEmpty(*a.Job).active {
		configs[id] = t.config
	}
	summary := &aurora.ConfigSummary{Key: a.Job, Groups: configs.groups()}
	return result(&aurora.Result_{ConfigSummaryResult_: &aurora.ConfigSummaryResult_{Summary: summary}})
}
