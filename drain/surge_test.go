package drain_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

func surgeAll() drain.Options { return drain.Options{Surge: []drain.Pattern{"*/*/*"}} }

// runningRange returns the fewest and the most tasks that a job has had RUNNING since it first had size of them.
func (c *cluster) runningRange(job string, size int) (fewest, most int) {
	n, started := 0, false
	fewest = size
	c.locked(func() {
		for _, change := range c.changes {
			switch {
			case change.Job.Name != job || change.Deleted:
			case change.Status == running:
				n++
			case change.From == running:
				n--
			}
			if started = started || n == size; started {
				fewest, most = min(fewest, n), max(most, n)
			}
		}
	})
	return fewest, most
}

func (c *cluster) wantInstances(job string, want ...int32) {
	c.Helper()
	var got []int32
	for _, t := range c.tasksOf(job) {
		got = append(got, t.Instance)
	}
	slices.Sort(got)
	c.Equal("instances of "+job, got, want)
}

func (c *cluster) wantNoLease() {
	c.Helper()
	holders, err := lease.Of(c.client).List(c.Context(), "")
	c.OK(err)
	c.Equal("leases", len(holders), 0)
}

// runUntil kills a drain as it sends an event of a kind.
func (c *cluster) runUntil(kind drain.EventKind, opts drain.Options, hosts ...string) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), time.Hour)
	defer cancel()
	opts.OnEvent = func(e drain.Event) {
		if e.Kind == kind {
			cancel()
		}
	}
	_, err := drain.Run(ctx, c.client, hosts, opts)
	c.Fails(err, context.Canceled)
}

func (c *cluster) cancel(hosts ...string) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), time.Hour)
	defer cancel()
	_, err := drain.Cancel(ctx, c.newClient(), hosts, drain.CancelOptions{})
	c.OK(err)
}

func (c *cluster) deploy(job kiruna.Job, instances int) {
	c.Helper()
	job.Instances = instances
	_, err := c.client.Deploy(c.Context(), job, kiruna.DeployOptions{})
	c.OK(err)
}

