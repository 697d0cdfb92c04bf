package main

import (
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
)

func TestPrintsTheHostsToReboot(t *testing.T) {
	srv := auroratest.Start(t)
	var out strings.Builder
	if err := run(&out, srv.URL, []string{"agent-01", "nope"}, drain.Options{}); err == nil || out.Len() > 0 {
		t.Errorf("with an unknown host: printed %q, and the error is %v", &out, err)
	}
	if err := run(&out, srv.URL, []string{"agent-01", "agent-02"}, drain.Options{}); err != nil || out.String() != "agent-01\nagent-02\n" {
		t.Errorf("printed %q, and the error is %v", &out, err)
	}
}
