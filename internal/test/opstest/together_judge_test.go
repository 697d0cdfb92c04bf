package opstest

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// judge returns all that went wrong. It goes by the fake's own record, and by nothing that the client says but errors.
func (w *world) judge() []line {
	details := rig.Must(w.Server.Admin().GetJobUpdateDetails(w.Ctx, &aurora.JobUpdateKey{}, &aurora.JobUpdateQuery{}))
	updates := details.Result_.GetJobUpdateDetailsResult_.DetailsList
	stops := w.stops(updates)
	w.judgeOutages(rig.TillKey, stops)
	w.judgeOutages(stock().Key(), stops)
	w.judgeEndings()
	w.judgeJobs()
	for _, u := range updates {
		s := u.Update.Summary
		if slices.Contains(aurora.ACTIVE_JOB_UPDATE_STATES, s.State.Status) {
			w.fault(time.Now(), "%s has left an update or lease on %s", s.User, s.Key.Job.Name)
		}
	}
	return w.faults
}

// budget is the largest that any one operation has for a job.
func (w *world) budget(job aurora.JobKey) (largest int) {
	for _, a := range w.actors {
		switch {
		case a.drains(), job == rig.TillKey && a.kind == restarting:
			largest = max(largest, a.budget)
		case job == rig.TillKey && slices.Contains([]kind{deploying, failing, applying, reverting}, a.kind):
			largest = max(largest, w.batchSize)
		}
	}
	return largest
}

// A stop is why a task was told to end.
type stop struct {
	removal bool // its instance is not meant to return
	surged  bool // it was moved by a drain that surges its job
}

// stops reads the tasks' events, by task id.
func (w *world) stops(updates []*aurora.JobUpdateDetails) map[string]stop {
	stops := map[string]stop{}
	status := rig.Must(w.Server.Admin().GetTasksStatus(w.Ctx, &aurora.TaskQuery{}))
	for _, task := range status.Result_.ScheduleStatusResult_.Tasks {
		var s stop
		for _, e := range task.TaskEvents {
			if e.Status == aurora.ScheduleStatus_KILLING {
				s.removal = !replaces(updates, e.GetMessage(), task.AssignedTask.InstanceId)
			}
			s.surged = s.surged || slices.ContainsFunc(w.actors, func(a *actor) bool {
				return a.surges() && e.GetMessage() == "Transition forced by "+a.name
			})
		}
		s.surged = s.surged && *task.AssignedTask.Task.Job == rig.TillKey
		stops[task.AssignedTask.TaskId] = s
	}
	return stops
}

// replaces reports whether a kill's message names an update that changes the instance, and neither adds nor removes it.
func replaces(updates []*aurora.JobUpdateDetails, message string, instance int32) bool {
	has := func(c *aurora.InstanceTaskConfig) bool {
		return c != nil && slices.ContainsFunc(c.Instances, func(r *aurora.Range) bool {
			return r.First <= instance && instance <= r.Last
		})
	}
	return slices.ContainsFunc(updates, func(u *aurora.JobUpdateDetails) bool {
		plan := u.Update.Instructions
		return strings.HasSuffix(message, "job update "+u.Update.Summary.Key.ID) &&
			has(plan.DesiredState) && slices.ContainsFunc(plan.InitialState, has)
	})
}

// judgeOutages goes through every change to a job's tasks. An instance is down from when its running task is told to
// stop until it runs again or is removed.
func (w *world) judgeOutages(job aurora.JobKey, stops map[string]stop) {
	running, down := map[int32]bool{}, map[int32]stop{}
	for _, c := range w.changes {
		if c.Job != job {
			continue
		}
		s, wasRunning := stops[c.ID], c.From == aurora.ScheduleStatus_RUNNING
		delete(running, c.Instance)
		switch {
		case c.Deleted || c.Status == aurora.ScheduleStatus_KILLING && s.removal:
			delete(down, c.Instance)
		case c.Status == aurora.ScheduleStatus_RUNNING:
			running[c.Instance] = true
			delete(down, c.Instance)
		case wasRunning:
			down[c.Instance] = s
		}
		if c.Status == aurora.ScheduleStatus_LOST {
			w.fault(c.Time, "%s went down under %s/%d", c.Host, job.Name, c.Instance)
		}
		if !wasRunning || c.Time.Before(w.began) {
			continue
		}
		if len(down) > w.budget(job) {
			w.fault(c.Time, "%s has instances %v down, with a budget of %d", job.Name, slices.Sorted(maps.Keys(down)), w.budget(job))
		}
		surged := slices.ContainsFunc(slices.Collect(maps.Values(down)), func(s stop) bool { return s.surged })
		if surged && len(running) == 0 && !w.pruningAt(c.Time) {
			w.fault(c.Time, "nothing of %s runs during a surged move", job.Name)
		}
	}
}

