package realis

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/leader"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// TransportProtocol is an encoding of Thrift. [ThriftJSON] and [ThriftBinary] choose one.
type TransportProtocol int

const (
	jsonProtocol TransportProtocol = iota
	binaryProtocol
)

// ClientOption configures a [Client].
type ClientOption func(*clientConfig)

type clientConfig struct {
	url       string
	cluster   *Cluster
	zkOptions []ZKOpt

	login              kiruna.Option // may be nil; unlike a password, it cannot be printed
	insecureSkipVerify bool
	certsPath          string
	keyFile, certFile  string

	protocol        TransportProtocol
	timeout         time.Duration
	backoff         *Backoff // nil for the default
	failOnPermanent bool
	httpClient      *http.Client // nil but in tests

	logger   Logger // may be nil
	logLevel slog.Level
}

// SchedulerUrl sets the scheduler's address. It may lack its scheme (http), its port (8081, even for https) and its
// "/api", and may have no other path.
func SchedulerUrl(url string) ClientOption { return func(c *clientConfig) { c.url = url } }

// ZKCluster finds the leader in a cluster's ZooKeeper. It wins over [SchedulerUrl].
func ZKCluster(cluster *Cluster) ClientOption {
	return func(c *clientConfig) { c.cluster = deepcopy.Of(cluster) }
}

// ZKUrl finds the leader under /aurora/scheduler, on ZooKeeper hosts that are separated by commas. It wins over
// [ZKCluster].
func ZKUrl(hosts string) ClientOption {
	return func(c *clientConfig) {
		c.zkOptions = append(c.zkOptions, ZKEndpoints(hosts), ZKPath(defaultSchedulerPath))
	}
}

// ZookeeperOptions replaces the options for finding the leader in ZooKeeper. It wins over [ZKCluster].
func ZookeeperOptions(opts ...ZKOpt) ClientOption {
	return func(c *clientConfig) { c.zkOptions = slices.Clone(opts) }
}

// BasicAuth logs in, unless the user or the password is empty.
func BasicAuth(user, password string) ClientOption {
	return func(c *clientConfig) {
		c.login = nil
		if user != "" && password != "" {
			c.login = kiruna.WithBasicAuth(user, password)
		}
	}
}

// InsecureSkipVerify turns off the checks of the server's certificate.
func InsecureSkipVerify(skip bool) ClientOption {
	return func(c *clientConfig) { c.insecureSkipVerify = skip }
}

// CertsPath trusts the authorities in a directory, rather than the system's.
func CertsPath(dir string) ClientOption { return func(c *clientConfig) { c.certsPath = dir } }

// ClientCerts presents a client certificate. It needs both files, or neither.
func ClientCerts(keyFile, certFile string) ClientOption {
	return func(c *clientConfig) { c.keyFile, c.certFile = keyFile, certFile }
}

// ThriftJSON speaks Thrift's JSON protocol, which is the default.
func ThriftJSON() ClientOption { return func(c *clientConfig) { c.protocol = jsonProtocol } }

// ThriftBinary speaks Thrift's binary protocol, which is much faster.
func ThriftBinary() ClientOption { return func(c *clientConfig) { c.protocol = binaryProtocol } }

// Timeout bounds each HTTP request, not the whole call. The default is 10 s, and zero means no limit.
func Timeout(d time.Duration) ClientOption { return func(c *clientConfig) { c.timeout = d } }

// BackOff sets the schedule of retries. By default they are up to about half a second apart, and go on for a minute.
func BackOff(b Backoff) ClientOption { return func(c *clientConfig) { c.backoff = &b } }

// FailOnPermanentErrors ends a call without retries if the connection is refused, or the host does not exist.
func FailOnPermanentErrors() ClientOption { return func(c *clientConfig) { c.failOnPermanent = true } }

// SetLogger logs connections and retries. By default nothing is logged.
func SetLogger(logger Logger) ClientOption { return func(c *clientConfig) { c.logger = logger } }

// Debug logs each request's method, scheduler, duration and outcome, to standard output unless there is a logger.
// It leaves out the arguments, which may hold secrets.
func Debug() ClientOption {
	return func(c *clientConfig) { c.logLevel = min(c.logLevel, slog.LevelDebug) }
}

// Trace is [Debug] with the reason for each request that failed or was refused.
func Trace() ClientOption { return func(c *clientConfig) { c.logLevel = levelTrace } }

