package kiruna

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/keylock"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// CronPlan is what scheduling a cron job would do. Print it for people, or encode it as JSON.
type CronPlan struct {
	Job aurora.JobKey `json:"job"`
	// New is true if the job has no schedule. If Blocked is true too, it has active tasks, so the scheduler would
	// refuse.
	New     bool `json:"new"`
	Blocked bool `json:"blocked"`
	// Fields has what differs in meaning from the scheduled job, in order of path, and is never nil. Besides a task's
	// paths there are "cronSchedule", "cronCollisionPolicy" and "instanceCount".
	Fields []FieldChange `json:"fields"`
	// Quota does not apply if there is no change.
	Quota QuotaCheck `json:"quota"`
	// Config is for [Client.ScheduleCronJob]. Its task is the stored one, if that means the same.
	Config *aurora.JobConfiguration `json:"-"`

	stored *aurora.JobConfiguration // as the plan saw it, or nil
	match  rollout.Match
	wanted *aurora.TaskConfig // as the scheduler would store it
	role   *roleJobs
}

// roleJobs shares the reads of a role's jobs among the plans that are carried out together.
type roleJobs struct {
	role string
	lock keylock.Map[string]
	jobs []*aurora.JobConfiguration
	sent time.Time
}

// read returns the role's jobs, from a request that was sent less than maxAge before the call.
func (r *roleJobs) read(ctx context.Context, c *Client, maxAge time.Duration) ([]*aurora.JobConfiguration, error) {
	oldest := time.Now().Add(-maxAge)
	if err := r.lock.Lock(ctx, r.role); err != nil {
		return nil, err
	}
	defer r.lock.Unlock(r.role)
	if !r.sent.After(oldest) {
		sent := time.Now()
		jobs, err := c.GetJobs(ctx, r.role)
		if err != nil {
			return nil, err
		}
		r.jobs, r.sent = jobs, sent
	}
	return r.jobs, nil
}

// NoChange reports whether the job is scheduled already, with the same meaning.
func (p *CronPlan) NoChange() bool { return !p.New && len(p.Fields) == 0 }

// Unmasked returns a copy of the plan whose changes show their secrets.
func (p *CronPlan) Unmasked() *CronPlan {
	exact := *p
	exact.Fields = taskconfig.Unmasked(p.Fields)
	return &exact
}

// ScheduleCron creates or replaces a cron job, and returns the plan that it followed. Where the meaning is the same, it
// sends the stored configuration back, and the stored owner stays unless the job names one. A run in progress goes on.
func (c *Client) ScheduleCron(ctx context.Context, job Job) (*CronPlan, error) {
	plans, err := c.PlanCron(ctx, job)
	if err != nil {
		return nil, err
	}
	return plans[0], c.ScheduleCronJob(ctx, plans[0].Config)
}

// ScheduleCronPlan carries out a plan of [Client.PlanCron]. If the job has been changed since, other than in the same
// way, it returns [ErrStale] and writes nothing.
func (c *Client) ScheduleCronPlan(ctx context.Context, plan *CronPlan) error {
	if plan == nil || plan.wanted == nil {
		return usageError(errors.New("the cron plan is not one of PlanCron"))
	}
	var inDoubt error
	for tries := 1; ; tries++ {
		err := c.scheduleIfFresh(ctx, plan)
		if !errors.Is(err, lease.ErrLate) || tries == maxRefusals {
			return withDoubt(inDoubt, err)
		}
		if errors.Is(err, ErrOutcomeUnknown) {
			inDoubt = err
		}
	}
}

// scheduleIfFresh reads the job, and writes it unless that read has grown old.
func (c *Client) scheduleIfFresh(ctx context.Context, plan *CronPlan) error {
	var maxAge time.Duration
	if plan.NoChange() { // it writes nothing, so it can share a read with the role's other plans
		maxAge = c.pollInterval
	}
	jobs, err := plan.role.read(ctx, c, maxAge)
	if err != nil {
		return err
	}
	now, _ := findCron(jobs, plan.Job)
	switch {
	case now != nil && len(plan.changesFrom(now)) == 0:
		return nil
	case !sameCron(now, plan.stored):
		return errors.WithMessage(stalePlan("its schedule or configuration is another"), FormatJobKey(plan.Job))
	}
	return c.ScheduleCronJob(lease.Fresh(ctx, time.Now()), plan.Config)
}

