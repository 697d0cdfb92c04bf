package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// A pass is one run through an update's instances. Each resume, rollback and failover starts a new
// one from the beginning, in which the instances that are already right succeed at once.
type pass struct {
	*update
	*direction
	target       layout          // an instance that is not in it is to be removed
	idle         []int32         // not yet reached, in order
	working      map[int32]int32 // in progress, with how often each one's task has ended
	lastDelivery time.Time       // when the latest change to a task will have reached it
	failures     int32           // instances that have failed
}

// An action is what an instance in progress needs next.
type action int

const (
	await action = iota // a change of state
	watch               // the time in RUNNING to pass
	killOld
	addNew
	succeeded
	instanceFailed
)

type step struct {
	id     int32
	first  bool // the instance was reached only now
	action action
}

func (st step) isFinal() bool { return st.action == succeeded || st.action == instanceFailed }

func (s *Scheduler) startPass(u *update) {
	p := &pass{update: u, direction: u.direction(), target: u.diff.after, idle: u.order, working: map[int32]int32{}}
	if p.direction == backward {
		p.target, p.idle = u.diff.before, slices.Clone(u.order)
		slices.Reverse(p.idle)
	}
	u.pass = p
	s.evaluate(p, nil)
}

// notifyUpdater passes a task's change on to its job's update, unless it is out of date by then. Changes
// arrive in order but late, so they race with the placing of a crashed task's replacement.
func (s *Scheduler) notifyUpdater(t *task) {
	u, record, id := t.job.activeUpdate(), t.ScheduledTask, t.instance()
	if u == nil || u.pass == nil || u.diff.before[id] == nil && u.diff.after[id] == nil {
		return
	}
	p, deleted := u.pass, t.deleted
	lag := time.Duration(s.rand.Int64N(2 * int64(s.settings.Timings.Schedule)))
	lag = max(lag, p.lastDelivery.Sub(s.now))
	p.lastDelivery = s.now.Add(lag)
	s.after(lag, func() {
		switch {
		case u.pass != p || t.Status != record.Status || t.deleted != deleted:
		case deleted:
			s.evaluate(p, &instanceChange{id, t.job.active[id]})
		default:
			s.evaluate(p, &instanceChange{id, t})
		}
	})
}

// An instanceChange names an instance and its task, which is nil if it has none.
type instanceChange struct {
	id   int32
	task *task
}

// evaluate moves a pass on as far as it can go.
func (s *Scheduler) evaluate(p *pass, change *instanceChange) {
	if s.pulseExpired(p.update) {
		s.setStatus(p.update, p.awaiting, null, "Pulses from external service have timed out.")
		return
	}
	var steps []step
	if change != nil {
		if _, working := p.working[change.id]; working {
			steps = append(steps, step{id: change.id, action: s.checkInstance(p, change.id, change.task)})
		}
	}
	if !p.tooManyFailed() {
		steps = append(steps, s.startInstances(p)...)
	}
	if s.shouldPause(p, steps) {
		s.setStatus(p.update, p.paused, null, "Update auto paused")
		if s.settings.Version == 22 {
			return // the outcome of the batch's last instance is stored only on resume
		}
		steps = slices.DeleteFunc(steps, func(st step) bool { return !st.isFinal() })
	}
	for _, st := range steps {
		s.recordStep(p, st)
	}
	switch {
	case p.tooManyFailed():
		s.fail(p, steps)
	case p.over():
		s.setStatus(p.update, p.complete, null, null)
	default:
		for _, st := range steps {
			s.act(p, st)
		}
	}
}

func (p *pass) tooManyFailed() bool { return p.failures > p.plan.Settings.MaxFailedInstances }
func (p *pass) over() bool          { return len(p.idle) == 0 && len(p.working) == 0 }

// startInstances starts on as many more instances as the strategy allows.
func (s *Scheduler) startInstances(p *pass) []step {
	var steps []step
	for len(p.idle) > 0 {
		group := p.idle[:min(p.freeSlots(), len(p.idle))]
		p.idle = p.idle[len(group):]
		for _, id := range group {
			if s.settings.Version > 22 && p.direction == forward && p.recorded(id, forward.failed, null) {
				p.failures++
				continue
			}
			p.working[id] = 0
			steps = append(steps, step{id: id, first: true, action: s.checkInstance(p, id, p.job.active[id])})
		}
		if len(p.working) > 0 {
			break
		}
	}
	return steps
}

// freeSlots returns how many more instances may be started now.
func (p *pass) freeSlots() int {
	sizes := p.strategy.sizes
	last := int(sizes[len(sizes)-1])
	switch {
	case p.strategy.queue:
		return last - len(p.working)
	case len(p.working) > 0:
		return 0
	case !p.strategy.variable:
		return last
	}
	// Find the batch, as cut going forward, that holds the next instance. Its index in the order:
	index := len(p.order) - len(p.idle)
	if p.direction == backward {
		index = len(p.idle) - 1
	}
	size := last
	for _, n := range sizes {
		if index < int(n) {
			size = int(n)
			break
		}
		index -= int(n)
	}
	if p.direction == backward {
		return index%size + 1
	}
	return size
}

