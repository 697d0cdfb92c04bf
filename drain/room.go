package drain

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// cluster is what is known of the hosts that are not the drain's.
type cluster struct {
	hosts      []kiruna.Host // every host; nil until /agents has been read
	tried      time.Time     // when that was last tried
	attributes map[string]map[string][]string
	marked     map[string]bool // as last read
}

func newCluster() *cluster {
	return &cluster{attributes: map[string]map[string][]string{}, marked: map[string]bool{}}
}

func (cl *cluster) read(ctx context.Context, c *kiruna.Client) error {
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	hosts, err := c.Hosts(ctx)
	cl.tried = time.Now()
	if err != nil {
		return err
	}
	cl.hosts = hosts
	for _, h := range hosts {
		cl.attributes[h.Name] = h.Attributes
		cl.marked[h.Name] = h.Mode != modeNone
	}
	return nil
}

// readHostList reads the list of all hosts, which grows with the cluster, if a decision needs it. A job that has no
// room may get some when another host returns to service.
func (d *drainer) readHostList(ctx context.Context) {
	needed := d.cluster.hosts == nil || slices.ContainsFunc(d.blockers, func(b Blocker) bool {
		return b.Reason == ReasonNoSpare || b.Reason == ReasonPinned
	})
	used := len(d.jobs) > 0 && (d.opts.StopPinned || len(d.opts.Surge) > 0)
	if !needed || !used || time.Since(d.cluster.tried) < optionalRetry {
		return
	}
	first := d.cluster.tried.IsZero()
	if err := d.cluster.read(ctx, d.client); err != nil && first && ctx.Err() == nil {
		d.warn(Warning{Detail: "cannot tell which jobs are pinned to the hosts: " + err.Error()})
	}
}

// staying returns the job's tasks that are not on the hosts being drained.
func (s *state) staying(j *job) []*aurora.ScheduledTask {
	return slices.DeleteFunc(slices.Clone(j.tasks), func(t *aurora.ScheduledTask) bool {
		return s.draining(t.AssignedTask.SlaveHost)
	})
}

// fit says how many copies of a task the offers can take, beside others that count against its limit constraints.
func (s *state) fit(
	config *aurora.TaskConfig, others []*aurora.ScheduledTask, offers []kiruna.Offer,
) (kiruna.Fit, error) {
	opts := kiruna.FitOptions{Revocable: config.GetTier() == "revocable"}
	if len(config.Constraints) == 0 {
		others = nil
	}
	for _, t := range others {
		if name := t.AssignedTask.SlaveHost; name != "" {
			opts.Running = append(opts.Running, name)
			opts.Hosts = append(opts.Hosts, kiruna.Host{Name: name, Attributes: s.cluster.attributes[name]})
		}
	}
	return kiruna.FitTask(config, offers, opts)
}

// room returns how many more tasks the constraints allow on hosts in service, up to the number wanted. If that is not
// known, they allow all. It looks at a few hosts first, since that is enough for most jobs.
func (s *state) room(config *aurora.TaskConfig, others []*aurora.ScheduledTask, wanted int) int {
	const plenty = 1 << 30
	all := kiruna.Resources{CPU: plenty, RAM: plenty, Disk: plenty, GPU: plenty, Ports: plenty, IPAddr: plenty}
	var offers []kiruna.Offer
	for i, h := range s.cluster.hosts {
		if s.inService(h.Name) {
			offers = append(offers, kiruna.Offer{Host: h.Name, Attributes: h.Attributes, Resources: all, Revocable: all})
		}
		last := i == len(s.cluster.hosts)-1
		if i != 7 && i != 63 && !last {
			continue
		}
		fit, err := s.fit(config, others, offers)
		if err != nil || fit.Count >= wanted {
			break
		}
		if last {
			return fit.Count
		}
	}
	return wanted
}

// needHosts returns how many of the job's instances are waiting for a host in service, or soon will be.
func (s *state) needHosts(j *job) int {
	return len(j.Where(func(in availability.Instance) bool {
		t := in.Task
		return t == nil || task.IsUnplaced(t) || s.draining(t.AssignedTask.SlaveHost) && task.IsBeingReplaced(t)
	}))
}

// pinned reports whether, with StopPinned, no host in service may run the next task of t's job that leaves the hosts.
func (d *decision) pinned(t *hostTask) bool {
	j := d.jobs[t.Job]
	pinned, known := d.isPinned[j]
	if !known && d.opts.StopPinned && !d.surges(t) {
		wanted := d.needHosts(j) + 1
		pinned = d.room(t.config(), d.staying(j), wanted) < wanted
		d.isPinned[j] = pinned
	}
	return pinned
}

// hasRoomForSpare reports whether the job's constraints allow a spare beside its present tasks, and then t's
// replacement beside the spare.
func (s *state) hasRoomForSpare(t *hostTask) bool {
	j := s.jobs[t.Job]
	wanted := s.needHosts(j) + 1
	return s.room(t.config(), j.tasks, wanted) == wanted && s.room(t.config(), s.staying(j), wanted+1) == wanted+1
}
