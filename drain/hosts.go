package drain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
)

// Selector chooses hosts by their attributes. A host must have one of the listed values of each attribute.
type Selector map[string][]string

// ParseSelector reads conditions of the form ATTRIBUTE=VALUE, such as "rack=rack-1".
func ParseSelector(conditions ...string) (Selector, error) {
	s := Selector{}
	for _, condition := range conditions {
		name, value, _ := strings.Cut(condition, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if name == "" || value == "" {
			return nil, fmt.Errorf("%q is not ATTRIBUTE=VALUE, such as rack=rack-1", condition)
		}
		s[name] = append(s[name], value)
	}
	return s, nil
}

// Match reports whether the selector chooses a host, from [kiruna.Client.Hosts]. An empty selector chooses every host.
func (s Selector) Match(host kiruna.Host) bool {
	for name, wanted := range s {
		if !slices.ContainsFunc(host.Attributes[name], func(value string) bool { return slices.Contains(wanted, value) }) {
			return false
		}
	}
	return true
}

// HostStatus is a host's mode, and its active tasks without ExecutorConfig.Data.
type HostStatus struct {
	Host  string
	Mode  aurora.MaintenanceMode
	Tasks []*aurora.ScheduledTask
}

// Status returns the status of each host, in the order given. If one is unknown, the error matches
// [kiruna.ErrNotFound].
func Status(ctx context.Context, c *kiruna.Client, hosts []string) ([]HostStatus, error) {
	if len(hosts) == 0 {
		return nil, nil
	}
	modes, err := c.MaintenanceStatus(ctx, hosts...)
	if err != nil {
		return nil, err
	}
	tasks, err := jobstate.TasksOn(ctx, c, hosts, aurora.ACTIVE_STATES...)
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
