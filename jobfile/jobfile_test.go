package jobfile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	textunicode "golang.org/x/text/encoding/unicode"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// common is the first six lines of a job in our format or australis's, and native the seven of a whole job in ours.
const (
	common = "role: r\nenvironment: prod\nname: n\ncpu: 1\nram: 64\ndisk: 64\n"
	native = common + "processes: [{name: p, command: run}]\n"
)

func read(t *testing.T, text string) ([]kiruna.Job, []jobfile.Problem) {
	t.Helper()
	jobs, warnings, err := jobfile.Read(strings.NewReader(text), "f")
	if err != nil {
		t.Fatal(err)
	}
	return jobs, warnings
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// wantProblems checks that there is one problem for each prefix.
func wantProblems(t *testing.T, got []jobfile.Problem, prefixes ...string) {
	t.Helper()
	if len(got) != len(prefixes) {
		t.Fatalf("got %q, want %q", got, prefixes)
	}
	for i, p := range got {
		if !strings.HasPrefix(p.String(), prefixes[i]) {
			t.Errorf("got %q, want it to start with %q", p, prefixes[i])
		}
	}
}

func wantErrors(t *testing.T, text string, prefixes ...string) {
	t.Helper()
	jobs, _, err := jobfile.Read(strings.NewReader(text), "f")
	fileErr, ok := errors.AsType[*jobfile.Error](err)
	if !ok || jobs != nil {
		t.Fatalf("got %d jobs and error %v, want no jobs and an *Error", len(jobs), err)
	}
	wantProblems(t, fileErr.Problems, prefixes...)
}

// refusals maps a name to a file and the start of its one error.
type refusals map[string][2]string

func (r refusals) run(t *testing.T) {
	t.Helper()
	for name, c := range r {
		t.Run(name, func(t *testing.T) { wantErrors(t, c[0], c[1]) })
	}
}

func samples(tb testing.TB) map[string]string {
	tb.Helper()
	texts := map[string]string{}
	for _, pattern := range []string{"../examples/jobs/*", "testdata/*.*"} {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			tb.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				tb.Fatal(err)
			}
			texts[path] = string(data)
		}
	}
	return texts
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for path, text := range samples(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := jobfile.Load(path)
			if err != nil {
				t.Fatal(err)
			}
			utf16, _ := textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().String(text)
			for _, variant := range []string{
				"\ufeff" + text, utf16, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", " \n\n"),
				strings.TrimSpace(text), strings.ReplaceAll(text, "role", "Role"),
			} {
				got, _ := read(t, variant)
				equal(t, got, want)
			}
		})
	}
}

func TestLoadOfAMissingFile(t *testing.T) {
	if _, err := jobfile.Load(filepath.Join(t.TempDir(), "none")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want fs.ErrNotExist", err)
	}
}

func TestSeveralJobs(t *testing.T) {
	const job = "{role: r, environment: prod, name: %s, cpu: 1, ram: 1, disk: 1, docker: {image: i}}"
	a, b := fmt.Sprintf(job, "a"), fmt.Sprintf(job, "b")
	for _, text := range []string{
		"jobs: [" + a + ", " + b + "]",
		"- " + a + "\n- " + b,
		"---\n" + a + "\n---\n" + b + "\n---\n",
		"- &a " + a + "\n- {name: b, <<: [*a]}",
	} {
		if jobs, _ := read(t, text); len(jobs) != 2 || jobs[0].Name != "a" || jobs[1].Name != "b" {
			t.Errorf("%s: got %+v", text, jobs)
		}
	}
}

func TestSelect(t *testing.T) {
	jobs := []kiruna.Job{{Role: "r", Environment: "prod", Name: "a"}, {Role: "r", Environment: "test", Name: "a"}, {Role: "r", Environment: "prod", Name: "b"}}
	for names, want := range map[string][]kiruna.Job{"": jobs, "b r/test/a b": jobs[1:], "a": nil, "b c": nil} {
		got, err := jobfile.Select(jobs, strings.Fields(names)...)
		equal(t, got, want)
		equal(t, err != nil, want == nil)
	}
}

func TestBadFiles(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 60; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	textBomb := "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 40) + "]"
	refusals{
		"empty":            {"# nothing\n", "f: the file has no jobs"},
		"empty list":       {"jobs: []", "f: the file has no jobs"},
		"null job":         {"jobs: [null]", "f:1: jobs[0]: has no value"},
		"prose":            {"hello", "f:1: expected a job"},
		"misspelt jobs":    {"job: []", `f:1: unknown key "job"; did you mean "jobs"?`},
		"beside jobs":      {"jobs: []\nrole: r", `f:2: unknown key "role"`},
		"same job twice":   {native + "---\n" + native, "f:9: job r/prod/n is already defined on line 1"},
		"same key twice":   {native + "cpu: 2", `f:8: key "cpu" is already given on line 4`},
		"in another case":  {native + "CPU: 2", `f:8: "cpu" and "CPU" are the same key`},
		"JSON key twice":   {"{\"jobs\": [],\n\n\"jobs\": []}", `f:3: key "jobs" is already given on line 1`},
		"broken JSON":      {"{\"role\": \"r\"\n\"name\": \"n\"}", "f:2: not valid JSON"},
		"tab":              {native + "update:\n\tqueue: 1", "f:9: not valid YAML"},
		"tag":              {native + "contact: !me x", `f:8: YAML reads "!me" as a tag`},
		"Latin-1":          {native + "contact: \xe9", "f:8: the file is not UTF-8"},
		"too large":        {native + strings.Repeat(" ", 8<<20), "f: the file is larger than the limit of 8 MiB"},
		"huge job":         {`{"processes": [` + strings.Repeat("{},", 250_000) + "{}]}", "f:1: the job has more than the limit of 250000"},
		"alias bomb":       {bomb, "f: the file holds too much"},
		"text bomb":        {textBomb, "f: the file holds too much"},
		"alias cycle":      {"a: &a [*a]", "f:1: values or aliases are nested"},
		"merge of a text":  {native + "<<: x", "f:8: << can merge only mappings"},
		"control in a key": {native + `"\e[2J": 1`, `f:8: unknown key "\x1b[2J"`},
	}.run(t)
}

func TestProblemsAreCapped(t *testing.T) {
	_, _, err := jobfile.Read(strings.NewReader(strings.Repeat("- x\n", 1000)), "f")
	if fileErr, ok := errors.AsType[*jobfile.Error](err); !ok || len(fileErr.Problems) != 100 {
		t.Errorf("got %.200v, want 100 problems", err)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range samples(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		jobs, problems, err := jobfile.Read(strings.NewReader(text), "f")
		if fileErr, ok := errors.AsType[*jobfile.Error](err); ok {
			problems = append(problems, fileErr.Problems...)
		} else if err != nil || len(jobs) == 0 {
			t.Fatalf("got %d jobs and error %v", len(jobs), err)
		}
		for _, p := range problems {
			if strings.ContainsFunc(p.String(), unicode.IsControl) {
				t.Errorf("%q is not safe to print", p)
			}
		}
		for _, job := range jobs {
			if _, err := job.UpdateRequest(); err != nil {
				t.Errorf("a job that was read does not compile: %v", err)
			}
		}
	})
}
