package jobfile_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

type variables = map[string]string

func readWith(text string, options jobfile.Options) ([]kiruna.Job, []jobfile.Problem, error) {
	return options.Read(strings.NewReader(text), "f")
}

func problemsOf(t *testing.T, err error) []jobfile.Problem {
	t.Helper()
	fileErr, ok := errors.AsType[*jobfile.Error](err)
	if !ok {
		t.Fatalf("got error %v, want an *Error", err)
	}
	return fileErr.Problems
}

func running(command string) string {
	return common + "processes:\n- name: p\n  command: " + command + "\n"
}

func TestVariablesFillValuesOfEveryType(t *testing.T) {
	const text = `role: r
environment: ${var.env}
name: n
cpu: ${var.cpu}
ram: ${var.ram}
disk: ${var.n}GB
instances: ${var.n}
service: ${var.on}
links: {"${var.env}": "${var.a.b-c}"}
docker: {image: "till:${var.tag}"}
update:
  watch: ${var.n}m
`
	jobs, warnings, err := readWith(text, jobfile.Options{Variables: variables{
		"env": "prod", "cpu": "0.5", "ram": "1GiB", "n": "3", "on": "true", "tag": "1.10", "a.b-c": "",
	}})
	if err != nil || len(warnings) > 0 {
		t.Fatal(warnings, err)
	}
	equal(t, jobs, []kiruna.Job{{
		Role: "r", Environment: "prod", Name: "n", CPU: 0.5, RAM: 1024, Disk: 3072, Instances: 3, Service: true,
		Links: map[string]string{"prod": ""}, Docker: &kiruna.Docker{Image: "till:1.10"}, Update: kiruna.Update{Watch: 3 * time.Minute},
	}})
}

func TestAValueIsNeitherYAMLNorSearchedForVariables(t *testing.T) {
	for _, value := range []string{"null", "a\nservice: true", "[a, b]", "*x", `"'`, "${var.v}", "$${var.v}", "$1 # a"} {
		jobs, _, err := readWith(running("&c ${var.v}")+"contact: *c", jobfile.Options{Variables: variables{"v": value}})
		if err != nil {
			t.Fatal(err)
		}
		equal(t, []string{jobs[0].Processes[0].Command, jobs[0].Contact}, []string{value, value})
	}
}

func TestAnUnsetVariableIsAlwaysAnError(t *testing.T) {
	asList := func(job string) string {
		return "{variables: true, jobs: [{" + strings.ReplaceAll(job, "\n", ",\n") + "}]}"
	}
	job := func(command string) string { return common + "processes: [{name: p, command: '" + command + "'}]" }
	for name, read := range map[string]func(string) ([]kiruna.Job, []jobfile.Problem, error){
		"no variables": func(c string) ([]kiruna.Job, []jobfile.Problem, error) {
			return readWith(job(c), jobfile.Options{})
		},
		"any variable": func(c string) ([]kiruna.Job, []jobfile.Problem, error) {
			return readWith(job(c), jobfile.Options{Variables: variables{"other": ""}})
		},
		"key": func(c string) ([]kiruna.Job, []jobfile.Problem, error) {
			return readWith(asList(job(c)), jobfile.Options{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			jobs, warnings, err := read("$${var.x} $$${var.x} ${HOME} $$ ${var}")
			if err != nil || len(warnings) > 0 {
				t.Fatal(warnings, err)
			}
			equal(t, jobs[0].Processes[0].Command, "${var.x} $${var.x} ${HOME} $$ ${var}")
			_, _, err = read("${var.x} ${var.y:-1}")
			wantProblems(t, problemsOf(t, err), `f:7: processes[0].command: variable "x" is not set`, "f:7: processes[0].command: a variable is")
		})
	}
}

func TestOtherFormatsHaveNoVariables(t *testing.T) {
	jobs, warnings, err := readWith(common+"instances: 1\nthermos: [{name: p, cmd: '${var.x}'}]", jobfile.Options{Variables: variables{"x": "y"}})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, jobs[0].Processes[0].Command, "${var.x}")
	wantProblems(t, warnings, "f:8: thermos[0].cmd: is left as it is")
}

func TestErrorsDoNotRepeatAVariable(t *testing.T) {
	for _, text := range []string{
		native + "instances: ${var.v}", native + "tier: ${var.v}", native + "cron: 1 2 3 4 ${var.v}", running("login ${var.v}"),
		common + "docker: {image: 'a:${var.v}'}", native + "order: [['${var.v}']]", native + "announce: {portmap: {a: '${var.v}'}}",
	} {
		_, warnings, err := readWith(text, jobfile.Options{Variables: variables{"v": "{{hunter2}}\"é" + strings.Repeat("x", 300)}})
		if said := strings.ToLower(fmt.Sprint(problemsOf(t, err), warnings)); strings.Contains(said, "hunter2") {
			t.Errorf("the value is in %s", said)
		}
	}
}

func TestVariablesAndDefaultsCountAgainstTheLimit(t *testing.T) {
	rig.Long(t)
	large := strings.Repeat("x", 1<<20)
	_, _, err := readWith(running(strings.Repeat("${var.v}", 1e5)), jobfile.Options{Variables: variables{"v": large}})
	wantProblems(t, problemsOf(t, err), "f: the file holds too much")
	text := "defaults: {role: r, environment: e, cpu: 1, ram: 1, disk: 1, executor: {name: x, data: " + large + "}}\njobs:\n"
	for i := range 1000 {
		text += fmt.Sprintf("- name: n%d\n", i)
	}
	wantErrors(t, text, "f: the file holds too much")
}

func TestReadVariables(t *testing.T) {
	for _, text := range []string{"tag: 1.10\n\non: yes # a\nempty: ''\n", "\uFEFF{\"tag\": 1.10,\r\n\"on\": \"yes\", \"empty\": \"\"}"} {
		got, err := jobfile.ReadVariables(strings.NewReader(text), "f")
		if err != nil {
			t.Fatal(err)
		}
		equal(t, got, variables{"tag": "1.10", "on": "yes", "empty": ""})
	}
	for text, want := range map[string]string{
		"a=hunter2": "f:1: expected one mapping", "a=hunter2: b": "f:1: expected a line", "a: 1\n---\nb: 2": "f:3: expected one mapping",
		"a: [hunter2]": "f:1: a: must be a single value", "a:": "f:1: a: has no value", "a: 1\na: hunter2": `f:2: key "a" is already given`,
		"a: !hunter2 b": "f:1: YAML reads", "a: *hunter2": "f",
	} {
		_, err := jobfile.ReadVariables(strings.NewReader(text), "f")
		if wantProblems(t, problemsOf(t, err), want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the value is in %v", err)
		}
	}
}
