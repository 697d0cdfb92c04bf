package auroratest_test

import (
	"io"
	"log"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
)

type snapshot struct {
	Step, Path string
	Children   []struct{ Name, Data string }
}

var nodeSerial = regexp.MustCompile(`^(_c_).*(-lock-)\d{10}$|^(member_)\d{10}$`)

func describeNode(name, data string) string {
	return nodeSerial.ReplaceAllString(name, "$1$2$3 ") + data
}

// awaitSnapshot waits for ZooKeeper to hold what it held at a moment of the recording. It connects anew, since a
// connection that met ZooKeeper as that was starting can hang.
func awaitSnapshot(t *testing.T, addr string, s snapshot) {
	t.Helper()
	conn, _, err := zk.Connect([]string{addr}, 10*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	check(err)
	defer conn.Close()
	var want, got []string
	for _, child := range s.Children {
		want = append(want, describeNode(child.Name, child.Data))
	}
	slices.Sort(want)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		names, _, err := conn.Children(s.Path)
		got = nil
		for _, name := range names {
			data, _, _ := conn.Get(s.Path + "/" + name)
			got = append(got, describeNode(name, string(data)))
		}
		if slices.Sort(got); err == nil && slices.Equal(got, want) {
			return
		}
	}
	t.Fatalf("%s: got %q, want %q", s.Step, got, want)
}

func TestAnnouncesInZooKeeper(t *testing.T) {
	zooKeeper := zktest.Start(t)
	recorded := readLines[snapshot](t, packedRecordings(t), "zookeeper/leader.jsonl")
	// The recorded addresses are only announced: nothing listens on them or calls them.
	srv := auroratest.Start(t, auroratest.WithZooKeeper(recorded[0].Path, zooKeeper.Addr),
		auroratest.WithEndpoints(2), auroratest.WithAdvertisedAddrs("127.0.0.1:18291", "127.0.0.1:18292"))
	for i, act := range []func(){
		func() { srv.Stop(1) },
		func() { check(srv.Restart(1)) },
		func() { srv.Stop(0) },
		func() {
			zooKeeper.Stop()
			srv.Failover(0)
			zooKeeper.Restart()
		},
		srv.Close,
	} {
		act()
		awaitSnapshot(t, zooKeeper.Addr, recorded[i])
	}
}

func TestGivesUpAConnectionThatZooKeeperNeverAnswers(t *testing.T) {
	zooKeeper := zktest.Start(t)
	link := zooKeeper.Link()
	link.IgnoreNext()
	recorded := readLines[snapshot](t, packedRecordings(t), "zookeeper/leader.jsonl")[0]
	auroratest.Start(t, auroratest.WithZooKeeper(recorded.Path, link.Addr), auroratest.WithAdvertisedAddrs("127.0.0.1:18291"))
	awaitSnapshot(t, zooKeeper.Addr, recorded)
}
