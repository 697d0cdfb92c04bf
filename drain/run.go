package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Run drains hosts. It returns nil once every host is [HostDrained] or [HostCleared], and the replacements of their
// tasks are healthy, except those that crash by themselves or that StopPinned lets stop, and its spares are gone. It
// outlasts failovers, and waits for as long as ctx lets it.
//
// If the scheduler does not know one of the hosts, Run changes nothing and its error matches [kiruna.ErrNotFound].
// Once it has begun, the [Result] covers every host, and an error says what each was still missing. It matches
// [ErrCancelled] if someone else ended the maintenance of a host; the others are drained all the same.
//
// When ctx ends, nothing is forced and nothing is undone: the hosts stay marked, spares stay, and Run can be called again.
func Run(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (Result, error) {
	k, err := begin(ctx, c, hosts, opts)
	if err != nil {
		return Result{}, err
	}
	d := newDrainer(k, c)
	if err := d.mark(ctx); err != nil {
		return d.finish(ctx, err)
	}
	return d.finish(ctx, d.loop(ctx))
}

// Monitor follows a drain that runs elsewhere, or in the scheduler, and writes nothing. Its events, result and errors
// are those of [Run]. A host that is not in maintenance is [HostCancelled].
//
// It cannot know the other drain's options, and judges health and blockers by its own. It ignores Deadline, and reports
// a forced task as marked.
func Monitor(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (Result, error) {
	opts.Deadline = time.Time{}
	k, err := begin(ctx, c, hosts, opts)
	if err != nil {
		return Result{}, err
	}
	d := newDrainer(k, c)
	d.readOnly = true
	return d.finish(ctx, d.loop(ctx))
}

// begin checks the arguments, and reads what an earlier run has left.
func begin(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) (*tracker, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	modes, err := readModes(ctx, c, hosts)
	if err != nil {
		return nil, err
	}
	k := newTracker(modes, opts)
	if slices.ContainsFunc(k.names, k.marked) {
		if err := k.findSpares(ctx, c); err != nil {
			return nil, err
		}
	}
	if err := k.resumeMigrations(ctx, c, k.names, true); err != nil {
		return nil, err
	}
	return k, nil
}

// drainer is the loop around the tracker and the step.
type drainer struct {
	*tracker
	client   *kiruna.Client
	readOnly bool
	hooks    *hooks

	blockers []Blocker // of the last round
	offers   offerState
	notices  notices
	readErr  error // why the last round failed, if it did
}

func newDrainer(k *tracker, c *kiruna.Client) *drainer {
	return &drainer{tracker: k, client: c, hooks: newHooks(c, k.opts), offers: offerState{warnedOf: map[string]bool{}}}
}

// mark puts the hosts that are in service into maintenance. On any other, the call would undo a drain.
func (d *drainer) mark(ctx context.Context) error {
	fresh := slices.DeleteFunc(slices.Clone(d.names), d.marked)
	if len(fresh) == 0 {
		return nil
	}
	if _, err := d.client.StartMaintenance(ctx, fresh...); err != nil {
		return err
	}
	for _, name := range fresh {
		d.hosts[name].Mode = aurora.MaintenanceMode_SCHEDULED
		d.emit(Event{Kind: EventHostMarked, Host: name})
	}
	d.deliver(ctx)
	return nil
}

func (d *drainer) loop(ctx context.Context) error {
	for ctx.Err() == nil {
		if done, err := d.watch(ctx); done || err != nil {
			return err
		}
	}
	return ctx.Err()
}

// watch runs rounds until the drain is done, the jobs to watch change, the deadline arrives or ctx ends.
func (d *drainer) watch(runCtx context.Context) (done bool, err error) {
	ctx := runCtx
	if !d.opts.Deadline.IsZero() && !d.opts.overdue(time.Now()) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.opts.Deadline)
		defer cancel()
	}
	scope := d.scope()
	for snapshot, err := range d.client.Watch(ctx, scope) {
		watchEnded := err != nil && !errors.Is(err, kiruna.ErrUnavailable)
		if err == nil {
			if err = d.round(ctx, snapshot); err == nil {
				d.readErr = nil
				done, err = d.done()
				if d.deliver(runCtx); done || !slices.Equal(d.scope().Jobs, scope.Jobs) {
					return done, err
				}
				continue
			}
		}
		switch {
		case ctx.Err() != nil:
			return false, nil
		case watchEnded || fatal(err):
			return false, err
		}
		d.readErr = err
		d.notify(append(slices.Clip(d.blockers), Blocker{Reason: ReasonRequest, Detail: "cannot read from the scheduler: " + err.Error()}))
		d.deliver(runCtx)
	}
	return false, nil
}

// choice is what a round has decided, and from what.
type choice struct {
	readTime
	view
	actions
	lost    <-chan struct{} // closed if it was decided under a lock that has since been lost
	inDoubt bool            // one of its moves got no reply, and may yet arrive
}

