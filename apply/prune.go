package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Removal is a job that pruning removes. A service's tasks are killed. A cron job loses its schedule, and a run in
// progress goes on.
type Removal struct {
	// Instances is how many instances the job has.
	Instances int `json:"instances"`
	// Cron is the schedule of a cron job, and empty for a service.
	Cron string `json:"cron,omitempty"`

	deploy kiruna.UpdateKey // its latest when it was planned, if any
}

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
			if opts.skips(job) || scopeOf(job.Key()) != scope {
				continue
			}
			if found = true; !slices.Contains(places, place{job.Cluster, scope}) {
				places = append(places, place{job.Cluster, scope})
			}
		}
		if !found {
			return nil, fmt.Errorf("%w: there is no service or cron job in %s, so pruning would remove all that runs there", ErrInvalid, scope)
		}
	}
	return places, nil
}

// addRemovals adds a step for each service and cron job of a place that is not among the jobs. A job is spared whichever
// cluster it is given for, since two names, or a name and an address, can lead to one scheduler.
func (p *Plan) addRemovals(ctx context.Context, c *kiruna.Client, where place, jobs []kiruna.Job) error {
	configs, err := c.GetJobs(ctx, where.scope.Role)
	if err != nil {
		return fmt.Errorf("list the jobs of %s: %w", inCluster(where.cluster, where.scope.Role), err)
	}
	slices.SortFunc(configs, func(a, b *aurora.JobConfiguration) int { return cmp.Compare(a.Key.Name, b.Key.Name) })
	given := map[aurora.JobKey][]string{}
	for _, job := range jobs {
		given[job.Key()] = append(given[job.Key()], job.Cluster)
	}
	for _, config := range configs {
		key := *config.Key
		if scopeOf(key) != where.scope || config.GetCronSchedule() == "" && !config.TaskConfig.IsService {
			continue
		}
		switch name := (Key{where.cluster, key}); {
		case given[key] == nil:
			removal := &Removal{Instances: int(config.InstanceCount), Cron: config.GetCronSchedule()}
			p.Steps = append(p.Steps, Step{Key: name, Action: Remove, Removal: removal, client: c})
		case !slices.Contains(given[key], where.cluster):
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s is not pruned, since the same job is given for another cluster", name))
		}
	}
	return nil
}

func (s *Step) planRemoval(ctx context.Context) (err error) {
	_, s.Removal.deploy, err = s.readUpdates(ctx)
	return err
}

// readUpdates returns a job's active scale-up and its latest deploy, if any. Any other active update is an error.
func (s Step) readUpdates(ctx context.Context) (scaleUp *aurora.JobUpdateSummary, deploy kiruna.UpdateKey, err error) {
	updates, err := jobstate.ReadUpdates(ctx, s.client, s.Key.Job)
	active := updates.Active
	if active != nil && !task.IsScaleUp(active) {
		return nil, deploy, blockedBy(kiruna.UpdateKeyOf(active.Key))
	}
	if updates.Deploy != nil {
		deploy = kiruna.UpdateKeyOf(updates.Deploy.Key)
	}
	return active, deploy, err
}

var errChanged = errors.New("not removed, since someone has deployed or replaced it after the plan was made")

// remove removes a job, if it is still the one that was planned and confirmed.
func (s Step) remove(ctx context.Context) error {
	c, key := s.client, s.Key.Job
	scaleUp, deploy, err := s.readUpdates(ctx)
	if err != nil {
		return err
	}
	if deploy.ID != "" && deploy != s.Removal.deploy {
		return errChanged
	}
	if s.Removal.Cron != "" {
		switch template, err := jobstate.CronJob(ctx, c, key); {
		case template == nil:
			return err
		case template.GetCronSchedule() != s.Removal.Cron:
			return errChanged
		}
		return c.DescheduleCronJob(ctx, key)
	}

	tasks, err := c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key}, Statuses: aurora.ACTIVE_STATES})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return !t.AssignedTask.Task.IsService }) {
		return errChanged
	}
	if err := rollout.AbortScaleUp(ctx, c, scaleUp, "The job is being removed"); err != nil {
		return err
	}
	if _, err := c.KillJob(ctx, key); err != nil {
		return err
	}
	return s.awaitEnd(ctx)
}

// awaitEnd waits until none of a job's tasks is being killed. Any other was created after the kill.
func (s Step) awaitEnd(ctx context.Context) (last error) {
	for snapshot, err := range s.client.Watch(ctx, kiruna.Scope{Jobs: []aurora.JobKey{s.Key.Job}}) {
		if tasks := snapshot.Jobs[s.Key.Job].Tasks; err == nil && len(task.Live(tasks)) == len(tasks) {
			return nil
		}
		last = err
	}
	return fmt.Errorf("wait for its tasks to end: %w", last)
}
