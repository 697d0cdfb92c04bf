package job

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/files"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

type validJSON struct {
	File     string            `json:"file"`
	Jobs     []string          `json:"jobs"`
	Warnings []app.ProblemJSON `json:"warnings"`
}

// offlineOptions are those of a command that needs no scheduler. Only the flag --cluster leaves out other clusters'
// jobs: a variable that happens to be set must not.
func (a commands) offlineOptions(ctx context.Context, flags *files.Flags) (jobload.Options, error) {
	return flags.Options(ctx, a.Settings.Flags.Lookup("cluster").Value.String())
}

func (a commands) validateCommand() *cobra.Command {
	var flags files.Flags
	cmd := a.Command("validate FILE...", "Check job files, without a scheduler", 1, app.Many,
		func(ctx context.Context, paths []string) error { return a.validate(ctx, paths, &flags) })
	cmd.Example = "  kiruna job validate till.yaml --var version=1.4"
	flags.AddWithJobTo(cmd)
	return cmd
}

func (a commands) validate(ctx context.Context, paths []string, flags *files.Flags) error {
	opts, err := a.offlineOptions(ctx, flags)
	if err != nil {
		return err
	}
	var (
		valid []validJSON
		bad   jobfile.Error
	)
	for _, path := range paths {
		jobs, warnings, err := files.Read(ctx, a.App, path, opts)
		if err != nil && len(app.ProblemsOf(err)) == 0 {
			return err
		}
		bad.Problems = append(bad.Problems, app.ProblemsOf(err)...)
		valid = append(valid, validJSON{path, app.Convert(jobs, app.KeyOf), app.ProblemsJSON(warnings)})
		for _, job := range jobs {
			name := joborder.NameOf(job)
			// Checks need a Prometheus, but Validate asks it nothing.
			if err := (canary.Options{Prometheus: "http://prometheus.invalid"}).For(job).Validate(); err != nil {
				message := fmt.Sprintf("%v (job %s)", err, name)
				bad.Problems = append(bad.Problems, jobfile.Problem{
					File: path, Field: "release.checks", Message: message,
				})
				continue
			}
			a.Out.Printf("%s: %s is a valid %s job", path, name, files.TypeOf(job.Service, job.Cron))
		}
	}
	if len(bad.Problems) > 0 {
		return app.UsageError(&bad)
	}
	if err := flags.CheckUsed(); err != nil {
		return err
	}
	a.Out.Emit(valid)
	return nil
}
