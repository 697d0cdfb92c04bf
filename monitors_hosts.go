package kiruna

import (
	"context"
	"fmt"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// MonitorHostMaintenance waits until all the hosts are in wanted modes at the same time, and returns the modes that it
// last saw. A host that the scheduler does not know is ErrNotFound at once, returned beside the modes of the others.
//
// DRAINED means that a host's tasks have ended, and not that their replacements are running.
func (c *Client) MonitorHostMaintenance(ctx context.Context, hosts []string, want []aurora.MaintenanceMode, opts ...MonitorOption) (map[string]aurora.MaintenanceMode, error) {
	if len(hosts) == 0 {
		return nil, errors.New("no hosts to wait for")
	}
	if err := checkWanted("maintenance mode", want); err != nil {
		return nil, err
	}
	m, err := c.newMonitor(ctx, opts, 0)
	if err != nil {
		return nil, err
	}
	defer m.stop()

	hosts = wire.SortedSet(hosts)
	src := poll.Source[[]aurora.MaintenanceMode]{
		Read: func(ctx context.Context, r *poll.Round) ([]aurora.MaintenanceMode, error) {
			return c.polls.modes.Read(ctx, r, hosts...)
		},
		ChangedBy: changesModesOf(hosts),
	}
	unwanted := func(mode aurora.MaintenanceMode) bool { return !slices.Contains(want, mode) }
	var last []aurora.MaintenanceMode
	err = follow(m, src, func(modes []aurora.MaintenanceMode) bool {
		last = modes
		return slices.Contains(modes, unknownHost) || !slices.ContainsFunc(modes, unwanted)
	}, nil)

	modes := make(map[string]aurora.MaintenanceMode, len(last))
	var unknown, lagging []string
	for i, mode := range last {
		if mode == unknownHost {
			unknown = append(unknown, fmt.Sprintf("%q", hosts[i]))
			continue
		}
		if modes[hosts[i]] = mode; unwanted(mode) {
			lagging = append(lagging, fmt.Sprintf("%q is %s", hosts[i], mode))
		}
	}
	if len(unknown) > 0 {
		return modes, errors.Wrapf(ErrNotFound, "host %s", text.List(unknown, ", "))
	}
	goal := "hosts to be " + text.List(want, " or ")
	if last == nil {
		goal = fmt.Sprintf("hosts %q to be %s", text.List(hosts, ", "), text.List(want, " or "))
	}
	return modes, m.explain(err, goal, func() string {
		return fmt.Sprintf("%d of %d are not: %s", len(lagging), len(hosts), text.List(lagging, ", "))
	})
}
