package drain

import (
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// missingGrace is how long an instance with no active task still counts as one of its job's. The scheduler ends a task and
// creates its replacement in one write, but a read can fall between the two, and the job would seem smaller and whole.
const missingGrace = 5 * time.Second

// job is what is remembered of a job from round to round.
type job struct {
	firstRead time.Time
	instances map[int32]time.Time // since when each has had no task; zero if it has one
	running   map[string]spell    // by task id
}

// spell is a task's present spell of RUNNING.
type spell struct {
	stamp     int64     // when it began, by the scheduler's clock
	since     time.Time // when it began at the latest, by ours
	inherited bool      // it began before the job was first read
}

// readTime is the time of a snapshot. Our clock is never compared with the scheduler's, which may be far from it.
type readTime struct {
	sent, received time.Time
	newest         int64 // the scheduler's clock had reached this by the time we received it
}

// observe takes the job's active tasks, marks the healthy ones, and returns the job's part of the round's view.
func (j *job) observe(tasks []*taskView, at readTime, minHealthy time.Duration) *jobView {
	first := j.firstRead.IsZero()
	if first {
		j.firstRead = at.sent
	}
	periods := make(map[string]spell, len(tasks))
	for _, t := range tasks {
		if t.running() && !t.stale {
			periods[t.ID] = j.spellOf(t, at, first)
			t.healthy = at.sent.Sub(periods[t.ID].since) >= minHealthy
		}
	}
	j.running = periods
	return &jobView{tasks: tasks, missing: j.missing(tasks, at.sent), readTwice: at.sent.After(j.firstRead)}
}

// spellOf dates a RUNNING task from when we first saw it so. One that was RUNNING before we looked is older by as much
// as the scheduler's later timestamps prove.
func (j *job) spellOf(t *taskView, at readTime, first bool) spell {
	s, ok := j.running[t.ID]
	if !ok || s.stamp != t.changed() {
		s = spell{stamp: t.changed(), since: at.received, inherited: first && t.changed() > 0}
	}
	if proved := at.received.Add(-millis(at.newest - s.stamp)); s.inherited && proved.Before(s.since) {
		s.since = proved
	}
	return s
}

// missing returns the instances that have lost their task, unkilled, within the grace.
func (j *job) missing(tasks []*taskView, now time.Time) []int32 {
	wanted := make(map[int32]bool, len(tasks))
	for _, t := range tasks {
		if t.Status == aurora.ScheduleStatus_KILLING {
			delete(j.instances, t.Instance)
		} else {
			wanted[t.Instance] = true
		}
	}
	for id := range wanted {
		j.instances[id] = time.Time{}
	}
	var missing []int32
	for _, id := range slices.Sorted(maps.Keys(j.instances)) {
		switch since := j.instances[id]; {
		case wanted[id]:
		case since.IsZero():
			j.instances[id] = now
			missing = append(missing, id)
		case now.Sub(since) < missingGrace:
			missing = append(missing, id)
		default:
			delete(j.instances, id)
		}
	}
	return missing
}
