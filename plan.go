package kiruna

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Plan is what a deploy would do if it started now. Print it for people, or encode it as JSON; no list in it is null.
// To have a deploy do just this, give it as [DeployOptions.Plan].
type Plan struct {
	Job aurora.JobKey `json:"job"`

	// The instances, each list ascending. The scheduler takes them in this order. Unchanged includes those that are
	// outside Update.Only. One that is being killed counts as gone, since Deploy waits for that.
	Added     []int32 `json:"added"`
	Updated   []int32 `json:"updated"`
	Removed   []int32 `json:"removed"`
	Unchanged []int32 `json:"unchanged"`
	// KeptCount is the size that the job keeps under KeepCount, and AskedCount the one that it was given. Both are zero
	// unless they differ.
	KeptCount  int `json:"kept_count,omitempty"`
	AskedCount int `json:"asked_count,omitempty"`

	// Batches holds the instances of each batch. A queue has none, and keeps Queue instances in progress instead.
	Batches [][]int32 `json:"batches"`
	Queue   int       `json:"queue"`
	// AutoPause is true if the update pauses between batches.
	AutoPause bool `json:"auto_pause"`
	// Release is the job's policy. Packages canary and apply carry it out, and Deploy only its KeepCount.
	Release Release `json:"release,omitzero"`

	// Changes has an entry for each configuration that the Updated instances now have, or one for those that mean the
	// same.
	Changes []ConfigChange `json:"changes"`
	Quota   QuotaCheck     `json:"quota"`

	// Active is the update that now holds the job, if any, and the rest of the plan is then what remains to be done.
	// If Adopts is true, Deploy would follow that update. If Blocked is, it would return ErrJobUpdating. If neither is,
	// the update is a scale-up, which Deploy would abort.
	Active  UpdateKey `json:"active,omitzero"`
	Adopts  bool      `json:"adopts"`
	Blocked bool      `json:"blocked"`
	// Held says who rolled back or reverted this version, and why, if Deploy would return ErrHeld for that.
	Held string `json:"held,omitempty"`

	// Down lists the instances that are not RUNNING, or have crashed and are not healthy again yet.
	Down []int32 `json:"down,omitempty"`
	// Warnings are for people, such as that instances are down or that the gate would not be asked. None stops a
	// deploy.
	Warnings []string `json:"warnings,omitempty"`

	shown rollout.Shown
}

// ConfigChange is how the configuration of some instances would change.
type ConfigChange struct {
	Instances []int32 `json:"instances"`
	// Fields has what differs in meaning, in order of path. It is empty if a configuration is replaced by one that
	// means the same, as by [Client.DeployRequest].
	Fields []FieldChange `json:"fields"`
}

// FieldChange is one difference between two task configurations. Its Path uses the scheduler's names, and goes on into
// executor data that is JSON, as in "resources.ramMb" or "executorConfig.data.task.processes.serve.cmdline". Old and
// New are JSON values, with secrets masked. Old is nil for a field that is added, and New for one that is removed.
type FieldChange = taskconfig.Change

// QuotaCheck tells whether a role's quota is Sufficient for an update. While another update holds the job, it is an
// estimate. If quota Applies, Limit is the role's quota and Used what the role uses now. It would use Needed during the
// update, and After once that has ended.
type QuotaCheck = rollout.QuotaCheck

// QuotaAmount is an amount of the resources that quota limits: CPU in cores, and RAM and Disk in MB.
type QuotaAmount = rollout.Amount

// NoChange reports whether the plan adds, updates and removes nothing.
func (p *Plan) NoChange() bool { return len(p.Added)+len(p.Updated)+len(p.Removed) == 0 }

// Unmasked returns a copy of the plan whose changes show their secrets.
func (p *Plan) Unmasked() *Plan {
	exact := *p
	exact.Changes = slices.Clone(p.Changes)
	for i, change := range p.Changes {
		exact.Changes[i].Fields = taskconfig.Unmasked(change.Fields)
	}
	return &exact
}