// pruningAt reports whether a prune's kill arrived at that moment.
func (w *world) pruningAt(at time.Time) bool {
	return slices.ContainsFunc(w.Server.Calls("killTasks"), func(c auroratest.Call) bool {
		return strings.HasPrefix(c.User, string(pruning)) && c.AppliedAt.Equal(at)
	})
}

// judgeEndings checks that each operation ended well, and that what it called done is so.
func (w *world) judgeEndings() {
	for _, a := range w.actors {
		if a.err != nil {
			if !a.excused() {
				w.fault(a.ended, "%s ends with: %v", a.name, a.err)
			}
			continue
		}
		if a.kind == rolling && len(a.rebooted) != len(a.hosts) {
			w.fault(a.ended, "%s is done, and has rebooted only %v", a.name, a.rebooted)
		}
		for _, task := range append(w.Active(rig.TillKey), w.Active(stock().Key())...) {
			if a.kind != rolling && slices.Contains(a.hosts, task.Host) {
				w.fault(a.ended, "%s is done, and %s has %s/%d", a.name, task.Host, task.Job.Name, task.Instance)
			}
			if a.kind == restarting && task.Job == rig.TillKey && w.ranBefore(task, a.firstBegan) {
				w.fault(a.ended, "%s is done, and instance %d was never restarted", a.name, task.Instance)
			}
		}
	}
}

func (w *world) ranBefore(task auroratest.Task, at time.Time) bool {
	return slices.ContainsFunc(w.changes, func(c auroratest.TaskChange) bool {
		return c.ID == task.ID && c.Status == aurora.ScheduleStatus_RUNNING && c.Time.Before(at)
	})
}

// judgeJobs checks that each job runs one version on the right number of instances, and that there is no other job.
func (w *world) judgeJobs() {
	sizes := lastWords(w, w.size, (*actor).sizes)
	if w.has(pruning) && !w.has(deploying) && !w.has(applying) {
		sizes = []int{0} // nothing else may bring a job back
	}
	w.judgeJob(rig.TillKey, sizes, lastWords(w, "v1", (*actor).versions))
	w.judgeJob(stock().Key(), []int{stockSize}, []string{"v1"})
	for _, task := range w.Server.Tasks() {
		if task.Job != rig.TillKey && task.Job != stock().Key() && slices.Contains(aurora.ACTIVE_STATES, task.Status) {
			w.fault(time.Now(), "a task of %s is left", task.Job.Name)
		}
	}
}

func (w *world) judgeJob(job aurora.JobKey, sizes []int, versions []string) {
	tasks := w.Active(job)
	wrong := slices.ContainsFunc(tasks, func(t auroratest.Task) bool {
		version := rig.Version(t.Config)
		return t.Status != aurora.ScheduleStatus_RUNNING || version != rig.Version(tasks[0].Config) ||
			!slices.Contains(versions, version)
	})
	if wrong || !slices.Contains(sizes, len(tasks)) {
		w.fault(time.Now(), "%s ends as [%s]; want a size of %v, and one of %v", job.Name, w.State(job), sizes, versions)
	}
}

// lastWords returns the values of the operations that may have come last: no other that sets one began after their end.
func lastWords[T any](w *world, initial T, sets func(*actor) []T) (values []T) {
	for _, a := range w.actors {
		overruled := slices.ContainsFunc(w.actors, func(other *actor) bool {
			return other.err == nil && len(sets(other)) > 0 && other.lastBegan.After(a.ended)
		})
		if a.err == nil && !overruled {
			values = append(values, sets(a)...)
		}
	}
	if values == nil {
		return []T{initial}
	}
	return values
}

// sizes returns those that the operation can give the job. A revert also undoes its deploy's count.
func (a *actor) sizes() []int {
	switch {
	case a.kind == pruning:
		return []int{0}
	case a.kind == scaling:
		return []int{a.count}
	case a.kind == applying, a.kind == deploying && !a.keepsCount():
		return []int{a.job().Instances}
	case a.kind == reverting && (a.world.has(deploying) || a.world.has(applying)):
		return ofOthers(a, (*actor).sizes, a.world.size)
	}
	return nil
}

func (a *actor) versions() []string {
	switch {
	case a.kind == applying && a.option:
		return []string{"v1"}
	case a.kind == applying || a.kind == deploying:
		return []string{a.version}
	case a.kind == reverting && (a.world.has(deploying) || a.world.has(applying) || a.world.has(failing)):
		return ofOthers(a, (*actor).versions, "v0", "v1")
	case a.kind == reverting:
		return []string{"v0"}
	}
	return nil
}

// ofOthers returns what a revert may go back to: an earlier value, or one that another kind of operation sets.
func ofOthers[T any](a *actor, sets func(*actor) []T, earlier ...T) []T {
	for _, other := range a.world.actors {
		if other.kind != a.kind {
			earlier = append(earlier, sets(other)...)
		}
	}
	return earlier
}
