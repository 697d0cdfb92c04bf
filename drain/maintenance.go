package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

const (
	// never stands for no deadline, which slaDrainHosts cannot express: its zero means at once.
	never = 100 * 365 * 24 * time.Hour
	// slaPercentage is what the official admin tool keeps running of a job that has no policy of its own.
	slaPercentage = 95
)

// Detach hands hosts over to the scheduler's SLA drain, and returns their modes without waiting. [Monitor] can follow.
//
// The budget does not apply. The scheduler moves most tasks at once, and protects only jobs with a coordinator and
// large production jobs: by their own policy, or else by keeping 95 % RUNNING for MinHealthy. It forces at the
// Deadline; if that has passed, Detach forces at once. IgnoreSystem and Surge are errors: it can do neither.
//
// Hosts that are already DRAINING keep their deadline, unless this one has passed. If one of the hosts is unknown,
// nothing changes and the error matches [kiruna.ErrNotFound]. Like [Run], it is refused a host that a roll has.
func Detach(
	ctx context.Context, c *kiruna.Client, hosts []string, opts Options,
) (map[string]aurora.MaintenanceMode, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	if opts.IgnoreSystem {
		return nil, errors.New("the scheduler's SLA drain cannot ignore system jobs")
	}
	if len(opts.Surge) > 0 {
		return nil, errors.New("the scheduler's SLA drain cannot add spares")
	}
	ch := change{call: slaDrain(c, opts), onEvent: opts.OnEvent}
	if opts.overdue(time.Now()) {
		ch.call = c.DrainHosts
		return ch.apply(ctx, c, hosts, modeNone, modeScheduled, modeDraining)
	}
	return ch.apply(ctx, c, hosts, modeNone, modeScheduled)
}

// Cordon marks the hosts that are in service as SCHEDULED, moves nothing, and returns the modes of all. The scheduler
// then uses them only when no other host has an offer. [Cancel] undoes it.
//
// If one of the hosts is unknown, nothing changes and the error matches [kiruna.ErrNotFound].
func Cordon(ctx context.Context, c *kiruna.Client, hosts []string) (map[string]aurora.MaintenanceMode, error) {
	return change{call: c.StartMaintenance, harmless: true}.apply(ctx, c, hosts, modeNone)
}

// CancelOptions says how to cancel a drain.
type CancelOptions struct {
	// KeepMarked only stops the scheduler's own drain: a DRAINING host becomes SCHEDULED, and others stay as they are.
	// A [Run] cannot notice that on a host that is still SCHEDULED, so end its context too. Since it may
	// still be going, spares stay.
	KeepMarked bool
	// OnEvent, if set, is told what Cancel waits for, and of each spare that it removes.
	OnEvent func(Event)
}

// Cancel returns hosts to service, drained or not, and returns their modes. A [Run] on them, in any process, reports
// them as [HostCancelled]. Tasks that were told to move still end, and nothing moves back.
//
// It then removes the hosts' spares and dead leases, which can take a while: see [RemoveSpares]. If that fails, the
// modes come with the error. To return hosts and leave their spares, call [kiruna.Client.EndMaintenance].
//
// A request that may have arrived is resent only at once, since it would cancel a drain that had begun meanwhile. If
// its effect does not show, the error matches [kiruna.ErrOutcomeUnknown]. The same holds for [Detach].
//
// If one of the hosts is unknown, nothing changes and the error matches [kiruna.ErrNotFound]. Like [Run], it is refused
// a host that a roll has, since that may be about to reboot.
func Cancel(
	ctx context.Context, c *kiruna.Client, hosts []string, opts CancelOptions,
) (map[string]aurora.MaintenanceMode, error) {
	if opts.KeepMarked {
		return change{call: c.StartMaintenance, onEvent: opts.OnEvent}.apply(ctx, c, hosts, modeDraining)
	}
	end := change{call: c.EndMaintenance, onEvent: opts.OnEvent}
	modes, err := end.apply(ctx, c, hosts, modeScheduled, modeDraining, modeDrained)
	if err == nil {
		err = RemoveSpares(ctx, c, hosts, Options{OnEvent: opts.OnEvent})
	}
	return modes, err
}