func TestSurge(t *testing.T) {
	scenario(t, "a single instance is never down", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.start(service("other"), hostA)
		before := c.tasksOf("web")[0].Config
		c.drain(drain.Options{Surge: []drain.Pattern{"shop/*/web"}}, hostA)

		fewest, most := c.runningRange("web", 1)
		c.Equal("fewest and most RUNNING", []int{fewest, most}, []int{1, 2})
		c.wantInstances("web", 0)
		starts, kill := c.changesTo(running, "web"), c.changesTo(aurora.ScheduleStatus_KILLING, "web")[0]
		if c.moves("web")[0].Sub(starts[1]) < minHealthy || kill.Sub(starts[2]) < minHealthy {
			t.Errorf("tasks started at %v; moved at %v, and the spare killed at %v", starts, c.moves("web"), kill)
		}
		for _, task := range c.Tasks() {
			if task.Job.Name == "web" && !task.Config.Equals(before) {
				t.Errorf("%s has another configuration", task.ID)
			}
		}
		var lines []string
		for _, e := range c.events {
			if e.Task.Job != key("other") && slices.Contains([]drain.EventKind{drain.EventSpareAdded, drain.EventTaskMarked, drain.EventSpareRemoved, drain.EventHostSafe}, e.Kind) {
				lines = append(lines, e.String())
			}
		}
		c.Equal("events", lines, []string{"agent-01: shop/prod/web/1 added as a spare", "agent-01: shop/prod/web/0 marked for migration",
			"agent-01: shop/prod/web/1, the spare, removed", "agent-01: safe to reboot"})

		updates, err := c.client.GetJobUpdateSummaries(t.Context(), aurora.JobUpdateQuery{})
		c.OK(err)
		c.Equal("updates in the history", len(updates), 0)
		c.wantNoLease()
	})
	scenario(t, "the wait for a spare is explained, and the host is safe as soon as that has ended", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.drain(surgeAll(), hostA)
		c.Equal("blocked", len(c.blocked(drain.ReasonSpare)), 1)
		if late := c.eventsOf(drain.EventHostSafe)[0].Time.Sub(c.changesTo(aurora.ScheduleStatus_KILLED, "web")[1]); late > 2*time.Second {
			t.Errorf("safe %v after the spare had ended", late)
		}
	})
	scenario(t, "the spare of a job that gorealis deployed has the same owner", func(t *testing.T, c *cluster) {
		job := service("web")
		job.Instances = 1
		request, err := job.UpdateRequest()
		c.OK(err)
		request.TaskConfig.Owner = &aurora.Identity{User: rpc.Absent}
		c.setLanding("web", hostA)
		_, err = c.client.StartJobUpdate(t.Context(), request, "")
		c.OK(err)
		time.Sleep(5 * time.Minute)
		c.setLanding("web", "")
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		summary, err := c.client.GetConfigSummary(t.Context(), key("web"))
		c.OK(err)
		c.Equal("configurations", len(summary.Groups), 1)
	})
	for _, budget := range []int{1, 2} {
		scenario(t, "a job keeps its size, with one spare at a time", func(t *testing.T, c *cluster) {
			c.start(service("web"), hostA, hostB, hostC, hostA, hostB)
			opts := surgeAll()
			opts.MaxParallel = budget
			c.drain(opts, hostA, hostB, hostC)
			fewest, most := c.runningRange("web", 5)
			c.Equal("fewest and most RUNNING, and spares", []int{fewest, most, c.Count("addInstances")}, []int{5, 6, 3})
			c.wantInstances("web", 0, 1, 2, 3, 4)
		})
	}
	scenario(t, "with offers withheld, nothing comes back", func(t *testing.T, c *cluster) {
		jobs := []string{"a", "b", "c", "d", "e", "f"}
		for _, name := range jobs {
			c.start(service(name), hostA)
		}
		c.drain(surgeAll(), hostA)
		for _, name := range jobs {
			c.wantMoves(name, 1, 0)
			c.wantInstances(name, 0)
		}
	}, auroratest.WithHosts(auroratest.Hosts(3)...), auroratest.WithOfferFilter(5*time.Second))
	scenario(t, "a spare that lands on the host moves first", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.locked(func() { c.homes["web"] = []string{hostA, hostA} })
		c.drain(surgeAll(), hostA)
		fewest, _ := c.runningRange("web", 1)
		c.Equal("fewest RUNNING", fewest, 1)
		c.wantMoves("web", 2, minHealthy)
		c.wantInstances("web", 0)
	})
	scenario(t, "a job that keeps crashing gets no spare, and does not hold the drain", func(t *testing.T, c *cluster) {
		c.setOutcome("web", auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 5 * time.Second})
		c.place(service("web"), hostA)
		time.Sleep(2 * time.Second)
		c.drain(surgeAll(), hostA)
		c.Equal("spares", c.Count("addInstances"), 0)
	})
	scenario(t, "one-off jobs are left to finish, and updates to end", func(t *testing.T, c *cluster) {
		c.start(oneOff("report"), hostA)
		job := service("web")
		c.start(job, hostA)
		job.Instances, job.RAM, job.Update.Pulse = 1, 128, time.Minute
		request, err := job.UpdateRequest()
		c.OK(err)
		c.ok(c.Admin().StartJobUpdate(t.Context(), request, ""))
		_, err = c.run(time.Minute, surgeAll(), hostA)
		c.Fails(err, nil, "left to finish", "while it is being updated")
		c.Equal("updates and aborts", c.Count("startJobUpdate", "abortJobUpdate"), 0)
	})
	scenario(t, "the preview says which jobs surge", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.start(pinned("db", hostA), hostA)
		c.start(oneOff("report"), hostA)
		p, err := drain.Plan(t.Context(), c.client, []string{hostA}, surgeAll())
		c.OK(err)
		c.Equal("surge", p.Surge, []aurora.JobKey{key("web")})
		c.Equal("warnings", p.Warnings, []drain.Warning{
			{Kind: drain.WarningCannotMove, Job: key("db"), Detail: "its constraints leave no room for both a spare and a replacement"},
		})
		c.Equal("writes", c.writes()+c.Count("addInstances", "startJobUpdate"), 0)
	})
}

