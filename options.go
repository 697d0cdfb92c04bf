package kiruna

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// Option configures a [Client].
type Option func(*config) error

type config struct {
	addresses    []string
	zooKeeper    *zooKeeperConfig
	allowedHosts []string

	auth       []func(*http.Request) error
	tls        *tls.Config
	httpClient *http.Client
	protocol   rpc.Protocol
	maxReply   int64

	newBackOff     func() backoff.BackOff
	attemptTimeout time.Duration
	pollInterval   time.Duration
	log            *slog.Logger
	onAttempt      func(context.Context, Attempt)
	tracer         Tracer
}

type zooKeeperConfig struct {
	path    string
	servers []string
	port    int
}

func newConfig(opts []Option) (*config, error) {
	cfg := &config{protocol: rpc.Binary, maxReply: 256 << 20, pollInterval: time.Second}
	for _, opt := range opts {
		if err := opt(cfg); err != nil {
			return nil, err
		}
	}
	cfg.log = cmp.Or(cfg.log, slog.New(slog.DiscardHandler))
	return cfg, nil
}

// WithURL adds schedulers' addresses, which are tried in turn. One is enough, since a follower redirects to the
// leader; with all of them, the client outlasts the loss of any.
//
// An address may lack its scheme (http, or https with [WithTLS]), its port (8081, or 443 for https) and its "/api".
// It may have a proxy's path, and be IPv6.
func WithURL(urls ...string) Option {
	return func(cfg *config) error {
		cfg.addresses = append(cfg.addresses, urls...)
		return nil
	}
}

// WithZooKeeper finds the leader under path, often "/aurora/scheduler". A server is "host" or "host:port", or a list
// of them with commas and perhaps a chroot: "zk1,zk2:2182/prod". Addresses from [WithURL] serve as a fallback.
func WithZooKeeper(path string, servers ...string) Option {
	return func(cfg *config) error {
		cfg.zooKeeper = &zooKeeperConfig{path: path, servers: servers}
		return nil
	}
}

// WithCluster finds the leader as an entry of clusters.json says: by ZooKeeper if it names one, or else at its
// scheduler URI. It sets up no login.
func WithCluster(cluster Cluster) Option {
	return func(cfg *config) error {
		switch {
		case cluster.ZooKeeper != "":
			cfg.zooKeeper = &zooKeeperConfig{cluster.SchedulerPath, []string{cluster.ZooKeeper}, cluster.ZooKeeperPort}
		case cluster.SchedulerURI != "":
			cfg.addresses = append(cfg.addresses, leader.FromSchedulerURI(cluster.SchedulerURI))
		default:
			return errors.Errorf("cluster %q has neither zk nor scheduler_uri", cluster.Name)
		}
		return nil
	}
}

// WithAllowedHosts limits where redirects and ZooKeeper may send calls, and with them credentials: to the hosts of the
// configured addresses, and those that match a pattern such as "*.aurora.example.com" (see [path.Match]).
func WithAllowedHosts(patterns ...string) Option {
	return func(cfg *config) error {
		if len(patterns) == 0 || slices.Contains(patterns, "") {
			return errors.New("WithAllowedHosts needs patterns, none of them empty")
		}
		cfg.allowedHosts = append(cfg.allowedHosts, patterns...)
		return nil
	}
}

// WithBasicAuth logs in with a user name and password.
func WithBasicAuth(user, password string) Option {
	return func(cfg *config) error {
		if strings.Contains(user, ":") {
			return errors.New("a user name for basic authentication may not contain a colon")
		}
		return WithAuth(func(req *http.Request) error {
			req.SetBasicAuth(user, password)
			return nil
		})(cfg)
	}
}

// WithAuth has auth add credentials to each request before it is sent, redirected ones included. It is called
// concurrently. If it fails, the request is not sent. Package kerberos provides one.
func WithAuth(auth func(*http.Request) error) Option {
	return func(cfg *config) error {
		if auth == nil {
			return errors.New("WithAuth needs a function")
		}
		cfg.auth = append(cfg.auth, auth)
		return nil
	}
}

// WithTLS sets the trusted authorities and client certificates. It also makes https the scheme of addresses that have
// none, and of leaders found in ZooKeeper.
func WithTLS(tlsConfig *tls.Config) Option {
	return func(cfg *config) error {
		cfg.tls = tlsConfig.Clone()
		if cfg.tls != nil {
			cfg.tls.NextProtos = nil // another transport may have added HTTP/2, which ours does not speak
		}
		return nil
	}
}

// WithHTTPClient sends requests through a copy of client that follows no redirects itself. Its transport must not
// resend requests. [Client.Close] leaves that transport's connections open.
func WithHTTPClient(client *http.Client) Option {
	return func(cfg *config) error {
		cfg.httpClient = client
		return nil
	}
}

// WithJSONProtocol speaks Thrift's JSON protocol. The default, binary, is much faster.
func WithJSONProtocol() Option {
	return func(cfg *config) error {
		cfg.protocol = rpc.JSON
		return nil
	}
}

// WithMaxReplySize refuses replies of more than n bytes after decompression, or with more than n/32 elements in their
// lists. The default is 256 MiB, and the most is 2 GiB less a byte.
func WithMaxReplySize(n int64) Option {
	return func(cfg *config) error {
		if n <= 0 || n > math.MaxInt32 {
			return errors.Errorf("the limit on a reply's size must be between 1 and %d bytes, not %d", math.MaxInt32, n)
		}
		cfg.maxReply = n
		return nil
	}
}

// WithBackOff paces retries by a policy that newBackOff makes for each call that needs one. By default the
// pause grows from 100 ms to 500 ms, give or take half, and retries end at the context's deadline, or after two
// minutes if it has none.
func WithBackOff(newBackOff func() backoff.BackOff) Option {
	return func(cfg *config) error {
		cfg.newBackOff = newBackOff
		return nil
	}
}

// WithAttemptTimeout bounds each HTTP request; the context bounds the whole call. The default is 30 s, but none for
// the calls that block while the scheduler saves or loads all its state, such as [Client.Snapshot].
func WithAttemptTimeout(d time.Duration) Option {
	return func(cfg *config) error {
		if d <= 0 {
			return errors.Errorf("the attempt timeout must be positive, not %v", d)
		}
		cfg.attemptTimeout = d
		return nil
	}
}

// WithPollInterval sets how often monitors poll unless they say otherwise. The default is 1 s.
func WithPollInterval(d time.Duration) Option {
	return func(cfg *config) error {
		if d <= 0 {
			return errors.Errorf("the poll interval must be positive, not %v", d)
		}
		cfg.pollInterval = d
		return nil
	}
}

// WithLogger logs attempts at debug level, and retries, lost replies and requests unanswered for 3 s as warnings. It
// never logs arguments or credentials. By default nothing is logged.
func WithLogger(log *slog.Logger) Option {
	return func(cfg *config) error {
		cfg.log = log
		return nil
	}
}

// WithAttemptHook calls hook after each HTTP request, for metrics and tracing. It is called concurrently, and
// delays the request's call until it returns. It must not call [Client.Close].
//
// The context is the call's, except for the polls of monitors, watches and deploys. Those are shared, so their context
// holds no caller's values.
func WithAttemptHook(hook func(context.Context, Attempt)) Option {
	return func(cfg *config) error {
		cfg.onAttempt = hook
		return nil
	}
}
