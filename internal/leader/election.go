package leader

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"
)

const sessionTimeout = 10 * time.Second

// election is what the schedulers' directory in ZooKeeper holds.
type election struct {
	leaders    []*url.URL // newest first; a crashed leader's node lingers for a while
	contenders []string
	unusable   error // about a leader's node that could not be read
}

// watchElection reports the election now and at each change, until ctx ends or the connection is lost.
func watchElection(ctx context.Context, servers []string, dir string, secure bool, report func(election)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	conn, events, err := zk.Connect(servers, sessionTimeout,
		zk.WithLogger(silent{}), zk.WithHostProvider(&ring{}), zk.WithDialer(dialUntil(ctx)),
		zk.WithEventCallback(func(e zk.Event) {
			if e.State == zk.StateDisconnected || e.State == zk.StateExpired {
				cancel(zk.ErrConnectionClosed)
			}
		}))
	if err != nil {
		return errors.WithStack(err)
	}
	context.AfterFunc(ctx, conn.Close)
	defer func() {
		cancel(nil)
		for range events { // closed when the connection's goroutines have ended
		}
	}()

	for {
		e, changed, err := readElection(conn, dir, secure)
		if err != nil {
			return err
		}
		report(e)
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// readElection returns the election, and a channel that fires when it changes.
func readElection(conn *zk.Conn, dir string, secure bool) (election, <-chan zk.Event, error) {
	var e election
	names, _, changed, err := conn.ChildrenW(dir)
	if errors.Is(err, zk.ErrNoNode) { // no scheduler has started yet
		exists, _, created, err := conn.ExistsW(dir)
		if exists {
			return readElection(conn, dir, secure)
		}
		return e, created, errors.WithStack(err)
	}
	if err != nil {
		return e, nil, errors.WithStack(err)
	}

	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(sequence(a), sequence(b)) })
	for _, name := range names {
		data, _, err := conn.Get(path.Join(dir, name))
		switch {
		case errors.Is(err, zk.ErrNoNode): // gone since the listing, so the watch has fired
		case err != nil:
			return e, nil, errors.WithStack(err)
		case strings.HasPrefix(name, "member_"):
			if leader, err := parseMember(data, secure); err != nil {
				e.unusable = errors.WithMessage(err, name)
			} else {
				e.leaders = slices.Insert(e.leaders, 0, leader)
			}
		case strings.Contains(name, "-lock-"):
			e.contenders = append(e.contenders, string(data))
		}
	}
	return e, changed, nil
}

// sequence returns the ten digits that ZooKeeper appends to a sequential node's name.
func sequence(name string) string { return name[max(0, len(name)-10):] }

// parseMember reads a leader's announcement.
func parseMember(data []byte, secure bool) (*url.URL, error) {
	type endpoint struct {
		Host string
		Port int
	}
	var member struct {
		ServiceEndpoint     endpoint
		AdditionalEndpoints map[string]endpoint
	}
	if err := json.Unmarshal(data, &member); err != nil {
		return nil, errors.WithStack(err)
	}
	u := &url.URL{Scheme: "http", Path: apiPath}
	named := member.AdditionalEndpoints
	if _, ok := named["https"]; ok || secure {
		u.Scheme = "https"
	}
	at := cmp.Or(named["https"], named["http"], member.ServiceEndpoint)
	var err error
	u.Host, err = hostPort(at.Host, strconv.Itoa(at.Port))
	return u, err
}

// ring offers the servers in turn. The library's own provider gives up if any one name does not resolve.
type ring struct {
	servers []string
	tried   int
}

func (r *ring) Init(servers []string) error { r.servers = servers; return nil }
func (r *ring) Len() int                    { return len(r.servers) }
func (r *ring) Connected()                  {}

func (r *ring) Next() (server string, triedAll bool) {
	i := r.tried % len(r.servers)
	r.tried++
	return r.servers[i], i == 0 && r.tried > 1
}

func dialUntil(ctx context.Context) zk.Dialer {
	return func(network, address string, timeout time.Duration) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, address)
		if err == nil {
			// The library would wait on a silent server for over a minute. Closing is enough: we own no nodes.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

type silent struct{}

func (silent) Printf(string, ...any) {}
