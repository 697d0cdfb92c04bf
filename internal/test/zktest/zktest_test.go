package zktest_test

import (
	"net"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
)

func connect(t *testing.T, addr string) *zk.Conn {
	t.Helper()
	conn, _, err := zk.Connect([]string{addr}, 30*time.Second, zk.WithLogInfo(false))
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestRestartKeepsPortAndData(t *testing.T) {
	srv := zktest.Start(t)
	before := connect(t, srv.Addr)
	_, err := before.Create("/kept", []byte("data"), 0, zk.WorldACL(zk.PermAll))
	before.Close()
	if err != nil {
		t.Fatal(err)
	}

	srv.Stop()
	if conn, err := net.Dial("tcp", srv.Addr); err == nil {
		conn.Close()
		t.Fatal("a stopped server accepted a connection")
	}

	srv.Restart()
	after := connect(t, srv.Addr)
	defer after.Close()
	if data, _, err := after.Get("/kept"); string(data) != "data" {
		t.Errorf("after a restart the node holds %q (%v), want %q", data, err, "data")
	}
}
