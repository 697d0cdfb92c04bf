package apply

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

// LoadOptions say how to read job files.
type LoadOptions struct {
	// Variables, OnVariable and Prelude are as in [jobload.Options].
	Variables  map[string]string
	OnVariable func(name string)
	Prelude    string
	// Ignore lists files that are not job files, such as those of variables. The prelude need not be listed.
	Ignore []string
	// SkipFragments makes it only a warning if a folder is empty, or if a .aurora file that another includes cannot be
	// read on its own. Do not prune with it, since either may stand for jobs.
	SkipFragments bool
}

// Load returns the jobs in files and folders: in the order of the paths, and within a folder by name.
//
// A folder is searched to any depth, through links, for the files that [jobload.IsJobFile] accepts. Names that start
// with a dot are left out. Each file found must be a job file, or be read by a .aurora file.
//
// If any file is at fault, two have the same job, or a job comes after an unknown one or in a cycle, there are no jobs
// and the error is a [*jobfile.Error].
func Load(ctx context.Context, paths []string, opts LoadOptions) (
	jobs []kiruna.Job, warnings []jobfile.Problem, err error,
) {
	l := &loader{opts: opts, seen: map[string]bool{}, included: map[string]bool{}, positions: map[aurora.JobKey][]int{}}
	for _, path := range append([]string{opts.Prelude}, opts.Ignore...) {
		if path != "" {
			l.seen[realPath(path)] = true
		}
	}
	for _, path := range paths {
		before := l.matches
		if err := l.find(path, true); err != nil {
			l.fail(path, err)
		} else if l.matches == before {
			l.fail(path, errors.New("the folder has no job files"))
		}
	}
	read := jobload.Options{Variables: opts.Variables, OnVariable: opts.OnVariable, Prelude: opts.Prelude}
	read.OnRead = func(path string) { l.included[realPath(path)] = true }
	for _, f := range l.files {
		read.OnAfter = func(job kiruna.Job, lines []int) { f.afterLines[keyOf(job)] = lines }
		f.jobs, f.warnings, f.err = jobload.Load(ctx, f.path, read)
		if ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
	}
	for _, f := range l.files { // only now is it known which are included
		l.add(f)
	}
	if len(l.problems) == 0 { // or the jobs of a faulty file would be unknown too
		l.checkOrder()
	}
	switch {
	case len(l.problems) > 0:
		return nil, l.warnings, &jobfile.Error{Problems: l.problems}
	case len(l.jobs) == 0:
		return nil, l.warnings, jobfile.ErrNoJobs
	}
	return l.jobs, l.warnings, nil
}

// loader is one call of Load.
type loader struct {
	opts     LoadOptions
	seen     map[string]bool // files and folders, by realPath
	included map[string]bool // files that a .aurora file has read, likewise
	matches  int             // files found, and files and folders found again
	files    []*file

	jobs               []kiruna.Job
	sources            []*file                 // of each job
	positions          map[aurora.JobKey][]int // among the jobs
	warnings, problems []jobfile.Problem
}

type file struct {
	path, real string
	jobs       []kiruna.Job
	warnings   []jobfile.Problem
	afterLines map[Key][]int // the line of each name in a job's After
	err        error
}

// realPath returns one name for all the paths to a file.
func realPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// find adds the job files at a path. One that the caller has named is taken whatever its extension. A broken link is an
// error, since it may have led to jobs.
func (l *loader) find(path string, named bool) error {
	info, err := os.Stat(path)
	if err != nil || !named && !info.IsDir() && (!info.Mode().IsRegular() || !jobload.IsJobFile(path)) {
		return err
	}
	real := realPath(path)
	if l.seen[real] {
		l.matches++
		return nil
	}
	l.seen[real] = true
	if !info.IsDir() {
		l.matches++
		l.files = append(l.files, &file{path: path, real: real, afterLines: map[Key][]int{}})
		return nil
	}
	entries, err := os.ReadDir(path)
	if err == nil && !named && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != ".git" }) {
		l.doubt(path, "the folder is empty, as a submodule is that was not checked out: fill it, or remove it")
	}
	for _, entry := range entries {
		if child := filepath.Join(path, entry.Name()); !strings.HasPrefix(entry.Name(), ".") {
			if err := l.find(child, false); err != nil {
				l.fail(child, err)
			}
		}
	}
	return err
}

// doubt reports something that may stand for jobs, which a prune would then remove.
func (l *loader) doubt(path, message string) {
	if l.opts.SkipFragments {
		l.warnings = append(l.warnings, jobfile.Problem{File: path, Message: message})
	} else {
		l.fail(path, errors.New(message))
	}
}

func (l *loader) fail(path string, err error) {
	if bad, ok := errors.AsType[*jobfile.Error](err); ok {
		l.problems = append(l.problems, bad.Problems...)
		return
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == path {
		err = pathErr.Err
	}
	l.problems = append(l.problems, jobfile.Problem{File: path, Message: err.Error()})
}

// add takes the jobs of a file, or its problems.
func (l *loader) add(f *file) {
	included := l.included[f.real]
	isAurora := strings.EqualFold(filepath.Ext(f.path), ".aurora")
	switch {
	case f.err == nil:
		l.warnings = append(l.warnings, f.warnings...)
	case included && (!isAurora || errors.Is(f.err, jobfile.ErrNoJobs)):
		return // data or definitions
	case included && l.opts.SkipFragments:
		l.doubt(f.path, "skipped: another file includes it, and it cannot be read on its own")
	default:
		l.fail(f.path, f.err)
	}
	for _, job := range f.jobs {
		others := l.positions[job.Key()]
		i := slices.IndexFunc(others, func(other int) bool { return joborder.MayBeSame(l.jobs[other].Cluster, job.Cluster) })
		if i < 0 {
			l.positions[job.Key()] = append(others, len(l.jobs))
			l.jobs = append(l.jobs, job)
			l.sources = append(l.sources, f)
			continue
		}
		source := l.sources[others[i]]
		cameWithInclude := (included || l.included[source.real]) && reflect.DeepEqual(job, l.jobs[others[i]])
		if !cameWithInclude {
			l.fail(f.path, fmt.Errorf("job %s is also in %s", keyOf(job), source.path))
		}
	}
}

// checkOrder reports each unknown name and any cycle, at the line of the name.
func (l *loader) checkOrder() {
	o := joborder.New(l.jobs)
	faults := o.Unknown
	if _, cycle := o.Sorted(); cycle != nil {
		faults = append(faults, *cycle)
	}
	for _, fault := range faults {
		f := l.sources[fault.Job]
		field := fmt.Sprintf("release.after[%d]", fault.Name)
		problem := jobfile.Problem{File: f.path, Field: field, Message: fault.Message}
		if lines := f.afterLines[keyOf(l.jobs[fault.Job])]; fault.Name < len(lines) {
			problem.Line = lines[fault.Name]
		}
		l.problems = append(l.problems, problem)
	}
}
