package kiruna

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/pkg/errors"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxClustersSize is the size of the largest file that LoadClusters reads.
const maxClustersSize = 1 << 20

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
		text, err := readClustersFile(path)
		if searching && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, errors.Wrap(err, "load clusters")
		}
		parsed, offset, err := parseClusters(text)
		if err != nil {
			line := 1 + bytes.Count(text[:offset], []byte("\n"))
			return nil, errors.Wrapf(err, "load clusters: %s:%d", path, line)
		}
		maps.Copy(clusters, parsed)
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

// readClustersFile returns a file's text as UTF-8, without a byte order mark.
func readClustersFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()

	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxClustersSize+1))
	if len(text) > maxClustersSize {
		return nil, errors.Errorf("%s is larger than the limit of %d MiB", path, maxClustersSize>>20)
	}
	return text, err
}

// parseClusters decodes either shape of the file. With an error it returns the offset of the fault in text.
func parseClusters(text []byte) (clusters map[string]Cluster, offset int64, err error) {
	// A Decoder's offsets of syntax errors are unreliable, so check the syntax in a pass of its own.
	var syntax *json.SyntaxError
	if errors.As(json.Unmarshal(text, new(json.RawMessage)), &syntax) {
		return nil, max(syntax.Offset-1, 0), syntax
	}

	dec := json.NewDecoder(bytes.NewReader(text))
	shape, err := dec.Token()
	if err != nil || (shape != json.Delim('[') && shape != json.Delim('{')) {
		return nil, dec.InputOffset(), errors.New("want a list of clusters, or an object whose values are clusters")
	}
	clusters = map[string]Cluster{}
	for dec.More() {
		if shape == json.Delim('{') {
			if _, err := dec.Token(); err != nil { // the key, which means nothing
				return nil, dec.InputOffset(), err
			}
		}
		var entry json.RawMessage
		if err := dec.Decode(&entry); err != nil {
			return nil, dec.InputOffset(), err
		}
		cluster, offset, err := parseCluster(entry)
		if err != nil {
			return nil, dec.InputOffset() - int64(len(entry)) + offset, err
		}
		if cluster.Name != "" {
			clusters[cluster.Name] = cluster
		}
	}
	return clusters, 0, nil
}

// parseCluster decodes one entry. With an error it returns the offset of the fault in entry.
func parseCluster(entry []byte) (cluster Cluster, offset int64, err error) {
	err = json.Unmarshal(entry, &cluster)
	var wrong *json.UnmarshalTypeError
	switch {
	case !errors.As(err, &wrong):
		return cluster, 0, err
	case wrong.Field == "":
		return cluster, 0, errors.Errorf(`want a cluster, as in [{"name": "north", "zk": "zk1"}], not a JSON %s`, wrong.Value)
	default:
		return cluster, wrong.Offset, errors.Errorf("%s must be of type %s, not a JSON %s", wrong.Field, wrong.Type, wrong.Value)
	}
}
