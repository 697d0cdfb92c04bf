package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/export"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

func (a *app) renderCommand() *cobra.Command {
	return a.offlineCommand("render FILE", "Print what a job file comes to, as Kiruna's YAML", 1,
		func(ctx context.Context, paths []string, opts jobload.Options) error {
			jobs, _, err := a.readJobs(ctx, paths[0], opts)
			if err != nil {
				return err
			}
			a.out.Emit(jobs)
			return a.printYAML(jobs)
		})
}

func (a *app) printYAML(jobs []kiruna.Job) error {
	if a.out.JSON {
		return nil
	}
	return jobfile.Write(a.out, jobs...)
}

type exportJSON struct {
	Job    string     `json:"job"`
	Config kiruna.Job `json:"config"`
	Exact  bool       `json:"exact"`
	Notes  []string   `json:"notes"`
}

func (a *app) exportCommand() *cobra.Command {
	cmd := a.command("export ROLE[/ENV[/NAME]]", "Print running and cron jobs as Kiruna's YAML", 1, 1, a.export)
	cmd.ValidArgsFunction = a.completeJobs
	return cmd
}

func (a *app) export(ctx context.Context, args []string) error {
	scope, err := a.connectToScope(ctx, args)
	if err != nil {
		return err
	}
	if scope.Role == "" {
		return usagef("%s is a cluster: name a role too", args[0])
	}
	results, err := export.Jobs(ctx, a.client, scope)
	if err != nil {
		return err
	}
	var (
		jobs []kiruna.Job
		list []exportJSON
	)
	for _, r := range results {
		r.Job.Cluster, _ = a.settings.Chosen()
		jobs, list = append(jobs, r.Job), append(list, exportJSON{keyOf(r.Job), r.Job, r.Exact, orEmpty(r.Notes)})
		for _, note := range r.Notes {
			a.out.Notef("warning: %s: %s", keyOf(r.Job), note)
		}
	}
	if slices.ContainsFunc(jobs, func(job kiruna.Job) bool { return job.Service }) {
		a.out.Notef("A job does not keep its update settings. Add them under 'update', or the defaults apply.")
	}
	a.out.Emit(list)
	return a.printYAML(jobs)
}
