// Package jobfile reads jobs from files in any of these formats, which it tells apart by their keys:
//
//   - Kiruna's own YAML or JSON, whose keys are the field tags of [kiruna.Job];
//   - the job files and update files of australis;
//   - the JSON of the official Aurora client, as "aurora job inspect --write-json" prints it.
//
// Kiruna's own format has variables (see [Options]) and shared defaults. No file runs code: package jobload also reads
// .aurora files, which do.
//
// It refuses what it would have to guess at, such as a repeated key, a misspelt key or a duration with no unit, and
// names the line. It also refuses a file of more than 8 MiB, or whose YAML aliases expand to more than 32 MiB, and a
// job of more than 250,000 keys and values.
package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Load returns the jobs in the file at path, in the file's order. There is at least one, and each is valid.
// A job that lists several clusters is returned once for each, in the list's order.
// If the file's contents are at fault, the error is an [*Error]. Use [Read] to get warnings too.
func Load(path string) ([]kiruna.Job, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read jobs: %w", err)
	}
	defer f.Close()
	jobs, _, err := Read(f, path)
	return jobs, err
}

// Read is like [Load] for any reader, and also returns warnings: of keys that have no effect, and
// [kiruna.Job.Warnings]. The name stands for the file in messages.
func Read(r io.Reader, name string) (jobs []kiruna.Job, warnings []Problem, err error) {
	return Options{}.Read(r, name)
}

// Options says how to read a file. The zero value reads all its jobs, and has no variables.
type Options struct {
	// Variables gives the value of each ${var.NAME} in a job of Kiruna's format. A value is text, and never YAML.
	// A variable with no value is an error. The text "${var." itself is written "$${var.".
	Variables map[string]string
	// Jobs chooses among the jobs, as [Select] does. The others must be valid too. Empty means all.
	Jobs []string
	// Cluster, unless empty, leaves out the jobs that name only other clusters, with a warning. That may leave none.
	// To choose such a job in Jobs is an error.
	Cluster string
	// OnVariable, unless nil, is called at each use of a variable, in any of the file's jobs.
	OnVariable func(name string)
	// OnAfter, unless nil, is called for each valid job that has [kiruna.Release.After], with the line of each name.
	OnAfter func(job kiruna.Job, lines []int)
}

// Read is like the function [Read], with these options.
func (o Options) Read(r io.Reader, name string) (jobs []kiruna.Job, warnings []Problem, err error) {
	f := &file{name: name, options: o, secrets: taskconfig.SecretValues(o.Variables)}
	documents, err := f.read(r)
	if err != nil {
		return nil, nil, fmt.Errorf("read jobs from %s: %w", name, err)
	}
	jobs = f.readJobs(documents)
	if len(f.errors) > 0 {
		return nil, byLine(f.warnings), &Error{Problems: byLine(f.errors)}
	}
	jobs, err = choose(jobs, o.Jobs, o.Cluster)
	return jobs, byLine(f.warnings), err
}

// Error lists what is wrong with a file, in order of line. It stops at 100 problems.
type Error struct {
	Problems []Problem
}

// Error gives each problem on a line of its own.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// ErrNoJobs matches, by [errors.Is], the [*Error] of a file whose only fault is that it defines no job.
var ErrNoJobs = errors.New("the file has no jobs")

// Is reports whether target is [ErrNoJobs], and is what e says.
func (e *Error) Is(target error) bool {
	return target == ErrNoJobs && len(e.Problems) == 1 && strings.HasPrefix(e.Problems[0].Message, target.Error())
}

// Problem is an error or a warning about one place in a file.
type Problem struct {
	File string
	// Line counts from 1. It is 0 for a problem with the whole file.
	Line int
	// Field is the path of the key within its job, such as "processes[1].command", if the problem has one.
	Field string
	// Message is for people to read. What it repeats from the file is quoted, so it is safe to print.
	Message string
}

// String gives the problem as "file:line: field: message".
func (p Problem) String() string {
	place := p.File
	if p.Line > 0 {
		place += fmt.Sprintf(":%d", p.Line)
	}
	if p.Field != "" {
		place += ": " + p.Field
	}
	return place + ": " + p.Message
}

const maxProblems = 100

// file is the state of one reading.
type file struct {
	name    string
	options Options
	secrets []string
	isJSON  bool
	// expandedSize is what has been counted against maxExpandedSize.
	expandedSize int
	errors       []Problem
	warnings     []Problem
}

func (f *file) errorf(line int, field, format string, args ...any) {
	f.report(&f.errors, line, field, fmt.Sprintf(format, args...))
}

func (f *file) warnf(line int, field, format string, args ...any) {
	f.report(&f.warnings, line, field, fmt.Sprintf(format, args...))
}

func (f *file) report(problems *[]Problem, line int, field, message string) {
	if len(*problems) < maxProblems {
		*problems = append(*problems, Problem{File: f.name, Line: line, Field: field, Message: message})
	}
}

// tooManyErrors reports that reading can stop: no more errors would be kept, or the file is past its limit.
func (f *file) tooManyErrors() bool {
	return len(f.errors) == maxProblems || f.expandedSize > maxExpandedSize
}

// byLine sorts problems, and drops the repeats that come from using one YAML anchor several times.
func byLine(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return slices.Compact(problems)
}