// Plan tells what deploying a service would do. It writes nothing.
func (c *Client) Plan(ctx context.Context, job Job) (*Plan, error) {
	return c.PlanDeploy(ctx, job, DeployOptions{})
}

// PlanDeploy is [Client.Plan] for a deploy with the given options. It heeds KeepCount and Again, and warns if a
// Gate would not be asked.
func (c *Client) PlanDeploy(ctx context.Context, job Job, opts DeployOptions) (*Plan, error) {
	goal, err := goalOf(job, opts.KeepCount || job.Release.KeepCount)
	if err != nil {
		return nil, err
	}
	plan, err := c.plan(ctx, goal, opts)
	if err == nil {
		plan.Release = job.Release
	}
	return plan, err
}

// PlanRequest is [Client.PlanDeploy] for [Client.DeployRequest].
func (c *Client) PlanRequest(ctx context.Context, request *aurora.JobUpdateRequest, opts DeployOptions) (*Plan, error) {
	goal, err := goalOfRequest(request, opts.KeepCount)
	if err != nil {
		return nil, err
	}
	return c.plan(ctx, goal, opts)
}

func (c *Client) plan(ctx context.Context, goal rollout.Goal, opts DeployOptions) (*Plan, error) {
	plan, err := c.readPlan(ctx, goal, opts)
	if err != nil {
		return nil, errors.WithMessagef(err, "plan %s", FormatJobKey(goal.Key()))
	}
	return plan, nil
}

func (c *Client) readPlan(ctx context.Context, goal rollout.Goal, opts DeployOptions) (*Plan, error) {
	goal, err := goal.Sendable(ctx, c)
	if err != nil {
		return nil, err
	}
	job, err := rollout.Read(ctx, c, c.leases, goal.Key())
	if err != nil {
		return nil, err
	}
	instances, err := job.Observe(ctx, c, &availability.Tracker{MinAge: goal.Watch()})
	if err != nil {
		return nil, err
	}
	var adopted Progress
	if goal.Next(job) == rollout.Adopt {
		details, err := c.GetJobUpdate(ctx, UpdateKeyOf(job.Update.Key))
		if err != nil {
			return nil, err
		}
		goal = goal.Following(details.Update.Instructions)
		adopted = UpdateProgress(details)
	}
	diff, err := goal.Diff(ctx, c, job)
	if err != nil {
		return nil, err
	}
	if goal.Next(job) == rollout.Start && !diff.Missed(job) && goal.WouldBringBack(job) {
		return nil, errNothingToRevert
	}

	p := newPlan(goal, job, diff)
	batches := len(p.Batches)
	if p.Adopts {
		p.Batches = batchesLeft(adopted, p.touched())
		batches = adopted.Batches
	}
	p.warnOfDown(instances)
	if job.Holder != nil && !p.NoChange() && !p.Adopts {
		p.Warnings = append(p.Warnings, "the deploy will wait for "+job.Holder.String())
	}
	if goal.IgnoresSLA() && len(p.Updated)+len(p.Removed) > 0 {
		p.Warnings = append(p.Warnings, "the job has an SLA, but the update does not keep it without update.sla_aware")
	}
	if opts.Gate != nil && (p.Adopts || !p.NoChange()) {
		p.warnOfIdleGate(batches)
	}
	if !opts.Again && !p.Adopts {
		if p.Held, err = goal.TakenBack(ctx, c, job.Updates, diff); err != nil {
			return nil, err
		}
	}
	if len(p.Added)+len(p.Updated) == 0 {
		return p, nil
	}
	match := goal.Match()
	if len(p.Updated) > 0 && slices.ContainsFunc(job.Updates, taskconfig.HasSecretsMark) {
		// The job may no longer have the variables whose values are in its old configurations.
		updates, err := c.GetJobUpdateDetails(ctx, aurora.JobUpdateQuery{JobKey: &p.Job})
		if err != nil {
			return nil, err
		}
		match.Secrets = slices.Concat(match.Secrets, taskconfig.SecretsOf(updates))
	}
	return p, c.addChangesAndQuota(ctx, p, match, diff)
}

