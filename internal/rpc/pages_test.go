package rpc

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Whole pages are tested through the client, in the root package.

func TestJavaDouble(t *testing.T) {
	for f, want := range map[float64]string{0: "0.0", -7: "-7.0", 0.125: "0.125", 9999999: "9999999.0", 1e7: "1.0E7", 1.5e10: "1.5E10"} {
		if got := javaDouble(f); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAttributes(t *testing.T) {
	for cell, want := range map[string]map[string][]string{
		"":                     {},
		"a=[]":                 {"a": nil},
		"a=[x=1,y], b/c=[[z]]": {"a": {"x=1", "y"}, "b/c": {"[z]"}},
	} {
		if diff := cmp.Diff(want, attributes(cell)); diff != "" {
			t.Errorf("%q (-want +got):\n%s", cell, diff)
		}
	}
}
