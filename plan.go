package kiruna

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// Plan is what a deploy would do if it started now. Print it for people, or encode it as JSON; no list in it is null.
type Plan struct {
	Job aurora.JobKey `json:"job"`

	// The instances, each list ascending. The scheduler takes them in this order. Unchanged includes those that are
	// outside Update.Only. One that is being killed counts as gone, since Deploy waits for that.
	Added     []int32 `json:"added"`
	Updated   []int32 `json:"updated"`
	Removed   []int32 `json:"removed"`
	Unchanged []int32 `json:"unchanged"`

	// Batches holds the instances of each batch. A queue has none, and keeps Queue instances in progress instead.
	Batches [][]int32 `json:"batches"`
	Queue   int       `json:"queue"`
	// AutoPause is true if the update pauses between batches.
	AutoPause bool `json:"auto_pause"`

	// Changes has an entry for each configuration that the Updated instances now have.
	Changes []ConfigChange `json:"changes"`
	Quota   QuotaCheck     `json:"quota"`

	// Active is the update that now holds the job, if any, and the rest of the plan is then what remains to be done.
	// If Adopts is true, Deploy would follow that update. If Blocked is, it would return ErrJobUpdating. If neither is,
	// the update is a growth, which Deploy would end.
	Active  UpdateKey `json:"active,omitzero"`
	Adopts  bool      `json:"adopts"`
	Blocked bool      `json:"blocked"`
}

// ConfigChange is how the configuration of some instances would change.
type ConfigChange struct {
	Instances []int32 `json:"instances"`
	// Fields is in order of path. It is empty if the only difference is between an absent string and an empty one.
	Fields []FieldChange `json:"fields"`
}

// NoChange reports whether the plan adds, updates and removes nothing.
func (p *Plan) NoChange() bool { return len(p.Added)+len(p.Updated)+len(p.Removed) == 0 }

// Plan tells what deploying a service would do. It writes nothing.
func (c *Client) Plan(ctx context.Context, job Job) (*Plan, error) {
	return c.PlanDeploy(ctx, job, DeployOptions{})
}

// PlanDeploy is [Client.Plan] for a deploy with the given options. Of these, only KeepCount bears on the plan.
func (c *Client) PlanDeploy(ctx context.Context, job Job, opts DeployOptions) (*Plan, error) {
	goal, err := newDeployGoal(job, opts.KeepCount)
	if err != nil {
		return nil, err
	}
	plan, err := c.plan(ctx, goal)
	if err != nil {
		return nil, errors.WithMessagef(err, "plan %s", FormatJobKey(goal.job))
	}
	return plan, nil
}

func (c *Client) plan(ctx context.Context, goal deployGoal) (*Plan, error) {
	now, err := rollout.ReadJob(ctx, c, goal.job)
	if err != nil {
		return nil, err
	}
	request, err := goal.requestFor(now.Tasks)
	if err != nil {
		return nil, err
	}
	reply, err := c.GetJobUpdateDiff(ctx, request)
	if err != nil {
		return nil, err
	}
	diff, err := newUpdateDiff(reply)
	if err != nil {
		return nil, err
	}
	move := goal.next(now)
	if move != adoptUpdate && move != yieldToUpdate {
		diff.forget(request, task.Instances(slices.DeleteFunc(now.Tasks, task.IsLive)))
	}
	if err := diff.checkScope(request.Settings); err != nil && move != adoptUpdate {
		return nil, err
	}

	plan := diff.plan(request)
	if now.Update != nil {
		plan.Active, plan.Adopts, plan.Blocked = UpdateKeyOf(now.Update.Key), move == adoptUpdate, move == yieldToUpdate
	}
	if plan.Adopts {
		details, err := c.GetJobUpdate(ctx, plan.Active)
		if err != nil {
			return nil, err
		}
		plan.Batches = batchesLeft(UpdateProgress(details), slices.Concat(plan.Added, plan.Updated, plan.Removed))
	}
	if len(plan.Added)+len(plan.Updated) == 0 {
		return plan, nil
	}
	return plan, c.addDetail(ctx, plan, request, diff)
}

// batchesLeft groups instances by the batches of an update in progress, which were cut when it started.
func batchesLeft(p Progress, ids []int32) [][]int32 {
	ids = wire.SortedSet(ids)
	batches := make([][]int32, p.Batches)
	for _, instance := range p.Instances {
		if _, left := slices.BinarySearch(ids, instance.ID); left && instance.Batch > 0 {
			batches[instance.Batch-1] = append(batches[instance.Batch-1], instance.ID)
		}
	}
	return slices.DeleteFunc(batches, func(ids []int32) bool { return ids == nil })
}

// addDetail fills in the parts of a plan that depend on the new configuration.
func (c *Client) addDetail(ctx context.Context, plan *Plan, request *aurora.JobUpdateRequest, diff *updateDiff) (err error) {
	config := diff.desired
	if config == nil {
		if config, err = c.populate(ctx, *request, diff.spare()); err != nil {
			return err
		}
	}
	if plan.Changes, err = diff.changesTo(config); err != nil {
		return err
	}
	if plan.Adopts || !usesQuota(config) { // an update in progress has its quota already
		return nil
	}
	quota, err := c.GetQuota(ctx, plan.Job.Role)
	if err != nil {
		return err
	}
	plan.Quota = checkQuota(quota, diff, config)
	return nil
}

// populate returns a request's configuration as the scheduler would store it, by asking what it would add as a spare
// instance. PopulateJobConfig would also apply checks that an update is spared, such as on the environment's name.
func (c *Client) populate(ctx context.Context, request aurora.JobUpdateRequest, spare int32) (*aurora.TaskConfig, error) {
	request.InstanceCount = max(request.InstanceCount, spare+1) // an SLA policy is judged by the count
	request.Settings = &aurora.JobUpdateSettings{UpdateOnlyTheseInstances: task.Ranges([]int32{spare})}
	diff, err := c.GetJobUpdateDiff(ctx, &request)
	if err != nil {
		return nil, err
	}
	if len(diff.Add) == 0 {
		return nil, errors.New("the job grew while it was being read")
	}
	return diff.Add[0].Config, nil
}
