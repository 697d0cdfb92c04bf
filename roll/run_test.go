package roll_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/roll"
)

func TestRun(t *testing.T) {
	scenario(t, "one host at a time, and a rerun does nothing", func(f *fleet) {
		f.start(service("web"), hostA, hostB)
		f.finish(hostA, hostB)
		var lines []string
		for _, e := range f.events {
			lines = append(lines, fmt.Sprintf("%d/%d %s", e.Finished, e.Total, e))
		}
		f.Equal("events", lines, []string{
			"0/2 Group 1 of 2: agent-01", "0/2 agent-01: running the command", "0/2 agent-01: the command succeeded",
			"0/2 agent-01: returned to service", "1/2 agent-01: back, and done",
			"1/2 Group 2 of 2: agent-02", "1/2 agent-02: running the command", "1/2 agent-02: the command succeeded",
			"1/2 agent-02: returned to service", "2/2 agent-02: back, and done",
			"2/2 watching the first tasks on rolled hosts for 1m0s, in case they crash",
		})
		f.Server.ResetCalls()
		f.finish(hostA, hostB)
		f.Equal("commands", f.commands, []string{hostA, hostB})
		f.Equal("writes of the rerun", f.writes(), 0)
	})
	for budget, turns := range map[int]time.Duration{1: 3, 3: 1} {
		scenario(t, fmt.Sprint("a rack takes turns as a budget of ", budget, " requires"), func(f *fleet) {
			f.start(onePerHost("logs"), agents(6)...)
			f.opts.GroupBy, f.opts.Drain.MaxParallel = "rack", budget
			began := time.Now()
			f.finish(agents(3)...)
			f.Equal("turns", (time.Since(began)-time.Minute)/(rebootTime+10*time.Second), turns)
		})
	}
	scenario(t, "only a deadline forces, and each group has its own", func(f *fleet) {
		f.start(pinned("db", hostA), hostA, hostA)
		f.start(pinned("cache", hostB), hostB, hostB)
		_, err := f.run(10*time.Minute, hostA, hostB)
		f.Fails(err, context.DeadlineExceeded, "2 tasks can run nowhere else")
		f.Equal("commands", f.commands, []string{})

		f.opts.Deadline = 2 * time.Minute
		began := time.Now()
		f.finish(hostA, hostB)
		f.Equal("deadlines that passed", int((time.Since(began)-time.Minute)/f.opts.Deadline), 2)
	})
	scenario(t, "hosts in someone else's maintenance", func(f *fleet) {
		f.ok(f.Server.Admin().DrainHosts(f.Ctx, hostSet(hostA)))
		f.opts.Exec = func(ctx context.Context, host string) error {
			if host == hostB {
				f.ok(f.Server.Admin().StartMaintenance(ctx, hostSet(hostC)))
			}
			return f.reboot(ctx, host)
		}
		_, err := f.run(time.Hour, agents(4)...)
		f.Fails(err, roll.ErrMarked, "agent-01, agent-03")
		f.Equal("commands", f.commands, []string{hostB, hostD})
		f.Equal("mode", f.mode(hostA), drained)

		f.opts.IncludeMarked, f.opts.Skip = true, []string{hostA}
		f.finish(agents(4)...)
		f.Equal("commands", f.commands, []string{hostB, hostD, hostC})
		f.Equal("the last word", f.events[len(f.events)-1].String(), "warning: agent-01: skipped, but in maintenance (DRAINED)")
	})
	scenario(t, "a drain that someone cancels", func(f *fleet) {
		f.start(oneOff("report"), hostA)
		time.AfterFunc(10*time.Second, func() { f.ok(f.Server.Admin().EndMaintenance(f.Ctx, hostSet(hostA))) })
		_, err := f.run(time.Hour, hostA, hostB)
		f.Fails(err, drain.ErrCancelled)
		f.Equal("commands", f.commands, []string{})
	})
	scenario(t, "a host whose drain was cancelled is no longer the roll's", func(f *fleet) {
		f.start(oneOff("report"), hostA)
		time.AfterFunc(time.Minute, func() { f.ok(f.Server.Admin().EndMaintenance(f.Ctx, hostSet(hostA))) })
		state, _ := f.run(time.Hour, hostA)
		f.Equal("states", states(state), []roll.HostState{roll.HostPending})

		f.ok(f.Server.Admin().DrainHosts(f.Ctx, hostSet(hostA))) // for a repair, say
		_, err := f.run(time.Hour, hostA)
		f.Fails(err, roll.ErrMarked)
		f.Equal("commands", f.commands, []string{})
	})
	scenario(t, "an unknown host", func(f *fleet) {
		_, err := f.run(time.Hour, hostA, "agent-99")
		f.Fails(err, kiruna.ErrNotFound, "agent-99")
		f.Equal("writes", f.writes(), 0)
		f.opts.Skip = []string{"agent-99"}
		f.finish(hostA, "agent-99")
	})
}

