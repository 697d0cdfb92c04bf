package connect

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/kiruna-sdk/kiruna"
)

// UseCluster chooses the cluster that a key names. Like a flag it overrides the environment, and it may contradict no flag.
func (s *Settings) UseCluster(name string) error {
	switch {
	case s.Flags.Changed("url") || s.Flags.Changed("zk"):
		return fmt.Errorf("the key names cluster %q, which --url and --zk may not be; leave out one or the other", name)
	case s.Flags.Changed("cluster") && s.cluster != name:
		return fmt.Errorf("the key names cluster %q, but --cluster names %q", name, s.cluster)
	}
	return s.Flags.Set("cluster", name)
}

// Clusters returns the clusters in clusters.json.
func (s *Settings) Clusters() (map[string]kiruna.Cluster, error) {
	if path := cmp.Or(s.clustersFile, os.Getenv("AURORA_CLUSTERS_FILE")); path != "" {
		return kiruna.LoadClusters(path)
	}
	return kiruna.LoadClusters()
}

// IsCluster reports whether --cluster or clusters.json has this name.
func (s *Settings) IsCluster(name string) bool {
	clusters, _ := s.Clusters() // a file that cannot be read names none
	_, listed := clusters[name]
	return listed || name == s.cluster
}

func (s *Settings) findCluster() (kiruna.Cluster, error) {
	clusters, err := s.Clusters()
	if err != nil {
		return kiruna.Cluster{}, fmt.Errorf("cluster %q: %w", s.cluster, err)
	}
	cluster, ok := clusters[s.cluster]
	if !ok {
		return cluster, fmt.Errorf("cluster %q is not in clusters.json, which has %q", s.cluster, slices.Sorted(maps.Keys(clusters)))
	}
	return cluster, nil
}
