package sim

import (
	"cmp"
	"maps"
	"strconv"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const drainMessage = "Draining machine for maintenance."

type drainRequest struct {
	policy     *aurora.SlaPolicy // for tasks with none of their own
	deadlineMs int64
}

// eachHost applies change, if any, to those of the hosts that are known, and returns their modes.
func (s *Scheduler) eachHost(hosts *aurora.Hosts, change func(*host)) ([]*aurora.HostStatus, *aurora.Response) {
	if hosts == nil || hosts.HostNames == nil {
		return nil, bareFailure()
	}
	var statuses []*aurora.HostStatus
	for _, name := range hosts.HostNames {
		if h := s.hostByName[name]; h != nil {
			if change != nil {
				change(h)
				s.stored()
			}
			statuses = append(statuses, &aurora.HostStatus{Host: name, Mode: h.mode})
		}
	}
	return statuses, nil
}

func (s *Scheduler) setMode(mode aurora.MaintenanceMode) func(*host) {
	return func(h *host) {
		h.mode = mode
		s.planPlacement()
	}
}

func (s *Scheduler) maintenanceStatus(a *aurora.AuroraAdminMaintenanceStatusArgs) *aurora.Response {
	statuses, refusal := s.eachHost(a.Hosts, nil)
	r := &aurora.MaintenanceStatusResult_{Statuses: statuses}
	return cmp.Or(refusal, result(&aurora.Result_{MaintenanceStatusResult_: r}))
}

func (s *Scheduler) startMaintenance(a *aurora.AuroraAdminStartMaintenanceArgs) *aurora.Response {
	statuses, refusal := s.eachHost(a.Hosts, s.setMode(aurora.MaintenanceMode_SCHEDULED))
	r := &aurora.StartMaintenanceResult_{Statuses: statuses}
	return cmp.Or(refusal, result(&aurora.Result_{StartMaintenanceResult_: r}))
}

func (s *Scheduler) endMaintenance(a *aurora.AuroraAdminEndMaintenanceArgs) *aurora.Response {
	statuses, refusal := s.eachHost(a.Hosts, s.setMode(aurora.MaintenanceMode_NONE))
	r := &aurora.EndMaintenanceResult_{Statuses: statuses}
	return cmp.Or(refusal, result(&aurora.Result_{EndMaintenanceResult_: r}))
}

func (s *Scheduler) drainHosts(a *aurora.AuroraAdminDrainHostsArgs) *aurora.Response {
	statuses, refusal := s.eachHost(a.Hosts, func(h *host) {
		s.requestDrain(h, drainRequest{deadlineMs: s.nowMs() - 1})
		s.drain(h)
	})
	return cmp.Or(refusal, result(&aurora.Result_{DrainHostsResult_: &aurora.DrainHostsResult_{Statuses: statuses}}))
}

func (s *Scheduler) slaDrainHosts(a *aurora.AuroraAdminSlaDrainHostsArgs) *aurora.Response {
	statuses, refusal := s.eachHost(a.Hosts, func(h *host) {
		deadline := s.now.Add(seconds(a.TimeoutSecs))
		s.requestDrain(h, drainRequest{policy: a.DefaultSlaPolicy, deadlineMs: deadline.UnixMilli()})
	})
	return cmp.Or(refusal, result(&aurora.Result_{DrainHostsResult_: &aurora.DrainHostsResult_{Statuses: statuses}}))
}

func (s *Scheduler) requestDrain(h *host, r drainRequest) {
	h.mode, h.drain = aurora.MaintenanceMode_DRAINING, r
	s.planPlacement()
	s.planDrainPoll()
}

func (s *Scheduler) planDrainPoll() {
	s.once(&s.polling, s.untilTick(s.settings.Timings.DrainPoll), func() {
		for _, h := range s.hosts {
			if h.mode == aurora.MaintenanceMode_DRAINING {
				s.drain(h)
				s.planDrainPoll()
			}
		}
	})
}

// drain moves those of a host's tasks that may go now.
func (s *Scheduler) drain(h *host) {
	if len(h.active) == 0 {
		h.mode = aurora.MaintenanceMode_DRAINED
	}
	remaining := h.drain.deadlineMs - s.nowMs()
	params := map[string]any{"forceMaintenanceCountdownMs": strconv.FormatInt(remaining, 10)}
	tasks := ranked(maps.Keys(h.active))
	s.rand.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	for _, t := range tasks {
		evict := func() { s.move(t, draining, drainMessage) }
		switch policy := cmp.Or(t.config.SlaPolicy, h.drain.policy); {
		case s.suspended:
		case remaining < 0:
			evict()
		case policy == nil:
			s.halt() // the real poll meets a null, and takes the scheduler down with it
		default:
			s.ifSLAAllows(t, policy, params, evict)
		}
	}
}
