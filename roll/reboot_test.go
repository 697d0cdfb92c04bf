package roll_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

// realOffers has offers withheld, banned and handed back. With forEver, a ban never ends by itself.
var (
	realOffers = auroratest.WithOfferFilter(5 * time.Second)
	forEver    = auroratest.WithOfferHold(365 * 24 * time.Hour)
)

// shutdown is a command that returns at once, and takes its host down later.
func (f *fleet) shutdown(delay, downtime time.Duration) func(context.Context, string) error {
	return func(_ context.Context, host string) error {
		f.begin(host)
		return f.Server.RebootAgent(host, delay, downtime)
	}
}

// drainedFor returns how long the first host stayed drained once its command had begun.
func (f *fleet) drainedFor() time.Duration {
	return f.event(roll.EventHostReturned).Time.Sub(f.event(roll.EventCommandStarted).Time)
}

func (f *fleet) event(kind roll.EventKind) roll.Event {
	return f.events[slices.IndexFunc(f.events, func(e roll.Event) bool { return e.Kind == kind })]
}

// everTasks returns the tasks on record, ended ones included, that meet a condition.
func (f *fleet) everTasks(keep func(auroratest.Task) bool) []auroratest.Task {
	return slices.DeleteFunc(f.Server.Tasks(), func(t auroratest.Task) bool { return !keep(t) })
}

func isLost(t auroratest.Task) bool { return t.Status == aurora.ScheduleStatus_LOST }

func (f *fleet) between(what string, got, least, most time.Duration) {
	f.Helper()
	if got < least || got > most {
		f.Errorf("%s: %v, want from %v to %v", what, got, least, most)
	}
}

func TestSettle(t *testing.T) {
	scenario(t, "a command that returns before the host goes down", func(f *fleet) {
		f.start(service("web"), agents(6)...)
		f.opts.Exec = f.shutdown(time.Minute, rebootTime)
		f.finish(agents(4)...)
		time.Sleep(5 * time.Minute)
		f.Equal("lost tasks", f.everTasks(isLost), []auroratest.Task{})
		f.between("drained", f.drainedFor(), 90*time.Second, 95*time.Second)
	}, realOffers)
	scenario(t, "a host that has gone and come back goes on at once", func(f *fleet) {
		f.finish(hostA)
		f.between("drained", f.drainedFor(), rebootTime, rebootTime+time.Second)
	})
	scenario(t, "a host that is down when the time is up stays drained", func(f *fleet) {
		f.opts.Exec = f.shutdown(119*time.Second, 5*time.Minute)
		f.finish(hostA)
		f.between("drained", f.drainedFor(), 419*time.Second, 425*time.Second)
	})
	scenario(t, "an offer that is handed back is no reboot", func(f *fleet) {
		f.opts.Exec, f.opts.Settle = f.shutdown(time.Hour, 0), 25*time.Minute
		f.finish(hostA)
		f.between("drained", f.drainedFor(), f.opts.Settle, f.opts.Settle+10*time.Second)
		f.Equal("lines, one every ten minutes", len(f.said(roll.EventWaiting)), 3)
	}, realOffers)
	scenario(t, "nor is a time without any offer, or without a scheduler", func(f *fleet) {
		f.opts.Exec = func(context.Context, string) error {
			for _, host := range agents(6) {
				f.OK(f.Server.RebootAgent(host, time.Second, 20*time.Second))
			}
			time.AfterFunc(40*time.Second, func() { f.Server.Failover(30 * time.Second) })
			return nil
		}
		f.finish(hostA)
		f.between("drained", f.drainedFor(), 2*time.Minute, 125*time.Second)
	})
	scenario(t, "nor is the return of a host that was down before", func(f *fleet) {
		f.OK(f.Server.StopAgent(hostA))
		f.opts.Exec = func(_ context.Context, host string) error {
			time.Sleep(time.Minute)
			f.OK(f.Server.RestartAgent(host))
			return f.Server.RebootAgent(host, time.Minute, rebootTime)
		}
		f.finish(hostA)
		f.between("drained", f.drainedFor(), 150*time.Second, 155*time.Second)
	})
	scenario(t, "a rerun waits too", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.Exec = f.shutdown(time.Minute, rebootTime)
		_, err := f.stopAt(roll.EventCommandSucceeded, hostA)
		f.Fails(err, context.Canceled)
		f.finish(hostA)
		time.Sleep(5 * time.Minute)
		f.Equal("lost tasks", f.everTasks(isLost), []auroratest.Task{})
	})
	scenario(t, "but not for a host that it had returned to service, and that is full", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.setFile(`{"version": 1, "cluster": "local", "hosts": [{"host": "agent-01", "state": "succeeded"}]}`)
		f.finish(hostA)
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 0.5}))
}

// upAgainAfter returns how long after a host's return to service the job's newest task began to run.
func (f *fleet) upAgainAfter(job string) (after time.Duration) {
	returned := f.event(roll.EventHostReturned).Time
	f.locked(func() {
		for _, c := range f.changes {
			if c.Job.Name == job && c.Status == running {
				after = c.Time.Sub(returned)
			}
		}
	})
	return after
}

