package roll

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/placement"
)

// Preview is what [Run] would do if it began now.
type Preview struct {
	// State is what the run would begin with.
	State State `json:"state"`
	// Groups are those that remain, in order.
	Groups []Group `json:"groups"`
	// Marked are the hosts that would be left out, since someone else has them in maintenance.
	Marked []string `json:"marked,omitempty"`
	// Warnings concern no one group.
	Warnings []drain.Warning `json:"warnings,omitempty"`
}

// Group is hosts that are drained together.
type Group struct {
	// Name is the value of the GroupBy attribute, or the name of a host that is taken alone. The hosts that an earlier
	// run has left half way come first, as the group "resumed".
	Name  string   `json:"name"`
	Hosts []string `json:"hosts"`
	// Warnings say what would be down or cannot move, if the tasks were still where they are now.
	Warnings []drain.Warning `json:"warnings,omitempty"`
}

const resumedGroup = "resumed"

type hostModes = map[string]aurora.MaintenanceMode

// Plan shows the groups that [Run] would take, and refuses what Run would refuse. It changes nothing, and creates no
// file. It needs no Exec, and without a StateFile it plans a new roll.
func Plan(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (*Preview, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	if opts.StateFile != "" { // or the commands of a roll that is going would seem to have been cut off
		file, err := lockState(opts.StateFile, true)
		if err != nil {
			return nil, err
		}
		file.unlock()
	}
	p, modes, err := prepare(ctx, c, hosts, opts)
	if err != nil {
		return nil, err
	}
	if unknown := p.State.Names(HostRunning); len(unknown) > 0 {
		return nil, &UnknownError{unknown}
	}
	leased, err := lease.Of(c).OwnHosts(lease.WithOwner(ctx, p.State.Lease))
	if err == nil {
		err = checkNotTaken(ctx, c, p.State.lost(maps.Keys(leased)), opts)
	}
	if err != nil {
		return nil, err
	}
	for i, g := range p.Groups {
		p.Groups[i].Hosts = nil
		for _, host := range g.Hosts {
			if p.State.leavesOut(host, modes, opts) {
				p.Marked = append(p.Marked, host)
			} else {
				p.Groups[i].Hosts = append(p.Groups[i].Hosts, host)
			}
		}
	}
	p.Groups = slices.DeleteFunc(p.Groups, func(g Group) bool { return len(g.Hosts) == 0 })
	if len(p.Groups) == 0 {
		return p, nil
	}
	if err := p.warnOfHostsDown(ctx, c); err != nil {
		return nil, err
	}
	if err := p.warnOfDrains(ctx, c, opts); err != nil {
		return nil, err
	}
	return p, nil
}

// prepare returns the state to begin with, its groups, and the modes of their hosts.
func prepare(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (*Preview, hostModes, error) {
	if len(hosts) == 0 {
		return nil, nil, usagef("no hosts given")
	}
	state, err := loadState(ctx, c, slices.Compact(slices.Sorted(slices.Values(hosts))), opts)
	if err != nil {
		return nil, nil, err
	}
	p := &Preview{State: state}
	begun, pending := state.Names(begunStates...), state.Names(HostPending)
	if len(begun)+len(pending) == 0 {
		return p, nil, nil
	}
	modes, err := c.MaintenanceStatus(ctx, slices.Concat(begun, pending)...)
	if err != nil {
		return nil, nil, err
	}
	// They go first, whatever the groups are now: their stopped tasks may use the budget that every other group needs.
	if len(begun) > 0 {
		p.Groups = []Group{{Name: resumedGroup, Hosts: begun}}
	}
	return p, modes, p.addGroups(ctx, c, pending, opts.GroupBy)
}

// loadState returns the state file's content, or a new state if there is none, with the options' overrides.
func loadState(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (State, error) {
	state, err := ReadState(opts.StateFile)
	fresh := errors.Is(err, fs.ErrNotExist)
	if err != nil && !fresh {
		return State{}, err
	}
	cluster, err := clusterName(ctx, c)
	if err != nil {
		return State{}, err
	}
	if fresh {
		state = newState(cluster, hosts)
	}
	if err = state.belongsTo(cluster, hosts); err == nil {
		err = state.override(opts)
	}
	return state, stateError(opts.StateFile, err)
}

// clusterName returns the schedulers' -cluster_name. Unlike an address, it is the same whichever of them leads.
func clusterName(ctx context.Context, c *kiruna.Client) (string, error) {
	resp, err := aurora.NewReadOnlySchedulerClient(c.Thrift()).GetTierConfigs(ctx) // the smallest reply that has it
	if err != nil {
		return "", err
	}
	if resp.ServerInfo == nil {
		return "", fmt.Errorf("the scheduler's reply (%s) does not name its cluster", resp.ResponseCode)
	}
	return resp.ServerInfo.ClusterName, nil
}

// addGroups adds groups of the hosts by an attribute's value, and then one for each host that has no single value.
func (p *Preview) addGroups(ctx context.Context, c *kiruna.Client, hosts []string, attribute string) error {
	values := map[string][]string{}
	if attribute != "" && len(hosts) > 0 {
		known, err := c.Hosts(ctx)
		if err != nil {
			return err
		}
		for _, h := range known {
			if v := h.Attributes[attribute]; len(v) > 0 {
				values[h.Name] = v
			}
		}
		if len(values) == 0 {
			return fmt.Errorf("no host has the attribute %q: %w", attribute, kiruna.ErrNotFound)
		}
	}
	var alone []string
	together := map[string][]string{}
	for _, name := range hosts {
		if v := values[name]; len(v) == 1 {
			together[v[0]] = append(together[v[0]], name)
		} else {
			alone = append(alone, name)
		}
	}
	for _, value := range slices.Sorted(maps.Keys(together)) {
		p.Groups = append(p.Groups, Group{Name: value, Hosts: together[value]})
	}
	for _, name := range alone {
		p.Groups = append(p.Groups, Group{Name: name, Hosts: []string{name}})
	}
	if attribute != "" && len(alone) > 0 {
		p.warn("", fmt.Sprintf("taken one at a time, for having no %s or several: %s", attribute, list(alone)))
	}
	return nil
}

// warnOfHostsDown names the hosts that have yet to be rolled, and show no sign of being up.
func (p *Preview) warnOfHostsDown(ctx context.Context, c *kiruna.Client) error {
	offers, err := c.Offers(ctx)
	if err != nil {
		p.warn("", "only a task on a host will show that it is back: "+err.Error())
		return nil
	}
	silent := slices.DeleteFunc(p.State.Names(HostPending), func(host string) bool {
		return placement.HasOffer(offers, host) || slices.Contains(p.Marked, host)
	})
	running, err := jobstate.TasksOn(ctx, c, silent, aurora.ScheduleStatus_STARTING, aurora.ScheduleStatus_RUNNING)
	for _, host := range silent {
		if !slices.ContainsFunc(running, func(t *aurora.ScheduledTask) bool { return t.AssignedTask.SlaveHost == host }) {
			p.warn(host, "seems to be down, having no offer and no task; the roll will wait for it unless it is skipped")
		}
	}
	return err
}

func (p *Preview) warn(host, detail string) {
	p.Warnings = append(p.Warnings, drain.Warning{Host: host, Detail: detail})
}

// warnOfDrains adds what the drain of each group would warn of.
func (p *Preview) warnOfDrains(ctx context.Context, c *kiruna.Client, opts Options) error {
	var (
		groups  []*Group
		toDrain [][]string
	)
	for i, g := range p.Groups {
		if hosts := p.State.among(g.Hosts, needCommand...); len(hosts) > 0 {
			groups, toDrain = append(groups, &p.Groups[i]), append(toDrain, hosts)
		}
	}
	if len(groups) == 0 {
		return nil
	}
	previews, err := drain.PlanGroups(ctx, c, toDrain, opts.drainOptions())
	for i, preview := range previews {
		for _, w := range preview.Warnings {
			switch {
			case w.Job != aurora.JobKey{} || w.Kind == drain.WarningNoHostsLeft:
				groups[i].Warnings = append(groups[i].Warnings, w)
			case i == 0 && p.State.host(w.Host) == nil: // every group has the same
				p.Warnings = append(p.Warnings, w)
			}
		}
		for _, b := range preview.Blockers {
			w := drain.Warning{Job: b.Job, Detail: b.Detail}
			if b.Reason == drain.ReasonFinishing && !slices.Contains(groups[i].Warnings, w) {
				groups[i].Warnings = append(groups[i].Warnings, w)
			}
		}
	}
	return err
}
