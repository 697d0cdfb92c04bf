package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	// A roll stops at crashLimit crashes within crashWindow.
	crashLimit  = 3
	crashWindow = 10 * time.Minute
	// crashInterval is how often crashes are read.
	crashInterval = 10 * time.Second
	// crashMemory is for how long before an instance was moved crashes show that its job was crashing already.
	crashMemory = time.Hour
	// firstTasksTime is how long the first tasks on rolled hosts are watched before the roll goes on.
	firstTasksTime = time.Minute
	// watchedHosts keeps the reads, and the chance of three stray crashes, from growing with the fleet.
	watchedHosts = 50
)

// lastRolled returns the hosts that were returned to service last, latest first.
func (s State) lastRolled() []string {
	hosts := s.Names(HostReturned, HostDone)
	slices.SortStableFunc(hosts, s.latestFirst)
	return hosts[:min(len(hosts), watchedHosts)]
}

func (s State) latestFirst(a, b string) int { return s.host(b).Changed.Compare(s.host(a).Changed) }

// recordRolled records a time that none of a drained host's tasks ended after, and that any later task will.
func (r *roller) recordRolled(ctx context.Context, host string) error {
	ended, err := jobstate.TasksOn(ctx, r.client, []string{host}, aurora.TERMINAL_STATES...)
	if err != nil {
		return err
	}
	rolled := task.Latest(r.client.SchedulerTime(), task.Newest(ended)).UTC()
	return r.update(func(h *Host) { h.Rolled = cmp.Or(h.Rolled, rolled) }, host)
}

// ranAfterCommand reports whether a task that has ended ran on a host that had had the command.
func (r *roller) ranAfterCommand(state State, t *aurora.ScheduledTask) bool {
	h := state.host(t.AssignedTask.SlaveHost)
	switch {
	case h == nil:
		return false
	case !h.Rolled.IsZero():
		return task.Changed(t).After(h.Rolled)
	}
	// The file of an earlier release tells only how long ago it was.
	rolled := task.Now(r.client.SchedulerTime()).Add(-time.Since(h.Changed))
	return h.hasReturned() && task.Changed(t).After(rolled)
}

// watchCrashes checks for crashes until ctx ends. A read that fails is made again.
func (r *roller) watchCrashes(ctx context.Context) {
	for poll.Sleep(ctx, crashInterval) {
		_ = r.checkCrashes(ctx)
	}
}

// checkCrashes stops the roll if the command seems to make tasks crash. It returns an error then too.
func (r *roller) checkCrashes(ctx context.Context) error {
	state := r.current()
	crashes, err := jobstate.TasksOn(ctx, r.client, state.lastRolled(), task.CrashStatuses()...)
	if err != nil {
		return err
	}
	crashes = slices.DeleteFunc(crashes, func(t *aurora.ScheduledTask) bool {
		_, cleared := r.cleared.Load(t.AssignedTask.TaskId)
		ignored := task.MatchesAny(task.JobOf(t), r.opts.IgnoreCrashes...)
		return cleared || ignored || !task.Crashed(t) || !r.ranAfterCommand(state, t)
	})
	slices.SortFunc(crashes, func(a, b *aurora.ScheduledTask) int { return task.Changed(a).Compare(task.Changed(b)) })
	if !tooMany(crashes) {
		return nil
	}

	histories := map[aurora.JobKey]availability.Job{}
	for _, t := range crashes {
		job := task.JobOf(t)
		if _, read := histories[job]; read {
			continue
		}
		tasks, err := r.client.GetTasksWithoutConfigs(ctx, task.Query(job))
		if err != nil {
			return err
		}
		histories[job] = new(availability.Tracker).Observe(availability.Read{Tasks: tasks})
	}
	state = r.current() // a host that has returned since may have crashes in the histories
	crashes = slices.DeleteFunc(crashes, func(t *aurora.ScheduledTask) bool {
		if r.blamesCommand(state, t, histories[task.JobOf(t)]) {
			return false
		}
		r.cleared.Store(t.AssignedTask.TaskId, nil)
		return true
	})
	if !tooMany(crashes) {
		return nil
	}
	err = crashError(crashes)
	if !errors.Is(r.stopped(), ErrCrashing) {
		r.stop(err)
	}
	return err
}

