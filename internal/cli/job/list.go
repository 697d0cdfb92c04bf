package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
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
		Type: files.TypeOf(config.TaskConfig.IsService, config.GetCronSchedule()),
		Tier: config.TaskConfig.GetTier(), Cron: config.GetCronSchedule(),
		Active: stats.ActiveTaskCount, Pending: stats.PendingTaskCount, Finished: stats.FinishedTaskCount, Failed: stats.FailedTaskCount,
	}
	if summary.NextCronRunMs != nil {
		job.NextRun = app.SchedulerTime(*summary.NextCronRunMs)
	}
	return job
}

func (a commands) jobListCommand() *cobra.Command {
	var all bool
	cmd := a.Command("list [ROLE[/ENV]]", "List jobs", 0, 1, func(ctx context.Context, args []string) error {
		scope, err := a.ConnectToScope(ctx, args)
		if err != nil {
			return err
		}
		return a.listJobs(ctx, scope, all)
	})
	cmd.Flags().BoolVar(&all, "all", false, "include jobs whose tasks have all ended")
	cmd.ValidArgsFunction = a.CompleteRoles
	return cmd
}

func (a commands) listJobs(ctx context.Context, scope aurora.JobKey, all bool) error {
	summaries, err := a.Client.GetJobSummary(ctx, scope.Role)
	if err != nil {
		return err
	}
	jobs := []jobJSON{}
	for _, summary := range summaries {
		job, key := describeJob(summary), *summary.Job.Key
		if task.InScope(key, scope) && !lease.IsKey(key) && (all || job.Active+job.Pending > 0 || job.Cron != "") {
			jobs = append(jobs, job)
		}
	}
	slices.SortFunc(jobs, func(j, k jobJSON) int { return cmp.Compare(j.Job, k.Job) })

	var rows [][]string
	for _, job := range jobs {
		rows = append(rows, []string{job.Job, job.Type, job.Tier, fmt.Sprint(job.Active), fmt.Sprint(job.Pending), fmt.Sprint(job.Failed), job.Cron})
	}
	a.PrintList(jobs, "No jobs.", []string{"JOB", "TYPE", "TIER", "ACTIVE", "PENDING", "FAILED", "CRON"}, rows)
	return nil
}
