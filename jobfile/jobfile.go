// Package jobfile reads jobs from files in any of these formats, which it tells apart by their keys:
//
//   - Kiruna's own YAML or JSON, whose keys are the field tags of [kiruna.Job];
//   - the job files and update files of australis;
//   - the JSON of the official Aurora client, as "aurora job inspect --write-json" prints it.
//
// It refuses what it would have to guess at, such as a repeated key, a misspelt key or a duration with no unit, and
// names the line. It also refuses a file of more than 8 MiB, or whose YAML aliases expand to more than 32 MiB, and a job
// of more than 250,000 keys and values.
package jobfile

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Load returns the jobs in the file at path, in the file's order. There is at least one, and each is valid.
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

// Read is like [Load] for any reader, and also returns warnings: of keys that have no effect, and [kiruna.Job.Warnings].
// The name stands for the file in messages.
func Read(r io.Reader, name string) (jobs []kiruna.Job, warnings []Problem, err error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, nil, fmt.Errorf("read jobs from %s: %w", name, err)
	}
	f := &file{name: name}
	jobs = f.readJobs(f.parse(data))
	if len(f.errors) > 0 {
		return nil, byLine(f.warnings), &Error{Problems: byLine(f.errors)}
	}
	return jobs, byLine(f.warnings), nil
}

// Select returns the jobs that have the given names or keys, in the order of jobs. With no names it returns them all.
// Each name must match exactly one job.
func Select(jobs []kiruna.Job, names ...string) ([]kiruna.Job, error) {
	keyOf := func(job kiruna.Job) string { return kiruna.FormatJobKey(job.Key()) }
	var keys, chosen []string
	matches := map[string][]string{}
	for _, job := range jobs {
		key := keyOf(job)
		keys, matches[key], matches[job.Name] = append(keys, key), []string{key}, append(matches[job.Name], key)
	}
	for _, name := range names {
		switch found := matches[name]; {
		case len(found) == 0:
			return nil, fmt.Errorf("the file has no job %q, only %s", name, text.List(keys, ", "))
		case len(found) > 1:
			return nil, fmt.Errorf("job %q could be any of %s", name, text.List(found, ", "))
		}
		chosen = append(chosen, matches[name][0])
	}
	return slices.DeleteFunc(slices.Clone(jobs), func(job kiruna.Job) bool { return len(names) > 0 && !slices.Contains(chosen, keyOf(job)) }), nil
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
	name     string
	isJSON   bool
	errors   []Problem
	warnings []Problem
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

// tooManyErrors reports that no more errors would be kept, so reading can stop.
func (f *file) tooManyErrors() bool { return len(f.errors) == maxProblems }

// byLine sorts problems, and drops the repeats that come from using one YAML anchor several times.
func byLine(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return slices.Compact(problems)
}
