// Package zklock is a lock in a cluster's ZooKeeper, by which drains in several processes keep one budget where the
// scheduler refuses leases. Give it to each drain as its Options.Lock.
//
// The lock ends with its holder: at once if that unlocks it, and after ZooKeeper's session timeout, 10 s, if it dies.
package zklock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

const (
	// nodeSuffix makes the lock's node from the schedulers'. It is beside theirs, since they would take a child of it for
	// a contender in their election. Other processes and later releases use the same node, so this cannot change.
	nodeSuffix = "-kiruna-drain-lock"

	reconnectDelay = 250 * time.Millisecond
	// holderTimeout is how long a caller who has stopped waiting is kept to learn who holds the lock.
	holderTimeout = time.Second
)

// Lock is the drain lock of one cluster. It is safe for concurrent use, and callers get it in the order they asked.
// It has a session only while it is held or waited for, so it needs no closing.
type Lock struct {
	servers []string
	node    string
	owner   string // names this process to those who wait
}

// New returns the lock of the cluster whose schedulers hold their election at schedulerPath, such as /aurora/scheduler.
// It does no I/O. Servers are written as for kiruna.WithZooKeeper; those without a port get port, or 2181 if that is 0.
func New(schedulerPath string, servers []string, port int) (*Lock, error) {
	servers, election, err := leader.Locate(schedulerPath, servers, port)
	if err != nil {
		return nil, err
	}
	if election == "/" {
		return nil, errors.New("the schedulers hold their election at ZooKeeper's root, so there is no place for a lock beside it")
	}
	host, _ := os.Hostname() // without it, the process id alone is still of use
	return &Lock{servers: servers, node: election + nodeSuffix, owner: fmt.Sprintf("process %d on %s", os.Getpid(), host)}, nil
}

// Lock waits for the lock, through outages of ZooKeeper. If ctx ends first, the error matches ctx.Err, and says who holds
// the lock or why ZooKeeper was not reached. Any other error means that ZooKeeper refuses the lock's node.
//
// The lock is held until unlock is called, even after ctx ends. The channel is closed if the connection to ZooKeeper is
// lost, which is noticed within two thirds of the time that ZooKeeper takes to give the lock to another.
func (l *Lock) Lock(ctx context.Context) (lost <-chan struct{}, unlock func(), err error) {
	for {
		lost, unlock, err = l.try(ctx)
		switch {
		case err == nil:
			return lost, unlock, nil
		case errors.Is(err, zk.ErrNoAuth):
			return nil, nil, fmt.Errorf("ZooKeeper denies access to %s: create that node, open to everyone: %w", l.node, err)
		case errors.Is(err, zk.ErrInvalidPath), errors.Is(err, zk.ErrNoChildrenForEphemerals):
			return nil, nil, fmt.Errorf("ZooKeeper cannot have a lock at %q: %w", l.node, err)
		}
		if !poll.Sleep(ctx, reconnectDelay) {
			return nil, nil, waitError{fmt.Sprintf("%s at %s: %v", l.node, strings.Join(l.servers, ","), err), ctx.Err()}
		}
	}
}

// try asks for the lock in a session of its own. Closing that is the one way to leave the library's queue, and it
// releases the lock too.
func (l *Lock) try(ctx context.Context) (lost <-chan struct{}, unlock func(), err error) {
	held, release, ended := make(chan (<-chan struct{})), make(chan struct{}), make(chan struct{})
	var failure error
	go func() {
		defer close(ended)
		failure = leader.WithSession(context.WithoutCancel(ctx), l.servers, func(session context.Context, conn *zk.Conn) error {
			defer conn.Close() // while it is connected, or the lock would last until the session timed out
			if err := l.await(ctx, conn); err != nil {
				return err
			}
			held <- session.Done()
			<-release
			return nil
		})
	}()
	select {
	case lost = <-held:
		return lost, sync.OnceFunc(func() { close(release); <-ended }), nil
	case <-ended:
		return nil, nil, failure
	}
}

// await waits for the lock until ctx ends, and then closes the session.
func (l *Lock) await(ctx context.Context, conn *zk.Conn) error {
	gaveUp := make(chan error, 1)
	stop := context.AfterFunc(ctx, func() {
		defer conn.Close()
		defer time.AfterFunc(holderTimeout, conn.Close).Stop()
		gaveUp <- l.whyNot(conn)
	})
	err := zk.NewLock(conn, l.node, zk.WorldACL(zk.PermAll)).LockWithData([]byte(l.owner))
	if !stop() {
		return <-gaveUp
	}
	return err
}

// whyNot says why the lock was not had.
func (l *Lock) whyNot(conn *zk.Conn) error {
	queue, err := leader.ListNodes(conn, l.node)
	if err != nil || len(queue) == 0 {
		return errors.New("no answer in time")
	}
	return fmt.Errorf("held by %.200s", queue[0].Data)
}

// waitError matches the error of the context that ended a wait, and says what was waited for instead.
type waitError struct {
	text  string
	cause error
}

func (e waitError) Error() string { return e.text }
func (e waitError) Unwrap() error { return e.cause }
