package realis

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const dedicatedAttribute = "dedicated"

// Offer is one element of the scheduler's /offers page.
type Offer struct {
	ID struct {
		Value string `json:"value"`
	} `json:"id"`
	FrameworkID struct {
		Value string `json:"value"`
	} `json:"framework_id"`
	AgentID struct {
		Value string `json:"value"`
	} `json:"agent_id"`
	Hostname string `json:"hostname"`
	URL      struct {
		Scheme  string `json:"scheme"`
		Address struct {
			Hostname string `json:"hostname"`
			IP       string `json:"ip"`
			Port     int    `json:"port"`
		} `json:"address"`
		Path  string `json:"path"`
		Query []any  `json:"query"`
	} `json:"url"`
	Resources []struct {
		Name   string `json:"name"`
		Type   string `json:"type"`
		Ranges struct {
			Range []struct {
				Begin int `json:"begin"`
				End   int `json:"end"`
			} `json:"range"`
		} `json:"ranges"`
		Role         string `json:"role"`
		Reservations []any  `json:"reservations"`
		Scalar       struct {
			Value float64 `json:"value"`
		} `json:"scalar"`
	} `json:"resources"`
	Attributes []struct {
		Name string `json:"name"`
		Type string `json:"type"`
		Text struct {
			Value string `json:"value"`
		} `json:"text"`
	} `json:"attributes"`
	ExecutorIds []struct {
		Value string `json:"value"`
	} `json:"executor_ids"`
}

// MaintenanceList is the scheduler's /maintenance page.
type MaintenanceList struct {
	Drained   []string            `json:"DRAINED"`
	Scheduled []string            `json:"SCHEDULED"`
	Draining  map[string][]string `json:"DRAINING"` // to the ids of the tasks that are still on the host
}

// OfferCount maps an amount of a resource to the number of offers that have just that much.
type OfferCount map[float64]int64

// OfferGroupReport is keyed by the name of the resource.
type OfferGroupReport map[string]OfferCount

// OfferReport is keyed by the hosts' dedicated attribute, or "non-dedicated".
type OfferReport map[string]OfferGroupReport

// MaintenanceHosts returns the hosts that are in any mode of maintenance, sorted.
func (c *Client) MaintenanceHosts() ([]string, error) {
	modes, err := c.hostsInMaintenance()
	return slices.Sorted(maps.Keys(modes)), err
}

func (c *Client) hostsInMaintenance() (hostModes, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) (hostModes, error) { return k.HostsInMaintenance(ctx) })
}

// Offers returns the offers that the scheduler holds.
func (c *Client) Offers() ([]Offer, error) {
	held, err := get(c, func(ctx context.Context, k *kiruna.Client) ([]kiruna.Offer, error) { return k.Offers(ctx) })
	if err != nil {
		return nil, err
	}
	offers := make([]Offer, len(held))
	for i, offer := range held {
		if err := json.Unmarshal(offer.Raw, &offers[i]); err != nil {
			return nil, errors.Wrapf(err, "the offer of host %q", offer.Host)
		}
	}
	return offers, nil
}

// AvailOfferReport counts the offers by how much they have of each resource. It skips hosts in maintenance.
func (c *Client) AvailOfferReport() (OfferReport, error) {
	offers, err := c.Offers()
	if err != nil {
		return nil, err
	}
	maintenance, err := c.hostsInMaintenance()
	if err != nil {
		return nil, err
	}
	report := OfferReport{}
	for _, offer := range offers {
		if _, skip := maintenance[offer.Hostname]; !skip {
			report.add(offer)
		}
	}
	return report, nil
}

func (r OfferReport) add(offer Offer) {
	group := "non-dedicated"
	if values := offer.attributes()[dedicatedAttribute]; len(values) > 0 {
		group = values[0]
	}
	if r[group] == nil {
		r[group] = OfferGroupReport{}
	}
	for name, amount := range offer.amounts() {
		if r[group][name] == nil {
			r[group][name] = OfferCount{}
		}
		r[group][name][amount]++
	}
}

// FitTasks returns how many copies of a task fit in the offers, or -1 with an error. It skips hosts in maintenance.
// Unlike [kiruna.Client.Fit], it leaves out the executor's overhead and the job's running tasks, and takes revocable
// resources for ordinary ones.
func (c *Client) FitTasks(task *aurora.TaskConfig, offers []Offer) (int64, error) {
	maintenance, err := c.hostsInMaintenance()
	if err != nil {
		return -1, err
	}
	hosts := make([]kiruna.Offer, len(offers))
	for i, offer := range offers {
		free := offer.amounts()
		hosts[i] = kiruna.Offer{Host: offer.Hostname, Attributes: offer.attributes(), Resources: kiruna.Resources{
			CPU: free["cpus"], RAM: int64(free["mem"]), Disk: int64(free["disk"]),
			GPU: int(free["gpus"]), Ports: int(free["ports"]), IPAddr: int(free["ips"]),
		}}
	}
	fit, err := kiruna.FitTask(task, hosts, kiruna.FitOptions{Overhead: new(kiruna.Resources), Maintenance: maintenance})
	if err != nil {
		return -1, err
	}
	return int64(fit.Count), nil
}

// amounts sums the offer's resources by name. A range counts for its length.
func (o Offer) amounts() map[string]float64 {
	sums := make(map[string]float64)
	for _, r := range o.Resources {
		sums[r.Name] += r.Scalar.Value
		for _, span := range r.Ranges.Range {
			sums[r.Name] += float64(span.End - span.Begin + 1)
		}
	}
	return sums
}

func (o Offer) attributes() map[string][]string {
	values := make(map[string][]string)
	for _, a := range o.Attributes {
		if a.Text.Value != "" {
			values[a.Name] = append(values[a.Name], a.Text.Value)
		} else if values[a.Name] == nil {
			values[a.Name] = []string{} // not text, so Offer has no field for its value
		}
	}
	return values
}
