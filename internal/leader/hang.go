package leader

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

const (
	silenceLimit = 3 * time.Second // how long a request goes unanswered before the other schedulers are asked who leads
	probeTimeout = 2 * time.Second
)

// Silence is logged as the error of a request that has gone unanswered for some seconds, and is still waited for.
type Silence struct{ Host string }

func (s Silence) Error() string { return fmt.Sprintf("%s: no answer for %v", s.Host, silenceLimit) }

// untilReplaced returns a context that also ends when ZooKeeper, or a probe of the other schedulers, shows that
// endpoint does not lead. Nothing is left running when stop returns.
func (f *Finder) untilReplaced(ctx context.Context, endpoint *url.URL) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopZooKeeper := func() bool { return false }
	if f.zooKeeper != nil {
		stopZooKeeper = f.zooKeeper.afterTerm(endpoint, func() { cancel(errReplaced) })
	}
	done := make(chan struct{})
	timer := time.AfterFunc(silenceLimit, func() {
		defer close(done)
		f.log.WarnContext(ctx, "still waiting", "waited", silenceLimit, "error", Silence{endpoint.Host})
		for !f.isReplaced(ctx, endpoint) {
			if !poll.Sleep(ctx, silenceLimit) {
				return
			}
		}
		cancel(errReplaced)
	})
	return ctx, func() {
		stopZooKeeper()
		cancel(nil)
		if !timer.Stop() {
			<-done
		}
	}
}

// search is the result of probing the other schedulers, which all requests that wait on one endpoint share.
type search struct {
	silent   url.URL
	ended    time.Time
	replaced bool
}

// isReplaced reports whether another endpoint answers as the leader, while the silent one fails the same probe. If both
// answer, they are two addresses of one leader, and the request is only slow.
func (f *Finder) isReplaced(ctx context.Context, silent *url.URL) bool {
	var last search
	select {
	case last = <-f.lastSearch:
		defer func() { f.lastSearch <- last }()
	case <-ctx.Done():
		return false
	}
	if last.silent != *silent || time.Since(last.ended) >= silenceLimit {
		replaced := f.tryEach(ctx, f.probeBriefly, silent.String()) == nil && f.probeBriefly(ctx, silent) != nil
		last = search{*silent, time.Now(), replaced && ctx.Err() == nil}
	}
	return last.replaced
}

// probeBriefly never reports that the probe may have arrived, so that the search goes on to the next endpoint.
func (f *Finder) probeBriefly(ctx context.Context, endpoint *url.URL) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := f.probe(ctx, endpoint); err != nil {
		return &rpc.Error{Err: err, Location: rpc.FailureOf(err).Location}
	}
	return nil
}
