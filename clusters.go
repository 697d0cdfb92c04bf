package kiruna

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pkg/errors"
)

// Cluster is one entry of clusters.json, the file in which Aurora's tools look up a scheduler by name.
type Cluster struct {
	Name string `json:"name"`

	// ZooKeeper lists the ensemble's hosts, separated by commas. It wins over SchedulerURI.
	ZooKeeper string `json:"zk,omitempty"`
	// ZooKeeperPort is the port of the hosts that name none. Zero means 2181.
	ZooKeeperPort int `json:"zk_port,omitempty"`
	// SchedulerPath is the ZooKeeper node under which the leader announces itself.
	SchedulerPath string `json:"scheduler_zk_path,omitempty"`
	// SchedulerURI is the scheduler's address, for a cluster without ZooKeeper.
	SchedulerURI string `json:"scheduler_uri,omitempty"`
	// AuthMechanism is the login that the scheduler expects, such as UNAUTHENTICATED or KERBEROS.
	AuthMechanism string `json:"auth_mechanism,omitempty"`

	// ProxyURL is the base of links shown to people. No call is sent there.
	ProxyURL string `json:"proxy_url,omitempty"`
	// MesosPath is the ZooKeeper node under which the Mesos masters hold their election.
	MesosPath string `json:"mesos_zk_path,omitempty"`
	// AgentRoot is the work directory of the Mesos agents.
	AgentRoot string `json:"slave_root,omitempty"`
	// AgentRunDirectory names the run whose sandbox to use, usually "latest".
	AgentRunDirectory string `json:"slave_run_directory,omitempty"`
}

// LoadClusters reads clusters.json files and returns their clusters by name.
//
// A file holds a list of clusters, or an object whose values are clusters, in at most 1 MiB. An entry replaces an
// earlier one of the same name whole. Entries without a name, and unknown fields, are ignored.
//
// With no paths it reads what the official client does: $AURORA_CONFIG_ROOT/clusters.json (by default in
// /etc/aurora), then ~/.aurora/clusters.json. The error matches [fs.ErrNotExist] if neither exists, or if a path
// that was given does not.
func LoadClusters(paths ...string) (map[string]Cluster, error) {
	searching := len(paths) == 0
	if searching {
		paths = clustersSearchPath()
	}
	clusters := map[string]Cluster{}
	found := false
	for _, path := range paths {
		entries, err := readClusters(path)
		if searching && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, errors.Wrap(err, "load clusters")
		}
		for _, cluster := range entries {
			if cluster.Name != "" {
				clusters[cluster.Name] = cluster
			}
		}
		found = true
	}
	if !found {
		return nil, errors.Wrapf(fs.ErrNotExist, "load clusters: looked for %s", strings.Join(paths, " and "))
	}
	return clusters, nil
}

func clustersSearchPath() []string {
	paths := []string{filepath.Join(cmp.Or(os.Getenv("AURORA_CONFIG_ROOT"), "/etc/aurora"), "clusters.json")}
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, filepath.Join(home, ".aurora", "clusters.json"))
	}
	return paths
}
