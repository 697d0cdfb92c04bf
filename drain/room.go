package drain

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// readHostList reads the list of all hosts, which grows with the cluster, if a decision needs it. A job that has no
// room may get some when another host returns to service.
func (d *drainer) readHostList(ctx context.Context) {
	needed := d.cluster.Hosts.List == nil || slices.ContainsFunc(d.blockers, func(b Blocker) bool {
		return b.Reason == ReasonNoSpare || b.Reason == ReasonPinned
	})
	used := len(d.jobs) > 0 && (d.opts.StopPinned || len(d.opts.Surge) > 0)
	if !needed || !used || time.Since(d.cluster.Hosts.Sent) < optionalRetry {
		return
	}
	d.cluster.ReadHosts(ctx, d.client)
	if hosts := d.cluster.Hosts; hosts.Err != nil && hosts.List == nil && ctx.Err() == nil {
		d.warn(Warning{Detail: "cannot tell which jobs are pinned to the hosts: "}, hosts.Err)
	}
}

// staying returns the job's tasks that are not on the hosts being drained.
func (s *state) staying(j *job) []*aurora.ScheduledTask {
	return slices.DeleteFunc(slices.Clone(j.tasks), func(t *aurora.ScheduledTask) bool {
		return s.draining(t.AssignedTask.SlaveHost)
	})
}

// room returns how many of a job's tasks, up to the number wanted, its constraints let leave for hosts in service.
func (s *state) room(config *aurora.TaskConfig, wanted int) int {
	return s.cluster.Allows(config, s.staying(s.jobs[*config.Job]), wanted, s.inService)
}

// needHosts returns how many of the job's instances are waiting for a host in service, or soon will be.
func (s *state) needHosts(j *job) int {
	return len(j.Where(func(in availability.Instance) bool {
		return in.Task == nil || task.IsUnplaced(in.Task) || s.draining(in.Host()) && task.IsBeingReplaced(in.Task)
	}))
}

// pinned reports whether, with StopPinned, no host in service may run the next task of t's job that leaves the hosts.
func (d *decision) pinned(t *hostTask) bool {
	j := d.job(t)
	if j.pinned == nil {
		wanted := d.needHosts(j.job) + 1
		j.pinned = new(d.opts.StopPinned && !d.surges(t) && d.room(t.config(), wanted) < wanted)
	}
	return *j.pinned
}

// hasRoomForSpare reports whether the job's constraints allow a spare beside its present tasks, and then t's
// replacement beside the spare.
func (s *state) hasRoomForSpare(t *hostTask) bool {
	j := s.jobs[t.Job]
	wanted := s.needHosts(j) + 1
	return s.cluster.Allows(t.config(), j.tasks, wanted, s.inService) == wanted && s.room(t.config(), wanted+1) > wanted
}
