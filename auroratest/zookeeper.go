package auroratest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	zooKeeperSession   = 10 * time.Second
	zooKeeperRetry     = 100 * time.Millisecond
	zooKeeperHandshake = 2 * time.Second
)

// An election is what ZooKeeper should show. Its members are advertised addresses.
type election struct {
	candidates []string
	leader     string
}

// A node is an ephemeral child: its name before the sequence number, and its data.
type node struct{ prefix, data string }

// An announcer keeps ZooKeeper in line with an election, through lost connections and sessions.
type announcer struct {
	conn   *zk.Conn
	dir    string
	id     string // in the names of election nodes
	wake   chan struct{}
	first  chan struct{} // closed once ZooKeeper first shows a leader
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu   sync.Mutex
	want election
	err  error // from the last attempt
}

func newAnnouncer(dir string, servers []string) (*announcer, error) {
	if !strings.HasPrefix(dir, "/") {
		return nil, fmt.Errorf("ZooKeeper path %q does not start with a slash", dir)
	}
	conn, events, err := zk.Connect(servers, zooKeeperSession,
		zk.WithLogger(log.New(io.Discard, "", 0)), zk.WithDialer(dialZooKeeper))
	if err != nil {
		return nil, fmt.Errorf("connect to ZooKeeper: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	a := &announcer{
		conn: conn, dir: path.Clean(dir), id: rand.Text(), err: zk.ErrNoServer,
		wake: make(chan struct{}, 1), first: make(chan struct{}), cancel: cancel,
	}
	a.wg.Go(func() { a.run(ctx) })
	a.wg.Go(func() {
		for range events { // until the connection is closed
			a.wakeUp()
		}
	})
	return a, nil
}

func dialZooKeeper(network, address string, timeout time.Duration) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, timeout)
	if err != nil {
		return nil, err
	}
	return zooKeeperConn{conn}, nil
}

// A zooKeeperConn bounds the handshake. A ZooKeeper that is starting may never answer it, and the library would wait
// for over a minute. No other deadline of the library is longer than a session.
type zooKeeperConn struct{ net.Conn }

func (c zooKeeperConn) SetReadDeadline(t time.Time) error {
	if time.Until(t) > zooKeeperSession {
		t = time.Now().Add(zooKeeperHandshake)
	}
	return c.Conn.SetReadDeadline(t)
}

func (a *announcer) publish(want election) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.want = want
	a.wakeUp()
}

func (a *announcer) wakeUp() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *announcer) awaitFirst() error {
	select {
	case <-a.first:
		return nil
	case <-time.After(zooKeeperSession):
		a.mu.Lock()
		defer a.mu.Unlock()
		return fmt.Errorf("announce in ZooKeeper at %s: %w", a.dir, a.err)
	}
}

// close ends the session, which removes the nodes.
func (a *announcer) close() {
	a.cancel()
	a.conn.Close()
	a.wg.Wait()
}

func (a *announcer) run(ctx context.Context) {
	announced := sync.OnceFunc(func() { close(a.first) })
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-retry:
		}
		a.mu.Lock()
		want := a.want
		a.mu.Unlock()
		err := a.reconcile(a.nodes(want))
		a.mu.Lock()
		a.err = err
		a.mu.Unlock()
		if retry = nil; err != nil {
			retry = time.After(zooKeeperRetry)
		} else if want.leader != "" {
			announced()
		}
	}
}

func (a *announcer) nodes(r election) []node {
	var nodes []node
	for _, addr := range r.candidates {
		host, port := splitAddr(addr)
		nodes = append(nodes, node{fmt.Sprintf("_c_%s-%d-lock-", a.id, port), host})
	}
	if r.leader != "" {
		host, port := splitAddr(r.leader)
		quoted, _ := json.Marshal(host) // a string always marshals
		nodes = append(nodes, node{"member_", fmt.Sprintf(
			`{"serviceEndpoint":%[1]s,"additionalEndpoints":{"http":%[1]s},"status":"ALIVE"}`,
			fmt.Sprintf(`{"host":%s,"port":%d}`, quoted, port))})
	}
	return nodes
}

// reconcile removes this session's nodes that are not wanted, and then creates those that are missing.
func (a *announcer) reconcile(missing []node) error {
	children, err := a.children()
	if err != nil {
		return err
	}
	for _, name := range children {
		data, stat, err := a.conn.Get(path.Join(a.dir, name))
		if err != nil {
			return err
		}
		if stat.EphemeralOwner != a.conn.SessionID() {
			continue
		}
		if i := slices.Index(missing, node{strings.TrimRight(name, "0123456789"), string(data)}); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if err := a.conn.Delete(path.Join(a.dir, name), -1); err != nil {
			return err
		}
	}
	for _, n := range missing {
		name := path.Join(a.dir, n.prefix)
		if _, err := a.conn.Create(name, []byte(n.data), zk.FlagEphemeralSequential, zk.WorldACL(zk.PermAll)); err != nil {
			return err
		}
	}
	return nil
}

// children lists the directory, which it creates if need be.
func (a *announcer) children() ([]string, error) {
	children, _, err := a.conn.Children(a.dir)
	if !errors.Is(err, zk.ErrNoNode) {
		return children, err
	}
	dir := "/"
	for part := range strings.SplitSeq(a.dir[1:], "/") {
		dir = path.Join(dir, part)
		_, err := a.conn.Create(dir, nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))
		if err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return nil, err
		}
	}
	return nil, nil
}
