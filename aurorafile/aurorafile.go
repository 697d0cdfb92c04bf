// Package aurorafile reads jobs from the .aurora files of the official Aurora client, without Python.
//
// Such a file is a Python 2 program. This package runs the part of the language that job files use, and refuses the
// rest by name: it never gives a construct another meaning than Python 2's. A file can read the environment, and files
// under the working directory or its own. It can do nothing else, and the work that it may do is limited. The language
// and the limits are in docs/reference/aurora-files.md.
//
// Package jobfile reads the formats that run no code.
package aurorafile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// Options says how to read a file. The zero value reads all its jobs.
type Options struct {
	// Jobs chooses jobs, each by its name, role/environment/name or cluster/role/environment/name. Each must match
	// exactly one. Only the chosen jobs need be valid. Empty means all.
	Jobs []string
	// Cluster, unless empty, leaves out the jobs of other clusters, with a warning. That may leave none.
	// To choose such a job in Jobs is an error.
	Cluster string
	// Bindings gives values to references, such as "profile.version" for {{profile.version}}, as the official client's
	// --bind does. They beat what the file binds on a job, but not fields, nor what it binds on a task or a process.
	Bindings map[string]string
	// Prelude is the path of a file to run first, which defines a site's own names.
	Prelude string
	// OnRead, unless nil, is called with the path of each file that is included or opened, even if the load then fails.
	OnRead func(path string)
}

// Load runs the file at path, and returns the chosen jobs in the file's order. Each is valid, and has a Cluster.
// Jobs of different clusters may have the same key. The warnings are about what in those jobs has no effect.
// If the file's contents or the choice of jobs are at fault, the error is a [*jobfile.Error].
func Load(ctx context.Context, path string, options Options) (jobs []kiruna.Job, warnings []jobfile.Problem, err error) {
	named := []string{path}
	if options.Prelude != "" {
		named = []string{options.Prelude, path}
	}
	files, err := newFiles(options.OnRead, named...)
	if err != nil {
		return nil, nil, fmt.Errorf("read jobs: %w", err)
	}
	e := &evaluation{path: path, options: options, files: files, machine: python.New(ctx, files.data)}
	jobs = e.jobs()
	switch {
	case ctx.Err() != nil:
		return nil, nil, fmt.Errorf("read jobs from %s: %w", path, ctx.Err())
	case len(e.errors) > 0:
		return nil, e.warnings, &jobfile.Error{Problems: e.errors}
	default:
		return jobs, e.warnings, nil
	}
}

// problemOf describes err, as a problem with the whole file unless it has a line of its own.
func (e *evaluation) problemOf(err error) jobfile.Problem {
	p := jobfile.Problem{File: e.path}
	if inField, ok := errors.AsType[*pystachio.FieldError](err); ok {
		p.Field = text.Escape(inField.Field)
	}
	if placed, ok := errors.AsType[*python.Error](err); ok {
		p.File, p.Line, err = placed.File, placed.Line, placed.Err
	}
	message := err.Error()
	for _, secret := range taskconfig.SecretValues(e.options.Bindings) {
		message = hide(message, secret)
	}
	p.File, p.Message = text.Escape(p.File), text.Escape(fmt.Sprintf("%.1000s", message))
	return p
}

// repeatedText matches where a message may repeat a binding: in quotes, and in the name of the job at its end.
var repeatedText = regexp.MustCompile(`"(?:[^"\\]|\\.)+"|(?s)\(job .*\)$`)

// hide removes each text that has a piece of the secret, since a message may repeat only a part of a value.
func hide(message, secret string) string {
	const shortestPiece = 6
	n := min(len(secret), shortestPiece)
	return repeatedText.ReplaceAllStringFunc(message, func(repeated string) string {
		plain, _ := strconv.Unquote(repeated)
		plain = cmp.Or(plain, repeated)
		for i := range len(plain) - n + 1 {
			if strings.Contains(secret, plain[i:i+n]) {
				return "(not shown)"
			}
		}
		return repeated
	})
}
