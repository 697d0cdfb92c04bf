package rig

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// T is a test or a benchmark, with checks that end it if they fail.
type T struct{ testing.TB }

// OK checks that there is no error.
func OK(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// OK is [OK] for this test.
func (t T) OK(err error) {
	t.Helper()
	OK(t, err)
}

// Equal checks that two values are the same. An empty list or map equals a nil one.
func (t T) Equal(what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// Fails checks that err is an error, that it matches want unless that is nil, and that it says each of the phrases.
func (t T) Fails(err, want error, phrases ...string) {
	t.Helper()
	if err == nil || want != nil && !errors.Is(err, want) {
		t.Fatalf("got error %v, want one that matches %v and says %q", err, want, phrases)
	}
	t.Says(err.Error(), phrases...)
}

// Says checks that a text has each of the phrases.
func (t T) Says(text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q does not say %q", text, phrase)
		}
	}
}

// Within returns a context that ends after d, or with the test.
func (t T) Within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// Must is for calls that set a scene, and cannot fail.
func Must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// Long skips a test under -short.
func Long(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("too long for -short")
	}
}

// Seeds returns how many seeds a property test runs: n, or a tenth of that under -short or the race detector.
func Seeds(n int) int {
	if testing.Short() || raceDetector {
		return max(n/10, min(n, 2))
	}
	return n
}
