package auroratest

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/sim"
)

// An Option sets up a [Server].
type Option func(*options)

type options struct {
	model     sim.Settings
	hosts     []Host
	timings   Timings
	users     map[string]User
	negotiate func(token []byte) (user string, ok bool)
	callLimit int
	dateSkew  time.Duration
	noDate    bool

	inMemory           bool
	endpoints          int
	listen, advertised []string
	zooKeeper          []string
	zooKeeperPath      string
}

func newOptions(opts []Option) (options, error) {
	o := options{hosts: Hosts(12), users: map[string]User{}, callLimit: 100_000, endpoints: 1}
	o.model.ObserverDelay = 5 * time.Second
	o.model.OfferHold = 5 * time.Minute
	o.model.Version = versions["0.27"]
	o.model.Coordinator = &http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for _, opt := range opts {
		opt(&o)
	}
	if o.model.Coordinator == nil {
		return o, errors.New("the coordinator client is nil")
	}
	if min(o.model.OfferFilter, o.model.OfferHold, o.model.ObserverDelay) < 0 {
		return o, errors.New("the offer filter, offer hold or observer delay is negative")
	}
	if o.model.Version == 0 {
		return o, errors.New("the version must be 0.21, 0.22 or 0.27")
	}
	var hostsErr, timingsErr error
	o.model.Hosts, hostsErr = modelHosts(o.hosts)
	o.model.Timings, timingsErr = o.timings.model()
	return o, errors.Join(hostsErr, timingsErr, o.checkEndpoints())
}

func (o *options) checkEndpoints() error {
	switch {
	case o.endpoints < 1:
		return errors.New("a server needs at least one endpoint")
	case o.listen != nil && len(o.listen) != o.endpoints:
		return fmt.Errorf("%d listen addresses for %d endpoints", len(o.listen), o.endpoints)
	case o.advertised != nil && len(o.advertised) != o.endpoints:
		return fmt.Errorf("%d advertised addresses for %d endpoints", len(o.advertised), o.endpoints)
	case o.inMemory && o.listen != nil:
		return errors.New("a server in memory has no listen addresses")
	}
	for _, addr := range o.advertised {
		if host, port := splitAddr(addr); host == "" || port == 0 {
			return fmt.Errorf("advertised address %q is not host:port", addr)
		}
	}
	return nil
}

// splitAddr returns zero values for what is missing or malformed.
func splitAddr(addr string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(addr)
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return host, 0
	}
	return host, int(n)
}

// WithInMemory opens no sockets: requests must go through [Server.Client]. Such a server can be
// started, used and closed inside a [testing/synctest] bubble.
func WithInMemory() Option { return func(o *options) { o.inMemory = true } }

// WithHosts replaces the default hosts.
func WithHosts(hosts ...Host) Option { return func(o *options) { o.hosts = hosts } }

// WithTimings changes how long things take.
func WithTimings(t Timings) Option { return func(o *options) { o.timings = t } }

// WithOfferFilter withholds a host's offer for d after each launch on it, as Mesos does for 5 s by
// default. Meanwhile the host takes no task and is missing from /offers, so a task may go to a
// SCHEDULED host. Up to five like tasks are then placed at once, and can exceed a limit constraint.
//
// Offers then also last as real ones do. An unused one is handed back after [WithOfferHold], and withheld likewise.
// One that a pending task was refused because its host was drained is banned for that task's configuration, even after
// the maintenance, until the offer is used or handed back, or its agent or the leader changes.
func WithOfferFilter(d time.Duration) Option { return func(o *options) { o.model.OfferFilter = d } }

// WithOfferHold sets how long an unused offer is kept under [WithOfferFilter]: d, and up to a fifth more. The default
// is 5 minutes. A year acts as -hold_offers_forever.
func WithOfferHold(d time.Duration) Option {
	return func(o *options) { o.model.OfferHold = min(d, 100*365*24*time.Hour) } // so that a fifth more cannot overflow
}

// WithRandomPlacement gives each task any host that fits, as a real scheduler does, instead of the one with the fewest
// tasks. A SCHEDULED host is still the last resort.
func WithRandomPlacement() Option { return func(o *options) { o.model.RandomPlacement = true } }

var versions = map[string]int{"0.21": 21, "0.22": 22, "0.27": 27}

// WithVersion makes updates work as in an older scheduler. "0.21" drops an update's strategy, and never pauses by
// itself. "0.22" also pauses after the last batch, and at each pause still shows the batch's last instance as updating.
func WithVersion(v string) Option { return func(o *options) { o.model.Version = versions[v] } }

// WithDockerOnly refuses every container but Docker's, and Docker tasks that have parameters or no executor.
func WithDockerOnly() Option { return func(o *options) { o.model.DockerOnly = true } }

