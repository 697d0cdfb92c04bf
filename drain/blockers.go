package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// reportAfter returns how long a wait lasts before it is reported. Some are part of every move.
func reportAfter(reason Reason) time.Duration {
	switch reason {
	case ReasonStopping, ReasonReplacement, ReasonUnattended:
		return 30 * time.Second
	case ReasonOffer, ReasonSpare:
		return 5 * time.Second
	}
	return 0
}

// blockerKey is what makes two blockers the same one.
type blockerKey struct {
	host   string
	job    aurora.JobKey
	reason Reason
}

func (b Blocker) key() blockerKey { return blockerKey{b.Host, b.Job, b.Reason} }

// distinct keeps the first blocker for each host, job and reason.
func distinct(blockers []Blocker) []Blocker {
	seen := make(map[blockerKey]bool, len(blockers))
	return slices.DeleteFunc(blockers, func(b Blocker) bool {
		again := seen[b.key()]
		seen[b.key()] = true
		return again
	})
}

// notices are the present blockers, and what has been reported of each.
type notices map[blockerKey]notice

type notice struct {
	since         time.Time
	reported      bool
	pendingReason string
}

// notify emits the blockers that are new, or have a new pending reason.
func (d *drainer) notify(blockers []Blocker) {
	now, next := time.Now(), make(notices, len(blockers))
	for _, b := range blockers {
		n, ok := d.notices[b.key()]
		if !ok {
			n.since = now
		}
		due := !n.reported && now.Sub(n.since) >= reportAfter(b.Reason)
		if due || b.PendingReason != "" && b.PendingReason != n.pendingReason {
			n.reported, n.pendingReason = true, b.PendingReason
			d.emit(Event{Kind: EventBlocked, Host: b.Host, Blocker: b})
		}
		next[b.key()] = n
	}
	d.notices = next
}

// addPendingReasons asks the scheduler why the jobs that wait for health have PENDING tasks. The drain does not depend
// on the answer: without one, the reasons are those of the blockers before.
func addPendingReasons(ctx context.Context, c *kiruna.Client, decisionTTL time.Duration, v view, blockers, before []Blocker) {
	waitsForHealth := func(b Blocker) bool {
		return b.Reason == ReasonBudget || b.Reason == ReasonReplacement || b.Reason == ReasonSLA || b.Reason == ReasonUpdating || b.Reason == ReasonSpare
	}
	var query aurora.TaskQuery
	asked := map[aurora.JobKey]bool{}
	for _, b := range blockers {
		if job := v.jobs[b.Job]; job != nil && waitsForHealth(b) && !asked[b.Job] && slices.ContainsFunc(job.tasks, isPending) {
			asked[b.Job], query.JobKeys = true, append(query.JobKeys, &b.Job)
		}
	}
	if len(asked) == 0 {
		return
	}

	ctx, cancel := context.WithTimeout(ctx, decisionTTL)
	defer cancel()
	answers, err := c.GetPendingReason(ctx, query)
	ofTask, ofJob := map[string]string{}, map[aurora.JobKey]string{}
	for _, a := range answers {
		ofTask[a.TaskId] = a.Reason
	}
	for key := range asked {
		if i := slices.IndexFunc(v.jobs[key].tasks, func(t *taskView) bool { return ofTask[t.ID] != "" }); i >= 0 {
			ofJob[key] = ofTask[v.jobs[key].tasks[i].ID]
		}
	}
	for _, b := range before {
		if err != nil && asked[b.Job] && b.PendingReason != "" {
			ofJob[b.Job] = b.PendingReason
		}
	}
	for i, b := range blockers {
		if waitsForHealth(b) {
			blockers[i].PendingReason = ofJob[b.Job]
		}
	}
}

func isPending(t *taskView) bool { return t.Status == aurora.ScheduleStatus_PENDING }

// unattended returns a blocker for each thing that a Run would do now.
func unattended(v view, next actions) []Blocker {
	const question = ", but nobody has done so: is a drain running?"
	var blockers []Blocker
	for _, t := range next.move {
		if back := v.jobs[t.Job].returned(); back != nil { // whether a Run would move it depends on the offers
			blockers = append(blockers, t.blocker(ReasonReturned, back.cameBack()+", unless another host has an offer for it"))
		} else {
			blockers = append(blockers, t.blocker(ReasonUnattended, fmt.Sprintf("instance %d could be moved%s", t.Instance, question)))
		}
	}
	for _, t := range next.addSpare {
		blockers = append(blockers, t.blocker(ReasonUnattended, "a spare could be added"+question))
	}
	for _, s := range next.removeSpare {
		blockers = append(blockers, Blocker{Host: s.Host, Job: s.task.Job, Reason: ReasonUnattended, Detail: "the spare could be removed" + question})
	}
	for _, name := range slices.Concat(next.markDrained, next.startSLADrain) {
		blockers = append(blockers, Blocker{Host: name, Reason: ReasonUnattended, Detail: "the scheduler could be told to drain it" + question})
	}
	return blockers
}
