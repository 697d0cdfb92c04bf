// Package jobload reads jobs from a file in any format that Kiruna knows: a .aurora file with package aurorafile, and
// any other with package jobfile.
//
// A .aurora file is a program, which can read the environment and the files around it. To be sure that no file runs
// code, use package jobfile itself.
package jobload

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// Options says how to read a file. The zero value reads all its jobs, with no variables.
type Options struct {
	// Variables gives values to ${var.NAME} in Kiruna's format, and binds {{NAME}} in a .aurora file.
	Variables map[string]string
	// Prelude is the path of a file to run before a .aurora file. Other formats take no notice of it.
	Prelude string
	// Jobs chooses jobs, each by its name, role/environment/name or cluster/role/environment/name. Each must match
	// exactly one. In a .aurora file, only the chosen jobs need be valid. Empty means all.
	Jobs []string
	// Cluster, unless empty, leaves out the jobs that name another cluster, with a warning. That may leave none.
	// To choose such a job in Jobs is an error.
	Cluster string
	// OnRead, unless nil, is called with the path of each file that a .aurora file includes or opens,
	// even if the load then fails.
	OnRead func(path string)
	// OnVariable and OnAfter are as in [jobfile.Options]. A .aurora file is taken to use all the Variables.
	OnVariable func(name string)
	OnAfter    func(job kiruna.Job, lines []int)
}

const auroraExtension = ".aurora"

// IsJobFile reports whether path ends in .yaml, .yml, .json or .aurora, in any letter case. It is for finding the job
// files in a folder: [Load] takes any name.
func IsJobFile(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json", auroraExtension}, strings.ToLower(filepath.Ext(path)))
}

// Load returns the chosen jobs of the file at path, in the file's order. Each is valid. Jobs of different clusters may
// have the same key. If the file's contents are at fault, the error is a [*jobfile.Error]; see also
// [jobfile.ErrNoJobs].
func Load(ctx context.Context, path string, options Options) (jobs []kiruna.Job, warnings []jobfile.Problem, err error) {
	if strings.EqualFold(filepath.Ext(path), auroraExtension) {
		return aurorafile.Load(ctx, path, options.forAurora())
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	return jobfile.Options{
		Variables: options.Variables, Jobs: options.Jobs, Cluster: options.Cluster,
		OnVariable: options.OnVariable, OnAfter: options.OnAfter,
	}.Read(f, path)
}

func (o Options) forAurora() aurorafile.Options {
	bindings := map[string]string{}
	for name, value := range o.Variables {
		if o.OnVariable != nil {
			o.OnVariable(name)
		}
		// A template's name cannot have a hyphen outside an index, so such a variable is meant for other files.
		if !strings.Contains(name, "-") || strings.Contains(name, "[") {
			bindings[name] = value
		}
	}
	return aurorafile.Options{
		Jobs: o.Jobs, Cluster: o.Cluster, Bindings: bindings, Prelude: o.Prelude, OnRead: o.OnRead,
	}
}