// checkInstance compares an instance's task with what it should be, and ends the work on it if it is done.
func (s *Scheduler) checkInstance(p *pass, id int32, t *task) action {
	v := s.compare(p, id, t)
	if v == instanceFailed {
		p.failures++
	}
	if v == instanceFailed || v == succeeded {
		delete(p.working, id)
	}
	return v
}

func (s *Scheduler) compare(p *pass, id int32, t *task) action {
	want, settings := p.target[id], p.plan.Settings
	gone := t == nil || t.Status != killing && t.wasEver(killing)
	switch {
	case gone && want == nil:
		return succeeded
	case gone:
		return addNew
	case want == nil || !want.equal(t.config):
		if t.killable() {
			return killOld
		}
	case t.Status == running && s.nowMs()-t.since() >= int64(settings.MinWaitInInstanceRunningMs):
		return succeeded
	case t.Status == running:
		return watch
	case ended(t.Status):
		p.working[id]++
		if p.working[id] > settings.MaxPerInstanceFailures {
			return instanceFailed
		}
	}
	return await
}

// shouldPause reports whether the steps reach an instance that the update has not looked at before.
// 0.22 also pauses once after the last batch.
func (s *Scheduler) shouldPause(p *pass, steps []step) bool {
	if !p.strategy.autoPause || p.direction != forward || p.tooManyFailed() {
		return false
	}
	first, known := p.seen == nil, len(p.seen)
	if p.over() {
		p.seen = nil
		return s.settings.Version == 22 && !first
	}
	if first {
		p.seen = map[int32]bool{}
	}
	for _, st := range steps {
		p.seen[st.id] = true
	}
	return !first && len(p.seen) > known
}

func (s *Scheduler) recordStep(p *pass, st step) {
	if st.first && st.action == succeeded && len(p.history[st.id]) == 0 {
		return // it needed no change
	}
	if st.first {
		s.recordOnce(p.update, st.id, p.begun, null)
	}
	if st.action == succeeded {
		s.recordOnce(p.update, st.id, p.succeeded, null)
	}
	if st.action == instanceFailed {
		s.recordOnce(p.update, st.id, p.failed, null)
	}
}

func (s *Scheduler) fail(p *pass, steps []step) {
	to, message := aurora.JobUpdateStatus_FAILED, null
	if p.direction == forward && p.plan.Settings.RollbackOnFailure {
		to = rollingBack
	}
	if i := slices.IndexFunc(steps, func(st step) bool { return st.action == instanceFailed }); i >= 0 {
		message = fmt.Sprintf("Latest failure: instance %d exited.", steps[i].id)
	}
	s.setStatus(p.update, to, null, message)
}

func (s *Scheduler) act(p *pass, st step) {
	u, t := p.update, p.job.active[st.id]
	switch {
	case st.action == addNew && t == nil:
		s.addTasks(p.target[st.id], st.id, 1)
	case st.action == killOld && t != nil:
		s.killForUpdate(p, t)
	case st.action == watch:
		leader := s.leader
		s.after(time.Duration(u.plan.Settings.MinWaitInInstanceRunningMs)*time.Millisecond, func() {
			// The timer outlives a pause, but not its leader.
			if u.pass != nil && s.leader == leader {
				s.evaluate(u.pass, &instanceChange{st.id, u.job.active[st.id]})
			}
		})
	}
}

func (s *Scheduler) killForUpdate(p *pass, t *task) {
	u, id := p.update, t.instance()
	message := "Killed for job update " + u.header.Key.ID
	policy := p.slaPolicy(id)
	if policy == nil {
		s.move(t, killing, message)
		return
	}
	s.recordOnce(u, id, p.begun, "Checking SLA before continuing.")
	wanted := func() bool { return u.pass == p && t.killable() }
	kill := func() {
		if wanted() {
			s.record(u, id, p.begun, "SLA check passed, continuing.")
			s.move(t, killing, message)
		}
	}
	retry := s.settings.Timings.SLARetry
	var try func(wait time.Duration)
	try = func(wait time.Duration) {
		switch {
		case !wanted():
		case t.host == nil:
			kill()
		default:
			s.ifSLAAllows(t, policy, nil, kill)
			s.after(wait, func() { try(2 * retry) })
		}
	}
	s.after(0, func() { try(retry) })
}

// slaPolicy returns the policy that guards the killing of an instance, if there is one.
func (p *pass) slaPolicy(id int32) *aurora.SlaPolicy {
	switch {
	case !p.plan.Settings.GetSlaAware():
		return nil
	case p.direction == forward && p.plan.DesiredState != nil:
		return p.plan.DesiredState.Task.SlaPolicy
	case p.target[id] != nil:
		return p.target[id].SlaPolicy
	default:
		return nil
	}
}
