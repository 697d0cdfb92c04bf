package drain

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

const (
	// never stands for no deadline, which slaDrainHosts cannot express: its zero means at once.
	never = 100 * 365 * 24 * time.Hour
	// slaPercentage is what the official admin tool keeps running of a job that has no policy of its own.
	slaPercentage = 95
	// maxMarks bounds how often hosts are read and marked, if the mark keeps being late.
	maxMarks = 5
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
	if err := lease.Of(c).CheckHosts(ctx, hosts, nil); err != nil {
		return nil, err
	}
	if opts.overdue(time.Now()) {
		return change(ctx, c, hosts, c.DrainHosts, modeNone, modeScheduled, modeDraining)
	}
	handOver := func(ctx context.Context, hosts ...string) (hostModes, error) { return slaDrain(ctx, c, hosts, opts) }
	return change(ctx, c, hosts, handOver, modeNone, modeScheduled)
}

// Cordon marks the hosts that are in service as SCHEDULED, moves nothing, and returns the modes of all. The scheduler
// then uses them only when no other host has an offer. [Cancel] undoes it.
//
// If one of the hosts is unknown, nothing changes and the error matches [kiruna.ErrNotFound].
func Cordon(ctx context.Context, c *kiruna.Client, hosts []string) (modes map[string]aurora.MaintenanceMode, err error) {
	// A mark would undo a drain that has begun since the read, so one that is late is worked out again, and not resent.
	mark := func(ctx context.Context, hosts ...string) (hostModes, error) {
		return c.StartMaintenance(lease.Fresh(ctx, time.Now()), hosts...)
	}
	for range maxMarks {
		if modes, err = change(ctx, c, hosts, mark, modeNone); !errors.Is(err, lease.ErrLate) {
			break
		}
	}
	return modes, err
}

// CancelOptions says how to cancel a drain.
type CancelOptions struct {
	// KeepMarked only stops the scheduler's own drain: a DRAINING host becomes SCHEDULED, and others stay as they are.
	// A [Run] cannot notice that on a host that is still SCHEDULED, so end its context too. Since it may
	// still be going, spares stay.
	KeepMarked bool
}

// Cancel returns hosts to service, drained or not, and returns their modes. A [Run] on them, in any process, reports
// them as [HostCancelled]. Tasks that were told to move still end, and nothing moves back.
//
// It then removes the hosts' spares and dead leases, which can take a while: see [RemoveSpares]. If that fails, the
// modes come with the error. To return hosts and leave their spares, call [kiruna.Client.EndMaintenance].
//
// If one of the hosts is unknown, nothing changes and the error matches [kiruna.ErrNotFound]. Like [Run], it is refused
// a host that a roll has, since that may be about to reboot.
func Cancel(
	ctx context.Context, c *kiruna.Client, hosts []string, opts CancelOptions,
) (map[string]aurora.MaintenanceMode, error) {
	if opts.KeepMarked {
		return change(ctx, c, hosts, c.StartMaintenance, modeDraining)
	}
	if err := lease.Of(c).CheckHosts(ctx, hosts, nil); err != nil {
		return nil, err
	}
	modes, err := change(ctx, c, hosts, c.EndMaintenance, modeNone, modeScheduled, modeDraining, modeDrained)
	if err == nil {
		err = RemoveSpares(ctx, c, hosts, Options{})
	}
	return modes, err
}

type hostModes = map[string]aurora.MaintenanceMode

// hostCall is a call of the client on hosts.
type hostCall func(context.Context, ...string) (hostModes, error)

// change makes a call on those hosts that are in one of the given modes, if all are known, and returns the modes of
// all.
func change(
	ctx context.Context, c *kiruna.Client, hosts []string, call hostCall, from ...aurora.MaintenanceMode,
) (hostModes, error) {
	modes, err := c.MaintenanceStatus(ctx, hosts...)
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.Clone(hosts), func(name string) bool { return !slices.Contains(from, modes[name]) })
	if len(chosen) == 0 {
		return modes, nil
	}
	changed, err := call(ctx, chosen...)
	if err != nil {
		return nil, err
	}
	maps.Copy(modes, changed)
	return modes, nil
}

func slaDrain(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (hostModes, error) {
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
