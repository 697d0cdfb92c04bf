package availability_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

const (
	pending     = aurora.ScheduleStatus_PENDING
	throttled   = aurora.ScheduleStatus_THROTTLED
	starting    = aurora.ScheduleStatus_STARTING
	running     = aurora.ScheduleStatus_RUNNING
	partitioned = aurora.ScheduleStatus_PARTITIONED
	restarting  = aurora.ScheduleStatus_RESTARTING
	killing     = aurora.ScheduleStatus_KILLING
	killed      = aurora.ScheduleStatus_KILLED
	failed      = aurora.ScheduleStatus_FAILED
)

// epoch is a scheduler's clock that is nowhere near the test's.
var epoch = time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC)

type tasks = []*aurora.ScheduledTask

func event(status aurora.ScheduleStatus, after time.Duration) *aurora.TaskEvent {
	return &aurora.TaskEvent{Status: status, Timestamp: epoch.Add(after).UnixMilli()}
}

// newTask returns a task of instance 0.
func newTask(id, ancestor string, events ...*aurora.TaskEvent) *aurora.ScheduledTask {
	return &aurora.ScheduledTask{
		AssignedTask: &aurora.AssignedTask{TaskId: id, Task: &aurora.TaskConfig{IsService: true}},
		Status:       events[len(events)-1].Status, TaskEvents: events, AncestorId: ancestor,
	}
}

func of(instance int32, t *aurora.ScheduledTask) *aurora.ScheduledTask {
	t.AssignedTask.InstanceId = instance
	return t
}

func crash(id, ancestor string, ran time.Duration) *aurora.ScheduledTask {
	return newTask(id, ancestor, event(running, 0), event(failed, ran))
}

func stopped(id, ancestor string, ran time.Duration) *aurora.ScheduledTask {
	return newTask(id, ancestor, event(running, 0), event(restarting, ran), event(killed, ran))
}

// watcher is a tracker in simulated time.
type watcher struct {
	rig.T
	availability.Tracker
	reached time.Time
}

func watch(t *testing.T, name string, test func(*watcher)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(&watcher{T: rig.T{TB: t}}) })
	})
}

func (w *watcher) read(list ...*aurora.ScheduledTask) availability.Job {
	return w.Observe(availability.Read{Tasks: list, Sent: time.Now(), Reached: w.reached})
}

func (w *watcher) first(list ...*aurora.ScheduledTask) availability.Instance {
	return w.read(list...).Instances[0]
}

func TestAge(t *testing.T) {
	watch(t, "is what was watched plus what is proved", func(w *watcher) {
		old, young := newTask("old", "", event(running, 0)), of(1, newTask("young", "", event(running, time.Minute)))
		job := w.read(old, young)
		w.Equal("ages", []time.Duration{job.Instances[0].Age, job.Instances[1].Age}, []time.Duration{time.Minute, 0})

		time.Sleep(time.Second)
		w.Equal("the watched age", w.read(old, young).Instances[1].Age, time.Second)

		w.reached = epoch.Add(time.Hour)
		job = w.read(old, young, of(2, newTask("late", "", event(running, 2*time.Minute))))
		w.Equal("the proved age", job.Instances[0].Age, time.Hour)
		w.Equal("the age of a task that began after the first read", job.Instances[2].Age, time.Duration(0))
	})
	watch(t, "counts only the present period of RUNNING", func(w *watcher) {
		w.MinAge, w.reached = time.Second, epoch.Add(time.Hour)
		w.Equal("at first", w.first(newTask("a", "", event(running, 0))).State, availability.Healthy)
		back := newTask("a", "", event(running, 0), event(partitioned, time.Hour), event(running, time.Hour))
		w.Equal("after a partition", w.first(back).State, availability.Young)
		w.Equal("told to stop", w.first(newTask("a", "", event(running, 0), event(restarting, 0))).State, availability.Leaving)
	})
	for _, test := range []struct{ created, asked, want time.Duration }{
		{time.Hour, 0, task.MinAgeAfterCrash},
		{time.Hour, time.Minute, time.Minute},
		{time.Hour + 5*time.Minute, 0, task.MinAgeAfterCrash},
		{time.Hour + 5*time.Minute + time.Second, 0, 0},
	} {
		watch(t, "must be higher only shortly after a crash", func(w *watcher) {
			w.MinAge = test.asked
			next, began := newTask("b", "", event(running, test.created)), time.Now()
			for w.first(crash("a", "", time.Hour), next).State != availability.Healthy {
				time.Sleep(time.Second)
			}
			w.Equal("the wait", time.Since(began), test.want)
		})
	}
}

func TestInstances(t *testing.T) {
	a := newTask("a", "", event(running, 0))
	watch(t, "one with no task is missing for 5 s", func(w *watcher) {
		w.Equal("read twice", w.read(a).ReadTwice, false)
		w.Equal("unexplained", w.Unexplained(availability.Read{}), []int32{0})
		w.Equal("state", w.first().State, availability.Missing)
		time.Sleep(5 * time.Second)
		w.Equal("instances", len(w.read().Instances), 0)
	})
	watch(t, "and for longer if its tasks come and go unseen", func(w *watcher) {
		w.read(a)
		w.read()
		time.Sleep(5 * time.Second)
		w.Equal("unexplained", w.Unexplained(availability.Read{Sent: time.Now()}), []int32{0})
		w.Equal("state", w.first(crash("b", "a", time.Second)).State, availability.Missing)
	})
	watch(t, "one that was killed is gone at once", func(w *watcher) {
		w.read(a)
		w.Equal("instances", len(w.read(newTask("a", "", event(killing, 0), event(killed, 0))).Instances), 0)
		w.Equal("instances", len(w.read(newTask("b", "", event(killing, 0))).Instances), 0)
	})
	watch(t, "one whose task a later request shows to have ended is missing", func(w *watcher) {
		w.Equal("state", w.first(a, crash("a", "", 0)).State, availability.Missing)
	})
	watch(t, "one with two tasks counts once, by the later", func(w *watcher) {
		b := newTask("b", "a", event(pending, time.Second))
		for _, job := range []availability.Job{w.read(a, b), w.read(b, a)} {
			w.Equal("instances, and unhealthy ones", []int{len(job.Instances), len(job.Unhealthy())}, []int{1, 1})
		}
	})
	watch(t, "a spare counts for nothing", func(w *watcher) {
		read := availability.Read{Tasks: tasks{a, of(1, newTask("s", "", event(pending, 0)))}, Sent: time.Now(), Spares: []int32{1}}
		w.Observe(read)
		job := w.Observe(read)
		allowed, _ := job.Admit([]int32{0, 1}, availability.Budget{MaxDown: 1})
		w.Equal("own, spares and admitted", [][]int32{availability.IDs(job.Instances), availability.IDs(job.Spares), allowed},
			[][]int32{{0}, {1}, {0}})
	})
}

