package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	rollingForward       = aurora.JobUpdateStatus_ROLLING_FORWARD
	rollingBack          = aurora.JobUpdateStatus_ROLLING_BACK
	forwardPaused        = aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED
	backPaused           = aurora.JobUpdateStatus_ROLL_BACK_PAUSED
	forwardAwaitingPulse = aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE
	backAwaitingPulse    = aurora.JobUpdateStatus_ROLL_BACK_AWAITING_PULSE
)

// A direction holds the states and instance actions of one way of rolling.
type direction struct {
	rolling, paused, awaiting, complete aurora.JobUpdateStatus
	begun, succeeded, failed            aurora.JobUpdateAction
}

var (
	forward = &direction{
		rollingForward, forwardPaused, forwardAwaitingPulse, aurora.JobUpdateStatus_ROLLED_FORWARD,
		aurora.JobUpdateAction_INSTANCE_UPDATING, aurora.JobUpdateAction_INSTANCE_UPDATED,
		aurora.JobUpdateAction_INSTANCE_UPDATE_FAILED,
	}
	backward = &direction{
		rollingBack, backPaused, backAwaitingPulse, aurora.JobUpdateStatus_ROLLED_BACK,
		aurora.JobUpdateAction_INSTANCE_ROLLING_BACK, aurora.JobUpdateAction_INSTANCE_ROLLED_BACK,
		aurora.JobUpdateAction_INSTANCE_ROLLBACK_FAILED,
	}
)

type update struct {
	job      *job
	header   *aurora.JobUpdateSummary // without its state
	plan     *aurora.JobUpdateInstructions
	diff     diff
	order    []int32
	strategy strategy

	status         aurora.JobUpdateStatus
	events         []*aurora.JobUpdateEvent
	instanceEvents []*aurora.JobInstanceUpdateEvent
	history        map[int32][]*aurora.JobInstanceUpdateEvent // the same, by instance
	modifiedMs     int64
	sequence       uint64 // of the last modification

	// A new leader loses these.
	pass    *pass          // nil unless rolling
	seen    map[int32]bool // the instances evaluated so far, for auto-pause
	pulseMs int64
}

// direction returns which way an active update is going, and nil for one that has ended.
func (u *update) direction() *direction {
	switch u.status {
	case rollingForward, forwardPaused, forwardAwaitingPulse:
		return forward
	case rollingBack, backPaused, backAwaitingPulse:
		return backward
	default:
		return nil
	}
}

func (u *update) gated() bool { return u.plan.Settings.GetBlockIfNoPulsesAfterMs() > 0 }

func (s *Scheduler) pulseExpired(u *update) bool {
	return u.gated() && s.nowMs()-u.pulseMs >= int64(u.plan.Settings.GetBlockIfNoPulsesAfterMs())
}

func (j *job) activeUpdate() *update {
	if n := len(j.updates); n > 0 && j.updates[n-1].direction() != nil {
		return j.updates[n-1]
	}
	return nil
}

func (u *update) summary() *aurora.JobUpdateSummary {
	summary := *u.header
	summary.State = &aurora.JobUpdateState{
		Status: u.status, CreatedTimestampMs: u.events[0].TimestampMs, LastModifiedTimestampMs: u.modifiedMs,
	}
	return &summary
}

func (u *update) details() *aurora.JobUpdateDetails {
	return &aurora.JobUpdateDetails{
		Update:       &aurora.JobUpdate{Summary: u.summary(), Instructions: u.plan},
		UpdateEvents: u.events, InstanceEvents: u.instanceEvents,
	}
}

// setStatus writes an update event, and starts or stops the work to match.
func (s *Scheduler) setStatus(u *update, to aurora.JobUpdateStatus, user, message string) {
	e := &aurora.JobUpdateEvent{Status: to, TimestampMs: s.nowMs(), User: optional(user), Message: optional(message)}
	u.events = append(u.events, e)
	u.status = to
	u.pass = nil
	s.modified(u)
	if d := u.direction(); d == nil {
		s.planUpdatePruning()
	} else if to == d.rolling {
		s.startPass(u)
	}
}

