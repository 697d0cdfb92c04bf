package realis

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/internal/leader"
)

// Endpoint is a host and port in a scheduler's ZooKeeper record.
type Endpoint struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

// ServiceInstance is the leading scheduler's ZooKeeper record.
type ServiceInstance struct {
	Service             Endpoint            `json:"serviceEndpoint"`
	AdditionalEndpoints map[string]Endpoint `json:"additionalEndpoints"` // one, keyed by its scheme
	Status              string              `json:"status"`
}

// MesosAddress is the address in a Mesos master's ZooKeeper record.
type MesosAddress struct {
	Hostname string `json:"hostname"`
	IP       string `json:"ip"`
	Port     uint16 `json:"port"`
}

// MesosInstance is a Mesos master's ZooKeeper record.
type MesosInstance struct {
	Address MesosAddress `json:"address"`
	Version string       `json:"version"`
}

// ZKOpt configures a look-up in ZooKeeper. Each needs [ZKEndpoints] and [ZKPath].
type ZKOpt func(*zkConfig)

type zkConfig struct {
	servers []string
	port    int // of the servers that name none
	path    string
	backoff *Backoff // nil for the default
	timeout time.Duration
	logger  Logger // may be nil
}

// ZKEndpoints replaces the ZooKeeper servers, each a host or host:port.
func ZKEndpoints(servers ...string) ZKOpt {
	servers = slices.Clone(servers)
	return func(z *zkConfig) { z.servers = servers }
}

// ZKPath sets the node under which the election is held. It must begin with a slash.
func ZKPath(path string) ZKOpt { return func(z *zkConfig) { z.path = path } }

// ZKBackoff paces retries while ZooKeeper is out of reach or names no leader. The default is that of [BackOff].
func ZKBackoff(b Backoff) ZKOpt { return func(z *zkConfig) { z.backoff = &b } }

// ZKTimeout bounds the session of each attempt. The default is 10 s.
func ZKTimeout(d time.Duration) ZKOpt { return func(z *zkConfig) { z.timeout = d } }

// ZKLogger logs retries. By default nothing is logged.
func ZKLogger(logger Logger) ZKOpt { return func(z *zkConfig) { z.logger = logger } }

// election is the option for an election in the cluster's ZooKeeper.
func (c Cluster) election(path string) ZKOpt {
	return func(z *zkConfig) { z.servers, z.port, z.path = []string{c.ZK}, c.ZKPort, path }
}

func newZKConfig(opts []ZKOpt) *zkConfig {
	z := new(zkConfig)
	for _, opt := range opts {
		opt(z)
	}
	z.timeout = cmp.Or(max(z.timeout, 0), 10*time.Second)
	return z
}

// LeaderFromZK is [LeaderFromZKOpts] for a cluster.
func LeaderFromZK(cluster Cluster) (string, error) {
	return LeaderFromZKOpts(cluster.election(cluster.SchedZKPath))
}

// LeaderFromZKOpts returns scheme://host:port of the leading scheduler. While a crashed leader's record lingers beside
// its successor's, it is the successor.
func LeaderFromZKOpts(opts ...ZKOpt) (string, error) { return newZKConfig(opts).leaderURL() }

func (z *zkConfig) leaderURL() (string, error) {
	s, err := z.schedulers()
	if err != nil {
		return "", err
	}
	return s.scheme + "://" + net.JoinHostPort(s.leader.Host, strconv.Itoa(s.leader.Port)), nil
}

// MasterNodesFromZK is [MasterNodesFromZKOpts] for a cluster.
func MasterNodesFromZK(cluster Cluster) (map[string][]string, error) {
	return MasterNodesFromZKOpts(cluster.election(cluster.SchedZKPath))
}

// MasterNodesFromZKOpts returns the leading scheduler's host under "leader", and all of them under "masterNodes".
func MasterNodesFromZKOpts(opts ...ZKOpt) (map[string][]string, error) {
	s, err := newZKConfig(opts).schedulers()
	if err != nil {
		return nil, err
	}
	if len(s.hosts) == 0 {
		s.hosts = []string{s.leader.Host}
	}
	return masterNodes(s.leader.Host, s.hosts), nil
}

