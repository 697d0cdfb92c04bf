package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// shutdownDelay lets the reply to commitRecovery out before the scheduler stops.
const shutdownDelay = 100 * time.Millisecond

// A backup is a copy of all that is stored.
type backup struct {
	tasks   []task
	updates []update
	crons   map[*job]*cronJob
	quotas  map[string]resources
	hosts   []host
}

func (s *Scheduler) forceTaskState(a *aurora.AuroraAdminForceTaskStateArgs) *aurora.Response {
	if refusal := checkNotBlank(a.TaskId); refusal != nil {
		return refusal
	}
	if _, err := aurora.ScheduleStatusFromString(a.Status.String()); err != nil {
		return bareFailure()
	}
	if t := s.tasks[a.TaskId]; t != nil {
		s.move(t, a.Status, "Transition forced by "+s.user)
	}
	return done()
}

func (*Scheduler) snapshot(*aurora.AuroraAdminSnapshotArgs) *aurora.Response { return done() }

func (*Scheduler) reconcileImplicitly(*aurora.AuroraAdminTriggerImplicitTaskReconciliationArgs) *aurora.Response {
	return done()
}

func (*Scheduler) reconcileExplicitly(a *aurora.AuroraAdminTriggerExplicitTaskReconciliationArgs) *aurora.Response {
	switch {
	case a.Settings == nil:
		return bareFailure()
	case a.Settings.BatchSize != nil && *a.Settings.BatchSize <= 0:
		return invalid("Batch size must be greater than zero.")
	}
	return done()
}

func (s *Scheduler) performBackup(*aurora.AuroraAdminPerformBackupArgs) *aurora.Response {
	b := &backup{crons: map[*job]*cronJob{}, quotas: maps.Clone(s.quotas)}
	for _, t := range ranked(maps.Values(s.tasks)) {
		b.tasks = append(b.tasks, *t)
	}
	for _, j := range s.jobsOf(null) {
		b.crons[j] = j.cron
		for _, u := range j.updates {
			b.updates = append(b.updates, *u)
		}
	}
	for _, h := range s.hosts {
		b.hosts = append(b.hosts, host{mode: h.mode, drain: h.drain})
	}
	s.backups[s.now.UTC().Format("scheduler-backup-2006-01-02-15-04")] = b
	return done()
}

func (s *Scheduler) listBackups(*aurora.AuroraAdminListBackupsArgs) *aurora.Response {
	r := &aurora.ListBackupsResult_{Backups: slices.Sorted(maps.Keys(s.backups))}
	return result(&aurora.Result_{ListBackupsResult_: r})
}

func (s *Scheduler) stageRecovery(a *aurora.AuroraAdminStageRecoveryArgs) *aurora.Response {
	b := s.backups[a.BackupId]
	switch {
	case a.BackupId == null:
		return bareFailure()
	case b == nil:
		return failure("Backup backups/%s does not exist.", a.BackupId)
	case s.staged != nil:
		return failure("Another backup is already loaded.")
	}
	s.staged = new(*b)
	s.staged.tasks = slices.Clone(b.tasks)
	return done()
}

func (s *Scheduler) checkStaged(q *aurora.TaskQuery) *aurora.Response {
	switch {
	case q == nil:
		return bareFailure()
	case s.staged == nil:
		return failure("No backup loaded.")
	}
	return nil
}

func (s *Scheduler) queryRecovery(a *aurora.AuroraAdminQueryRecoveryArgs) *aurora.Response {
	if refusal := s.checkStaged(a.Query); refusal != nil {
		return refusal
	}
	r, matches := &aurora.QueryRecoveryResult_{}, matcher(a.Query)
	for _, t := range s.staged.tasks {
		if matches(t.ScheduledTask) {
			r.Tasks = append(r.Tasks, t.ScheduledTask)
		}
	}
	return result(&aurora.Result_{QueryRecoveryResult_: r})
}

func (s *Scheduler) deleteRecoveryTasks(a *aurora.AuroraAdminDeleteRecoveryTasksArgs) *aurora.Response {
	if refusal := s.checkStaged(a.Query); refusal != nil {
		return refusal
	}
	matches := matcher(a.Query)
	s.staged.tasks = slices.DeleteFunc(s.staged.tasks, func(t task) bool { return matches(t.ScheduledTask) })
	return done()
}

func (s *Scheduler) unloadRecovery(*aurora.AuroraAdminUnloadRecoveryArgs) *aurora.Response {
	s.staged = nil
	return done()
}

func (s *Scheduler) commitRecovery(*aurora.AuroraAdminCommitRecoveryArgs) *aurora.Response {
	if refusal := s.checkStaged(&aurora.TaskQuery{}); refusal != nil {
		return refusal
	}
	s.erase()
	s.restore(s.staged)
	s.after(shutdownDelay, s.halt)
	return done()
}

func (s *Scheduler) erase() {
	for _, u := range s.updates {
		u.status, u.pass = aurora.JobUpdateStatus_ABORTED, nil // so that what is queued for it does nothing
	}
	clear(s.updates)
	for _, j := range s.jobs {
		j.cron, j.nextRun, j.updates = nil, nil, nil
	}
	for _, t := range ranked(maps.Values(s.tasks)) {
		s.deleteTask(t)
	}
}

func (s *Scheduler) restore(b *backup) {
	s.quotas = maps.Clone(b.quotas)
	for i, h := range s.hosts {
		h.mode, h.drain = b.hosts[i].mode, b.hosts[i].drain
	}
	s.planDrainPoll()
	for _, saved := range b.tasks {
		t := s.store(saved.config, saved.ScheduledTask)
		t.outcome, t.sandbox = saved.outcome, saved.sandbox
		if saved.host != nil {
			saved.host.occupy(t)
		}
		if t.Status == throttled {
			s.moveLater(t, 0, pending, null)
		}
		s.planNextState(t)
	}
	for _, j := range s.jobsOf(null) {
		if j.cron = b.crons[j]; j.cron != nil {
			s.planCron(j)
		}
	}
	for _, u := range b.updates {
		u.pass, u.events, u.instanceEvents = nil, slices.Clip(u.events), slices.Clip(u.instanceEvents)
		u.history = map[int32][]*aurora.JobInstanceUpdateEvent{}
		for _, e := range u.instanceEvents {
			u.history[e.InstanceId] = append(u.history[e.InstanceId], e)
		}
		s.storeUpdate(&u)
	}
}
