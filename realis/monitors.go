package realis

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// MonitorJobUpdate waits for an update to end, and returns true if it rolled forward. Any other ending is an error.
// A duration under 1 ms is a number of seconds.
//
// Like every monitor, it checks at each interval (1 s if zero), outlasts failovers, and gives up
// after timeout with an error that satisfies [IsTimeout].
func (c *Client) MonitorJobUpdate(key aurora.JobUpdateKey, interval, timeout time.Duration) (bool, error) {
	err := c.monitor(bareSeconds(interval), bareSeconds(timeout), func(w *wait) error {
		_, err := w.client.MonitorJobUpdate(w.ctx, kiruna.UpdateKeyOf(&key), w.option())
		return notYetIfUnknown(err)
	})
	return err == nil, err
}

// MonitorJobUpdateStatus waits until an update has one of the statuses, and returns it, or -1 with an error. If the
// update ends in another, it times out. Durations are taken literally.
func (c *Client) MonitorJobUpdateStatus(key aurora.JobUpdateKey, want []aurora.JobUpdateStatus, interval, timeout time.Duration) (aurora.JobUpdateStatus, error) {
	summaries, err := c.MonitorJobUpdateQuery(aurora.JobUpdateQuery{Key: &key, UpdateStatuses: want}, interval, timeout)
	if err != nil {
		return -1, err
	}
	return summaries[0].State.Status, nil
}

// MonitorJobUpdateQuery waits until some update matches a query, and returns all that do. Durations are taken
// literally. The first check is delayed as for [Client.MonitorScheduleStatus].
func (c *Client) MonitorJobUpdateQuery(query aurora.JobUpdateQuery, interval, timeout time.Duration) (matches []*aurora.JobUpdateSummary, err error) {
	err = c.monitorAfterInterval(interval, timeout, func(w *wait) (err error) {
		matches, err = w.client.MonitorJobUpdateQuery(w.ctx, query, w.option())
		if ended := new(kiruna.UpdateError); errors.As(err, &ended) {
			return notYet{err}
		}
		return notYetIfUnknown(err)
	})
	if err != nil {
		return nil, err
	}
	return matches, nil
}

// MonitorAutoPausedUpdate waits until an update is paused on its way forward, by anyone, or has rolled forward. It
// returns the batch that was last worked on, counting from zero, or -1 with an error. An update that had ended before
// the call, or that does not pause itself, is an error. Durations are taken literally.
func (c *Client) MonitorAutoPausedUpdate(key aurora.JobUpdateKey, interval, timeout time.Duration) (int, error) {
	want := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED, aurora.JobUpdateStatus_ROLLED_FORWARD}
	var p kiruna.Progress
	err := c.monitor(interval, timeout, func(w *wait) error {
		details, err := w.client.GetJobUpdate(w.ctx, kiruna.UpdateKeyOf(&key))
		if err != nil {
			return err
		}
		p = kiruna.UpdateProgress(details)
		if p.Ended() {
			return errors.Errorf("update %s has already ended as %s", p.Key, p.Status)
		}
		if _, pauses := task.BatchStrategy(valueOf(details.Update.Instructions).Settings); !pauses {
			return errors.Errorf("update %s does not auto-pause", p.Key)
		}
		p, err = w.client.MonitorJobUpdateStatus(w.ctx, p.Key, want, w.option())
		return err
	})
	if err != nil {
		return -1, err
	}
	return max(p.Batch-1, 0), nil
}

// MonitorInstances waits until exactly n of a job's tasks are live, which includes those that are KILLING or
// RESTARTING. So zero waits for a kill to finish. A duration under 1 ms is a number of seconds.
func (c *Client) MonitorInstances(key aurora.JobKey, n int32, interval, timeout time.Duration) (bool, error) {
	return c.MonitorScheduleStatus(key, n, aurora.LIVE_STATES, interval, timeout)
}

