package sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	defaultLogSize    = 100 << 20
	defaultLogBackups = 5
	heartbeatPeriod   = 5 * time.Second // between the lines that a simulated process prints
)

// A sandbox is what Thermos keeps of a task on its agent. It is made, and brought up to date, only when it is
// looked at, so that a task whose logs nobody reads costs nothing.
type sandbox struct {
	started    time.Time
	spec       json.RawMessage // the Task of the executor data
	processes  []*process
	heartbeats int
	ended      bool
	deleted    bool
}

type process struct {
	Name   string
	Final  bool
	Logger struct {
		Destination, Mode string
		Rotate            struct {
			LogSize int `json:"log_size"`
			Backups int
		}
	}
	runs []*processRun
}

type processRun struct {
	state       string
	start, stop time.Time
	logs        map[string][]logFile // by stream: the current file, then its backups, newest first
}

// A logFile only ever grows, so a reply may point into its data.
type logFile struct {
	data     []byte
	modified time.Time
}

// sandboxOf returns nil for a task that Thermos has not started, or whose sandbox has been deleted.
func (s *Scheduler) sandboxOf(t *task) *sandbox {
	if t.sandbox == nil {
		t.sandbox = s.newSandbox(t)
	}
	box := t.sandbox
	if box == nil || box.deleted {
		return nil
	}
	if !box.ended {
		s.advance(box, t)
	}
	return box
}

func (s *Scheduler) newSandbox(t *task) *sandbox {
	start := slices.IndexFunc(t.TaskEvents, func(e *aurora.TaskEvent) bool {
		return e.Status == starting || e.Status == running
	})
	executor := orZero(t.config.ExecutorConfig)
	var (
		payload struct{ Task json.RawMessage }
		spec    struct{ Processes []*process }
	)
	if start < 0 || executor.Name != aurora.AURORA_EXECUTOR_NAME ||
		json.Unmarshal([]byte(t.fillIn(executor.Data)), &payload) != nil ||
		json.Unmarshal(payload.Task, &spec) != nil || len(spec.Processes) == 0 || slices.Contains(spec.Processes, nil) {
		return nil
	}
	box := &sandbox{started: time.UnixMilli(t.TaskEvents[start].Timestamp), spec: payload.Task, processes: spec.Processes}
	for _, p := range box.processes {
		if !p.Final {
			p.startRun(box.started)
			greeting := fmt.Sprintf("%s started as instance %d on %s", p.Name, t.instance(), t.AssignedTask.SlaveHost)
			s.simulate(p, "stdout", box.started, greeting)
			s.simulate(p, "stderr", box.started, "this task is simulated, and runs no command")
		}
	}
	return box
}