func TestDrainsOfARoll(t *testing.T) {
	scenario(t, "a full cluster has no task moved", func(f *fleet) {
		f.start(service("web"), hostA, hostB)
		_, err := f.run(3*time.Minute, hostA)
		f.Fails(err, context.DeadlineExceeded, "shop/prod/web", "offer")
		f.Equal("tasks", len(f.Server.Tasks()), 2)
	}, realOffers, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 0.5}, auroratest.Host{Name: hostB, CPU: 0.5}))
	scenario(t, "a pinned job runs while the tasks with an SLA leave", func(f *fleet) {
		web := service("web")
		web.Tier, web.SLA = "preferred", &kiruna.SLAPolicy{Count: new(2), Duration: 3 * time.Minute}
		f.OK(f.Client.SetQuota(f.Ctx, "shop", &aurora.ResourceAggregate{Resources: []*aurora.Resource{
			{NumCpus: new(8.0)}, {RamMb: new(int64(8192))}, {DiskMb: new(int64(8192))},
		}}))
		f.start(web, hostA, hostA, hostB)
		f.start(pinned("db", hostA), hostA)
		time.Sleep(5 * time.Minute)
		f.finish(hostA)
		stop := f.changes[slices.IndexFunc(f.changes, func(c auroratest.TaskChange) bool { return c.Job.Name == "db" && c.From == running })]
		f.between("down before the command", f.event(roll.EventCommandStarted).Time.Sub(stop.Time), 0, 30*time.Second)
	})
	scenario(t, "a wait for a paused deploy says so, now and then", func(f *fleet) {
		f.start(service("web"), hostB, hostA)
		next := service("web")
		next.Instances, next.RAM = 2, 128
		f.OK(f.Client.PauseJobUpdate(f.Ctx, f.StartUpdate(next), ""))
		var lines []string
		f.opts.Drain.OnEvent = func(e drain.Event) {
			if e.Lasted >= 30*time.Second {
				lines = append(lines, e.String())
			}
		}
		_, err := f.run(11*time.Minute, hostA)
		f.Fails(err, context.DeadlineExceeded)
		f.Equal("lines", len(lines), 2)
		f.Says(strings.ToLower(lines[1]), "shop/prod/web", "paused")
	})
}

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*roll.Options){
		"needs Exec":              func(o *roll.Options) { o.Exec = nil },
		"and StateFile":           func(o *roll.Options) { o.StateFile = "" },
		"negative":                func(o *roll.Options) { o.Deadline = -1 },
		"Settle -1ns":             func(o *roll.Options) { o.Settle = -1 },
		`"till" can match no job`: func(o *roll.Options) { o.IgnoreCrashes = []drain.Pattern{"till"} },
		"give it Deadline":        func(o *roll.Options) { o.Drain.Deadline = time.Now() },
		"cannot ignore":           func(o *roll.Options) { o.Drain.IgnoreSystem = true },
		"can match no job":        func(o *roll.Options) { o.Drain.Surge = []drain.Pattern{"web"} },
		"only one of succeed":     func(o *roll.Options) { o.Succeeded, o.Failed = []string{hostA}, []string{hostA} },
	} {
		scenario(t, want, func(f *fleet) {
			spoil(&f.opts)
			_, err := f.run(time.Hour, hostA)
			f.Fails(err, nil, want)
			f.Equal("requests", f.Server.Count(), 0)
		})
	}
}

