package drain

import (
	"context"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// HostStatus is a host's mode, and its active tasks without ExecutorConfig.Data.
type HostStatus struct {
	Host  string
	Mode  aurora.MaintenanceMode
	Tasks []*aurora.ScheduledTask
}

// Status returns the status of each host, in the order given. If one is unknown, the error matches [kiruna.ErrNotFound].
func Status(ctx context.Context, c *kiruna.Client, hosts []string) ([]HostStatus, error) {
	if len(hosts) == 0 { // which a query would take for every host
		return nil, nil
	}
	modes, err := c.MaintenanceStatus(ctx, hosts...)
	if err != nil {
		return nil, err
	}
	tasks, err := c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{SlaveHosts: hosts, Statuses: aurora.ACTIVE_STATES})
	if err != nil {
		return nil, err
	}
	onHost := map[string][]*aurora.ScheduledTask{}
	for _, t := range tasks {
		onHost[t.AssignedTask.SlaveHost] = append(onHost[t.AssignedTask.SlaveHost], t)
	}
	statuses := make([]HostStatus, len(hosts))
	for i, name := range hosts {
		statuses[i] = HostStatus{name, modes[name], onHost[name]}
	}
	return statuses, nil
}
