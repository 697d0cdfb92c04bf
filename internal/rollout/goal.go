package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Goal is the update that a deploy wants. Plan and Deploy share its methods, so that they agree.
type Goal struct {
	request     aurora.JobUpdateRequest // before it is fitted to the job's instances
	keepCount   bool
	fingerprint *aurora.Metadata
	match       Match
	byBytes     bool // a configuration is replaced even if it means the same
}

// NewGoal returns the goal of deploying a request byte for byte. With keepCount, the request's count is only for an
// absent job.
func NewGoal(request aurora.JobUpdateRequest, keepCount bool) (Goal, error) {
	if request.InstanceCount > task.MaxIDs {
		return Goal{}, fmt.Errorf("%d instances are more than the limit of %d", request.InstanceCount, task.MaxIDs)
	}
	// The fingerprint must be the same for every run of one deploy, in every release. So it leaves out the metadata,
	// where a pipeline may number its runs, and a count that is to be kept.
	covered := request
	covered.Metadata = nil
	if keepCount {
		covered.InstanceCount = 0
	}
	hash, err := task.Fingerprint(covered)
	if err != nil {
		return Goal{}, fmt.Errorf("fingerprint the update: %w", err)
	}
	fingerprint := &aurora.Metadata{Key: task.DeployKey, Value: hash}
	request.Metadata = append(task.WithoutMarks(request.Metadata, task.DeployKey, task.ScaleKey), fingerprint)
	match := Match{Secrets: taskconfig.MarkedSecrets(request.TaskConfig, request.Metadata)}
	return Goal{request: request, keepCount: keepCount, fingerprint: fingerprint, match: match, byBytes: true}, nil
}

// ByMeaning returns a goal that instances have reached if their configuration matches. Its fingerprint is the same.
func (g Goal) ByMeaning(match Match) Goal {
	g.match = match
	g.byBytes = false
	return g
}

// Sendable returns the goal with its configuration as from [Sendable]. Its fingerprint is the same.
func (g Goal) Sendable(ctx context.Context, c Reader) (_ Goal, err error) {
	if g.byBytes {
		g.request.TaskConfig, err = Sendable(ctx, c, g.request.TaskConfig)
	}
	return g, err
}

// Following returns the goal of an adopted update, which carries on with the configuration and the scope that it was
// given. One that an earlier release started may be replacing instances that mean the same.
func (g Goal) Following(update *aurora.JobUpdateInstructions) Goal {
	if update == nil || update.Settings == nil {
		return g
	}
	if desired := update.DesiredState; desired != nil && desired.Task != nil {
		g.request.TaskConfig = g.match.Config(g.request.TaskConfig, desired.Task, true)
	}
	settings := *g.request.Settings
	settings.UpdateOnlyTheseInstances = update.Settings.UpdateOnlyTheseInstances
	g.request.Settings = &settings
	g.byBytes = true
	return g
}

// WithSecretsMark returns a request that is ready to send, with a mark that lets the job's history mask its secrets. A
// request that was given as it is has its own.
func (g Goal) WithSecretsMark(request aurora.JobUpdateRequest) *aurora.JobUpdateRequest {
	if !g.byBytes {
		request.Metadata = slices.Concat(request.Metadata, taskconfig.SecretsMark(request.TaskConfig, g.match.Secrets))
	}
	return &request
}

// Match returns how the goal compares configurations.
func (g Goal) Match() Match { return g.match }

// Key returns the job's key.
func (g Goal) Key() aurora.JobKey { return *g.request.TaskConfig.Job }

// Watch returns how long a task must run to be healthy.
func (g Goal) Watch() time.Duration {
	return time.Duration(g.request.Settings.MinWaitInInstanceRunningMs) * time.Millisecond
}

// Settings returns the update's settings, as they were asked for.
func (g Goal) Settings() *aurora.JobUpdateSettings { return g.request.Settings }

// IgnoresSLA reports whether the job has an SLA that the scheduler will not keep during the update.
func (g Goal) IgnoresSLA() bool {
	return g.request.TaskConfig.SlaPolicy != nil && !g.request.Settings.GetSlaAware()
}