// newPlan returns the part of a plan that takes no further read.
func newPlan(goal rollout.Goal, job rollout.State, diff *rollout.Diff) *Plan {
	sizes, autoPause := task.BatchStrategy(goal.Settings())
	p := &Plan{
		Job:       goal.Key(),
		Added:     diff.Instances(rollout.Add),
		Updated:   diff.Instances(rollout.Update),
		Removed:   diff.Instances(rollout.Remove),
		Unchanged: diff.Instances(rollout.Keep),
		Queue:     int(task.QueueSize(goal.Settings())),
		AutoPause: autoPause,
		Changes:   []ConfigChange{},
		Quota:     QuotaCheck{Sufficient: true},
		Adopts:    goal.Next(job) == rollout.Adopt,
		Blocked:   goal.Next(job) == rollout.Refuse,
		shown:     rollout.Shown{Goal: goal, Diff: diff},
	}
	p.KeptCount, p.AskedCount = goal.KeptCount(job)
	p.Batches = append([][]int32{}, task.CutBatches(p.touched(), sizes)...)
	if job.Update != nil {
		p.Active = UpdateKeyOf(job.Update.Key)
	}
	return p
}

// touched returns the instances that the plan changes, in the order in which the scheduler takes them.
func (p *Plan) touched() []int32 { return slices.Concat(p.Added, p.Updated, p.Removed) }

func (p *Plan) warnOfDown(job availability.Job) {
	p.Down = availability.IDs(job.Where(availability.Instance.Failing))
	if len(p.Down) > 0 {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%d of %d instances are down or have just crashed: %s",
			len(p.Down), len(job.Instances), task.FormatInstances(p.Down)))
	}
}

func (p *Plan) warnOfIdleGate(batches int) {
	const idle = "the gate will not be asked: "
	switch {
	case !p.AutoPause:
		p.Warnings = append(p.Warnings, idle+"the update does not pause between batches")
	case batches < 2:
		p.Warnings = append(p.Warnings, idle+"the update has one batch, and pauses only between batches")
	}
}

// batchesLeft groups instances by the batches of an update in progress, which were cut when it started.
func batchesLeft(p Progress, ids []int32) [][]int32 {
	ids = rpc.SortedSet(ids)
	batches := make([][]int32, p.Batches)
	for _, instance := range p.Instances {
		if _, left := slices.BinarySearch(ids, instance.ID); left && instance.Batch > 0 {
			batches[instance.Batch-1] = append(batches[instance.Batch-1], instance.ID)
		}
	}
	return slices.DeleteFunc(batches, func(ids []int32) bool { return ids == nil })
}

func (c *Client) addChangesAndQuota(ctx context.Context, p *Plan, match rollout.Match, diff *rollout.Diff) error {
	desired, err := diff.Desired(ctx, c)
	if err != nil {
		return err
	}
	configs, instances := diff.Groups(rollout.Update)
	for _, old := range configs {
		fields := append([]FieldChange{}, match.Changes(old, desired)...)
		i := slices.IndexFunc(p.Changes, func(c ConfigChange) bool { return reflect.DeepEqual(c.Fields, fields) })
		if i >= 0 {
			p.Changes[i].Instances = rpc.SortedSet(append(p.Changes[i].Instances, instances[old]...))
		} else {
			p.Changes = append(p.Changes, ConfigChange{instances[old], fields})
		}
	}
	if p.Adopts || !rollout.UsesQuota(desired) { // an update in progress has its quota already
		return nil
	}
	quota, err := c.GetQuota(ctx, p.Job.Role)
	if err != nil {
		return err
	}
	p.Quota = diff.Quota(quota, desired)
	return nil
}