// record writes an instance event.
func (s *Scheduler) record(u *update, id int32, action aurora.JobUpdateAction, message string) {
	e := &aurora.JobInstanceUpdateEvent{InstanceId: id, TimestampMs: s.nowMs(), Action: action, Message: optional(message)}
	u.instanceEvents = append(u.instanceEvents, e)
	u.history[id] = append(u.history[id], e)
	s.modified(u)
}

func (s *Scheduler) modified(u *update) {
	u.modifiedMs = s.nowMs()
	u.sequence = s.next()
	s.stored()
}

func (s *Scheduler) recordOnce(u *update, id int32, action aurora.JobUpdateAction, message string) {
	if !u.recorded(id, action, message) {
		s.record(u, id, action, message)
	}
}

func (u *update) recorded(id int32, action aurora.JobUpdateAction, message string) bool {
	return slices.ContainsFunc(u.history[id], func(e *aurora.JobInstanceUpdateEvent) bool {
		return e.Action == action && (message == null || e.GetMessage() == message)
	})
}

func oldestFirst(a, b *update) int { return cmp.Compare(a.sequence, b.sequence) }

// recoverUpdates rebuilds, as a new leader does, what the last one kept in memory.
func (s *Scheduler) recoverUpdates() {
	for _, u := range slices.SortedFunc(maps.Values(s.updates), oldestFirst) {
		d := u.direction()
		if d == nil {
			continue
		}
		u.pass, u.seen, u.pulseMs = nil, nil, 0
		if u.status != d.awaiting {
			u.pulseMs = min(u.events[len(u.events)-1].TimestampMs, s.nowMs()-1) // no failover is instant
		}
		if u.status == rollingForward {
			u.seen = filterOf(slices.Collect(maps.Keys(u.history)))
		}
		if u.status == d.rolling {
			s.startPass(u)
		}
	}
}

func (s *Scheduler) lookUp(key *aurora.JobUpdateKey) *update {
	if u := s.updates[key.ID]; u != nil && u.header.Key.Equals(key) {
		return u
	}
	return nil
}

// control carries out a person's command. target returns the state that it leads to, if it has one.
func (s *Scheduler) control(key *aurora.JobUpdateKey, message, unknown string,
	target func(*update) (aurora.JobUpdateStatus, bool),
) *aurora.Response {
	if key == nil || !validKey(key.Job) || checkMessage(message) != nil {
		return bareFailure()
	}
	u := s.lookUp(key)
	if u == nil {
		return invalid("%s %s", unknown, updateKeyText(key))
	}
	switch to, ok := target(u); {
	case !ok:
		return invalid("Cannot transition update from %v to null", u.status)
	case to != u.status && u.direction() == nil:
		return invalid("Cannot transition update from %v to %v", u.status, to)
	case to != u.status:
		s.setStatus(u, to, s.user, message)
	}
	return done()
}

const unknownUpdate = "Update does not exist"

func (s *Scheduler) pauseJobUpdate(a *aurora.AuroraSchedulerManagerPauseJobUpdateArgs) *aurora.Response {
	return s.control(a.Key, a.Message, unknownUpdate, func(u *update) (aurora.JobUpdateStatus, bool) {
		return orZero(u.direction()).paused, u.direction() != nil
	})
}

func (s *Scheduler) resumeJobUpdate(a *aurora.AuroraSchedulerManagerResumeJobUpdateArgs) *aurora.Response {
	return s.control(a.Key, a.Message, unknownUpdate+":", func(u *update) (aurora.JobUpdateStatus, bool) {
		switch d := u.direction(); {
		case d == nil:
			return 0, false
		case u.status == d.awaiting || s.pulseExpired(u):
			return d.awaiting, u.status != d.rolling
		default:
			return d.rolling, true
		}
	})
}

func (s *Scheduler) abortJobUpdate(a *aurora.AuroraSchedulerManagerAbortJobUpdateArgs) *aurora.Response {
	return s.control(a.Key, a.Message, unknownUpdate, func(*update) (aurora.JobUpdateStatus, bool) {
		return aurora.JobUpdateStatus_ABORTED, true
	})
}

