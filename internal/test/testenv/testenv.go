// Package testenv helps tests that run real servers, such as ZooKeeper or a Kerberos KDC.
package testenv

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"
)

// Missing ends a test that lacks the named Debian package. It skips the test, unless CI is true: there a skip
// would pass for success.
func Missing(t testing.TB, debianPackage string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this test needs Debian's package %s, and may not be skipped when CI=true", debianPackage)
	}
	t.Skipf("this test needs Debian's package %s", debianPackage)
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

// startTimeout allows for a JVM starting on a small machine that is busy compiling.
const startTimeout = 2 * time.Minute

// Serve starts cmd and waits until ready reports true. The server is killed when stop is called, which may be done
// more than once, or else when the test ends.
// Under -short, the test is skipped instead.
func Serve(t testing.TB, cmd *exec.Cmd, ready func() bool) (stop func()) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short starts no real server")
	}
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // a server only ends by being killed or by failing, and its output says which
	}()
	stop = func() {
		_ = cmd.Process.Kill() // fails only if it has already ended
		<-exited
	}
	t.Cleanup(stop)

	timeout := time.After(startTimeout)
	for !ready() {
		select {
		case <-exited:
			t.Fatalf("%s ended before it was ready (%v):\n%s", cmd, cmd.ProcessState, &output)
		case <-timeout:
			stop()
			t.Fatalf("%s was not ready within %v:\n%s", cmd, startTimeout, &output)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return stop
}
