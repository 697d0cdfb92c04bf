package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Before there were leases, a drain added a spare by an update of the job, and left a free id below it. That update is
// read here as a dead lease.

// oldHolderOf returns nil for any other update.
func oldHolderOf(update *aurora.JobUpdateSummary) *Holder {
	id, err := strconv.ParseInt(task.Mark(update, task.SurgeKey), 10, 32)
	if err != nil {
		return nil
	}
	added := time.UnixMilli(update.State.CreatedTimestampMs).UTC()
	return &Holder{
		Purpose: Purpose{Operation: "drain", Hosts: []string{task.Mark(update, task.SurgeHostKey)}, Spare: new(int32(id))},
		User:    update.User,
		Process: "an earlier release",
		Taken:   added.Add(-Bound),
		Renewed: added,
		Dead:    true,
		job:     *update.Key.Job,
	}
}

// oldSpares returns the holders of such spares among a job's live tasks. An instance is no longer one if the job has
// been deployed or resized with it.
func (m *Manager) oldSpares(ctx context.Context, job aurora.JobKey, live []*aurora.ScheduledTask) ([]*Holder, error) {
	ids := task.Instances(live)
	if len(ids) == 0 || int(ids[len(ids)-1]) < len(ids) {
		return nil, nil
	}
	state := fmt.Sprint(len(ids), slices.MaxFunc(live, task.CompareInstances).AssignedTask.TaskId)
	m.mu.Lock()
	known := m.noSpare[job] == state
	m.mu.Unlock()
	if known {
		return nil, nil
	}
	spares, err := m.readOldSpares(ctx, job, ids)
	if err == nil && len(spares) == 0 {
		m.mu.Lock()
		m.noSpare[job] = state
		m.mu.Unlock()
	}
	return spares, err
}

func (m *Manager) readOldSpares(ctx context.Context, job aurora.JobKey, ids []int32) ([]*Holder, error) {
	updates, err := m.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &job})
	if err != nil {
		return nil, err
	}
	var spares []*Holder
	size := 0 // of the job, with one spare
	for _, update := range updates {
		h := oldHolderOf(update)
		if h == nil || !slices.Contains(ids, *h.Spare) {
			continue
		}
		spare, err := m.findSpare(ctx, h)
		if err != nil && !errors.Is(err, ErrSpareKept) {
			return nil, err
		}
		if spare != nil {
			spares = append(spares, h)
			size, _ = strconv.Atoi(task.Mark(update, task.ScaleKey))
		}
	}
	if len(ids)-len(spares) != size-1 {
		return nil, nil
	}
	return spares, nil
}

// clearOldSpare takes the next step to remove such a spare, and returns its holder, or nil if there is none.
func (m *Manager) clearOldSpare(ctx context.Context, job aurora.JobKey) (*Holder, error) {
	active, err := m.client.GetTasksWithoutConfigs(ctx, task.Query(job, aurora.ACTIVE_STATES...))
	if err != nil {
		return nil, err
	}
	spares, err := m.oldSpares(ctx, job, task.Live(active))
	if len(spares) == 0 {
		return nil, err
	}
	h := spares[0]
	if err := m.AbortScaleUp(ctx, job); err != nil {
		return h, err
	}
	h.waits, err = m.killIfIdle(ctx, h, new(availability.Tracker))
	return h, err
}

// AbortScaleUp aborts a job's active update if it only adds instances, for a scale-up or an old spare. Whoever started
// it meant to abort it at once. Its tasks stay, pending or not.
func (m *Manager) AbortScaleUp(ctx context.Context, job aurora.JobKey) error {
	query := aurora.JobUpdateQuery{JobKey: &job, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES}
	active, err := m.client.GetJobUpdateSummaries(ctx, query)
	if len(active) > 0 && task.IsScaleUp(active[0]) {
		err = m.client.AbortJobUpdate(ctx, task.UpdateKeyOf(active[0].Key), "Its instances have been added, and stay")
	}
	if m.outcome(err) == Invalid { // it has just ended by itself
		return nil
	}
	return err
}
