// Package observer reads the output of a job's processes from the Thermos observers on its hosts.
//
//	observers, err := observer.New(client, observer.Options{})
//	…
//	for event, err := range observers.Logs(ctx, job, observer.Query{Instances: []int32{0}, Follow: true}) {
//		if err != nil {
//			return err
//		}
//		os.Stdout.Write(event.Data)
//	}
//
// The scheduler says where the tasks are. Observers are asked through an HTTP client of their own, so the scheduler's
// login and client certificate never reach a host.
package observer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna"
)

// DefaultURL is where an observer listens unless its operator has chosen otherwise.
const DefaultURL = "http://{host}:1338"

const (
	dialTimeout    = 5 * time.Second
	requestTimeout = 30 * time.Second
)

// The reasons why a task's output cannot be read. Test for them with [errors.Is].
var (
	// ErrUnreachable is an observer that is down, or that does not answer as an observer does.
	ErrUnreachable = errors.New("cannot reach the observer")
	// ErrSandboxGone is a task that has run, and that its host's observer does not know.
	ErrSandboxGone = errors.New("the sandbox is gone")
	// ErrNotStarted is a task, or a process, that has not started or never did.
	ErrNotStarted = errors.New("not started")
	// ErrNotThermos is a task with another executor, or none. No observer knows it.
	ErrNotThermos = errors.New("not a Thermos task")
	// ErrNoFile is a process whose output goes to the console, or nowhere.
	ErrNoFile = errors.New("no log file")
	// ErrNoProcess is a [Query.Process] that the task does not have, or an empty one where there is a choice.
	ErrNoProcess = errors.New("choose a process")
)

// Options say how observers are reached.
type Options struct {
	// URL is an observer's address, with {host} for its host's name. The default is [DefaultURL], except that the
	// fake scheduler of package auroratest serves its hosts' observers itself.
	URL string
	// HTTPClient sends the requests. Do not give one that holds the scheduler's login. Whatever its settings, no
	// redirect is followed.
	HTTPClient *http.Client
}

// A Client reads from the observers of one cluster. It is safe for concurrent use.
type Client struct {
	scheduler *kiruna.Client
	http      http.Client
	url       atomic.Pointer[string] // nil until it is known
}

// New returns a client for the observers of a scheduler's hosts. It sends nothing.
func New(scheduler *kiruna.Client, opts Options) (*Client, error) {
	c := &Client{scheduler: scheduler}
	if opts.HTTPClient != nil {
		c.http = *opts.HTTPClient
	} else {
		c.http.Transport = &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			DialContext:     (&net.Dialer{Timeout: dialTimeout}).DialContext,
			IdleConnTimeout: 30 * time.Second,
		}
	}
	c.http.Timeout = cmp.Or(c.http.Timeout, requestTimeout)
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	if opts.URL == "" {
		return c, nil
	}
	// The address is not quoted, since it may hold a password.
	u, err := url.Parse(strings.ReplaceAll(opts.URL, "{host}", "host"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(opts.URL, "?#") ||
		strings.ContainsAny(u.Path, "{}") {
		return nil, fmt.Errorf("the observers' address must be like %s, with no login, query or other placeholder", DefaultURL)
	}
	c.url.Store(new(strings.TrimRight(opts.URL, "/")))
	return c, nil
}

// Close closes the idle connections to observers. It leaves the scheduler's client open.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// TaskURL returns the address of the observer's page for a task. It asks no observer.
func (c *Client) TaskURL(ctx context.Context, host, taskID string) (string, error) {
	template, err := c.template(ctx)
	if err != nil {
		return "", err
	}
	base, err := fillIn(template, host)
	if err != nil {
		return "", err
	}
	return base + "/task/" + url.PathEscape(taskID), nil
}

// template returns the observers' address, with {host} in it.
func (c *Client) template(ctx context.Context) (string, error) {
	if known := c.url.Load(); known != nil {
		return *known, nil
	}
	leader, err := c.scheduler.Leader(ctx)
	if err != nil {
		return "", err
	}
	template := DefaultURL
	if fake, err := c.servesObservers(ctx, leader); err != nil {
		return "", fmt.Errorf("asking the scheduler where the observers are: %w", err)
	} else if fake {
		template = leader + fakeObservers + "{host}"
	}
	c.url.Store(&template)
	return template, nil
}

// fakeObservers is the page under which the fake scheduler serves observers. A real scheduler answers 404.
const fakeObservers = "/observers/"

// servesObservers reports whether a scheduler is the fake, whose hosts' names are made up and must not be dialled.
func (c *Client) servesObservers(ctx context.Context, leader string) (bool, error) {
	if !strings.HasPrefix(leader, "http://") { // the fake has no TLS, and a real one may demand a certificate
		return false, nil
	}
	resp, err := c.get(ctx, leader+fakeObservers, "")
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 100))
	return string(body) == fakeObservers+"{host}", err
}

func (c *Client) get(ctx context.Context, address, byteRange string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if byteRange != "" {
		req.Header.Set("Range", "bytes="+byteRange)
	}
	resp, err := c.http.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // without the URL, which is long and says nothing new
	}
	return resp, err
}

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

// fillIn refuses a name that could change more of the address than its host. An agent chooses its own name.
func fillIn(template, host string) (string, error) {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Is6() && ip.Zone() == "" {
		host = "[" + host + "]"
	} else if !hostName.MatchString(host) && strings.Contains(template, "{host}") {
		return "", fmt.Errorf("%w: %.300q is not a host name", ErrUnreachable, host)
	}
	return strings.ReplaceAll(template, "{host}", host), nil
}
