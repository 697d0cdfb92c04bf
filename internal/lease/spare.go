package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

var (
	// ErrOtherInstance means that a spare would no longer get the id that its lease names. Take a new lease.
	ErrOtherInstance = errors.New("the job's instances have changed")
	// ErrSpareKept means that an instance was not killed, since the job may now count it as its own.
	ErrSpareKept = errors.New("the job has been changed since it was named as a spare")
)

// Why a dead lease stays for a moment.
const (
	watching = "the spare stays until the job's own instances have been seen to run for a while"
	ending   = "the spare is ending"
)

// NextInstance returns the id that addInstances would choose for a job with these active tasks.
func NextInstance(active []*aurora.ScheduledTask) *int32 {
	next := int32(0)
	for _, t := range active {
		next = max(next, t.AssignedTask.InstanceId+1)
	}
	return &next
}

// Spares returns the instances that are not the job's own, given its holder, which may be nil, and its active tasks.
// It makes requests only for a holder that is overdue, whose spare may have become one of the job's own, and for a job
// whose ids have a gap, which may have a spare of a release that had no leases.
func (m *Manager) Spares(
	ctx context.Context, job aurora.JobKey, h *Holder, active []*aurora.ScheduledTask,
) ([]int32, error) {
	var ids []int32
	if h != nil && h.Spare != nil && !slices.ContainsFunc(active, h.predatesSpare) {
		var err error
		if !m.SeemsAlive(h) && slices.Contains(task.Instances(active), *h.Spare) {
			_, err = m.findSpare(ctx, h)
		}
		switch {
		case err == nil:
			ids = append(ids, *h.Spare)
		case !errors.Is(err, ErrSpareKept):
			return nil, err
		}
	}
	old, err := m.oldSpares(ctx, job, task.Without(task.Live(active), ids))
	for _, spare := range old {
		ids = append(ids, *spare.Spare)
	}
	return ids, err
}

// ReadOwn reads a job's lease, and then its active tasks with read. It leaves out those of spares.
func (m *Manager) ReadOwn(
	ctx context.Context, job aurora.JobKey, read task.Reader,
) (own []*aurora.ScheduledTask, spares []int32, err error) {
	h, err := m.Read(ctx, job)
	if err != nil {
		return nil, nil, err
	}
	readOwn := func(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
		active, err := read(ctx, query)
		if err == nil {
			spares, err = m.Spares(ctx, job, h, active)
		}
		return task.Without(active, spares), err
	}
	own, err = task.ReadActive(ctx, readOwn, job)
	return own, spares, err
}

// predatesSpare reports whether a task shows that the id which the lease names was in use before the spare could be
// added.
func (h *Holder) predatesSpare(t *aurora.ScheduledTask) bool {
	began, last := task.Span(t)
	earliest := h.Taken.Add(Bound).UnixMilli()
	return t.AssignedTask.InstanceId == *h.Spare && began < earliest && (!task.HasEnded(t) || last >= earliest)
}

// AddSpare adds the spare that the lease names, as a copy of the model instance. The lease must be ready, and active
// must be the job's tasks as read since. From then on only [Lease.RemoveSpare] ends the lease.
func (l *Lease) AddSpare(ctx context.Context, active []*aurora.ScheduledTask, model int32) error {
	if l.refused != nil {
		return l.refused
	}
	if *NextInstance(active) != *l.holder.Spare {
		return ErrOtherInstance
	}
	err := l.Do(ctx, func(ctx context.Context) error {
		return l.m.client.AddInstances(ctx, aurora.InstanceKey{JobKey: &l.holder.job, InstanceId: model}, 1)
	})
	if err == nil || l.m.outcome(err) == InDoubt {
		l.setSpare(true)
	}
	return err
}

func (l *Lease) setSpare(mayExist bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hasSpare = mayExist
}

// RemoveSpare kills the lease's spare, and releases the lease once that has ended. Call it at each round until it is
// done. It is done too with [ErrSpareKept]. The caller decides whether the job can do without the spare.
func (l *Lease) RemoveSpare(ctx context.Context) (done bool, err error) {
	if l.refused != nil {
		return true, nil
	}
	h, err := l.m.read(ctx, l.holder.Update.Job)
	if err != nil {
		return false, err
	}
	if !l.Is(h) {
		l.stop(ErrLost)
		return false, ErrLost
	}
	spare, err := l.m.findSpare(ctx, h)
	switch {
	case err != nil && !errors.Is(err, ErrSpareKept):
		return false, err
	case spare == nil:
		l.setSpare(false)
		l.Release(ctx)
		return true, err
	case task.IsLive(spare):
		return false, l.Do(ctx, func(ctx context.Context) error { return l.m.kill(ctx, h) })
	}
	return false, nil
}

