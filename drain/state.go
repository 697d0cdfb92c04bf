package drain

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/placement"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// state is all that a round is decided from. What it remembers of earlier rounds can only hold a move back, so a rerun
// is safe with a new one.
type state struct {
	opts    Options
	names   []string // of the hosts, sorted
	hosts   map[string]*host
	jobs    map[aurora.JobKey]*job // those with a task to move, a replacement to wait for, or a lease to clear
	cluster *placement.Cluster

	// offers are those that this round may use, if offersKnown. Otherwise a task is taken to have one: the page cannot be
	// read, or the round is finding out whether it needs to be.
	offers      []kiruna.Offer
	offersKnown bool

	readOnly       bool      // it is that of a Monitor or a Plan
	sent, received time.Time // when the last read began and ended
	ready          time.Time // when the writes of those who had not seen the hosts marked have arrived
}

func newState(modes map[string]aurora.MaintenanceMode, opts Options) state {
	s := state{
		opts:    opts,
		names:   slices.Sorted(maps.Keys(modes)),
		hosts:   map[string]*host{},
		jobs:    map[aurora.JobKey]*job{},
		cluster: placement.NewCluster(),
	}
	for name, mode := range modes {
		s.hosts[name] = &host{HostResult: HostResult{Host: name, State: HostUnfinished, Mode: mode}}
		if opts.PostDrain != nil {
			s.hosts[name].PostDrain = HookSkipped // until it is called
		}
	}
	return s
}

func (s *state) overdue() bool { return s.opts.overdue(s.sent) }

// draining reports whether a host is one of the drain's, and not cancelled, given up or left to PostDrain.
func (s *state) draining(name string) bool {
	h := s.hosts[name]
	return h != nil && h.State != HostCancelled && !h.givenUp && !h.hookStarted.Load()
}

// inService reports whether a host was out of maintenance when last seen.
func (s *state) inService(name string) bool {
	if h := s.hosts[name]; h != nil {
		return h.Mode == modeNone
	}
	return !s.cluster.Marked[name]
}

func (s *state) drainingHosts() (hosts []*host) {
	for _, name := range s.names {
		if s.draining(name) {
			hosts = append(hosts, s.hosts[name])
		}
	}
	return hosts
}

// sorted returns a map's values in the order of their jobs.
func sorted[V any](byJob map[aurora.JobKey]V) (values []V) {
	for _, key := range slices.SortedFunc(maps.Keys(byJob), task.CompareJobs) {
		values = append(values, byJob[key])
	}
	return values
}

// watch returns a job, which the reads cover from now on.
func (s *state) watch(key aurora.JobKey) *job {
	if s.jobs[key] == nil {
		s.jobs[key] = &job{key: key, triedOffers: map[string]bool{}}
		s.jobs[key].tracker.MinAge = s.opts.budget(key).MinHealthy
	}
	return s.jobs[key]
}

// host is one of the drain's hosts.
type host struct {
	HostResult
	tasks []*hostTask

	hookStarted    atomic.Bool // PostDrain has been called, and may return the host to service
	hookErr        error       // why PostDrain failed or was skipped
	safe           bool        // EventHostSafe has been sent
	drainRequested bool        // a request that has the scheduler drain it may have arrived
	handedOver     time.Time   // when slaDrainHosts was sent, unless it is known not to have arrived
	givenUp        bool        // that has had no effect, and there is no deadline, so the host would never drain
}

const (
	modeNone      = aurora.MaintenanceMode_NONE
	modeScheduled = aurora.MaintenanceMode_SCHEDULED
	modeDraining  = aurora.MaintenanceMode_DRAINING
	modeDrained   = aurora.MaintenanceMode_DRAINED
)

// rejectsTasks reports whether a host in this mode gets no new tasks.
func rejectsTasks(mode aurora.MaintenanceMode) bool {
	return mode == modeDraining || mode == modeDrained
}

// hostTask is an active task on one of the drain's hosts.
type hostTask struct {
	Task
	raw *aurora.ScheduledTask

	stopping  bool // it has been told to stop, or a later request of the same read lacks it
	requested bool // a request to move it may have arrived

	returned   bool // it replaces a task that was moved off the hosts
	forcedBack bool // that move was forced
	moves      int  // how often this run has moved its instance
}

func taskOf(t *aurora.ScheduledTask) Task {
	at := t.AssignedTask
	return Task{ID: at.TaskId, Job: *at.Task.Job, Instance: at.InstanceId, Host: at.SlaveHost, Status: t.Status}
}

func (t *hostTask) config() *aurora.TaskConfig { return t.raw.AssignedTask.Task }

func (t *hostTask) running() bool { return t.Status == aurora.ScheduleStatus_RUNNING }

func byName(a, b *hostTask) int {
	return cmp.Or(task.CompareJobs(a.Job, b.Job), cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.ID, b.ID))
}

// job is a job as last read, and what the drain has under way in it.
type job struct {
	availability.Job
	tracker availability.Tracker
	key     aurora.JobKey
	tasks   []*aurora.ScheduledTask  // the active ones
	update  *aurora.JobUpdateSummary // the active one, or nil
	holder  *lease.Holder            // of its lease, which may be this drain, or nil
	turn    turn

	unfinished bool   // it has a lease or a spare for one of the hosts, which must go before the drain is done
	cleared    string // the holder of a dead lease, as the last attempt to clear it described it
	ignored    string // the id of a dead lease that this user may not clear

	schedulerKeepsSLA bool // it has a count or percentage policy, and is large enough for the scheduler to check that
	slaCheckedAt      int  // how many instances it had when that was asked

	pendingReason string
	noOffer       lasting         // why no offer suits it
	triedOffers   map[string]bool // the ids of those that suited it when it was last moved
	noSpare       lasting         // why its last spare was given up
	spareReported Event           // the EventSpareAdded of its present spare, or zero
}

// lasting is a reason, and since when it has held. The zero value is none.
type lasting struct {
	why   string
	since time.Time
}

// exceeds reports whether there is a reason, and it has held for d.
func (l lasting) exceeds(d time.Duration) bool { return l.why != "" && time.Since(l.since) >= d }

// spare returns the job's spare, and whether it has one. If an earlier release has left others, it is the latest.
func (j *job) spare() (availability.Instance, bool) {
	if len(j.Spares) == 0 {
		return availability.Instance{}, false
	}
	return j.Spares[len(j.Spares)-1], true
}

func (j *job) isSpare(t *hostTask) bool {
	return slices.Contains(availability.IDs(j.Spares), t.Instance)
}
