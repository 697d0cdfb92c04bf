package roll_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/roll"
)

func TestRun(t *testing.T) {
	scenario(t, "one host at a time, and a rerun does nothing", func(t *testing.T, f *fleet) {
		f.start(service("web"), hostA, hostB)
		f.finish(hostA, hostB)
		var lines []string
		for _, e := range f.events {
			lines = append(lines, fmt.Sprintf("%d/%d %s", e.Finished, e.Total, e))
		}
		equal(t, "events", lines, []string{
			"0/2 Group 1 of 2: agent-01", "0/2 agent-01: running the command", "0/2 agent-01: the command succeeded",
			"0/2 agent-01: returned to service", "1/2 agent-01: back, and done",
			"1/2 Group 2 of 2: agent-02", "1/2 agent-02: running the command", "1/2 agent-02: the command succeeded",
			"1/2 agent-02: returned to service", "2/2 agent-02: back, and done",
		})
		f.ResetCalls()
		f.finish(hostA, hostB)
		equal(t, "commands", f.commands, []string{hostA, hostB})
		equal(t, "writes of the rerun", f.writes(), 0)
	})
	for budget, turns := range map[int]time.Duration{1: 3, 3: 1} {
		scenario(t, fmt.Sprint("a rack takes turns as a budget of ", budget, " requires"), func(t *testing.T, f *fleet) {
			f.start(onePerHost("logs"), agents(6)...)
			f.opts.GroupBy, f.opts.Drain.MaxParallel = "rack", budget
			began := time.Now()
			f.finish(agents(3)...)
			equal(t, "turns", time.Since(began)/(rebootTime+10*time.Second), turns)
		})
	}
	scenario(t, "only a deadline forces, and each group has its own", func(t *testing.T, f *fleet) {
		f.start(pinned("db", hostA), hostA, hostA)
		f.start(pinned("cache", hostB), hostB, hostB)
		_, err := f.run(10*time.Minute, hostA, hostB)
		wantError(t, err, context.DeadlineExceeded, "2 tasks can run nowhere else")
		equal(t, "commands", f.commands, nil)

		f.opts.Deadline = 2 * time.Minute
		began := time.Now()
		f.finish(hostA, hostB)
		equal(t, "deadlines that passed", time.Since(began)/f.opts.Deadline, 2)
	})
	scenario(t, "hosts in someone else's maintenance", func(t *testing.T, f *fleet) {
		f.ok(f.Admin().DrainHosts(t.Context(), hostSet(hostA)))
		f.opts.Exec = func(ctx context.Context, host string) error {
			if host == hostB {
				f.ok(f.Admin().StartMaintenance(ctx, hostSet(hostC)))
			}
			return f.reboot(ctx, host)
		}
		_, err := f.run(time.Hour, agents(4)...)
		wantError(t, err, roll.ErrMarked, "agent-01, agent-03")
		equal(t, "commands", f.commands, []string{hostB, hostD})
		equal(t, "mode", f.mode(hostA), drained)

		f.opts.IncludeMarked, f.opts.Skip = true, []string{hostA}
		f.finish(agents(4)...)
		equal(t, "commands", f.commands, []string{hostB, hostD, hostC})
		equal(t, "the last word", f.events[len(f.events)-1].String(), "warning: agent-01: skipped, but in maintenance (DRAINED)")
	})
	scenario(t, "a drain that someone cancels", func(t *testing.T, f *fleet) {
		f.start(oneOff("report"), hostA)
		time.AfterFunc(10*time.Second, func() { f.ok(f.Admin().EndMaintenance(t.Context(), hostSet(hostA))) })
		_, err := f.run(time.Hour, hostA, hostB)
		wantError(t, err, drain.ErrCancelled)
		equal(t, "commands", f.commands, nil)
	})
	scenario(t, "a host whose drain was cancelled is no longer the roll's", func(t *testing.T, f *fleet) {
		f.start(oneOff("report"), hostA)
		time.AfterFunc(time.Minute, func() { f.ok(f.Admin().EndMaintenance(t.Context(), hostSet(hostA))) })
		state, _ := f.run(time.Hour, hostA)
		equal(t, "states", states(state), []roll.HostState{roll.HostPending})

		f.ok(f.Admin().DrainHosts(t.Context(), hostSet(hostA))) // for a repair, say
		_, err := f.run(time.Hour, hostA)
		wantError(t, err, roll.ErrMarked)
		equal(t, "commands", f.commands, nil)
	})
	scenario(t, "an unknown host", func(t *testing.T, f *fleet) {
		_, err := f.run(time.Hour, hostA, "agent-99")
		wantError(t, err, kiruna.ErrNotFound, "agent-99")
		equal(t, "writes", f.writes(), 0)
		f.opts.Skip = []string{"agent-99"}
		f.finish(hostA, "agent-99")
	})
}

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*roll.Options){
		"needs Exec":          func(o *roll.Options) { o.Exec = nil },
		"and StateFile":       func(o *roll.Options) { o.StateFile = "" },
		"negative":            func(o *roll.Options) { o.Deadline = -1 },
		"give it Deadline":    func(o *roll.Options) { o.Drain.Deadline = time.Now() },
		"cannot ignore":       func(o *roll.Options) { o.Drain.IgnoreSystem = true },
		"can match no job":    func(o *roll.Options) { o.Drain.Surge = []drain.Pattern{"web"} },
		"only one of succeed": func(o *roll.Options) { o.Succeeded, o.Failed = []string{hostA}, []string{hostA} },
	} {
		scenario(t, want, func(t *testing.T, f *fleet) {
			spoil(&f.opts)
			_, err := f.run(time.Hour, hostA)
			wantError(t, err, nil, want)
			equal(t, "requests", f.Count(), 0)
		})
	}
}