// round acts on one snapshot. Its events are delivered afterwards, so that a slow OnEvent cannot delay its writes.
func (d *drainer) round(ctx context.Context, snapshot kiruna.Snapshot) error {
	c, err := d.decide(ctx, snapshot)
	switch {
	case err != nil:
		return err
	case d.readOnly:
		c.blockers = append(unattended(c.view, c.actions), c.blockers...)
	case d.needsLock(c):
		err = d.actUnderLock(ctx, &c)
	default:
		err = d.act(ctx, &c)
	}
	d.watchNeededJobs()
	blockers := distinct(slices.Concat(c.blockers, d.awaited()))
	addPendingReasons(ctx, d.client, c.decisionTTL(), c.view, blockers, d.blockers)
	d.blockers = blockers
	d.notify(blockers)
	return err
}

func (d *drainer) decide(ctx context.Context, snapshot kiruna.Snapshot) (choice, error) {
	r := newReading(snapshot, d.client.SchedulerTime())
	if err := d.complete(ctx, r); err != nil {
		return choice{}, err
	}
	d.inspectJobs(ctx, d.client, r)
	c := choice{readTime: r.readTime, view: d.observe(r)}
	c.overdue = d.opts.overdue(r.sent)
	if c.actions = step(c.view, d.opts); d.readOnly {
		return c, nil
	}
	allowed, waiting := d.limitToOffers(ctx, c.readTime, c.view, slices.Concat(c.move, c.addSpare))
	noOffer := func(t *taskView) bool { return !slices.Contains(allowed, t) }
	c.move, c.addSpare = slices.DeleteFunc(c.move, noOffer), slices.DeleteFunc(c.addSpare, noOffer)
	c.blockers = append(waiting, c.blockers...)
	return c, nil
}

// complete adds to a reading what the snapshot leaves out: how tasks ended, and which were evicted as a host became DRAINED.
func (d *drainer) complete(ctx context.Context, r *reading) error {
	ctx, cancel := context.WithTimeout(ctx, 10*r.decisionTTL()) // then report a blocker, and take a new snapshot
	defer cancel()
	ids, ancestors := d.vanished(r), d.wantedAncestors(r)
	for _, id := range ancestors {
		if _, read := d.ancestors[id]; !read {
			ids = append(ids, id)
		}
	}
	if len(ids) > 0 {
		tasks, err := d.client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{TaskIds: ids})
		if err != nil {
			return err
		}
		for _, t := range tasks {
			r.add(t, true)
		}
	}
	d.keepAncestors(r, ancestors)
	if err := d.readSpares(ctx, d.client, r); err != nil {
		return err
	}
	return d.resumeMigrations(ctx, d.client, slices.DeleteFunc(slices.Clone(d.names), func(name string) bool {
		return d.hosts[name].State != HostUnfinished || r.Hosts[name].Mode != aurora.MaintenanceMode_DRAINED
	}), false)
}

// done reports whether nothing is left to wait for. A lost slaDrainHosts ends the run with an error once the other
// hosts are done.
func (d *drainer) done() (bool, error) {
	var err error
	lost := map[string]bool{}
	for name, h := range d.hosts {
		if h.State != HostUnfinished {
			continue
		}
		if !d.slaDrainLost(h) {
			return false, nil
		}
		lost[name], err = true, fmt.Errorf("slaDrainHosts: %w", kiruna.ErrOutcomeUnknown)
	}
	awaited := func(m *migration) bool {
		if m.ended {
			return m.replacement == nil || !lost[m.replacement.Host]
		}
		return !lost[m.task.Host]
	}
	if slices.ContainsFunc(d.migrations, awaited) || len(d.spareJobs) > 0 && err == nil {
		return false, nil
	}
	return true, err
}

func (d *drainer) deliver(ctx context.Context) {
	for _, e := range d.events {
		if e.Time = time.Now(); d.opts.OnEvent != nil {
			d.opts.OnEvent(e)
		}
		if e.Kind == EventHostSafe {
			d.hooks.start(ctx, d.hosts[e.Host])
		}
	}
	d.events = nil
}

func (d *drainer) finish(ctx context.Context, cause error) (Result, error) {
	d.deliver(ctx)
	if cause != nil && d.readErr != nil {
		cause = fmt.Errorf("%w (the last read failed: %s)", cause, d.readErr.Error())
	}
	result := d.result(d.blockers)
	err := result.explain(cause)
	hookErr := d.hooks.wait(ctx, result, err != nil)
	if err != nil && hookErr != nil {
		return result, fmt.Errorf("%w; %w", err, hookErr)
	}
	return result, cmp.Or(err, hookErr)
}

// fatal reports whether every later request would fail with the same error.
func fatal(err error) bool {
	_, noLock := errors.AsType[lockError](err)
	return noLock || errors.Is(err, kiruna.ErrUnauthenticated) || errors.Is(err, kiruna.ErrForbidden) || errors.Is(err, kiruna.ErrClosed)
}
