// Package leader sends a call to whichever scheduler leads, by a list of addresses, redirects or ZooKeeper.
package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// maxRedirects bounds a chain of redirects that never repeats an address.
const maxRedirects = 8

// Finder remembers who leads, and looks again when that fails. It is safe for concurrent use.
type Finder struct {
	zooKeeper *ZooKeeper // may be nil
	addresses []*url.URL
	allowed   []string
	probe     Send
	log       *slog.Logger

	lastSearch chan search // holds one value, which a search takes out while it runs

	mu    sync.Mutex
	known *url.URL // the endpoint that last answered
	first int      // the index of the address to try first
	// silentSince is the start of the first attempt that its caller ended, since an endpoint last answered or failed.
	silentSince time.Time
}

// NewFinder returns a Finder that asks zooKeeper, which may be nil, and then tries the addresses. If allowed has any
// patterns, a host that is not among the addresses must match one. Probe makes a cheap read.
func NewFinder(zooKeeper *ZooKeeper, addresses []*url.URL, allowed []string, probe Send, log *slog.Logger) (*Finder, error) {
	f := &Finder{zooKeeper: zooKeeper, addresses: addresses, probe: probe, log: log, lastSearch: make(chan search, 1)}
	f.lastSearch <- search{}
	for _, pattern := range allowed {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("allowed host %q: %w", pattern, err)
		}
		f.allowed = append(f.allowed, strings.ToLower(pattern))
	}
	return f, nil
}

// Send makes one attempt at an endpoint. It returns nil if the leader answered, and otherwise a *rpc.Error.
type Send func(ctx context.Context, endpoint *url.URL) error

// Do calls send for each scheduler that may lead, and follows their redirects, until one answers or may have run the
// call. It tries no endpoint twice and never backs off. Any error wraps a *rpc.Error.
//
// An attempt at a scheduler that hangs is cancelled once another is known to lead.
func (f *Finder) Do(ctx context.Context, send Send) error {
	return f.tryEach(ctx, func(ctx context.Context, endpoint *url.URL) error {
		ctx, stop := f.untilReplaced(ctx, endpoint)
		defer stop()
		return send(ctx, endpoint)
	})
}

// tryEach is Do without the watch for a scheduler that hangs. It skips the endpoints already tried.
func (f *Finder) tryEach(ctx context.Context, send Send, tried ...string) error {
	var failures failures
	candidates, err := f.candidates(ctx)
	if err != nil {
		failures = append(failures, &rpc.Error{Err: err, Temporary: true})
	}
	for _, endpoint := range candidates {
		for hops := 0; endpoint != nil && !slices.Contains(tried, endpoint.String()); hops++ {
			tried = append(tried, endpoint.String())
			failure := f.attempt(ctx, endpoint, send)
			if failure == nil {
				return nil
			}
			if failure.MayHaveArrived || refusesLogin(failure) || ctx.Err() != nil {
				return failure
			}
			next := redirect(endpoint, failure.Location)
			if next == nil || hops == maxRedirects || slices.Contains(tried, next.String()) {
				failures = append(failures, failure)
				break
			}
			endpoint = next
		}
	}
	return failures
}

// Hosts returns the host names of the configured addresses and of the last known leader, which may be one of them.
func (f *Finder) Hosts() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var hosts []string
	for _, u := range append([]*url.URL{f.known}, f.addresses...) {
		if u != nil {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}

// candidates lists endpoints, the likeliest first. If ZooKeeper named none, the error says why.
func (f *Finder) candidates(ctx context.Context) (list []*url.URL, err error) {
	f.mu.Lock()
	known, first := f.known, f.first
	f.mu.Unlock()

	if f.zooKeeper != nil {
		list, err = f.zooKeeper.leaders(ctx)
	}
	if known != nil {
		list = append(list, known)
	}
	return slices.Concat(list, f.addresses[first:], f.addresses[:first]), err
}

func (f *Finder) attempt(ctx context.Context, endpoint *url.URL, send Send) *rpc.Error {
	if !f.allows(endpoint) {
		return &rpc.Error{Err: fmt.Errorf("leader %s is not among the allowed hosts", endpoint.Host)}
	}
	start := time.Now()
	err := send(ctx, endpoint)
	if err == nil {
		f.remember(endpoint)
		return nil
	}
	failure := rpc.Error{MayHaveArrived: true}
	if cause, ok := errors.AsType[*rpc.Error](err); ok {
		failure = *cause
	}
	switch {
	case failure.NoCredentials, failure.TooLarge: // these say nothing about who leads
	case ctx.Err() == nil || f.silentFor(start) >= silenceLimit:
		f.forget(endpoint)
	}
	failure.Err = fmt.Errorf("%s: %w", endpoint.Host, err)
	return &failure
}

func (f *Finder) remember(leader *url.URL) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.known, f.silentSince = leader, time.Time{}
}

// forget has an endpoint tried last from now on.
func (f *Finder) forget(endpoint *url.URL) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.silentSince = time.Time{}
	if f.known != nil && *f.known == *endpoint {
		f.known = nil
	}
	if len(f.addresses) > 0 && *f.addresses[f.first] == *endpoint {
		f.first = (f.first + 1) % len(f.addresses)
	}
}

// silentFor records an attempt that its caller ended, and returns how long such attempts have gone unanswered. One says
// nothing about the leader, but callers with short deadlines must not stay with a scheduler that hangs.
func (f *Finder) silentFor(start time.Time) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.silentSince.IsZero() {
		f.silentSince = start
	}
	return time.Since(f.silentSince)
}

func (f *Finder) allows(endpoint *url.URL) bool {
	host := strings.ToLower(endpoint.Hostname())
	matches := func(pattern string) bool {
		ok, _ := path.Match(pattern, host) // NewFinder checked the patterns
		return ok
	}
	configured := func(u *url.URL) bool { return strings.EqualFold(u.Hostname(), host) }
	return len(f.allowed) == 0 || slices.ContainsFunc(f.allowed, matches) || slices.ContainsFunc(f.addresses, configured)
}

// redirect returns the endpoint that a redirect names, or nil if it names none.
func redirect(from, location *url.URL) *url.URL {
	if location == nil || location.Host == "" || (location.Scheme != "http" && location.Scheme != "https") {
		return nil
	}
	to := &url.URL{Scheme: location.Scheme, Host: location.Host, Path: location.Path}
	if from.Scheme == "https" {
		to.Scheme = "https" // a follower behind a TLS proxy sees http, and says so
	}
	if !strings.HasSuffix(to.Path, apiPath) { // the request was for a page beside the API
		to.Path = path.Join("/", path.Dir(to.Path), apiPath)
	}
	return to
}

func refusesLogin(failure *rpc.Error) bool {
	return failure.Status == http.StatusUnauthorized || failure.Status == http.StatusForbidden
}

// failures is why each candidate failed. None of them ran the call.
type failures []*rpc.Error

func (fs failures) Error() string {
	texts := make([]string, len(fs))
	for i, f := range fs {
		texts[i] = f.Error()
	}
	return strings.Join(texts, "; ")
}

// Unwrap prefers a temporary failure: one misconfigured scheduler is no reason to give up on the others.
func (fs failures) Unwrap() error {
	return fs[max(0, slices.IndexFunc(fs, func(f *rpc.Error) bool { return f.Temporary }))]
}