// fillIn replaces the templates that Thermos binds as it starts a task.
func (t *task) fillIn(text string) string {
	pairs := []string{
		"{{mesos.instance}}", fmt.Sprint(t.instance()), "{{mesos.hostname}}", t.AssignedTask.SlaveHost,
		"{{thermos.task_id}}", t.id(), "{{thermos.user}}", t.job.key.Role,
	}
	for name, port := range t.AssignedTask.AssignedPorts {
		pairs = append(pairs, "{{thermos.ports["+name+"]}}", fmt.Sprint(port))
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// advance does what the processes have done since the sandbox was last looked at.
func (s *Scheduler) advance(box *sandbox, t *task) {
	until := s.now
	if box.ended = ended(t.Status); box.ended {
		until = time.UnixMilli(t.since())
	}
	for s.settings.SimulatedOutput && box.heartbeats < int(until.Sub(box.started)/heartbeatPeriod) {
		box.heartbeats++
		age := time.Duration(box.heartbeats) * heartbeatPeriod
		for _, p := range box.processes {
			s.simulate(p, "stdout", box.started.Add(age), fmt.Sprintf("up for %v", age))
		}
	}
	if !box.ended {
		return
	}
	for _, p := range box.processes {
		state := thermosState(t.Status)
		switch {
		case p.Final:
			p.startRun(until)
			state = "SUCCESS"
		case t.Status == failed:
			message := cmp.Or(t.TaskEvents[len(t.TaskEvents)-1].GetMessage(), "failed")
			s.simulate(p, "stdout", until, message)
			s.simulate(p, "stderr", until, message)
		}
		p.latest().state, p.latest().stop = state, until
	}
}

func (s *Scheduler) simulate(p *process, stream string, at time.Time, line string) {
	if s.settings.SimulatedOutput && len(p.runs) > 0 {
		p.write(stream, at.UTC().Format(time.TimeOnly)+" "+line+"\n", at)
	}
}

func thermosState(status aurora.ScheduleStatus) string {
	switch {
	case status == finished:
		return "SUCCESS"
	case ended(status):
		return status.String()
	}
	return "ACTIVE"
}

func (box *sandbox) process(name string) *process {
	if i := slices.IndexFunc(box.processes, func(p *process) bool { return p.Name == name && len(p.runs) > 0 }); i >= 0 {
		return box.processes[i]
	}
	return nil
}

// file finds a path such as .logs/PROCESS/0/stdout.1. A sandbox holds nothing but logs.
func (box *sandbox) file(path []string) (logFile, bool) {
	if len(path) != 4 || path[0] != ".logs" {
		return logFile{}, false
	}
	p := box.process(path[1])
	run, badRun := strconv.ParseUint(path[2], 10, 16)
	stream, suffix, _ := strings.Cut(path[3], ".")
	backup, badBackup := strconv.ParseUint(cmp.Or(suffix, "0"), 10, 16)
	if p == nil || badRun != nil || badBackup != nil || suffix == "0" ||
		int(run) >= len(p.runs) || int(backup) >= len(p.runs[run].logs[stream]) {
		return logFile{}, false
	}
	return p.runs[run].logs[stream][backup], true
}

func (p *process) latest() *processRun { return p.runs[len(p.runs)-1] }

func (p *process) startRun(now time.Time) {
	run := &processRun{state: "RUNNING", start: now}
	if to := p.Logger.Destination; to != "console" && to != "none" {
		run.logs = map[string][]logFile{"stdout": {{modified: now}}, "stderr": {{modified: now}}}
	}
	p.runs = append(p.runs, run)
}

func (p *process) write(stream, text string, now time.Time) {
	files := p.latest().logs[stream]
	if files == nil {
		return
	}
	files[0] = logFile{append(files[0].data, text...), now}
	if p.Logger.Mode == "rotate" && len(files[0].data) >= cmp.Or(p.Logger.Rotate.LogSize, defaultLogSize) {
		p.rotate(stream, now)
	}
}

func (p *process) rotate(stream string, now time.Time) {
	if logs := p.latest().logs; logs != nil && len(logs[stream][0].data) > 0 { // Thermos rotates only after a write
		kept := min(len(logs[stream]), max(1, cmp.Or(p.Logger.Rotate.Backups, defaultLogBackups)))
		logs[stream] = append([]logFile{{modified: now}}, logs[stream][:kept]...)
	}
}

// WriteLog appends to "stdout" or "stderr" of a process's latest run.
func (s *Scheduler) WriteLog(id, name, stream, text string) error {
	return s.withProcess(id, name, func(p *process) { p.write(stream, text, s.now) })
}

// RotateLogs rotates both files of a process's latest run.
func (s *Scheduler) RotateLogs(id, name string) error {
	return s.withProcess(id, name, func(p *process) {
		p.rotate("stdout", s.now)
		p.rotate("stderr", s.now)
	})
}

// NewRun fails a process's latest run, and starts the next.
func (s *Scheduler) NewRun(id, name string) error {
	return s.withProcess(id, name, func(p *process) {
		p.latest().state = "FAILED"
		p.startRun(s.now)
	})
}

// DeleteSandbox does what Mesos does to free an agent's disk.
func (s *Scheduler) DeleteSandbox(id string) error {
	return s.withSandbox(id, func(box *sandbox) error {
		*box = sandbox{deleted: true}
		return nil
	})
}

func (s *Scheduler) withProcess(id, name string, change func(*process)) error {
	return s.withSandbox(id, func(box *sandbox) error {
		p := box.process(name)
		switch {
		case box.ended:
			return errors.New("it has ended")
		case p == nil:
			return fmt.Errorf("it runs no process %q", name)
		}
		change(p)
		return nil
	})
}

func (s *Scheduler) withSandbox(id string, change func(*sandbox) error) error {
	return s.withTask(id, func(t *task) error {
		if box := s.sandboxOf(t); box != nil {
			return change(box)
		}
		return errors.New("it has no sandbox: it has not started, has no Thermos processes, or its sandbox was deleted")
	})
}