// tooMany takes crashes in order.
func tooMany(crashes []*aurora.ScheduledTask) bool {
	for i := crashLimit; i <= len(crashes); i++ {
		if task.Changed(crashes[i-1]).Sub(task.Changed(crashes[i-crashLimit])) <= crashWindow {
			return true
		}
	}
	return false
}

// blamesCommand reports whether a crash on a rolled host has no other explanation.
//
// A replacement has the configuration of the task that it replaces, and a task that a deploy starts replaces none. So
// the crashed task's ancestors show whether the same version lasted longer on hosts without the command.
func (r *roller) blamesCommand(state State, crash *aurora.ScheduledTask, job availability.Job) bool {
	var (
		first  = crash
		moved  time.Time // when the instance last left a host without the command
		ranFor time.Duration
	)
	for t := range job.Ancestors(crash) {
		first = t
		if !r.ranAfterCommand(state, t) {
			moved = task.Latest(moved, task.Changed(t))
			ranFor += runTime(t)
		}
	}
	pruned := first.AncestorId != ""
	if ranFor <= runTime(crash) && !pruned {
		return false
	}
	// The job crashes everywhere if it has done so elsewhere since the move. One crash before that may be a stray one.
	moved = cmp.Or(moved, task.Changed(crash))
	before := 0
	for _, t := range job.Ended {
		switch at := task.Changed(t); {
		case !task.Crashed(t), t.Status == aurora.ScheduleStatus_LOST, r.ranAfterCommand(state, t):
			continue
		case !at.Before(moved):
			return false
		case moved.Sub(at) < crashMemory:
			before++
		}
	}
	return before < 2
}

// runTime returns for how long a task that has ended was RUNNING.
func runTime(t *aurora.ScheduledTask) time.Duration {
	var ms int64
	for i := 1; i < len(t.TaskEvents); i++ {
		if from := t.TaskEvents[i-1]; from.Status == aurora.ScheduleStatus_RUNNING {
			ms += t.TaskEvents[i].Timestamp - from.Timestamp
		}
	}
	return time.Duration(ms) * time.Millisecond
}

func crashError(crashes []*aurora.ScheduledTask) error {
	hosts, jobs := map[string]bool{}, map[string]bool{}
	for _, t := range crashes {
		hosts[t.AssignedTask.SlaveHost] = true
		jobs[kiruna.FormatJobKey(task.JobOf(t))] = true
	}
	return fmt.Errorf("%w: %d crashes of %s on %s; the last was %s", ErrCrashing, len(crashes),
		list(slices.Sorted(maps.Keys(jobs))), list(slices.Sorted(maps.Keys(hosts))),
		text.Escape(availability.DescribeCrash(crashes[len(crashes)-1])))
}

// watchFirstTasks gives the tasks on rolled hosts time to crash, after each group until most of them have not. A roll
// whose hosts are quick would otherwise be far ahead by then.
func (r *roller) watchFirstTasks(ctx context.Context) error {
	if r.proven {
		return nil
	}
	hosts := r.current().lastRolled()
	before, err := jobstate.TasksOn(ctx, r.client, hosts, aurora.ScheduleStatus_RUNNING)
	if err != nil || len(before) == 0 {
		return err
	}
	length := min(firstTasksTime, r.opts.settle())
	if length >= reportAfter {
		r.emit(EventWaiting, "", fmt.Sprintf("watching the first tasks on rolled hosts for %v, in case they crash", length))
	}
	poll.Sleep(ctx, length)
	after, err := jobstate.TasksOn(ctx, r.client, hosts, aurora.ScheduleStatus_RUNNING)
	running := task.ByID(after)
	lasted := slices.DeleteFunc(slices.Clone(before), func(t *aurora.ScheduledTask) bool {
		return running[t.AssignedTask.TaskId] == nil
	})
	r.proven = 2*len(lasted) > len(before)
	return err
}
