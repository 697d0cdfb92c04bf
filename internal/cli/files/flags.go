package files

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/input"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

// Flags say how job files are read. Every command that takes one has them.
type Flags struct {
	Jobs, VarFiles []string
	vars           []string
	prelude        string
	// named holds the names that --var gives, and used those that the files have used.
	named []string
	used  map[string]bool
}

// AddWithJobTo adds the flags to a command.
func (f *Flags) AddWithJobTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.Jobs, "job", nil, "only the file's jobs with these `names` or keys")
	flags.StringArrayVar(&f.vars, "var", nil, "give a value to a variable that a job file uses, as `NAME=VALUE`")
	flags.Var(flags.Lookup("var").Value, "bind", "the same as --var `NAME=VALUE`")
	flags.StringArrayVar(&f.VarFiles, "var-file", nil, "read variables from this YAML or JSON `file`")
	flags.StringVar(&f.prelude, "prelude", "", "run this `file` before a .aurora file")
	cmd.ValidArgsFunction = nil // files
}

// Options reads the files of variables. A later file beats an earlier one, and --var beats them all.
// Call [Flags.CheckUsed] once the job files have been read.
func (f *Flags) Options(ctx context.Context, cluster string) (jobload.Options, error) {
	f.used = map[string]bool{}
	opts := jobload.Options{Variables: map[string]string{}, Prelude: f.prelude, Jobs: f.Jobs, Cluster: cluster}
	opts.OnVariable = func(name string) { f.used[name] = true }
	for _, path := range f.VarFiles {
		values, err := input.Await(ctx, func() (map[string]string, error) {
			r, name, err := input.Open(path)
			if err != nil {
				return nil, err
			}
			defer r.Close()
			return jobfile.ReadVariables(r, name)
		})
		if err != nil {
			return opts, app.InputError(ctx, err)
		}
		maps.Copy(opts.Variables, values)
	}
	for _, pair := range f.vars {
		name, value, ok := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		if !ok || name == "" {
			return opts, app.Usagef("--var and --bind take NAME=VALUE") // not quoted, since it may be a secret
		}
		opts.Variables[name] = value
		f.named = append(f.named, name)
	}
	return opts, nil
}

// CheckUsed refuses a --var that no file has used. It is probably misspelt, and the job would keep its old value.
func (f *Flags) CheckUsed() error {
	for _, name := range f.named {
		if f.used[name] {
			continue
		}
		if meant, misspelt := text.Nearest(slices.Sorted(maps.Keys(f.used)), name); misspelt {
			return app.Usagef("no job file uses --var %.64s; did you mean %s?", name, meant)
		}
		return app.Usagef("no job file uses --var %.64s", name)
	}
	return nil
}
