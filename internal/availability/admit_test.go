package availability_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
)

// jobOf returns a job with an instance for each word, and those of the words that start with "*" as candidates. A word
// is a status, or else: "ok", RUNNING for an hour; "new", RUNNING for two minutes; "told", ok but asked to stop;
// "replaced", a replacement that has only just started; or "missing".
func (w *watcher) jobOf(words string, policy *aurora.SlaPolicy) (job availability.Job, candidates []int32) {
	w.MinAge = time.Minute
	var all, present tasks
	told := map[*aurora.ScheduledTask]bool{}
	for i, word := range strings.Fields(words) {
		word, candidate := strings.CutPrefix(word, "*")
		if candidate {
			candidates = append(candidates, int32(i))
		}
		began := map[string]time.Duration{"ok": -time.Hour, "told": -time.Hour, "new": -2 * time.Minute}[word]
		status, err := aurora.ScheduleStatusFromString(word)
		if err != nil {
			status = running
		}
		t := of(int32(i), newTask(strconv.Itoa(i), map[string]string{"replaced": "old"}[word], event(status, began)))
		t.AssignedTask.Task.SlaPolicy = policy
		told[t] = word == "told"
		all = append(all, t)
		if word != "missing" {
			present = append(present, t)
		}
	}
	w.reached = epoch
	w.read(all...)
	stopping := func(t *aurora.ScheduledTask) bool { return told[t] }
	return w.Observe(availability.Read{Tasks: present, Sent: time.Now(), Stopping: stopping}), candidates
}

func TestAdmit(t *testing.T) {
	for _, test := range []struct {
		tasks   string
		maxDown int
		want    []int32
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
		{"*ok *RUNNING ok", 2, []int32{1, 0}},
		{"*ok *ASSIGNED *STARTING *PARTITIONED", 1, []int32{1, 2, 3}},

		{"*KILLING *ok", 1, []int32{1}},
		{"RESTARTING *ok", 1, nil},
		{"PREEMPTING *ok", 1, nil},
		{"DRAINING *ok", 1, nil},
		{"DRAINING *ok", 2, []int32{1}},

		{"*ok *told", 1, []int32{1}},
		{"*ok *told *ok", 2, []int32{1, 0}},
		{"*ok told", 1, nil},
		{"*told PENDING", 1, nil},
		{"*told *told *ok", 1, []int32{0}},
	} {
		watch(t, test.tasks, func(w *watcher) {
			job, candidates := w.jobOf(test.tasks, nil)
			allowed, wait := job.Admit(candidates, availability.Budget{MaxDown: test.maxDown, AwaitYoung: true})
			w.Equal("allowed", allowed, test.want)
			w.Equal("says why", wait != nil, len(allowed)+strings.Count(test.tasks, "KILLING") < len(candidates))
		})
	}
}

func TestAYoungJobCanBeRestarted(t *testing.T) {
	for words, want := range map[string][]int32{
		"*RUNNING *RUNNING": {0},
		"*ok *RUNNING":      {1},
		"replaced *RUNNING": nil,
	} {
		watch(t, words, func(w *watcher) {
			job, candidates := w.jobOf(words, nil)
			allowed, _ := job.Admit(candidates, availability.Budget{MaxDown: 1})
			w.Equal("allowed", allowed, want)
		})
	}
}

func TestAdmitKeepsTheJobsSLA(t *testing.T) {
	count := func(n int64) *aurora.SlaPolicy {
		return &aurora.SlaPolicy{CountSlaPolicy: &aurora.CountSlaPolicy{Count: n, DurationSecs: 600}}
	}
	half := &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{Percentage: 50, DurationSecs: 600}}
	for words, test := range map[string]struct {
		policy *aurora.SlaPolicy
		want   []int32
	}{
		"*ok *ok *ok":         {count(2), []int32{0}},
		"*ok *ok":             {count(5), []int32{0}},
		"*ok new ok":          {count(2), nil},
		"*new *ok ok":         {count(2), []int32{0}},
		"*PENDING *ok new":    {count(2), []int32{0}},
		"*ok *ok *ok *ok *ok": {half, []int32{0, 1}},
	} {
		watch(t, words, func(w *watcher) {
			job, candidates := w.jobOf(words, test.policy)
			allowed, wait := job.Admit(candidates, availability.Budget{MaxDown: 9})
			w.Equal("allowed", allowed, test.want)
			w.Says(wait.String(), "its SLA needs", "RUNNING for 10m0s")
			allowed, _ = job.Admit(candidates, availability.Budget{MaxDown: 9, IgnoreSLA: true})
			w.Equal("allowed without it", allowed, candidates)
		})
	}
}

func TestOneReadAdmitsNothingThatRuns(t *testing.T) {
	watch(t, "", func(w *watcher) {
		allowed, wait := w.read(newTask("a", "", event(running, 0))).Admit([]int32{0}, availability.Budget{MaxDown: 1})
		w.Equal("allowed", len(allowed), 0)
		w.Says(wait.String(), "read only once")
	})
}