func TestCrashes(t *testing.T) {
	for name, test := range map[string]struct {
		ended tasks
		want  int
	}{
		"history is gone":           {nil, 0},
		"three quick ones":          {tasks{crash("a", "", 0), crash("b", "a", 0), crash("c", "b", 0)}, 3},
		"one had run for long":      {tasks{crash("a", "", 0), crash("b", "a", time.Hour), crash("c", "b", 0)}, 2},
		"one had been told to stop": {tasks{crash("a", "", 0), stopped("b", "a", 0), crash("c", "b", 0)}, 1},
		"its own ancestor":          {tasks{crash("c", "c", 0)}, 1},
	} {
		watch(t, name, func(w *watcher) {
			w.Equal("crashes", len(w.first(append(test.ended, newTask("d", "c", event(pending, 0)))...).Crashes), test.want)
		})
	}
}

func TestCrashLoop(t *testing.T) {
	for name, test := range map[string]struct {
		task      *aurora.ScheduledTask
		firstRead bool
		want      int
	}{
		"throttled":                 {newTask("d", "c", event(throttled, 0)), true, 3},
		"only two crashes":          {newTask("d", "b", event(throttled, 0)), true, 0},
		"running at the first read": {newTask("d", "c", event(running, 0)), true, 0},
		"running only since":        {newTask("d", "c", event(running, 0)), false, 3},
		"told to stop":              {newTask("d", "c", event(restarting, 0)), true, 0},
		"had recovered":             {newTask("d", "c", event(running, 0), event(partitioned, time.Hour)), true, 0},
	} {
		watch(t, name, func(w *watcher) {
			if !test.firstRead {
				w.read()
			}
			in := w.first(crash("a", "", 0), crash("b", "a", 0), crash("c", "b", 0), test.task)
			w.Equal("crashes", len(in.CrashLoop()), test.want)
		})
	}
}

func TestOnlyWhatAnOperationTookDownIsAwaited(t *testing.T) {
	moved := stopped("a", "", time.Hour)
	next := func(ancestor string, status aurora.ScheduleStatus) *aurora.ScheduledTask {
		return newTask("z", ancestor, event(status, time.Hour))
	}
	for name, test := range map[string]struct {
		tasks tasks
		after time.Duration
		want  bool
	}{
		"told to stop":                   {tasks{next("", restarting)}, 0, true},
		"pending":                        {tasks{moved, next("a", pending)}, 59 * time.Second, true},
		"pending for a minute":           {tasks{moved, next("a", pending)}, time.Minute, false},
		"slow to start":                  {tasks{moved, next("a", starting)}, 5 * time.Minute, true},
		"stuck in its start":             {tasks{moved, next("a", starting)}, 10 * time.Minute, false},
		"young":                          {tasks{moved, next("a", running)}, 0, true},
		"healthy":                        {tasks{moved, next("a", running)}, time.Minute, false},
		"new":                            {tasks{next("", pending)}, 0, false},
		"its ancestor has not been read": {tasks{next("a", pending)}, 0, true},
		"its replacement has crashed":    {tasks{moved, crash("b", "a", 0), next("b", pending)}, 0, false},
		"it was crashing when it moved":  {tasks{crash("a", "", 0), stopped("b", "a", 0), next("b", pending)}, 0, false},
		"it had recovered when it moved": {tasks{crash("a", "", 0), stopped("b", "a", time.Hour), next("b", pending)}, 0, true},
	} {
		watch(t, name, func(w *watcher) {
			w.MinAge = time.Minute
			w.read(test.tasks...)
			time.Sleep(test.after)
			w.Equal("awaited", w.first(test.tasks...).Awaited, test.want)
		})
	}
}

func TestUpdateReadsEndedTasksOnlyWhenItMust(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(2, "v1"))
		time.Sleep(time.Hour)
		var tracker availability.Tracker
		update := func(wantReads int) availability.Job {
			query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&rig.TillKey}, Statuses: aurora.ACTIVE_STATES}
			read := availability.Read{Sent: time.Now(), Tasks: rig.Must(r.Client.GetTasksWithoutConfigs(r.Ctx, query))}
			r.Server.ResetCalls()
			job := rig.Must(tracker.Update(r.Ctx, r.Client, rig.TillKey, read))
			r.Equal("reads", r.Server.Count(), wantReads)
			return job
		}
		update(0)
		r.OK(r.Server.ReportTask(r.Task(rig.TillKey, 1).ID, failed, "out of memory"))
		r.Says(update(1).Instances[1].String(), "instance 1 is PENDING after a crash (FAILED: out of memory)")
		update(0)
	})
}
