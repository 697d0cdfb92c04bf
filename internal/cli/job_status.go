package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/observer"
)

type jobJSON struct {
	Job      string    `json:"job"`
	Type     string    `json:"type"`
	Tier     string    `json:"tier"`
	Active   int32     `json:"active"`
	Pending  int32     `json:"pending"`
	Finished int32     `json:"finished"`
	Failed   int32     `json:"failed"`
	Cron     string    `json:"cron,omitempty"`
	NextRun  time.Time `json:"next_run,omitzero"`
}

func describeJob(summary *aurora.JobSummary) jobJSON {
	config, stats := summary.Job, summary.Stats
	job := jobJSON{
		Job:  kiruna.FormatJobKey(*config.Key),
		Type: typeOf(config.TaskConfig.IsService, config.GetCronSchedule()),
		Tier: config.TaskConfig.GetTier(), Cron: config.GetCronSchedule(),
		Active: stats.ActiveTaskCount, Pending: stats.PendingTaskCount, Finished: stats.FinishedTaskCount, Failed: stats.FailedTaskCount,
	}
	if summary.NextCronRunMs != nil {
		job.NextRun = schedulerTime(*summary.NextCronRunMs)
	}
	return job
}

func (a *app) jobListCommand() *cobra.Command {
	var all bool
	cmd := a.command("list [ROLE[/ENV]]", "List jobs", 0, 1, func(ctx context.Context, args []string) error {
		scope, err := a.connectToScope(ctx, args)
		if err != nil {
			return err
		}
		return a.listJobs(ctx, scope, all)
	})
	cmd.Flags().BoolVar(&all, "all", false, "include jobs whose tasks have all ended")
	cmd.ValidArgsFunction = a.completeRoles
	return cmd
}

func (a *app) listJobs(ctx context.Context, scope aurora.JobKey, all bool) error {
	summaries, err := a.client.GetJobSummary(ctx, scope.Role)
	if err != nil {
		return err
	}
	jobs := []jobJSON{}
	for _, summary := range summaries {
		if job := describeJob(summary); task.InScope(*summary.Job.Key, scope) && (all || job.Active+job.Pending > 0 || job.Cron != "") {
			jobs = append(jobs, job)
		}
	}
	slices.SortFunc(jobs, func(j, k jobJSON) int { return cmp.Compare(j.Job, k.Job) })

	var rows [][]string
	for _, job := range jobs {
		rows = append(rows, []string{job.Job, job.Type, job.Tier, fmt.Sprint(job.Active), fmt.Sprint(job.Pending), fmt.Sprint(job.Failed), job.Cron})
	}
	a.printList(jobs, "No jobs.", []string{"JOB", "TYPE", "TIER", "ACTIVE", "PENDING", "FAILED", "CRON"}, rows)
	return nil
}

// printList prints a list as JSON or as a table, and says so if it is empty.
func (a *app) printList(list any, none string, header []string, rows [][]string) {
	a.out.Emit(list)
	a.out.Table(header, rows)
	if len(rows) == 0 && !a.out.JSON {
		a.out.Notef("%s", none)
	}
}

type jobStatusJSON struct {
	Job      string           `json:"job"`
	Active   int              `json:"active"`
	Running  int              `json:"running"`
	Cron     string           `json:"cron,omitempty"`
	Update   *updateJSON      `json:"update,omitempty"` // the latest
	Tasks    []linkedTaskJSON `json:"tasks"`
	Failures []failuresJSON   `json:"failures"`
	Configs  []configJSON     `json:"configs"`
	URL      string           `json:"url,omitempty"`
}

func (a *app) jobStatusCommand() *cobra.Command {
	var (
		all         bool
		observerURL string
	)
	cmd := a.keyCommand("status", "Show a job's tasks, their failures, and why any of them wait", func(ctx context.Context, key aurora.JobKey) error {
		observers, err := a.observers(observerURL)
		if err != nil {
			return err
		}
		status, err := a.jobStatus(ctx, key, all, observers)
		if err == nil {
			a.printJobStatus(status)
			a.adviseOnFailures(ctx, status.Failures, observerURL)
		}
		return err
	})
	cmd.Flags().BoolVar(&all, "all", false, "include tasks that have ended")
	addObserverURL(cmd, &observerURL)
	return cmd
}

