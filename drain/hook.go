package drain

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// HookOutcome is what became of the call of PostDrain for a host.
type HookOutcome string

// The outcomes of PostDrain.
const (
	HookOK      HookOutcome = "ok"
	HookFailed  HookOutcome = "failed"  // it returned an error
	HookSkipped HookOutcome = "skipped" // it was not called
)

// hooks calls PostDrain beside the drain, so that neither a slow call nor a stuck host delays the other hosts.
type hooks struct {
	client    *kiruna.Client
	postDrain func(context.Context, string) error
	slots     chan struct{}
	running   sync.WaitGroup

	mu       sync.Mutex
	outcomes map[string]HookOutcome
	errs     map[string]error
}

func newHooks(c *kiruna.Client, opts Options) *hooks {
	return &hooks{
		client: c, postDrain: opts.PostDrain, slots: make(chan struct{}, max(opts.MaxPostDrains, 1)),
		outcomes: map[string]HookOutcome{}, errs: map[string]error{},
	}
}

func (s *hooks) start(ctx context.Context, h *host) {
	if s.postDrain == nil {
		return
	}
	s.running.Go(func() {
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		outcome, err := s.call(ctx, h)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.outcomes[h.Host] = outcome
		s.errs[h.Host] = err
	})
}

// call reads the host once more, since it may have been returned to service while it waited for its turn.
func (s *hooks) call(ctx context.Context, h *host) (HookOutcome, error) {
	var now []HostStatus
	// It outlasts a failover, since other hosts may be waiting for this one to return.
	err := poll.Retry(ctx, time.Second, jobstate.IsOutage, func() (err error) {
		now, err = Status(ctx, s.client, []string{h.Host})
		return err
	})
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return HookSkipped, err
	}
	if now[0].Mode != modeDrained || len(now[0].Tasks) > 0 {
		return HookSkipped, fmt.Errorf("it is now %s, with %d tasks", now[0].Mode, len(now[0].Tasks))
	}
	h.hookStarted.Store(true)
	if err := s.postDrain(ctx, h.Host); err != nil {
		return HookFailed, err
	}
	return HookOK, nil
}

// wait waits for the calls and adds their outcomes to a result. It fails unless every host's call succeeded, but
// leaves it to the error of a drain that has failed to explain the hosts that never became safe.
func (s *hooks) wait(ctx context.Context, result Result, drainFailed bool) error {
	if s.postDrain == nil {
		return nil
	}
	s.running.Wait()
	var (
		missed []string
		causes []error
	)
	for i := range result.Hosts {
		h := &result.Hosts[i]
		h.PostDrain = cmp.Or(s.outcomes[h.Host], HookSkipped)
		if err := s.errs[h.Host]; err != nil {
			missed = append(missed, fmt.Sprintf("%s for %s (%v)", h.PostDrain, h.Host, err))
			causes = append(causes, err)
		} else if h.PostDrain != HookOK && !drainFailed {
			missed = append(missed, fmt.Sprintf("%s for %s", h.PostDrain, h.Host))
		}
	}
	if len(missed) == 0 {
		return nil
	}
	err := &hookError{"post-drain " + text.Escape(text.List(missed, ", ")), causes}
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w", err, ctx.Err())
	}
	return err
}

// hookError names a few of the hosts whose PostDrain did not succeed, and matches the errors of all.
type hookError struct {
	text   string
	causes []error
}

func (e *hookError) Error() string   { return e.text }
func (e *hookError) Unwrap() []error { return e.causes }
