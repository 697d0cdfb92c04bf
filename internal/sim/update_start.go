package sim

import (
	"cmp"
	"slices"
	"strconv"
	"unicode/utf16"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	maxUpdateFailures = 20000
	maxMessageLength  = 1024
)

// A strategy is any of the three update strategies, in one shape.
type strategy struct {
	sizes                      []int32
	queue, variable, autoPause bool
}

// total adds up the batch sizes. It overflows as the real sum does.
func (st strategy) total() (sum int32) {
	for _, n := range st.sizes {
		sum += n
	}
	return sum
}

// strategyOf returns the strategy of an update's settings, or else what their older fields stand for.
func strategyOf(set *aurora.JobUpdateSettings) strategy {
	switch s := set.UpdateStrategy; {
	case s == nil:
		return strategy{sizes: []int32{set.UpdateGroupSize}, queue: !set.WaitForBatchCompletion}
	case s.QueueStrategy != nil:
		return strategy{sizes: []int32{s.QueueStrategy.GroupSize}, queue: true}
	case s.BatchStrategy != nil:
		return strategy{sizes: []int32{s.BatchStrategy.GroupSize}, autoPause: s.BatchStrategy.AutopauseAfterBatch}
	default:
		v := s.VarBatchStrategy
		return strategy{sizes: v.GroupSizes, variable: true, autoPause: v.AutopauseAfterBatch}
	}
}

// fillStrategy gives an update's settings the strategy that is stored with them. Before 0.22 there is no such field.
func (s *Scheduler) fillStrategy(set *aurora.JobUpdateSettings) {
	if s.settings.Version < 22 {
		set.UpdateStrategy = nil
		return
	}
	given := &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: set.UpdateGroupSize}}
	if set.WaitForBatchCompletion {
		given = &aurora.JobUpdateStrategy{BatchStrategy: &aurora.BatchJobUpdateStrategy{GroupSize: set.UpdateGroupSize}}
	}
	set.UpdateStrategy = cmp.Or(set.UpdateStrategy, given)
}

// checkRequest checks an update's settings, and fills them in.
func (s *Scheduler) checkRequest(req *aurora.JobUpdateRequest) *aurora.Response {
	switch {
	case req == nil || req.TaskConfig == nil:
		return bareFailure()
	case !req.TaskConfig.IsService:
		return invalid("Updates are not supported for non-service tasks.")
	case req.Settings == nil:
		return bareFailure()
	}
	set := req.Settings
	s.fillStrategy(set)
	switch st := strategyOf(set); {
	case set.UpdateStrategy == nil && set.UpdateGroupSize <= 0:
		return invalid("updateGroupSize must be positive.")
	case st.variable && len(st.sizes) > 0 && slices.Min(st.sizes) <= 0:
		return invalid("All update group sizes must be positive.")
	case st.total() <= 0:
		return invalid("Update results in no instance being modified.")
	case set.MaxPerInstanceFailures < 0:
		return invalid("maxPerInstanceFailures must be non-negative.")
	case set.MaxFailedInstances < 0:
		return invalid("maxFailedInstances must be non-negative.")
	case set.MaxPerInstanceFailures*req.InstanceCount > maxUpdateFailures:
		return invalid("Your update allows too many failures to occur, " +
			"consider decreasing the per-instance failures or maxFailedInstances.")
	case set.MinWaitInInstanceRunningMs < 0:
		return invalid("minWaitInInstanceRunningMs must be non-negative.")
	case set.GetBlockIfNoPulsesAfterMs() < 0:
		return invalid("blockIfNoPulsesAfterMs must be positive.")
	case set.GetSlaAware() && req.TaskConfig.SlaPolicy == nil:
		return invalid("slaAware is true, but no task slaPolicy is specified.")
	}
	return nil
}

func checkMessage(message string) *aurora.Response {
	if len(utf16.Encode([]rune(message))) > maxMessageLength {
		return bareFailure()
	}
	return nil
}

func (s *Scheduler) startJobUpdate(a *aurora.AuroraSchedulerManagerStartJobUpdateArgs) *aurora.Response {
	req := a.Request
	if refusal := s.checkRequest(req); refusal != nil {
		return refusal
	}
	c, refusal := s.checkTask(req.TaskConfig, req.InstanceCount)
	if refusal != nil {
		return refusal
	}
	j := s.jobOrEmpty(*c.Job)
	if j.cron != nil {
		return cronRefusal()
	}
	d, refusal := j.diff(c, req.InstanceCount, req.Settings.UpdateOnlyTheseInstances)
	if refusal != nil {
		return refusal
	}
	if ids := d.irrelevant(); len(ids) > 0 {
		return invalid("The update request attempted to update specific instances, but some are irrelevant to the update "+
			"and current job state: %s", listText(ids, func(id int32) string { return strconv.Itoa(int(id)) }))
	}
	if len(d.before)+len(d.after) == 0 {
		return done("Job is unchanged by proposed update.")
	}
	refusal = cmp.Or(checkCount(int(req.InstanceCount)), s.checkUpdateQuota(c, d), checkMessage(a.Message),
		j.checkNoUpdate())
	if refusal != nil {
		return refusal
	}
	u := s.newUpdate(req, c, d)
	first := rollingForward
	if u.gated() {
		first = forwardAwaitingPulse
	}
	s.setStatus(u, first, s.user, a.Message)
	return result(startResult(u.header))
}

func startResult(summary *aurora.JobUpdateSummary) *aurora.Result_ {
	return &aurora.Result_{StartJobUpdateResult_: &aurora.StartJobUpdateResult_{Key: summary.Key, UpdateSummary: summary}}
}

func (j *job) checkNoUpdate() *aurora.Response {
	u := j.activeUpdate()
	if u == nil {
		return nil
	}
	refusal := invalid("An active update already exists for this job, please terminate it before starting another. "+
		"Active updates are those in states %s", listText(aurora.ACTIVE_JOB_UPDATE_STATES, aurora.JobUpdateStatus.String))
	refusal.Result_ = startResult(u.summary())
	return refusal
}

func (s *Scheduler) newUpdate(req *aurora.JobUpdateRequest, c *config, d diff) *update {
	key := &aurora.JobUpdateKey{Job: c.Job, ID: s.uuid()}
	u := &update{
		job:      s.job(*c.Job),
		header:   &aurora.JobUpdateSummary{Key: key, User: s.user, Metadata: req.Metadata},
		plan:     &aurora.JobUpdateInstructions{Settings: req.Settings},
		diff:     diff{before: d.before, after: d.after},
		order:    d.order(),
		strategy: strategyOf(req.Settings),
		history:  map[int32][]*aurora.JobInstanceUpdateEvent{},
	}
	for _, g := range d.before.groups() {
		u.plan.InitialState = append(u.plan.InitialState, &aurora.InstanceTaskConfig{Task: g.Config, Instances: g.Instances})
	}
	for _, g := range d.after.groups() { // at most one
		u.plan.DesiredState = &aurora.InstanceTaskConfig{Task: g.Config, Instances: g.Instances}
	}
	s.storeUpdate(u)
	s.after(updateRetention, s.planUpdatePruning)
	return u
}

func (s *Scheduler) storeUpdate(u *update) {
	s.updates[u.header.Key.ID] = u
	u.job.updates = append(u.job.updates, u)
}
