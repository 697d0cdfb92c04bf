package leader

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/go-zookeeper/zk"
	"go.uber.org/goleak"
)

// The library's Close lingers for a second if its loop has ended first, which is a race: hence many sessions.
func TestSessionLeavesNothingRunning(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())

	var sessions sync.WaitGroup
	for range 500 {
		sessions.Go(func() {
			_ = WithSession(t.Context(), []string{silent.Addr().String()}, func(context.Context, *zk.Conn) error { return nil })
		})
	}
	sessions.Wait()
}