func TestFailedCommand(t *testing.T) {
	// The first host fails while the second reboots, and the third is still draining, with a spare.
	scenario(t, "stops the roll, and leaves only that host drained", func(f *fleet) {
		f.start(service("till"), hostC)
		time.Sleep(time.Hour)
		f.opts.GroupBy, f.opts.Drain.Surge = "rack", []drain.Pattern{"*/*/till"}
		f.opts.Exec = func(ctx context.Context, host string) error {
			if host != hostA {
				return f.reboot(ctx, host)
			}
			time.Sleep(12 * time.Second)
			f.Equal("tasks with the spare", len(f.tasksOf("till")), 2)
			return errReboot
		}
		state, err := f.run(time.Hour, agents(4)...)
		f.Fails(err, roll.ErrCommandFailed, "on agent-01: no route to host")
		f.Fails(err, errReboot)
		f.Equal("states", states(state), []roll.HostState{roll.HostFailed, roll.HostReturned, roll.HostPending, roll.HostPending})
		f.Equal("modes", []aurora.MaintenanceMode{f.mode(hostA), f.mode(hostB), f.mode(hostC)}, []aurora.MaintenanceMode{drained, none, none})
		f.Equal("tasks", len(f.tasksOf("till")), 1)

		f.opts.Exec = f.reboot
		f.finish(agents(4)...)
		f.Equal("commands", f.commands, []string{hostB, hostA, hostC, hostD})
	})
	scenario(t, "a host that failed before is not released when another fails", func(f *fleet) {
		f.start(oneOff("report"), hostB)
		f.setFile(`{"version": 1, "cluster": "local", "hosts": [{"host": "agent-02", "state": "failed"}, {"host": "agent-01", "state": "failed"}]}`)
		f.opts.Exec = func(context.Context, string) error { return errReboot }
		_, err := f.run(time.Hour, hostA, hostB)
		f.Fails(err, roll.ErrCommandFailed)
		f.Equal("mode", f.mode(hostB), aurora.MaintenanceMode_SCHEDULED)
	})
}

func TestUnseenEnd(t *testing.T) {
	for name, word := range map[string]struct {
		opts     roll.Options
		commands []string
	}{
		"succeeded": {roll.Options{Succeeded: []string{hostA}}, []string{hostA, hostB}},
		"failed":    {roll.Options{Failed: []string{hostA}}, []string{hostA, hostA, hostB}},
		"skipped":   {roll.Options{Skip: []string{hostA}}, []string{hostA, hostB}},
	} {
		scenario(t, name, func(f *fleet) {
			_, err := f.run(rebootTime/2, hostA, hostB)
			f.wantUnknown(err, hostA)
			f.Fails(err, context.DeadlineExceeded)
			f.OK(f.Server.RestartAgent(hostA))

			f.Server.ResetCalls()
			_, err = f.run(time.Hour, hostA, hostB)
			f.wantUnknown(err, hostA)
			_, err = roll.Plan(f.Ctx, f.newClient(), []string{hostA, hostB}, f.opts)
			f.wantUnknown(err, hostA)
			f.Equal("writes", f.writes(), 0)

			f.opts.Succeeded, f.opts.Failed, f.opts.Skip = word.opts.Succeeded, word.opts.Failed, word.opts.Skip
			f.finish(hostA, hostB)
			f.Equal("commands", f.commands, word.commands)
		})
	}
	scenario(t, "by the command's own word", func(f *fleet) {
		f.opts.Exec = func(context.Context, string) error { return kiruna.ErrOutcomeUnknown }
		_, err := f.run(time.Hour, hostA, hostB)
		f.wantUnknown(err, hostA)
	})
}

