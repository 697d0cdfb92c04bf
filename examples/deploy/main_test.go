package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestPlansAndDeploysBothVersions(t *testing.T) {
	var out strings.Builder
	err := run(&out)
	want := regexp.MustCompile(`(?s)5 to add, 0 to update.*ROLLED_FORWARD, batch 1/1, 5 of 5.*` +
		`2 to add, 5 to update.*"./till-1.4" -> "./till-1.5".*gate: batch 1 .*gate: batch 2 .*ROLLED_FORWARD, batch 3/3, 7 of 7`)
	if err != nil || !want.MatchString(out.String()) {
		t.Errorf("got %v and\n%s", err, &out)
	}
}
