// Package placement tells where tasks can run, from a cluster's hosts and their offers.
package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Page is one read of a page of the scheduler's. An operation must do without it, since a proxy may serve only the API.
type Page[T any] struct {
	List []T
	Sent time.Time
	Err  error
}

// Read reads a page, such as [kiruna.Client.Offers], for at most ten seconds.
func Read[T any](ctx context.Context, read func(context.Context) ([]T, error)) Page[T] {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	page := Page[T]{Sent: time.Now()}
	page.List, page.Err = read(ctx)
	return page
}

// Cluster is what has been read of a cluster's hosts.
type Cluster struct {
	Hosts  Page[kiruna.Host] // after a read that failed, List is that of the one before
	Offers Page[kiruna.Offer]
	Marked map[string]bool // whether each host was in maintenance when last read

	attributes map[string]map[string][]string
}

// NewCluster returns a cluster of which nothing is known.
func NewCluster() *Cluster {
	return &Cluster{Marked: map[string]bool{}, attributes: map[string]map[string][]string{}}
}

// ReadHosts reads the list of all hosts.
func (cl *Cluster) ReadHosts(ctx context.Context, c *kiruna.Client) {
	page := Read(ctx, c.Hosts)
	for _, h := range page.List {
		cl.attributes[h.Name] = h.Attributes
		cl.Marked[h.Name] = h.Mode != aurora.MaintenanceMode_NONE
	}
	if page.Err != nil {
		page.List = cl.Hosts.List
	}
	cl.Hosts = page
}

// ReadOffers reads the offers.
func (cl *Cluster) ReadOffers(ctx context.Context, c *kiruna.Client) {
	cl.Offers = Read(ctx, c.Offers)
	for _, offer := range cl.Offers.List {
		cl.attributes[offer.Host] = offer.Attributes
	}
}

// ReadMarks reads which of the hosts are in maintenance. A task that is not placed gives the name "", which is skipped.
func (cl *Cluster) ReadMarks(ctx context.Context, c *kiruna.Client, hosts []string) error {
	hosts = slices.DeleteFunc(hosts, func(name string) bool { return name == "" })
	if len(hosts) == 0 {
		return nil
	}
	modes, err := c.MaintenanceStatus(ctx, hosts...)
	for name, mode := range modes {
		cl.Marked[name] = mode != aurora.MaintenanceMode_NONE
	}
	if errors.Is(err, kiruna.ErrNotFound) {
		return nil
	}
	return err
}

// Match is the offers that suit a task.
type Match struct {
	Copies int // for which they have room, together
	Offers []kiruna.Offer
	// WhyNone follows "no offer suits it" in a sentence.
	WhyNone string
}

// Match finds the offers that suit a task, if they have room for so many copies. One that cannot be judged suits all.
func (cl *Cluster) Match(
	config *aurora.TaskConfig, others []*aurora.ScheduledTask, offers []kiruna.Offer, copies int,
) Match {
	match := Match{Copies: copies}
	switch fit, err := cl.fit(config, others, offers); {
	case len(offers) == 0:
		match.WhyNone = ": any others are full, or have just started tasks"
	case err != nil:
		match.Offers = offers
	case fit.Count == 0:
		match.WhyNone = fmt.Sprintf(" (%s: %s)", fit.Hosts[0].Host, fit.Hosts[0].Reason)
	case fit.Count < copies:
		match.WhyNone = ": there is no room for both a spare and a replacement"
	default:
		for i, offer := range offers {
			if fit.Hosts[i].Count > 0 {
				match.Offers = append(match.Offers, offer)
			}
		}
	}
	return match
}

// fit says how many copies of a task the offers can take, beside others that count against its limit constraints.
func (cl *Cluster) fit(
	config *aurora.TaskConfig, others []*aurora.ScheduledTask, offers []kiruna.Offer,
) (kiruna.Fit, error) {
	opts := kiruna.FitOptions{Revocable: config.GetTier() == "revocable"}
	for _, t := range others {
		if name := t.AssignedTask.SlaveHost; name != "" && len(config.Constraints) > 0 {
			opts.Running = append(opts.Running, name)
			opts.Hosts = append(opts.Hosts, kiruna.Host{Name: name, Attributes: cl.attributes[name]})
		}
	}
	return kiruna.FitTask(config, offers, opts)
}

// Allows returns how many copies of a task, up to the number wanted, its constraints allow on the usable hosts, however
// full those are. If that is not known, they allow all.
func (cl *Cluster) Allows(
	config *aurora.TaskConfig, others []*aurora.ScheduledTask, wanted int, usable func(host string) bool,
) int {
	const plenty = 1 << 30
	all := kiruna.Resources{CPU: plenty, RAM: plenty, Disk: plenty, GPU: plenty, Ports: plenty, IPAddr: plenty}
	hosts := cl.Hosts.List
	for few := 8; len(hosts) > 0; few *= 8 { // a few hosts are enough for most jobs
		var offers []kiruna.Offer
		for _, h := range hosts[:min(few, len(hosts))] {
			if usable(h.Name) {
				offers = append(offers, kiruna.Offer{Host: h.Name, Attributes: h.Attributes, Resources: all, Revocable: all})
			}
		}
		fit, err := cl.fit(config, others, offers)
		if err != nil || fit.Count >= wanted {
			break
		}
		if few >= len(hosts) {
			return fit.Count
		}
	}
	return wanted
}

// HasOffer reports whether one of the offers is a host's.
func HasOffer(offers []kiruna.Offer, host string) bool {
	return slices.ContainsFunc(offers, func(offer kiruna.Offer) bool { return offer.Host == host })
}
