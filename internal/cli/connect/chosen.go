package connect

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
)

// Chosen reports whether a flag or a variable says where the scheduler is, and returns the cluster if it does so by name.
func (s *Settings) Chosen() (cluster string, given bool) {
	cluster = s.lookup("cluster")
	return cluster, cluster != "" || s.lookup("url") != "" || s.lookup("zk") != ""
}

// IsAt reports whether the chosen connection is known to lead to the named cluster. It is an error if the connection is
// an address that clusters.json gives only to others.
func (s *Settings) IsAt(name string) (known bool, err error) {
	if chosen, _ := s.Chosen(); chosen != "" {
		return chosen == name, nil
	}
	clusters, _ := s.Clusters() // a file that cannot be read names none
	for _, other := range slices.Sorted(maps.Keys(clusters)) {
		switch {
		case !s.hasAddressOf(clusters[other]):
		case other == name:
			return true, nil
		default:
			err = fmt.Errorf("the jobs are for cluster %q, but in clusters.json the given address is that of %q", name, other)
		}
	}
	return false, err
}

// hasAddressOf compares addresses as they are written, and looks up no name.
func (s *Settings) hasAddressOf(c kiruna.Cluster) bool {
	path := cmp.Or(s.lookup("zk-path"), DefaultZooKeeperPath)
	return overlap(s.lookup("url"), c.SchedulerURI) || overlap(s.lookup("zk"), c.ZooKeeper) && path == c.SchedulerPath
}

// optionalParts matches what two spellings of one address may differ in.
var optionalParts = regexp.MustCompile(`^https?://|(:2181|/api)?/*$`)

// overlap reports whether two lists of addresses have one in common.
func overlap(a, b string) bool {
	bare := func(list string) []string {
		addresses := splitCommas([]string{strings.ToLower(list)})
		for i, address := range addresses {
			addresses[i] = optionalParts.ReplaceAllString(address, "")
		}
		return addresses
	}
	return slices.ContainsFunc(bare(a), func(address string) bool { return slices.Contains(bare(b), address) })
}

// lookup returns the text of a setting's flag or else of its variable, or "" if neither counts.
func (s *Settings) lookup(name string) string {
	switch f := s.Flags.Lookup(name); {
	case f.Changed:
		return ValueOf(f)
	case slices.ContainsFunc(overriddenBy[name], s.Flags.Changed):
		return ""
	default:
		return os.Getenv(variableOf(f))
	}
}
