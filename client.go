package kiruna

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/cenkalti/backoff/v4"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/keylock"
	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/monitor"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Client talks to one Aurora cluster. It is safe for any number of goroutines, and is best shared: its callers then
// share connections, polls and a retry budget. Its methods never change or keep their arguments.
type Client struct {
	ctx    context.Context // ends with Close
	cancel context.CancelCauseFunc

	transport *rpc.Transport
	ownsHTTP  bool
	addresses []*url.URL
	zooKeeper *leader.ZooKeeper // may be nil
	leader    *leader.Finder

	newBackOff     func() backoff.BackOff // nil for the default
	attemptTimeout time.Duration          // 0 for the default
	pollInterval   time.Duration
	log            *slog.Logger
	onAttempt      func(context.Context, Attempt) // may be nil
	tracer         Tracer

	budget   *rpc.Budget
	jobLocks keylock.Map[aurora.JobKey]
	polls    *monitor.Feeds
	leases   *lease.Manager
}

// NewClient returns a client for the cluster that [WithURL], [WithZooKeeper] or [WithCluster] names. It does no
// network I/O.
func NewClient(opts ...Option) (*Client, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{
		newBackOff:     cfg.newBackOff,
		attemptTimeout: cfg.attemptTimeout,
		pollInterval:   cfg.pollInterval,
		log:            cfg.log,
		onAttempt:      cfg.onAttempt,
		tracer:         cfg.tracer,
		budget:         rpc.NewBudget(),
	}
	if err := c.locate(cfg); err != nil {
		return nil, err
	}
	c.transport = &rpc.Transport{Auth: cfg.auth, Protocol: cfg.protocol, MaxReply: cfg.maxReply}
	if c.transport.HTTP, c.ownsHTTP, err = rpc.NewHTTPClient(cfg.httpClient, cfg.tls); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.polls = c.newFeeds()
	c.leases = c.newLeases()
	return c, nil
}

// locate sets up the ways of finding the leader.
func (c *Client) locate(cfg *config) (err error) {
	secure := cfg.tls != nil
	for _, address := range cfg.addresses {
		u, err := leader.ParseAddress(address, secure)
		if err != nil {
			return err
		}
		c.addresses = append(c.addresses, u)
	}
	if zk := cfg.zooKeeper; zk != nil {
		if c.zooKeeper, err = leader.NewZooKeeper(zk.path, zk.servers, zk.port, secure, c.log); err != nil {
			return err
		}
	} else if len(c.addresses) == 0 {
		return errors.New("no scheduler given: use WithURL, WithZooKeeper or WithCluster")
	}
	probe := func(ctx context.Context, endpoint *url.URL) error {
		return c.attempt(ctx, probeMethod, endpoint, c.sendProbe)
	}
	c.leader, err = leader.NewFinder(c.zooKeeper, c.addresses, cfg.allowedHosts, probe, c.log)
	return err
}

// Close ends every call and monitor in progress with an error that matches [ErrClosed], and closes the client's
// connections. What the scheduler has begun goes on. Close always returns nil, and may be called again.
func (c *Client) Close() error {
	c.cancel(ErrClosed)
	c.polls.Close()
	if c.zooKeeper != nil {
		c.zooKeeper.Close()
	}
	c.closeIdleIfClosed()
	return nil
}

// closeIdleIfClosed closes the connections that no request uses or awaits. Each attempt that outlives Close calls it
// too, since net/http goes on connecting for a request that has been cancelled.
func (c *Client) closeIdleIfClosed() {
	if c.ownsHTTP && c.ctx.Err() != nil {
		c.transport.HTTP.CloseIdleConnections()
	}
}

// bind returns a context that also ends when the client is closed, with the cause ErrClosed.
func (c *Client) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if c.ctx.Err() != nil {
		cancel(ErrClosed) // AfterFunc alone runs too late to stop the first request
	}
	stop := context.AfterFunc(c.ctx, func() { cancel(ErrClosed) })
	return ctx, func() { stop(); cancel(nil) }
}

// Leader returns the URL of the scheduler that leads, such as "http://s1:8081", once it has answered a call.
func (c *Client) Leader(ctx context.Context) (string, error) {
	var answered *url.URL
	err := c.retry(ctx, probeMethod, func(ctx context.Context) error {
		return c.toLeader(ctx, probeMethod, func(ctx context.Context, endpoint *url.URL) error {
			answered = endpoint
			return c.sendProbe(ctx, endpoint)
		})
	})
	if err != nil {
		return "", err
	}
	return leader.Base(answered).String(), nil
}

