package roll_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

// activeUpdates counts leases too.
func (f *fleet) activeUpdates() []*aurora.JobUpdateSummary {
	query := &aurora.JobUpdateQuery{UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES}
	return f.ok(f.Server.Admin().GetJobUpdateSummaries(f.Ctx, query)).GetJobUpdateSummariesResult_.UpdateSummaries
}

// killAt is a run that is killed at the first event of a kind.
func (f *fleet) killAt(kind roll.EventKind, hosts ...string) {
	c, kill := f.NewProcess()
	ctx, cancel := context.WithCancel(f.Ctx)
	defer cancel()
	opts := f.opts
	opts.OnEvent = func(e roll.Event) {
		if e.Kind == kind {
			kill()
			cancel()
		}
	}
	_, err := roll.Run(ctx, c, hosts, opts)
	f.Fails(err, nil)
}

func TestHostInHand(t *testing.T) {
	scenario(t, "an operator's drain is refused, and its cancel too", func(f *fleet) {
		var drainErr, cancelErr error
		f.opts.Exec = func(ctx context.Context, host string) error {
			_, drainErr = drain.Run(ctx, f.NewClient(), []string{host}, drain.Options{})
			_, cancelErr = drain.Cancel(f.Ctx, f.NewClient(), []string{host}, drain.CancelOptions{})
			f.Equal("hosts in maintenance", len(f.marked()), 1)
			return f.reboot(ctx, host)
		}
		f.finish(hostA)
		f.Fails(drainErr, nil, "agent-01 is held by a roll", "pid")
		f.Fails(cancelErr, nil, "agent-01 is held by a roll")
		f.Equal("leases", len(f.activeUpdates()), 0)
	})
	for name, operate := range map[string]func(*fleet) error{
		"drain": func(f *fleet) error {
			_, err := drain.Run(f.Ctx, f.NewClient(), []string{hostA}, drain.Options{})
			return err
		},
		"cancel": func(f *fleet) error {
			_, err := drain.Cancel(f.Ctx, f.NewClient(), []string{hostA}, drain.CancelOptions{})
			return err
		},
	} {
		scenario(t, "also a "+name+" that looked for a lease just before the roll took the host", func(f *fleet) {
			f.Server.Inject(auroratest.Fault{Method: "maintenanceStatus", Delay: 15 * time.Second, Times: 1})
			refusal := make(chan error, 1)
			go func() { refusal <- operate(f) }()
			time.Sleep(time.Second)
			f.finish(hostA)
			f.Fails(<-refusal, nil, "agent-01 is held by a roll")
		})
	}
	scenario(t, "so is the second of two rolls", func(f *fleet) {
		f.start(service("web"), agents(4)...)
		f.Server.Inject(auroratest.Fault{Delay: 20 * time.Millisecond})
		var rolls sync.WaitGroup
		errs := make([]error, 2)
		for i, upgrade := range []time.Duration{20 * time.Second, 2 * time.Minute} {
			opts := roll.Options{StateFile: filepath.Join(f.TempDir(), "roll.json")}
			opts.Exec = func(_ context.Context, host string) error {
				return f.Server.RebootAgent(host, upgrade, rebootTime)
			}
			c := f.NewClient()
			rolls.Go(func() { _, errs[i] = roll.Run(f.Ctx, c, agents(2), opts) })
		}
		rolls.Wait()
		f.Equal("rolls that finished", slices.Contains(errs, nil), true)
		f.Fails(errors.Join(errs...), nil, "agent-01 is held by a roll")
		f.Equal("lost tasks", f.everTasks(isLost), []auroratest.Task{})
	})
	scenario(t, "a host that is left out gets no lease, which would refuse its drain", func(f *fleet) {
		f.ok(f.Server.Admin().StartMaintenance(f.Ctx, hostSet(hostA)))
		_, err := f.run(time.Hour, hostA)
		f.Fails(err, roll.ErrMarked)
		f.Equal("leases taken", f.Server.Count("startJobUpdate"), 0)
	})
	scenario(t, "a rerun carries the lease on", func(f *fleet) {
		f.killAt(roll.EventCommandSucceeded, hostA)
		f.Equal("leases after the kill", len(f.activeUpdates()), 1)
		f.Server.ResetCalls()
		f.opts.Settle = time.Second
		began := time.Now()
		f.finish(hostA)
		f.between("the rerun", time.Since(began), 0, 10*time.Second)
		f.Equal("new leases, and those left", []int{f.Server.Count("startJobUpdate"), len(f.activeUpdates())}, []int{0, 0})
	})
	scenario(t, "and releases one that it no longer needs", func(f *fleet) {
		f.killAt(roll.EventHostDone, hostA)
		f.Equal("leases after the kill", len(f.activeUpdates()), 1)
		f.finish(hostA)
		f.Equal("leases", len(f.activeUpdates()), 0)
	})
	scenario(t, "a host whose lease is lost is not returned to service", func(f *fleet) {
		f.opts.Exec = func(ctx context.Context, host string) error {
			f.ok(f.Server.Admin().AbortJobUpdate(ctx, f.activeUpdates()[0].Key, ""))
			return f.reboot(ctx, host)
		}
		_, err := f.run(time.Hour, hostA, hostB)
		f.Fails(err, nil, "agent-01", "lease has been lost")
		f.Equal("mode", f.mode(hostA), drained)
	})
	scenario(t, "nor if it is lost while the request is being resent", func(f *fleet) {
		remove := f.Server.Inject(auroratest.Fault{Method: "endMaintenance", Kind: auroratest.Transient})
		var other sync.WaitGroup
		other.Go(func() {
			for f.Server.Count("endMaintenance") == 0 {
				time.Sleep(time.Second)
			}
			f.ok(f.Server.Admin().AbortJobUpdate(f.Ctx, f.activeUpdates()[0].Key, ""))
			time.Sleep(5 * time.Second)
			remove()
		})
		_, err := f.run(time.Hour, hostA)
		other.Wait()
		f.Fails(err, nil, "agent-01", "lease has been lost")
		f.Equal("mode", f.mode(hostA), drained)
	})
	scenario(t, "a scheduler that refuses leases still rolls", func(f *fleet) {
		f.start(service("web"), hostA, hostB)
		c := f.NewClient(kiruna.WithBasicAuth("ops", "secret"))
		state, err := roll.Run(f.Ctx, c, agents(2), f.opts)
		f.OK(err)
		f.Equal("done", state.Names(roll.HostDone), agents(2))
		granted := func(call auroratest.Call) bool { return call.Code == aurora.ResponseCode_OK }
		asked := f.Server.Calls("startJobUpdate")
		f.Equal("leases were asked for, and one granted", []bool{len(asked) > 0, slices.ContainsFunc(asked, granted)}, []bool{true, false})
	}, auroratest.WithUsers(auroratest.User{Name: "ops", Password: "secret", Operator: true}))
}

