package aurorafile

import (
	"fmt"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

const (
	maxIncludes     = 1000
	maxIncludeDepth = 32
	maxProblems     = 100
)

// evaluation is the run of a file, with what came of it.
type evaluation struct {
	path    string
	options Options
	files   *files
	machine *python.Machine
	globals starlark.StringDict
	// running holds the file that is running, after those that include it.
	running  []string
	includes int

	errors, warnings []jobfile.Problem
}

// jobs runs the file, and returns the chosen jobs. They are valid unless it has recorded an error.
func (e *evaluation) jobs() (jobs []kiruna.Job) {
	all, err := e.run()
	if err == nil {
		all, err = e.choose(all)
	}
	if err != nil {
		e.fail(err)
		return nil
	}
	for _, c := range all {
		if data, err := officialJSON(c.Object); err != nil {
			e.fail(c.fault("", err))
		} else {
			jobs = append(jobs, e.convert(c, data))
		}
		if e.machine.Stopped() != nil {
			return nil
		}
	}
	return jobs
}

func (e *evaluation) fail(err error) { e.errors = e.appendProblem(e.errors, err) }
func (e *evaluation) warn(err error) { e.warnings = e.appendProblem(e.warnings, err) }

func (e *evaluation) appendProblem(problems []jobfile.Problem, err error) []jobfile.Problem {
	if len(problems) == maxProblems {
		return problems
	}
	return append(problems, e.problemOf(err))
}

// run returns the file's jobs, with the caller's bindings.
func (e *evaluation) run() ([]candidate, error) {
	names, err := runSchema(e.machine)
	if err != nil {
		return nil, err
	}
	names["include"] = python.Function("include", e.include)
	e.globals = e.machine.Globals(names)
	for _, path := range e.files.named {
		if err := e.runFile(path); err != nil {
			return nil, err
		}
	}
	given, defined := e.globals["jobs"]
	if !defined {
		given = starlark.Tuple{}
	}
	list, ok := given.(starlark.Indexable)
	if !ok || given.Type() == "string" {
		return nil, fmt.Errorf("jobs must be a list, not %s", given.Type())
	} else if list.Len() == 0 {
		return nil, fmt.Errorf(`%w; it must put them in a list named "jobs"`, jobfile.ErrNoJobs)
	}
	jobs := make([]candidate, list.Len())
	for i := range jobs {
		if v := list.Index(i); !names["Job"].(python.Class).Has(v) {
			return nil, fmt.Errorf("jobs[%d] must be a Job, not %s", i, v.Type())
		}
		if jobs[i], err = e.candidate(list.Index(i).(*pystachio.Object)); err != nil {
			return nil, err
		}
	}
	return jobs, nil
}

func (e *evaluation) include(c python.Call) (starlark.Value, error) {
	var path string
	if err := c.Unpack("path", &path); err != nil {
		return nil, err
	}
	e.includes++
	if e.includes > maxIncludes {
		return nil, fmt.Errorf("there are more includes than the limit of %d", maxIncludes)
	}
	if len(e.running) > maxIncludeDepth {
		return nil, fmt.Errorf(
			"includes are nested deeper than the limit of %d; does %.200q include itself?", maxIncludeDepth, path)
	}
	return starlark.None, e.runFile(beside(e.running[len(e.running)-1], path))
}

func (e *evaluation) runFile(path string) error {
	source, err := e.files.source(path)
	if err != nil {
		return err
	}
	e.running = append(e.running, path)
	defer func() { e.running = e.running[:len(e.running)-1] }()
	return e.machine.Run(path, source, e.globals)
}
