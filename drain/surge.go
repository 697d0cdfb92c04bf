package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// spareRetry is how long after a refusal, as for quota, a spare is asked for again.
	spareRetry = 30 * time.Second

	noRoomForSpare = "its constraints leave no room for both a spare and a replacement"
)

// RemoveSpares removes the spares that drains of these hosts have left (see [Options.Surge]), and returns when they have
// ended. [Cancel] does that too, but cannot say why it waits: for an update of the job, or for another of its instances
// to be healthy. Of the options, only OnEvent and those that give MinHealthy apply.
//
// It leaves the hosts as they are, so a drain of them that is still running adds its spares again.
func RemoveSpares(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	modes, err := readModes(ctx, c, hosts)
	if err != nil {
		return err
	}
	opts.Surge, opts.Lock, opts.Deadline = nil, nil, time.Time{}
	d := newDrainer(newTracker(modes, opts), c)
	for _, h := range d.hosts {
		h.State = HostCancelled // so that nothing is moved, and no spare is needed
	}
	if err = d.findSpares(ctx, c); err == nil && len(d.spareJobs) > 0 {
		err = d.loop(ctx)
	}
	if err != nil {
		for _, b := range d.blockers {
			err = fmt.Errorf("%w; %s", err, b)
		}
		return fmt.Errorf("spares may be left: %w", err)
	}
	return nil
}

// spareActions are what a round does about spares.
type spareActions struct {
	addSpare    []*taskView // a task that each is to stand in for
	removeSpare []*spare
	abort       []*aurora.JobUpdateSummary // updates that have added theirs
}

// removeSpares removes a job's spares that are no longer needed. The job has one write a round, since the scheduler
// refuses both a kill and a second update during an update.
func (s *stepper) removeSpares(key aurora.JobKey) {
	job := s.jobs[key]
	if job.surgeUpdate != nil {
		s.abort, s.changing[key] = append(s.abort, job.surgeUpdate), true
	}
	for _, sp := range job.ourSpares() {
		wait := func(reason Reason, why string) {
			detail := fmt.Sprintf("waiting to remove the spare, instance %d: %s", sp.Instance, why)
			s.blockers = append(s.blockers, Blocker{Host: sp.Host, Job: key, Reason: reason, Detail: detail})
		}
		switch healthy, _ := job.count(); {
		case sp.task == nil, !job.readTwice: // until a later round
		case sp.task.Status == aurora.ScheduleStatus_KILLING:
			s.changing[key] = true
			wait(ReasonStopping, "it is KILLING")
		case sp.needed && (!s.overdue || !task.IsUnplaced(sp.task.raw)): // after the deadline it would take a replacement's room
		case job.updating:
			wait(ReasonUpdating, "the job is being updated")
		case sp.task.running() && healthy == 0:
			wait(ReasonSpare, "the job has no other healthy instance")
		default:
			if job.surgeUpdate == nil {
				s.removeSpare, s.changing[key] = append(s.removeSpare, sp), true
			}
			wait(ReasonStopping, "it is "+sp.task.Status.String())
		}
	}
}

// covered reports whether a task may stop as far as surging goes, and otherwise says why not. A task that is not
// RUNNING serves nobody, and needs no spare.
func (s *stepper) covered(t *taskView) bool {
	job := s.jobs[t.Job]
	if !job.surges || !t.running() {
		return true
	}
	why := ""
	switch sp := job.spareFor(t.Host); {
	case job.cannotSurge():
		s.block(t, ReasonNoSpare, "cannot have a spare, so it is not moved: "+job.noSpare)
		return false
	case sp == nil:
		why = s.askForSpare(t)
	case sp.task == nil:
		why = fmt.Sprintf("instance %d has no task", sp.Instance)
	case slices.ContainsFunc(s.hosts, func(h hostView) bool { return h.name == sp.task.Host }):
		why = fmt.Sprintf("instance %d is on %s, which is being drained", sp.Instance, sp.task.Host)
	case !sp.task.healthy || sp.task.evicting:
		why = sp.task.unhealthyReason(s.allowance(t.Job, s.opts).MinHealthy)
	case s.taken[sp] || sp.inUse && !t.evicting:
		why = fmt.Sprintf("instance %d stands in for one task at a time", sp.Instance)
	default:
		s.taken[sp] = true
		return true
	}
	s.block(t, ReasonSpare, "waiting for a healthy spare: "+why)
	return false
}

// coveredOnce is covered for one RUNNING task of each job, among a host's tasks that the scheduler moves at its own pace.
func (s *stepper) coveredOnce(tasks []*taskView) bool {
	all, asked := true, map[aurora.JobKey]bool{}
	for _, t := range tasks {
		if t.running() && !asked[t.Job] {
			asked[t.Job], all = true, s.covered(t) && all
		}
	}
	return all
}