// MonitorScheduleStatus waits until exactly n of a job's tasks are in the states, ended ones included. A duration
// under 1 ms is a number of seconds.
//
// The first check comes after one interval, or half the timeout if that is less.
func (c *Client) MonitorScheduleStatus(key aurora.JobKey, n int32, want []aurora.ScheduleStatus, interval, timeout time.Duration) (bool, error) {
	err := c.monitorAfterInterval(bareSeconds(interval), bareSeconds(timeout), func(w *wait) error {
		if len(want) > 0 && !slices.ContainsFunc(want, task.IsEndStatus) {
			_, err := w.client.MonitorScheduleStatus(w.ctx, key, int(n), want, w.option())
			return err
		}
		// kiruna's monitor counts instances, and one instance can have many ended tasks.
		tasks, err := w.client.GetTasksWithoutConfigs(w.ctx, *jobQuery(key, want))
		if err == nil && len(tasks) != int(n) {
			return notYet{errors.Errorf("%d tasks of %s are in %v, not %d", len(tasks), kiruna.FormatJobKey(key), want, n)}
		}
		return err
	})
	return err == nil, err
}

// MonitorHostMaintenance waits until each host has been seen in one of the modes. Even with an error, it says of each
// whether it was. A duration under 1 ms is a number of seconds.
func (c *Client) MonitorHostMaintenance(hosts []string, want []aurora.MaintenanceMode, interval, timeout time.Duration) (map[string]bool, error) {
	seen := make(map[string]bool, len(hosts))
	if len(hosts) == 0 {
		return seen, errors.New("no hosts to wait for")
	}
	// The hosts' monitors share one request a round.
	errs := make([]error, len(hosts))
	var monitors sync.WaitGroup
	for i, host := range hosts {
		monitors.Go(func() {
			errs[i] = c.monitor(bareSeconds(interval), bareSeconds(timeout), func(w *wait) error {
				_, err := w.client.MonitorHostMaintenance(w.ctx, []string{host}, want, w.option())
				return notYetIfUnknown(err)
			})
		})
	}
	monitors.Wait()

	var missing []string
	for i, host := range hosts {
		seen[host] = errs[i] == nil
		if !seen[host] {
			missing = append(missing, host)
		}
	}
	err := cmp.Or(errs...)
	if IsTimeout(err) && len(missing) > 1 {
		err = &timeoutErr{errors.WithMessagef(errors.Unwrap(err), "hosts %q; the first", missing)}
	}
	return seen, err
}

// bareSeconds reads a bare number, such as 5, as seconds.
func bareSeconds(d time.Duration) time.Duration {
	if d < time.Millisecond {
		return seconds(int64(d))
	}
	return d
}

// wait is what a monitor's check needs.
type wait struct {
	ctx      context.Context
	client   *kiruna.Client
	interval time.Duration
}

func (w *wait) option() kiruna.MonitorOption { return kiruna.Interval(w.interval) }

// notYet marks an error that gorealis's monitors retry.
type notYet struct{ error }

func (e notYet) Unwrap() error { return e.error }

// notYetIfUnknown has a monitor wait for an update or a host that the scheduler does not know.
func notYetIfUnknown(err error) error {
	if errors.Is(err, kiruna.ErrNotFound) {
		return notYet{err}
	}
	return err
}

// monitorAfterInterval is monitor for what may still be as it was before the caller's last write: tasks just after
// a create or a restart, or an update just after a pulse. Programs written for gorealis count on the delay.
func (c *Client) monitorAfterInterval(interval, timeout time.Duration, check func(*wait) error) error {
	var first sync.Once
	return c.monitor(interval, timeout, func(w *wait) error {
		first.Do(func() { time.Sleep(min(w.interval, timeout/2)) })
		return check(w)
	})
}

// monitor runs check, and again at each interval for as long as it returns notYet or cannot reach the scheduler.
func (c *Client) monitor(interval, timeout time.Duration, check func(*wait) error) error {
	s, err := c.hold()
	if err != nil {
		return err
	}
	defer s.release()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	w := &wait{ctx, s.Client, cmp.Or(max(interval, 0), time.Second)}

	var reason error
	for {
		err := check(w)
		if errors.Is(err, context.DeadlineExceeded) {
			return &timeoutErr{cmp.Or(reason, err)} // a check that was cut short says less than the one before
		}
		if !errors.As(err, new(notYet)) && !errors.Is(err, kiruna.ErrUnavailable) {
			return err
		}
		reason = err
		next := time.Now().Add(w.interval).Truncate(w.interval) // by the clock, so that monitors share the request
		if !poll.Sleep(ctx, time.Until(next)) {
			return &timeoutErr{reason}
		}
	}
}
