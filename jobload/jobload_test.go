package jobload_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiruna-sdk/kiruna/jobfile"
	"github.com/kiruna-sdk/kiruna/jobload"
)

func writeFiles(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOptionsMeanTheSameInEachFormat(t *testing.T) {
	writeFiles(t, map[string]string{
		"site.py": "ROLE = 'r'",
		"a.AURORA": `jobs = [Job(cluster=c, role=ROLE, environment='devel', name=n, task=SimpleTask('p', 'run {{v}}'))
  for c in ['west', 'east'] for n in ['a', 'b']]`,
		"a.conf": `defaults: {role: r, environment: devel, cpu: 1, ram: 1, disk: 1, processes: [{name: p, command: "run ${var.v}"}]}
jobs: [{cluster: west, name: a}, {cluster: east, name: a}, {cluster: east, name: b}]`,
	})
	for _, path := range []string{"a.AURORA", "a.conf"} {
		options := jobload.Options{Variables: map[string]string{"v": "1"}, Prelude: "site.py", Jobs: []string{"a"}, Cluster: "east"}
		jobs, _, err := jobload.Load(t.Context(), path, options)
		if err != nil || len(jobs) != 1 || jobs[0].Cluster != "east" || jobs[0].Name != "a" || jobs[0].Processes[0].Command != "run 1" {
			t.Errorf("%s: got %+v, %v", path, jobs, err)
		}
		options.Jobs, options.Cluster = nil, "north"
		if jobs, warnings, err := jobload.Load(t.Context(), path, options); err != nil || len(jobs) > 0 || len(warnings) < 3 {
			t.Errorf("%s in another cluster: got %+v, %v, %v", path, jobs, warnings, err)
		}
		_, _, err = jobload.Load(t.Context(), path, jobload.Options{Prelude: "site.py"})
		if _, ok := errors.AsType[*jobfile.Error](err); !ok {
			t.Errorf("%s with no variables: got %v", path, err)
		}
	}
}

func TestAFileWithoutJobsStillTellsWhatItRead(t *testing.T) {
	writeFiles(t, map[string]string{"a.aurora": "include('b.aurora')", "b.aurora": "x = open('c.json').read()", "c.json": "{}"})
	var read []string
	_, _, err := jobload.Load(t.Context(), "a.aurora", jobload.Options{OnRead: func(path string) { read = append(read, path) }})
	if !errors.Is(err, jobfile.ErrNoJobs) || !slices.Equal(read, []string{"b.aurora", "c.json"}) {
		t.Errorf("got %v, and read %q", err, read)
	}
}

func TestIsJobFile(t *testing.T) {
	for path, want := range map[string]bool{"a.yaml": true, "a.YML": true, "d/a.json": true, "a.aurora": true, "a.yaml~": false, "yaml": false} {
		if jobload.IsJobFile(path) != want {
			t.Errorf("IsJobFile(%q) is not %v", path, want)
		}
	}
}

// One set of variables serves a folder of files in both formats.
func TestANameThatOnlyYAMLCanUseDoesNotFailAnAuroraFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f.aurora")
	source := "jobs = [Job(cluster='c', role='r', environment='e', task=SimpleTask('p', '{{v}} {{m[a-b]}}'))]"
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	jobs, _, err := jobload.Load(t.Context(), path, jobload.Options{Variables: map[string]string{"v": "1", "m[a-b]": "2", "image-tag": "3"}})
	if err != nil || jobs[0].Processes[0].Command != "1 2" {
		t.Errorf("got %+v, %v", jobs, err)
	}
}
