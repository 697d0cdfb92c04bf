package drain

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// missingGrace is how long an instance with no active task still counts as one of its job's. The scheduler ends a task and
// creates its replacement in one write, but a read can fall between the two, and the job would seem smaller and whole.
const missingGrace = 5 * time.Second

// job is what is remembered of a job from round to round.
type job struct {
	firstRead time.Time
	instances map[int32]time.Time // since when each has had no task; zero if it has one
	health    task.Health

	skippedSLA   *aurora.SlaPolicy // its own policy, if the scheduler would not keep it
	slaCheckedAt int               // how many instances it had when that was asked

	spares spareState
}

// readTime is when a snapshot was read.
type readTime struct {
	sent, received time.Time   // by our clock
	reached        []time.Time // times that the scheduler's clock is known to have reached
}

// observe takes the job's active tasks, marks the healthy ones, and returns the job's part of the round's view.
func (j *job) observe(tasks []*taskView, snapshot kiruna.JobSnapshot, at readTime, minHealthy time.Duration) *jobView {
	if j.firstRead.IsZero() {
		j.firstRead = at.sent
	}
	j.health.Observe(snapshot.Tasks, at.sent, at.reached...)
	for _, t := range tasks {
		t.healthy = j.health.Healthy(t.raw, minHealthy)
		t.ownSLA = t.ownSLA && j.skippedSLA == nil
	}
	return &jobView{
		tasks: tasks, missing: j.missing(tasks, at.sent), updating: snapshot.Update != nil,
		readTwice: at.sent.After(j.firstRead), skippedSLA: j.skippedSLA,
	}
}

// missing returns the instances that were not killed, and have had no task for less than missingGrace.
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

// jobView is a job in one round.
type jobView struct {
	tasks      []*taskView // the active ones on all hosts, in order of instance
	missing    []int32     // instances that had a task a moment ago, and may be between two
	updating   bool
	readTwice  bool // it has been read twice, since one read can miss an instance that is between two tasks
	pinned     bool // StopPinned is set, and its constraints allow no other host
	skippedSLA *aurora.SlaPolicy

	surges      bool
	spares      []*spare                 // of any drain; their tasks are among the others
	surgeUpdate *aurora.JobUpdateSummary // the active update, if it only adds a spare
	nextSpare   int32                    // the instance for a new one
	noSpare     string                   // why none can be added
}

// returned returns the task that has come back most often, or nil.
func (j *jobView) returned() (back *taskView) {
	for _, t := range j.tasks {
		if t.returned && (back == nil || t.moves > back.moves) {
			back = t
		}
	}
	return back
}

// count returns how many of the job's instances are healthy, and how many it should have. Spares do not count.
func (j *jobView) count() (healthy, desired int) {
	isHealthy := map[int32]bool{}
	for _, t := range j.tasks {
		if t.Status != aurora.ScheduleStatus_KILLING && !j.isSpare(t.Instance) {
			_, twice := isHealthy[t.Instance] // a read has caught both a task and its replacement
			isHealthy[t.Instance] = t.healthy && !t.evicting && !twice
		}
	}
	for _, id := range j.missing {
		if !j.isSpare(id) {
			isHealthy[id] = false
		}
	}
	for _, ok := range isHealthy {
		if ok {
			healthy++
		}
	}
	return healthy, len(isHealthy)
}

// unhealthyReason names an instance that is not healthy, if there is one, and prefers one that is not RUNNING.
func (j *jobView) unhealthyReason(minHealthy time.Duration) string {
	if len(j.missing) > 0 {
		return fmt.Sprintf("instance %d has no task", j.missing[0])
	}
	text := ""
	for _, t := range j.tasks {
		switch {
		case t.Status == aurora.ScheduleStatus_KILLING, t.healthy && !t.evicting, j.isSpare(t.Instance):
		case !t.running():
			return t.unhealthyReason(minHealthy)
		case text == "":
			text = t.unhealthyReason(minHealthy)
		}
	}
	return text
}
