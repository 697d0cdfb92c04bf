package aurorafile

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// checkOrder refuses jobs that depend on the order of a dict, where the official client's would come from Python 2's hash
// table. It finds them by running the file again in other orders.
func (e *evaluation) checkOrder() {
	lines := e.machine.Unordered()
	if len(lines) == 0 {
		return
	}
	jobs := e.withoutOrder()
	for _, keys := range []python.KeyOrder{python.Rising, python.Falling, python.Rotated} {
		mattersAt := func(line python.Position) bool {
			other := evaluate(e.machine.InOrder(python.Order{Keys: keys, Only: line}), e.path, e.options, e.files)
			return len(other.errors) > 0 || !maps.Equal(jobs, other.withoutOrder())
		}
		if mattersAt(python.Position{}) {
			e.fail(python.At(lines[max(slices.IndexFunc(lines, mattersAt), 0)], errOrder()))
			return
		}
	}
}

func errOrder() error {
	return python.Unsupported("a job that depends on the order of a dict, of keywords or of merged processes",
		"use sorted(), pass options one by one, or give a merged task and its processes names of their own")
}

// withoutOrder returns the JSON of the chosen jobs, without what an order can change to no effect.
func (e *evaluation) withoutOrder() map[task.JobName]string {
	jobs := map[task.JobName]string{}
	for _, c := range e.chosen {
		var job map[string]any
		decoder := json.NewDecoder(bytes.NewReader(c.json))
		decoder.UseNumber()
		_ = decoder.Decode(&job) // the job has been checked against the schema
		task, _ := job["task"].(map[string]any)
		delete(task, "name")              // by default, that of the first process
		sortBy(task["processes"], "name") // those of one name keep their order, which decides the one that runs
		sortBy(task["constraints"], "order")
		sortBy(job["metadata"], "value")
		sortBy(job["metadata"], "key")
		jobs[c.name] = string(marshal(job))
	}
	return jobs
}

// sortBy sorts a decoded list of objects by one member, and keeps the order of equal ones.
func sortBy(list any, key string) {
	items, _ := list.([]any)
	slices.SortStableFunc(items, func(a, b any) int {
		return bytes.Compare(marshal(a.(map[string]any)[key]), marshal(b.(map[string]any)[key]))
	})
}