// linksTimeout is short, since links only add to a status and delay it meanwhile.
const linksTimeout = 3 * time.Second

func (a *app) jobStatus(ctx context.Context, key aurora.JobKey, all bool, observers *observer.Client) (status jobStatusJSON, err error) {
	status.Job = kiruna.FormatJobKey(key)
	tasks, err := a.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key}})
	if err != nil {
		return status, err
	}
	if !slices.ContainsFunc(tasks, func(t *aurora.ScheduledTask) bool { return !task.HasEnded(t) && t.AssignedTask.Task.IsService }) {
		template, err := jobstate.CronJob(ctx, a.client, key)
		if err != nil {
			return status, err
		}
		if template != nil {
			status.Cron, status.Configs = template.GetCronSchedule(), []configJSON{describeConfig(template.TaskConfig)}
		}
	}
	updates, err := jobstate.ReadUpdates(ctx, a.client, key)
	if err != nil {
		return status, err
	}
	if updates.Latest != nil {
		status.Update = new(describeUpdate(updates.Latest))
	}
	if len(tasks) == 0 && status.Cron == "" && status.Update == nil {
		return status, notFoundf("there is no job %s", status.Job)
	}
	reasons, err := a.pendingReasons(ctx, key, tasks)
	if err != nil {
		return status, err
	}

	shown := slices.DeleteFunc(slices.Clone(tasks), task.HasEnded)
	if status.Active = len(shown); status.Active > 0 {
		status.Configs = describeConfigs(shown)
	} else if status.Cron == "" {
		status.Configs = describeConfigs(tasks)
	}
	if all || status.Active == 0 {
		shown = tasks
	}
	status.Tasks, status.Failures = []linkedTaskJSON{}, a.describeFailures(tasks)
	for _, t := range describeTasks(shown) {
		t.Message = cmp.Or(reasons[t.TaskID], t.Message)
		status.Tasks = append(status.Tasks, linkedTaskJSON{taskJSON: t})
		if t.Status == aurora.ScheduleStatus_RUNNING {
			status.Running++
		}
	}

	ctx, cancel := context.WithTimeout(ctx, linksTimeout)
	defer cancel()
	if err := a.addLinks(ctx, &status, key, tasks, observers); err != nil {
		a.out.Notef("warning: some links are left out: %v", err)
	}
	return status, nil
}

func (a *app) printJobStatus(status jobStatusJSON) {
	a.out.Emit(status)
	a.out.Printf("%s: %d active, %d running", status.Job, status.Active, status.Running)
	if status.Cron != "" {
		a.out.Printf("Cron schedule: %s", status.Cron)
	}
	if update := status.Update; update != nil {
		a.out.Printf("Latest update: %s (%s ago)", update.Status, a.age(update.Modified))
	}
	a.printDetails(status)

	var rows, failures [][]string
	lastRow := map[int32]int{} // that of each instance's newest task
	for i, t := range status.Tasks {
		rows = append(rows, []string{fmt.Sprint(t.Instance), t.Status.String(), a.age(t.Since), t.Host, effect.WithoutToken(t.Message), "", ""})
		lastRow[t.Instance] = i
	}
	for _, f := range status.Failures {
		row := []string{fmt.Sprint(f.Instance), fmt.Sprint(f.Count), withMessage(a.age(f.Last.Since)+" ago", cmp.Or(f.Last.Message, f.Last.Status.String()))}
		if i, shown := lastRow[f.Instance]; shown {
			copy(rows[i][5:], row[1:])
			failures = append(failures, row)
		}
	}
	if !a.out.Terminal() {
		a.out.Table(nil, rows)
		return
	}
	// One table would not fit in 80 columns.
	a.out.Table([]string{"INSTANCE", "STATUS", "FOR", "HOST", "MESSAGE"}, convert(rows, func(row []string) []string { return row[:5] }))
	a.out.Table([]string{"INSTANCE", "FAILURES", "LAST FAILURE"}, failures)
}
