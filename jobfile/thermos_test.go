package jobfile_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/jobfile"
)

func TestThermosMistakesAreReportedWithTheirLines(t *testing.T) {
	f, err := os.Open("testdata/faulty/thermos.yaml")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, warnings, err := jobfile.Read(f, "f")
	fileErr, ok := errors.AsType[*jobfile.Error](err)
	if !ok {
		t.Fatalf("got %v, want an *Error", err)
	}
	wantProblems(t, fileErr.Problems, "f:2: processes[0].logs.backups: ", "f:3: processes[0].name: ",
		"f:5: health_check.expected_response: ", "f:7: health_check.expected_response: ")
	wantProblems(t, warnings, "f:4: health_check.initial_interval: ", "f:6: health_check.expected_response: ",
		"f:8: health_check.endpoint: ", "f:9: processes[0].daemon: ", "f:9: processes[0].max_failures: ",
		"f:10: finalization_wait: ", "f:11: processes: ", "f:12: processes[0].command: ")
}

func TestThermosMistakesInOtherFormats(t *testing.T) {
	_, warnings := read(t, common+"instances: 1\nthermos:\n- name: p\n  cmd: echo é")
	wantProblems(t, warnings, "f:10: thermos[0].cmd: is not ASCII")
	_, warnings = read(t, official(`"announce": {}, "health_check_config": {"initial_interval_secs": 0, "health_checker": {"shell": {"shell_command": "x"}}}`))
	wantProblems(t, warnings, "f:2: health_check_config.initial_interval_secs: ")

	percent := func(more string) string { return strings.Replace(official(more), `"p"`, `"100%"`, 1) }
	wantErrors(t, percent(`"tier": "t"`), "f:1: task.processes[0].name: ")
	_, warnings = read(t, percent(`"executor_config": {"name": "compose", "data": "d"}`))
	wantProblems(t, warnings, "f:1: task.processes: are not run")
}

func TestImageTagsThatWereNotFilledIn(t *testing.T) {
	refusals{
		"Mesos":     {native + "image:\n  name: till\n  tag: ${TAG}", "f:10: image.tag: "},
		"Docker":    {native + "docker:\n  image: till:${TAG}", "f:9: docker.image: "},
		"australis": {common + "instances: 1\ncontainer:\n  docker:\n    name: till\n    tag: ${TAG}", `f:9: container.docker: "till:${TAG}"`},
		"official":  {official(`"container": {"image": {"name": "till", "tag": "${TAG}"}}`), "f:2: container.image.tag: "},
	}.run(t)
}