// probeMethod is the cheapest call that a follower redirects.
const probeMethod = "getTierConfigs"

func (c *Client) sendProbe(ctx context.Context, endpoint *url.URL) error {
	return c.exchange(ctx, endpoint, probeMethod, new(rpc.NoArguments), new(rpc.AnyResult))
}

// Schedulers returns the host names of the cluster's schedulers, sorted. With ZooKeeper they are those in the
// election. Without it, only the leader and the configured addresses are known.
func (c *Client) Schedulers(ctx context.Context) (hosts []string, err error) {
	if c.zooKeeper != nil {
		err = c.retry(ctx, "schedulers", func(ctx context.Context) (err error) {
			hosts, err = c.zooKeeper.Contenders(ctx)
			return err
		})
	} else if _, err = c.Leader(ctx); err == nil {
		hosts = c.leader.Hosts()
	}
	return rpc.SortedSet(hosts), err
}

// PollInterval returns how often the client's monitors poll unless they say otherwise. See [WithPollInterval].
func (c *Client) PollInterval() time.Duration { return c.pollInterval }

// SchedulerTime returns a time that the scheduler's clock is known to have reached: the Date header of the latest
// reply, less a minute in case a proxy wrote it. It sends nothing, and is the zero time until a reply has had that
// header. Compare it with the scheduler's timestamps, never with this machine's clock.
func (c *Client) SchedulerTime() time.Time {
	date := c.transport.Date()
	if date.IsZero() {
		return date
	}
	return date.Add(-task.DateMargin)
}

// Thrift returns a client for the generated bindings, as in aurora.NewAuroraAdminClient(c.Thrift()). It finds the
// leader, logs in and retries, and is safe for concurrent use, though a generated client is not.
//
// A refusal comes back as a response with its code, not as an error. Arguments are not checked: an empty set can mean
// "everything". A write that is unsafe to repeat fails with [ErrOutcomeUnknown] as soon as its reply is lost.
func (c *Client) Thrift() thrift.TClient {
	call := func(ctx context.Context, method string, args thrift.TStruct, result rpc.Reply) error {
		err := c.call(ctx, method, args, result)
		if _, refused := errors.AsType[*ResponseError](err); refused {
			return nil
		}
		return err
	}
	return thriftClient{call, c.leases}
}

// rpc returns a generated client for one call, with retries.
func (c *Client) rpc() *aurora.AuroraAdminClient { return aurora.NewAuroraAdminClient(caller(c.call)) }

// rpcNoRetry returns a generated client for one call, which finds the leader but does not retry.
func (c *Client) rpcNoRetry() *aurora.AuroraAdminClient {
	return aurora.NewAuroraAdminClient(caller(c.try))
}

// call is callOnce with retries.
func (c *Client) call(ctx context.Context, method string, args thrift.TStruct, result rpc.Reply) error {
	return c.retry(ctx, method, func(ctx context.Context) error { return c.try(ctx, method, args, result) })
}

// try is callOnce, and tells the context's listener how it went.
func (c *Client) try(ctx context.Context, method string, args thrift.TStruct, result rpc.Reply) error {
	err := c.callOnce(ctx, method, args, result)
	rpc.TellListener(ctx, err)
	return err
}

// getPage fetches one of the leader's pages, such as "/offers", with retries.
func (c *Client) getPage(ctx context.Context, path string) (body []byte, err error) {
	err = c.retry(ctx, path, func(ctx context.Context) error {
		return c.toLeader(ctx, path, func(ctx context.Context, endpoint *url.URL) (err error) {
			body, err = c.transport.Get(ctx, leader.Base(endpoint).JoinPath(path))
			return err
		})
	})
	return body, err
}

// caller makes a function into a thrift.TClient.
type caller func(ctx context.Context, method string, args thrift.TStruct, result rpc.Reply) error

func (f caller) Call(ctx context.Context, method string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	r, ok := result.(rpc.Reply)
	if !ok {
		return thrift.ResponseMeta{}, fmt.Errorf("%s: %T is not the result of an Aurora RPC", method, result)
	}
	return thrift.ResponseMeta{}, f(ctx, method, args, r)
}
