package task

import "testing"

func TestFormatInstances(t *testing.T) {
	if got := FormatInstances([]int32{5, 1, 0, 2, 1, 7, 8}); got != "0-2,5,7-8" {
		t.Errorf("got %q", got)
	}
}
