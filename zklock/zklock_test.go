package zklock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"go.uber.org/goleak"

	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
	"github.com/kiruna-sdk/kiruna/zklock"
)

// take waits for a lock for at most limit. Its context has ended by the time it returns.
func take(t *testing.T, path, server string, limit time.Duration) (lost <-chan struct{}, unlock func(), err error) {
	lock, err := zklock.New(path, []string{server}, 0)
	rig.OK(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return lock.Lock(ctx)
}

func inSession(t *testing.T, server string, use func(*zk.Conn) error) {
	t.Helper()
	rig.OK(t, leader.WithSession(t.Context(), []string{server}, func(_ context.Context, conn *zk.Conn) error { return use(conn) }))
}

func wantChildren(t *testing.T, server, node string, want int) {
	t.Helper()
	inSession(t, server, func(conn *zk.Conn) error {
		children, _, err := conn.Children(node)
		if len(children) != want {
			t.Errorf("%s has the children %v, want %d", node, children, want)
		}
		return err
	})
}

func TestLock(t *testing.T) {
	server := zktest.Start(t, "maxSessionTimeout=3000")
	open := zk.WorldACL(zk.PermAll)

	t.Run("one holder at a time, beside the election", func(t *testing.T) {
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
		inSession(t, server.Addr, func(conn *zk.Conn) error {
			_, errParent := conn.Create("/aurora", nil, 0, open)
			_, err := conn.Create("/aurora/scheduler", nil, 0, open)
			return errors.Join(errParent, err)
		})
		_, unlock, err := take(t, "/aurora/scheduler", server.Addr, time.Minute)
		rig.OK(t, err)
		_, _, err = take(t, "/scheduler/", server.Addr+"/aurora", time.Second) // the same cluster, by a chroot
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), fmt.Sprintf("held by process %d on", os.Getpid())) {
			t.Errorf("a second holder got %v", err)
		}
		wantChildren(t, server.Addr, "/aurora/scheduler", 0)
		wantChildren(t, server.Addr, "/aurora/scheduler-kiruna-drain-lock", 1) // the one who gave up has left the queue

		_, unlockOther, err := take(t, "/aurora/other", server.Addr, time.Minute)
		rig.OK(t, err)
		unlockOther()
		unlock()
		unlock()
		wantChildren(t, server.Addr, "/aurora/scheduler-kiruna-drain-lock", 0)
	})
	t.Run("a holder that is cut off knows before another has the lock", func(t *testing.T) {
		link := server.Link()
		lost, unlock, err := take(t, "/cut", link.Addr, time.Minute)
		rig.OK(t, err)
		defer unlock()
		defer link.Cut()()
		_, unlockNext, err := take(t, "/cut", server.Addr, time.Minute)
		rig.OK(t, err)
		defer unlockNext()
		select {
		case <-lost:
		default:
			t.Error("two hold the lock")
		}
	})
	t.Run("a parent that only the schedulers may change", func(t *testing.T) {
		inSession(t, server.Addr, func(conn *zk.Conn) error {
			_, err := conn.Create("/closed", nil, 0, zk.WorldACL(zk.PermRead))
			return err
		})
		_, _, err := take(t, "/closed/scheduler", server.Addr, time.Minute)
		if errors.Is(err, context.DeadlineExceeded) || !strings.Contains(fmt.Sprint(err), "/closed/scheduler-kiruna-drain-lock: create that node") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("an outage is waited out", func(t *testing.T) {
		server.Stop()
		if _, _, err := take(t, "/outage", server.Addr, 300*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), server.Addr) {
			t.Errorf("got %v", err)
		}
		result := make(chan error)
		go func() {
			_, unlock, err := take(t, "/outage", server.Addr, time.Minute)
			if err == nil {
				unlock()
			}
			result <- err
		}()
		server.Restart()
		rig.OK(t, <-result)
	})
}

func TestNewRefusesBadAddresses(t *testing.T) {
	for _, test := range [][]string{{"", "zk1"}, {"/", "zk1"}, {"/aurora"}, {"/aurora", "zk1:0"}} {
		if _, err := zklock.New(test[0], test[1:], 0); err == nil {
			t.Errorf("%q is accepted", test)
		}
	}
}
