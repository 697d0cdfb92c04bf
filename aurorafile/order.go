package aurorafile

import (
	"bytes"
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
	for _, keys := range []python.KeyOrder{python.Rising, python.Falling, python.Rotated} {
		mattersAt := func(line python.Position) bool {
			other := run(python.Order{Keys: keys, Only: line})
			return len(other.errors) > 0 || !maps.EqualFunc(e.jobsByName(), other.jobsByName(), sameButForOrder)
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

func (e *evaluation) jobsByName() map[jobname.Name][]byte {
	jobs := map[jobname.Name][]byte{}
	for _, c := range e.chosen {
		jobs[c.name] = c.json
	}
	return jobs
}

func sameButForOrder(a, b []byte) bool {
	return bytes.Equal(a, b) || bytes.Equal(withoutOrder(a), withoutOrder(b))
}

// withoutOrder returns a job's JSON without what an order can change to no effect.
func withoutOrder(data []byte) []byte {
	// Processes of one name keep their order, which decides the one that runs.
	sorted := func(list []byte, keys ...string) []byte {
		items := unmarshal[[]members](list)
		slices.SortStableFunc(items, func(a, b members) int {
			return slices.CompareFunc(keys, keys, func(key, _ string) int { return bytes.Compare(a[key], b[key]) })
		})
		return marshal(items)
	}
	job := unmarshal[members](data)
	task := unmarshal[members](job["task"])
	delete(task, "name") // by default, that of the first process
	task["processes"], task["constraints"] = sorted(task["processes"], "name"), sorted(task["constraints"], "order")
	job["task"], job["metadata"] = marshal(task), sorted(job["metadata"], "key", "value")
	return marshal(job)
}
