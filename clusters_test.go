package kiruna_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/kiruna-sdk/kiruna"
)

func writeClusters(t *testing.T, dir, text string) string {
	t.Helper()
	path := filepath.Join(dir, "clusters.json")
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func checkClusters(t *testing.T, want map[string]kiruna.Cluster, paths ...string) {
	t.Helper()
	got, err := kiruna.LoadClusters(paths...)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("clusters (-want +got):\n%s", diff)
	}
}

func TestLoadClustersForms(t *testing.T) {
	const north = `{
		"name": "north", "zk": "zk1,zk2", "zk_port": 2182, "scheduler_zk_path": "/aurora/scheduler",
		"scheduler_uri": "http://north:8081", "auth_mechanism": "KERBEROS", "proxy_url": "https://ui",
		"mesos_zk_path": "/mesos", "slave_root": "/var/lib/mesos", "slave_run_directory": "latest",
		"docker_registry": {"unknown": ["field"]}
	}`
	want := map[string]kiruna.Cluster{"north": {
		Name: "north", ZooKeeper: "zk1,zk2", ZooKeeperPort: 2182, SchedulerPath: "/aurora/scheduler",
		SchedulerURI: "http://north:8081", AuthMechanism: "KERBEROS", ProxyURL: "https://ui",
		MesosPath: "/mesos", AgentRoot: "/var/lib/mesos", AgentRunDirectory: "latest",
	}}
	list := "[" + north + "]"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(list)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"list":               list,
		"object":             `{"ignored": ` + north + `}`,
		"nameless entries":   `[{"zk": "zk9"}, null, ` + north + `]`,
		"later entry wins":   `{"z": {"name": "north", "zk": "old"}, "a": ` + north + `}`,
		"BOM and CRLF":       "\ufeff\r\n" + strings.ReplaceAll(list, "\n", "\r\n") + "\r\n\r\n",
		"UTF-16":             utf16,
		"keys in other case": strings.Replace(list, `"zk_port"`, `"ZK_Port"`, 1),
	} {
		t.Run(name, func(t *testing.T) {
			checkClusters(t, want, writeClusters(t, t.TempDir(), text))
		})
	}
}

func TestLoadClustersErrors(t *testing.T) {
	for name, tt := range map[string]struct{ text, want string }{
		"empty":         {"", ":1: unexpected end"},
		"cut off":       {"[\n{\"name\":", ":2: unexpected end"},
		"stray comma":   {"[\n{\"name\": \"a\"},\n]", ":3: invalid character ']'"},
		"trailing text": {"[]\n[]", ":2: invalid character '['"},
		"no collection": {"\nnull", ":2: want a list of clusters"},
		"bare cluster":  {"{\n\"name\": \"a\"}", ":2: want a cluster"},
		"quoted port":   {"[{},\n{\"name\": \"a\",\n\"zk_port\": \"2181\"\n}]", ":3: zk_port must be of type int, not a JSON string"},
		"list of hosts": {"{\"a\":\n{\"zk\": [\"zk1\"]}}", ":2: zk must be of type string, not a JSON array"},
		"too large":     {"[" + strings.Repeat(" ", 1<<20) + "]", " is larger than the limit of 1 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			path := writeClusters(t, t.TempDir(), tt.text)
			got, err := kiruna.LoadClusters(path)
			if got != nil || err == nil || !strings.Contains(err.Error(), path+tt.want) {
				t.Errorf("got %v, %v; want an error with %q", got, err, path+tt.want)
			}
		})
	}
}

func TestLoadClustersSearchPath(t *testing.T) {
	system, home := t.TempDir(), t.TempDir()
	t.Setenv("AURORA_CONFIG_ROOT", system)
	t.Setenv("HOME", home)

	if _, err := kiruna.LoadClusters(); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), system) {
		t.Errorf("with no file: got %v, want ErrNotExist and the places searched", err)
	}

	writeClusters(t, filepath.Join(home, ".aurora"), `[{"name": "a", "scheduler_uri": "mine"}]`)
	want := map[string]kiruna.Cluster{"a": {Name: "a", SchedulerURI: "mine"}}
	checkClusters(t, want)

	path := writeClusters(t, system, `[{"name": "a", "zk": "theirs"}, {"name": "b"}]`)
	want["b"] = kiruna.Cluster{Name: "b"}
	checkClusters(t, want)

	if _, err := kiruna.LoadClusters(path, filepath.Join(home, "typo.json")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with a missing file that was named: got %v, want ErrNotExist", err)
	}
}
