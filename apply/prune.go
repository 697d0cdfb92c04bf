package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Removal is a job that pruning removes. A service's tasks are killed. A cron job loses its schedule, and a run in
// progress goes on.
type Removal struct {
	// Instances is how many instances the job has, without any spare.
	Instances int `json:"instances"`
	// Cron is the schedule of a cron job, and empty for a service.
	Cron string `json:"cron,omitempty"`

	// As they were when it was planned.
	deploy  kiruna.UpdateKey // its latest, if any
	configs []*aurora.TaskConfig
}

// pruneOperation is the purpose of a removal's lease.
const pruneOperation = "prune"

// place is a scope in a cluster.
type place struct {
	cluster string
	scope   Scope
}

// placesToPrune returns each scope in each cluster where it has a service or a cron job. A scope with none is more
// likely a wrong path or variable than a wish to remove everything.
func placesToPrune(jobs []kiruna.Job, opts Options) (places []place, err error) {
	for _, scope := range opts.Prune {
		found := false
		for _, job := range jobs {
			if opts.skips(job) || isOneOff(job) || scopeOf(job.Key()) != scope {
				continue
			}
			found = true
			if !slices.Contains(places, place{job.Cluster, scope}) {
				places = append(places, place{job.Cluster, scope})
			}
		}
		if !found {
			const none = "there is no service or cron job in %s, so pruning would remove all that runs there"
			return nil, fmt.Errorf(none, scope)
		}
	}
	return places, nil
}

// addRemovals adds a step for each service and cron job of a place that is not among the jobs. A job is spared
// whichever cluster it is given for, since two names, or a name and an address, can lead to one scheduler.
func (p *Plan) addRemovals(ctx context.Context, c *kiruna.Client, where place, jobs []kiruna.Job) error {
	configs, err := c.GetJobs(ctx, where.scope.Role)
	if err != nil {
		return fmt.Errorf("list the jobs of %s: %w", joborder.InCluster(where.cluster, where.scope.Role), err)
	}
	holders, err := lease.Of(c).List(ctx, where.scope.Role)
	if err != nil {
		return fmt.Errorf("list the leases of %s: %w", joborder.InCluster(where.cluster, where.scope.Role), err)
	}
	// A run that was killed as it removed a job has left its lease. Removing the job again clears that.
	for key, holder := range holders {
		listed := slices.ContainsFunc(configs, func(c *aurora.JobConfiguration) bool { return *c.Key == key })
		if holder.Operation == pruneOperation && !listed {
			service := &aurora.TaskConfig{IsService: true}
			configs = append(configs, &aurora.JobConfiguration{Key: &key, TaskConfig: service})
		}
	}
	slices.SortFunc(configs, func(a, b *aurora.JobConfiguration) int { return cmp.Compare(a.Key.Name, b.Key.Name) })
	given := map[aurora.JobKey][]string{}
	for _, job := range jobs {
		given[job.Key()] = append(given[job.Key()], job.Cluster)
	}
	for _, config := range configs {
		key := *config.Key
		oneOff := config.GetCronSchedule() == "" && !config.TaskConfig.IsService
		if scopeOf(key) != where.scope || lease.IsKey(key) || oneOff {
			continue
		}
		switch name := (Key{where.cluster, key}); {
		case given[key] == nil:
			removal := &Removal{Instances: int(config.InstanceCount), Cron: config.GetCronSchedule()}
			removal.configs = append(removal.configs, config.TaskConfig)
			p.Steps = append(p.Steps, Step{Key: name, Action: Remove, Removal: removal, client: c})
		case !slices.Contains(given[key], where.cluster):
			warning := name.String() + " is not pruned, since the same job is given for another cluster"
			p.Warnings = append(p.Warnings, warning)
		}
	}
	return nil
}