// Step is what a deploy does first.
type Step int

// The first steps of a deploy.
const (
	Start      Step = iota // start an update
	Adopt                  // follow the active update, which has the goal's fingerprint
	Refuse                 // someone else's update is active
	AwaitKills             // the scheduler would count instances being killed as present, and not add them again
)

// Next returns the step to take for a job.
func (g Goal) Next(job State) Step {
	switch {
	case job.Update != nil && g.started(job.Update):
		return Adopt
	case job.Update != nil && !task.IsScaleUp(job.Update):
		return Refuse
	case len(g.BeingKilled(job)) > 0:
		return AwaitKills
	}
	return Start
}

func (g Goal) isRevert() bool {
	return task.HasMark(&aurora.JobUpdateSummary{Metadata: g.request.Metadata}, task.RevertKey)
}

// WouldBringBack reports whether the goal is a revert of a job that has been removed since it was worked out.
func (g Goal) WouldBringBack(job State) bool {
	return g.isRevert() && !slices.ContainsFunc(job.own(), task.IsLive)
}

// started reports whether an update is one of this very deploy.
func (g Goal) started(update *aurora.JobUpdateSummary) bool {
	return slices.ContainsFunc(update.Metadata, g.fingerprint.Equals)
}

// KeptCount returns the size that a job keeps and the one that was asked for, if they differ. Otherwise both are zero.
func (g Goal) KeptCount(job State) (kept, asked int) {
	kept, asked = len(task.Live(job.own())), int(g.request.InstanceCount)
	if !g.keepsCount(job) || kept == asked {
		return 0, 0
	}
	return kept, asked
}

// keepsCount reports whether the job's present size overrides the request's.
func (g Goal) keepsCount(job State) bool {
	return g.keepCount && slices.ContainsFunc(job.own(), task.IsLive)
}

// allows reports whether update.only lets the update touch an instance.
func (g Goal) allows(id int32) bool {
	only := g.request.Settings.UpdateOnlyTheseInstances
	return len(only) == 0 || task.InRanges(only, id)
}

// Wants reports whether the deploy gives the job an instance with this id, if it has none.
func (g Goal) Wants(job State, id int32) bool {
	return !g.keepsCount(job) && id < g.request.InstanceCount && g.allows(id)
}

// InScope returns the job's tasks that the deploy is responsible for.
func (g Goal) InScope(job State) []*aurora.ScheduledTask {
	keeps := g.keepsCount(job)
	return slices.DeleteFunc(job.own(), func(t *aurora.ScheduledTask) bool {
		return keeps && !task.IsLive(t) || !g.allows(t.AssignedTask.InstanceId)
	})
}

// BeingKilled returns the tasks in scope that are being killed.
func (g Goal) BeingKilled(job State) []*aurora.ScheduledTask {
	return slices.DeleteFunc(g.InScope(job), task.IsLive)
}

// Request returns the request to send for a job. It cuts update.only to the instances that exist or will: the scheduler
// refuses others, and lists every id of a range in memory first. A scope also keeps the update, and its rollback, off a
// spare.
func (g Goal) Request(job State) (*aurora.JobUpdateRequest, error) {
	request, settings := g.request, *g.request.Settings
	request.Settings = &settings
	ids := task.Instances(task.Live(job.own()))
	switch {
	case g.keepsCount(job):
		request.InstanceCount = slices.Max(ids) + 1 // and only ids are named, so that gaps are not filled
	case len(settings.UpdateOnlyTheseInstances) == 0 && len(job.Spares) == 0:
		return &request, nil
	default:
		for id := range request.InstanceCount {
			ids = append(ids, id)
		}
	}
	ids = slices.DeleteFunc(ids, func(id int32) bool { return !g.allows(id) })
	if len(ids) == 0 {
		if g.Next(job) != Adopt {
			return nil, errors.New("update.only names none of the instances that the job has or would get")
		}
		ids = []int32{settings.UpdateOnlyTheseInstances[0].First} // the active update has removed them all
	}
	settings.UpdateOnlyTheseInstances = task.Ranges(ids)
	return &request, nil
}
