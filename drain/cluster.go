package drain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// optionalTimeout bounds a read that the drain can do without.
	optionalTimeout = 10 * time.Second
	// optionalRetry is how long the drain does without a page that it could not read.
	optionalRetry = time.Minute
)

// cluster is what is known of the hosts that are not being drained. Its pages grow with the cluster, so they are read
// only when a decision needs them.
type cluster struct {
	hosts      []kiruna.Offer                    // every host, with unlimited resources; nil until /agents is read
	hostsTried time.Time                         // when that was last tried
	modes      map[string]aurora.MaintenanceMode // as last read; a host in service may be missing
}

// readHosts reads every host's attributes and mode.
func (cl *cluster) readHosts(ctx context.Context, c *kiruna.Client) error {
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	hosts, err := c.Hosts(ctx)
	if cl.hostsTried = time.Now(); err != nil {
		return err
	}
	const plenty = 1 << 30
	cl.hosts, cl.modes = make([]kiruna.Offer, len(hosts)), map[string]aurora.MaintenanceMode{}
	for i, h := range hosts {
		cl.hosts[i] = kiruna.Offer{Host: h.Name, Attributes: h.Attributes,
			Resources: kiruna.Resources{CPU: plenty, RAM: plenty, Disk: plenty, GPU: plenty, Ports: plenty, IPAddr: plenty}}
		if h.Mode != aurora.MaintenanceMode_NONE {
			cl.modes[h.Name] = h.Mode
		}
	}
	return nil
}

// inspectJobs reads what a snapshot does not say of its jobs: where they may run, and who keeps their SLA policies.
func (k *tracker) inspectJobs(ctx context.Context, c *kiruna.Client, r *reading) {
	for key, snapshot := range r.Jobs {
		k.jobs[key].checkSLA(ctx, c, task.Live(snapshot.Tasks))
		// A job with no room for a spare may get some when another host returns to service.
		wanted := (k.opts.StopPinned || k.opts.surges(key)) && k.cluster.hosts == nil || k.jobs[key].spares.noRoom
		if wanted && time.Since(k.cluster.hostsTried) > optionalRetry && slices.ContainsFunc(snapshot.Tasks, hasConstraints) {
			if err := k.cluster.readHosts(ctx, c); err != nil && ctx.Err() == nil {
				k.warn(Warning{Detail: "cannot tell which jobs are pinned to the hosts: " + err.Error()})
			}
		}
	}
}

func hasConstraints(t *aurora.ScheduledTask) bool { return len(t.AssignedTask.Task.Constraints) > 0 }

// checkSLA finds out whether the scheduler would keep the job's count or percentage policy. It skips the check for a
// job below a size that only its flags tell. But it refuses such a policy on a new job below that same size, so
// validating the job as it is now gives the answer. In doubt, the drain keeps the policy itself.
func (j *job) checkSLA(ctx context.Context, c *kiruna.Client, live []*aurora.ScheduledTask) {
	i := slices.IndexFunc(live, func(t *aurora.ScheduledTask) bool {
		policy := t.AssignedTask.Task.SlaPolicy
		return policy != nil && policy.CoordinatorSlaPolicy == nil
	})
	if i < 0 {
		j.skippedSLA, j.slaCheckedAt = nil, 0
		return
	}
	if len(live) == j.slaCheckedAt {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	config := live[i].AssignedTask.Task
	_, err := c.PopulateJobConfig(ctx, &aurora.JobConfiguration{Key: config.Job, TaskConfig: config, InstanceCount: int32(len(live))})
	j.skippedSLA, j.slaCheckedAt = nil, len(live)
	if err != nil {
		j.skippedSLA = config.SlaPolicy
	}
	if errors.Is(err, kiruna.ErrUnavailable) || ctx.Err() != nil {
		j.slaCheckedAt = 0
	}
}

// fit says how many tasks like t the offers of hosts in service can take. It fails for a task that asks for nothing.
func (k *tracker) fit(t *taskView, job *jobView, offers []kiruna.Offer) (kiruna.Fit, error) {
	staying := slices.DeleteFunc(slices.Clone(job.tasks), func(other *taskView) bool { return k.draining(other.Host) })
	return k.fitBeside(t, staying, offers)
}

// fitBeside is fit with the given tasks counting against the job's limit constraints.
func (k *tracker) fitBeside(t *taskView, others []*taskView, offers []kiruna.Offer) (kiruna.Fit, error) {
	opts := kiruna.FitOptions{Maintenance: map[string]aurora.MaintenanceMode{}}
	maps.Copy(opts.Maintenance, k.cluster.modes)
	for name, h := range k.hosts {
		opts.Maintenance[name] = h.Mode
	}
	for _, other := range others {
		if other.Host != "" {
			opts.Running = append(opts.Running, other.Host)
		}
	}
	return kiruna.FitTask(t.raw.AssignedTask.Task, offers, opts)
}

// room returns how many more tasks like t the job's constraints allow on hosts in service, and whether that is known.
func (k *tracker) room(t *taskView, job *jobView) (n int, known bool) {
	if t == nil || k.cluster.hosts == nil || !hasConstraints(t.raw) {
		return 0, false
	}
	fit, err := k.fit(t, job, k.cluster.hosts)
	return fit.Count, err == nil
}

// nextToLeave returns one of the job's tasks on the hosts, or nil.
func (k *tracker) nextToLeave(job *jobView) *taskView {
	if i := slices.IndexFunc(job.tasks, func(t *taskView) bool { return k.draining(t.Host) }); i >= 0 {
		return job.tasks[i]
	}
	return nil
}

// lacksRoomForSpare reports whether the job's constraints are known to allow no spare beside its present tasks, or no
// replacement beside the spare.
func (k *tracker) lacksRoomForSpare(job *jobView) bool {
	next := k.nextToLeave(job)
	afterMove, known := k.room(next, job)
	if !known {
		return false
	}
	now, _ := k.fitBeside(next, job.tasks, k.cluster.hosts) // room has shown that it does not fail
	unplaced := len(slices.DeleteFunc(slices.Clone(job.tasks), func(t *taskView) bool { return !task.IsUnplaced(t.raw) }))
	return now.Count-unplaced < 1 || afterMove-unplaced < 2
}

// isPinned reports whether the job's constraints leave no place for its next task to leave the hosts.
func (k *tracker) isPinned(job *jobView) bool {
	room, known := k.room(k.nextToLeave(job), job)
	for _, t := range job.tasks {
		if task.IsUnplaced(t.raw) || k.draining(t.Host) && task.IsBeingReplaced(t.raw) {
			room--
		}
	}
	return known && room <= len(job.missing)
}
