package job

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/export"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func (a commands) renderCommand() *cobra.Command {
	var flags files.Flags
	cmd := a.Command("render FILE", "Print what a job file comes to, as Kiruna's YAML", 1, 1,
		func(ctx context.Context, paths []string) error { return a.render(ctx, paths[0], &flags) })
	cmd.Long = `Print a job file of any format as Kiruna's YAML, with its defaults and variables
filled in. Secrets are not masked.`
	flags.AddWithJobTo(cmd)
	return cmd
}

func (a commands) render(ctx context.Context, path string, flags *files.Flags) error {
	opts, err := a.offlineOptions(ctx, flags)
	if err != nil {
		return err
	}
	jobs, _, err := files.Read(ctx, a.App, path, opts)
	if err == nil {
		err = flags.CheckUsed()
	}
	if err != nil {
		return err
	}
	a.Out.Emit(jobs)
	return a.printYAML(jobs)
}

func (a commands) printYAML(jobs []kiruna.Job) error {
	if a.Out.JSON {
		return nil
	}
	return jobfile.Write(a.Out, jobs...)
}

type exportJSON struct {
	Job    string     `json:"job"`
	Config kiruna.Job `json:"config"`
	Exact  bool       `json:"exact"`
	Notes  []string   `json:"notes"`
}

func (a commands) exportCommand() *cobra.Command {
	cmd := a.Command("export ROLE[/ENV[/NAME]]", "Print running and cron jobs as Kiruna's YAML", 1, 1, a.export)
	cmd.Long = `Print running and cron jobs as Kiruna's YAML, which deploys again without a
restart. Secrets are not masked.`
	cmd.ValidArgsFunction = a.CompleteJobs
	return cmd
}

func (a commands) export(ctx context.Context, args []string) error {
	scope, err := a.ConnectToScope(ctx, args)
	if err != nil {
		return err
	}
	if scope.Role == "" {
		return app.Usagef("%s is a cluster: name a role too", args[0])
	}
	results, err := export.Jobs(ctx, a.Client, scope)
	if err != nil {
		return err
	}
	var (
		jobs []kiruna.Job
		list []exportJSON
	)
	for _, r := range results {
		r.Job.Cluster, _ = a.Settings.Chosen()
		jobs = append(jobs, r.Job)
		list = append(list, exportJSON{app.KeyOf(r.Job), r.Job, r.Exact, app.OrEmpty(r.Notes)})
		for _, note := range r.Notes {
			a.Out.Notef("warning: %s: %s", app.KeyOf(r.Job), note)
		}
	}
	if slices.ContainsFunc(jobs, func(job kiruna.Job) bool { return job.Service }) {
		a.Out.Notef("A job does not keep its update settings. Add them under 'update', or the defaults apply.")
	}
	a.Out.Emit(list)
	return a.printYAML(jobs)
}