func (s *Scheduler) rollbackJobUpdate(a *aurora.AuroraSchedulerManagerRollbackJobUpdateArgs) *aurora.Response {
	return s.control(a.Key, a.Message, unknownUpdate, func(*update) (aurora.JobUpdateStatus, bool) {
		return rollingBack, true
	})
}

func (s *Scheduler) pulseJobUpdate(a *aurora.AuroraSchedulerManagerPulseJobUpdateArgs) *aurora.Response {
	switch {
	case a.Key == nil || !validKey(a.Key.Job) || a.Key.ID == null:
		return bareFailure()
	case blank(a.Key.ID):
		return blankArgument()
	}
	status := aurora.JobUpdatePulseStatus_FINISHED
	if u := s.lookUp(a.Key); u != nil && u.gated() && u.direction() != nil {
		status, u.pulseMs = aurora.JobUpdatePulseStatus_OK, s.nowMs()
		s.after(s.settings.Timings.Schedule, func() {
			if d := u.direction(); d != nil && u.status == d.awaiting {
				u.pulseMs = s.nowMs() // the real one can act within a millisecond, and so within any timeout
				s.setStatus(u, d.rolling, null, null)
			}
		})
	}
	return result(&aurora.Result_{PulseJobUpdateResult_: &aurora.PulseJobUpdateResult_{Status: status}})
}

// findUpdates returns the updates that match a query, last modified first.
func (s *Scheduler) findUpdates(q *aurora.JobUpdateQuery) ([]*update, *aurora.Response) {
	var found []*update
	switch {
	case q == nil:
		return nil, bareFailure()
	case q.Offset < 0:
		return nil, failure("%d", q.Offset)
	case q.Key != nil:
		found = []*update{s.lookUp(q.Key)}
	case q.JobKey != nil:
		found = slices.Clone(s.jobOrEmpty(*q.JobKey).updates)
	default:
		found = slices.Collect(maps.Values(s.updates))
	}
	statuses := filterOf(q.UpdateStatuses)
	found = slices.DeleteFunc(found, func(u *update) bool {
		return u == nil || !statuses.admits(u.status) || q.JobKey != nil && *q.JobKey != u.job.key ||
			!admitsString(q.Role, u.job.key.Role) || !admitsString(q.User, u.header.User)
	})
	slices.SortFunc(found, func(a, b *update) int { return oldestFirst(b, a) })
	return page(found, q.Offset, q.Limit), nil
}

func (s *Scheduler) getJobUpdateSummaries(a *aurora.ReadOnlySchedulerGetJobUpdateSummariesArgs) *aurora.Response {
	found, refusal := s.findUpdates(a.JobUpdateQuery)
	r := &aurora.GetJobUpdateSummariesResult_{}
	for _, u := range found {
		r.UpdateSummaries = append(r.UpdateSummaries, u.summary())
	}
	return cmp.Or(refusal, result(&aurora.Result_{GetJobUpdateSummariesResult_: r}))
}

func (s *Scheduler) getJobUpdateDetails(a *aurora.ReadOnlySchedulerGetJobUpdateDetailsArgs) *aurora.Response {
	r := &aurora.GetJobUpdateDetailsResult_{DetailsList: []*aurora.JobUpdateDetails{}}
	switch {
	case a.Query != nil:
		found, refusal := s.findUpdates(a.Query)
		for _, u := range found {
			r.DetailsList = append(r.DetailsList, u.details())
		}
		return cmp.Or(refusal, result(&aurora.Result_{GetJobUpdateDetailsResult_: r}))
	case a.Key == nil:
		return failure("Either key or query must be set.")
	case s.lookUp(a.Key) == nil:
		return invalid("Invalid update: %s", updateKeyText(a.Key))
	}
	r.Details, r.DetailsList = s.lookUp(a.Key).details(), nil
	return result(&aurora.Result_{GetJobUpdateDetailsResult_: r},
		"The key argument is deprecated, use the query argument instead")
}
