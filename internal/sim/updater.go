package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// A pass is one walk through an update's instances. Each resume, rollback and failover starts a new
// one from the beginning, in which the instances that are already right succeed at once.
type pass struct {
	*update
	*direction
	target   layout          // an instance that is not in it is to be removed
	idle     []int32         // not yet reached, in order
	working  map[int32]int32 // in progress, with how often each one's task has ended
	lastNews time.Time       // when the latest change to a task will have reached it
	losses   int32           // instances that have failed
}

// A verdict is what an instance in progress needs next.
type verdict int

const (
	await verdict = iota // a change of state
	watch                // the time in RUNNING to pass
	killOld
	addNew
	succeeded
	gaveUp
)

type step struct {
	id      int32
	first   bool // the instance was reached only now
	verdict verdict
}

func (st step) closes() bool { return st.verdict == succeeded || st.verdict == gaveUp }

func (s *Scheduler) startPass(u *update) {
	p := &pass{update: u, direction: u.direction(), target: u.diff.after, idle: u.order, working: map[int32]int32{}}
	if p.direction == backward {
		p.target, p.idle = u.diff.before, slices.Clone(u.order)
		slices.Reverse(p.idle)
	}
	u.pass = p
	s.evaluate(p, nil)
}

// tellUpdater passes a task's change on to its job's update, unless it is out of date by then. News
// arrives in order but late, so it races with the placing of a crashed task's replacement.
func (s *Scheduler) tellUpdater(t *task) {
	u, record, id := t.job.activeUpdate(), t.ScheduledTask, t.instance()
	if u == nil || u.pass == nil || u.diff.before[id] == nil && u.diff.after[id] == nil {
		return
	}
	p, deleted := u.pass, t.deleted
	lag := time.Duration(s.rand.Int64N(2 * int64(s.settings.Timings.Schedule)))
	lag = max(lag, p.lastNews.Sub(s.now))
	p.lastNews = s.now.Add(lag)
	s.after(lag, func() {
		switch {
		case u.pass != p || t.Status != record.Status || t.deleted != deleted:
		case deleted:
			s.evaluate(p, &sighting{id, t.job.active[id]})
		default:
			s.evaluate(p, &sighting{id, t})
		}
	})
}

// A sighting is news of one instance: its task, or nil if it has none.
type sighting struct {
	id   int32
	task *task
}

// evaluate moves a pass on as far as it can go.
func (s *Scheduler) evaluate(p *pass, news *sighting) {
	if s.pulseExpired(p.update) {
		s.setStatus(p.update, p.awaiting, null, "Pulses from external service have timed out.")
		return
	}
	var steps []step
	if news != nil {
		if _, working := p.working[news.id]; working {
			steps = append(steps, step{id: news.id, verdict: s.judge(p, news.id, news.task)})
		}
	}
	if !p.lost() {
		steps = append(steps, s.reach(p)...)
	}
	if p.shouldPause(steps) {
		s.setStatus(p.update, p.paused, null, "Update auto paused")
		steps = slices.DeleteFunc(steps, func(st step) bool { return !st.closes() })
	}
	for _, st := range steps {
		s.recordStep(p, st)
	}
	switch {
	case p.lost():
		s.fail(p, steps)
	case p.over():
		s.setStatus(p.update, p.complete, null, null)
	default:
		for _, st := range steps {
			s.act(p, st)
		}
	}
}

func (p *pass) lost() bool { return p.losses > p.plan.Settings.MaxFailedInstances }
func (p *pass) over() bool { return len(p.idle) == 0 && len(p.working) == 0 }

// reach starts on as many more instances as the strategy allows.
func (s *Scheduler) reach(p *pass) []step {
	var steps []step
	for len(p.idle) > 0 {
		group := p.idle[:min(p.room(), len(p.idle))]
		p.idle = p.idle[len(group):]
		for _, id := range group {
			if p.direction == forward && p.recorded(id, forward.failed, null) {
				p.losses++
				continue
			}
			p.working[id] = 0
			steps = append(steps, step{id: id, first: true, verdict: s.judge(p, id, p.job.active[id])})
		}
		if len(p.working) > 0 {
			break
		}
	}
	return steps
}

// room returns how many more instances may be started now.
func (p *pass) room() int {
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

// judge compares an instance's task with what it should be, and counts the instance out if it is done.
func (s *Scheduler) judge(p *pass, id int32, t *task) verdict {
	v := s.compare(p, id, t)
	if v == gaveUp {
		p.losses++
	}
	if v == gaveUp || v == succeeded {
		delete(p.working, id)
	}
	return v
}

func (s *Scheduler) compare(p *pass, id int32, t *task) verdict {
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
		if p.working[id]++; p.working[id] > settings.MaxPerInstanceFailures {
			return gaveUp
		}
	}
	return await
}

// shouldPause reports whether the steps reach an instance that the update has not looked at before.
func (p *pass) shouldPause(steps []step) bool {
	if !p.strategy.autoPause || p.direction != forward || p.over() {
		return false
	}
	first, known := p.seen == nil, len(p.seen)
	if first {
		p.seen = map[int32]bool{}
	}
	for _, st := range steps {
		p.seen[st.id] = true
	}
	return !first && len(p.seen) > known
}

func (s *Scheduler) recordStep(p *pass, st step) {
	if st.first && st.verdict == succeeded && len(p.history[st.id]) == 0 {
		return // it was right all along
	}
	if st.first {
		s.recordOnce(p.update, st.id, p.begun, null)
	}
	switch st.verdict {
	case succeeded:
		s.recordOnce(p.update, st.id, p.succeeded, null)
	case gaveUp:
		s.recordOnce(p.update, st.id, p.failed, null)
	default:
	}
}

func (s *Scheduler) fail(p *pass, steps []step) {
	to, message := aurora.JobUpdateStatus_FAILED, null
	if p.direction == forward && p.plan.Settings.RollbackOnFailure {
		to = rollingBack
	}
	if i := slices.IndexFunc(steps, func(st step) bool { return st.verdict == gaveUp }); i >= 0 {
		message = fmt.Sprintf("Latest failure: instance %d exited.", steps[i].id)
	}
	s.setStatus(p.update, to, null, message)
}

func (s *Scheduler) act(p *pass, st step) {
	u, t := p.update, p.job.active[st.id]
	switch {
	case st.verdict == addNew && t == nil:
		s.addTasks(p.target[st.id], st.id, 1)
	case st.verdict == killOld && t != nil:
		s.killForUpdate(p, t)
	case st.verdict == watch:
		leader := s.leader
		s.after(time.Duration(u.plan.Settings.MinWaitInInstanceRunningMs)*time.Millisecond, func() {
			// The timer outlives a pause, but not its leader.
			if u.pass != nil && s.leader == leader {
				s.evaluate(u.pass, &sighting{st.id, u.job.active[st.id]})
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