type hostModes = map[string]aurora.MaintenanceMode

// hostCall is a call of the client on hosts.
type hostCall func(context.Context, ...string) (hostModes, error)

// change is a call that sets the mode of hosts. The scheduler sets any mode from any other, so a late request would
// undo what others had done meanwhile.
type change struct {
	call     hostCall
	harmless bool // it can undo no drain, so a roll's hosts are not refused, and doubt does not stop it
	onEvent  func(Event)
}

// apply makes the call on those hosts that are in one of the given modes, if all are known, and returns the modes of
// all. A request that is late is worked out again, and not resent.
func (ch change) apply(
	ctx context.Context, c *kiruna.Client, hosts []string, from ...aurora.MaintenanceMode,
) (hostModes, error) {
	var doubt error // of a request that may have arrived
	for began := time.Now(); ; {
		modes, err := ch.read(ctx, c, hosts)
		if err != nil {
			return nil, cmp.Or(doubt, err)
		}
		chosen := slices.DeleteFunc(slices.Clone(hosts), func(name string) bool { return !slices.Contains(from, modes[name]) })
		if len(chosen) == 0 {
			return modes, nil
		}
		if doubt != nil && !ch.harmless {
			const why = "outcome unknown: the request got no reply and shows no effect, and a second could undo a later change"
			return nil, fault.Restate(why, doubt)
		}
		changed, err := ch.call(lease.AtOnce(ctx), chosen...)
		maps.Copy(modes, changed)
		if errors.Is(err, kiruna.ErrOutcomeUnknown) {
			doubt = err
		}
		switch {
		case err == nil:
			return modes, nil
		case !errors.Is(err, lease.ErrLate):
			return nil, cmp.Or(doubt, err)
		case time.Since(began) >= retryTimeout:
			return nil, cmp.Or(doubt, fmt.Errorf("%w: %w", kiruna.ErrUnavailable, err))
		}
	}
}

// read returns the hosts' modes, once no roll has any of them. The first check can take a minute, so the modes are read
// after it. They may then show the mark of a roll that has just begun, which the second finds.
func (ch change) read(ctx context.Context, c *kiruna.Client, hosts []string) (hostModes, error) {
	if ch.harmless {
		return c.MaintenanceStatus(ctx, hosts...)
	}
	if err := checkHosts(ctx, c, hosts, ch.onEvent); err != nil {
		return nil, err
	}
	modes, err := c.MaintenanceStatus(ctx, hosts...)
	if err != nil {
		return nil, err
	}
	return modes, checkHosts(ctx, c, hosts, ch.onEvent)
}

// checkHosts fails if a roll has one of the hosts. It can take a minute to tell whether that roll is still running.
func checkHosts(ctx context.Context, c *kiruna.Client, hosts []string, onEvent func(Event)) error {
	return lease.Of(c).CheckHosts(ctx, hosts, func(h *lease.Holder) {
		if onEvent != nil {
			detail := fmt.Sprintf("waiting to see whether %s still has one of the hosts", h)
			onEvent(Event{Time: time.Now(), Kind: EventBlocked, Blocker: Blocker{Reason: ReasonLease, Detail: detail}})
		}
	})
}

func slaDrain(c *kiruna.Client, opts Options) hostCall {
	return func(ctx context.Context, hosts ...string) (hostModes, error) {
		forceAfter := never
		if !opts.Deadline.IsZero() {
			forceAfter = min(max(time.Until(opts.Deadline), 0), never)
		}
		policy := &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{
			Percentage:   slaPercentage,
			DurationSecs: int64(math.Ceil(cmp.Or(opts.MinHealthy, availability.DefaultMinAge).Seconds())),
		}}
		return c.SLADrainHosts(ctx, policy, forceAfter, hosts...)
	}
}
