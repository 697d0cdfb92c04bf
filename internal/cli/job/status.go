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
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/observer"
	"github.com/kiruna-sdk/kiruna/status"
)

type jobStatusJSON struct {
	Job      string           `json:"job"`
	Active   int              `json:"active"`
	Running  int              `json:"running"`
	Cron     string           `json:"cron,omitempty"`
	Update   *app.UpdateJSON  `json:"update,omitempty"` // the latest
	Lease    *kiruna.Lease    `json:"lease,omitempty"`
	Tasks    []linkedTaskJSON `json:"tasks"`
	Failures []failuresJSON   `json:"failures"`
	Configs  []configJSON     `json:"configs"`
	URL      string           `json:"url,omitempty"`
}

func (a commands) jobStatusCommand() *cobra.Command {
	var (
		all         bool
		observerURL string
	)
	cmd := a.KeyCommand("status", "Show a job's tasks, their failures, and why any of them wait", func(ctx context.Context, key aurora.JobKey) error {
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

func (a commands) jobStatus(ctx context.Context, key aurora.JobKey, all bool, observers *observer.Client) (jobStatusJSON, error) {
	job, err := status.ReadJob(ctx, a.Client, key)
	if err != nil {
		return jobStatusJSON{}, err
	}
	tasks := job.Tasks
	status := jobStatusJSON{Job: kiruna.FormatJobKey(key), Lease: job.Lease}
	if job.Cron != nil {
		status.Cron = job.Cron.GetCronSchedule()
		status.Configs = []configJSON{describeConfig(job.Cron.TaskConfig)}
	}
	if job.Update != nil {
		status.Update = new(app.DescribeUpdate(job.Update))
	}
	shown := slices.DeleteFunc(slices.Clone(tasks), task.HasEnded)
	status.Active = len(shown)
	if status.Active > 0 {
		status.Configs = describeConfigs(shown)
	} else if status.Cron == "" {
		status.Configs = describeConfigs(tasks)
	}
	if all || status.Active == 0 {
		shown = tasks
	}
	status.Tasks, status.Failures = []linkedTaskJSON{}, a.describeFailures(tasks)
	for _, t := range app.DescribeTasks(shown) {
		t.Message = cmp.Or(job.Reasons[t.TaskID], t.Message)
		status.Tasks = append(status.Tasks, linkedTaskJSON{TaskJSON: t})
		if t.Status == aurora.ScheduleStatus_RUNNING {
			status.Running++
		}
	}

	ctx, cancel := context.WithTimeout(ctx, linksTimeout)
	defer cancel()
	if err := a.addLinks(ctx, &status, key, tasks, observers); err != nil {
		a.Out.Notef("warning: some links are left out: %v", err)
	}
	return status, nil
}

func (a commands) printJobStatus(status jobStatusJSON) {
	a.Out.Emit(status)
	a.Out.Printf("%s: %d active, %d running", status.Job, status.Active, status.Running)
	if status.Cron != "" {
		a.Out.Printf("Cron schedule: %s", status.Cron)
	}
	if update := status.Update; update != nil {
		a.Out.Printf("Latest update: %s (%s ago)", update.Status, a.Age(update.Modified))
	}
	if status.Lease != nil {
		a.PrintDetail("Held by %s, since %s ago", status.Lease, a.Age(status.Lease.Taken))
	}
	a.printDetails(status)

	var rows, failures [][]string
	lastRow := map[int32]int{} // that of each instance's newest task
	for i, t := range status.Tasks {
		rows = append(rows, []string{fmt.Sprint(t.Instance), t.Status.String(), a.Age(t.Since), t.Host, effect.WithoutToken(t.Message), "", ""})
		lastRow[t.Instance] = i
	}
	for _, f := range status.Failures {
		row := []string{fmt.Sprint(f.Instance), fmt.Sprint(f.Count), app.WithMessage(a.Age(f.Last.Since)+" ago", cmp.Or(f.Last.Message, f.Last.Status.String()))}
		if i, shown := lastRow[f.Instance]; shown {
			copy(rows[i][5:], row[1:])
			failures = append(failures, row)
		}
	}
	if !a.Out.Terminal() {
		a.Out.Table(nil, rows)
		return
	}
	// One table would not fit in 80 columns.
	a.Out.Table([]string{"INSTANCE", "STATUS", "FOR", "HOST", "MESSAGE"}, app.Convert(rows, func(row []string) []string { return row[:5] }))
	a.Out.Table([]string{"INSTANCE", "FAILURES", "LAST FAILURE"}, failures)
}
