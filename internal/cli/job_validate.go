package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

type validJSON struct {
	File     string        `json:"file"`
	Jobs     []string      `json:"jobs"`
	Warnings []problemJSON `json:"warnings"`
}

// offlineCommand returns a command that reads job files and needs no scheduler. Only the flag --cluster leaves out other
// clusters' jobs: a variable that happens to be set must not.
func (a *app) offlineCommand(use, short string, most int, run func(context.Context, []string, jobload.Options) error) *cobra.Command {
	var flags fileFlags
	cmd := a.command(use, short, 1, most, func(ctx context.Context, paths []string) error {
		opts, err := flags.options(ctx, a.settings.Flags.Lookup("cluster").Value.String())
		if err != nil {
			return err
		}
		return run(ctx, paths, opts)
	})
	flags.addWithJobTo(cmd)
	return cmd
}

func (a *app) validateCommand() *cobra.Command {
	return a.offlineCommand("validate FILE...", "Check job files, without a scheduler", many, a.validate)
}

func (a *app) validate(ctx context.Context, paths []string, opts jobload.Options) error {
	var (
		valid []validJSON
		bad   jobfile.Error
	)
	for _, path := range paths {
		jobs, warnings, err := a.readJobs(ctx, path, opts)
		if problems := problemsOf(err); len(problems) > 0 {
			bad.Problems = append(bad.Problems, problems...)
			continue
		}
		if err != nil {
			return err
		}
		valid = append(valid, validJSON{path, convert(jobs, keyOf), problemsJSON(warnings)})
		for _, job := range jobs {
			a.out.Printf("%s: %s is a valid %s job", path, strings.TrimPrefix(job.Cluster+"/"+keyOf(job), "/"), typeOf(job.Service, job.Cron))
		}
	}
	if len(bad.Problems) > 0 {
		return usageError(&bad)
	}
	a.out.Emit(valid)
	return nil
}
