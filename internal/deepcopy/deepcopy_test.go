package deepcopy

import (
	"reflect"
	"testing"
)

func TestCopySharesNothing(t *testing.T) {
	type value struct {
		Items map[string][]*int
		None  []int
	}
	original := value{Items: map[string][]*int{"a": {new(1), nil}}}
	copied := Of(original)
	if !reflect.DeepEqual(copied, original) {
		t.Fatalf("the copy is %+v, want %+v", copied, original)
	}
	*copied.Items["a"][0], copied.Items["b"] = 2, nil
	if *original.Items["a"][0] != 1 || len(original.Items) != 1 {
		t.Errorf("changing the copy changed the original: %+v", original)
	}
}
