package kiruna

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/text"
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

	// Changes has an entry for each configuration that the Updated instances now have, or one for those that mean the same.
	Changes []ConfigChange `json:"changes"`
	Quota   QuotaCheck     `json:"quota"`

	// Active is the update that now holds the job, if any, and the rest of the plan is then what remains to be done.
	// If Adopts is true, Deploy would follow that update. If Blocked is, it would return ErrJobUpdating. If neither is,
	// the update is a scale-up, which Deploy would abort.
	Active  UpdateKey `json:"active,omitzero"`
	Adopts  bool      `json:"adopts"`
	Blocked bool      `json:"blocked"`

	// Down lists the instances that are not RUNNING, or have crashed and are not healthy again yet.
	Down []int32 `json:"down,omitempty"`
	// Warnings says, for people, that instances are down or that the gate would not be asked. Neither stops a deploy.
	Warnings []string `json:"warnings,omitempty"`
}

// ConfigChange is how the configuration of some instances would change.
type ConfigChange struct {
	Instances []int32 `json:"instances"`
	// Fields has what differs in meaning, in order of path. It is empty if a configuration is replaced by one that
	// means the same, as by [Client.DeployRequest].
	Fields []FieldChange `json:"fields"`
}

// FieldChange is one difference between two task configurations.
type FieldChange struct {
	// Path uses the scheduler's names, and goes on into executor data that is JSON. Resources, constraints, metadata,
	// URIs and processes go by name: "resources.ramMb", "executorConfig.data.task.processes.serve.cmdline".
	// An item of another list is "[0]", and a name that is not a plain word is quoted: `metadata["a.b"]`.
	Path string `json:"path"`
	// Old and New are JSON values. Old is nil for a field that is added, and New for one that is removed.
	Old json.RawMessage `json:"old,omitempty"`
	New json.RawMessage `json:"new,omitempty"`
}

// QuotaCheck tells whether a role's quota has room for an update. While another update holds the job, it is an estimate.
type QuotaCheck struct {
	Sufficient bool `json:"sufficient"`
	// Applies is false if the update needs no quota: it only removes instances, has started already, or its tasks are
	// dedicated or not in a production tier. The amounts are then zero.
	Applies bool `json:"applies"`
	// Limit is the role's quota, Used what the role uses now, and Needed what it would use during the update.
	Limit  QuotaAmount `json:"limit"`
	Used   QuotaAmount `json:"used"`
	Needed QuotaAmount `json:"needed"`
}

// QuotaAmount is an amount of the resources that quota limits.
type QuotaAmount struct {
	CPU  float64 `json:"cpu"`  // cores
	RAM  int64   `json:"ram"`  // MB
	Disk int64   `json:"disk"` // MB
}

// String gives the three amounts with their units.
func (a QuotaAmount) String() string {
	return fmt.Sprintf("%v cores, %d MB RAM, %d MB disk", a.CPU, a.RAM, a.Disk)
}

// NoChange reports whether the plan adds, updates and removes nothing.
func (p *Plan) NoChange() bool { return len(p.Added)+len(p.Updated)+len(p.Removed) == 0 }

// Plan tells what deploying a service would do. It writes nothing.
func (c *Client) Plan(ctx context.Context, job Job) (*Plan, error) {
	return c.PlanDeploy(ctx, job, DeployOptions{})
}

// PlanDeploy is [Client.Plan] for a deploy with the given options. It heeds KeepCount, and warns if a Gate
// would not be asked.
func (c *Client) PlanDeploy(ctx context.Context, job Job, opts DeployOptions) (*Plan, error) {
	goal, err := goalOf(job, opts.KeepCount)
	if err != nil {
		return nil, err
	}
	return c.plan(ctx, goal, opts.Gate != nil)
}

// PlanRequest is [Client.PlanDeploy] for [Client.DeployRequest].
func (c *Client) PlanRequest(ctx context.Context, request *aurora.JobUpdateRequest, opts DeployOptions) (*Plan, error) {
	goal, err := goalOfRequest(request, opts.KeepCount)
	if err != nil {
		return nil, err
	}
	return c.plan(ctx, goal, opts.Gate != nil)
}

func (c *Client) plan(ctx context.Context, goal rollout.Goal, gated bool) (*Plan, error) {
	plan, err := c.readPlan(ctx, goal, gated)
	if err != nil {
		return nil, errors.WithMessagef(err, "plan %s", FormatJobKey(goal.Key()))
	}
	return plan, nil
}

