package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
)

// RemoveSpares removes the spares and the dead leases that drains of these hosts have left (see [Options.Surge]), and
// returns when they have gone. [Cancel] does that too, but cannot say why it waits: a minute to be sure that the drain
// has stopped, and then for the job's own instances to be healthy. Of the options, only OnEvent applies.
//
// It leaves the hosts as they are, so a drain of them that is still running adds its spares again.
func RemoveSpares(ctx context.Context, c *kiruna.Client, hosts []string, opts Options) error {
	d, err := newDrainer(ctx, c, hosts, Options{OnEvent: opts.OnEvent})
	if err != nil {
		return err
	}
	jobs, err := d.leases.JobsOfHosts(ctx, hosts)
	left := map[aurora.JobKey]*lease.Holder{}
	for err == nil && len(jobs) > 0 {
		jobs, err = d.clearJobs(ctx, jobs, left)
		d.deliver(ctx)
		if err == nil && len(jobs) > 0 {
			err = d.pause(ctx, time.Now())
		}
	}
	if err != nil {
		for _, b := range d.blockers {
			err = fmt.Errorf("%w; %s", err, b)
		}
		return fmt.Errorf("spares may be left: %w", err)
	}
	err = d.checkHosts(ctx) // which clears the lease of a dead roll
	if _, live := errors.AsType[*lease.HeldError](err); live {
		return nil
	}
	return err
}

// clearJobs takes the next step for each of the jobs, and returns those that still have a holder that names one of the
// hosts. It keeps the holders in left.
func (d *drainer) clearJobs(ctx context.Context, jobs []aurora.JobKey, left map[aurora.JobKey]*lease.Holder) ([]aurora.JobKey, error) {
	var (
		remaining []aurora.JobKey
		blockers  []Blocker
	)
	for _, key := range jobs {
		h, err := d.leases.Clear(ctx, key)
		switch was := left[key]; {
		case fatal(err) || ctx.Err() != nil:
			return nil, errors.Join(err, ctx.Err())
		case err != nil:
			blockers = append(blockers, Blocker{Job: key, Reason: ReasonRequest, Detail: err.Error()})
		case h != nil && slices.ContainsFunc(h.Hosts, d.draining):
			left[key] = h
			blockers = append(blockers, Blocker{Host: h.Hosts[0], Job: key, Reason: ReasonSpare, Detail: "waiting for " + h.String()})
		case was != nil && was.Spare != nil:
			spare := Task{Job: key, Instance: *was.Spare, Status: aurora.ScheduleStatus_KILLED}
			d.emit(Event{Kind: EventSpareRemoved, Host: was.Hosts[0], Task: spare})
			continue
		default:
			continue
		}
		remaining = append(remaining, key)
	}
	d.notify(blockers)
	return remaining, nil
}
