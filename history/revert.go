package history

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// maxPlans bounds how often a revert starts over because the job changed while it waited.
const maxPlans = 4

// ErrDiffered means that the instances did not all have one configuration before a deploy, so a revert must be told
// which update to go back to.
var ErrDiffered = errors.New("the earlier instances differed")

// Revert is a deploy of a stored configuration, byte for byte.
type Revert struct {
	// Undoes is the update whose settings it has.
	Undoes kiruna.UpdateKey
	// To is the update whose configuration was asked for. If it is zero, the configuration is that from before Undoes.
	To kiruna.UpdateKey
	// Request is what will be deployed, once it is fitted to the instances that the job then has.
	Request *aurora.JobUpdateRequest
	// KeepPauses keeps the pauses between batches, which are otherwise dropped unless there is a gate. FindRevert sets
	// it if the revert has begun with them.
	KeepPauses bool

	latest      time.Time // when the job's latest update began, if the revert undoes the latest deploy
	resizes     bool      // whether the request's count is to be restored
	least, most int       // the sizes at which the deploy may have left the job
	warning     string    // why the count is not restored, though the deploy changed it
}

// wasScaled reports whether a job of this size has been scaled since the deploy.
func (r *Revert) wasScaled(size int) bool { return size < r.least || size > r.most }

// FindRevert works out a revert to the configuration of an update, given its id or a unique start of that. It writes
// nothing.
//
// With no id, it undoes the job's latest deploy. It goes back to what last worked, and so past deploys that failed or
// were aborted. It undoes the deploy's change to the count too, unless the job has been scaled since. After a deploy that
// stopped half way, any size between its two counts is taken for its doing.
//
// An autoscaler's changes do not count as deploys, and neither do reverts that named no update. So the same revert made
// again, as after a crash, carries on or changes nothing: it never undoes itself.
//
// The error matches [kiruna.ErrNotFound] if there is nothing on record to go back to, or the job has no instances. It
// can also be [ErrDiffered].
func FindRevert(ctx context.Context, c *kiruna.Client, job aurora.JobKey, to string) (*Revert, error) {
	var revert *Revert
	r, err := readRecord(ctx, c, job)
	if err == nil {
		revert, err = r.revert(to)
	}
	if err != nil {
		return nil, fmt.Errorf("revert %s: %w", kiruna.FormatJobKey(job), err)
	}
	return revert, nil
}

// Plan is [kiruna.Client.PlanDeploy] for the revert. One that undoes the latest deploy is [kiruna.ErrStale] once the job
// has had another, which it would overwrite.
func (r *Revert) Plan(ctx context.Context, c *kiruna.Client, opts kiruna.DeployOptions) (*kiruna.Plan, error) {
	opts.Plan = nil
	request, opts := r.fit(opts)
	plan, err := c.PlanRequest(ctx, request, opts)
	if err == nil && !plan.Adopts {
		err = r.checkNoLaterDeploy(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	size := len(plan.Updated) + len(plan.Removed) + len(plan.Unchanged)
	if !opts.KeepCount && !plan.Adopts && r.wasScaled(size) && size != int(request.InstanceCount) {
		opts.KeepCount = true
		return r.Plan(ctx, c, opts)
	}
	if r.warning != "" {
		plan.Warnings = append(plan.Warnings, r.warning)
	}
	return plan, nil
}

func (r *Revert) checkNoLaterDeploy(ctx context.Context, c *kiruna.Client) error {
	if r.latest.IsZero() {
		return nil
	}
	updates, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &r.Undoes.Job})
	for _, u := range updates {
		isDeploy := !isUndo(u) && !task.HasMark(u, task.ScaleKey) && u.State.Status != aurora.JobUpdateStatus_ROLLED_BACK
		if isDeploy && u.State.CreatedTimestampMs > r.latest.UnixMilli() {
			const format = "%s has been deployed since the revert was worked out, by %q in update %q"
			return fault.Restate(fmt.Sprintf(format, kiruna.FormatJobKey(r.Undoes.Job), u.User, u.Key.ID), kiruna.ErrStale)
		}
	}
	return err
}

// Deploy is [kiruna.Client.Deploy] for the revert. Afterwards, the version that it undid is deployed again only with
// DeployOptions.Again.
func (r *Revert) Deploy(ctx context.Context, c *kiruna.Client, opts kiruna.DeployOptions) (p kiruna.Progress, err error) {
	if opts.Plan != nil {
		request, opts := r.fit(opts)
		return c.DeployRequest(ctx, request, opts)
	}
	// A scale or a deploy can come first while the revert waits for its turn. Either makes a plan stale.
	for range maxPlans {
		if opts.Plan, err = r.Plan(ctx, c, opts); err != nil {
			return p, err
		}
		if p, err = r.Deploy(ctx, c, opts); !errors.Is(err, kiruna.ErrStale) {
			break
		}
	}
	return p, err
}

// fit returns the request and the options that Plan and Deploy both use.
func (r *Revert) fit(opts kiruna.DeployOptions) (*aurora.JobUpdateRequest, kiruna.DeployOptions) {
	opts.KeepCount = opts.KeepCount || !r.resizes
	request := deepcopy.Of(r.Request)
	if strategy := request.Settings.UpdateStrategy; strategy != nil && !r.KeepPauses && opts.Gate == nil {
		if strategy.BatchStrategy != nil {
			strategy.BatchStrategy.AutopauseAfterBatch = false
		}
		if strategy.VarBatchStrategy != nil {
			strategy.VarBatchStrategy.AutopauseAfterBatch = false
		}
	}
	return request, opts
}