func TestNoSpare(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	scenario(t, "no host has room: nothing moves or blocks deploys, until the deadline forces", func(t *testing.T, c *cluster) {
		job := service("web")
		job.CPU = 8
		c.start(job, hostB, hostA)
		opts := surgeAll()
		_, err := c.run(5*time.Minute, opts, hostA)
		c.Fails(err, nil, "no host in service has an offer that suits it")
		c.wantMoves("web", 0, 0)
		c.wantNoLease()

		opts.Deadline = time.Now().Add(time.Minute)
		result, _ := c.run(5*time.Minute, opts, hostA)
		c.Equal("forced", result.Hosts[0].Forced, 1)
		c.wantInstances("web", 0, 1)
		c.Equal("spares", c.Count("addInstances"), 0)
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 10}, auroratest.Host{Name: hostB, CPU: 10}))
	scenario(t, "one that is not placed is given up, with the lease", func(t *testing.T, c *cluster) {
		job := service("web")
		job.CPU = 8
		c.start(job, hostB, hostA)
		c.answerPage("/offers", http.StatusNotFound, 0)
		_, err := c.run(2*time.Minute, surgeAll(), hostA)
		c.Says(fmt.Sprint(c.events), "waiting for a healthy spare: instance 2 is PENDING (pending: Insufficient: CPU")
		c.Fails(err, context.DeadlineExceeded, "cannot have a spare", "the last one did not start")
		c.wantInstances("web", 0, 1)
		c.wantNoLease()
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 10}, auroratest.Host{Name: hostB, CPU: 10}))
	scenario(t, "the scheduler refuses leases: all but surge works", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.start(service("api"), hostA, hostB)
		c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostB)))
		c.refuseLeases()
		result, err := c.run(2*time.Minute, drain.Options{Surge: []drain.Pattern{"*/*/web"}}, hostA)
		c.Fails(err, context.DeadlineExceeded, "shop/prod/web: cannot have a spare", "refuses a lease")
		c.Equal("remaining", names(result.Hosts[0].Remaining), []string{"web/0"})
		c.Equal("spares", c.Count("addInstances"), 0)
	})
	scenario(t, "no quota, until it is raised", func(t *testing.T, c *cluster) {
		setQuota := func(cpus float64) {
			resources := []*aurora.Resource{{NumCpus: &cpus}, {RamMb: new(int64(1e5))}, {DiskMb: new(int64(1e5))}}
			c.ok(c.Admin().SetQuota(t.Context(), "shop", &aurora.ResourceAggregate{Resources: resources}))
		}
		setQuota(0.25)
		job := service("web")
		job.Production = true
		c.start(job, hostA)
		raised := time.Now().Add(2 * time.Minute)
		time.AfterFunc(2*time.Minute, func() { setQuota(1) })
		c.drain(surgeAll(), hostA)
		if said := c.blocked(drain.ReasonNoSpare); len(said) == 0 || !strings.Contains(said[0].String(), "quota") || c.moves("web")[0].Before(raised) {
			t.Errorf("said %v, and moved at %v", said, c.moves("web"))
		}
		if n := c.Count("addInstances"); n > 6 {
			t.Errorf("asked %d times in two minutes", n)
		}
	})
	scenario(t, "pinned and one-per-host jobs stay, even with StopPinned", func(t *testing.T, c *cluster) {
		c.start(pinned("db", hostA), hostA)
		c.start(onePerHost("each"), hostA, hostB, hostC)
		c.start(onePerHost("most"), hostA, hostB) // a spare would take the replacement's only host
		opts := surgeAll()
		opts.StopPinned = true
		result, _ := c.run(5*time.Minute, opts, hostA)
		c.Equal("blocked, remaining, spares", []int{len(c.blocked(drain.ReasonNoSpare)), len(result.Hosts[0].Remaining), c.Count("addInstances")}, []int{3, 3, 0})
	}, auroratest.WithHosts(auroratest.Hosts(3)...))
	scenario(t, "no room until another host returns", func(t *testing.T, c *cluster) {
		c.start(onePerHost("web"), hostA)
		c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostB)))
		time.AfterFunc(3*time.Minute, func() { c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostB))) })
		c.drain(surgeAll(), hostA)
		c.Equal("blocked", len(c.blocked(drain.ReasonNoSpare)), 1)
	}, auroratest.WithHosts(auroratest.Hosts(3)...))
}

