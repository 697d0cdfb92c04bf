package realis

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
)

func TestLoadClusters(t *testing.T) {
	path := filepath.Join(t.TempDir(), "clusters.json")
	rig.OK(t, os.WriteFile(path, []byte(`[{"name": "north", "slave_root": "/mesos", "slave_run_directory": "latest", "zk": "a,b",
		"zk_port": 2182, "scheduler_zk_path": "/s", "mesos_zk_path": "/m", "scheduler_uri": "uri", "proxy_url": "proxy",
		"auth_mechanism": "KERBEROS"}]`), 0o600))
	got, err := LoadClusters(path)
	rig.OK(t, err)
	wantEqual(t, got, map[string]Cluster{"north": {"north", "/mesos", "latest", "a,b", 2182, "/s", "/m", "uri", "proxy", "KERBEROS"}})
	rig.T{TB: t}.Fails(errorOf(LoadClusters(path+".missing")), os.ErrNotExist)
}

func TestLookUpsNeedServersAndAPath(t *testing.T) {
	wantRefusal(t, errorOf(LeaderFromZKOpts(ZKPath("/aurora"))), "no ZooKeeper server")
	wantRefusal(t, errorOf(MesosFromZKOpts(ZKEndpoints("127.0.0.1"))), "no ZooKeeper path")
	wantRefusal(t, errorOf(NewClient(ZKUrl("127.0.0.1"), ZookeeperOptions(ZKEndpoints("127.0.0.1")))), "no ZooKeeper path")
}

// silentZooKeeper returns the options for two short attempts on a server that never answers.
func silentZooKeeper(t *testing.T, path string) []ZKOpt {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	rig.OK(t, err)
	t.Cleanup(func() { silent.Close() })
	return []ZKOpt{ZKEndpoints(silent.Addr().String()), ZKPath(path), ZKTimeout(50 * time.Millisecond), ZKBackoff(Backoff{Steps: 2})}
}

func TestSilentZooKeeperTimesOut(t *testing.T) {
	opts := silentZooKeeper(t, "/aurora")
	wantEqual(t, ToRetryCount(errorOf(LeaderFromZKOpts(opts...))).RetryCount(), 2)

	_, err := NewClient(ZookeeperOptions(opts...))
	if !IsTemporary(err) || !IsTimeout(err) || ToRetryCount(err).RetryCount() != 2 {
		t.Errorf("got %v, want a temporary timeout after two attempts", err)
	}
}

func TestBadZooKeeperPathIsNotRetried(t *testing.T) {
	for path, want := range map[string]string{"aurora/scheduler": "must begin with a slash", "/aurora\n": "invalid path"} {
		opts := silentZooKeeper(t, path)
		for _, err := range []error{errorOf(LeaderFromZKOpts(opts...)), errorOf(MesosFromZKOpts(opts...)), errorOf(NewClient(ZookeeperOptions(opts...)))} {
			wantRefusal(t, err, want)
			wantEqual(t, IsTemporary(err), false)
		}
	}
}

