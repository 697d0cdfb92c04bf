package kiruna

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/pages"
)

// Offer is what is free on one host, as Mesos has offered it to the scheduler.
type Offer struct {
	Host string
	// Resources includes those that are reserved for the scheduler's Mesos role, which any task may use.
	Resources Resources
	// Revocable is lent from other tasks, and is only for tasks in a revocable tier. It is no part of Resources.
	Revocable Resources
	// Attributes has the values that constraints are matched against. The scheduler writes the number 1 as "1.0".
	Attributes map[string][]string
	// Raw is the whole offer, as the scheduler's page has it.
	Raw json.RawMessage
}

// Resources is an amount of each thing that a task can ask for, in the units of [Job].
type Resources struct {
	CPU                float64
	RAM, Disk          int64
	GPU, Ports, IPAddr int
}

// Offers returns the offers that the scheduler holds, sorted by host. A host has none while it is full, and for a few
// seconds after a task starts on it or its offer expires.
func (c *Client) Offers(ctx context.Context) ([]Offer, error) {
	body, err := c.getPage(ctx, "/offers")
	if err != nil {
		return nil, err
	}
	offers, err := parseOffers(body)
	return offers, errors.Wrap(err, "/offers: malformed reply")
}

// Host is a machine whose Mesos agent the scheduler knows.
type Host struct {
	Name string
	Mode aurora.MaintenanceMode
	// Attributes has the values that constraints are matched against. A value with a comma in it reads as two.
	Attributes map[string][]string
}

// Hosts returns every host that has ever made the scheduler an offer, sorted by name. That includes hosts that are
// full or in maintenance, and those that have since left the cluster.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	body, err := c.getPage(ctx, "/agents")
	if err != nil {
		return nil, err
	}
	agents, err := pages.Agents(body)
	var hosts []Host
	for _, agent := range agents {
		hosts = append(hosts, Host(agent))
	}
	return hosts, errors.Wrap(err, "/agents: malformed reply")
}

// HostsInMaintenance returns the mode of each host that is SCHEDULED, DRAINING or DRAINED. The scheduler leaves out a
// host that is DRAINING and has no tasks, as one may be for a minute after [Client.SLADrainHosts].
func (c *Client) HostsInMaintenance(ctx context.Context) (map[string]aurora.MaintenanceMode, error) {
	body, err := c.getPage(ctx, "/maintenance")
	if err != nil {
		return nil, err
	}
	modes, err := parseMaintenance(body)
	return modes, errors.Wrap(err, "/maintenance: malformed reply")
}

func parseMaintenance(body []byte) (map[string]aurora.MaintenanceMode, error) {
	var page struct {
		Scheduled, Drained []string
		Draining           map[string][]string // to the ids of the host's tasks
	}
	if err := json.Unmarshal(body, &page); err != nil {
		return nil, err
	}
	if page.Scheduled == nil && page.Drained == nil && page.Draining == nil {
		return nil, errors.New("it has no lists of hosts")
	}
	modes := make(map[string]aurora.MaintenanceMode)
	for _, host := range page.Scheduled {
		modes[host] = aurora.MaintenanceMode_SCHEDULED
	}
	for host := range page.Draining {
		modes[host] = aurora.MaintenanceMode_DRAINING
	}
	for _, host := range page.Drained {
		modes[host] = aurora.MaintenanceMode_DRAINED
	}
	return modes, nil
}

// mesosOffer is the part of Mesos's Offer message that decides where a task fits.
type mesosOffer struct {
	Hostname              string
	Resources, Attributes []mesosValue
}

// mesosValue is a resource or an attribute.
type mesosValue struct {
	Name      string
	Scalar    *struct{ Value float64 }
	Text      *struct{ Value string }
	Ranges    struct{ Range []struct{ Begin, End int } }
	Revocable *struct{}
}

func parseOffers(body []byte) ([]Offer, error) {
	var page []json.RawMessage
	if err := json.Unmarshal(body, &page); err != nil {
		return nil, err
	}
	offers := make([]Offer, len(page))
	for i, raw := range page {
		var m mesosOffer
		if err := json.Unmarshal(raw, &m); err != nil {
			return nil, err
		}
		if m.Hostname == "" {
			return nil, errors.New("an offer names no host")
		}
		offers[i] = Offer{Host: m.Hostname, Attributes: m.attributes(), Raw: raw}
		for _, r := range m.Resources {
			if r.Revocable != nil {
				offers[i].Revocable.addMesos(r)
			} else {
				offers[i].Resources.addMesos(r)
			}
		}
	}
	slices.SortStableFunc(offers, func(a, b Offer) int { return cmp.Compare(a.Host, b.Host) })
	return offers, nil
}

// attributes reads the attributes as the scheduler does: sets and ranges are present, but have no values.
func (m mesosOffer) attributes() map[string][]string {
	attributes := make(map[string][]string, len(m.Attributes))
	for _, a := range m.Attributes {
		values := attributes[a.Name]
		switch {
		case a.Text != nil:
			values = append(values, a.Text.Value)
		case a.Scalar != nil:
			values = append(values, javaDouble(a.Scalar.Value))
		}
		attributes[a.Name] = values
	}
	return attributes
}

// javaDouble writes a Mesos scalar, which has at most three decimals, as Java does.
func javaDouble(f float64) string {
	format := byte('f')
	if math.Abs(f) >= 1e7 {
		format = 'E'
	}
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(f, format, -1, 64), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if scientific {
		digits += "E" + strings.TrimLeft(exponent, "+0")
	}
	return digits
}

func (r *Resources) addMesos(v mesosValue) {
	var amount float64
	if v.Scalar != nil {
		amount = v.Scalar.Value
	}
	switch v.Name {
	case "cpus":
		r.CPU += amount
	case "mem":
		r.RAM += int64(amount)
	case "disk":
		r.Disk += int64(amount)
	case "gpus":
		r.GPU += int(amount)
	case "ips":
		r.IPAddr += int(amount)
	case "ports":
		for _, ports := range v.Ranges.Range {
			r.Ports += ports.End - ports.Begin + 1
		}
	}
}
