package connect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/pflag"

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

// ForCluster returns the settings for a job of the named cluster. If a connection is chosen they are s itself, so that a
// file cannot redirect that connection's login.
func (s *Settings) ForCluster(name string) (_ *Settings, err error) {
	if _, given := s.Chosen(); given || name == "" {
		return s, nil
	}
	c := NewSettings()
	c.filePassword = s.filePassword
	s.Flags.VisitAll(func(f *pflag.Flag) { // Visit would miss those that a command's own set parsed
		if f.Changed {
			err = errors.Join(err, c.Flags.Set(f.Name, ValueOf(f)))
		}
	})
	return c, errors.Join(err, c.Flags.Set("cluster", name))
}

// ZooKeeper returns the connection's ZooKeeper, whether flags, variables or clusters.json give it: its connection
// strings as they were written, the port of the hosts that name none (0 for the default), and the leader's node.
// There are no servers if the connection has no ZooKeeper.
func (s *Settings) ZooKeeper() (servers []string, port int, path string, err error) {
	if err := s.readEnvironment(); err != nil {
		return nil, 0, "", err
	}
	_, cluster, err := s.location()
	if cluster.ZooKeeper != "" {
		return []string{cluster.ZooKeeper}, cluster.ZooKeeperPort, cluster.SchedulerPath, err
	}
	return s.zooKeeper, 0, s.zooKeeperPath, err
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
