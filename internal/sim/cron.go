package sim

import (
	"cmp"
	"maps"
	"regexp"
	"strconv"
	"strings"

	"github.com/robfig/cron/v3"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

type cronJob struct {
	template *aurora.JobConfiguration
	config   *config
	schedule cron.Schedule
}

// cronItem is one member of a field's comma list. The scheduler allows less than package cron does.
var cronItem = regexp.MustCompile(`^(?:\w+|\*(?:/\d+)?|\w+-(\w+)(?:/(\d+))?)$`)

// parseSchedule returns nil for a schedule that the scheduler refuses.
func parseSchedule(spec string) cron.Schedule {
	fields := strings.Fields(spec)
	if len(fields) != 5 || strings.TrimSpace(spec) != spec {
		return nil
	}
	for item := range strings.FieldsFuncSeq(strings.Join(fields, ","), func(r rune) bool { return r == ',' }) {
		m := cronItem.FindStringSubmatch(item)
		if m == nil {
			return nil
		}
		end, endErr := strconv.Atoi(m[1])
		if step, err := strconv.Atoi(m[2]); err == nil && endErr == nil && step >= end {
			return nil
		}
	}
	parsed, err := cron.ParseStandard("TZ=UTC " + spec)
	schedule, ok := parsed.(*cron.SpecSchedule)
	if err != nil || !ok || min(schedule.Minute, schedule.Hour, schedule.Dom, schedule.Month, schedule.Dow) == 0 {
		return nil
	}
	// Day or weekday must be unrestricted. Without the wildcard bit, package cron would fire on either.
	const everyDay, everyWeekday, wildcard = 1<<32 - 2, 1<<7 - 1, 1 << 63
	if schedule.Dom&everyDay != everyDay && schedule.Dow&everyWeekday != everyWeekday {
		return nil
	}
	schedule.Dom |= wildcard
	return schedule
}

func (s *Scheduler) scheduleCronJob(a *aurora.AuroraSchedulerManagerScheduleCronJobArgs) *aurora.Response {
	return s.saveCron(a.Description, false)
}

func (s *Scheduler) replaceCronTemplate(a *aurora.AuroraSchedulerManagerReplaceCronTemplateArgs) *aurora.Response {
	return s.saveCron(a.Config, true)
}

func (s *Scheduler) saveCron(template *aurora.JobConfiguration, mustExist bool) *aurora.Response {
	if template == nil || !validKey(template.Key) {
		return bareFailure()
	}
	c, refusal := s.checkJob(template)
	if refusal != nil {
		return refusal
	}
	j := s.job(*template.Key)
	if template.CronSchedule == nil {
		return invalid("Job %s has no cron schedule", jobPath(j.key))
	}
	entry := &cronJob{template: template, config: c, schedule: parseSchedule(*template.CronSchedule)}
	refusal = cmp.Or(j.checkUnlocked(), checkCount(int(template.InstanceCount)), s.checkCronQuota(j, entry))
	switch {
	case refusal != nil:
		return refusal
	case j.cron == nil && !mustExist && len(j.active) > 0:
		return j.checkNew()
	case *template.CronSchedule == "":
		return invalid("Job has an empty cron schedule.")
	case entry.schedule == nil:
		return invalid("Invalid cron schedule: %s", *template.CronSchedule)
	case template.CronCollisionPolicy == aurora.CronCollisionPolicy_RUN_OVERLAP:
		return invalid("The RUN_OVERLAP collision policy has been removed (AURORA-38).")
	case j.cron == nil && mustExist:
		return invalid("No cron job found for %s.", jobPath(j.key))
	}
	j.cron = entry
	if !s.planCron(j) { // refused, but stored all the same
		return invalid("org.quartz.SchedulerException: Based on configured schedule, "+
			"the given trigger 'DEFAULT.6da64b5bd2ee-%s' will never fire.", s.uuid())
	}
	return done()
}

// planCron queues a cron job's next run, and reports whether it has one.
func (s *Scheduler) planCron(j *job) bool {
	entry, next := j.cron, j.cron.schedule.Next(s.now)
	if next.IsZero() {
		return false
	}
	s.after(next.Sub(s.now), func() {
		if j.cron == entry {
			s.runCron(j)
			s.planCron(j)
		}
	})
	return true
}

func (s *Scheduler) runCron(j *job) {
	if j.cron == nil || j.nextRun != nil {
		return
	}
	if len(j.active) > 0 && j.cron.template.CronCollisionPolicy == aurora.CronCollisionPolicy_CANCEL_NEW {
		return
	}
	if len(j.active) == 0 {
		s.startRun(j.cron)
		return
	}
	j.nextRun = j.cron
	for _, t := range ranked(maps.Values(j.active)) {
		s.move(t, killing, "Killed by cronScheduler")
	}
}

// continueCron starts the run that was waiting for the last one to end.
func (s *Scheduler) continueCron(j *job) {
	if j.nextRun == nil || len(j.active) > 0 {
		return
	}
	s.after(s.settings.Timings.Schedule, func() {
		if entry := j.nextRun; entry != nil {
			j.nextRun = nil
			s.startRun(entry)
		}
	})
}

func (s *Scheduler) startRun(entry *cronJob) {
	if count := entry.template.InstanceCount; !s.jobOrEmpty(*entry.config.Job).collides(count) {
		s.addTasks(entry.config, 0, count)
	}
}

func (s *Scheduler) startCronJob(a *aurora.AuroraSchedulerManagerStartCronJobArgs) *aurora.Response {
	if !validKey(a.Job) {
		return bareFailure()
	}
	j := s.jobOrEmpty(*a.Job)
	if j.cron == nil {
		return invalid("Failed to start cron job - No cron job found for %s.", jobPath(j.key))
	}
	s.after(s.settings.Timings.Schedule, func() { s.runCron(j) })
	return done()
}

func (s *Scheduler) descheduleCronJob(a *aurora.AuroraSchedulerManagerDescheduleCronJobArgs) *aurora.Response {
	if !validKey(a.Job) {
		return bareFailure()
	}
	j := s.jobOrEmpty(*a.Job)
	switch {
	case j.activeUpdate() != nil:
		return j.checkUnlocked()
	case j.cron == nil:
		return done("Job " + jobPath(j.key) + " is not scheduled with cron")
	}
	j.cron = nil
	return done()
}
