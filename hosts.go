package kiruna

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// MaintenanceStatus returns the mode of each host.
//
// Like the other calls on hosts, it refuses an empty list. If the scheduler does not know some of the hosts, it returns
// the modes of the others beside an error that matches [ErrNotFound] and names them.
func (c *Client) MaintenanceStatus(ctx context.Context, hosts ...string) (map[string]aurora.MaintenanceMode, error) {
	return forHosts(ctx, "maintenanceStatus", hosts, c.rpc().MaintenanceStatus)
}

// StartMaintenance marks hosts SCHEDULED, so that the scheduler prefers others. It may still place tasks on them. On a
// host that is DRAINING or DRAINED, this cancels the drain.
//
// After a lost reply it succeeds if the hosts are SCHEDULED. If any is draining or drained it returns
// [ErrOutcomeUnknown], since a second copy would cancel a drain that may be newer than the first. Otherwise it is resent
// after 10 s, which gives a delayed first copy time to arrive before the caller begins a drain.
func (c *Client) StartMaintenance(ctx context.Context, hosts ...string) (map[string]aurora.MaintenanceMode, error) {
	const method = "startMaintenance"
	return forHosts(ctx, method, hosts, func(ctx context.Context, hosts *aurora.Hosts) (resp *aurora.Response, err error) {
		err = c.once(ctx, write{
			method: method,
			send: func(ctx context.Context) (err error) {
				resp, err = c.rpcNoRetry().StartMaintenance(ctx, hosts)
				return err
			},
			check: func(ctx context.Context) (_ effect.Result, err error) {
				resp, err = c.rpc().MaintenanceStatus(ctx, hosts)
				now, err := rpc.HostStatusesOf(resp, err)
				return effect.Scheduled(now), err
			},
			resendDelay: 10 * time.Second,
		})
		return resp, err
	})
}

// DrainHosts moves every task off the hosts at once, with no regard for any SLA. Package drain moves them within a budget.
// DRAINED does not mean that the replacements are running.
func (c *Client) DrainHosts(ctx context.Context, hosts ...string) (map[string]aurora.MaintenanceMode, error) {
	return forHosts(ctx, "drainHosts", hosts, c.rpc().DrainHosts)
}

// EndMaintenance returns hosts to service. Tasks that are already DRAINING still end.
func (c *Client) EndMaintenance(ctx context.Context, hosts ...string) (map[string]aurora.MaintenanceMode, error) {
	return forHosts(ctx, "endMaintenance", hosts, c.rpc().EndMaintenance)
}

// SLADrainHosts has the scheduler drain hosts as each task's SLA policy allows, or defaultPolicy for a task with none.
// Count and percentage policies protect only large production jobs. After forceAfter, rounded up to seconds, all
// tasks are forced off: 0 forces them at the scheduler's next check.
//
// It is never resent, since that would restart the clock. After a lost reply it succeeds if all the hosts are
// draining or drained and some were not before; otherwise it returns [ErrOutcomeUnknown].
func (c *Client) SLADrainHosts(ctx context.Context, defaultPolicy *aurora.SlaPolicy, forceAfter time.Duration, hosts ...string) (map[string]aurora.MaintenanceMode, error) {
	const method = "slaDrainHosts"
	if defaultPolicy == nil || defaultPolicy.CountSetFieldsSlaPolicy() != 1 {
		return nil, errors.New(method + ": exactly one default SLA policy is needed; without it the scheduler can crash")
	}
	if forceAfter < 0 {
		return nil, errors.Errorf("%s: the timeout %v is negative", method, forceAfter)
	}
	seconds := int64(forceAfter / time.Second)
	if forceAfter%time.Second > 0 {
		seconds++
	}
	return forHosts(ctx, method, hosts, func(ctx context.Context, hosts *aurora.Hosts) (resp *aurora.Response, err error) {
		var before []*aurora.HostStatus
		err = c.once(ctx, write{
			method: method,
			record: func(ctx context.Context) (err error) {
				before, err = rpc.HostStatusesOf(c.rpc().MaintenanceStatus(ctx, hosts))
				return err
			},
			send: func(ctx context.Context) (err error) {
				resp, err = c.rpcNoRetry().SlaDrainHosts(ctx, hosts, defaultPolicy, seconds)
				return err
			},
			check: func(ctx context.Context) (_ effect.Result, err error) {
				resp, err = c.rpc().MaintenanceStatus(ctx, hosts)
				now, err := rpc.HostStatusesOf(resp, err)
				return effect.Draining(before, now), err
			},
		})
		return resp, err
	})
}

// forHosts makes a call on hosts, in parts if they are many, and compares the reply with the request.
func forHosts(ctx context.Context, method string, hosts []string, call func(context.Context, *aurora.Hosts) (*aurora.Response, error)) (map[string]aurora.MaintenanceMode, error) {
	if len(hosts) == 0 {
		return nil, errors.New(method + ": no hosts given")
	}
	hosts = rpc.SortedSet(hosts)
	modes := make(map[string]aurora.MaintenanceMode, len(hosts))
	for part := range slices.Chunk(hosts, rpc.MaxHostsPerCall) {
		statuses, err := rpc.HostStatusesOf(call(ctx, &aurora.Hosts{HostNames: part}))
		if err != nil && len(modes) > 0 && rpc.ClassOf(method) != rpc.Read {
			return modes, gaveUp(ctx, method, true, errors.WithMessagef(err, "applied to %d of %d hosts", len(modes), len(hosts)))
		}
		if err != nil {
			return nil, err
		}
		for _, status := range statuses {
			modes[status.Host] = status.Mode
		}
	}
	if unknown := slices.DeleteFunc(hosts, func(host string) bool { return modes[host] != 0 }); len(unknown) > 0 {
		return modes, errors.Wrapf(ErrNotFound, "%s: hosts %q", method, unknown)
	}
	return modes, nil
}
