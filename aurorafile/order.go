package aurorafile

import (
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/internal/jobname"
)

// checkOrder refuses jobs that depend on the order of a dict, where the official client's would come from Python 2's hash
// table. It finds them by running the file again in other orders.
func (e *evaluation) checkOrder(run func(python.Order) *evaluation) {
	lines := e.machine.Unordered()
	if len(lines) == 0 {
		return
	}
	jobs := e.withoutOrder()
	for _, direction := range []int{1, -1} {
		mattersAt := func(line python.Position) bool {
			other := run(python.Order{Direction: direction, Only: line})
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
		"use sorted(), pass options one by one, or name the merged task")
}

// withoutOrder returns the JSON of the chosen jobs by key, without what an order can change to no effect.
func (e *evaluation) withoutOrder() map[jobname.Name]string {
	sorted := func(list []byte) []byte {
		var items []string
		for _, item := range unmarshal[[]members](list) {
			items = append(items, string(marshal(item)))
		}
		slices.Sort(items)
		return marshal(items)
	}
	jobs := map[jobname.Name]string{}
	for _, c := range e.chosen {
		job := unmarshal[members](c.json)
		task := unmarshal[members](job["task"])
		delete(task, "name") // by default, that of the first process
		task["processes"], task["constraints"] = sorted(task["processes"]), sorted(task["constraints"])
		job["task"], job["metadata"] = marshal(task), sorted(job["metadata"])
		jobs[c.name] = string(marshal(job))
	}
	return jobs
}
