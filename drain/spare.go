package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// A spare is an extra instance that serves while its job's tasks leave one host. Each host has its own, so no drain
// depends on another's. The update that added it is its mark: see [task.Surge].

// spare is what is known of an instance that a mark names.
type spare struct {
	task.Surge
	update *aurora.JobUpdateSummary

	present  bool // the instance exists, and its tasks descend from the one that the update created
	included bool // a later deploy or scale-up has set the job's size, and has not removed it
	resized  int  // in how many reads in a row it was included, or the job had another size than the mark's
	reported Task // as last seen, once EventSpareAdded has been sent

	// These hold for one round.
	task   *taskView // nil between two tasks
	ours   bool      // its host is one of the drain's
	needed bool      // a task has yet to leave its host, or to have a healthy replacement
	inUse  bool      // such a task is on its way
}

// kept reports whether the instance now belongs to the job, whose size someone has chosen with the spare in it. One
// read is no proof, since it can show the tasks of an update and not the update.
func (s *spare) kept() bool { return s.resized > 1 }

// spareState is what is remembered of a job's spares from round to round.
type spareState struct {
	marks   map[int32]*spare // by instance, those of spares that are gone too
	ofSpare map[string]bool  // for each task that has been seen: whether it descends from one that a mark's update created

	sent    time.Time // when a request to add one last may have arrived
	refused time.Time // when one was last refused
	refusal string
	noRoom  bool // at the last read, the job's constraints left no room for one
}

// nextID returns the instance for a new spare, given the job's highest other.
//
// It leaves one id free. Otherwise a deploy of one more instance would find nothing to do, leave no trace, and lose that
// instance with the spare. It takes no id of an earlier spare, which a late request to remove that one would hit.
func (s *spareState) nextID(highest int32) int32 {
	id := highest + 2
	for s.marks[id] != nil {
		id++
	}
	return id
}

// findSpares has the jobs watched that may have a spare for one of the hosts. A host that is already empty does not tell
// which those are, so this reads the summaries of all updates.
func (k *tracker) findSpares(ctx context.Context, c *kiruna.Client) error {
	updates, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{})
	for _, update := range updates {
		if mark, ok := task.SurgeOf(update); ok && k.hosts[mark.Host] != nil {
			k.spareJobs[*update.Key.Job] = true
			k.watchJob(*update.Key.Job)
		}
	}
	return err
}

func (k *tracker) tracksSpares(key aurora.JobKey) bool { return k.spareJobs[key] || k.opts.surges(key) }

// readSpares adds to a reading what tells its jobs' spares from their other instances.
func (k *tracker) readSpares(ctx context.Context, c *kiruna.Client, r *reading) error {
	for key, snapshot := range r.Jobs {
		if k.tracksSpares(key) {
			if err := k.jobs[key].spares.read(ctx, c, key, snapshot.Tasks); err != nil {
				return err
			}
		}
	}
	return nil
}

// read reads the job's marks, if it has a task that is neither known nor the replacement of a known one.
func (s *spareState) read(ctx context.Context, c *kiruna.Client, key aurora.JobKey, active []*aurora.ScheduledTask) error {
	var fresh []*aurora.ScheduledTask
	for _, t := range active {
		if ofSpare, known := s.ofSpare[t.AncestorId]; known {
			s.ofSpare[t.AssignedTask.TaskId] = ofSpare
		} else if _, known := s.ofSpare[t.AssignedTask.TaskId]; !known {
			fresh = append(fresh, t)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	updates, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &key})
	if err != nil {
		return err
	}
	s.noteUpdates(updates)

	var history []*aurora.ScheduledTask
	unclear := slices.DeleteFunc(slices.Clone(fresh), func(t *aurora.ScheduledTask) bool {
		mark := s.marks[t.AssignedTask.InstanceId]
		return mark == nil || mark.created(t)
	})
	if len(unclear) > 0 {
		history, err = c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key}, InstanceIds: task.Instances(unclear)})
		if err != nil {
			return err
		}
	}
	for _, t := range fresh {
		mark := s.marks[t.AssignedTask.InstanceId]
		s.ofSpare[t.AssignedTask.TaskId] = mark != nil && mark.leadsTo(t, history, updates)
	}
	return nil
}