func (c *Client) readPlan(ctx context.Context, goal rollout.Goal, gated bool) (*Plan, error) {
	health, err := rollout.NewHealth(ctx, c, goal.Key(), goal.Watch())
	if err != nil {
		return nil, err
	}
	sent := time.Now()
	job, err := rollout.ReadJob(ctx, c, goal.Key())
	if err != nil {
		return nil, err
	}
	live := task.Live(job.Tasks)
	if err := health.Observe(ctx, live, sent); err != nil {
		return nil, err
	}
	step := goal.Next(job)
	var adopted Progress
	if step == rollout.Adopt {
		details, err := c.GetJobUpdate(ctx, UpdateKeyOf(job.Update.Key))
		if err != nil {
			return nil, err
		}
		goal, adopted = goal.Following(details.Update.Instructions), UpdateProgress(details)
	}
	diff, err := goal.Diff(ctx, c, job)
	if err != nil {
		return nil, err
	}
	p := &Plan{
		Job:   goal.Key(),
		Added: diff.Instances(rollout.Add), Updated: diff.Instances(rollout.Update),
		Removed: diff.Instances(rollout.Remove), Unchanged: diff.Instances(rollout.Keep),
		Changes: []ConfigChange{},
		Quota:   QuotaCheck{Sufficient: true},
	}
	touched := slices.Concat(p.Added, p.Updated, p.Removed)
	sizes, autoPause := task.BatchStrategy(diff.Request.Settings)
	p.Batches, p.AutoPause = append([][]int32{}, task.CutBatches(touched, sizes)...), autoPause
	p.Queue = int(task.QueueSize(diff.Request.Settings))
	if job.Update != nil {
		p.Active, p.Adopts, p.Blocked = UpdateKeyOf(job.Update.Key), step == rollout.Adopt, step == rollout.Refuse
	}
	batches := len(p.Batches)
	if p.Adopts {
		p.Batches, batches = batchesLeft(adopted, touched), adopted.Batches
	}
	if down := health.Down(live); len(down) > 0 {
		p.Down = down
		p.Warnings = append(p.Warnings, fmt.Sprintf("%d of %d instances are down or have just crashed: %s", len(down), len(live), task.FormatInstances(down)))
	}
	switch {
	case !gated || p.NoChange() && !p.Adopts:
	case !p.AutoPause:
		p.Warnings = append(p.Warnings, "the gate will not be asked: the update does not pause between batches")
	case batches < 2:
		p.Warnings = append(p.Warnings, "the gate will not be asked: the update has one batch, and pauses only between batches")
	}
	if len(p.Added)+len(p.Updated) == 0 {
		return p, nil
	}
	return p, c.addChangesAndQuota(ctx, p, goal.Match(), diff)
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
		change := ConfigChange{Instances: instances[old], Fields: fieldChanges(match.Changes(old, desired))}
		if i := slices.IndexFunc(p.Changes, func(c ConfigChange) bool { return reflect.DeepEqual(c.Fields, change.Fields) }); i >= 0 {
			p.Changes[i].Instances = rpc.SortedSet(append(p.Changes[i].Instances, change.Instances...))
		} else {
			p.Changes = append(p.Changes, change)
		}
	}
	if p.Adopts || !rollout.UsesQuota(desired) { // an update in progress has its quota already
		return nil
	}
	quota, err := c.GetQuota(ctx, p.Job.Role)
	if err != nil {
		return err
	}
	p.Quota = checkQuota(diff.Quota(quota, desired))
	return nil
}

func fieldChanges(changes []taskconfig.Change) []FieldChange {
	fields := make([]FieldChange, len(changes))
	for i, change := range changes {
		fields[i] = FieldChange{change.Path, change.Old, change.New}
	}
	return fields
}

func checkQuota(limit, used, needed rollout.Amount) QuotaCheck {
	return QuotaCheck{Sufficient: limit.Covers(needed), Applies: true, Limit: QuotaAmount(limit), Used: QuotaAmount(used), Needed: QuotaAmount(needed)}
}

// String describes the plan in several lines, for people. Control characters are escaped, so it is safe to print.
func (p *Plan) String() string {
	head := fmt.Sprintf("%d to add, %d to update, %d to remove", len(p.Added), len(p.Updated), len(p.Removed))
	if p.NoChange() {
		head = "no change"
	}
	lines := []string{FormatJobKey(p.Job) + ": " + head}
	row := func(label, value string) {
		if value != "" {
			lines = append(lines, planRow(label, value))
		}
	}
	row("add", task.FormatInstances(p.Added))
	row("update", task.FormatInstances(p.Updated))
	row("remove", task.FormatInstances(p.Removed))
	row("unchanged", task.FormatInstances(p.Unchanged))
	row("batches", p.batchesText())
	if p.Queue > 0 && !p.NoChange() {
		row("queue", fmt.Sprintf("%d at a time", p.Queue))
	}
	lines = append(lines, p.Quota.rows()...)
	switch {
	case p.Adopts:
		row("adopts", "its own update "+text.Escape(p.Active.ID))
	case p.Blocked:
		row("blocked", "by update "+text.Escape(p.Active.ID))
	case p.Active != UpdateKey{}:
		row("aborts", "the scale-up "+text.Escape(p.Active.ID))
	}
	for _, change := range p.Changes {
		row("changes", "to "+task.FormatInstances(change.Instances))
		for _, field := range change.Fields {
			lines = append(lines, "    "+field.String())
		}
		if len(change.Fields) == 0 {
			lines = append(lines, "    none in meaning, only in how it is written")
		}
	}
	for _, warning := range p.Warnings {
		lines = append(lines, "warning: "+text.Escape(warning))
	}
	return strings.Join(lines, "\n")
}

func planRow(label, value string) string { return fmt.Sprintf("  %-10s %s", label, value) }

func (q QuotaCheck) rows() []string {
	if !q.Applies {
		return nil
	}
	verdict := "sufficient"
	if !q.Sufficient {
		verdict = "NOT sufficient"
	}
	return []string{planRow("quota", verdict), planRow("  needed", q.Needed.String()), planRow("  limit", q.Limit.String())}
}

func (p *Plan) batchesText() string {
	batches := make([]string, len(p.Batches))
	for i, ids := range p.Batches {
		batches[i] = "[" + task.FormatInstances(ids) + "]"
	}
	list := text.List(batches, " ")
	if p.AutoPause && len(batches) > 1 {
		list += ", pausing between them"
	}
	return list
}

// String describes the change in one line, marked + if the field is added, - if it is removed and otherwise ~.
// Control characters are escaped, so it is safe to print.
func (c FieldChange) String() string {
	switch {
	case c.Old == nil:
		return text.Escape(fmt.Sprintf("+ %s: %s", c.Path, c.New))
	case c.New == nil:
		return text.Escape(fmt.Sprintf("- %s: %s", c.Path, c.Old))
	}
	return text.Escape(fmt.Sprintf("~ %s: %s -> %s", c.Path, c.Old, c.New))
}