func TestZooKeeper(t *testing.T) {
	server := zktest.Start(t)
	conn, _, err := zk.Connect([]string{server.Addr}, 10*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	rig.OK(t, err)
	defer conn.Close()
	// election makes a directory with the given names and data.
	election := func(t *testing.T, dir string, nodes ...string) []ZKOpt {
		rig.OK(t, errorOf(conn.Create(dir, nil, 0, zk.WorldACL(zk.PermAll))))
		for i := 0; i < len(nodes); i += 2 {
			rig.OK(t, errorOf(conn.Create(dir+"/"+nodes[i], []byte(nodes[i+1]), 0, zk.WorldACL(zk.PermAll))))
		}
		return []ZKOpt{ZKEndpoints(server.Addr), ZKPath(dir), ZKBackoff(Backoff{Steps: 2})}
	}
	host, port, _ := net.SplitHostPort(server.Addr)
	cluster := *GetDefaultClusterFromZKUrl(host)
	cluster.ZKPort, _ = strconv.Atoi(port)

	t.Run("schedulers", func(t *testing.T) {
		member := func(host string) string {
			return fmt.Sprintf(`{"serviceEndpoint":{"host":%q,"port":8081},"additionalEndpoints":{"https":{"host":%[1]q,"port":443}},"status":"ALIVE"}`, host)
		}
		election(t, "/two", "_c_ff-lock-0000000001", "s1", "member_0000000002", member("s1"),
			"_c_aa-lock-0000000003", "s2", "member_0000000004", member("s2"))
		cluster := cluster
		cluster.SchedZKPath = "/two"
		url, err := LeaderFromZK(cluster)
		rig.OK(t, err)
		wantEqual(t, url, "https://s2:443")
		nodes, err := MasterNodesFromZK(cluster)
		rig.OK(t, err)
		wantEqual(t, nodes, map[string][]string{"leader": {"s2"}, "masterNodes": {"s1", "s2"}})
	})

	t.Run("Mesos", func(t *testing.T) {
		master := func(n int) string {
			return fmt.Sprintf(`{"address":{"hostname":"m%d","ip":"192.0.2.%[1]d","port":5050},"ip":16777343,"version":"1.7.2"}`, n)
		}
		opts := election(t, "/mesos", "json.info_0000000012", master(2), "json.info_0000000009", master(1), "log_replicas", "")
		address, err := MesosFromZKOpts(opts...)
		rig.OK(t, err)
		wantEqual(t, address, "192.0.2.1:5050")
		nodes, err := MesosMasterNodesFromZK(cluster)
		rig.OK(t, err)
		wantEqual(t, nodes, map[string][]string{"leader": {"m1"}, "masterNodes": {"m1", "m2"}})
	})

	t.Run("no leader", func(t *testing.T) {
		var out recorder
		opts := election(t, "/none", "_c_ff-lock-0000000001", "s1")
		wantEqual(t, IsTimeout(errorOf(LeaderFromZKOpts(append(opts, ZKLogger(&out))...))), true)
		wantEqual(t, strings.Count(out.String(), "no leader under /none"), 1)
		wantEqual(t, IsTimeout(errorOf(NewClient(ZookeeperOptions(append(opts, ZKPath("/missing"))...)))), true)
		wantEqual(t, IsTemporary(errorOf(NewClient(ZookeeperOptions(opts...)))), true)
	})

	t.Run("bad records", func(t *testing.T) {
		for i, data := range []string{"junk", "{}", `{"additionalEndpoints":{"http":{"host":"a"},"https":{"host":"b"}}}`} {
			opts := election(t, fmt.Sprint("/bad", i), "member_0000000001", data, "json.info_0000000002", data)
			wantRefusal(t, errorOf(LeaderFromZKOpts(opts...)), "member_0000000001")
			wantRefusal(t, errorOf(MesosFromZKOpts(opts...)), "json.info_0000000002")
		}
	})

	t.Run("client", func(t *testing.T) {
		srv := auroratest.Start(t, auroratest.WithEndpoints(2), auroratest.WithZooKeeper(defaultSchedulerPath, server.Addr))
		other := auroratest.Start(t)
		clients := []*Client{
			newClient(t, ZKUrl(server.Addr), ZKCluster(&Cluster{}), InsecureSkipVerify(true)),
			newClient(t, ZKCluster(&cluster), SchedulerUrl(other.URL)),
		}
		for _, c := range clients {
			wantEqual(t, c.GetSchedulerURL(), srv.URLs[0])
		}
		wantEqual(t, srv.Count(), 0)
		srv.Stop(0)
		rig.OK(t, srv.Elect(1))
		for _, c := range clients {
			rig.OK(t, c.Snapshot())
			wantEqual(t, c.GetSchedulerURL(), srv.URLs[1])
		}
	})

	t.Run("down", func(t *testing.T) {
		opts := election(t, "/down")
		server.Stop()
		wantEqual(t, IsTimeout(errorOf(MasterNodesFromZKOpts(opts...))), true)
	})
}