// noteUpdates takes the marks from a job's updates, and notes the spares that later updates have included.
func (s *spareState) noteUpdates(updates []*aurora.JobUpdateSummary) {
	for _, update := range slices.SortedFunc(slices.Values(updates), byStart) {
		mark, isSurge := task.SurgeOf(update)
		switch old := s.marks[mark.Instance]; {
		case !isSurge:
			deployed := update.State.Status == aurora.JobUpdateStatus_ROLLED_FORWARD && !task.HasMark(update, task.RevertKey)
			for _, earlier := range s.marks {
				if byStart(earlier.update, update) < 0 && (deployed || task.HasMark(update, task.ScaleKey)) {
					earlier.included = true
				}
			}
		case old != nil && old.update.Key.ID == update.Key.ID:
			old.update = update
		case old == nil || byStart(old.update, update) < 0:
			s.marks[mark.Instance] = &spare{Surge: mark, update: update}
		}
	}
}

func byStart(a, b *aurora.JobUpdateSummary) int {
	return cmp.Compare(a.State.CreatedTimestampMs, b.State.CreatedTimestampMs)
}

// wasActive reports whether an update was active at a time, by the scheduler's clock.
func wasActive(update *aurora.JobUpdateSummary, at int64) bool {
	state := update.State
	return at >= state.CreatedTimestampMs && (at <= state.LastModifiedTimestampMs || task.IsActiveUpdate(state.Status))
}

// created reports whether a task of the spare's instance is the one that its update created.
func (s *spare) created(t *aurora.ScheduledTask) bool {
	at, _ := task.Span(t)
	return t.AncestorId == "" && wasActive(s.update, at)
}

// leadsTo reports whether a line of replacements leads from the spare's first task to t.
func (s *spare) leadsTo(t *aurora.ScheduledTask, history []*aurora.ScheduledTask, updates []*aurora.JobUpdateSummary) bool {
	for range len(history) + 1 { // a bound, in case the line is a cycle
		if s.created(t) {
			return true
		}
		i := slices.IndexFunc(history, func(old *aurora.ScheduledTask) bool { return replaces(t, old, updates) })
		if i < 0 {
			break
		}
		t = history[i]
	}
	return false
}

// replaces reports whether t took the place of an older task. The scheduler names no ancestor when an update does that,
// as in a revert or a rollback. But the old task is then one that the same update found and ended.
func replaces(t, old *aurora.ScheduledTask, updates []*aurora.JobUpdateSummary) bool {
	if t.AncestorId != "" {
		return t.AncestorId == old.AssignedTask.TaskId
	}
	created, _ := task.Span(t)
	oldCreated, oldEnded := task.Span(old)
	return old.AssignedTask.InstanceId == t.AssignedTask.InstanceId && task.IsEndStatus(old.Status) &&
		slices.ContainsFunc(updates, func(u *aurora.JobUpdateSummary) bool {
			return oldCreated < u.State.CreatedTimestampMs && wasActive(u, oldEnded) && wasActive(u, created)
		})
}

