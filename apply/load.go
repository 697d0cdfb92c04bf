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
	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

// LoadOptions say how to read job files.
type LoadOptions struct {
	// Variables and Prelude are as in [jobload.Options]. A ${var.NAME} with no value is always an error.
	Variables map[string]string
	Prelude   string
	// Ignore lists files that are not job files, such as those of variables. The prelude need not be listed.
	Ignore []string
	// SkipFragments makes it only a warning if a .aurora file that another includes cannot be read on its own.
	// Do not prune with it, since that file may have jobs.
	SkipFragments bool
}

// Load returns the jobs in files and folders: in the order of the paths, and within a folder by name.
//
// A folder is searched to any depth, through links, for the files that [jobload.IsJobFile] accepts. Names that start
// with a dot are left out. Each file found must be a job file, or be read by a .aurora file.
//
// If any file is at fault, or two have the same job, there are no jobs and the error is a [*jobfile.Error].
func Load(ctx context.Context, paths []string, opts LoadOptions) (jobs []kiruna.Job, warnings []jobfile.Problem, err error) {
	l := &loader{seen: map[string]bool{}, included: map[string]bool{}, owners: map[aurora.JobKey][]ownedJob{}}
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
	read := jobload.Options{Variables: opts.Variables, Prelude: opts.Prelude, Strict: true}
	read.OnRead = func(path string) { l.included[realPath(path)] = true }
	for _, f := range l.files {
		if f.jobs, f.warnings, f.err = jobload.Load(ctx, f.path, read); ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
	}
	for _, f := range l.files { // only now is it known which are included
		l.add(f, opts.SkipFragments)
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
	seen     map[string]bool // files and folders, by realPath
	included map[string]bool // files that a .aurora file has read, likewise
	matches  int             // files found, and files and folders found again
	files    []*file

	jobs               []kiruna.Job
	owners             map[aurora.JobKey][]ownedJob
	warnings, problems []jobfile.Problem
}

type file struct {
	path, real string
	jobs       []kiruna.Job
	warnings   []jobfile.Problem
	err        error
}

type ownedJob struct {
	job  kiruna.Job
	file *file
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
	if l.seen[real] = true; !info.IsDir() {
		l.matches++
		l.files = append(l.files, &file{path: path, real: real})
		return nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if child := filepath.Join(path, entry.Name()); !strings.HasPrefix(entry.Name(), ".") {
			if err := l.find(child, false); err != nil {
				l.fail(child, err)
			}
		}
	}
	return err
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
func (l *loader) add(f *file, skipFragments bool) {
	included, isAurora := l.included[f.real], strings.EqualFold(filepath.Ext(f.path), ".aurora")
	switch {
	case f.err == nil:
		l.warnings = append(l.warnings, f.warnings...)
	case included && (!isAurora || errors.Is(f.err, jobfile.ErrNoJobs)): // data or definitions
	case included && skipFragments:
		l.warnings = append(l.warnings, jobfile.Problem{File: f.path, Message: "skipped: another file includes it, and it cannot be read on its own"})
	default:
		l.fail(f.path, f.err)
	}
	for _, job := range f.jobs {
		owners := l.owners[job.Key()]
		i := slices.IndexFunc(owners, func(o ownedJob) bool { return sameJob(keyOf(o.job), keyOf(job)) })
		switch {
		case i < 0:
			l.jobs, l.owners[job.Key()] = append(l.jobs, job), append(owners, ownedJob{job, f})
		case (included || l.included[owners[i].file.real]) && reflect.DeepEqual(job, owners[i].job): // it came with the include
		default:
			l.fail(f.path, fmt.Errorf("job %s is also in %s", keyOf(job), owners[i].file.path))
		}
	}
}
