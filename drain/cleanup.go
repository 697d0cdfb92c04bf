package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// RemoveSpares removes the spares and the dead leases that drains of these hosts have left (see [Options.Surge]), and
// returns when they have gone. It waits a minute to be sure that the drain has stopped, and then for the job's own
// instances to be healthy. Of the options, only OnEvent applies.
//
// It leaves the hosts as they are, so a drain of them that is still running adds its spares again.
func RemoveSpares(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) error {
	d, err := newDrainer(ctx, c, hosts, Options{OnEvent: opts.OnEvent})
	if err != nil {
		return err
	}
	jobs, err := d.leases.JobsOfHosts(ctx, hosts)
	for _, key := range jobs {
		d.watch(key)
	}
	for err == nil && len(d.jobs) > 0 {
		err = d.clearJobs(ctx)
	}
	if err != nil {
		for _, b := range d.blockers {
			err = fmt.Errorf("%w; %s", err, b)
		}
		return fmt.Errorf("spares may be left: %w", err)
	}
	return nil
}

// clearJobs takes the next step for each job, and keeps those that still have a holder that names one of the hosts.
func (d *drainer) clearJobs(ctx context.Context) error {
	var blockers []Blocker
	for _, j := range sorted(d.jobs) {
		h, err := d.leases.Clear(ctx, j.key)
		switch {
		case fatal(err) || ctx.Err() != nil:
			return cmp.Or(ctx.Err(), err)
		case err != nil:
			blockers = append(blockers, Blocker{Job: j.key, Reason: ReasonRequest, Detail: err.Error()})
		case h != nil && slices.ContainsFunc(h.Hosts, d.draining):
			j.holder = h
			blockers = append(blockers, Blocker{Host: h.Hosts[0], Job: j.key, Reason: ReasonSpare, Detail: j.holderText()})
		default:
			delete(d.jobs, j.key)
			if j.holder != nil && j.holder.Spare != nil {
				spare := Task{Job: j.key, Instance: *j.holder.Spare, Status: aurora.ScheduleStatus_KILLED}
				d.emit(Event{Kind: EventSpareRemoved, Host: j.holder.Hosts[0], Task: spare})
			}
		}
	}
	d.notify(blockers)
	d.deliver(ctx)
	if len(d.jobs) > 0 {
		d.pause(ctx, time.Now())
	}
	return nil
}
