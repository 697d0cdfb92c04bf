package drain_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
	"github.com/kiruna-sdk/kiruna/scale"
)

// begin starts a drain as another process would, and returns at its first event of a kind. wait waits for it to succeed.
func (c *cluster) begin(kind drain.EventKind, opts drain.Options, host string) (wait func()) {
	reached := make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	opts.OnEvent = func(e drain.Event) {
		if e.Kind == kind {
			reach()
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		defer reach()
		c.runApart(opts, host)
	})
	<-reached
	return running.Wait
}

// awaitCall returns once a call of an RPC is on its way, and holds that up for half a second.
func (c *cluster) awaitCall(method string) {
	c.ResetCalls()
	c.Inject(auroratest.Fault{Method: method, Delay: 500 * time.Millisecond, Times: 1})
	for c.Count(method) == 0 && c.rig.Ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
}

func (c *cluster) apply(opts apply.Options, jobs ...kiruna.Job) error {
	client := c.newClient()
	opts.Connect = func(string) (*kiruna.Client, error) { return client, nil }
	plan, err := apply.NewPlan(c.rig.Ctx, jobs, opts)
	if err == nil {
		_, err = plan.Run(c.Within(time.Hour))
	}
	return err
}

// roll rolls hosts with surge.
func (c *cluster) roll(command func(context.Context, string) error, onEvent func(drain.Event), hosts ...string) error {
	opts := roll.Options{StateFile: filepath.Join(c.TempDir(), "state"), Exec: command, Drain: surgeAll()}
	opts.Drain.OnEvent = onEvent
	_, err := roll.Run(c.rig.Ctx, c.newClient(), hosts, opts)
	return err
}

func (c *cluster) wantFewest(job string, size, want int) {
	c.Helper()
	fewest, _ := c.runningRange(job, size)
	c.Equal("fewest RUNNING", fewest, want)
}

func TestTenDrainsKeepOneBudget(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	hosts := agents(1, 10)
	check := func(c *cluster) {
		c.wantMoves("web", 10, minHealthy)
		c.wantFewest("web", 10, 9)
		c.wantNoLease()
	}
	scenario(t, "with no lock", func(t *testing.T, c *cluster) {
		c.start(service("web"), hosts...)
		c.around = slowly
		var drains sync.WaitGroup
		for _, host := range hosts {
			drains.Go(func() { c.runApart(drain.Options{}, host) })
		}
		drains.Wait()
		check(c)
	})
	scenario(t, "when one is killed while it holds the lease", func(t *testing.T, c *cluster) {
		c.start(service("web"), hosts...)
		var drains sync.WaitGroup
		kills := map[string]func(){}
		for _, host := range hosts {
			client, kill := c.rig.NewProcess()
			kills[host] = kill
			drains.Go(func() {
				if _, err := drain.Run(c.rig.Ctx, client, []string{host}, drain.Options{}); err != nil {
					c.runApart(drain.Options{}, host)
				}
			})
		}
		time.Sleep(lease.Bound + 2*time.Second)
		holder := rig.Must(lease.Of(c.client).Read(t.Context(), key("web")))
		kills[holder.Hosts[0]]()
		killed := time.Now()
		drains.Wait()
		check(c)
		if waited := c.moves("web")[0].Sub(killed); waited < time.Minute || waited > 2*time.Minute {
			t.Errorf("the dead lease held the job for %v", waited)
		}
	})
	scenario(t, "with pinned jobs that each must stop together", func(t *testing.T, c *cluster) {
		c.start(onePerHost("web"), agents(1, 12)...)
		c.start(onePerHost("api"), agents(1, 12)...)
		opts := drain.Options{StopPinned: true, PostDrain: func(ctx context.Context, host string) error {
			_, err := c.client.EndMaintenance(ctx, host)
			return err
		}}
		var drains sync.WaitGroup
		for _, host := range hosts {
			drains.Go(func() { c.runApart(opts, host) })
		}
		drains.Wait()
		c.wantMoves("web", 10, minHealthy)
		c.wantFewest("web", 12, 11)
		c.wantFewest("api", 12, 11)
		c.wantNoLease()
	})
}

