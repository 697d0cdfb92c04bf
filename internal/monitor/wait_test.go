package monitor

import (
	"fmt"
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestProblemsNameEveryInstanceThatIsWaitedFor(t *testing.T) {
	newTask := func(instance int32, id, ancestor string, status aurora.ScheduleStatus, message string) *aurora.ScheduledTask {
		return &aurora.ScheduledTask{
			AssignedTask: &aurora.AssignedTask{InstanceId: instance, TaskId: id, Task: &aurora.TaskConfig{}},
			Status:       status, AncestorId: ancestor, TaskEvents: []*aurora.TaskEvent{{Status: status, Message: &message}},
		}
	}
	s := TasksState{Tasks: []*aurora.ScheduledTask{
		newTask(0, "up", "", aurora.ScheduleStatus_RUNNING, ""),
		newTask(1, "big", "", aurora.ScheduleStatus_PENDING, ""),
		newTask(3, "next", "crashed", aurora.ScheduleStatus_THROTTLED, ""),
	}}
	w := Tasks{N: 5, Want: []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING}, diagnosis: &Diagnosis{
		tasks: []*aurora.ScheduledTask{
			newTask(3, "crashed", "", aurora.ScheduleStatus_FAILED, "port in use"),
			newTask(4, "last", "", aurora.ScheduleStatus_FAILED, "disk full"),
		},
		reasons: map[string]string{"big": "Insufficient: CPU"},
	}}
	w.judge(&s)
	want := `[instance 1 PENDING: "Insufficient: CPU" instance 2 INIT: "it has no task" ` +
		`instance 3 THROTTLED: "the task before it ended as FAILED: port in use" instance 4 FAILED: "disk full"]`
	if got := fmt.Sprint(w.Problems(s)); s.Reached || got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
