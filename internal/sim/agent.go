package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// transientTimeout is how long a task may stay ASSIGNED, or stopping, before it is LOST.
const transientTimeout = 5 * time.Minute

// planNextState queues what happens next to a task that is left alone in its present state.
func (s *Scheduler) planNextState(t *task) {
	start := s.settings.Timings.Start
	switch status := t.Status; {
	case status == pending:
		s.pending = append(s.pending, t)
		s.planPlacement()
	case status == assigned && t.host != nil && start/3 < transientTimeout:
		s.moveLater(t, start/3, starting, null)
	case status == assigned:
		s.moveLater(t, transientTimeout, lost, "Task timed out")
	case status == starting && !t.outcome.Hang:
		s.moveLater(t, start-start/3, running, null)
	case status == running && ended(t.outcome.Exit):
		s.moveLater(t, cmp.Or(t.outcome.After, s.settings.Timings.Run), t.outcome.Exit, cmp.Or(t.outcome.Message, null))
	case status == partitioned && (t.config.PartitionPolicy == nil || t.config.PartitionPolicy.Reschedule):
		delay := seconds(orZero(t.config.PartitionPolicy).GetDelaySecs())
		s.moveLater(t, delay, lost, "Task partitioned for too long.")
	case stopping(status):
		s.kill(t)
	case ended(status):
		s.planTaskPruning(t)
	}
}

// moveLater moves a task after a while, unless it has moved by then.
func (s *Scheduler) moveLater(t *task, d time.Duration, to aurora.ScheduleStatus, message string) {
	events := len(t.TaskEvents)
	s.after(d, func() {
		if len(t.TaskEvents) == events {
			s.move(t, to, message)
		}
	})
}

func (s *Scheduler) kill(t *task) {
	d := cmp.Or(t.outcome.Kill, s.settings.Timings.Kill)
	if d >= transientTimeout {
		s.moveLater(t, transientTimeout, lost, "Task timed out")
	}
	s.after(d, func() { s.move(t, killed, null) })
}

// outcomeOf decides what a task will do: what the test says, or else what its executor data says.
func (s *Scheduler) outcomeOf(t *task) Outcome {
	var o Outcome
	if s.settings.Outcome != nil {
		if o = s.settings.Outcome(t.view()); o != (Outcome{}) {
			return o
		}
	}
	data := orZero(t.config.ExecutorConfig).Data
	switch {
	case strings.Contains(data, "CRASH"):
		o.Exit, o.Message = failed, "Simulated crash"
	case strings.Contains(data, "FINISH") && !t.config.IsService:
		o.Exit = finished
	}
	if strings.Contains(data, "SLOWKILL") {
		o.Kill = s.settings.Timings.SlowKill
	}
	return o
}

// Report applies an agent's status update. With no leader, it waits for the next.
func (s *Scheduler) Report(id string, status aurora.ScheduleStatus, message string) error {
	return s.withTask(id, func(t *task) error {
		switch {
		case t.host == nil || !legal(t.Status, status):
			return fmt.Errorf("it cannot go from %v to %v", t.Status, status)
		case s.suspended:
			s.after(0, func() { s.move(t, status, cmp.Or(message, null)) })
		default:
			s.move(t, status, cmp.Or(message, null))
		}
		return nil
	})
}

// SetAgent stops or starts a host's agent after a delay, and once there is a leader to hear of it.
func (s *Scheduler) SetAgent(name string, up bool, delay time.Duration) error {
	return s.withHost(name, func(h *host) { s.after(delay, func() { s.setAgent(h, up) }) })
}

func (s *Scheduler) setAgent(h *host, up bool) {
	h.agentDown = !up
	if up {
		s.makeOffer(h)
		return
	}
	h.offer = nil
	for _, t := range ranked(maps.Keys(h.active)) {
		s.move(t, lost, "Agent "+h.name+" removed")
	}
}

func (s *Scheduler) withHost(name string, change func(*host)) error {
	s.lock()
	defer s.unlock()
	h := s.hostByName[name]
	if h == nil {
		return fmt.Errorf("auroratest: %s: no such host", name)
	}
	change(h)
	return nil
}

func (s *Scheduler) withTask(id string, change func(*task) error) error {
	s.lock()
	defer s.unlock()
	err := errors.New("no such task")
	if t := s.tasks[id]; t != nil {
		err = change(t)
	}
	if err != nil {
		return fmt.Errorf("auroratest: task %s: %w", id, err)
	}
	return nil
}
