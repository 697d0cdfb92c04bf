package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

// A blocker is reported again once it has lasted longWait, and then every remindEvery.
const (
	longWait    = 30 * time.Second
	remindEvery = 10 * time.Minute
)

// reportAfter returns how long a wait lasts before it is reported. Some are part of every move.
func reportAfter(reason Reason) time.Duration {
	switch reason {
	case ReasonStopping, ReasonReplacement, ReasonUnattended:
		return longWait
	case ReasonLease:
		return 3 * lease.Bound
	case ReasonOffer, ReasonSpare:
		return 5 * time.Second
	}
	return 0
}

func (t Task) blocker(reason Reason, format string, args ...any) Blocker {
	return Blocker{Host: t.Host, Job: t.Job, Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// key is what makes two blockers the same one.
func (b Blocker) key() Blocker { return Blocker{Host: b.Host, Job: b.Job, Reason: b.Reason} }

// distinct keeps the first blocker for each host, job and reason.
func distinct(blockers []Blocker) []Blocker {
	seen := make(map[Blocker]bool, len(blockers))
	return slices.DeleteFunc(blockers, func(b Blocker) bool {
		again := seen[b.key()]
		seen[b.key()] = true
		return again
	})
}

// notice is what has been reported of a blocker.
type notice struct {
	since         time.Time
	due           time.Duration // how long it will have lasted when it is next reported
	pendingReason string
}

// notify takes the present blockers, and emits those that are due or have a new pending reason.
func (d *drainer) notify(blockers []Blocker) {
	notices := make(map[Blocker]notice, len(blockers))
	for _, b := range blockers {
		n, known := d.notices[b.key()]
		if !known {
			n = notice{since: time.Now(), due: reportAfter(b.Reason)}
		}
		lasted := time.Since(n.since)
		if lasted >= n.due || b.PendingReason != "" && b.PendingReason != n.pendingReason {
			d.emit(Event{Kind: EventBlocked, Host: b.Host, Blocker: b, Lasted: lasted})
			n.pendingReason = b.PendingReason
			n.due = longWait
			if lasted >= longWait {
				n.due = lasted + remindEvery
			}
		}
		notices[b.key()] = n
	}
	d.blockers = blockers
	d.notices = notices
}

// noteReadError reports a round that failed. The blockers of the round before stand.
func (d *drainer) noteReadError(err error) {
	d.readErr = err
	failure := Blocker{Reason: ReasonRequest, Detail: "cannot read from the scheduler: " + err.Error()}
	d.notify(distinct(append([]Blocker{failure}, d.blockers...)))
}

// settle completes a round's blockers, and reports them.
func (d *drainer) settle(ctx context.Context, blockers []Blocker) {
	d.readPendingReasons(ctx, d.writeTimeout())
	d.notify(d.explain(append(blockers, d.awaited()...)))
}

// readPendingReasons asks the scheduler why the jobs' tasks are PENDING. Without an answer, the last one stands.
func (d *drainer) readPendingReasons(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var tasks []*aurora.ScheduledTask
	for _, j := range d.jobs {
		tasks = append(tasks, j.tasks...)
	}
	reasons, _ := jobstate.PendingReasons(ctx, d.client, tasks...)
	for _, j := range d.jobs {
		last := j.pendingReason
		j.pendingReason = ""
		for _, t := range slices.Backward(j.tasks) {
			if t.Status == aurora.ScheduleStatus_PENDING {
				j.pendingReason = cmp.Or(reasons[t.AssignedTask.TaskId], j.pendingReason, last)
			}
		}
	}
}

// explain returns the distinct blockers, and gives their jobs' pending reasons to those that wait for health.
func (s *state) explain(blockers []Blocker) []Blocker {
	waitForHealth := []Reason{ReasonBudget, ReasonReplacement, ReasonSLA, ReasonUpdating, ReasonSpare}
	for i, b := range blockers {
		if j := s.jobs[b.Job]; j != nil && slices.Contains(waitForHealth, b.Reason) {
			blockers[i].PendingReason = j.pendingReason
		}
	}
	return distinct(blockers)
}

// unattended returns a blocker for each thing that a Run would do now.
func (a actions) unattended() []Blocker {
	const question = ", but nobody has done so: is a drain running?"
	var blockers []Blocker
	for _, t := range slices.Concat(a.move, a.prepared) {
		b := t.blocker(ReasonUnattended, "instance %d could be moved if a host has room for it"+question, t.Instance)
		if t.returned {
			b = t.blocker(ReasonReturned, "%s, and it waits for another host's offer", t.cameBack())
		}
		blockers = append(blockers, b)
	}
	for _, name := range namesOf(slices.Concat(a.drainNow, a.handOver)) {
		detail := "the scheduler could be told to drain it" + question
		blockers = append(blockers, Blocker{Host: name, Reason: ReasonUnattended, Detail: detail})
	}
	return blockers
}
