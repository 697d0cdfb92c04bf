package task

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	running = aurora.ScheduleStatus_RUNNING
	failed  = aurora.ScheduleStatus_FAILED
	killing = aurora.ScheduleStatus_KILLING
)

// epoch is a scheduler's clock that is nowhere near the test's.
var epoch = time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC)

func event(status aurora.ScheduleStatus, after time.Duration) *aurora.TaskEvent {
	return &aurora.TaskEvent{Status: status, Timestamp: epoch.Add(after).UnixMilli()}
}

func newTask(id, ancestor string, events ...*aurora.TaskEvent) *aurora.ScheduledTask {
	return &aurora.ScheduledTask{
		AssignedTask: &aurora.AssignedTask{TaskId: id, Task: &aurora.TaskConfig{IsService: true}},
		Status:       events[len(events)-1].Status, TaskEvents: events, AncestorId: ancestor,
	}
}

func list(tasks ...*aurora.ScheduledTask) []*aurora.ScheduledTask { return tasks }

func TestAgeIsWhatWasWatchedPlusWhatIsProved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, young := newTask("old", "", event(running, 0)), newTask("young", "", event(running, time.Minute))
		var h Health
		wantAge := func(task *aurora.ScheduledTask, age time.Duration) {
			t.Helper()
			if !h.Healthy(task, age) || h.Healthy(task, age+time.Millisecond) {
				t.Errorf("%s is not known to be exactly %v old", task.AssignedTask.TaskId, age)
			}
		}
		h.Observe(list(old, young), time.Now())
		wantAge(old, time.Minute)
		wantAge(young, 0)

		time.Sleep(time.Second)
		h.Observe(list(old, young), time.Now())
		wantAge(young, time.Second)

		late := newTask("late", "", event(running, 2*time.Minute))
		h.Observe(list(old, young, late), time.Now(), epoch.Add(time.Hour))
		wantAge(old, time.Hour)
		wantAge(late, 0) // it started after the first read, whatever a later clock says
	})
}

func TestOnlyThePresentPeriodOfRunningCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h Health
		h.Observe(list(newTask("a", "", event(running, 0))), time.Now(), epoch.Add(time.Hour))

		back := newTask("a", "", event(running, 0), event(aurora.ScheduleStatus_PARTITIONED, time.Hour), event(running, time.Hour+time.Second))
		if h.Observe(list(back), time.Now()); h.Healthy(back, time.Second) {
			t.Error("a task that was partitioned between two reads kept its age")
		}
		stopping := newTask("a", "", event(running, 0), event(killing, 2*time.Hour))
		if h.Observe(list(stopping), time.Now()); len(h.Unhealthy(list(stopping), 0)) != 1 {
			t.Error("a task that was told to stop is healthy")
		}
	})
}

func TestCrashesBefore(t *testing.T) {
	crash := func(id, ancestor string, ran time.Duration) *aurora.ScheduledTask {
		return newTask(id, ancestor, event(running, 0), event(failed, ran))
	}
	restarted := newTask("b", "a", event(running, 0), event(aurora.ScheduleStatus_RESTARTING, 0), event(failed, 0))
	for name, tt := range map[string]struct {
		ended []*aurora.ScheduledTask
		want  int
	}{
		"history is gone":           {nil, 0},
		"three quick ones":          {list(crash("a", "", 0), crash("b", "a", 0), crash("c", "b", 0)), 3},
		"one had run for long":      {list(crash("a", "", 0), crash("b", "a", time.Hour), crash("c", "b", 0)), 2},
		"one had been told to stop": {list(crash("a", "", 0), restarted, crash("c", "b", 0)), 1},
		"its own ancestor":          {list(crash("c", "c", 0)), 1},
	} {
		if got := CrashesBefore(newTask("d", "c", event(running, 0)), ByID(tt.ended), time.Minute); len(got) != tt.want {
			t.Errorf("%s: %d crashes, want %d", name, len(got), tt.want)
		}
	}
}
