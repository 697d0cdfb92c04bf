// Package zktest runs a real ZooKeeper, from Debian's package zookeeper, for the length of a test.
package zktest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/test/testenv"
)

const jar = "/usr/share/java/zookeeper.jar"

// A short tick lets sessions expire promptly; the server grants any timeout from 200 ms to a minute.
const configFormat = `tickTime=100
maxSessionTimeout=60000
maxClientCnxns=0
forceSync=no
preAllocSize=64
admin.enableServer=false
clientPortAddress=%s
clientPort=%s
dataDir=%s
`

// Server is a standalone ZooKeeper. Call its methods from the test's own goroutine.
type Server struct {
	// Addr is the host:port that clients connect to.
	Addr string

	t      testing.TB
	config string
	stop   func()
}

// Start runs a ZooKeeper on a free loopback port until the test ends, and returns once it serves.
// Settings are lines of zoo.cfg, such as "maxSessionTimeout=1000", and override the defaults.
// If ZooKeeper is not installed the test is skipped, or fails when CI is true.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	_, noJar := os.Stat(jar)
	_, noJava := exec.LookPath("java")
	if noJar != nil || noJava != nil {
		testenv.Missing(t, "zookeeper")
	}

	dir := t.TempDir()
	s := &Server{Addr: testenv.FreeAddr(t), t: t, config: filepath.Join(dir, "zoo.cfg")}
	host, port, err := net.SplitHostPort(s.Addr)
	if err != nil {
		t.Fatal(err)
	}
	config := fmt.Sprintf(configFormat, host, port, dir) + strings.Join(settings, "\n")
	if err := os.WriteFile(s.config, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	s.start()
	return s
}

// Stop kills the server, as a crash would, and keeps its data. Stopping a stopped server does nothing.
func (s *Server) Stop() { s.stop() }

// Restart stops the server if it is running, and starts it on the same port with the same nodes and sessions.
func (s *Server) Restart() {
	s.t.Helper()
	s.stop()
	s.start()
}

func (s *Server) start() {
	s.t.Helper()
	cmd := exec.Command("java",
		"-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", // start fast, stay small
		"-Dzookeeper.jmx.log4j.disable=true",
		"-cp", jar, "org.apache.zookeeper.server.ZooKeeperServerMain", s.config)
	s.stop = testenv.Serve(s.t, cmd, s.serving)
}

// serving asks the server for its mode, since its port opens before it accepts sessions.
func (s *Server) serving() bool {
	conn, err := net.DialTimeout("tcp", s.Addr, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	if conn.SetDeadline(time.Now().Add(time.Second)) != nil {
		return false
	}
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return false
	}
	reply, _ := io.ReadAll(conn) // the server may reset the connection after a complete reply
	return bytes.Contains(reply, []byte("Mode: standalone"))
}
