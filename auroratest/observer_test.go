package auroratest_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

const thermosData = `{"task": {"processes": [{"name": "run"}, {"name": "quiet", "logger": {"destination": "none"}},
	{"name": "small", "logger": {"mode": "rotate", "rotate": {"log_size": 4, "backups": 1}}}]}}`

// observe asks the observer of the first task, whose id stands for ID, and returns the status and any data.
func (s scene) observe(path, byteRange string) string {
	task := s.Tasks()[0]
	req := rig.Must(http.NewRequest(http.MethodGet, "http://"+task.Host+":1338"+strings.ReplaceAll(path, "ID", task.ID), nil))
	req.Header.Set("Range", byteRange)
	resp, err := s.Client().Do(req)
	if err != nil {
		return "down"
	}
	defer resp.Body.Close()
	if resp.StatusCode >= 400 {
		return fmt.Sprint(resp.StatusCode)
	}
	return fmt.Sprint(resp.StatusCode, " ", strings.ReplaceAll(string(rig.Must(io.ReadAll(resp.Body))), task.ID, "ID"))
}

func (s scene) did(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func TestObserverHasTheRealOnesQuirks(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service(thermosData), 1)
		time.Sleep(5 * time.Second)
		id := s.Tasks()[0].ID
		s.did(s.WriteStdout(id, "run", "old"))
		s.did(s.NewRun(id, "run"))
		s.did(s.WriteStdout(id, "run", "rotated"))
		s.did(s.RotateLogs(id, "run"))
		s.did(s.WriteStdout(id, "run", "<€\xff"))
		s.did(s.WriteStdout(id, "quiet", "nowhere"))
		for _, text := range []string{"12345", "abcd", "z"} {
			s.did(s.WriteStderr(id, "small", text))
		}
		for path, want := range map[string]string{
			"/logdata/ID/run/-1/stdout":                  `200 {"length":0,"offset":5}`,
			"/logdata/ID/run/1/stdout?offset=0":          `200 {"data":"\u0026lt;€\ufffd","length":5,"offset":0}`,
			"/logdata/ID/run/1/stdout?offset=1&length=1": `200 {"data":"\ufffd","length":1,"offset":1}`,
			"/logdata/ID/run/1/stdout?offset=9":          `200 {"length":0,"offset":9}`,
			"/logdata/ID/run/1/stdout?offset=-2":         "500",
			"/logdata/ID/run/2/stdout":                   "200 {}",
			"/logdata/ID/quiet/0/stdout":                 "200 {}",
			"/logdata/ID/other/0/stdout":                 "500",
			"/logdata/other/run/0/stdout":                "200 {}",
			"/filedata/ID/.logs/run/0/stdout?offset=0":   `200 {"data":"old","length":3,"offset":0}`,
			"/filedata/ID/other":                         "200 {}",
			"/download/ID/.logs/run/1/stdout":            "200 <€\xff",
			"/download/ID/.logs/run/1/stdout.1":          "200 rotated",
			"/download/ID/.logs/small/0/stderr.1":        "200 abcd",
			"/download/ID/.logs/small/0/stderr.2":        "404",
			"/download/ID/.logs/quiet/0/stdout":          "404",
			"/j/task/other":                              "500",
			"/j/task?task_id=ID,other":                   "500",
			"/j/processes?task_id=other":                 `200 {"other":{}}`,
			"/j/process/ID/other":                        "200 {}",
			"/j/process/ID/run/0":                        `200 {"process_name":"run","process_run":0,"start_time":946684800.06,"state":"FAILED"}`,
			"/j/task_id_count":                           `200 {"active":1,"all":1,"finished":0}`,
			"/j/task_ids/finished":                       `200 {"num":20,"offset":0,"task_count":0,"tasks":[],"type":"finished"}`,
		} {
			equal(t, path, s.observe(path, ""), want)
		}
		for path, want := range map[string]string{"/j/task/ID": `"running":["run","quiet","small"]`, "/j/task_ids": `"task_id":"ID"`, "/task/ID": "task ID"} {
			if got := s.observe(path, ""); !strings.Contains(got, want) {
				t.Errorf("%s: %s", path, got)
			}
		}
		for byteRange, want := range map[string]string{"1-2": "206 ot", "5-99": "206 ed", "4-": "206 ted", "-2": "206 ed", "-99": "206 rotated", "7-": "416", "x": "416"} {
			equal(t, byteRange, s.observe("/download/ID/.logs/run/1/stdout.1", "bytes="+byteRange), want)
		}
	})
}

func TestObserverNoticesRestartsAndForgets(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		const page = "/download/ID/.logs/run/0/stdout"
		s.run(service(thermosData), 1)
		task := s.Tasks()[0]
		equal(t, "at first", s.observe(page, ""), "404")
		time.Sleep(5 * time.Second)
		equal(t, "noticed", s.observe(page, ""), "200 ")

		s.did(s.StopObserver(task.Host))
		s.did(s.WriteStdout(task.ID, "run", "kept"))
		equal(t, "stopped", s.observe(page, ""), "down")
		s.did(s.RestartObserver(task.Host))
		equal(t, "restarted", s.observe(page, ""), "404")
		s.did(s.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, ""))
		time.Sleep(5 * time.Second)
		equal(t, "ended", s.observe(page, ""), "200 kept")

		for what, err := range map[string]error{
			"it has ended": s.WriteStdout(task.ID, "run", "late"), "no such task": s.NewRun("other", "run"),
			"no process": s.RotateLogs(s.Tasks()[1].ID, "other"), "no such host": s.StopObserver("other"),
		} {
			if err == nil || !strings.Contains(err.Error(), what) {
				t.Errorf("got %v, want %q", err, what)
			}
		}
		s.did(s.DeleteSandbox(task.ID))
		equal(t, "deleted", s.observe("/j/task/ID", ""), "500")
	})
}

func TestSimulatedOutput(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service(thermosData), 1)
		task := s.Tasks()[0]
		time.Sleep(6 * time.Second)
		s.did(s.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, "out of memory"))
		time.Sleep(time.Minute)
		equal(t, "stdout", s.observe("/download/ID/.logs/run/0/stdout", ""),
			"200 00:00:00 run started as instance 0 on "+task.Host+"\n00:00:05 up for 5s\n00:00:07 out of memory\n")
	}, auroratest.WithSimulatedOutput())
}

func TestObserverFillsInAProcessName(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service(`{"task": {"processes": [{"name": "worker-{{mesos.instance}}"}]}}`), 1)
		time.Sleep(5 * time.Second)
		s.did(s.WriteStdout(s.Tasks()[0].ID, "worker-0", "hi"))
		rig.T{TB: t}.Says(s.observe("/logdata/ID/worker-0/0/stdout?offset=0", ""), `"data":"hi"`)
		equal(t, "by its template", s.observe("/logdata/ID/worker-{{mesos.instance}}/0/stdout", ""), "500")
	})
}