func (m *Manager) kill(ctx context.Context, h *Holder) error {
	_, err := m.client.KillInstancesWithMessage(ctx, h.job, "Removing the spare of a drain", *h.Spare)
	return err
}

// findSpare returns the latest task of a holder's spare, or nil if the spare has gone or never came.
func (m *Manager) findSpare(ctx context.Context, h *Holder) (*aurora.ScheduledTask, error) {
	tasks, err := m.readSpare(ctx, h)
	if err != nil {
		return nil, err
	}
	latest := task.ByInstance(tasks)[*h.Spare]
	if latest == nil || task.HasEnded(latest) {
		// A read can fall between the end of a task and the creation of its replacement.
		if tasks, err = m.readSpare(ctx, h); err != nil {
			return nil, err
		}
		latest = task.ByInstance(tasks)[*h.Spare]
	}
	if latest == nil || task.HasEnded(latest) {
		return nil, nil
	}
	updates, err := m.client.GetJobUpdateDetails(ctx, aurora.JobUpdateQuery{JobKey: &h.job})
	if err != nil {
		return nil, err
	}
	began, added := h.added(tasks)
	counts := func(update *aurora.JobUpdateDetails) bool { return countsInstance(update.Update, *h.Spare, began) }
	if !added || slices.ContainsFunc(updates, counts) {
		return nil, fmt.Errorf("instance %d of %s stays: %w", *h.Spare, task.FormatJobKey(h.job), ErrSpareKept)
	}
	return latest, nil
}

func (m *Manager) readSpare(ctx context.Context, h *Holder) ([]*aurora.ScheduledTask, error) {
	query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&h.job}, InstanceIds: []int32{*h.Spare}}
	return m.client.GetTasksWithoutConfigs(ctx, query)
}

// added reports whether the holder added the instance that has these tasks, ended ones included, and when. If so, it
// began once, at a time when the holder could write. Its first task may have been pruned.
func (h *Holder) added(tasks []*aurora.ScheduledTask) (began int64, ok bool) {
	earliest := h.Taken.Add(Bound).UnixMilli()
	began = earliest
	starts := 0
	for _, t := range tasks {
		if first, _ := task.Span(t); t.AncestorId == "" && first >= earliest {
			began = first
			starts++
		}
	}
	inTime := began <= h.Renewed.Add(silence).UnixMilli()
	return began, starts <= 1 && inTime && !slices.ContainsFunc(tasks, h.predatesSpare)
}

// countsInstance reports whether an update has counted an instance among the job's own since that began. A deploy
// leaves a spare out of its scope, unless it wants the id.
func countsInstance(update *aurora.JobUpdate, id int32, began int64) bool {
	state := update.Summary.State
	scope := update.Instructions.Settings.UpdateOnlyTheseInstances
	return (task.IsActiveUpdate(state.Status) || state.LastModifiedTimestampMs > began) &&
		(len(scope) == 0 || task.InRanges(scope, id)) && !task.IsSurge(update.Summary)
}

// removal is how far this client has come with the spare of a dead lease.
type removal struct {
	sync.Mutex
	tracker availability.Tracker
	killed  time.Time // when the spare was first seen KILLING
	gone    time.Time // when it was first seen to have gone
}

// removeDeadSpare takes the next step to remove the spare of a dead lease, and says what it waits for, if anything.
func (m *Manager) removeDeadSpare(ctx context.Context, h *Holder) (waits string, err error) {
	r := m.removalOf(h)
	r.Lock()
	defer r.Unlock()
	spare, err := m.findSpare(ctx, h)
	switch {
	case errors.Is(err, ErrSpareKept):
		m.warn(ctx, err.Error())
		h.Spare = nil
		return "", nil
	case err != nil:
		return "", err
	case spare != nil && task.IsLive(spare):
		r.gone = time.Time{}
		return m.killIfIdle(ctx, h, &r.tracker)
	case spare != nil:
		if since(&r.killed) > renewal {
			return "the spare is still KILLING", nil
		}
		return ending, nil
	case since(&r.gone) < Bound: // another process's kill may be on its way, and must not hit a new instance
		return ending, nil
	}
	return "", nil
}

