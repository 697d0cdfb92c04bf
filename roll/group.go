package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// lateRequest is how long a request that got no reply is given to arrive.
const lateRequest = 10 * time.Second

// rollGroup takes each host from whatever state it is in to the end.
func (r *roller) rollGroup(ctx, work context.Context, hosts []string) error {
	before := r.current()
	if err := r.drainAndRun(ctx, work, before.among(hosts, needCommand...)); err != nil {
		return err
	}
	// A drain removes its own spares, but that of an earlier run may have been cut short after the command.
	if err := r.removeSpares(work, before.among(hosts, HostReturned)); err != nil {
		return err
	}
	// Only now, since a job with a task on every host may give one host's place to the instance that left another.
	return r.awaitHosts(work, hosts)
}

// drainAndRun drains hosts. As soon as one is drained, it runs the command and returns the host to service.
func (r *roller) drainAndRun(ctx, work context.Context, hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	opts := r.opts.drainOptions()
	opts.OnEvent = r.onDrainEvent
	opts.MaxPostDrains = len(hosts)
	opts.PostDrain = func(_ context.Context, host string) error {
		b := &reboot{host: host}
		err := r.runCommand(ctx, b)
		if err == nil {
			err = r.returnToService(ctx, b)
		}
		if err != nil {
			r.stop(err)
			return err
		}
		r.placeStopped(ctx, host)
		return nil
	}
	result, err := drain.Run(work, r.client, hosts, opts)

	// A host whose drain was cancelled is pending again, or a rerun would take its next maintenance for its own.
	var cancelled []string
	for _, h := range result.Hosts {
		if h.State == drain.HostCancelled {
			cancelled = append(cancelled, h.Host)
		}
	}
	return join(err, r.record(HostPending, r.current().among(cancelled, HostDraining)...))
}

// onDrainEvent passes on a drain's event, and notes a job that may be waiting for a host that has had the command.
func (r *roller) onDrainEvent(e drain.Event) {
	if e.Blocker.Reason == drain.ReasonReturned || e.Blocker.PendingReason != "" {
		r.noteWaiting(e.Blocker.Job)
	}
	r.passOn(e)
}

// runCommand runs the command for a drained host, and records its start and its end.
func (r *roller) runCommand(ctx context.Context, b *reboot) error {
	name := text.Escape(b.host)
	r.lookFor(ctx, b, time.Now().Add(-offerInterval))
	if err := cmp.Or(ctx.Err(), r.leases[b.host].Confirm(ctx)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := r.recordStart(b.host); err != nil {
		return err
	}
	r.emit(EventCommandStarted, b.host, "running the command")
	stopLooking := r.keepLooking(ctx, b)
	err := r.opts.Exec(lease.WithOwner(ctx, ""), b.host) // a drain that it runs is not the roll's
	stopLooking()
	switch {
	case err == nil:
		if err := r.record(HostSucceeded, b.host); err != nil {
			return fmt.Errorf("%s: it did succeed, but: %w", name, err)
		}
		r.emit(EventCommandSucceeded, b.host, "the command succeeded")
		return nil
	case ctx.Err() != nil || errors.Is(err, kiruna.ErrOutcomeUnknown):
		return fmt.Errorf("%s: %w", name, err)
	}
	failure := fmt.Errorf("%w on %s: %w", ErrCommandFailed, name, err)
	r.stop(failure) // before the write, during which another command could start
	fail := func(h *Host) {
		h.enter(HostFailed)
		h.Error = err.Error()
	}
	if err := r.update(fail, b.host); err != nil {
		return err
	}
	r.emit(EventCommandFailed, b.host, "the command failed: "+err.Error())
	return failure
}

// returnToService ends the maintenance of a host whose command has succeeded, once it has settled.
func (r *roller) returnToService(ctx context.Context, b *reboot) error {
	modes, err := r.client.MaintenanceStatus(ctx, b.host)
	if err != nil {
		return err
	}
	// An earlier run may have ended it already. The host may then be full, and have no offer to wait for.
	if modes[b.host] != aurora.MaintenanceMode_NONE {
		if err := r.settle(ctx, b); err != nil {
			return err
		}
	}
	if err := r.recordRolled(ctx, b.host); err != nil {
		return err
	}
	if err := r.endMaintenance(ctx, b.host); err != nil {
		return err
	}
	if err := r.record(HostReturned, b.host); err != nil {
		return err
	}
	r.emit(EventHostReturned, b.host, "returned to service")
	return nil
}

// release undoes the drain of hosts whose command has not begun, since a roll that has stopped may not run again soon.
func (r *roller) release(ctx context.Context, hosts []string) error {
	if len(hosts) == 0 {
		return nil
	}
	// A drainHosts may be on its way, and would evict every task of a host in service.
	if !poll.Sleep(ctx, min(lateRequest, r.opts.settle())) {
		return ctx.Err()
	}
	if err := r.endMaintenance(ctx, hosts...); err != nil {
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

// endMaintenance fails if the roll has lost a host's lease, since the maintenance may then be someone else's.
func (r *roller) endMaintenance(ctx context.Context, hosts ...string) error {
	for _, host := range hosts {
		err := r.leases[host].Repeat(ctx, func(ctx context.Context) error {
			_, err := r.client.EndMaintenance(ctx, host)
			return err
		})
		if err != nil {
			return fmt.Errorf("returning %s to service: %w", list([]string{host}), err)
		}
	}
	return nil
}
