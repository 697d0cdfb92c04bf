package realis

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
)

// Client talks to one Aurora cluster through a [kiruna.Client]. It is safe for concurrent use, and its calls do not
// wait for each other.
type Client struct {
	config *clientConfig
	log    *slog.Logger

	byZooKeeper bool
	url         atomic.Pointer[string]

	mu      sync.Mutex
	current *session // nil after Close
}

// session is a kiruna client that stays open for as long as it is current or in use, so that Close and ReestablishConn
// interrupt no write.
type session struct {
	*kiruna.Client
	holders atomic.Int32
}

func (s *session) release() {
	if s != nil && s.holders.Add(-1) == 0 {
		s.Close()
	}
}

// NewClient returns a client for the cluster that the options name. It looks up the leader in ZooKeeper, if they say
// so, but does not contact the scheduler. If it finds no leader, the error satisfies [IsTemporary] and [IsTimeout].
func NewClient(opts ...ClientOption) (*Client, error) {
	config := &clientConfig{timeout: 10 * time.Second}
	for _, opt := range opts {
		opt(config)
	}
	c := &Client{config: config, log: newLog(config.logger, config.logLevel), byZooKeeper: config.zooKeeper() != nil}
	if err := c.ReestablishConn(); err != nil {
		return nil, err
	}
	return c, nil
}

// ReestablishConn rebuilds the client from its options, and reads its certificates again. There is no need to call it
// after a failover. If it fails, the client is as it was.
func (c *Client) ReestablishConn() error {
	s, err := c.connect()
	if err == nil {
		c.replace(s)
	}
	return err
}

// Close closes the client's connections, once the calls and monitors in progress have ended. A later call connects
// again.
func (c *Client) Close() { c.replace(nil) }

// GetSchedulerURL returns the URL that [SchedulerUrl] gave or, with ZooKeeper, that of the last known leader.
func (c *Client) GetSchedulerURL() string { return *c.url.Load() }

// RealisConfig returns the client's options, as an opaque value.
func (c *Client) RealisConfig() *clientConfig { return c.config } //nolint:revive // gorealis's signature

func (c *Client) connect() (*session, error) {
	opts, url, err := c.config.translate()
	if err != nil {
		return nil, err
	}
	k, err := kiruna.NewClient(append(opts, kiruna.WithLogger(c.log), kiruna.WithAttemptHook(c.observe))...)
	if err != nil {
		return nil, err
	}
	c.url.Store(&url)
	c.log.Info("using the scheduler", "url", url)
	s := &session{Client: k}
	s.holders.Store(1)
	return s, nil
}

func (c *Client) replace(s *session) {
	c.mu.Lock()
	old := c.current
	c.current = s
	c.mu.Unlock()
	old.release()
}

// hold returns the current session, which the caller must release.
func (c *Client) hold() (_ *session, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		if c.current, err = c.connect(); err != nil {
			return nil, err
		}
	}
	c.current.holders.Add(1)
	return c.current, nil
}

// callState is what observe learns about one call.
type callState struct {
	failures atomic.Int32
	stop     context.CancelCauseFunc
}

type callStateKey struct{}

// observe follows each of kiruna's requests.
func (c *Client) observe(ctx context.Context, a kiruna.Attempt) {
	if a.Err != nil {
		c.log.Log(ctx, levelTrace, "reply", "method", a.Method, "error", a.Err.Error())
	} else if c.byZooKeeper {
		c.url.Store(&a.Leader)
	}
	state, ok := ctx.Value(callStateKey{}).(*callState)
	if !ok || (a.Outcome != kiruna.OutcomeUnavailable && a.Outcome != kiruna.OutcomeUnknown) {
		return
	}
	state.failures.Add(1)
	if c.config.failOnPermanent && cannotConnect(a.Err) {
		state.stop(errors.WithMessage(a.Err, a.Method))
	}
}

// cannotConnect reports whether a connection failed to open, and not for a reason that passes by itself.
func cannotConnect(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" && !op.Temporary() && !op.Timeout()
}

// do makes a call on the kiruna client, and gives its error the type that gorealis's callers test for.
func (c *Client) do(f func(context.Context, *kiruna.Client) error) error {
	s, err := c.hold()
	if err != nil {
		return err
	}
	defer s.release()
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	state := &callState{stop: stop}

	err = f(context.WithValue(ctx, callStateKey{}, state), s.Client)
	unavailable, unknown := errors.Is(err, kiruna.ErrUnavailable), errors.Is(err, kiruna.ErrOutcomeUnknown)
	switch {
	case !unavailable && !unknown:
		return err
	case ctx.Err() != nil && !unknown:
		return errors.Wrap(kiruna.ErrUnavailable, context.Cause(ctx).Error())
	case c.config.backoff != nil && !unknown: // a step can take several requests, or none
		return &retryErr{last: err, attempts: max(c.config.backoff.Steps, 1)}
	}
	return &retryErr{last: err, attempts: max(int(state.failures.Load()), 1)}
}

// get is do for a call with a result.
func get[T any](c *Client, f func(context.Context, *kiruna.Client) (T, error)) (result T, err error) {
	err = c.do(func(ctx context.Context, k *kiruna.Client) (err error) {
		result, err = f(ctx, k)
		return err
	})
	return result, err
}

// valueOf reads a nil query as an empty one.
func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
