package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/fault"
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

// startHook calls PostDrain beside the drain, so that neither a slow call nor a stuck host delays the other hosts.
func (d *drainer) startHook(ctx context.Context, h *host) {
	d.hooks.Go(func() {
		d.hookSlots <- struct{}{}
		h.PostDrain, h.hookErr = d.callHook(ctx, h)
		<-d.hookSlots
	})
}

// callHook reads the host once more, since it may have been returned to service while it waited for its turn.
func (d *drainer) callHook(ctx context.Context, h *host) (HookOutcome, error) {
	var now []HostStatus
	// It outlasts a failover, since other hosts may be waiting for this one to return.
	err := poll.Retry(ctx, time.Second, jobstate.IsOutage, func() (err error) {
		now, err = Status(ctx, d.client, []string{h.Host})
		return err
	})
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return HookSkipped, err
	}
	if now[0].Mode != modeDrained || len(now[0].Tasks) > 0 {
		return HookSkipped, fmt.Errorf("it is now %s, with %d tasks", now[0].Mode, len(now[0].Tasks))
	}
	h.hookStarted.Store(true)
	if err := d.opts.PostDrain(ctx, h.Host); err != nil {
		return HookFailed, err
	}
	return HookOK, nil
}

// hookError is nil if PostDrain has succeeded for every host. It names a few of the others, and matches the errors of
// all. The error of a drain that has failed explains the hosts that never became safe.
func (d *drainer) hookError(ctx context.Context, drainFailed bool) error {
	var missed []string
	causes := []error{ctx.Err()}
	for _, name := range d.names {
		if h := d.hosts[name]; h.hookErr != nil {
			missed = append(missed, fmt.Sprintf("%s for %s (%v)", h.PostDrain, name, h.hookErr))
			causes = append(causes, h.hookErr)
		} else if h.PostDrain == HookSkipped && !drainFailed {
			missed = append(missed, fmt.Sprintf("%s for %s", h.PostDrain, name))
		}
	}
	if len(missed) == 0 {
		return nil
	}
	return fault.Restate("post-drain "+text.Escape(text.List(missed, ", ")), errors.Join(causes...))
}
