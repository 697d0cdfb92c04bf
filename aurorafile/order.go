package aurorafile

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

// checkOrder refuses jobs that depend on the order of a dict, where the official client's would come from Python 2's hash
// table. It finds them by running the file again in other orders.
func (e *evaluation) checkOrder(run func(python.Order) *evaluation) {
	lines := e.machine.Unordered()
	if len(lines) == 0 {
		return
	}
	for _, direction := range []int{1, -1} {
		mattersAt := func(line python.Position) bool {
			other := run(python.Order{Direction: direction, Only: line})
			return len(other.errors) > 0 || !reflect.DeepEqual(e.unordered, other.unordered)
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

// withoutOrder returns a copy of job, with the lists sorted whose order has no effect.
func withoutOrder(job kiruna.Job) kiruna.Job {
	job.Processes = slices.SortedFunc(slices.Values(job.Processes), func(a, b kiruna.Process) int { return cmp.Compare(a.Name, b.Name) })
	job.Order = slices.SortedFunc(slices.Values(job.Order), slices.Compare)
	job.Metadata = slices.SortedFunc(slices.Values(job.Metadata), func(a, b kiruna.KeyValue) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Value, b.Value))
	})
	return job
}