func TestFailedCommand(t *testing.T) {
	// The first host fails while the second reboots, and the third is still draining, with a spare.
	scenario(t, "stops the roll, and leaves only that host drained", func(t *testing.T, f *fleet) {
		f.start(service("till"), hostC)
		time.Sleep(time.Hour)
		f.opts.GroupBy, f.opts.Drain.Surge = "rack", []drain.Pattern{"*/*/till"}
		f.opts.Exec = func(ctx context.Context, host string) error {
			if host != hostA {
				return f.reboot(ctx, host)
			}
			time.Sleep(6 * time.Second)
			equal(t, "tasks with the spare", len(f.tasksOf("till")), 2)
			return errReboot
		}
		state, err := f.run(time.Hour, agents(4)...)
		wantError(t, err, roll.ErrCommandFailed, "on agent-01: no route to host")
		wantError(t, err, errReboot)
		equal(t, "states", states(state), []roll.HostState{roll.HostFailed, roll.HostReturned, roll.HostPending, roll.HostPending})
		equal(t, "modes", []aurora.MaintenanceMode{f.mode(hostA), f.mode(hostB), f.mode(hostC)}, []aurora.MaintenanceMode{drained, none, none})
		equal(t, "tasks", len(f.tasksOf("till")), 1)

		f.opts.Exec = f.reboot
		f.finish(agents(4)...)
		equal(t, "commands", f.commands, []string{hostB, hostA, hostC, hostD})
	})
	scenario(t, "a host that failed before is not released when another fails", func(t *testing.T, f *fleet) {
		f.start(oneOff("report"), hostB)
		f.setFile(`{"version": 1, "cluster": "local", "hosts": [{"host": "agent-02", "state": "failed"}, {"host": "agent-01", "state": "failed"}]}`)
		f.opts.Exec = func(context.Context, string) error { return errReboot }
		_, err := f.run(time.Hour, hostA, hostB)
		wantError(t, err, roll.ErrCommandFailed)
		equal(t, "mode", f.mode(hostB), aurora.MaintenanceMode_SCHEDULED)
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
		scenario(t, name, func(t *testing.T, f *fleet) {
			_, err := f.run(rebootTime/2, hostA, hostB)
			wantUnknown(t, err, hostA)
			wantError(t, err, context.DeadlineExceeded)
			f.must(f.RestartAgent(hostA))

			f.ResetCalls()
			_, err = f.run(time.Hour, hostA, hostB)
			wantUnknown(t, err, hostA)
			_, err = roll.Plan(t.Context(), f.newClient(), []string{hostA, hostB}, f.opts)
			wantUnknown(t, err, hostA)
			equal(t, "writes", f.writes(), 0)

			f.opts.Succeeded, f.opts.Failed, f.opts.Skip = word.opts.Succeeded, word.opts.Failed, word.opts.Skip
			f.finish(hostA, hostB)
			equal(t, "commands", f.commands, word.commands)
		})
	}
	scenario(t, "by the command's own word", func(t *testing.T, f *fleet) {
		f.opts.Exec = func(context.Context, string) error { return kiruna.ErrOutcomeUnknown }
		_, err := f.run(time.Hour, hostA, hostB)
		wantUnknown(t, err, hostA)
	})
}

func TestComingBack(t *testing.T) {
	for _, kind := range []roll.EventKind{roll.EventCommandSucceeded, roll.EventHostReturned, roll.EventWaiting} {
		scenario(t, "a rerun after "+string(kind)+" waits for the pinned job", func(t *testing.T, f *fleet) {
			f.start(pinned("db", hostA), hostA)
			f.opts.Drain.MinHealthy = time.Minute
			_, err := f.stopAt(kind, hostA, hostB)
			wantError(t, err, context.Canceled)
			_, err = f.run(50*time.Second, hostA, hostB)
			wantError(t, err, context.DeadlineExceeded, "agent-01: waiting for shop/prod/db/0 to be healthy")
			f.finish(hostA, hostB)
			equal(t, "commands", f.commands, []string{hostA, hostB})
		})
	}
	scenario(t, "a host that stays down, though the scheduler lists it", func(t *testing.T, f *fleet) {
		f.opts.ReturnTimeout = time.Minute
		f.opts.Exec = func(_ context.Context, host string) error { return f.StopAgent(host) }
		_, err := f.run(time.Hour, hostA, hostB)
		wantError(t, err, roll.ErrNotBack, "not back after 1m0s: agent-01: waiting for it to make an offer")
		equal(t, "said", f.said(roll.EventWaiting), []string{"agent-01: waiting for it to make an offer or start a task"})

		f.must(f.RestartAgent(hostA))
		f.opts.Exec = f.reboot
		f.finish(hostA, hostB)
		equal(t, "commands of the rerun", f.commands, []string{hostB})
	})
	scenario(t, "a host that is full at once", func(t *testing.T, f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.OnEvent = func(e roll.Event) {
			if e.Kind == roll.EventHostReturned {
				time.Sleep(time.Second)
			}
		}
		f.finish(hostA)
		offers, err := f.newClient().Offers(t.Context())
		f.must(err)
		equal(t, "offers", len(offers), 0)
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 0.5}))
	scenario(t, "offers that cannot be read", func(t *testing.T, f *fleet) {
		f.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.URL.Path == "/offers" {
				return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody, Request: req}, nil
			}
			return next.RoundTrip(req)
		}
		p, err := roll.Plan(t.Context(), f.newClient(), []string{hostA}, f.opts)
		f.must(err)
		wantError(t, errors.New(fmt.Sprint(p.Warnings)), nil, "only a task on a host will show that it is back")
		_, err = f.run(5*time.Minute, hostA)
		wantError(t, err, context.DeadlineExceeded, "since offers cannot be read")
	})
	scenario(t, "a pinned job that crashes since the command stops the roll", func(t *testing.T, f *fleet) {
		f.start(pinned("db", hostA), hostA)
		f.opts.ReturnTimeout = 2 * time.Minute
		f.opts.Exec = func(ctx context.Context, host string) error {
			f.locked(func() { f.crashing["db"] = true })
			return f.reboot(ctx, host)
		}
		_, err := f.run(time.Hour, hostA, hostB)
		wantError(t, err, roll.ErrNotBack, "shop/prod/db/0", "segmentation fault")
		equal(t, "commands", f.commands, []string{hostA})

		f.ok(f.Admin().KillTasks(t.Context(), new(f.tasksOf("db")[0].Job), nil, ""))
		f.finish(hostA, hostB) // a job that is gone is not waited for
	})
	scenario(t, "a pinned job that crashed before does not", func(t *testing.T, f *fleet) {
		f.crashing["db"] = true
		f.start(pinned("db", hostA), hostA)
		f.opts.Deadline = time.Nanosecond          // so that it is stopped before the drain has seen it crash
		for f.tasksOf("db")[0].Status != running { // between crashes it is on no host
			time.Sleep(100 * time.Millisecond)
		}
		f.finish(hostA)
		wantError(t, errors.New(fmt.Sprint(f.said(roll.EventWarning))), nil, "shop/prod/db/0 crashes as it did before the drain")
	})
	scenario(t, "a job with more instances than hosts", func(t *testing.T, f *fleet) {
		f.start(onePerHost("logs"), append(agents(6), "")...)
		f.opts.Drain.MaxParallel = 2
		f.finish(agents(3)...)
	})
}

