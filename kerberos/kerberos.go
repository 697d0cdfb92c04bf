// Package kerberos logs a client in to a scheduler that uses Kerberos (SPNEGO), from a ticket cache or a keytab.
//
//	login, err := kerberos.FromCache("")
//	if err != nil { ... }
//	defer login.Close()
//	c, err := kiruna.NewClient(kiruna.WithURL("scheduler:8081"), kiruna.WithAuth(login.Authorize))
package kerberos

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/pkg/errors"
)

var errClosed = errors.New("the login is closed")

// An Option changes how a [Login] gets its tickets.
type Option func(*options)

type options struct{ configFile, service string }

// WithConfigFile names the krb5.conf to read. The default is the first file of $KRB5_CONFIG that exists,
// or /etc/krb5.conf if that is not set.
func WithConfigFile(path string) Option {
	return func(o *options) { o.configFile = path }
}

// WithServicePrincipal names the principal of every scheduler, such as "HTTP/aurora.example.com", for schedulers that
// share one or are reached by an alias. The default is "HTTP/" and the host name of each request.
func WithServicePrincipal(principal string) Option {
	return func(o *options) { o.service = principal }
}

// A Login proves one user's identity to schedulers. It is safe for concurrent use.
//
// It keeps each scheduler's ticket until that is about to expire, or the cache or keytab changes on disk,
// so a running program follows kinit and key rotation.
type Login struct {
	conf    *config.Config
	source  source
	service string

	running sync.WaitGroup // exchanges
	closed  chan struct{}

	mu        sync.Mutex
	exchanges map[string]*exchange // the latest, by service principal
}

// An exchange is one attempt to get a ticket from the KDC, shared by all the requests that need it.
type exchange struct {
	version fileVersion // of the source, when the exchange began
	done    chan struct{}
	ticket  *ticket
	err     error
}

// FromCache logs in with the tickets that kinit left in a cache file. An empty path means $KRB5CCNAME, or
// /tmp/krb5cc_<uid> if that is not set. It checks the cache, and does not contact the KDC.
func FromCache(path string, opts ...Option) (*Login, error) {
	cache, err := findCache(path)
	if err != nil {
		return nil, errors.Wrap(err, "kerberos")
	}
	return newLogin(cache, opts)
}

// FromKeytab logs in with the key of a principal, such as "deploy" or "deploy@EXAMPLE.COM". An empty principal means
// the keytab's first. It checks the keytab, and does not contact the KDC.
func FromKeytab(path, principal string, opts ...Option) (*Login, error) {
	return newLogin(keytabFile{path: strings.TrimPrefix(path, "FILE:"), principal: principal}, opts)
}

func newLogin(src source, opts []Option) (*Login, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	conf, err := loadConfig(cmp.Or(o.configFile, defaultConfigFile()))
	if err != nil {
		return nil, errors.Wrap(err, "kerberos")
	}
	if _, err := src.load(conf); err != nil {
		return nil, errors.Wrap(err, "kerberos")
	}
	return &Login{
		conf: conf, source: src, service: o.service,
		closed: make(chan struct{}), exchanges: map[string]*exchange{},
	}, nil
}

// Authorize sets the request's Authorization header to a new token for the request's host. Pass it to
// kiruna.WithAuth. If it has to ask the KDC for a ticket, it waits no longer than the request's context allows.
func (l *Login) Authorize(req *http.Request) error {
	service := cmp.Or(l.service, "HTTP/"+strings.ToLower(strings.TrimSuffix(req.URL.Hostname(), ".")))
	token, err := l.token(req.Context(), service)
	if err != nil {
		return errors.Wrapf(err, "kerberos: get a ticket for %s", service)
	}
	req.Header.Set("Authorization", "Negotiate "+base64.StdEncoding.EncodeToString(token))
	return nil
}

// Close forgets the tickets and makes [Login.Authorize] fail, at once in calls that are waiting. It returns when no
// exchange with the KDC is in progress, which can take 10 seconds for each KDC that does not answer.
func (l *Login) Close() {
	l.mu.Lock()
	if l.exchanges != nil {
		l.exchanges = nil
		close(l.closed)
	}
	l.mu.Unlock()
	l.running.Wait()
}

func (l *Login) token(ctx context.Context, service string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	e, err := l.exchangeFor(service)
	if err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, errors.Wrap(ctx.Err(), "wait for the KDC")
	case <-l.closed:
		return nil, errClosed
	case <-e.done:
	}
	if e.err != nil {
		return nil, e.err
	}
	return e.ticket.token()
}

// exchangeFor returns the latest exchange for a service if it is still of use, and otherwise begins one.
// It runs in a goroutine because gokrb5 takes no context.
func (l *Login) exchangeFor(service string) (*exchange, error) {
	version := versionOf(l.source.file())

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.exchanges == nil {
		return nil, errClosed
	}
	if e := l.exchanges[service]; e != nil && e.version == version && !e.spent() {
		return e, nil
	}
	e := &exchange{version: version, done: make(chan struct{})}
	l.exchanges[service] = e
	l.running.Go(func() {
		defer close(e.done)
		e.ticket, e.err = requestTicket(l.conf, l.source, service)
	})
	return e, nil
}

// spent reports whether the exchange has failed, or gave a ticket that is due to be replaced.
func (e *exchange) spent() bool {
	select {
	case <-e.done:
		return e.err != nil || !time.Now().Before(e.ticket.replaceAt)
	default:
		return false
	}
}

// A fileVersion changes when a file is rewritten. It is zero for a file that is missing.
type fileVersion struct{ size, modified int64 }

func versionOf(path string) fileVersion {
	info, err := os.Stat(path)
	if err != nil {
		return fileVersion{}
	}
	return fileVersion{info.Size(), info.ModTime().UnixNano()}
}