func TestWhenAPlainMoveTakesTheLease(t *testing.T) {
	scenario(t, "never if it is alone, once it has waited for late requests", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostB)
		c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostC)))
		began := time.Now()
		c.drain(drain.Options{}, hostA)
		c.Equal("leases", c.Count("startJobUpdate"), 0)
		c.Equal("the wait", c.moves("web")[0].Sub(began), lease.Bound)
	})
	scenario(t, "if its reads are slow", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		c.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Delay: 3 * time.Second})
		c.drain(drain.Options{}, hostA)
		c.Equal("leases", c.Count("startJobUpdate"), 2)
		c.wantNoLease()
	})
	scenario(t, "and it stands back from another's, which it names", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		l := rig.Must(lease.Of(c.newClient()).Take(t.Context(), key("web"), lease.Purpose{Operation: "restart"}, nil))
		released := time.Now().Add(3 * time.Minute)
		time.AfterFunc(3*time.Minute, func() { l.Release(t.Context()) })
		c.drain(drain.Options{}, hostA)
		c.Says(fmt.Sprint(c.events), "shop/prod/web: waiting for a restart by ")
		c.Equal("moved before the release", c.moves("web")[0].Before(released), false)
	})
}

func TestBesideOtherOperations(t *testing.T) {
	scenario(t, "a deploy waits for a move", func(t *testing.T, c *cluster) {
		c.start(rig.Till(2, "v1"), hostB, hostA)
		wait := c.begin(drain.EventTaskMarked, drain.Options{}, hostA)
		c.OK(c.apply(apply.Options{}, rig.Till(2, "v2")))
		wait()
		c.wantFewest("till", 2, 1)
	})
	scenario(t, "an apply with nothing to do leaves the spare", func(t *testing.T, c *cluster) {
		c.start(rig.Till(1, "v1"), hostA)
		wait := c.begin(drain.EventTaskMarked, surgeAll(), hostA)
		c.OK(c.apply(apply.Options{}, rig.Till(1, "v1")))
		wait()
		c.wantFewest("till", 1, 1)
	})
	scenario(t, "a job that is pruned as its spare is asked for stays gone", func(t *testing.T, c *cluster) {
		c.start(rig.Till(1, "v1"), hostA)
		wait := c.begin(drain.EventHostMarked, surgeAll(), hostA)
		c.awaitCall("addInstances")
		other := oneOff("other")
		other.Cron, other.Instances = "0 0 1 6 *", 1
		c.OK(c.apply(apply.Options{Prune: []apply.Scope{{Role: "shop", Environment: "prod"}}}, other))
		wait()
		time.Sleep(time.Hour)
		c.wantInstances("till")
	})
	scenario(t, "a restart beside a surge", func(t *testing.T, c *cluster) {
		c.start(rig.Till(2, "v1"), hostA, hostB)
		wait := c.begin(drain.EventTaskMarked, surgeAll(), hostA)
		progress, err := c.client.Restart(c.rig.Ctx, rig.TillKey, kiruna.RestartOptions{})
		wait()
		c.OK(err)
		c.Equal("restarted", progress.Restarted, []int32{0, 1})
	})
	scenario(t, "a drain of the host of a task that a restart is watching", func(t *testing.T, c *cluster) {
		c.start(rig.Till(3, "v1"), hostC, hostC, hostC)
		c.setLanding("till", hostA)
		done := make(chan error)
		go func() {
			_, err := c.newClient().Restart(c.rig.Ctx, rig.TillKey, kiruna.RestartOptions{})
			done <- err
		}()
		for c.rig.Task(rig.TillKey, 0).Host != hostA {
			time.Sleep(time.Second)
		}
		c.setLanding("till", "")
		c.drain(drain.Options{}, hostA)
		c.OK(<-done)
		c.wantFewest("till", 3, 2)
	})
	scenario(t, "a scale as the spare is removed is skipped, or holds", func(t *testing.T, c *cluster) {
		c.start(rig.Till(2, "v1"), hostA, hostB)
		wait := c.begin(drain.EventSpareAdded, surgeAll(), hostA)
		c.awaitCall("killTasks")
		target := scale.NewTarget(c.client)
		defer target.Close()
		err := target.Scale(c.rig.Ctx, rig.TillKey, scale.Action{Count: 4})
		wait()
		if errors.Is(err, scale.ErrSkipped) {
			err = target.Scale(c.rig.Ctx, rig.TillKey, scale.Action{Count: 4})
		}
		c.OK(err)
		c.wantInstances("till", 0, 1, 2, 3)
	})
	scenario(t, "a deploy that keeps the count does not count a killed drain's spare", func(t *testing.T, c *cluster) {
		c.start(rig.Till(1, "v1"), hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		keepCount := func(apply.Key) canary.Options {
			return canary.Options{DeployOptions: kiruna.DeployOptions{KeepCount: true}}
		}
		c.OK(c.apply(apply.Options{Deploy: keepCount}, rig.Till(1, "v2")))
		c.drain(surgeAll(), hostA)
		c.Equal("the job", c.rig.State(rig.TillKey), "0:v2")
	})
	scenario(t, "a deploy that is rolled back does not bring a spare back", func(t *testing.T, c *cluster) {
		c.start(rig.Till(2, "v1"), hostA, hostB)
		wait := c.begin(drain.EventSpareAdded, surgeAll(), hostA)
		next := rig.Till(2, "v2")
		next.Update.AutoPause = true
		_, err := c.client.Deploy(c.rig.Ctx, next, kiruna.DeployOptions{
			Gate: func(context.Context, kiruna.Progress) (kiruna.Decision, error) { return kiruna.Rollback, nil },
		})
		wait()
		c.Fails(err, nil, "ROLLED_BACK")
		c.Equal("the job", c.rig.State(rig.TillKey), "0:v1 1:v1")
	})
	scenario(t, "a holder whose replacement crashes lets go, so that a deploy can cure the job", func(t *testing.T, c *cluster) {
		c.start(rig.Till(1, "v1"), hostA)
		c.before("forceTaskState", func() { c.setOutcome("till", crashes) })
		wait := c.begin(drain.EventTaskMarked, surgeAll(), hostA)
		_, err := c.newClient(kiruna.WithAttemptHook(func(_ context.Context, a kiruna.Attempt) {
			if a.Method == "startJobUpdate" {
				c.setOutcome("till", auroratest.Outcome{})
			}
		})).Deploy(c.Within(3*time.Minute), rig.Till(1, "v2"), kiruna.DeployOptions{})
		c.OK(err)
		wait()
		c.Equal("the job", c.rig.State(rig.TillKey), "0:v2")
		c.wantFewest("till", 1, 1)
	})
}

func TestBesideARoll(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	scenario(t, "a drain of a host that it has in hand is refused", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostB)
		var drainErr, detachErr error
		c.OK(c.roll(func(ctx context.Context, host string) error {
			_, drainErr = c.run(time.Hour, drain.Options{}, host)
			_, detachErr = drain.Detach(c.rig.Ctx, c.client, []string{host}, drain.Options{})
			return nil
		}, nil, hostA))
		c.Fails(drainErr, nil, "agent-01 is held by a roll by ")
		c.Fails(detachErr, nil, "agent-01 is held by a roll by ")
	})
	scenario(t, "an apply wants the last free host, which the spare has", func(t *testing.T, c *cluster) {
		job := rig.Till(2, "v1")
		job.Constraints = onePerHost("").Constraints
		c.start(job, hostA, hostB)
		job.Instances = 3
		applied := make(chan error, 1)
		c.OK(c.roll(noHook, func(e drain.Event) {
			if e.Kind == drain.EventHostDrained {
				go func() { applied <- c.apply(apply.Options{}, job) }()
			}
		}, hostA))
		c.OK(<-applied)
		c.Equal("the job", c.rig.State(rig.TillKey), "0:v1 1:v1 2:v1")
	}, auroratest.WithHosts(auroratest.Hosts(4)...))
	scenario(t, "twelve spares leave the job's history alone", func(t *testing.T, c *cluster) {
		c.start(rig.Till(12, "v1"), agents(1, 12)...)
		c.rig.Deploy(rig.Till(12, "v2"))
		for _, host := range agents(1, 12) {
			c.drain(surgeAll(), host)
			c.cancel(host)
		}
		time.Sleep(40 * time.Minute)
		_, err := history.FindRevert(t.Context(), c.client, rig.TillKey, "")
		c.OK(err)
	})
}
