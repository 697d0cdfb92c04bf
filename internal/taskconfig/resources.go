package taskconfig

import (
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Total is a set of resources, added up by kind.
type Total struct {
	CPU         float64 // cores
	RAM, Disk   int64   // MB
	GPU, IPAddr int64
	Ports       []string // their names, sorted
}

// Sum adds up the resources of a task or of a quota. None may be nil.
func Sum(resources []*aurora.Resource) (t Total) {
	for _, r := range resources {
		t.CPU += r.GetNumCpus()
		t.RAM += r.GetRamMb()
		t.Disk += r.GetDiskMb()
		t.GPU += r.GetNumGpus()
		t.IPAddr += r.GetIpAddr()
		if r.NamedPort != nil {
			t.Ports = append(t.Ports, *r.NamedPort)
		}
	}
	slices.Sort(t.Ports)
	return t
}

// IsDedicated reports whether a task asks for dedicated hosts.
func IsDedicated(config *aurora.TaskConfig) bool {
	return slices.ContainsFunc(config.Constraints, func(c *aurora.Constraint) bool { return c.Name == "dedicated" })
}
