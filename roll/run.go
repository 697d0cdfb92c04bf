package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// lateRequest is how long a request that got no reply is given to arrive.
const lateRequest = 10 * time.Second

// Run rolls hosts, or carries on with the roll in the state file. It returns nil once every host is [HostDone] or
// [HostSkipped]. It outlasts failovers, and waits for as long as ctx lets it. Once it has begun, the state comes with an
// error too.
//
// The first command that fails stops it, and that host stays drained. Commands that are running go on to their end, and
// the group's hosts whose command has not begun are returned to service.
//
// When ctx ends, nothing is undone: hosts stay marked, spares stay, and Run can be called again.
func Run(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (State, error) {
	if err := opts.Validate(); err != nil {
		return State{}, err
	}
	if opts.Exec == nil || opts.StateFile == "" {
		return State{}, errors.New("a roll needs Exec and StateFile")
	}
	file, err := lockState(opts.StateFile, false)
	if err != nil {
		return State{}, err
	}
	defer file.unlock()
	p, _, err := prepare(ctx, c, hosts, opts)
	if err != nil {
		return State{}, err
	}
	if err := file.write(p.State); err != nil {
		return State{}, err
	}

	r := &roller{client: c, journal: &journal{file: file, opts: opts, state: p.State}}
	if len(p.State.Names(HostRunning)) == 0 {
		err = r.rollGroups(ctx, p.Groups)
	}
	state := r.current()
	if unknown := state.Names(HostRunning); len(unknown) > 0 {
		err = join(&UnknownError{unknown}, err)
	}
	return state, err
}

// roller is one run of a roll.
type roller struct {
	*journal
	client *kiruna.Client
}

func (r *roller) rollGroups(ctx context.Context, groups []Group) error {
	for i, g := range groups {
		hosts, err := r.claim(ctx, g.Hosts)
		if err == nil && len(hosts) > 0 {
			r.beginGroup(g.Name, fmt.Sprintf("Group %d of %d: %s", i+1, len(groups), describe(g.Name, hosts)))
			err = r.rollGroup(ctx, hosts)
		}
		if err != nil {
			return err
		}
	}
	if len(groups) > 0 {
		r.warnOfMaintenance(ctx)
	}
	if left := r.current().Names(HostPending); len(left) > 0 {
		return fmt.Errorf("%w: %s", ErrMarked, list(left))
	}
	return nil
}

func describe(group string, hosts []string) string {
	if slices.Equal(hosts, []string{group}) {
		return group
	}
	return group + " (" + text.List(hosts, ", ") + ")"
}

// claim returns the hosts of a group that are the roll's to take. It records them before they are marked, so that a
// rerun can tell its own marks from those of others.
func (r *roller) claim(ctx context.Context, group []string) ([]string, error) {
	modes, err := r.client.MaintenanceStatus(ctx, group...)
	if err != nil {
		return nil, err
	}
	state := r.current()
	hosts, marked := state.withoutMarked(group, modes, r.opts)
	for _, name := range marked {
		r.emit(EventWarning, name, fmt.Sprintf("left out, since someone else has it in maintenance (%s)", modes[name]))
	}
	return hosts, r.record(HostDraining, state.among(hosts, HostPending)...)
}

// rollGroup takes each host from whatever state it is in to the end.
func (r *roller) rollGroup(ctx context.Context, hosts []string) error {
	before := r.current()
	if succeeded := before.among(hosts, HostSucceeded); len(succeeded) > 0 {
		if err := r.returnToService(ctx, time.Now(), succeeded...); err != nil {
			return err
		}
	}
	if err := r.drainAndRun(ctx, before.among(hosts, HostDraining, HostFailed)); err != nil {
		return err
	}
	// A drain removes its own spares, but that of an earlier run may have been cut short after the command.
	if err := r.removeSpares(ctx, before.among(hosts, HostSucceeded, HostReturned)); err != nil {
		return err
	}
	// Only now, since a job with a task on every host may give one host's place to the instance that left another.
	return r.awaitHosts(ctx, hosts)
}

// drainAndRun drains hosts, and runs the command on each and returns it to service as soon as it is drained.
func (r *roller) drainAndRun(ctx context.Context, hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	drainCtx, stopDrain := context.WithCancel(ctx)
	defer stopDrain()
	opts := r.opts.drainOptions()
	opts.OnEvent, opts.MaxPostDrains = r.onDrainEvent, len(hosts)
	opts.PostDrain = func(_ context.Context, host string) error {
		began := time.Now()
		err := r.runCommand(ctx, host) // not drainCtx, so that one host's failure cuts off no other's command
		if err == nil {
			err = r.returnToService(ctx, began, host)
		}
		if err != nil {
			r.stop(err)
			stopDrain()
		}
		return err
	}
	result, err := drain.Run(drainCtx, r.client, hosts, opts)
	switch stopErr := r.stopped(); {
	case stopErr == nil:
		return join(err, r.forgetCancelled(result))
	case ctx.Err() != nil:
		return join(stopErr, ctx.Err())
	default:
		return join(stopErr, r.release(ctx, r.current().among(hosts, HostDraining)))
	}
}

// forgetCancelled makes pending again the hosts whose drain someone has cancelled. Otherwise a rerun would take any later
// maintenance of theirs for its own, and end it.
func (r *roller) forgetCancelled(result drain.Result) error {
	var cancelled []string
	for _, h := range result.Hosts {
		if h.State == drain.HostCancelled {
			cancelled = append(cancelled, h.Host)
		}
	}
	return r.record(HostPending, r.current().among(cancelled, HostDraining)...)
}

// runCommand runs the command for a drained host, and records its start and its end.
func (r *roller) runCommand(ctx context.Context, host string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := r.recordStart(host); err != nil {
		return err
	}
	r.emit(EventCommandStarted, host, "running the command")
	err, name := r.opts.Exec(ctx, host), text.Escape(host)
	switch {
	case err == nil:
		if err := r.record(HostSucceeded, host); err != nil {
			return fmt.Errorf("%s: it did succeed, but: %w", name, err)
		}
		r.emit(EventCommandSucceeded, host, "the command succeeded")
		return nil
	case ctx.Err() != nil || errors.Is(err, kiruna.ErrOutcomeUnknown):
		return fmt.Errorf("%s: %w", name, err)
	}
	failure := fmt.Errorf("%w on %s: %w", ErrCommandFailed, name, err)
	r.stop(failure) // before the write, during which another command could start
	if err := r.recordFailure(host, err); err != nil {
		return err
	}
	r.emit(EventCommandFailed, host, "the command failed: "+err.Error())
	return failure
}

// returnToService ends the maintenance of hosts whose command has succeeded, and that were drained by the given time.
func (r *roller) returnToService(ctx context.Context, drained time.Time, hosts ...string) error {
	if err := r.endMaintenance(ctx, drained, hosts); err != nil {
		return err
	}
	if err := r.record(HostReturned, hosts...); err != nil {
		return err
	}
	for _, host := range hosts {
		r.emit(EventHostReturned, host, "returned to service")
	}
	return nil
}

// release undoes the drain of hosts whose command has not begun, since a roll that has stopped may not be run again soon.
func (r *roller) release(ctx context.Context, hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	if err := r.endMaintenance(ctx, time.Now(), hosts); err != nil {
		return err
	}
	if err := r.removeSpares(ctx, hosts); err != nil {
		return err
	}
	if err := r.record(HostPending, hosts...); err != nil {
		return err
	}
	for _, host := range hosts {
		r.emit(EventHostReleased, host, "returned to service without the command, since the roll has stopped")
	}
	return nil
}

func (r *roller) removeSpares(ctx context.Context, hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	opts := r.opts.Drain
	opts.OnEvent = r.onDrainEvent
	return drain.RemoveSpares(ctx, r.client, hosts, opts)
}

// endMaintenance first lets any drainHosts arrive that was sent up to the given time. On a host in service, that would
// evict every task at once. A reboot takes longer anyway, and a short MinHealthy asks for no such caution.
func (r *roller) endMaintenance(ctx context.Context, lastRequest time.Time, hosts []string) error {
	if !poll.Sleep(ctx, time.Until(lastRequest.Add(min(lateRequest, r.opts.minHealthy())))) {
		return ctx.Err()
	}
	if _, err := r.client.EndMaintenance(ctx, hosts...); err != nil {
		return fmt.Errorf("returning %s to service: %w", list(hosts), err)
	}
	return nil
}

// warnOfMaintenance names the finished hosts that are not in service. The roll leaves them so, as it cannot tell a very
// late request of its own from an operator's.
func (r *roller) warnOfMaintenance(ctx context.Context) {
	hosts := r.current().Names(HostDone, HostSkipped)
	if len(hosts) == 0 {
		return
	}
	modes, err := r.client.MaintenanceStatus(ctx, hosts...)
	if err != nil && !errors.Is(err, kiruna.ErrNotFound) { // a skipped host may be gone
		r.emit(EventWarning, "", "cannot tell whether the hosts are still in service: "+err.Error())
	}
	for _, name := range hosts {
		if mode, known := modes[name]; known && mode != aurora.MaintenanceMode_NONE {
			r.emit(EventWarning, name, fmt.Sprintf("%s, but in maintenance (%s)", r.current().host(name).State, mode))
		}
	}
}