// An operator drains a host that a roll has left in maintenance, and may still be repairing it at the rerun.
func TestHostTakenFromAStoppedRoll(t *testing.T) {
	for name, leave := range map[string]func(*fleet){
		"killed as it began":          func(f *fleet) { f.killAt(roll.EventGroupStarted, hostA) },
		"killed after the command":    func(f *fleet) { f.killAt(roll.EventCommandSucceeded, hostA) },
		"interrupted after it":        func(f *fleet) { _, _ = f.stopAt(roll.EventCommandSucceeded, hostA) },
		"stopped by a failed command": (*fleet).failCommand,
	} {
		scenario(t, name, func(f *fleet) {
			leave(f)
			rig.Must(drain.Run(f.Ctx, f.NewClient(), []string{hostA}, drain.Options{}))
			before := len(f.commands)
			for range 2 {
				_, err := f.run(time.Hour, hostA)
				f.Fails(err, roll.ErrMarked, hostA, "has been cleared")
			}
			_, err := roll.Plan(f.Ctx, f.Client, []string{hostA}, f.opts)
			f.Fails(err, roll.ErrMarked, hostA)
			f.Equal("mode", f.mode(hostA), drained)
			f.Equal("commands", len(f.commands), before)

			f.opts.IncludeMarked = true
			f.finish(hostA)
			f.Equal("leases", len(f.activeUpdates()), 0)
		})
		scenario(t, name+", and returned to service", func(f *fleet) {
			leave(f)
			rig.Must(drain.Cancel(f.Ctx, f.NewClient(), []string{hostA}, drain.CancelOptions{}))
			f.Equal("leases", len(f.activeUpdates()), 0)
			f.finish(hostA)
		})
	}
	scenario(t, "just as the rerun begins", func(f *fleet) {
		f.failCommand()
		key := f.activeUpdates()[0].Key
		f.Server.Inject(auroratest.Fault{Method: "pauseJobUpdate", Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() { f.ok(f.Server.Admin().AbortJobUpdate(f.Ctx, key, "")) })
		_, err := f.run(time.Hour, hostA)
		f.Fails(err, roll.ErrMarked, hostA)
	})
	scenario(t, "or as it takes the lease anew", func(f *fleet) {
		f.failCommand()
		rig.Must(drain.Cancel(f.Ctx, f.NewClient(), []string{hostA}, drain.CancelOptions{}))
		f.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Delay: 2 * time.Second, Times: 1})
		time.AfterFunc(time.Second, func() { f.ok(f.Server.Admin().DrainHosts(f.Ctx, hostSet(hostA))) })
		for range 2 {
			_, err := f.run(time.Hour, hostA)
			f.Fails(err, roll.ErrMarked, hostA)
		}
	})
	scenario(t, "not by a roll that leaves it out", func(f *fleet) {
		f.failCommand()
		other := roll.Options{StateFile: filepath.Join(f.TempDir(), "other.json"), Exec: f.reboot}
		_, err := roll.Run(f.Ctx, f.NewClient(), []string{hostA}, other)
		f.Fails(err, roll.ErrMarked, "left out")
		f.finish(hostA)
	})
	scenario(t, "nor by a drain that is refused another host", func(f *fleet) {
		f.failCommand()
		refusal := make(chan error)
		go func() {
			_, err := drain.Run(f.Ctx, f.NewClient(), []string{hostA, hostB}, drain.Options{})
			refusal <- err
		}()
		time.Sleep(50 * time.Second)
		other := roll.Options{StateFile: filepath.Join(f.TempDir(), "other.json")}
		other.Exec = func(context.Context, string) error { return nil }
		rig.Must(roll.Run(f.Ctx, f.NewClient(), []string{hostB}, other))
		f.Fails(<-refusal, nil, "agent-02 is held by a roll")
		f.finish(hostA)
	})
	scenario(t, "and given up", func(f *fleet) {
		f.failCommand()
		f.opts.Skip = []string{hostA}
		rig.Must(f.run(time.Hour, hostA))
		f.Equal("leases", len(f.activeUpdates()), 0)
	})
}