// GetCerts returns the PEM certificates in the files of a directory, without the system's.
func GetCerts(dir string) (*x509.CertPool, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, errors.Wrap(err, "read certificates")
	}
	pool := x509.NewCertPool()
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			continue
		}
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, errors.Wrap(err, "read certificates")
		}
		pem, _ = io.ReadAll(text.NewReader(bytes.NewReader(pem))) // reading from memory does not fail
		pool.AppendCertsFromPEM(pem)
	}
	return pool, nil
}

// zooKeeper returns where to look for the leader, or nil if it is at the URL.
func (c *clientConfig) zooKeeper() *zkConfig {
	opts := c.zkOptions
	if len(opts) == 0 && c.cluster != nil {
		opts = []ZKOpt{c.cluster.election(c.cluster.SchedZKPath)}
	}
	if len(opts) == 0 {
		return nil
	}
	return newZKConfig(append([]ZKOpt{ZKLogger(c.logger)}, opts...))
}

// translate returns the options for a kiruna client, and the scheduler's URL as given or as found in ZooKeeper.
func (c *clientConfig) translate() (opts []kiruna.Option, url string, err error) {
	tlsConfig, err := c.tls()
	if err != nil {
		return nil, "", err
	}
	if opts, url, err = c.locate(tlsConfig); err != nil {
		return nil, "", err
	}
	timeout := c.timeout
	if timeout <= 0 {
		timeout = forever
	}
	opts = append(opts,
		kiruna.WithAttemptTimeout(timeout),
		kiruna.WithBackOff(func() backoff.BackOff { return newPolicy(c.backoff) }),
		kiruna.WithHTTPClient(c.httpClient),
		kiruna.WithAuth(func(req *http.Request) error {
			req.Header.Set("User-Agent", "kiruna realis/"+VERSION)
			return nil
		}))
	if c.login != nil {
		opts = append(opts, c.login)
	}
	if c.protocol == jsonProtocol {
		opts = append(opts, kiruna.WithJSONProtocol())
	}
	return opts, url, nil
}

func (c *clientConfig) locate(tlsConfig *tls.Config) (opts []kiruna.Option, url string, err error) {
	z := c.zooKeeper()
	if z == nil {
		endpoint, err := completeURL(c.url)
		return []kiruna.Option{kiruna.WithURL(endpoint), kiruna.WithTLS(tlsConfig)}, c.url, err
	}
	if url, err = z.leaderURL(); err != nil {
		if gaveUp := ToRetryCount(err); gaveUp != nil {
			gaveUp.temporary = true
		}
		return nil, "", err
	}
	if !strings.HasPrefix(url, "https:") {
		tlsConfig = nil // it would make kiruna use https, whatever the leader announces
	}
	cluster := kiruna.Cluster{ZooKeeper: strings.Join(z.servers, ","), ZooKeeperPort: z.port, SchedulerPath: z.path}
	return []kiruna.Option{kiruna.WithCluster(cluster), kiruna.WithTLS(tlsConfig)}, url, nil
}

// completeURL fills in an address as gorealis does, which differs from kiruna in the port for https and in paths.
func completeURL(address string) (string, error) {
	if address == "" {
		return "", errors.New("no scheduler given: use SchedulerUrl, ZKUrl, ZKCluster or ZookeeperOptions")
	}
	given, err := leader.ParseAddress(address, false)
	if err != nil {
		return "", err
	}
	if given.Path != "/api" {
		return "", errors.Errorf("scheduler address %q: the path must be /api, or empty", address)
	}
	if _, rest, found := strings.Cut(address, "://"); found {
		plain, err := leader.ParseAddress(rest, false) // for http's default port
		if err != nil {
			return "", err
		}
		given.Host = plain.Host
	}
	return given.String(), nil
}

// tls returns nil if no option asks for anything but the defaults.
func (c *clientConfig) tls() (_ *tls.Config, err error) {
	if (c.keyFile == "") != (c.certFile == "") {
		return nil, errors.New("ClientCerts needs both a key file and a certificate file")
	}
	if !c.insecureSkipVerify && c.certsPath == "" && c.certFile == "" {
		return nil, nil
	}
	config := &tls.Config{InsecureSkipVerify: c.insecureSkipVerify}
	if c.certsPath != "" {
		if config.RootCAs, err = GetCerts(c.certsPath); err != nil {
			return nil, err
		}
	}
	if c.certFile != "" {
		cert, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
		if err != nil {
			return nil, errors.Wrap(err, "load the client certificate")
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}
