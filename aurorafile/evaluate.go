package aurorafile

import (
	"cmp"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

//go:embed schema.aurora
var schema string

const (
	maxIncludes     = 1000
	maxIncludeDepth = 32
	maxProblems     = 100
)

// evaluation is one run of a file, with what came of it.
type evaluation struct {
	path    string
	options Options
	files   *files
	machine *python.Machine
	globals starlark.StringDict
	// running holds the file that is running, after those that include it.
	running  []string
	includes int

	chosen           []candidate
	errors, warnings []jobfile.Problem
}

// evaluate runs the file, and fills in the chosen jobs.
func evaluate(machine *python.Machine, path string, options Options, files *files) *evaluation {
	e := &evaluation{path: path, options: options, files: files, machine: machine}
	all, err := e.run()
	if err == nil {
		all, err = e.choose(all)
	}
	if err != nil {
		e.fail(err)
		return e
	}
	for _, c := range all {
		const readCost = 32 // for each byte of JSON that is turned into a Job
		c.json, err = officialJSON(c.Object)
		if err = cmp.Or(err, e.machine.Spend(len(c.json)*readCost)); err == nil {
			e.chosen = append(e.chosen, c)
		} else if e.fail(inJob(c, err)); e.machine.Stopped() != nil {
			e.chosen = nil
			break
		}
	}
	return e
}

func (e *evaluation) fail(err error) { e.errors = e.appendProblem(e.errors, err) }
func (e *evaluation) warn(err error) { e.warnings = e.appendProblem(e.warnings, err) }

func (e *evaluation) appendProblem(problems []jobfile.Problem, err error) []jobfile.Problem {
	if len(problems) == maxProblems {
		return problems
	}
	return append(problems, problemOf(e.path, err))
}

// run returns the file's jobs, with the caller's bindings.
func (e *evaluation) run() ([]candidate, error) {
	names, err := e.predefined()
	if err != nil {
		return nil, err
	}
	e.globals = e.machine.Globals(names)
	for _, path := range slices.DeleteFunc([]string{e.options.Prelude, e.path}, func(path string) bool { return path == "" }) {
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

// predefined runs the schema. It has globals of its own, so that a file which reuses a name does not break its functions.
func (e *evaluation) predefined() (starlark.StringDict, error) {
	names := pystachio.Names(e.machine)
	names["_namespace"] = python.Function("_namespace", func(c python.Call) (starlark.Value, error) {
		members := starlark.StringDict{}
		for _, keyword := range c.Keywords {
			members[string(keyword[0].(starlark.String))] = keyword[1]
		}
		return python.Namespace(string(c.Args[0].(starlark.String)), members), nil
	})
	names["_identity"] = python.Function("_identity", func(c python.Call) (starlark.Value, error) {
		var object *pystachio.Object
		if err := c.Unpack("object", &object); err != nil {
			return nil, err
		}
		identity, err := object.Identity()
		return starlark.String(identity), err
	})
	globals := e.machine.Globals(names)
	if err := e.machine.Run(python.Library, schema, globals); err != nil {
		return nil, err
	}
	public := starlark.StringDict{"include": python.Function("include", e.include)}
	for name, v := range globals {
		if !strings.HasPrefix(name, "_") {
			public[name] = v
		}
	}
	return public, nil
}

func (e *evaluation) include(c python.Call) (starlark.Value, error) {
	var path string
	if err := c.Unpack("path", &path); err != nil {
		return nil, err
	}
	if e.includes++; e.includes > maxIncludes {
		return nil, fmt.Errorf("there are more includes than the limit of %d", maxIncludes)
	}
	if len(e.running) > maxIncludeDepth {
		return nil, fmt.Errorf("includes are nested deeper than the limit of %d; does %.200q include itself?", maxIncludeDepth, path)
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
