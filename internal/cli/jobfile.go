package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// The types of job.
const (
	typeService = "service"
	typeCron    = "cron"
	typeOneOff  = "one-off"
)

func typeOf(service bool, cron string) string {
	switch {
	case cron != "":
		return typeCron
	case service:
		return typeService
	}
	return typeOneOff
}

// fileCommand returns a command that acts on the jobs in a file, which must be of the given types. All of them are
// checked, and the client is made, before run is called.
func (a *app) fileCommand(name, short string, types []string, run func(context.Context, []kiruna.Job) error) *cobra.Command {
	var chosen []string
	cmd := a.command(name+" FILE", short, 1, 1, func(ctx context.Context, args []string) error {
		jobs, _, err := a.readJobs(ctx, args[0])
		if err != nil {
			return err
		}
		if jobs, err = jobfile.Select(jobs, chosen...); err != nil {
			return usageError(err)
		}
		if err := checkTypes(jobs, types); err != nil {
			return err
		}
		if err := a.connect(ctx); err != nil {
			return err
		}
		return run(ctx, jobs)
	})
	cmd.Flags().StringSliceVar(&chosen, "job", nil, "only the file's jobs with these `names` or keys")
	cmd.ValidArgsFunction = nil // files
	return cmd
}

// readJobs reads a job file, or standard input for "-", and prints its warnings.
func (a *app) readJobs(ctx context.Context, path string) ([]kiruna.Job, []jobfile.Problem, error) {
	type contents struct {
		jobs     []kiruna.Job
		warnings []jobfile.Problem
	}
	file, err := input.Await(ctx, func() (file contents, err error) {
		r, name, err := input.Open(path)
		if err != nil {
			return file, err
		}
		defer r.Close()
		file.jobs, file.warnings, err = jobfile.Read(r, name)
		return file, err
	})
	for _, warning := range file.warnings {
		a.out.Notef("warning: %s", warning)
	}
	if err != nil {
		return nil, nil, inputError(ctx, err)
	}
	return file.jobs, file.warnings, nil
}

func checkTypes(jobs []kiruna.Job, types []string) error {
	commandFor := map[string]string{typeService: "job deploy", typeCron: "cron schedule", typeOneOff: "job create"}
	for _, job := range jobs {
		jobType := typeOf(job.Service, job.Cron)
		if slices.Contains(types, jobType) {
			continue
		}
		err := usagef("%s is a %s job, not a %s job: use 'kiruna %s'", keyOf(job), jobType, strings.Join(types, " or "), commandFor[jobType])
		if len(jobs) > 1 {
			return advise(err, "Choose among the file's jobs with --job.")
		}
		return err
	}
	return nil
}

// inTurn acts on one job after another, and stops at the first that fails.
func inTurn(jobs []kiruna.Job, act func(kiruna.Job) error) error {
	for i, job := range jobs {
		err := act(job)
		if rest := jobs[i+1:]; err != nil && len(rest) > 0 {
			return advise(err, "Not begun: "+text.List(jobKeys(rest), ", "))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func keyOf(job kiruna.Job) string { return kiruna.FormatJobKey(job.Key()) }

func jobKeys(jobs []kiruna.Job) []string {
	keys := make([]string, len(jobs))
	for i, job := range jobs {
		keys[i] = keyOf(job)
	}
	return keys
}

type problemJSON struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

func problemsJSON(problems []jobfile.Problem) []problemJSON {
	list := make([]problemJSON, len(problems))
	for i, p := range problems {
		list[i] = problemJSON(p)
	}
	return list
}

// problemsOf returns what an error says is wrong with job files, if anything.
func problemsOf(err error) []jobfile.Problem {
	if bad, ok := errors.AsType[*jobfile.Error](err); ok {
		return bad.Problems
	}
	return nil
}

type validJSON struct {
	File     string        `json:"file"`
	Jobs     []string      `json:"jobs"`
	Warnings []problemJSON `json:"warnings"`
}

func (a *app) validateCommand() *cobra.Command {
	cmd := a.command("validate FILE...", "Check job files, without a scheduler", 1, many, a.validate)
	cmd.ValidArgsFunction = nil // files
	return cmd
}

func (a *app) validate(ctx context.Context, paths []string) error {
	var (
		valid []validJSON
		bad   jobfile.Error
	)
	for _, path := range paths {
		jobs, warnings, err := a.readJobs(ctx, path)
		if problems := problemsOf(err); len(problems) > 0 {
			bad.Problems = append(bad.Problems, problems...)
			continue
		}
		if err != nil {
			return err
		}
		valid = append(valid, validJSON{path, jobKeys(jobs), problemsJSON(warnings)})
		for _, job := range jobs {
			a.out.Printf("%s: %s is a valid %s job", path, keyOf(job), typeOf(job.Service, job.Cron))
		}
	}
	if len(bad.Problems) > 0 {
		return usageError(&bad)
	}
	a.out.Emit(valid)
	return nil
}
