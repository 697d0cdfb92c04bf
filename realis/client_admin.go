package realis

import (
	"context"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// StartMaintenance marks hosts SCHEDULED, and leaves their tasks running.
//
// Like the other calls on hosts, it refuses an empty list, and leaves the hosts that the scheduler does not know out
// of its result.
func (c *Client) StartMaintenance(hosts ...string) ([]*aurora.HostStatus, error) {
	return c.onHosts(hosts, (*kiruna.Client).StartMaintenance)
}

// DrainHosts starts to move every task off the hosts, with no regard for any SLA.
func (c *Client) DrainHosts(hosts ...string) ([]*aurora.HostStatus, error) {
	return c.onHosts(hosts, (*kiruna.Client).DrainHosts)
}

// SLADrainHosts starts to drain hosts as each task's SLA policy allows, or policy for a task with none, and forces the
// tasks off after timeout seconds. An empty policy means 66% over 300 s, and a negative timeout means 900 s.
func (c *Client) SLADrainHosts(policy *aurora.SlaPolicy, timeout int64, hosts ...string) ([]*aurora.HostStatus, error) {
	if policy == nil || policy.CountSetFieldsSlaPolicy() == 0 {
		policy = &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{Percentage: 66, DurationSecs: 300}}
	}
	if timeout < 0 {
		timeout = 900
	}
	return c.onHosts(hosts, func(k *kiruna.Client, ctx context.Context, hosts ...string) (hostModes, error) {
		return k.SLADrainHosts(ctx, policy, seconds(timeout), hosts...)
	})
}

// EndMaintenance returns hosts to service.
func (c *Client) EndMaintenance(hosts ...string) ([]*aurora.HostStatus, error) {
	return c.onHosts(hosts, (*kiruna.Client).EndMaintenance)
}

// MaintenanceStatus returns the mode of each host.
func (c *Client) MaintenanceStatus(hosts ...string) (*aurora.MaintenanceStatusResult_, error) {
	statuses, err := c.onHosts(hosts, (*kiruna.Client).MaintenanceStatus)
	if err != nil {
		return nil, err
	}
	return &aurora.MaintenanceStatusResult_{Statuses: statuses}, nil
}

type hostModes = map[string]aurora.MaintenanceMode

func (c *Client) onHosts(hosts []string, call func(*kiruna.Client, context.Context, ...string) (hostModes, error)) ([]*aurora.HostStatus, error) {
	modes, err := get(c, func(ctx context.Context, k *kiruna.Client) (hostModes, error) { return call(k, ctx, hosts...) })
	if errors.Is(err, kiruna.ErrNotFound) {
		c.log.Warn("the scheduler does not know some of the hosts", "error", err.Error())
	} else if err != nil {
		return nil, err
	}
	statuses := make([]*aurora.HostStatus, 0, len(modes))
	for _, host := range slices.Sorted(maps.Keys(modes)) {
		statuses = append(statuses, &aurora.HostStatus{Host: host, Mode: modes[host]})
	}
	return statuses, nil
}

// SetQuota sets a role's quota: cores, and RAM and disk in MiB. It needs all three.
func (c *Client) SetQuota(role string, cpu *float64, ramMiB, diskMiB *int64) error {
	if cpu == nil || ramMiB == nil || diskMiB == nil {
		return errors.New("a quota needs CPU, RAM and disk")
	}
	quota := &aurora.ResourceAggregate{Resources: []*aurora.Resource{{NumCpus: cpu}, {RamMb: ramMiB}, {DiskMb: diskMiB}}}
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.SetQuota(ctx, role, quota) })
}

// GetQuota returns a role's quota and what it uses.
func (c *Client) GetQuota(role string) (*aurora.GetQuotaResult_, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) (*aurora.GetQuotaResult_, error) {
		return k.GetQuota(ctx, role)
	})
}

// Snapshot has the scheduler compact its log.
func (c *Client) Snapshot() error {
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.Snapshot(ctx) })
}

// PerformBackup has the scheduler write a backup.
func (c *Client) PerformBackup() error {
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.PerformBackup(ctx) })
}

// ForceImplicitTaskReconciliation has the scheduler ask Mesos for all the tasks that it knows of.
func (c *Client) ForceImplicitTaskReconciliation() error {
	return c.do(func(ctx context.Context, k *kiruna.Client) error { return k.TriggerImplicitTaskReconciliation(ctx) })
}

// ForceExplicitTaskReconciliation has the scheduler ask Mesos about its active tasks, batchSize at a time. Nil keeps
// the scheduler's size.
func (c *Client) ForceExplicitTaskReconciliation(batchSize *int32) error {
	if batchSize != nil && *batchSize < 1 {
		return errors.Errorf("the batch size must be at least 1, not %d", *batchSize)
	}
	return c.do(func(ctx context.Context, k *kiruna.Client) error {
		return k.TriggerExplicitTaskReconciliation(ctx, aurora.ExplicitReconciliationSettings{BatchSize: batchSize})
	})
}