func TestSpareIsFoundAgain(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	for _, kind := range []drain.EventKind{drain.EventSpareAdded, drain.EventTaskMarked, drain.EventHostDrained} {
		for name, finish := range map[string]func(*cluster){
			"a rerun":  func(c *cluster) { c.drain(surgeAll(), hostA) },
			"a cancel": func(c *cluster) { c.cancel(hostA) },
		} {
			scenario(t, name+" after "+string(kind), func(t *testing.T, c *cluster) {
				c.start(service("web"), hostA)
				c.runUntil(kind, surgeAll(), hostA)
				c.wantInstances("web", 0, 1)
				finish(c)
				c.wantInstances("web", 0)
				fewest, _ := c.runningRange("web", 1)
				c.Equal("fewest RUNNING", fewest, 1)
				c.wantNoLease()
			})
		}
	}
	scenario(t, "days later, after a crash, by a run without Surge", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
		time.Sleep(72 * time.Hour)
		c.OK(c.ReportTask(c.active(func(t auroratest.Task) bool { return t.Instance == 1 })[0].ID, aurora.ScheduleStatus_FAILED, ""))
		c.drain(drain.Options{}, hostA)
		c.wantInstances("web", 0)
	})
	scenario(t, "by a revert, which does not count it", func(t *testing.T, c *cluster) {
		job := service("web")
		c.start(job, hostA)
		job.RAM = 128
		c.deploy(job, 1)
		c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
		revert, err := history.FindRevert(t.Context(), c.client, key("web"), "")
		c.OK(err)
		_, err = revert.Deploy(t.Context(), c.client, kiruna.DeployOptions{})
		c.OK(err)
		c.cancel(hostA)
		c.wantInstances("web", 0)
	})
	scenario(t, "if the release before leases left it", func(t *testing.T, c *cluster) {
		job := service("web")
		c.start(job, hostA)
		c.ok(c.Admin().StartMaintenance(t.Context(), hostSet(hostA)))
		job.Instances = 3
		request := rig.Must(job.UpdateRequest())
		request.Settings.UpdateOnlyTheseInstances = []*aurora.Range{{First: 2, Last: 2}}
		request.Metadata = []*aurora.Metadata{
			{Key: "kiruna.surge", Value: "2"}, {Key: "kiruna.surge.host", Value: hostA}, {Key: "kiruna.scale", Value: "2"},
		}
		c.ok(c.Admin().StartJobUpdate(t.Context(), request, ""))
		time.Sleep(time.Second)
		c.wantInstances("web", 0, 2)
		c.drain(surgeAll(), hostA)
		c.wantInstances("web", 0)
	})
	scenario(t, "by the run itself, when someone ends the maintenance", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		time.AfterFunc(15*time.Second, func() { c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA))) })
		_, err := c.run(time.Hour, surgeAll(), hostA)
		c.Fails(err, drain.ErrCancelled)
		c.Equal("spares removed", len(c.eventsOf(drain.EventSpareRemoved)), 1)
		c.wantInstances("web", 0)
	})
	for _, kind := range []auroratest.FaultKind{auroratest.DropBefore, auroratest.DropAfter, auroratest.ApplyLate} {
		scenario(t, "after lost replies", func(t *testing.T, c *cluster) {
			c.start(service("web"), hostA)
			for _, method := range []string{"startJobUpdate", "addInstances", "abortJobUpdate", "killTasks"} {
				c.Inject(auroratest.Fault{Method: method, Kind: kind, Times: 3, Late: 3 * time.Second})
			}
			c.drain(surgeAll(), hostA)
			time.Sleep(time.Minute)
			c.wantInstances("web", 0)
			fewest, most := c.runningRange("web", 1)
			c.Equal("fewest and most RUNNING", []int{fewest, most}, []int{1, 2})
			c.wantNoLease()
		})
	}
	scenario(t, "a cancel that may not kill it fails at once", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		c.Inject(auroratest.Fault{Method: "killTasks", Kind: auroratest.StatusBefore, Status: http.StatusForbidden})
		_, err := drain.Cancel(c.Within(time.Hour), c.client, []string{hostA}, drain.CancelOptions{})
		c.Fails(err, kiruna.ErrForbidden, "spares may be left")
		c.Equal("tries", c.Count("killTasks"), 1)
	})
	scenario(t, "a cancel keeps it while it alone serves, and says so", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.before("forceTaskState", func() { c.setOutcome("web", auroratest.Outcome{Hang: true}) })
		c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		modes, err := drain.Cancel(ctx, c.client, []string{hostA}, drain.CancelOptions{})
		c.Fails(err, context.DeadlineExceeded)
		c.Fails(err, nil, "spares may be left", "the spare stays while instance 0 is STARTING")
		c.Equal("mode", modes[hostA], none)
		c.wantInstances("web", 0, 1)
	})
}