// identifySpares sets a job's spares apart from its other instances, whichever drain added them.
func (k *tracker) identifySpares(key aurora.JobKey, job *jobView, update *aurora.JobUpdateSummary) {
	state := &k.jobs[key].spares
	if job.surges = k.opts.surges(key); task.IsSurge(update) && task.IsScaleUp(update) {
		job.updating, job.surgeUpdate = false, update
	}
	var present []*spare
	for _, id := range slices.Sorted(maps.Keys(state.marks)) {
		s := state.marks[id]
		s.ours, s.needed, s.inUse = k.hosts[s.Host] != nil && !k.hosts[s.Host].retaken, false, false
		if s.task = job.newest(id); s.task != nil {
			s.present = state.ofSpare[s.task.ID]
		} else {
			s.present = s.present && slices.Contains(job.missing, id)
		}
		if s.present && !s.kept() {
			present = append(present, s)
		} else if s.reported.ID != "" && !s.kept() {
			k.emit(Event{Kind: EventSpareRemoved, Host: s.Host, Task: s.reported})
			s.reported = Task{}
		}
	}
	job.spares = present
	_, others := job.count()
	job.spares = slices.DeleteFunc(present, func(s *spare) bool {
		switch {
		case job.updating || s.Others == others && !s.included || s.task != nil && s.task.Status == aurora.ScheduleStatus_KILLING:
			s.resized = 0
			return false
		case s.resized == 0:
			job.readTwice = false
		case s.ours:
			detail := fmt.Sprintf("instance %d was a spare, but stays, since the job has been deployed or resized with it", s.Instance)
			k.warn(Warning{Kind: WarningSpareKept, Host: s.Host, Job: key, Detail: detail})
		}
		if s.resized++; s.kept() {
			others++ // as the mark of a later spare counts it
		}
		return s.kept()
	})

	highest := int32(0)
	for _, t := range job.tasks {
		if !job.isSpare(t.Instance) {
			highest = max(highest, t.Instance)
		}
	}
	job.nextSpare = state.nextID(highest)
	state.noRoom = job.surges && k.lacksRoomForSpare(job)
	if state.noRoom {
		job.noSpare = noRoomForSpare
	} else if time.Since(state.refused) < spareRetry {
		job.noSpare = state.refusal
	}
}

// noteSpares works out which of our spares are needed, reports new ones, and stops watching for those that are gone.
func (k *tracker) noteSpares(v view) {
	for _, m := range k.migrations {
		job := v.jobs[m.task.Job]
		if job == nil || job.isSpare(m.task.Instance) || m.replacement != nil && m.replacement.healthy {
			continue
		}
		for _, s := range job.spares {
			if s.Host == m.task.Host {
				s.needed, s.inUse = true, s.inUse || m.ended || m.task.stopping() || m.task.evicting
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(v.jobs), task.CompareJobs) {
		job := v.jobs[key]
		if job.readTwice && job.surgeUpdate == nil && time.Since(k.jobs[key].spares.sent) >= lateWrite {
			delete(k.spareJobs, key)
		}
		for _, s := range job.ourSpares() {
			if k.spareJobs[key] = true; s.task == nil {
				continue
			}
			if s.reported.ID == "" {
				k.emit(Event{Kind: EventSpareAdded, Host: s.Host, Task: s.task.Task})
			}
			s.reported = s.task.Task
		}
	}
}

// awaitsSpares reports whether a drained host may still have a spare, so that a caller who went on to the next host would
// leave it behind. The spare of a stopped instance does not count: it serves until the host is back.
func (k *tracker) awaitsSpares(h *host, v view) bool {
	for key := range k.spareJobs {
		job := v.jobs[key]
		stopped := slices.ContainsFunc(h.Stopped, func(t Task) bool { return t.Job == key })
		if job == nil || !job.readTwice || job.spareFor(h.Host) != nil && !stopped {
			return true
		}
	}
	return false
}

// cannotSurge reports whether the job can have no spare at all.
func (j *jobView) cannotSurge() bool { return len(j.spares) == 0 && j.noSpare != "" }

func (j *jobView) isSpare(instance int32) bool {
	return slices.ContainsFunc(j.spares, func(s *spare) bool { return s.Instance == instance })
}

func (j *jobView) ourSpares() []*spare {
	return slices.DeleteFunc(slices.Clone(j.spares), func(s *spare) bool { return !s.ours })
}

// spareFor returns the spare for a host's tasks, or nil.
func (j *jobView) spareFor(host string) *spare {
	if i := slices.IndexFunc(j.spares, func(s *spare) bool { return s.Host == host }); i >= 0 {
		return j.spares[i]
	}
	return nil
}
