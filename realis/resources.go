package realis

import "github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"

// ResourceType is a kind of resource. Nothing in this package takes one.
type ResourceType int

// The kinds of resource.
const (
	CPU ResourceType = iota
	RAM
	DISK
	GPU
)

// ResourcesToMap sums resources under their names in Mesos: cpus, mem, disk, ports and gpus.
func ResourcesToMap(resources []*aurora.Resource) map[string]float64 {
	sums := make(map[string]float64)
	for _, r := range resources {
		switch {
		case r == nil:
		case r.NumCpus != nil:
			sums["cpus"] += *r.NumCpus
		case r.RamMb != nil:
			sums["mem"] += float64(*r.RamMb)
		case r.DiskMb != nil:
			sums["disk"] += float64(*r.DiskMb)
		case r.NamedPort != nil:
			sums["ports"]++
		case r.NumGpus != nil:
			sums["gpus"] += float64(*r.NumGpus)
		}
	}
	return sums
}
