package connect

import (
	"os"
	"slices"
)

// Chosen reports whether a flag or a variable says where the scheduler is, and returns the cluster if it does so by name.
func (s *Settings) Chosen() (cluster string, given bool) {
	cluster = s.lookup("cluster")
	return cluster, cluster != "" || s.lookup("url") != "" || s.lookup("zk") != ""
}

// lookup returns the text of a setting's flag or else of its variable, or "" if neither counts.
func (s *Settings) lookup(name string) string {
	switch f := s.Flags.Lookup(name); {
	case f.Changed:
		return f.Value.String()
	case slices.ContainsFunc(overriddenBy[name], s.Flags.Changed):
		return ""
	default:
		return os.Getenv(variableOf(f))
	}
}
