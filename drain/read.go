package drain

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// readTimeout bounds the requests that the client would repeat through a failover, so that the drain can say why it
	// waits.
	readTimeout = 30 * time.Second
	// retryTimeout is how long a plan or a change of mode keeps trying, as a call of the client does by default.
	retryTimeout = 2 * time.Minute
	// optionalTimeout bounds a read that the drain can do without.
	optionalTimeout = 10 * time.Second
	// optionalRetry is how long the drain does without a page that it could not read.
	optionalRetry = time.Minute
)

// reading is what one round has read.
type reading struct {
	kiruna.Snapshot
	spares  map[aurora.JobKey][]int32
	reached time.Time                        // a time that the scheduler's clock is known to have reached
	active  map[string]*aurora.ScheduledTask // by id; the jobs' tasks were read after the hosts', and take precedence
	ended   map[string]*aurora.ScheduledTask // by id: those that have gone since the last read, and some ancestors
	unseen  []*aurora.ScheduledTask          // evicted between two reads, and not yet replaced by healthy ones
}

// refresh reads the cluster, and brings the state up to date. After an error the state is as it was.
func (d *drainer) refresh(ctx context.Context) error {
	sent := time.Now()
	r, err := d.readActive(ctx, d.names)
	if err == nil {
		err = d.readEnded(ctx, r)
	}
	if err != nil {
		return err
	}
	d.readHostList(ctx)
	d.sent = sent
	d.received = time.Now()
	d.observe(r)
	return nil
}

// readActive reads the hosts and the watched jobs. A snapshot has the leases from before the tasks, so it shows
// the moves of whoever has released one.
func (d *drainer) readActive(ctx context.Context, hosts []string) (r *reading, err error) {
	r = &reading{spares: map[aurora.JobKey][]int32{}, active: map[string]*aurora.ScheduledTask{}}
	for r.Snapshot, err = range d.client.Watch(ctx, kiruna.Scope{Hosts: hosts, Jobs: slices.Collect(maps.Keys(d.jobs))}) {
		break
	}
	if err != nil {
		return nil, err
	}
	r.reached = d.client.SchedulerTime()
	for _, h := range r.Hosts {
		r.add(h.Tasks)
	}
	for key, snapshot := range r.Jobs {
		r.add(snapshot.Tasks)
		r.reached = task.Latest(r.reached, task.UpdateTime(snapshot.Update))
		if r.spares[key], err = d.leases.Spares(ctx, key, r.Leases[key], snapshot.Tasks); err != nil {
			return nil, err
		}
		d.jobs[key].checkSLA(ctx, d.client, task.Live(snapshot.Tasks))
	}
	return r, nil
}

func (r *reading) add(tasks []*aurora.ScheduledTask) {
	maps.Copy(r.active, task.ByID(tasks))
	r.reached = task.Latest(r.reached, task.Newest(tasks))
}

// readEnded adds what a snapshot leaves out: how tasks ended, and which were evicted as their host became DRAINED.
func (d *drainer) readEnded(ctx context.Context, r *reading) (err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var ids []string
	for _, m := range d.moves {
		if m.ended.IsZero() && r.active[m.ID] == nil {
			ids = append(ids, m.ID)
		}
	}
	for key, j := range d.jobs {
		ids = append(ids, j.UnreadAncestors()...)
		// A task may have ended since its host was read, so only the job's own read counts.
		active := task.ByID(r.Jobs[key].Tasks)
		for id := range task.ByID(j.tasks) {
			if active[id] == nil {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	ids = slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return d.pruned[id] })
	if len(ids) > 0 {
		tasks, err := d.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{TaskIds: ids})
		if err != nil {
			return err
		}
		r.ended = task.ByID(tasks)
	}
	for _, id := range ids {
		d.pruned[id] = r.ended[id] == nil
	}
	r.unseen, err = d.readEvicted(ctx, slices.DeleteFunc(slices.Clone(d.names), func(name string) bool {
		return d.hosts[name].State != HostUnfinished || r.Hosts[name].Mode != modeDrained
	}))
	return err
}

// checkSLA finds out whether the scheduler would keep the job's count or percentage policy. It skips the check for a
// job below a size that only its flags tell. But it refuses such a policy on a new job below that same size, so
// validating the job as it is now gives the answer. In doubt, the drain keeps the policy itself.
func (j *job) checkSLA(ctx context.Context, c *kiruna.Client, live []*aurora.ScheduledTask) {
	i := slices.IndexFunc(live, func(t *aurora.ScheduledTask) bool {
		policy := t.AssignedTask.Task.SlaPolicy
		return policy != nil && policy.CoordinatorSlaPolicy == nil
	})
	if i < 0 || len(live) == j.slaCheckedAt {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	asNew := &aurora.JobConfiguration{Key: &j.key, TaskConfig: live[i].AssignedTask.Task, InstanceCount: int32(len(live))}
	_, err := c.PopulateJobConfig(ctx, asNew)
	j.schedulerKeepsSLA = err == nil
	j.slaCheckedAt = len(live)
	if errors.Is(err, kiruna.ErrUnavailable) || ctx.Err() != nil {
		j.slaCheckedAt = 0
	}
}

// readEvicted returns the tasks that were drained from hosts without this run's seeing it, and whose instances are
// still on their way. At the start those are an earlier run's. Later, one can be placed and evicted between two reads.
func (d *drainer) readEvicted(ctx context.Context, hosts []string) ([]*aurora.ScheduledTask, error) {
	ended, err := jobstate.TasksOn(ctx, d.client, hosts, aurora.TERMINAL_STATES...)
	var (
		evicted []*aurora.ScheduledTask
		query   aurora.TaskQuery
	)
	for _, raw := range ended {
		t := taskOf(raw)
		if _, known := d.moveOf[t.ID]; known || !task.Was(raw, aurora.ScheduleStatus_DRAINING) {
			continue
		}
		if d.inService(t.Host) { // it belongs to some maintenance that is over
			d.moveOf[t.ID] = nil
			continue
		}
		evicted = append(evicted, raw)
		query.JobKeys = append(query.JobKeys, &t.Job)
		query.InstanceIds = append(query.InstanceIds, t.Instance)
	}
	if len(evicted) == 0 {
		return nil, err
	}
	history, err := d.client.GetTasksWithoutConfigs(ctx, query)
	if err != nil {
		return nil, err
	}
	replacements := availability.ReplacementsAmong(history)
	return slices.DeleteFunc(evicted, func(raw *aurora.ScheduledTask) bool {
		t := taskOf(raw)
		d.moveOf[t.ID] = nil
		now, awaited := replacements.Awaited(raw, d.opts.budget(t.Job).MinHealthy)
		// On another of the hosts, it may have landed before that was marked.
		return !awaited || now.Host() != t.Host && d.draining(now.Host())
	}), nil
}
