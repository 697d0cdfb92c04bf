package leader

import (
	"context"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

const (
	firstAnswerTimeout = 2 * time.Second // how long calls wait to hear from ZooKeeper at all
	reconnectDelay     = 250 * time.Millisecond
)

var errReplaced = errors.New("another scheduler has taken the lead")

// ZooKeeper follows the schedulers' election over one session, which it opens at first use.
type ZooKeeper struct {
	servers []string
	path    string
	secure  bool
	log     *slog.Logger

	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	start    sync.Once
	running  sync.WaitGroup
	answered chan struct{} // closed after the first read, or the first failure

	mu       sync.Mutex
	election election
	terms    map[url.URL]term // of the last leaders announced
	readErr  error            // why ZooKeeper can't be read now
}

// term lasts until ZooKeeper announces another leader.
type term struct {
	ctx context.Context
	end context.CancelFunc
}

// NewZooKeeper checks its arguments and does no I/O. Servers without a port get port, or 2181 if that is 0. If secure is
// set, the leader is reached by https whatever it announces.
func NewZooKeeper(dir string, servers []string, port int, secure bool, log *slog.Logger) (*ZooKeeper, error) {
	servers, dir, err := Locate(dir, servers, port)
	if err != nil {
		return nil, err
	}
	z := &ZooKeeper{servers: servers, path: dir, secure: secure, log: log, answered: make(chan struct{})}
	z.ctx, z.cancel = context.WithCancel(context.Background())
	return z, nil
}

// Close ends the session, and waits for it.
func (z *ZooKeeper) Close() {
	z.cancel()
	z.start.Do(func() {})
	z.running.Wait()
}

// Contenders returns the host of every scheduler in the election, the leader's included, in the order they joined.
func (z *ZooKeeper) Contenders(ctx context.Context) ([]string, error) {
	z.await(ctx)
	z.mu.Lock()
	defer z.mu.Unlock()
	if err := z.unreadable(); err != nil {
		return nil, &rpc.Error{Err: err, Temporary: true}
	}
	return slices.Clone(z.election.contenders), nil
}

// leaders returns the announced leaders, newest first, or why there is none. The last announcement holds while
// ZooKeeper is down.
func (z *ZooKeeper) leaders(ctx context.Context) ([]*url.URL, error) {
	z.await(ctx)
	z.mu.Lock()
	defer z.mu.Unlock()
	if len(z.election.leaders) > 0 {
		return slices.Clone(z.election.leaders), nil
	}
	if err := z.unreadable(); err != nil {
		return nil, err
	}
	if z.election.unusable != nil {
		return nil, errors.WithMessage(z.election.unusable, "ZooKeeper names no usable leader")
	}
	return nil, errors.Errorf("ZooKeeper names no leader under %s", z.path)
}

// unreadable needs z.mu.
func (z *ZooKeeper) unreadable() error {
	select {
	case <-z.answered:
		return errors.WithMessagef(z.readErr, "read %s from ZooKeeper at %s", z.path, strings.Join(z.servers, ","))
	default:
		return errors.Errorf("no answer from ZooKeeper at %s", strings.Join(z.servers, ","))
	}
}

// afterTerm calls f when ZooKeeper announces a successor to endpoint, unless stop is called first.
func (z *ZooKeeper) afterTerm(endpoint *url.URL, f func()) (stop func() bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if t, ok := z.terms[*endpoint]; ok {
		return context.AfterFunc(t.ctx, f)
	}
	return func() bool { return false }
}

func (z *ZooKeeper) await(ctx context.Context) {
	z.start.Do(func() { z.running.Go(z.run) })
	select {
	case <-z.answered:
	case <-ctx.Done():
	case <-time.After(firstAnswerTimeout):
	}
}

// run keeps a session open. Opening a new one after any loss covers expiry, moved servers and a rebuilt ensemble alike.
func (z *ZooKeeper) run() {
	for {
		err := watchElection(z.ctx, z.servers, z.path, z.secure, z.announce)
		if z.ctx.Err() != nil {
			return
		}
		z.log.Debug("lost ZooKeeper", "error", err)
		z.update(func() { z.readErr = err })
		if !poll.Sleep(z.ctx, reconnectDelay) {
			return
		}
	}
}

func (z *ZooKeeper) announce(e election) {
	z.update(func() {
		z.election, z.readErr = e, nil
		if len(e.leaders) == 0 {
			return // a leader that only lost its session may still be answering
		}
		terms := make(map[url.URL]term)
		for _, leader := range e.leaders {
			t, ok := z.terms[*leader]
			if !ok {
				t.ctx, t.end = context.WithCancel(context.Background())
			}
			terms[*leader] = t
		}
		for leader, t := range z.terms {
			if _, ok := terms[leader]; !ok {
				t.end()
			}
		}
		z.terms = terms
	})
}

// update makes a change under z.mu, and wakes those who wait for the first.
func (z *ZooKeeper) update(change func()) {
	z.mu.Lock()
	defer z.mu.Unlock()
	change()
	select {
	case <-z.answered:
	default:
		close(z.answered)
	}
}
