package rpc

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// ParseMaintenance parses /maintenance.
func ParseMaintenance(body []byte) (map[string]aurora.MaintenanceMode, error) {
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

// Offer is one entry of /offers.
type Offer struct {
	ID, Host             string
	Resources, Revocable Resources
	Attributes           map[string][]string
	UnavailableFrom      time.Time // zero unless Mesos has maintenance planned for the host
	Raw                  json.RawMessage
}

// Resources has cores, and sizes in MB.
type Resources struct {
	CPU                float64
	RAM, Disk          int64
	GPU, Ports, IPAddr int
}

// mesosOffer is the part of Mesos's Offer message that decides where a task fits.
type mesosOffer struct {
	ID                    struct{ Value string }
	Hostname              string
	Resources, Attributes []mesosValue
	Unavailability        *struct{ Start struct{ Nanoseconds int64 } }
}

// mesosValue is a resource or an attribute.
type mesosValue struct {
	Name      string
	Scalar    *struct{ Value float64 }
	Text      *struct{ Value string }
	Ranges    struct{ Range []struct{ Begin, End int } }
	Revocable *struct{}
}

// ParseOffers parses /offers, and sorts them by host.
func ParseOffers(body []byte) ([]Offer, error) {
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
		offers[i] = Offer{ID: m.ID.Value, Host: m.Hostname, Attributes: m.attributes(), Raw: raw}
		if m.Unavailability != nil {
			offers[i].UnavailableFrom = time.Unix(0, m.Unavailability.Start.Nanoseconds)
		}
		for _, r := range m.Resources {
			if r.Revocable != nil {
				offers[i].Revocable.add(r)
			} else {
				offers[i].Resources.add(r)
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

func (r *Resources) add(v mesosValue) {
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
