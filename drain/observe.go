package drain

import (
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// handOverTimeout is how long a slaDrainHosts of unknown outcome gets to show its effect.
const handOverTimeout = time.Minute

// observe brings the state up to a reading, and queues the events that it shows.
func (d *drainer) observe(r *reading) {
	d.observeModes(r)
	d.observeJobs(r)
	for _, j := range sorted(d.jobs) {
		d.observeLease(j)
		d.observeSpare(j)
	}
	tasks := d.tasksOnHosts(r)
	for _, t := range r.unseen {
		d.followEvicted(t)
	}
	d.advanceMoves(r, tasks)
	for _, name := range d.names {
		d.observeHost(d.hosts[name])
	}
	d.watchNeededJobs()
	d.noteSafeHosts()
}

// observeModes notices the hosts that someone else has reopened. They stay cancelled whatever becomes of them.
func (d *drainer) observeModes(r *reading) {
	for _, name := range d.names {
		h, mode := d.hosts[name], r.Hosts[name].Mode
		reopened := !rejectsTasks(mode) && (rejectsTasks(h.Mode) || mode != modeScheduled)
		if reopened && d.draining(name) {
			h.State = HostCancelled
			d.emit(Event{Kind: EventHostCancelled, Host: name})
		}
		d.noteMode(h, mode)
		if !h.handedOver.IsZero() && mode == modeScheduled && d.draining(name) && d.opts.Deadline.IsZero() {
			h.givenUp = time.Since(h.handedOver) >= handOverTimeout
		}
	}
}

// noteMode records a host's mode, from a read or from the reply to a write.
func (d *drainer) noteMode(h *host, mode aurora.MaintenanceMode) {
	if !h.handedOver.IsZero() && !rejectsTasks(h.Mode) && mode == modeDraining && h.Forced == 0 {
		d.emit(Event{Kind: EventHostHandedOver, Host: h.Host})
	}
	h.Mode = mode
	h.drainRequested = h.drainRequested && !rejectsTasks(mode)
}

func (d *drainer) observeJobs(r *reading) {
	ended := task.ByJob(slices.Collect(maps.Values(r.ended)))
	for key, snapshot := range r.Jobs {
		j := d.jobs[key]
		j.tasks = snapshot.Tasks
		j.update = snapshot.Update
		j.holder = r.Leases[key]
		j.Job = j.tracker.Observe(availability.Read{
			Tasks:    slices.Concat(snapshot.Tasks, ended[key]),
			Sent:     r.Time,
			Reached:  r.reached,
			Spares:   r.spares[key],
			Stopping: d.evicting,
		})
	}
}

// evicting reports whether a request to move a task, or to drain its host, may take effect at any moment.
func (d *drainer) evicting(t *aurora.ScheduledTask) bool {
	h := d.hosts[t.AssignedTask.SlaveHost]
	if h == nil {
		return false
	}
	// On a cancelled host a lost request is not repeated, and must not count for ever.
	at, requested := d.requested[t.AssignedTask.TaskId]
	return requested && (d.draining(h.Host) || time.Since(at) < lease.Bound) ||
		h.drainRequested && !h.givenUp || h.Mode == modeDraining
}

// tasksOnHosts gives each host its tasks, and returns them all by id.
func (d *drainer) tasksOnHosts(r *reading) map[string]*hostTask {
	for _, h := range d.hosts {
		h.tasks = nil
	}
	tasks := map[string]*hostTask{}
	for id, scheduled := range r.active {
		if d.hosts[scheduled.AssignedTask.SlaveHost] == nil {
			continue
		}
		t := &hostTask{Task: taskOf(scheduled), raw: scheduled}
		t.stopping = task.IsStopStatus(t.Status)
		if j := d.jobs[t.Job]; j != nil {
			in, _ := j.Instance(t.Instance)
			t.stopping = t.stopping || in.Task != scheduled
		}
		_, t.requested = d.requested[id]
		tasks[id] = t
	}
	for _, t := range slices.SortedFunc(maps.Values(tasks), byName) {
		d.hosts[t.Host].tasks = append(d.hosts[t.Host].tasks, t)
	}
	return tasks
}

func (d *drainer) observeHost(h *host) {
	h.Remaining = nil
	for _, t := range h.tasks {
		h.Remaining = append(h.Remaining, t.Task)
	}
	if !d.draining(h.Host) {
		return
	}
	ignored := 0
	for _, t := range h.tasks {
		if d.opts.ignores(t.Job, h.Mode) {
			ignored++
		} else if d.moveOf[t.ID] == nil {
			d.follow(t.raw)
		}
	}

	now, kind := HostUnfinished, EventKind("")
	switch {
	case len(h.tasks) == 0 && h.Mode == modeDrained:
		now, kind = HostDrained, EventHostDrained
	case len(h.tasks) > 0 && ignored == len(h.tasks):
		now, kind = HostCleared, EventHostCleared
	}
	if now != h.State && now != HostUnfinished {
		d.emit(Event{Kind: kind, Host: h.Host})
	}
	h.State = now
}

// watchNeededJobs limits the reads to the jobs that have a task to move, a replacement to wait for or a lease to clear.
func (d *drainer) watchNeededJobs() {
	needed := map[aurora.JobKey]bool{}
	for _, m := range d.moves {
		if m.moved || m.task.AssignedTask.Task.IsService {
			needed[d.watch(m.Job).key] = true
		}
	}
	maps.DeleteFunc(d.jobs, func(key aurora.JobKey, j *job) bool { return !needed[key] && !j.unfinished })
}

// noteSafeHosts reports each drained host once none of its tasks is waited for, and no spare of its would be left
// behind by a caller who went on to the next. A replacement that is healthy on another of the hosts will do: that host
// may be waiting for this one to return. So may a stopped instance, whose spare serves until then.
func (d *drainer) noteSafeHosts() {
	waiting := map[string]bool{}
	for _, m := range d.moves {
		waiting[m.Host] = waiting[m.Host] || m.replacement.State != availability.Healthy
	}
	for _, name := range d.names {
		h := d.hosts[name]
		if h.State != HostDrained || h.safe || waiting[name] {
			continue
		}
		h.safe = !slices.ContainsFunc(sorted(d.jobs), func(j *job) bool {
			stopped := slices.ContainsFunc(h.Stopped, func(t Task) bool { return t.Job == j.key })
			return j.unfinished && !stopped && (j.holder == nil || slices.Contains(j.holder.Hosts, name))
		})
		if h.safe {
			d.emit(Event{Kind: EventHostSafe, Host: name})
		}
	}
}