func TestLateDrainHosts(t *testing.T) {
	quick := func(context.Context, string) error { return nil }
	scenario(t, "it is given time to arrive", func(t *testing.T, f *fleet) {
		f.Inject(auroratest.Fault{Method: "drainHosts", Kind: auroratest.ApplyLate, Late: 9 * time.Second, Times: 1})
		f.opts.Exec = quick
		f.finish(hostA)
		time.Sleep(time.Minute)
		equal(t, "mode", f.mode(hostA), none)
	})
	for kind, want := range map[roll.EventKind]string{
		roll.EventHostReturned: "agent-01: waiting for someone to return it to service: it is DRAINED again, by a late request or someone else's",
		roll.EventHostDone:     "warning: agent-01: done, but in maintenance (DRAINED)",
	} {
		scenario(t, "after "+string(kind), func(t *testing.T, f *fleet) {
			f.Inject(auroratest.Fault{Method: "drainHosts", Kind: auroratest.ApplyLate, Times: 1})
			f.opts.Exec, f.opts.OnEvent = quick, func(e roll.Event) {
				if e.Kind == kind {
					f.Release()
					time.Sleep(time.Second)
				}
			}
			state, _ := f.run(5*time.Minute, hostA, hostB)
			equal(t, "said", f.said(roll.EventWaiting, roll.EventWarning), []string{want})
			equal(t, "done", slices.Contains(state.Names(roll.HostDone), hostA), kind == roll.EventHostDone)
		})
	}
}
