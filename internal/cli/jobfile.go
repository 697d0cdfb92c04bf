package cli

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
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

// fileFlags say how job files are read. Every command that takes one has them.
type fileFlags struct {
	jobs, vars, varFiles []string
	prelude              string
}

func (f *fileFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.vars, "var", nil, "give a variable a value, as `NAME=VALUE`")
	flags.Var(flags.Lookup("var").Value, "bind", "the same as --var `NAME=VALUE`")
	flags.StringArrayVar(&f.varFiles, "var-file", nil, "read variables from this YAML or JSON `file`")
	flags.StringVar(&f.prelude, "prelude", "", "run this `file` before a .aurora file")
	cmd.ValidArgsFunction = nil // files
}

// addWithJobTo also adds --job.
func (f *fileFlags) addWithJobTo(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.jobs, "job", nil, "only the file's jobs with these `names` or keys")
	f.addTo(cmd)
}

// options reads the files of variables. A later file beats an earlier one, and --var beats them all.
func (f *fileFlags) options(ctx context.Context, cluster string) (jobload.Options, error) {
	opts := jobload.Options{Variables: map[string]string{}, Strict: len(f.varFiles) > 0, Prelude: f.prelude, Jobs: f.jobs, Cluster: cluster}
	for _, path := range f.varFiles {
		values, err := input.Await(ctx, func() (map[string]string, error) {
			r, name, err := input.Open(path)
			if err != nil {
				return nil, err
			}
			defer r.Close()
			return jobfile.ReadVariables(r, name)
		})
		if err != nil {
			return opts, inputError(ctx, err)
		}
		maps.Copy(opts.Variables, values)
	}
	for _, pair := range f.vars {
		name, value, ok := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); !ok || name == "" {
			return opts, usagef("--var and --bind take NAME=VALUE") // not quoted, since it may be a secret
		}
		opts.Variables[name] = value
	}
	return opts, nil
}

// fileCommand returns a command that acts on the jobs in a file, which must be of the given types and for one cluster.
// All of them are checked, and the client is made, before run is called.
func (a *app) fileCommand(name, short string, types []string, run func(context.Context, []kiruna.Job) error) *cobra.Command {
	var flags fileFlags
	cmd := a.command(name+" FILE", short, 1, 1, func(ctx context.Context, args []string) error {
		cluster, given := a.settings.Chosen()
		opts, err := flags.options(ctx, cluster)
		if err != nil {
			return err
		}
		jobs, _, err := a.readJobs(ctx, args[0], opts)
		if err != nil {
			return err
		}
		if err := checkTypes(jobs, types); err != nil {
			return err
		}
		if err := a.useClusterOf(jobs, given); err != nil {
			return err
		}
		if err := a.connect(ctx); err != nil {
			return err
		}
		return run(ctx, jobs)
	})
	flags.addWithJobTo(cmd)
	return cmd
}

// useClusterOf chooses the cluster that the jobs name, unless a connection is given. No scheduler is that of two clusters.
func (a *app) useClusterOf(jobs []kiruna.Job, connectionGiven bool) error {
	switch named, someNameNone := clustersOf(jobs); {
	case len(named) > 1:
		return advise(usagef("the jobs are for several clusters: %s", text.List(named, ", ")),
			"Choose with --cluster, or with --job CLUSTER/ROLE/ENV/NAME.")
	case len(named) == 0:
		return nil
	case connectionGiven:
		return a.checkAddress(named[0])
	case someNameNone:
		return advise(usagef("some jobs are for cluster %s, and some name none", named[0]), "Choose with --cluster or --job.")
	default:
		return a.settings.UseCluster(named[0])
	}
}

// clustersOf returns the clusters that jobs name, sorted, and whether any job names none.
func clustersOf(jobs []kiruna.Job) (named []string, someNameNone bool) {
	clusters := map[string]bool{}
	for _, job := range jobs {
		clusters[job.Cluster] = true
	}
	someNameNone = clusters[""]
	delete(clusters, "")
	return slices.Sorted(maps.Keys(clusters)), someNameNone
}

// readJobs reads a job file, or standard input for "-", and prints its warnings. It returns at least one job.
func (a *app) readJobs(ctx context.Context, path string, opts jobload.Options) ([]kiruna.Job, []jobfile.Problem, error) {
	type contents struct {
		jobs     []kiruna.Job
		warnings []jobfile.Problem
	}
	file, err := input.Await(ctx, func() (file contents, err error) {
		if path == "-" {
			stream := jobfile.Options{Variables: opts.Variables, Strict: opts.Strict, Jobs: opts.Jobs, Cluster: opts.Cluster}
			file.jobs, file.warnings, err = stream.Read(os.Stdin, "standard input")
		} else {
			file.jobs, file.warnings, err = jobload.Load(ctx, path, opts)
		}
		return file, err
	})
	for _, warning := range file.warnings {
		a.out.Notef("warning: %s", warning)
	}
	switch {
	case err != nil:
		return nil, nil, inputError(ctx, err)
	case len(file.jobs) == 0:
		return nil, nil, usagef("%s has no job for cluster %q", path, opts.Cluster)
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
			return advise(err, "Not begun: "+text.List(convert(rest, keyOf), ", "))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func keyOf(job kiruna.Job) string { return kiruna.FormatJobKey(job.Key()) }

type problemJSON struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

func problemsJSON(problems []jobfile.Problem) []problemJSON {
	return convert(problems, func(p jobfile.Problem) problemJSON { return problemJSON(p) })
}

// problemsOf returns what an error says is wrong with job files, if anything.
func problemsOf(err error) []jobfile.Problem {
	if bad, ok := errors.AsType[*jobfile.Error](err); ok {
		return bad.Problems
	}
	return nil
}
