package leader

import (
	"context"
	"net"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/pkg/errors"
)

const (
	sessionTimeout = 10 * time.Second
	// handshakeTimeout is how long a server that has accepted a connection gets to open a session. The library alone
	// would wait for over a minute on one that is frozen.
	handshakeTimeout = 2 * time.Second
)

// WithSession runs use in a ZooKeeper session. Its context, and any request in progress, also ends if the session's
// connection is lost. Nothing is left running when WithSession returns.
func WithSession(ctx context.Context, servers []string, use func(context.Context, *zk.Conn) error) error {
	s := new(session)
	s.ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	conn, events, err := zk.Connect(servers, sessionTimeout,
		zk.WithLogger(silent{}), zk.WithHostProvider(&roundRobin{}), zk.WithDialer(s.dial), zk.WithEventCallback(s.changed))
	if err != nil {
		return errors.WithStack(err)
	}
	context.AfterFunc(s.ctx, conn.Close)

	err = use(s.ctx, conn)
	s.end(nil)
	conn.Close()       // returns once the call above has, which can take a second
	for range events { // closed when the library's goroutines have ended
	}
	return err
}

// session's methods are called by the library, on one goroutine.
type session struct {
	ctx       context.Context
	end       context.CancelCauseFunc
	handshake *time.Timer // disconnects a silent server, so that the library tries the next
	open      bool
}

func (s *session) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(s.ctx, network, address)
	if err != nil {
		return nil, err
	}
	disconnect := func() { _ = conn.Close() } // a caller that owns nodes has closed the session in good order
	context.AfterFunc(s.ctx, disconnect)
	s.handshake = time.AfterFunc(handshakeTimeout, disconnect)
	return conn, nil
}

func (s *session) changed(e zk.Event) {
	switch {
	case e.State == zk.StateHasSession:
		s.open = true
		s.handshake.Stop()
	case e.State == zk.StateDisconnected && s.open:
		s.end(zk.ErrConnectionClosed)
	}
}

// roundRobin offers the servers in turn. The library's own provider gives up if any one name does not resolve.
type roundRobin struct {
	servers []string
	tried   int
}

func (r *roundRobin) Init(servers []string) error { r.servers = servers; return nil }
func (r *roundRobin) Len() int                    { return len(r.servers) }
func (r *roundRobin) Connected()                  {}

func (r *roundRobin) Next() (server string, triedAll bool) {
	i := r.tried % len(r.servers)
	r.tried++
	return r.servers[i], i == 0 && r.tried > 1
}

type silent struct{}

func (silent) Printf(string, ...any) {}