// since returns the time since the first call with the same argument.
func since(first *time.Time) time.Duration {
	if first.IsZero() {
		*first = time.Now()
	}
	return time.Since(*first)
}

func (m *Manager) removalOf(h *Holder) *removal {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.watched[h.Update.Job]; w != nil && w.id == h.Update.ID {
		return &w.removal
	}
	return new(removal)
}

// killIfIdle kills a spare that nobody watches over, unless the job needs it, and says what the spare waits for.
func (m *Manager) killIfIdle(ctx context.Context, h *Holder, tracker *availability.Tracker) (waits string, err error) {
	tracker.MinAge = task.MinAgeAfterCrash
	query := task.Query(h.job, aurora.ACTIVE_STATES...)
	var job availability.Job
	for !job.ReadTwice {
		read := availability.Read{Sent: time.Now(), Reached: h.Renewed, Spares: []int32{*h.Spare}}
		if read.Tasks, err = m.client.GetTasksWithoutConfigs(ctx, query); err != nil {
			return "", err
		}
		if job, err = tracker.Update(ctx, m.client, h.job, read); err != nil {
			return "", err
		}
	}
	needed := job.NeedSpare()
	if spare, _ := job.Instance(*h.Spare); spare.Running() && len(needed) > 0 {
		if i := slices.IndexFunc(needed, availability.Instance.Failing); i >= 0 {
			return "the spare stays while " + needed[i].String(), nil
		}
		return watching, nil
	}
	err = m.killIfStillDead(ctx, h)
	if m.outcome(err) == Updating {
		return "the spare stays while the job is being updated", nil
	}
	return ending, err
}

// killIfStillDead reads a lease again, since the reads before may have taken too long for a write without one, and
// kills its spare. If the scheduler is too slow for that twice in a row, the kill is sent as soon as it can be.
func (m *Manager) killIfStillDead(ctx context.Context, h *Holder) error {
	for late := 0; ; late++ {
		fresh := Fresh(ctx, time.Now())
		now, err := m.Read(ctx, h.job)
		if err != nil || now != nil && !now.Dead || h.Update.ID != "" && (now == nil || now.Update != h.Update) {
			return err
		}
		if late == 2 {
			return m.kill(AtOnce(ctx), h)
		}
		if err := m.kill(fresh, h); !errors.Is(err, ErrLate) {
			return err
		}
	}
}

// Clear takes the next step to clear what a dead operation has left on a job: its lease, and first its spare. It
// returns the holder that is left, live or dead, or nil.
func (m *Manager) Clear(ctx context.Context, job aurora.JobKey) (*Holder, error) {
	h, err := m.Read(ctx, job)
	switch {
	case err != nil:
		return nil, err
	case h == nil:
		return m.clearOldSpare(ctx, job)
	case !h.Dead:
		return h, nil
	}
	if err := m.clearDead(ctx, h); err != nil || h.waits != "" {
		return h, err
	}
	return nil, nil
}

// Finish is [Manager.Clear] until the job has no holder, or one that is seen to be alive.
func (m *Manager) Finish(ctx context.Context, job aurora.JobKey, onWait func(*Holder)) error {
	return m.wait(ctx, onWait, func() (bool, *Holder, error) {
		h, err := m.Clear(ctx, job)
		return h == nil || h.live, h, err
	})
}

// Keep makes the spare of a dead lease one of the job's own instances, for a deploy that wants its id. Read the job
// afresh when it returns: another process may have killed the spare just before.
func (m *Manager) Keep(ctx context.Context, dead *Holder) error {
	if err := m.abortDead(ctx, dead); err != nil {
		return err
	}
	poll.Sleep(ctx, Bound)
	return ctx.Err()
}

// JobsOfHosts returns the jobs that a drain of one of the hosts holds, or has left a spare in. It reads the summaries
// of all updates.
func (m *Manager) JobsOfHosts(ctx context.Context, hosts []string) ([]aurora.JobKey, error) {
	updates, err := m.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{})
	var jobs []aurora.JobKey
	for _, update := range updates {
		h := oldHolderOf(update)
		if Is(update) && task.IsActiveUpdate(update.State.Status) {
			h = holderOf(update)
		}
		if h != nil && slices.ContainsFunc(h.Hosts, func(host string) bool { return slices.Contains(hosts, host) }) {
			jobs = append(jobs, h.job)
		}
	}
	slices.SortFunc(jobs, task.CompareJobs)
	return slices.Compact(jobs), err
}
