package task

import (
	"slices"
	"strconv"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Instances returns the tasks' instances, ascending and each once.
func Instances(tasks []*aurora.ScheduledTask) []int32 {
	ids := make([]int32, len(tasks))
	for i, t := range tasks {
		ids[i] = t.AssignedTask.InstanceId
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Ranges joins instances, given in any order, into ascending ranges.
func Ranges(ids []int32) []*aurora.Range {
	var ranges []*aurora.Range
	for _, id := range slices.Sorted(slices.Values(ids)) {
		if n := len(ranges); n > 0 && ranges[n-1].Last >= id-1 {
			ranges[n-1].Last = id
		} else {
			ranges = append(ranges, &aurora.Range{First: id, Last: id})
		}
	}
	return ranges
}

// InRanges reports whether one of the ranges holds the instance.
func InRanges(ranges []*aurora.Range, id int32) bool {
	return slices.ContainsFunc(ranges, func(r *aurora.Range) bool { return r.First <= id && id <= r.Last })
}

// FormatInstances lists instances as ranges, as in "0-2,5".
func FormatInstances(ids []int32) string {
	var parts []string
	for _, r := range Ranges(ids) {
		part := strconv.Itoa(int(r.First))
		if r.Last > r.First {
			part += "-" + strconv.Itoa(int(r.Last))
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ",")
}

// NameInstances returns "instance 3" or "instances 0-2,5".
func NameInstances(ids []int32) string {
	if len(ids) == 1 {
		return "instance " + FormatInstances(ids)
	}
	return "instances " + FormatInstances(ids)
}

// Without returns the tasks that are not of the given instances.
func Without(tasks []*aurora.ScheduledTask, instances []int32) []*aurora.ScheduledTask {
	return slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool {
		return slices.Contains(instances, t.AssignedTask.InstanceId)
	})
}