// WithDefaultDockerParameter adds to the parameters that the scheduler fills in for each Docker task. It then refuses a
// configuration that has any parameters, even these, as a real one does without -allow_docker_parameters.
func WithDefaultDockerParameter(name, value string) Option {
	return func(o *options) {
		o.model.DockerParameters = append(o.model.DockerParameters, &aurora.DockerParameter{Name: name, Value: value})
	}
}

// WithClockSkew sets the scheduler's clock ahead by d, or behind if d is negative. Its timestamps, cron
// runs and Date header follow it. The times in a [Call] or [TaskChange] stay those of the test.
func WithClockSkew(d time.Duration) Option { return func(o *options) { o.model.ClockSkew = d } }

// WithDateSkew makes the Date header differ from the scheduler's clock by d, as when a proxy writes it.
func WithDateSkew(d time.Duration) Option { return func(o *options) { o.dateSkew = d } }

// WithoutDate leaves the Date header out of replies.
func WithoutDate() Option { return func(o *options) { o.noDate = true } }

// WithSeed varies what a real scheduler leaves to chance: ids, ports, and the order in which tasks
// are listed, placed and drained. The same seed and calls give the same run.
func WithSeed(seed uint64) Option { return func(o *options) { o.model.Seed = seed } }

// WithExecutors adds custom executors to the one that is always known, AuroraExecutor.
func WithExecutors(names ...string) Option {
	return func(o *options) { o.model.Executors = append(o.model.Executors, names...) }
}

// WithStockLimits applies the limits of a scheduler run without flags: it refuses Docker, volumes,
// fetcher URIs and GPUs, and count and percentage SLAs start at 20 instances instead of 1.
func WithStockLimits() Option { return func(o *options) { o.model.Stock = true } }

// WithOutcomes asks decide what each task will do, as it is launched. The function runs with the
// cluster locked, and must not call the server.
func WithOutcomes(decide func(Task) Outcome) Option {
	return func(o *options) {
		o.model.Outcome = func(t sim.Task) sim.Outcome { return sim.Outcome(decide(Task(t))) }
	}
}

// WithPlacement asks prefer for a host for each pending task. If it names none that can take the
// task, the default holds: the host with the fewest tasks, and a SCHEDULED one only as a last resort.
// The function runs with the cluster locked, and must not call the server.
func WithPlacement(prefer func(Task) (host string)) Option {
	return func(o *options) { o.model.Prefer = func(t sim.Task) string { return prefer(Task(t)) } }
}

// WithTaskHook calls hook on every change to a task, in order and one at a time. The function runs
// with the cluster locked, and must not call the server.
func WithTaskHook(hook func(TaskChange)) Option {
	return func(o *options) {
		o.model.Observe = func(t sim.Task, at time.Time, from aurora.ScheduleStatus, deleted bool) {
			hook(TaskChange{Task: Task(t), Time: at, From: from, Deleted: deleted})
		}
	}
}

// WithCoordinatorClient sets the client with which SLA coordinators are asked. By default they are
// asked over the network, at the URL that the policy gives.
func WithCoordinatorClient(c *http.Client) Option {
	return func(o *options) { o.model.Coordinator = c }
}

// WithLogin turns logins on, and adds a user who may do anything.
func WithLogin(name, password string) Option {
	return WithUsers(User{Name: name, Password: password, Admin: true})
}

// WithUsers turns logins on, and adds users.
func WithUsers(users ...User) Option {
	return func(o *options) {
		for _, u := range users {
			o.users[u.Name] = u
		}
	}
}

// WithNegotiate turns on Kerberos logins in place of basic ones. verify checks a request's token and
// names its user, whose permissions come from [WithUsers].
func WithNegotiate(verify func(token []byte) (user string, ok bool)) Option {
	return func(o *options) { o.negotiate = verify }
}

// WithCallLimit makes [Server.Calls] keep the last n calls, instead of the last 100,000. Zero keeps
// none, which suits benchmarks.
func WithCallLimit(n int) Option { return func(o *options) { o.callLimit = n } }

// WithEndpoints runs n endpoints, each on a free loopback port.
func WithEndpoints(n int) Option { return func(o *options) { o.endpoints = n } }

// WithListenAddrs runs one endpoint on each host:port.
func WithListenAddrs(addrs ...string) Option {
	return func(o *options) { o.listen, o.endpoints = addrs, len(addrs) }
}

// WithAdvertisedAddrs gives, for each endpoint, the host:port that redirects and ZooKeeper name. By
// default it is the address listened on. For a server in memory, these are its URLs too.
func WithAdvertisedAddrs(addrs ...string) Option { return func(o *options) { o.advertised = addrs } }

// WithZooKeeper announces the leader under path, such as /aurora/scheduler, in a real ZooKeeper.
// The server starts once the first leader is announced, and fails to if that takes 10 s.
func WithZooKeeper(path string, servers ...string) Option {
	return func(o *options) { o.zooKeeperPath, o.zooKeeper = path, append([]string{}, servers...) }
}