// findCron returns a job if it has a schedule, and otherwise whether it has tasks.
func findCron(jobs []*aurora.JobConfiguration, key aurora.JobKey) (scheduled *aurora.JobConfiguration, unscheduled bool) {
	i := slices.IndexFunc(jobs, func(j *aurora.JobConfiguration) bool { return *j.Key == key })
	if i < 0 || jobs[i].GetCronSchedule() == "" {
		return nil, i >= 0
	}
	return jobs[i], false
}

func (p *CronPlan) changesFrom(stored *aurora.JobConfiguration) []FieldChange {
	return taskconfig.WithScheduleChanges(p.match.Changes(stored.TaskConfig, p.wanted), stored, p.Config)
}

func sameCron(a, b *aurora.JobConfiguration) bool {
	if a == nil || b == nil {
		return a == b
	}
	return taskconfig.Same(a.TaskConfig, b.TaskConfig) && len(taskconfig.WithScheduleChanges(nil, a, b)) == 0
}

// PlanCron tells what [Client.ScheduleCron] would do with each job. It writes nothing. It reads each role once, for
// which the scheduler scans every task, so plan a role's jobs in one call.
func (c *Client) PlanCron(ctx context.Context, jobs ...Job) ([]*CronPlan, error) {
	planner := cronPlanner{
		client: c,
		jobs:   map[string][]*aurora.JobConfiguration{},
		roles:  map[string]*roleJobs{},
		quotas: map[string]*aurora.GetQuotaResult_{},
	}
	plans := make([]*CronPlan, len(jobs))
	for i, job := range jobs {
		config, err := job.Config()
		if err != nil {
			return nil, err
		}
		if plans[i], err = planner.plan(ctx, config, rollout.MatchFor(job.Owner, job.Secrets)); err != nil {
			return nil, errors.WithMessagef(err, "plan %s", FormatJobKey(job.Key()))
		}
	}
	return plans, nil
}

// cronPlanner keeps what it has read of each role.
type cronPlanner struct {
	client *Client
	jobs   map[string][]*aurora.JobConfiguration
	roles  map[string]*roleJobs // for the plans, which must not take the planner's reads for new ones
	quotas map[string]*aurora.GetQuotaResult_
}

func (c cronPlanner) plan(ctx context.Context, config *aurora.JobConfiguration, match rollout.Match) (*CronPlan, error) {
	if config.CronSchedule == nil {
		return nil, errors.New("it has no cron schedule")
	}
	jobs, err := readOnce(ctx, c.jobs, config.Key.Role, c.client.GetJobs)
	if err != nil {
		return nil, err
	}
	desired := *config
	if desired.TaskConfig, err = c.client.PopulateJobConfig(ctx, config); err != nil {
		return nil, err
	}
	p := &CronPlan{
		Job: *config.Key, Fields: []FieldChange{}, Quota: QuotaCheck{Sufficient: true}, Config: config,
		match: match, wanted: desired.TaskConfig,
	}
	p.role = cmp.Or(c.roles[p.Job.Role], &roleJobs{role: p.Job.Role})
	c.roles[p.Job.Role] = p.role
	p.stored, p.Blocked = findCron(jobs, p.Job)
	p.New = p.stored == nil
	if !p.New {
		same := len(match.Changes(p.stored.TaskConfig, p.wanted)) == 0
		config.TaskConfig = match.Config(config.TaskConfig, p.stored.TaskConfig, same)
		if match.AnyOwner {
			config.Owner = p.stored.Owner
		}
		p.Fields = append(p.Fields, p.changesFrom(p.stored)...)
	}
	if p.NoChange() || !desired.TaskConfig.GetProduction() { // even a dedicated cron job needs quota
		return p, nil
	}
	quota, err := readOnce(ctx, c.quotas, p.Job.Role, c.client.GetQuota)
	if err != nil {
		return nil, err
	}
	p.Quota = rollout.CronQuota(quota, p.stored, &desired)
	return p, nil
}

func readOnce[T any](ctx context.Context, known map[string]T, role string, read func(context.Context, string) (T, error)) (value T, err error) {
	value, ok := known[role]
	if !ok {
		value, err = read(ctx, role)
		known[role] = value
	}
	return value, err
}
