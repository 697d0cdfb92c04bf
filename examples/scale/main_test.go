package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kiruna-sdk/kiruna/auroratest"
)

func TestTheServiceFollowsTheLoad(t *testing.T) {
	const want = `load  80: 1 of 1 running, want 1
load 450: 1 of 1 running, want 5
load 820: 5 of 5 running, want 9
load 790: 9 of 9 running, want 8
load 260: 8 of 8 running, want 3
load   0: 3 of 3 running, want 1
`
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		if err := run(auroratest.Start(t, auroratest.WithInMemory()), &out); err != nil || out.String() != want {
			t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
		}
	})
}
