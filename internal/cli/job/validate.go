package job

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

type validJSON struct {
	File     string            `json:"file"`
	Jobs     []string          `json:"jobs"`
	Warnings []app.ProblemJSON `json:"warnings"`
}

// offlineCommand returns a command that reads job files and needs no scheduler. Only the flag --cluster leaves out other
// clusters' jobs: a variable that happens to be set must not.
func (a commands) offlineCommand(use, short string, most int, run func(context.Context, []string, jobload.Options) error) *cobra.Command {
	var flags files.Flags
	cmd := a.Command(use, short, 1, most, func(ctx context.Context, paths []string) error {
		opts, err := flags.Options(ctx, a.Settings.Flags.Lookup("cluster").Value.String())
		if err != nil {
			return err
		}
		return run(ctx, paths, opts)
	})
	flags.AddWithJobTo(cmd)
	return cmd
}

func (a commands) validateCommand() *cobra.Command {
	return a.offlineCommand("validate FILE...", "Check job files, without a scheduler", app.Many, a.validate)
}

func (a commands) validate(ctx context.Context, paths []string, opts jobload.Options) error {
	var (
		valid []validJSON
		bad   jobfile.Error
	)
	for _, path := range paths {
		jobs, warnings, err := files.Read(ctx, a.App, path, opts)
		if problems := app.ProblemsOf(err); len(problems) > 0 {
			bad.Problems = append(bad.Problems, problems...)
			continue
		}
		if err != nil {
			return err
		}
		valid = append(valid, validJSON{path, app.Convert(jobs, app.KeyOf), app.ProblemsJSON(warnings)})
		for _, job := range jobs {
			a.Out.Printf("%s: %s is a valid %s job", path, strings.TrimPrefix(job.Cluster+"/"+app.KeyOf(job), "/"), files.TypeOf(job.Service, job.Cron))
		}
	}
	if len(bad.Problems) > 0 {
		return app.UsageError(&bad)
	}
	a.Out.Emit(valid)
	return nil
}
