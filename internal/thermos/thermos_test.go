package thermos

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPayloadsDecodeAndEncodeToTheSameBytes(t *testing.T) {
	paths, _ := filepath.Glob("../../testdata/jobs/*.thermos.json")
	if len(paths) == 0 {
		t.Fatal("found no payloads")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var job Job
		if err := json.Unmarshal(data, &job); err != nil {
			t.Fatal(err)
		}
		if got, err := job.Encode(); err != nil || got != strings.TrimSpace(string(data)) {
			t.Errorf("%s: got %s, %v", path, got, err)
		}
	}
}

func TestPortsFollowAliases(t *testing.T) {
	job := Job{
		Task:        Task{Processes: []Process{{Cmdline: "{{thermos.ports[www]}} {{thermos.ports[fixed]}} {{thermos.ports[loop]}}"}}},
		HealthCheck: &HealthCheck{Checker: Checker{Shell: &ShellChecker{Command: "nc {{thermos.ports[rpc]}}"}}},
		Announce:    &Announce{PrimaryPort: "main", Portmap: map[string]string{"www": "web", "web": "http", "fixed": "80", "loop": "loop"}},
	}
	got := slices.Compact(slices.Sorted(slices.Values(job.Ports())))
	if want := []string{"http", "main", "rpc"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyCommandsMayNamePorts(t *testing.T) {
	const s = "{{role}} {{thermos.ports[a]}} {{.Id}}"
	for isCommand, want := range map[bool][]string{true: {"{{.Id}}"}, false: {"{{thermos.ports[a]}}", "{{.Id}}"}} {
		if got := UnknownPlaceholders(s, isCommand); !slices.Equal(got, want) {
			t.Errorf("in a command: %v: got %q, want %q", isCommand, got, want)
		}
	}
}

func TestBlockedProcess(t *testing.T) {
	for want, orders := range map[string][][]string{"": {{"a", "b", "d"}, {"a", "c", "d"}}, "b": {{"a", "b", "c"}, {"c", "b"}}} {
		if got, found := BlockedProcess(orders); got != want || found != (want != "") {
			t.Errorf("%q: got %q, want %q", orders, got, want)
		}
	}
}
