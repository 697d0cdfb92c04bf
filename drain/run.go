package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/jobstate"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/poll"
)

// Run drains hosts. It returns nil once every host is [HostDrained] or [HostCleared], and the replacements of their
// tasks are healthy, except those that crash by themselves or that StopPinned lets stop, and its spares are gone. It
// outlasts failovers, and waits for as long as ctx lets it.
//
// If the scheduler does not know one of the hosts, Run changes nothing and its error matches [kiruna.ErrNotFound].
// If a roll that is still running has one of them, Run is refused, and its error names the roll.
// Once it has begun, the [Result] covers every host, and an error says what each was still missing. It matches
// [ErrCancelled] if someone else ended the maintenance of a host; the others are drained all the same.
//
// When ctx ends, nothing is forced and nothing is undone: the hosts stay marked, spares stay, and Run can be called
// again.
func Run(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (Result, error) {
	if err := opts.Validate(); err != nil {
		return Result{}, err
	}
	if err := checkHosts(ctx, c, hosts, opts.OnEvent); err != nil {
		return Result{}, err
	}
	d, err := newDrainer(ctx, c, hosts, opts)
	if err == nil {
		err = d.resume(ctx)
	}
	if err != nil {
		return Result{}, err
	}
	if err = d.mark(ctx); err == nil {
		err = d.loop(ctx)
	}
	d.dropLeases(ctx)
	return d.finish(ctx, err)
}

// Monitor follows a drain that runs elsewhere, or in the scheduler, and writes nothing. Its events, result and errors
// are those of [Run]. A host that is not in maintenance is [HostCancelled].
//
// It cannot know the other drain's options, and judges health and blockers by its own. It ignores Deadline, and reports
// a forced task as marked.
func Monitor(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (Result, error) {
	opts.Deadline = time.Time{}
	d, err := newDrainer(ctx, c, hosts, opts)
	if err == nil {
		err = d.resume(ctx)
	}
	if err != nil {
		return Result{}, err
	}
	d.readOnly = true
	return d.finish(ctx, d.loop(ctx))
}

// drainer is one call of Run or Monitor: the state, and what has been done and reported.
type drainer struct {
	state
	client *kiruna.Client
	leases *lease.Manager

	moves     []*move
	moveOf    map[string]*move     // by task id; nil for a task that is no longer followed
	requested map[string]time.Time // by task id, when a request to move it may last have arrived
	reported  map[string]int       // by task id, how many of its events have been reported
	pruned    map[string]bool      // the ids of ended tasks that the scheduler no longer has
	inDoubt   time.Time            // until when a write that got no reply may arrive

	events   []Event            // not yet delivered
	blockers []Blocker          // of the last round
	notices  map[Blocker]notice // by key
	warned   map[Warning]bool
	readErr  error // why the last round failed, if it did

	hooks     sync.WaitGroup
	hookSlots chan struct{}
}

// newDrainer checks the arguments, and reads the hosts' modes.
func newDrainer(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (*drainer, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	modes, err := c.MaintenanceStatus(ctx, hosts...)
	if err != nil {
		return nil, err
	}
	return &drainer{
		state:     newState(modes, opts),
		client:    c,
		leases:    lease.Of(c),
		moveOf:    map[string]*move{},
		requested: map[string]time.Time{},
		reported:  map[string]int{},
		pruned:    map[string]bool{},
		warned:    map[Warning]bool{},
		hookSlots: make(chan struct{}, max(opts.MaxPostDrains, 1)),
	}, nil
}

// resume takes up what an earlier run has left: moves whose replacements are not yet healthy, leases and spares.
func (d *drainer) resume(ctx context.Context) error {
	evicted, err := d.readEvicted(ctx, d.names)
	for _, t := range evicted {
		m := d.follow(t)
		m.moved = true
		m.resumed = true
	}
	if err != nil || !slices.ContainsFunc(d.names, func(name string) bool { return !d.inService(name) }) {
		return err
	}
	jobs, err := d.leases.JobsOfHosts(ctx, d.names)
	for _, key := range jobs {
		d.watch(key).unfinished = true
	}
	return err
}

// mark puts the hosts that are in service into maintenance. On any other, the call would undo a drain.
func (d *drainer) mark(ctx context.Context) error {
	fresh := slices.DeleteFunc(slices.Clone(d.names), func(name string) bool { return !d.inService(name) })
	if len(fresh) > 0 {
		modes, err := Cordon(ctx, d.client, fresh)
		if err != nil {
			return err
		}
		for _, name := range fresh {
			d.hosts[name].Mode = modes[name]
			d.emit(Event{Kind: EventHostMarked, Host: name})
		}
	}
	d.ready = time.Now().Add(lease.Bound)
	d.deliver(ctx)
	return checkHosts(ctx, d.client, d.names, d.opts.OnEvent) // a roll may have taken one since the first check
}

// loop runs rounds until the drain is done, or cannot go on.
func (d *drainer) loop(ctx context.Context) error {
	for ctx.Err() == nil {
		if done, err := d.step(ctx); done {
			return err
		}
	}
	return ctx.Err()
}

// step makes a round, and waits for the next. The deadline cuts both short, so that no wait delays it.
func (d *drainer) step(ctx context.Context) (done bool, err error) {
	began, watched := time.Now(), len(d.jobs)
	untilDeadline := ctx
	if d.opts.Deadline.After(began) {
		var cancel context.CancelFunc
		untilDeadline, cancel = context.WithDeadline(ctx, d.opts.Deadline)
		defer cancel()
	}
	err = d.round(untilDeadline)
	switch {
	case fatal(err), err == nil && d.done():
		return true, err
	case err == nil:
		d.readErr = nil
	case untilDeadline.Err() == nil:
		d.noteReadError(err)
	}
	d.deliver(ctx)
	if watched > 0 || len(d.jobs) == 0 { // the first jobs are read at once
		d.pause(untilDeadline, began)
	}
	return false, nil
}

// pause waits for the round after the one that began at the given time. However seldom the client polls, a lease is
// not kept waiting.
func (d *drainer) pause(ctx context.Context, began time.Time) {
	interval := d.client.PollInterval()
	for _, j := range d.jobs {
		if j.turn.lease != nil || j.holder != nil {
			interval = min(interval, lease.Bound)
		}
	}
	poll.Sleep(ctx, interval-time.Since(began))
}

// done reports whether nothing is left to wait for.
func (d *drainer) done() bool {
	unfinished := slices.ContainsFunc(d.drainingHosts(), func(h *host) bool { return h.State == HostUnfinished })
	leased := slices.ContainsFunc(sorted(d.jobs), func(j *job) bool { return j.unfinished })
	return !unfinished && !leased && len(d.moves) == 0
}

func (d *drainer) emit(e Event) { d.events = append(d.events, e) }

func (d *drainer) deliver(ctx context.Context) {
	for _, e := range d.events {
		e.Time = time.Now()
		if d.opts.OnEvent != nil {
			d.opts.OnEvent(e)
		}
		if e.Kind == EventHostSafe && d.opts.PostDrain != nil {
			d.startHook(ctx, d.hosts[e.Host])
		}
	}
	d.events = nil
}

func (d *drainer) finish(ctx context.Context, cause error) (Result, error) {
	d.deliver(ctx)
	d.hooks.Wait()
	if cause != nil && d.readErr != nil {
		cause = fmt.Errorf("%w (the last read failed: %s)", cause, d.readErr.Error())
	}
	var result Result
	for _, name := range d.names {
		if d.hosts[name].givenUp {
			cause = cmp.Or(cause, fmt.Errorf("slaDrainHosts: %w", kiruna.ErrOutcomeUnknown))
		}
		h := d.hosts[name].HostResult
		for _, b := range d.blockers {
			if b.Host == name {
				h.Blockers = append(h.Blockers, b)
			}
		}
		result.Hosts = append(result.Hosts, h)
	}
	err := result.explain(cause)
	hookErr := d.hookError(ctx, err != nil)
	if err != nil && hookErr != nil {
		return result, fmt.Errorf("%w; %w", err, hookErr)
	}
	return result, cmp.Or(err, hookErr)
}

// fatal reports whether every later request would fail with the same error.
func fatal(err error) bool {
	return jobstate.IsLasting(err) || errors.Is(err, kiruna.ErrForbidden) || errors.Is(err, errLock)
}