func TestOnlyOurSpareIsRemoved(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	web := service("web")
	add := func(c *cluster) {
		c.OK(c.client.AddInstances(c.Context(), aurora.InstanceKey{JobKey: new(key("web"))}, 1))
	}
	for name, test := range map[string]struct {
		meanwhile func(*cluster)
		want      []int32
		warnings  int
	}{
		"a deploy of one more": {func(c *cluster) { c.deploy(web, 2) }, []int32{0, 1}, 0},
		"another tool's update that includes it": {func(c *cluster) {
			next := web
			next.RAM, next.Instances = 128, 2
			c.rig.StartUpdate(next)
		}, []int32{0, 1}, 1},
		"addInstances": {add, []int32{0, 2}, 0},
		"a scale-up": {func(c *cluster) {
			target := scale.NewTarget(c.client)
			defer target.Close()
			for errors.Is(target.Scale(c.Context(), key("web"), scale.Action{Count: 3}), scale.ErrSkipped) {
				time.Sleep(10 * time.Second)
			}
		}, []int32{0, 1, 2}, 0},
		"another instance with its id": {func(c *cluster) {
			c.ok(c.Admin().KillTasks(c.Context(), new(key("web")), []int32{1}, ""))
			time.Sleep(time.Minute)
			add(c)
		}, []int32{0, 1}, 1},
	} {
		scenario(t, name, func(t *testing.T, c *cluster) {
			c.start(web, hostA)
			c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
			time.Sleep(time.Minute)
			test.meanwhile(c)
			time.Sleep(time.Minute)
			c.drain(surgeAll(), hostA)
			c.cancel(hostA)
			c.wantInstances("web", test.want...)
			c.Equal("warnings", len(c.eventsOf(drain.EventWarning)), test.warnings)
		})
	}
	scenario(t, "an instance that ends as the spare is added would give it another id", func(t *testing.T, c *cluster) {
		c.start(web, hostA, hostB)
		c.ok(c.Admin().KillTasks(c.Context(), new(key("web")), []int32{1}, ""))
		c.Inject(auroratest.Fault{Method: "addInstances", Delay: 2 * time.Second})
		c.drain(surgeAll(), hostA)
		c.wantInstances("web", 0)
	}, auroratest.WithTimings(auroratest.Timings{Kill: 12 * time.Second}))
	scenario(t, "a job that grows before its spare is added gets a new lease", func(t *testing.T, c *cluster) {
		c.start(web, hostA)
		time.AfterFunc(7*time.Second, func() { add(c) })
		c.drain(surgeAll(), hostA)
		c.wantInstances("web", 0, 1)
		c.Equal("leases", c.Count("startJobUpdate"), 2)
	})
	scenario(t, "the cancel of one drain leaves the spare of another", func(t *testing.T, c *cluster) {
		c.start(web, hostA, hostB)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostB)
		c.cancel(hostA)
		c.wantInstances("web", 0, 1, 2)
	})
	scenario(t, "a run leaves the spare of a host that it lost, and that another drain now has", func(t *testing.T, c *cluster) {
		c.start(web, hostA, hostB)
		c.start(oneOff("report"), hostB)
		opts := surgeAll()
		opts.System = []string{"*/*/web"} // so that the first run goes on watching it, behind the report
		var other sync.WaitGroup
		other.Go(func() {
			time.Sleep(5 * time.Second)
			c.cancel(hostA)
			time.Sleep(5 * time.Second)
			c.runApart(surgeAll(), hostA)
		})
		_, err := c.run(2*time.Minute, opts, hostA, hostB)
		c.Fails(err, drain.ErrCancelled)
		other.Wait()
		c.wantInstances("web", 0, 1)
		c.wantNoLease()
	})
	scenario(t, "a cancel that keeps the host marked leaves the spare to a run that may be going", func(t *testing.T, c *cluster) {
		c.start(web, hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		_, err := drain.Cancel(t.Context(), c.client, []string{hostA}, drain.CancelOptions{KeepMarked: true})
		c.OK(err)
		c.wantInstances("web", 0, 1)
	})
	scenario(t, "a scale neither counts the spare nor kills it", func(t *testing.T, c *cluster) {
		c.start(web, hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		target := scale.NewTarget(c.client)
		defer target.Close()
		for _, count := range []int{2, 1} {
			err := target.Scale(t.Context(), key("web"), scale.Action{Count: count})
			c.Fails(err, scale.ErrSkipped)
			c.Fails(err, nil, "a drain of agent-01")
		}
		c.wantInstances("web", 0, 1)
	})
	scenario(t, "drains that share a lock keep the job at its size", func(t *testing.T, c *cluster) {
		hosts := agents(1, 4)
		c.start(web, hosts...)
		opts := surgeAll()
		opts.Lock = newLock()
		var drains sync.WaitGroup
		for _, host := range hosts {
			drains.Go(func() { c.runApart(opts, host) })
		}
		drains.Wait()
		fewest, _ := c.runningRange("web", 4)
		c.Equal("fewest RUNNING", fewest, 4)
		c.wantInstances("web", 0, 1, 2, 3)
	})
}
