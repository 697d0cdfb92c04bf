package main

import (
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/auroratest"
)

const rollout = `www-data/devel/kiruna-rollout: 7 instances of v1 running
batch 1/3: 1 of 7 instances updated
batch 2/3: 3 of 7 instances updated
batch 3/3: 7 of 7 instances updated
v2 is out: ROLLED_FORWARD
`

func checkRun(t *testing.T, want string) {
	t.Helper()
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil || out.String() != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
	}
}

func TestOnTheEmbeddedFake(t *testing.T) {
	t.Setenv("AURORA_URL", "")
	t.Setenv("AURORA_USER", "")
	checkRun(t, "using the embedded fake scheduler; set AURORA_URL to use a real one\n"+rollout)
}

func TestOnAGivenScheduler(t *testing.T) {
	t.Setenv("AURORA_URL", auroratest.Start(t, auroratest.WithLogin("ada", "secret")).URL)
	t.Setenv("AURORA_USER", "ada")
	t.Setenv("AURORA_PASSWORD", "secret")
	checkRun(t, rollout)
}