func TestComingBack(t *testing.T) {
	for _, kind := range []roll.EventKind{roll.EventCommandSucceeded, roll.EventHostReturned, roll.EventWaiting} {
		scenario(t, "a rerun after "+string(kind)+" waits for the pinned job", func(f *fleet) {
			f.start(pinned("db", hostA), hostA)
			f.opts.Drain.MinHealthy = time.Minute
			_, err := f.stopAt(kind, hostA, hostB)
			f.Fails(err, context.Canceled)
			f.opts.Settle = time.Second
			_, err = f.run(40*time.Second, hostA, hostB)
			f.Fails(err, context.DeadlineExceeded, "agent-01: waiting for shop/prod/db to be healthy: instance 0")
			f.finish(hostA, hostB)
			f.Equal("commands", f.commands, []string{hostA, hostB})
		})
	}
	scenario(t, "a host that stays down, though the scheduler lists it", func(f *fleet) {
		f.opts.ReturnTimeout = time.Minute
		f.opts.Exec = func(_ context.Context, host string) error { return f.Server.StopAgent(host) }
		_, err := f.run(time.Hour, hostA, hostB)
		f.Fails(err, roll.ErrNotBack, "not back after 1m0s: agent-01: waiting for it to come back")
		f.Equal("mode", f.mode(hostA), drained)
		f.Equal("said", f.said(roll.EventWaiting), []string{"agent-01: waiting for it to come back, and make an offer"})

		f.OK(f.Server.RestartAgent(hostA))
		f.opts.Exec = f.reboot
		f.finish(hostA, hostB)
		f.Equal("commands of the rerun", f.commands, []string{hostB})
	})
	scenario(t, "a host that goes down again once it is in service", func(f *fleet) {
		f.opts.ReturnTimeout = time.Minute
		f.opts.OnEvent = func(e roll.Event) {
			if e.Kind == roll.EventHostReturned {
				f.OK(f.Server.StopAgent(hostA))
			}
		}
		_, err := f.run(time.Hour, hostA)
		f.Fails(err, roll.ErrNotBack, "agent-01: waiting for it to make an offer or start a task")
	})
	scenario(t, "a host that is full at once", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.OnEvent = func(e roll.Event) {
			if e.Kind == roll.EventHostReturned {
				time.Sleep(time.Second)
			}
		}
		f.finish(hostA)
		offers, err := f.newClient().Offers(f.Ctx)
		f.OK(err)
		f.Equal("offers", len(offers), 0)
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 0.5}))
	scenario(t, "offers that cannot be read", func(f *fleet) {
		f.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Path == "/offers" {
				return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody, Request: req}, nil
			}
			return next.RoundTrip(req)
		}
		p, err := roll.Plan(f.Ctx, f.newClient(), []string{hostA}, f.opts)
		f.OK(err)
		f.Says(fmt.Sprint(p.Warnings), "only a task on a host will show that it is back")
		_, err = f.run(5*time.Minute, hostA)
		f.Fails(err, context.DeadlineExceeded, "since offers cannot be read")
	})
	scenario(t, "a pinned job that crashes since the command is waited for", func(f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.ReturnTimeout, f.opts.IgnoreCrashes = 2*time.Minute, []drain.Pattern{"*/*/db"}
		f.opts.Exec = func(ctx context.Context, host string) error {
			f.locked(func() { f.crashing["db"] = true })
			return f.reboot(ctx, host)
		}
		_, err := f.run(time.Hour, hostA, hostB)
		f.Fails(err, roll.ErrNotBack, "shop/prod/db", "segmentation fault")
		f.Equal("commands", f.commands, []string{hostA})

		f.ok(f.Server.Admin().KillTasks(f.Ctx, new(f.tasksOf("db")[0].Job), nil, ""))
		f.finish(hostA, hostB) // a job that is gone is not waited for
	})
	scenario(t, "a pinned job that crashed before does not", func(f *fleet) {
		f.crashing["db"] = true
		f.start(pinned("db", hostA), hostA)
		f.opts.Deadline = time.Nanosecond          // so that it is stopped before the drain has seen it crash
		for f.tasksOf("db")[0].Status != running { // between crashes it is on no host
			time.Sleep(100 * time.Millisecond)
		}
		f.finish(hostA)
		f.Says(fmt.Sprint(f.said(roll.EventWarning)), "shop/prod/db/0 crashes as it did before the drain")
	})
	scenario(t, "a job with more instances than hosts", func(f *fleet) {
		f.start(onePerHost("logs"), append(agents(6), "")...)
		f.opts.Drain.MaxParallel = 2
		f.finish(agents(3)...)
	})
}

func TestLateDrainHosts(t *testing.T) {
	quick := func(context.Context, string) error { return nil }
	scenario(t, "it is given time to arrive", func(f *fleet) {
		f.Server.Inject(auroratest.Fault{Method: "drainHosts", Kind: auroratest.ApplyLate, Late: 9 * time.Second, Times: 1})
		f.opts.Exec, f.opts.Drain.MinHealthy = quick, time.Nanosecond
		f.finish(hostA)
		time.Sleep(time.Minute)
		f.Equal("mode", f.mode(hostA), none)
	})
	for kind, want := range map[roll.EventKind]string{
		roll.EventHostReturned: "agent-01: waiting for someone to return it to service: it is DRAINED again, by a late request or someone else's",
		roll.EventHostDone:     "warning: agent-01: done, but in maintenance (DRAINED)",
	} {
		scenario(t, "after "+string(kind), func(f *fleet) {
			f.Server.Inject(auroratest.Fault{Method: "drainHosts", Kind: auroratest.ApplyLate, Times: 1})
			f.opts.Settle = time.Second
			f.opts.Exec, f.opts.OnEvent = quick, func(e roll.Event) {
				if e.Kind == kind {
					f.Server.Release()
					time.Sleep(time.Second)
				}
			}
			state, _ := f.run(5*time.Minute, hostA, hostB)
			f.Equal("said", f.said(roll.EventWaiting, roll.EventWarning), []string{want})
			f.Equal("done", slices.Contains(state.Names(roll.HostDone), hostA), kind == roll.EventHostDone)
		})
	}
}
