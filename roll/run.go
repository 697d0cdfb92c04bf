package roll

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Run rolls hosts, or carries on with the roll in the state file. It returns nil once every host is [HostDone] or
// [HostSkipped]. It outlasts failovers, and waits for as long as ctx lets it. Once it has begun, the state comes with
// an error too.
//
// It stops at a command that fails, whose host stays drained, at [ErrCrashing], and at a gate's no. Commands that are
// running go on to their end, and hosts whose command has not begun are returned to service.
//
// It holds a lease on each host in hand, so that another roll or a drain of that host is refused. Once it has
// stopped, they may take the host. A rerun is then [ErrMarked] for as long as that host is in maintenance.
//
// When ctx ends, nothing is undone: hosts stay marked, spares stay, and Run can be called again.
func Run(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (State, error) {
	if err := opts.Validate(); err != nil {
		return State{}, err
	}
	if opts.Exec == nil || opts.StateFile == "" {
		return State{}, usagef("a roll needs Exec and StateFile")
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
	canRun := len(p.State.Names(HostRunning)) == 0
	if canRun && p.State.Lease == "" {
		p.State.Lease = rand.Text()
	}
	if err := file.write(p.State); err != nil {
		return State{}, err
	}

	r := &roller{
		journal:    &journal{file: file, opts: opts, waits: map[string]time.Time{}},
		client:     c,
		waiting:    make(chan aurora.JobKey, 100),
		lastOffers: make(chan offerRead, 1),
	}
	r.lastOffers <- offerRead{}
	r.state.Store(&p.State)
	if canRun {
		err = r.run(lease.WithOwner(ctx, p.State.Lease), p.Groups)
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
	client     *kiruna.Client
	leases     map[string]*lease.Lease // on the hosts in hand
	lastOffers chan offerRead          // holds the last read, except while one is being made

	cleared sync.Map // its keys are the ids of crashed tasks that are not the command's doing
	proven  bool     // tasks have been seen to last on hosts that have had the command

	waiting  chan aurora.JobKey // jobs that may be waiting for a host that the scheduler passes over
	replaced sync.Map           // its keys are the hosts whose offers have been replaced
}

// run takes the groups, while it looks after the hosts that have had the command.
//
// Some of its steps take two contexts. work ends when the roll stops, and ends drains and waits. ctx goes on, so that
// a stop cuts off no command and hosts can be returned to service.
func (r *roller) run(ctx context.Context, groups []Group) error {
	defer r.releaseLeases(ctx)
	if err := r.resume(ctx); err != nil {
		return err
	}
	work, stopWork := context.WithCancel(ctx)
	r.stopWork = stopWork
	var background sync.WaitGroup
	background.Go(func() { r.watchCrashes(work) })
	background.Go(func() { r.replaceOffers(work) })
	err := r.rollGroups(ctx, work, groups)
	stopWork()
	background.Wait()

	switch stopErr := r.stopped(); {
	case stopErr == nil:
		return err
	case ctx.Err() != nil:
		return join(stopErr, ctx.Err())
	default:
		return join(stopErr, r.release(ctx, r.current().Names(HostDraining)))
	}
}

// resume takes up what an earlier run has left: its leases, its one-off jobs, and the hosts whose command succeeded.
func (r *roller) resume(ctx context.Context) error {
	if err := r.resumeLeases(ctx); err != nil {
		return err
	}
	state := r.current()
	for _, h := range state.Hosts {
		r.removeOfferJob(ctx, h.Name)
	}
	var hosts errgroup.Group
	for _, host := range state.Names(HostSucceeded) {
		hosts.Go(func() error { return r.returnToService(ctx, &reboot{host: host}) })
	}
	return hosts.Wait()
}

func (r *roller) rollGroups(ctx, work context.Context, groups []Group) error {
	for i, g := range groups {
		if err := r.admit(work, g); err != nil {
			return err
		}
		hosts, err := r.claim(work, g.Hosts)
		if err == nil && len(hosts) > 0 {
			r.beginGroup(g.Name, fmt.Sprintf("Group %d of %d: %s", i+1, len(groups), describe(g.Name, hosts)))
			err = r.rollGroup(ctx, work, hosts)
		}
		if err != nil {
			return err
		}
		r.releaseLeases(ctx)
		if err := r.watchFirstTasks(work); err != nil {
			return err
		}
	}
	if err := r.checkCrashes(work); err != nil {
		return err
	}
	if len(groups) > 0 {
		r.warnOfMaintenance(work)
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

// admit stops the roll before a group, if the hosts that have had the command or the gate say so.
func (r *roller) admit(ctx context.Context, g Group) error {
	if err := r.checkCrashes(ctx); err != nil {
		return err
	}
	g.Hosts = r.current().among(g.Hosts, needCommand...)
	if r.opts.Gate == nil || len(g.Hosts) == 0 {
		return nil
	}
	if err := r.opts.Gate(lease.WithOwner(ctx, ""), g); err != nil && ctx.Err() == nil {
		r.stop(fmt.Errorf("%w before %s: %w", kiruna.ErrHeld, text.Escape(g.Name), err))
	}
	return ctx.Err()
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
