package drain

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// tracker turns a series of snapshots into views and events. Only its methods that take a client read more.
//
// What it remembers can only hold a move back, so a rerun is safe with a new tracker.
type tracker struct {
	opts  Options
	names []string // of the hosts, sorted
	hosts map[string]*host
	jobs  map[aurora.JobKey]*job // the jobs that the migrations and spares need

	spareJobs map[aurora.JobKey]bool // those that may have a spare for one of the hosts

	migrations    []*migration
	migrationOf   map[string]*migration // by task id; nil for a task that needs no migration any more
	reported      map[string]int        // how many of a followed task's events have been reported
	moveRequested map[string]time.Time  // by task id

	ancestors map[string]*aurora.ScheduledTask // by id; nil for one that has been pruned
	cluster   cluster

	events []Event // not yet delivered
}

// host is what is remembered of a host from round to round.
type host struct {
	HostResult
	hookStarted    atomic.Bool // PostDrain has been called, and may return the host to service
	retaken        bool        // it left this drain and was marked again, so any spare for it is another drain's
	safe           bool        // EventHostSafe has been sent
	drainRequested bool        // a request that has the scheduler drain it may have arrived
	slaDrainSent   time.Time   // when slaDrainHosts was sent, unless it is known not to have arrived
}

func newTracker(modes map[string]aurora.MaintenanceMode, opts Options) *tracker {
	k := &tracker{
		opts: opts, names: slices.Sorted(maps.Keys(modes)), hosts: map[string]*host{}, jobs: map[aurora.JobKey]*job{},
		migrationOf: map[string]*migration{}, reported: map[string]int{}, moveRequested: map[string]time.Time{},
		spareJobs: map[aurora.JobKey]bool{},
	}
	for name, mode := range modes {
		k.hosts[name] = &host{HostResult: HostResult{Host: name, State: HostUnfinished, Mode: mode}}
	}
	return k
}

func (k *tracker) emit(e Event) { k.events = append(k.events, e) }

// scope returns what the next snapshots must cover.
func (k *tracker) scope() kiruna.Scope {
	return kiruna.Scope{Hosts: k.names, Jobs: slices.SortedFunc(maps.Keys(k.jobs), task.CompareJobs)}
}

// watchJob adds a job to the scope, if it is new.
func (k *tracker) watchJob(key aurora.JobKey) *job {
	if k.jobs[key] == nil {
		k.jobs[key] = &job{instances: map[int32]time.Time{}, spares: spareState{marks: map[int32]*spare{}, ofSpare: map[string]bool{}}}
	}
	return k.jobs[key]
}

// watchNeededJobs limits the scope to the jobs that have a task to move, a replacement to wait for or a spare.
func (k *tracker) watchNeededJobs() {
	needed := maps.Clone(k.spareJobs)
	for _, m := range k.migrations {
		if m.task.service || m.moved {
			if needed[m.task.Job] = true; k.jobs[m.task.Job] == nil {
				k.expect(m.task)
			}
		}
	}
	maps.DeleteFunc(k.jobs, func(key aurora.JobKey, _ *job) bool { return !needed[key] })
}

// expect watches a task's job, and counts its instance as one of the job's unless it is being killed.
func (k *tracker) expect(t *taskView) {
	if job := k.watchJob(t.Job); t.Status != aurora.ScheduleStatus_KILLING {
		job.instances[t.Instance] = time.Time{}
	}
}

// minHealthy returns how long a job's tasks must have run to be healthy.
func (k *tracker) minHealthy(key aurora.JobKey) time.Duration {
	budget := k.opts.budget(key)
	if job := k.jobs[key]; job != nil {
		budget = budget.resolve(0, job.skippedSLA)
	}
	return budget.MinHealthy
}

// draining reports whether a host is one of ours, and neither cancelled nor left to PostDrain.
func (k *tracker) draining(name string) bool {
	h := k.hosts[name]
	return h != nil && h.State != HostCancelled && !h.hookStarted.Load()
}

// reading is a round's reads put together.
type reading struct {
	kiruna.Snapshot
	readTime
	tasks map[string]*taskView // the active ones, and followed ones that have just ended
}

// newReading merges a snapshot's tasks. Those of the jobs were read last, so they take precedence.
func newReading(s kiruna.Snapshot, schedulerTime time.Time) *reading {
	r := &reading{Snapshot: s, readTime: readTime{sent: s.Time, received: time.Now()}, tasks: map[string]*taskView{}}
	var all []*aurora.ScheduledTask
	for _, job := range s.Jobs {
		for _, t := range job.Tasks {
			r.add(t, false)
		}
		if all = append(all, job.Tasks...); job.Update != nil {
			r.reached = append(r.reached, task.UpdateTime(job.Update))
		}
	}
	for _, h := range s.Hosts {
		for _, t := range h.Tasks {
			_, readAgain := s.Jobs[*t.AssignedTask.Task.Job]
			r.add(t, readAgain)
		}
		all = append(all, h.Tasks...)
	}
	r.reached = append(r.reached, task.Newest(all), schedulerTime)
	return r
}

func (r *reading) add(scheduled *aurora.ScheduledTask, stale bool) {
	if id := scheduled.AssignedTask.TaskId; r.tasks[id] == nil {
		r.tasks[id] = newTaskView(scheduled)
		r.tasks[id].stale = stale
	}
}