// askForSpare adds a spare for a task's host if it can, and says how things stand.
func (s *stepper) askForSpare(t *taskView) string {
	switch job := s.jobs[t.Job]; {
	case job.noSpare != "":
		return "none can be added beside the job's other spares: " + job.noSpare
	case !t.healthy: // the spare of a job that keeps crashing would do the same
		return "none is added while " + t.unhealthyReason(s.allowance(t.Job, s.opts).MinHealthy)
	case !s.changing[t.Job] && len(job.missing) == 0: // the mark must have the job's true size
		s.addSpare, s.changing[t.Job] = append(s.addSpare, t), true
	}
	return "none has been added yet"
}

// moveSpare moves a spare that is itself on a host being drained, once no instance can be relying on it.
func (s *stepper) moveSpare(t *taskView, budget allowance) {
	switch {
	case slices.ContainsFunc(s.removeSpare, func(sp *spare) bool { return sp.task == t }):
	case !t.running() || budget.healthy > 0 && budget.left() > 0:
		s.move = append(s.move, t)
	default:
		s.block(t, ReasonBudget, budget.String())
	}
}

// spareWrites returns a round's requests about spares. None of their errors ends the drain: a refusal may concern one job alone.
func (d *drainer) spareWrites(v view, next spareActions) []write {
	var writes []write
	for _, update := range next.abort {
		writes = append(writes, write{
			send:   func(ctx context.Context) error { d.abortSurge(ctx, kiruna.UpdateKeyOf(update.Key)); return nil },
			record: func(error) []Blocker { return nil },
		})
	}
	for _, t := range next.addSpare {
		writes = append(writes, d.addSpare(t, v.jobs[t.Job]))
	}
	for _, sp := range next.removeSpare {
		writes = append(writes, d.removeSpare(sp))
	}
	return writes
}

// addSpare starts a copy of a task. The update's scope is the spare's id, so a second request, ours or a rerun's, adds nothing.
func (d *drainer) addSpare(t *taskView, job *jobView) write {
	var err error
	_, others := job.count()
	mark := task.Surge{Instance: job.nextSpare, Host: t.Host, Others: others}
	return write{
		send: func(ctx context.Context) error {
			var found []*aurora.ScheduledTask
			if found, err = d.client.GetTasksStatus(ctx, aurora.TaskQuery{TaskIds: []string{t.ID}}); len(found) == 0 {
				return nil
			}
			var key kiruna.UpdateKey
			if key, err = d.client.StartJobUpdate(ctx, surgeRequest(found[0].AssignedTask.Task, mark), "Adding a spare to drain "+t.Host); err == nil {
				d.abortSurge(ctx, key)
			}
			return nil
		},
		record: func(error) []Blocker {
			state := &d.jobs[t.Job].spares
			if mayHaveArrived(err) {
				d.spareJobs[t.Job], state.sent = true, time.Now()
			}
			switch _, refused := errors.AsType[*kiruna.ResponseError](err); {
			case err == nil, errors.Is(err, kiruna.ErrNoChange), errors.Is(err, kiruna.ErrJobUpdating): // or another drain came first
				return nil
			case refused && !mayHaveArrived(err) && !errors.Is(err, kiruna.ErrUnavailable):
				state.refused, state.refusal = time.Now(), err.Error()
				return nil
			}
			return []Blocker{t.blocker(ReasonRequest, "adding a spare: "+err.Error())}
		},
	}
}

// surgeRequest returns the update that adds a spare. It creates the task as it starts, and never removes it.
func surgeRequest(config *aurora.TaskConfig, mark task.Surge) *aurora.JobUpdateRequest {
	return &aurora.JobUpdateRequest{
		TaskConfig: rollout.AsStored(config), InstanceCount: mark.Instance + 1, Metadata: mark.Metadata(),
		Settings: &aurora.JobUpdateSettings{
			UpdateStrategy:           &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: 1}},
			UpdateGroupSize:          1,
			MaxFailedInstances:       1,
			UpdateOnlyTheseInstances: task.Ranges([]int32{mark.Instance}),
		},
	}
}

// abortSurge ends an update that has added its spare. It would block the job's deploys until the spare ran, which may be never.
func (d *drainer) abortSurge(ctx context.Context, key kiruna.UpdateKey) {
	_ = d.client.AbortJobUpdate(ctx, key, "The spare has been added, and stays") // it has ended, or the next round tries again
}

func (d *drainer) removeSpare(sp *spare) write {
	var err error
	return write{
		send: func(ctx context.Context) error {
			_, err = d.client.KillInstancesWithMessage(ctx, sp.task.Job, "Removing the spare for the drain of "+sp.Host, sp.Instance)
			return nil
		},
		record: func(error) []Blocker {
			if err == nil {
				delete(d.jobs[sp.task.Job].instances, sp.Instance) // it may end before a read sees it KILLING
				return nil
			}
			return []Blocker{{Host: sp.Host, Job: sp.task.Job, Reason: ReasonRequest, Detail: fmt.Sprintf("removing the spare, instance %d: %v", sp.Instance, err)}}
		},
	}
}
