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
