package kiruna

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/transport"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// MonitorOption changes how a monitor or watcher waits.
type MonitorOption func(*monitorOptions)

type monitorOptions struct {
	interval, timeout time.Duration
}

// Interval sets the longest time between two looks at the scheduler. Monitors share their polls, so one may look more
// often while another has a shorter interval. Zero means the client's interval, and less is an error.
func Interval(d time.Duration) MonitorOption {
	return func(o *monitorOptions) { o.interval = d }
}

// Timeout ends the wait after d with an error that matches context.DeadlineExceeded, as a deadline on the context
// would. Zero means no limit, and less is an error.
func Timeout(d time.Duration) MonitorOption {
	return func(o *monitorOptions) { o.timeout = d }
}

func (c *Client) monitorOptions(opts []MonitorOption) monitorOptions {
	var o monitorOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	o.interval = cmp.Or(o.interval, c.pollInterval)
	return o
}

// monitor is one wait: what the monitors and watchers have in common.
type monitor struct {
	client   *Client
	ctx      context.Context
	stop     context.CancelFunc
	interval time.Duration

	answered bool  // some round has succeeded
	pollErr  error // of the last round
}

// newMonitor starts a wait. The caller must call stop.
func (c *Client) newMonitor(ctx context.Context, opts []MonitorOption) (*monitor, error) {
	o := c.monitorOptions(opts)
	if o.interval < 0 {
		return nil, errors.Errorf("interval %v is negative", o.interval)
	}
	if o.timeout < 0 {
		return nil, errors.Errorf("timeout %v is negative", o.timeout)
	}
	m := &monitor{client: c, interval: o.interval}
	m.ctx, m.stop = c.bind(ctx)
	if o.timeout > 0 {
		unbind := m.stop
		timed, cancel := context.WithTimeout(m.ctx, o.timeout)
		m.ctx, m.stop = timed, func() { cancel(); unbind() }
	}
	return m, nil
}

// errGaveUp is what follow returns when the monitor's context has ended. explain replaces it.
var errGaveUp = errors.New("gave up")

// follow passes each round's value to done until that returns true. It outlasts failures that may pass, and reports
// them to failed, if that is not nil; failed can end the wait as done can.
func follow[V any](m *monitor, src poll.Source[V], done func(V) bool, failed func(error) bool) error {
	for value, err := range poll.Rounds(m.ctx, m.client.polls.hub, m.interval, src) {
		switch {
		case err == nil:
			m.answered, m.pollErr = true, nil
			if done(value) {
				return nil
			}
		case m.client.ctx.Err() != nil:
			return errGaveUp
		case !transport.Retryable(err):
			return err
		default:
			if m.pollErr == nil {
				m.client.log.WarnContext(m.ctx, "polls are failing; still waiting", "error", err.Error())
			}
			m.pollErr = err
			if failed != nil && failed(err) {
				return nil
			}
		}
	}
	return errGaveUp
}

// explain turns an error of follow into the caller's. goal is what the monitor waited for, and seen describes what it
// last saw.
func (m *monitor) explain(err error, goal string, seen func() string) error {
	if !errors.Is(err, errGaveUp) {
		return errors.Wrapf(err, "waiting for %s", goal)
	}
	state := "the scheduler has not answered"
	if m.answered {
		state = seen()
	}
	if m.pollErr != nil {
		state += fmt.Sprintf(" (the last poll failed: %v)", m.pollErr)
	}
	return errors.Wrapf(m.cause(), "waiting for %s: %s", goal, state)
}

// cause returns why the monitor's context ended.
func (m *monitor) cause() error {
	err, cause := m.ctx.Err(), context.Cause(m.ctx)
	switch {
	case err == nil || errors.Is(cause, ErrClosed):
		return ErrClosed
	case errors.Is(cause, err):
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// checkWanted refuses a list of wanted values that could never be met.
func checkWanted[T fmt.Stringer](what string, want []T) error {
	if len(want) == 0 {
		return errors.Errorf("no %s to wait for", what)
	}
	for _, value := range want {
		if !wire.Known(value) {
			return errors.Errorf("unknown %s %#v", what, value)
		}
	}
	return nil
}

// checkWatchedJob keeps a malformed key out of the shared polls, where the scheduler would refuse the whole query.
func checkWatchedJob(job aurora.JobKey) error {
	_, err := ParseJobKey(FormatJobKey(job))
	return err
}

func checkWatchedUpdate(key UpdateKey) error {
	if key.ID == "" {
		return errors.Errorf("update key %q has no id", key)
	}
	return checkWatchedJob(key.Job)
}