func (s *Step) planRemoval(ctx context.Context) (err error) {
	r := s.Removal
	if r.deploy, err = s.latestDeploy(ctx); err != nil || r.Cron != "" {
		return err
	}
	tasks, _, err := lease.Of(s.client).ReadOwn(ctx, s.Key.Job, s.client.GetTasksStatus)
	for _, t := range tasks { // a spare is a copy of one of them
		if r.isNew(t.AssignedTask.Task) {
			r.configs = append(r.configs, t.AssignedTask.Task)
		}
	}
	r.Instances = len(task.Instances(tasks))
	return err
}

func (r *Removal) isNew(config *aurora.TaskConfig) bool {
	return !slices.ContainsFunc(r.configs, func(c *aurora.TaskConfig) bool { return taskconfig.Equal(c, config) })
}

// latestDeploy returns the job's latest deploy, if any. An active update is an error, unless it is a scale-up.
func (s Step) latestDeploy(ctx context.Context) (deploy kiruna.UpdateKey, err error) {
	updates, err := jobstate.ReadUpdates(ctx, s.client, s.Key.Job)
	if updates.Active != nil && !task.IsScaleUp(updates.Active) {
		return deploy, blockedBy(kiruna.UpdateKeyOf(updates.Active.Key))
	}
	if updates.Deploy != nil {
		deploy = kiruna.UpdateKeyOf(updates.Deploy.Key)
	}
	return deploy, err
}

// checkRemoval returns an error unless the job is still the one that was planned and confirmed, or has gone.
func (s Step) checkRemoval(ctx context.Context) error {
	r := s.Removal
	deploy, err := s.latestDeploy(ctx)
	if err != nil {
		return err
	}
	if deploy.ID != "" && deploy != r.deploy {
		return stale("not removed: someone has deployed it")
	}
	if r.Cron != "" {
		template, err := jobstate.CronJob(ctx, s.client, s.Key.Job)
		if template != nil && (template.GetCronSchedule() != r.Cron || r.isNew(template.TaskConfig)) {
			return stale("not removed: someone has scheduled it again")
		}
		return err
	}
	tasks, err := task.ReadActive(ctx, s.client.GetTasksStatus, s.Key.Job)
	if slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return r.isNew(t.AssignedTask.Task) }) {
		return stale("not removed: someone has replaced it")
	}
	return err
}

// remove removes a job. It keeps the lease until the tasks have ended, since one that is being killed can still be
// copied by a scale-up or for a spare.
func (s Step) remove(ctx context.Context, report onWait) error {
	c, key := s.client, s.Key.Job
	if err := s.takeOverSpare(ctx, report); err != nil {
		return err
	}
	return s.withLease(ctx, pruneOperation, report, func(l *lease.Lease) error {
		if err := s.checkRemoval(ctx); err != nil {
			return err
		}
		if s.Removal.Cron != "" {
			return l.Do(ctx, func(ctx context.Context) error { return c.DescheduleCronJob(ctx, key) })
		}
		if err := lease.Of(c).AbortScaleUp(ctx, key); err != nil {
			return err
		}
		err := l.Do(ctx, func(ctx context.Context) error {
			_, err := c.KillJob(ctx, key)
			return err
		})
		if err != nil {
			return err
		}
		// A task that is not being killed was created after the kill.
		return s.awaitTasks(ctx, func(all []*aurora.ScheduledTask) bool { return len(task.Live(all)) == len(all) })
	})
}

// takeOverSpare lets a killed drain's spare go with the job. It would otherwise hold the job until all its instances
// were healthy, which those of an abandoned job may never be.
func (s Step) takeOverSpare(ctx context.Context, report onWait) error {
	leases := lease.Of(s.client)
	dead, err := leases.Await(ctx, s.Key.Job, report.holder)
	if err != nil || dead == nil || dead.Spare == nil {
		return err
	}
	if err := s.checkRemoval(ctx); err != nil {
		return err
	}
	return leases.Keep(ctx, dead)
}
