package task

import (
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// MaxIDs is the most instances that RangeIDs lists. A scheduler allows a job 4,000 unless its operator says otherwise.
const MaxIDs = 1 << 17

// RangeIDs lists the instances in the ranges. It refuses to list more than MaxIDs.
func RangeIDs(ranges []*aurora.Range) ([]int32, error) {
	var ids []int32
	for _, r := range ranges {
		if r == nil {
			continue
		}
		first, last := int64(r.First), int64(r.Last)
		if int64(len(ids))+last-first >= MaxIDs {
			return nil, fmt.Errorf("instance ranges hold more than %d instances", MaxIDs)
		}
		for id := first; id <= last; id++ {
			ids = append(ids, int32(id))
		}
	}
	return ids, nil
}

// UpdateOrder lists the instances of an update as the scheduler takes them: added, then changed, then removed, each part
// ascending. initial holds the changed and removed ids, and desired the changed and added ones, in any order.
func UpdateOrder(initial, desired []int32) []int32 {
	initial, desired = sortedSet(initial), sortedSet(desired)
	var added, changed, removed []int32
	for _, id := range desired {
		if _, exists := slices.BinarySearch(initial, id); exists {
			changed = append(changed, id)
		} else {
			added = append(added, id)
		}
	}
	for _, id := range initial {
		if _, stays := slices.BinarySearch(desired, id); !stays {
			removed = append(removed, id)
		}
	}
	return slices.Concat(added, changed, removed)
}

func sortedSet(ids []int32) []int32 {
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

// BatchStrategy returns the batch sizes that the settings ask for, and whether the update pauses between batches. A queue
// has no sizes.
func BatchStrategy(s *aurora.JobUpdateSettings) (sizes []int32, autoPause bool) {
	switch {
	case s == nil:
	case s.UpdateStrategy == nil:
		if s.WaitForBatchCompletion {
			return []int32{s.UpdateGroupSize}, false
		}
	case s.UpdateStrategy.BatchStrategy != nil:
		b := s.UpdateStrategy.BatchStrategy
		return []int32{b.GroupSize}, b.AutopauseAfterBatch
	case s.UpdateStrategy.VarBatchStrategy != nil:
		b := s.UpdateStrategy.VarBatchStrategy
		return b.GroupSizes, b.AutopauseAfterBatch
	}
	return nil, false
}

// CutBatches cuts ids into batches of the given sizes, repeating the last size until the ids run out. The batches share
// memory with ids. There are none without sizes, or with a size below 1, which the scheduler refuses.
func CutBatches(ids, sizes []int32) [][]int32 {
	if len(sizes) == 0 || slices.Min(sizes) < 1 {
		return nil
	}
	var batches [][]int32
	for len(ids) > 0 {
		size := sizes[min(len(batches), len(sizes)-1)]
		n := min(int(size), len(ids))
		batches = append(batches, ids[:n:n])
		ids = ids[n:]
	}
	return batches
}

// LimitBatches returns sizes that the scheduler accepts, and that cut the same batches. The scheduler adds the sizes in 32 bits,
// and refuses a sum that is not positive. Other sizes stay as they are, since a deploy's fingerprint covers them.
func LimitBatches(sizes []int32) []int32 {
	var sum int32
	for _, size := range sizes {
		sum += size
	}
	if sum > 0 {
		return sizes
	}
	var limited []int32
	for i, total := 0, int32(0); i < len(sizes) && total < MaxIDs; i++ {
		limited = append(limited, min(sizes[i], MaxIDs))
		total += limited[i]
	}
	return limited
}

// QueueSize returns how many instances the settings keep in progress, or zero if they ask for batches.
func QueueSize(s *aurora.JobUpdateSettings) int32 {
	switch {
	case s.UpdateStrategy == nil && !s.WaitForBatchCompletion:
		return s.UpdateGroupSize
	case s.UpdateStrategy != nil && s.UpdateStrategy.QueueStrategy != nil:
		return s.UpdateStrategy.QueueStrategy.GroupSize
	}
	return 0
}
