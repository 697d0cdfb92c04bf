package task

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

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
		if got := crashesBefore(newTask("d", "c", event(running, 0)), ByID(tt.ended), time.Minute); len(got) != tt.want {
			t.Errorf("%s: %d crashes, want %d", name, len(got), tt.want)
		}
	}
}

func TestMinAgeRisesOnlyShortlyAfterACrash(t *testing.T) {
	for _, tt := range []struct{ created, asked, want time.Duration }{
		{time.Hour, 0, MinAgeAfterCrash},
		{time.Hour, time.Minute, time.Minute},
		{time.Hour + recentCrash, 0, MinAgeAfterCrash},
		{time.Hour + recentCrash + time.Second, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var h Health
			h.AddEnded(list(newTask("a", "", event(running, 0), event(failed, time.Hour))))
			next, began := newTask("b", "", event(running, tt.created)), time.Now()
			for h.Observe(list(next), began); !h.Healthy(next, tt.asked); h.Observe(list(next), time.Now()) {
				time.Sleep(time.Second)
			}
			if got := time.Since(began); got != tt.want {
				t.Errorf("%+v: healthy after %v", tt, got)
			}
		})
	}
}

func TestCrashLoop(t *testing.T) {
	ended := list(newTask("a", "", event(failed, 0)), newTask("b", "a", event(failed, 0)), newTask("c", "b", event(failed, 0)))
	for name, tt := range map[string]struct {
		task      *aurora.ScheduledTask
		firstRead bool
		want      int
	}{
		"throttled":                 {newTask("d", "c", event(aurora.ScheduleStatus_THROTTLED, 0)), true, 3},
		"only two crashes":          {newTask("d", "b", event(aurora.ScheduleStatus_THROTTLED, 0)), true, 0},
		"running at the first read": {newTask("d", "c", event(running, 0)), true, 0},
		"running only since":        {newTask("d", "c", event(running, 0)), false, 3},
		"being killed":              {newTask("d", "c", event(killing, 0)), true, 0},
		"had recovered":             {newTask("d", "c", event(running, 0), event(aurora.ScheduleStatus_PARTITIONED, time.Hour)), true, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var h Health
			if h.AddEnded(ended); !tt.firstRead {
				h.Observe(nil, time.Now())
			}
			h.Observe(list(tt.task), time.Now())
			if got := h.CrashLoop(tt.task, 0); len(got) != tt.want {
				t.Errorf("%s: %d crashes, want %d", name, len(got), tt.want)
			}
		})
	}
}
