package aurorafile

import (
	_ "embed"
	"maps"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

var (
	//go:embed schema/task.aurora
	taskSchema string
	//go:embed schema/helpers.aurora
	helpersSchema string
	//go:embed schema/job.aurora
	jobSchema string
)

// runSchema returns the names that every file starts with, and adds the modules from which a file can import them
// again. The schema has globals of its own, so that a file which reuses a name does not break its functions.
func runSchema(m *python.Machine) (starlark.StringDict, error) {
	types := pystachio.Names(m)
	globals := m.Globals(types)
	globals["_distinct"] = python.Function("_distinct", func(c python.Call) (starlark.Value, error) {
		return pystachio.Distinct(m, c.Args[0])
	})
	var parts []starlark.StringDict
	for _, source := range []string{taskSchema, helpersSchema, jobSchema} {
		before := maps.Clone(globals)
		if err := m.Run(python.Library, source, globals); err != nil {
			return nil, err
		}
		added := maps.Clone(globals)
		maps.DeleteFunc(added, func(name string, _ starlark.Value) bool { return before.Has(name) || name[0] == '_' })
		parts = append(parts, added)
	}
	task, helpers, job := parts[0], parts[1], parts[2]
	m.AddModule("pystachio", types)
	maps.Copy(task, types)
	job["Choice"] = task["Choice"]
	delete(task, "Choice") // the one type that Thermos does not import
	m.AddModule("apache.thermos.config.schema_base", task)
	m.AddModule("apache.thermos.config.schema_helpers", helpers)
	maps.Copy(task, helpers)
	m.AddModule("apache.thermos.config.schema", task)
	maps.Copy(job, task)
	m.AddModule("apache.aurora.config.schema.base", job)
	return job, nil
}
