package kiruna

import (
	"context"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// CronPlan is what scheduling a cron job would do. Print it for people, or encode it as JSON.
type CronPlan struct {
	Job aurora.JobKey `json:"job"`
	// New is true if the job has no schedule. If Blocked is true too, it has active tasks, so the scheduler would refuse.
	New     bool `json:"new"`
	Blocked bool `json:"blocked"`
	// Fields has what differs in meaning from the scheduled job, in order of path, and is never nil. Besides a task's
	// paths there are "cronSchedule", "cronCollisionPolicy" and "instanceCount".
	Fields []FieldChange `json:"fields"`
	// Quota does not apply if there is no change.
	Quota QuotaCheck `json:"quota"`
	// Config is for [Client.ScheduleCronJob]. Its task is the stored one, if that means the same.
	Config *aurora.JobConfiguration `json:"-"`
}

// NoChange reports whether the job is scheduled already, with the same meaning.
func (p *CronPlan) NoChange() bool { return !p.New && len(p.Fields) == 0 }

// String describes the plan in several lines, for people. Control characters are escaped, so it is safe to print.
func (p *CronPlan) String() string {
	head := "to reschedule"
	switch {
	case p.New:
		head = "to schedule"
	case p.NoChange():
		head = "no change"
	}
	lines := append([]string{FormatJobKey(p.Job) + ": " + head}, p.Quota.rows()...)
	if p.Blocked {
		lines = append(lines, planRow("blocked", "by active tasks that have no schedule"))
	}
	for _, field := range p.Fields {
		lines = append(lines, "    "+field.String())
	}
	return strings.Join(lines, "\n")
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

// PlanCron tells what [Client.ScheduleCron] would do with each job. It writes nothing. It reads each role once, for
// which the scheduler scans every task, so plan a role's jobs in one call.
func (c *Client) PlanCron(ctx context.Context, jobs ...Job) ([]*CronPlan, error) {
	planner := cronPlanner{client: c, jobs: map[string][]*aurora.JobConfiguration{}, quotas: map[string]*aurora.GetQuotaResult_{}}
	plans := make([]*CronPlan, len(jobs))
	for i, job := range jobs {
		config, err := job.Config()
		if err != nil {
			return nil, err
		}
		if plans[i], err = planner.plan(ctx, config, job.match()); err != nil {
			return nil, errors.WithMessagef(err, "plan %s", FormatJobKey(job.Key()))
		}
	}
	return plans, nil
}

// cronPlanner keeps what it has read of each role.
type cronPlanner struct {
	client *Client
	jobs   map[string][]*aurora.JobConfiguration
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
	p := &CronPlan{Job: *config.Key, Fields: []FieldChange{}, Quota: QuotaCheck{Sufficient: true}, Config: config}
	var stored *aurora.JobConfiguration
	switch i := slices.IndexFunc(jobs, func(j *aurora.JobConfiguration) bool { return *j.Key == p.Job }); {
	case i < 0 || jobs[i].GetCronSchedule() == "":
		p.New, p.Blocked = true, i >= 0
	default:
		stored = jobs[i]
		changes := match.Changes(stored.TaskConfig, desired.TaskConfig)
		config.TaskConfig = match.Config(config.TaskConfig, stored.TaskConfig, len(changes) == 0)
		if match.AnyOwner {
			config.Owner = stored.Owner
		}
		p.Fields = fieldChanges(taskconfig.WithScheduleChanges(changes, stored, config))
	}
	if p.NoChange() || !desired.TaskConfig.GetProduction() { // even a dedicated cron job needs quota
		return p, nil
	}
	quota, err := readOnce(ctx, c.quotas, p.Job.Role, c.client.GetQuota)
	if err != nil {
		return nil, err
	}
	p.Quota = checkQuota(rollout.CronQuota(quota, stored, &desired))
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