func TestBannedOffer(t *testing.T) {
	// The command returns some time after the agent, so the waiting task is refused the new offer.
	slowReboot := func(f *fleet) func(context.Context, string) error {
		return func(ctx context.Context, host string) error {
			defer time.Sleep(30 * time.Second)
			return f.reboot(ctx, host)
		}
	}
	dedicated := auroratest.Hosts(6)
	dedicated[0].Attributes["dedicated"] = "shop/db"
	docker := pinned("db", hostA)
	docker.Docker = &kiruna.Docker{Image: "shop/db:1"}
	for name, c := range map[string]struct {
		job     kiruna.Job
		homes   []string
		cluster auroratest.Option
	}{
		"a pinned job":              {pinned("db", hostA), agents(1), forEver},
		"one task to a host":        {onePerHost("db"), agents(6), forEver},
		"a dedicated host":          {service("db", kiruna.Constraint{Name: "dedicated", Values: []string{"shop/db"}}), agents(1), auroratest.WithHosts(dedicated...)},
		"a cluster of Docker alone": {docker, agents(1), auroratest.WithDockerOnly()},
		"a cluster's only host":     {service("db"), agents(1), auroratest.WithHosts(auroratest.Hosts(1)...)},
	} {
		scenario(t, name, func(f *fleet) {
			f.start(c.job, c.homes...)
			f.opts.Exec, f.opts.ReturnTimeout = slowReboot(f), 10*time.Minute
			f.finish(hostA)
			f.between("down after the host's return", f.upAgainAfter("db"), 0, 30*time.Second)
			f.Equal("one-off tasks, and those that are left", []int{len(f.everTasks(isOfferJob)), len(f.active(isOfferJob))}, []int{1, 0})
			f.Equal("tasks of the first instance", len(f.everTasks(func(t auroratest.Task) bool { return !isOfferJob(t) && t.Instance == 0 })), 2)
		}, realOffers, c.cluster)
	}
	scenario(t, "the request for the one-off job is lost", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.Exec = slowReboot(f)
		f.Server.Inject(auroratest.Fault{Method: "createJob", Kind: auroratest.DropBefore, Times: 1})
		f.finish(hostA)
		f.between("down after the host's return", f.upAgainAfter("db"), 0, 30*time.Second)
	}, realOffers, forEver)
	for _, otherErr := range []error{nil, errReboot} {
		scenario(t, fmt.Sprint("the group's other host is slow, or fails: ", otherErr), func(f *fleet) {
			f.start(pinned("db", hostA), hostA)
			f.opts.GroupBy = "rack"
			f.opts.Exec = func(ctx context.Context, host string) error {
				err := slowReboot(f)(ctx, host)
				if host == hostB && otherErr == nil {
					time.Sleep(15 * time.Minute)
				} else if host == hostB {
					return otherErr
				}
				return err
			}
			_, err := f.run(time.Hour, hostA, hostB)
			f.Equal("whether it failed", err != nil, otherErr != nil)
			time.Sleep(time.Minute)
			f.between("down after the host's return", f.upAgainAfter("db"), 0, 30*time.Second)
		}, realOffers, forEver)
	}
	scenario(t, "nothing is started if nothing waits, or if what waits cannot use the host", func(f *fleet) {
		f.start(service("web"), hostA, hostB)
		f.start(pinned("lost", "agent-99"), "")
		f.opts.Exec = slowReboot(f)
		f.finish(agents(3)...)
		f.Equal("one-off tasks", f.everTasks(isOfferJob), []auroratest.Task{})
	}, realOffers)
	scenario(t, "a job of two hosts is deployed while the first is drained", func(f *fleet) {
		job := service("pair", kiruna.Constraint{Name: "host", Values: []string{hostA, hostB}})
		job.Instances = 2
		f.opts.Exec = func(ctx context.Context, host string) error {
			err := f.reboot(ctx, host)
			if host == hostA {
				f.Deploy(job)
			}
			return err
		}
		f.finish(hostA, hostB)
		if moves := len(f.everTasks(func(t auroratest.Task) bool { return t.AncestorID != "" })); moves > 3 {
			f.Errorf("two instances took %d moves", moves)
		}
	}, realOffers, forEver)
	scenario(t, "a user who may not start the task is warned, once", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.Exec = slowReboot(f)
		f.opts.OnEvent = func(e roll.Event) { f.events = append(f.events, e) }
		for range 2 {
			_, err := roll.Run(f.Ctx, f.NewClient(kiruna.WithBasicAuth("ops", "secret")), []string{hostA}, f.opts)
			f.OK(err)
		}
		f.Equal("warnings", len(f.said(roll.EventWarning)), 1)
		f.Says(f.said(roll.EventWarning)[0], "agent-01", "may pass it over")
	}, realOffers, auroratest.WithUsers(auroratest.User{Name: "ops", Password: "secret", Operator: true}))
	scenario(t, "a rerun removes the task of a roll that was killed", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.Exec = slowReboot(f)
		f.Server.Inject(auroratest.Fault{Method: "createJob", Delay: time.Second, ReplyDelay: time.Minute, Times: 1})
		c, kill := f.NewProcess()
		ctx, cancel := context.WithCancel(f.Ctx)
		go func() {
			for f.Server.Count("createJob") == 0 && f.Ctx.Err() == nil {
				time.Sleep(100 * time.Millisecond)
			}
			_ = f.Server.StopAgent(hostA) // so that the task stays PENDING
			time.Sleep(2 * time.Second)
			kill()
			cancel()
		}()
		_, err := roll.Run(ctx, c, []string{hostA}, f.opts)
		f.Fails(err, nil)
		f.Equal("one-off tasks after the kill", len(f.active(isOfferJob)), 1)

		f.opts.Skip = []string{hostA}
		f.finish(hostA)
		f.Equal("one-off tasks", f.active(isOfferJob), []auroratest.Task{})
		f.Equal("its record", rig.Must(roll.ReadState(f.opts.StateFile)).Hosts[0].OfferJob, "")
	}, realOffers, forEver)
}
