package drain

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// viewOf returns a view of one service, with an instance for each word. A word is a status, or "ok" for a healthy task,
// or "told" for a healthy one that was told to move. It starts with "*" if the task is on the host being drained.
func viewOf(t *testing.T, words string) view {
	key := aurora.JobKey{Role: "shop", Environment: "prod", Name: "web"}
	job, h := &jobView{readTwice: true}, hostView{name: "a", mode: aurora.MaintenanceMode_SCHEDULED}
	for i, word := range strings.Fields(words) {
		word, here := strings.CutPrefix(word, "*")
		if word == "missing" {
			job.missing = append(job.missing, int32(i))
			continue
		}
		task := &taskView{Task: Task{ID: fmt.Sprint(i), Job: key, Instance: int32(i), Host: "b", Status: aurora.ScheduleStatus_RUNNING}, service: true}
		task.healthy, task.evicting = word == "ok" || word == "told", word == "told"
		if !task.healthy {
			if err := task.Status.UnmarshalText([]byte(word)); err != nil {
				t.Fatal(err)
			}
		}
		if job.tasks = append(job.tasks, task); here {
			task.Host, h.tasks = h.name, append(h.tasks, task)
		}
	}
	return view{hosts: []hostView{h}, jobs: map[aurora.JobKey]*jobView{key: job}}
}

func TestStepMoves(t *testing.T) {
	for _, test := range []struct {
		tasks       string
		maxParallel int
		want        []int32
	}{
		{"*ok *ok ok", 1, []int32{0}},
		{"*ok *ok *ok", 2, []int32{0, 1}},
		{"*ok *ok", 9, []int32{0, 1}},
		{"*ok", 1, []int32{0}},
		{"*ok *ok PENDING", 2, []int32{0}},
		{"*ok THROTTLED", 1, nil},
		{"*ok missing", 1, nil},
		{"*ok RUNNING", 1, nil},
		{"*ok PARTITIONED", 1, nil},

		{"*RUNNING ok", 1, nil},
		{"*RUNNING *ok ok", 2, []int32{0}},
		{"*ASSIGNED *STARTING *PARTITIONED *ok", 1, []int32{0, 1, 2}},

		{"*KILLING *ok", 1, []int32{1}},
		{"*RESTARTING *ok", 1, nil},
		{"*PREEMPTING *ok", 1, nil},
		{"*DRAINING *ok", 1, nil},
		{"*DRAINING *ok", 2, []int32{1}},

		{"*ok *told", 1, []int32{1}},
		{"*ok *told *ok", 2, []int32{1, 0}},
		{"*ok told", 1, nil},
		{"*told PENDING", 1, nil},
		{"*told *told *ok", 1, []int32{0}},
	} {
		next := step(viewOf(t, test.tasks), Options{MaxParallel: test.maxParallel})
		var got []int32
		for _, task := range next.move {
			got = append(got, task.Instance)
		}
		if !cmp.Equal(got, test.want) {
			t.Errorf("%q, %d at once: moved %v, want %v", test.tasks, test.maxParallel, got, test.want)
		}
		if want := strings.Count(test.tasks, "*") - len(got); len(next.blockers) != want {
			t.Errorf("%q: %d tasks stay, but the blockers are %v", test.tasks, want, next.blockers)
		}
		if len(next.force)+len(next.forceHosts)+len(next.markDrained)+len(next.startSLADrain) > 0 {
			t.Errorf("%q: did more than move: %+v", test.tasks, next)
		}
	}
}

func TestAnInstanceWithTwoTasksCountsOnce(t *testing.T) {
	for _, words := range []string{"ok PENDING ok", "PENDING ok ok"} {
		for _, job := range viewOf(t, words).jobs {
			job.tasks[1].Instance = 0
			if healthy, desired := job.count(); healthy != 1 || desired != 2 {
				t.Errorf("%q: %d of %d healthy, want 1 of 2", words, healthy, desired)
			}
		}
	}
}