// failCommand is a run whose command fails on the first host.
func (f *fleet) failCommand() {
	f.opts.Exec = func(context.Context, string) error { return errReboot }
	_, err := f.run(time.Hour, hostA)
	f.Fails(err, roll.ErrCommandFailed)
	f.opts.Exec = f.reboot
}

// applyDuringSurge rolls the host of the sample service's first instance with a spare, and applies a job at an event.
func (f *fleet) applyDuringSurge(at drain.EventKind, job kiruna.Job) (applyErr error) {
	var applying sync.WaitGroup
	start := sync.OnceFunc(func() {
		applying.Go(func() {
			c := f.NewClient()
			var plan *apply.Plan
			connect := func(string) (*kiruna.Client, error) { return c, nil }
			if plan, applyErr = apply.NewPlan(f.Ctx, []kiruna.Job{job}, apply.Options{Connect: connect}); applyErr == nil {
				_, applyErr = plan.Run(f.Within(20 * time.Minute))
			}
		})
	})
	f.opts.Drain.Surge = []drain.Pattern{"shop/*/*"}
	f.opts.Drain.OnEvent = func(e drain.Event) {
		if e.Kind == at {
			start()
		}
	}
	f.finish(f.Active(rig.TillKey)[0].Host)
	applying.Wait()
	time.Sleep(10 * time.Minute)
	return applyErr
}

func TestSurgedRollBesideDeploys(t *testing.T) {
	fourHosts := auroratest.WithHosts(auroratest.Hosts(4)...)
	slowStart := auroratest.WithTimings(auroratest.Timings{Start: 8 * time.Second, Kill: 2 * time.Second})
	scenario(t, "an instance is added while the spare has the last free host", func(f *fleet) {
		job := rig.Till(2, "v1")
		job.Constraints = []kiruna.Constraint{{Name: "host", Limit: 1}}
		f.Deploy(job)
		job.Instances = 3
		f.OK(f.applyDuringSurge(drain.EventHostDrained, job))
		f.Equal("the job", f.State(rig.TillKey), "0:v1 1:v1 2:v1")
	}, fourHosts, slowStart)
	scenario(t, "a deploy that is rolled back does not restore the spare", func(f *fleet) {
		f.Deploy(rig.Till(2, "v1"))
		bad := rig.Till(2, "CRASH")
		bad.Update.BatchSize = 3
		f.Fails(f.applyDuringSurge(drain.EventSpareAdded, bad), nil)
		f.Equal("the job", f.State(rig.TillKey), "0:v1 1:v1")
	}, fourHosts, slowStart)
	scenario(t, "twelve spares leave the history alone", func(f *fleet) {
		for _, version := range []string{"v1", "v2"} {
			job := rig.Till(12, version)
			job.Update.BatchSize = 12
			f.Deploy(job)
		}
		f.opts.Drain.Surge = []drain.Pattern{"shop/*/*"}
		f.finish(agents(12)...)
		time.Sleep(40 * time.Minute)
		_, err := history.FindRevert(f.Ctx, f.Client, rig.TillKey, "")
		f.OK(err)
	}, twelveHosts)
}