// MesosFromZKOpts returns ip:port of the leading Mesos master.
func MesosFromZKOpts(opts ...ZKOpt) (string, error) {
	masters, err := newZKConfig(opts).mesosMasters()
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(masters[0].IP, strconv.Itoa(int(masters[0].Port))), nil
}

// MesosMasterNodesFromZK is [MesosMasterNodesFromZKOpts] for a cluster.
func MesosMasterNodesFromZK(cluster Cluster) (map[string][]string, error) {
	return MesosMasterNodesFromZKOpts(cluster.election(cluster.MesosZKPath))
}

// MesosMasterNodesFromZKOpts returns the leading Mesos master's host under "leader", and all of them under
// "masterNodes".
func MesosMasterNodesFromZKOpts(opts ...ZKOpt) (map[string][]string, error) {
	masters, err := newZKConfig(opts).mesosMasters()
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, m := range masters {
		hosts = append(hosts, m.Hostname)
	}
	return masterNodes(hosts[0], hosts), nil
}

func masterNodes(leading string, all []string) map[string][]string {
	return map[string][]string{"leader": {leading}, "masterNodes": all}
}

// schedulerElection is what the schedulers' directory holds.
type schedulerElection struct {
	scheme string
	leader Endpoint
	hosts  []string
}

func (z *zkConfig) schedulers() (schedulerElection, error) {
	members, others, err := z.read("member_")
	if err != nil {
		return schedulerElection{}, err
	}
	newest := members[len(members)-1]
	var record ServiceInstance
	if err := json.Unmarshal(newest.Data, &record); err != nil {
		return schedulerElection{}, errors.Wrapf(err, "the leader's record %q", newest.Name)
	}
	s := schedulerElection{scheme: "http", leader: record.Service}
	for scheme, endpoint := range record.AdditionalEndpoints {
		s.scheme, s.leader = scheme, endpoint
	}
	if len(record.AdditionalEndpoints) > 1 || s.leader.Host == "" {
		return schedulerElection{}, errors.Errorf("the leader's record %q must name exactly one endpoint", newest.Name)
	}
	for _, node := range others {
		if strings.Contains(node.Name, "-lock-") {
			s.hosts = append(s.hosts, string(node.Data))
		}
	}
	return s, nil
}

// mesosMasters returns at least one master, the leader first.
func (z *zkConfig) mesosMasters() ([]MesosAddress, error) {
	nodes, _, err := z.read("json.info_")
	if err != nil {
		return nil, err
	}
	var masters []MesosAddress
	for _, node := range nodes {
		var record MesosInstance
		if err := json.Unmarshal(node.Data, &record); err != nil {
			return nil, errors.Wrapf(err, "the Mesos master's record %q", node.Name)
		}
		if record.Address == (MesosAddress{}) {
			return nil, errors.Errorf("the Mesos master's record %q has no address", node.Name)
		}
		masters = append(masters, record.Address)
	}
	return masters, nil
}

// read retries until some node's name has the prefix. It returns those nodes and the others, oldest first.
func (z *zkConfig) read(prefix string) (matching, others []leader.Node, err error) {
	ensemble, err := leader.NewZooKeeper(z.path, z.servers, z.port, false, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, nil, err
	}
	defer ensemble.Close()
	if !strings.HasPrefix(z.path, "/") {
		return nil, nil, errors.Errorf("the ZooKeeper path %q must begin with a slash", z.path)
	}
	matches := func(n leader.Node) bool { return strings.HasPrefix(n.Name, prefix) }
	var nodes []leader.Node
	err = retry(newPolicy(z.backoff), z.logger, func() (_ bool, err error) {
		if nodes, err = ensemble.Nodes(z.timeout); errors.Is(err, zk.ErrInvalidPath) {
			return false, err
		} else if err != nil {
			return false, NewTemporaryError(err)
		}
		if !slices.ContainsFunc(nodes, matches) {
			return false, NewTemporaryError(errors.Errorf("ZooKeeper names no leader under %s", z.path))
		}
		return true, nil
	})
	for _, node := range nodes {
		if matches(node) {
			matching = append(matching, node)
		} else {
			others = append(others, node)
		}
	}
	return matching, others, err
}
