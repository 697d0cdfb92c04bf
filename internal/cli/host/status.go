package host

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

type hostJSON struct {
	Host       string                 `json:"host"`
	Mode       aurora.MaintenanceMode `json:"mode"`
	Tasks      []app.TaskJSON         `json:"tasks"`
	Attributes map[string][]string    `json:"attributes,omitempty"`
}

func (a commands) hostStatusCommand() *cobra.Command {
	const short = "Show hosts' maintenance modes, tasks and attributes"
	return a.hostsCommand("status [HOST...]", short, func(ctx context.Context, choice hostChoice) error {
		names, known, err := a.hostsForStatus(ctx, choice)
		if err != nil {
			return err
		}
		statuses, err := drain.Status(ctx, a.Client, names)
		if err != nil {
			return err
		}
		attributes := map[string]map[string][]string{}
		for _, h := range known {
			attributes[h.Name] = h.Attributes
		}
		hosts := app.Convert(statuses, func(s drain.HostStatus) hostJSON {
			return hostJSON{s.Host, s.Mode, app.OrEmpty(app.DescribeTasks(s.Tasks)), attributes[s.Host]}
		})
		header := []string{"HOST", "MODE", "TASKS", "JOBS", "ATTRIBUTES"}
		a.PrintList(hosts, "No hosts.", header, a.Out.Cut(header, app.Convert(hosts, hostJSON.row), 2))
		return nil
	})
}

// hostsForStatus returns the chosen hosts, by default all, and a list with their attributes. Hosts that were given by
// name do without attributes if need be, since a proxy may serve only the API.
func (a commands) hostsForStatus(ctx context.Context, choice hostChoice) ([]string, []kiruna.Host, error) {
	if !choice.named() || len(choice.where) > 0 {
		known, err := a.selectHosts(ctx, choice)
		return app.HostNames(known), known, err
	}
	names, err := a.connectToHosts(ctx, choice)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	known, err := a.Client.Hosts(ctx)
	if err != nil {
		a.Out.Notef("warning: cannot read the hosts' attributes: %v", err)
	}
	return names, known, nil
}

func (h hostJSON) row() []string {
	var attributes []string
	for _, name := range slices.Sorted(maps.Keys(h.Attributes)) {
		if values := app.JoinCommas(h.Attributes[name]); name != "host" || values != h.Host {
			attributes = append(attributes, name+"="+values)
		}
	}
	jobs := app.Convert(h.Tasks, func(t app.TaskJSON) string { return t.Job })
	names := text.List(slices.Compact(jobs), ", ")
	return []string{h.Host, h.Mode.String(), fmt.Sprint(len(h.Tasks)), names, strings.Join(attributes, " ")}
}
