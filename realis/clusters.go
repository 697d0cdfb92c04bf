package realis

import "github.com/kiruna-sdk/kiruna"

const defaultSchedulerPath = "/aurora/scheduler"

// Cluster is one entry of clusters.json. This package connects by ZK, ZKPort and the two ZooKeeper paths alone.
type Cluster struct {
	Name          string `json:"name"`
	AgentRoot     string `json:"slave_root"`
	AgentRunDir   string `json:"slave_run_directory"`
	ZK            string `json:"zk"`      // hosts, separated by commas
	ZKPort        int    `json:"zk_port"` // of the hosts that name none; zero means 2181
	SchedZKPath   string `json:"scheduler_zk_path"`
	MesosZKPath   string `json:"mesos_zk_path"`
	SchedURI      string `json:"scheduler_uri"`
	ProxyURL      string `json:"proxy_url"`
	AuthMechanism string `json:"auth_mechanism"`
}

// LoadClusters reads a clusters.json file as [kiruna.LoadClusters] does, and returns its clusters by name.
func LoadClusters(path string) (map[string]Cluster, error) {
	loaded, err := kiruna.LoadClusters(path)
	if err != nil {
		return nil, err
	}
	clusters := make(map[string]Cluster, len(loaded))
	for name, c := range loaded {
		clusters[name] = Cluster{
			Name: c.Name, AgentRoot: c.AgentRoot, AgentRunDir: c.AgentRunDirectory,
			ZK: c.ZooKeeper, ZKPort: c.ZooKeeperPort, SchedZKPath: c.SchedulerPath, MesosZKPath: c.MesosPath,
			SchedURI: c.SchedulerURI, ProxyURL: c.ProxyURL, AuthMechanism: c.AuthMechanism,
		}
	}
	return clusters, nil
}

// GetDefaultClusterFromZKUrl returns a cluster on the given ZooKeeper hosts, with the usual paths and no login.
func GetDefaultClusterFromZKUrl(hosts string) *Cluster {
	return &Cluster{
		Name: "defaultCluster", AuthMechanism: "UNAUTHENTICATED",
		ZK: hosts, SchedZKPath: defaultSchedulerPath, MesosZKPath: "/mesos",
	}
}
