package task

import (
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestOrderAndCut(t *testing.T) {
	for name, tt := range map[string]struct {
		initial, desired, sizes []int32
		want                    [][]int32
	}{
		"added, changed, removed": {[]int32{6, 5, 4, 2, 0}, []int32{0, 2, 3, 4}, []int32{1, 2}, [][]int32{{3}, {0, 2}, {4, 5}, {6}}},
		"surplus sizes":           {nil, []int32{0, 1, 2}, []int32{1, 3, 5}, [][]int32{{0}, {1, 2}}},
		"repeated ids":            {[]int32{1, 1}, []int32{1, 0, 0}, []int32{5}, [][]int32{{0, 1}}},
		"queue":                   {nil, []int32{0, 1}, nil, nil},
		"size of zero":            {nil, []int32{0, 1}, []int32{1, 0}, nil},
		"no instances":            {nil, nil, []int32{1}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(tt.want, CutBatches(UpdateOrder(tt.initial, tt.desired), tt.sizes)); diff != "" {
				t.Errorf("batches (-want +got):\n%s", diff)
			}
		})
	}
}

func TestIDs(t *testing.T) {
	got, err := RangeIDs([]*aurora.Range{{First: 3, Last: 4}, nil, {First: 9, Last: 2}, {First: math.MaxInt32, Last: math.MaxInt32}})
	if want := []int32{3, 4, math.MaxInt32}; err != nil || !cmp.Equal(got, want) {
		t.Errorf("IDs = %v, %v; want %v", got, err, want)
	}
	if got, err := RangeIDs([]*aurora.Range{{Last: MaxIDs - 1}}); err != nil || len(got) != MaxIDs {
		t.Errorf("at the limit: %d ids, %v", len(got), err)
	}
	if _, err := RangeIDs([]*aurora.Range{{Last: MaxIDs - 1}, {First: -1, Last: -1}}); err == nil {
		t.Error("one id past the limit was listed")
	}
}

func TestStrategyWithoutUnion(t *testing.T) {
	if sizes, _ := BatchStrategy(&aurora.JobUpdateSettings{UpdateGroupSize: 3}); sizes != nil {
		t.Errorf("a queue has sizes %v", sizes)
	}
	sizes, autoPause := BatchStrategy(&aurora.JobUpdateSettings{UpdateGroupSize: 3, WaitForBatchCompletion: true})
	if !cmp.Equal(sizes, []int32{3}) || autoPause {
		t.Errorf("Strategy = %v, %v; want [3], false", sizes, autoPause)
	}
}

func TestLimit(t *testing.T) {
	const most = 1<<31 - 1
	for _, tt := range [][2][]int32{
		{{1, 2}, {1, 2}},
		{{1, most - 1}, {1, most - 1}},
		{{1, most}, {1, MaxIDs}},
		{{most, 5}, {MaxIDs}},
	} {
		if got := LimitBatches(tt[0]); !slices.Equal(got, tt[1]) {
			t.Errorf("LimitBatches(%v) = %v, want %v", tt[0], got, tt[1])
		}
	}
}