// observe takes a round's reading, queues the events that it shows, and returns the view to act on.
func (k *tracker) observe(r *reading) view {
	k.observeModes(r)
	onHost, ofJob := map[string][]*taskView{}, map[aurora.JobKey][]*taskView{}
	for _, t := range slices.SortedFunc(maps.Values(r.tasks), byName) {
		if t.ended() {
			continue
		}
		h := k.hosts[t.Host]
		// On a cancelled host a lost request is not repeated, and must not keep the task's spare for ever.
		at, requested := k.moveRequested[t.ID]
		t.moveRequested, t.crash = requested && (k.draining(t.Host) || time.Since(at) < lateWrite), k.crashBefore(t)
		t.evicting = t.moveRequested || h != nil && (h.drainRequested && !k.slaDrainLost(h) || h.Mode == aurora.MaintenanceMode_DRAINING)
		onHost[t.Host], ofJob[t.Job] = append(onHost[t.Host], t), append(ofJob[t.Job], t)
	}

	v := view{jobs: make(map[aurora.JobKey]*jobView, len(r.Jobs))}
	for key, snapshot := range r.Jobs {
		v.jobs[key] = k.jobs[key].observe(ofJob[key], snapshot, r.readTime, k.minHealthy(key))
		if k.tracksSpares(key) {
			k.identifySpares(key, v.jobs[key], snapshot.Update)
		}
		v.jobs[key].pinned = k.opts.StopPinned && !v.jobs[key].surges && k.isPinned(v.jobs[key])
	}
	k.migrations = slices.DeleteFunc(k.migrations, func(m *migration) bool { return k.advance(m, r, v.jobs[m.task.Job]) })
	for _, name := range k.names {
		h := k.hosts[name]
		if k.observeHost(h, onHost[name]); k.draining(name) {
			v.hosts = append(v.hosts, hostView{name, h.Mode, onHost[name], !h.slaDrainSent.IsZero()})
		}
	}
	k.noteSpares(v)
	k.noteSafeHosts(v)
	return v
}

// noteSafeHosts reports each drained host once none of its tasks is waited for. A replacement that is healthy on another
// of the hosts will do: that host may be waiting for this one to return.
func (k *tracker) noteSafeHosts(v view) {
	waiting := map[string]bool{}
	for _, m := range k.migrations {
		if m.replacement == nil || !m.replacement.healthy {
			waiting[m.task.Host] = true
		}
	}
	for _, name := range k.names {
		if h := k.hosts[name]; h.State == HostDrained && !waiting[name] && !h.safe && !k.awaitsSpares(h, v) {
			h.safe = true
			k.emit(Event{Kind: EventHostSafe, Host: name})
		}
	}
}

// observeModes notices the hosts that someone else has reopened. They stay cancelled whatever becomes of them.
func (k *tracker) observeModes(r *reading) {
	for _, name := range k.names {
		h, mode := k.hosts[name], r.Hosts[name].Mode
		reopened := !rejectsTasks(mode) && (rejectsTasks(h.Mode) || mode != aurora.MaintenanceMode_SCHEDULED)
		if reopened && k.draining(name) {
			h.State = HostCancelled
			k.emit(Event{Kind: EventHostCancelled, Host: name})
		}
		h.retaken = h.retaken || !k.draining(name) && h.Mode == aurora.MaintenanceMode_NONE && mode != aurora.MaintenanceMode_NONE
		k.noteMode(h, mode)
	}
}

// noteMode records a host's mode, from a poll or from the reply to a write.
func (k *tracker) noteMode(h *host, mode aurora.MaintenanceMode) {
	if !h.slaDrainSent.IsZero() && !rejectsTasks(h.Mode) && mode == aurora.MaintenanceMode_DRAINING && h.Forced == 0 {
		k.emit(Event{Kind: EventHostHandedOver, Host: h.Host})
	}
	h.Mode, h.drainRequested = mode, h.drainRequested && !rejectsTasks(mode)
}

// slaDrainTimeout is how long a slaDrainHosts of unknown outcome gets to show its effect.
const slaDrainTimeout = time.Minute

// slaDrainLost reports whether a host would never drain, since its slaDrainHosts had no effect and there is no deadline.
func (k *tracker) slaDrainLost(h *host) bool {
	return !rejectsTasks(h.Mode) && !h.slaDrainSent.IsZero() && time.Since(h.slaDrainSent) >= slaDrainTimeout && k.opts.Deadline.IsZero()
}

// rejectsTasks reports whether a host in this mode gets no new tasks.
func rejectsTasks(mode aurora.MaintenanceMode) bool {
	return mode == aurora.MaintenanceMode_DRAINING || mode == aurora.MaintenanceMode_DRAINED
}

func (k *tracker) observeHost(h *host, tasks []*taskView) {
	h.Remaining = nil
	for _, t := range tasks {
		h.Remaining = append(h.Remaining, t.Task)
	}
	if !k.draining(h.Host) {
		return
	}
	ignored := 0
	for _, t := range tasks {
		if k.opts.ignores(t.Job, h.Mode) {
			ignored++
		} else if k.migrationOf[t.ID] == nil {
			k.follow(t)
		}
	}

	was := h.State
	h.State = HostUnfinished
	switch {
	case len(tasks) == 0 && h.Mode == aurora.MaintenanceMode_DRAINED:
		if h.State = HostDrained; was != HostDrained {
			k.emit(Event{Kind: EventHostDrained, Host: h.Host})
		}
	case len(tasks) > 0 && ignored == len(tasks):
		if h.State = HostCleared; was != HostCleared {
			k.emit(Event{Kind: EventHostCleared, Host: h.Host})
		}
	}
}

// result returns how things stand, with each blocker under its host.
func (k *tracker) result(blockers []Blocker) Result {
	ofHost := map[string][]Blocker{}
	for _, b := range blockers {
		ofHost[b.Host] = append(ofHost[b.Host], b)
	}
	var r Result
	for _, name := range k.names {
		h := k.hosts[name].HostResult
		h.Blockers = ofHost[name]
		r.Hosts = append(r.Hosts, h)
	}
	return r
}
