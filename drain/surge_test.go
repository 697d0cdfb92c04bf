package drain_test

import (
	"context"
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
	"github.com/kiruna-sdk/kiruna/internal/rpc"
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
	c.t.Helper()
	var got []int32
	for _, t := range c.tasksOf(job) {
		got = append(got, t.Instance)
	}
	slices.Sort(got)
	equal(c.t, "instances of "+job, got, want)
}

func (c *cluster) wantNoActiveUpdate() {
	c.t.Helper()
	active, err := c.client.GetJobUpdateSummaries(c.t.Context(), aurora.JobUpdateQuery{UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
	if err != nil || len(active) > 0 {
		c.t.Errorf("active updates: %v, %v", active, err)
	}
}

// runUntil kills a drain as it sends an event of a kind.
func (c *cluster) runUntil(kind drain.EventKind, opts drain.Options, hosts ...string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Hour)
	defer cancel()
	opts.OnEvent = func(e drain.Event) {
		if e.Kind == kind {
			cancel()
		}
	}
	_, err := drain.Run(ctx, c.client, hosts, opts)
	wantIs(c.t, err, context.Canceled)
}

func (c *cluster) cancel(hosts ...string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Hour)
	defer cancel()
	_, err := drain.Cancel(ctx, c.newClient(), hosts, drain.CancelOptions{})
	c.must(err)
}

func (c *cluster) deploy(job kiruna.Job, instances int) {
	c.t.Helper()
	job.Instances = instances
	_, err := c.client.Deploy(c.t.Context(), job, kiruna.DeployOptions{})
	c.must(err)
}

func TestSurge(t *testing.T) {
	scenario(t, "a single instance is never down", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.start(service("other"), hostA)
		before := c.tasksOf("web")[0].Config
		c.drain(drain.Options{Surge: []drain.Pattern{"shop/*/web"}}, hostA)

		fewest, most := c.runningRange("web", 1)
		equal(t, "fewest and most RUNNING", []int{fewest, most}, []int{1, 2})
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
		equal(t, "events", lines, []string{"agent-01: shop/prod/web/2 added as a spare", "agent-01: shop/prod/web/0 marked for migration",
			"agent-01: shop/prod/web/2, the spare, removed", "agent-01: safe to reboot"})

		updates, err := c.client.GetJobUpdateSummaries(t.Context(), aurora.JobUpdateQuery{})
		c.must(err)
		equal(t, "updates", len(updates), 1)
		marks := map[string]string{}
		for _, m := range updates[0].Metadata {
			marks[m.Key] = m.Value
		}
		delete(marks, "kiruna.token")
		equal(t, "marks, which later releases must read", marks, map[string]string{"kiruna.surge": "2", "kiruna.surge.host": hostA, "kiruna.scale": "2"})
	})
	scenario(t, "the wait for a spare is explained, and the host is safe as soon as that has ended", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.drain(surgeAll(), hostA)
		equal(t, "blocked", len(c.blocked(drain.ReasonSpare)), 1)
		if late := c.eventsOf(drain.EventHostSafe)[0].Time.Sub(c.changesTo(aurora.ScheduleStatus_KILLED, "web")[1]); late > 2*time.Second {
			t.Errorf("safe %v after the spare had ended", late)
		}
	})
	scenario(t, "the spare of a job that gorealis deployed has the same owner", func(t *testing.T, c *cluster) {
		job := service("web")
		job.Instances = 1
		request, err := job.UpdateRequest()
		c.must(err)
		request.TaskConfig.Owner = &aurora.Identity{User: rpc.Absent}
		c.setLanding("web", hostA)
		_, err = c.client.StartJobUpdate(t.Context(), request, "")
		c.must(err)
		time.Sleep(5 * time.Minute)
		c.setLanding("web", "")
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		summary, err := c.client.GetConfigSummary(t.Context(), key("web"))
		c.must(err)
		equal(t, "configurations", len(summary.Groups), 1)
	})
	for _, budget := range []int{1, 2} {
		scenario(t, "a job keeps its size, with no more spares than its budget", func(t *testing.T, c *cluster) {
			c.start(service("web"), hostA, hostB, hostC, hostA, hostB)
			opts := surgeAll()
			opts.MaxParallel = budget
			c.drain(opts, hostA, hostB, hostC)
			fewest, most := c.runningRange("web", 5)
			equal(t, "fewest and most RUNNING, and spares", []int{fewest, most, c.Count("startJobUpdate")}, []int{5, 5 + budget, 3})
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
		c.locked(func() { c.homes["web"] = []string{hostA, "", hostA} })
		c.drain(surgeAll(), hostA)
		fewest, _ := c.runningRange("web", 1)
		equal(t, "fewest RUNNING", fewest, 1)
		c.wantMoves("web", 2, minHealthy)
		c.wantInstances("web", 0)
	})
	scenario(t, "a job that keeps crashing gets no spare, and does not hold the drain", func(t *testing.T, c *cluster) {
		c.setOutcome("web", auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 5 * time.Second})
		c.place(service("web"), hostA)
		time.Sleep(2 * time.Second)
		c.drain(surgeAll(), hostA)
		equal(t, "spares", c.Count("startJobUpdate"), 0)
	})
	scenario(t, "one-off jobs are left to finish, and updates to end", func(t *testing.T, c *cluster) {
		c.start(oneOff("report"), hostA)
		job := service("web")
		c.start(job, hostA)
		job.Instances, job.RAM, job.Update.Pulse = 1, 128, time.Minute
		request, err := job.UpdateRequest()
		c.must(err)
		c.ok(c.Admin().StartJobUpdate(t.Context(), request, ""))
		_, err = c.run(time.Minute, surgeAll(), hostA)
		mentions(t, err, "left to finish", "while it is being updated")
		equal(t, "updates and aborts", c.Count("startJobUpdate", "abortJobUpdate"), 0)
	})
	scenario(t, "the preview says which jobs surge", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.start(pinned("db", hostA), hostA)
		c.start(oneOff("report"), hostA)
		p, err := drain.Plan(t.Context(), c.client, []string{hostA}, surgeAll())
		c.must(err)
		equal(t, "surge", p.Surge, []aurora.JobKey{key("web")})
		equal(t, "warnings", p.Warnings, []drain.Warning{
			{Kind: drain.WarningCannotMove, Job: key("db"), Detail: "its constraints leave no room for both a spare and a replacement"},
		})
		equal(t, "writes", c.writes()+c.Count("startJobUpdate"), 0)
	})
}

func TestNoSpare(t *testing.T) {
	scenario(t, "no host has room: nothing moves or blocks deploys, until the deadline forces", func(t *testing.T, c *cluster) {
		job := service("web")
		job.CPU = 8
		c.start(job, hostB, hostA)
		opts := surgeAll()
		_, err := c.run(5*time.Minute, opts, hostA)
		mentions(t, err, "waiting for a healthy spare: instance 3 is PENDING (pending: Insufficient: CPU")
		c.wantMoves("web", 0, 0)
		c.wantNoActiveUpdate()

		opts.Deadline = time.Now().Add(time.Minute)
		result, _ := c.run(5*time.Minute, opts, hostA)
		equal(t, "forced", result.Hosts[0].Forced, 1)
		c.wantInstances("web", 0, 1)
		equal(t, "spares", c.Count("startJobUpdate"), 1)
	}, auroratest.WithHosts(auroratest.Host{Name: hostA, CPU: 10}, auroratest.Host{Name: hostB, CPU: 10}))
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
		if n := c.Count("startJobUpdate"); n > 6 {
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
		equal(t, "blocked, remaining, spares", []int{len(c.blocked(drain.ReasonNoSpare)), len(result.Hosts[0].Remaining), c.Count("startJobUpdate")}, []int{3, 3, 0})
	}, auroratest.WithHosts(auroratest.Hosts(3)...))
	scenario(t, "no room until another host returns", func(t *testing.T, c *cluster) {
		c.start(onePerHost("web"), hostA)
		c.ok(c.Admin().DrainHosts(t.Context(), hostSet(hostB)))
		time.AfterFunc(3*time.Minute, func() { c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostB))) })
		c.drain(surgeAll(), hostA)
		equal(t, "blocked", len(c.blocked(drain.ReasonNoSpare)), 1)
	}, auroratest.WithHosts(auroratest.Hosts(3)...))
}

func TestSpareIsFoundAgain(t *testing.T) {
	for _, kind := range []drain.EventKind{drain.EventSpareAdded, drain.EventTaskMarked, drain.EventHostDrained} {
		for name, finish := range map[string]func(*cluster){
			"a rerun":  func(c *cluster) { c.drain(surgeAll(), hostA) },
			"a cancel": func(c *cluster) { c.cancel(hostA) },
		} {
			scenario(t, name+" after "+string(kind), func(t *testing.T, c *cluster) {
				c.start(service("web"), hostA)
				c.runUntil(kind, surgeAll(), hostA)
				c.wantInstances("web", 0, 2)
				finish(c)
				c.wantInstances("web", 0)
				fewest, _ := c.runningRange("web", 1)
				equal(t, "fewest RUNNING, and spares", []int{fewest, c.Count("startJobUpdate")}, []int{1, 1})
			})
		}
	}
	scenario(t, "days later, after a crash, by a run without Surge", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
		time.Sleep(72 * time.Hour)
		c.must(c.ReportTask(c.active(func(t auroratest.Task) bool { return t.Instance == 2 })[0].ID, aurora.ScheduleStatus_FAILED, ""))
		c.drain(drain.Options{}, hostA)
		c.wantInstances("web", 0)
	})
	scenario(t, "after a revert has replaced its task", func(t *testing.T, c *cluster) {
		job := service("web")
		c.start(job, hostA)
		job.RAM = 128
		c.deploy(job, 1)
		c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
		time.Sleep(time.Minute)
		revert, err := history.FindRevert(t.Context(), c.client, key("web"), "")
		c.must(err)
		_, err = revert.Deploy(t.Context(), c.client, kiruna.DeployOptions{})
		c.must(err)
		c.wantInstances("web", 0, 2)
		c.cancel(hostA)
		c.wantInstances("web", 0)
	})
	scenario(t, "after a deploy has replaced its task, and was rolled back", func(t *testing.T, c *cluster) {
		job := service("web")
		c.start(job, hostA)
		c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
		time.Sleep(time.Minute)
		job.RAM, job.Instances, job.Update.BatchSize = 128, 3, 3
		request, err := job.UpdateRequest()
		c.must(err)
		update, err := c.client.StartJobUpdate(t.Context(), request, "")
		c.must(err)
		time.Sleep(5 * time.Second)
		c.must(c.client.RollbackJobUpdate(t.Context(), update, ""))
		time.Sleep(10 * time.Minute)
		c.wantInstances("web", 0, 2)
		c.drain(surgeAll(), hostA)
		c.wantInstances("web", 0)
	})
	scenario(t, "by the run itself, when someone ends the maintenance", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		time.AfterFunc(5*time.Second, func() { c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA))) })
		_, err := c.run(time.Hour, surgeAll(), hostA)
		wantIs(t, err, drain.ErrCancelled)
		equal(t, "spares removed", len(c.eventsOf(drain.EventSpareRemoved)), 1)
		c.wantInstances("web", 0)
	})
	for _, kind := range []auroratest.FaultKind{auroratest.DropBefore, auroratest.DropAfter, auroratest.ApplyLate} {
		scenario(t, "after lost replies", func(t *testing.T, c *cluster) {
			c.start(service("web"), hostA)
			for _, method := range []string{"startJobUpdate", "abortJobUpdate", "killTasks"} {
				c.Inject(auroratest.Fault{Method: method, Kind: kind, Times: 3, Late: 3 * time.Second})
			}
			c.drain(surgeAll(), hostA)
			time.Sleep(time.Minute)
			c.wantInstances("web", 0)
			equal(t, "tasks in all", len(c.Tasks()), 3)
		})
	}
	scenario(t, "an update that a killed drain left active gives way to a deploy", func(t *testing.T, c *cluster) {
		job := service("web")
		c.start(job, hostA)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.Inject(auroratest.Fault{Method: "abortJobUpdate", Kind: auroratest.DropBefore, Times: 1})
		c.runUntil(drain.EventHostMarked, surgeAll(), hostA)
		_, _ = c.run(1010*time.Millisecond, surgeAll(), hostA)
		equal(t, "starts, and aborts", []int{c.Count("startJobUpdate"), c.Count("abortJobUpdate")}, []int{1, 1})
		c.setOutcome("web", auroratest.Outcome{})
		c.deploy(job, 1)
		c.wantInstances("web", 0)
	})
	scenario(t, "a cancel keeps it while it alone serves, and says so", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		time.Sleep(time.Minute)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.runUntil(drain.EventHostDrained, surgeAll(), hostA)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		modes, err := drain.Cancel(ctx, c.client, []string{hostA}, drain.CancelOptions{})
		wantIs(t, err, context.DeadlineExceeded)
		mentions(t, err, "spares may be left", "instance 2: the job has no other healthy instance")
		equal(t, "mode", modes[hostA], none)
		c.wantInstances("web", 0, 2)
	})
}

func TestOnlyOurSpareIsRemoved(t *testing.T) {
	web := service("web")
	add := func(c *cluster) {
		c.must(c.client.AddInstances(c.t.Context(), aurora.InstanceKey{JobKey: new(key("web"))}, 1))
	}
	for name, test := range map[string]struct {
		meanwhile func(*cluster)
		want      []int32
		warnings  int
	}{
		"a deploy of one more":             {func(c *cluster) { c.deploy(web, 2) }, []int32{0, 1}, 0},
		"a deploy that includes the spare": {func(c *cluster) { c.deploy(web, 3) }, []int32{0, 1, 2}, 1},
		"a deploy of another version": {func(c *cluster) {
			next := web
			next.RAM = 128
			c.deploy(next, 3)
		}, []int32{0, 1, 2}, 1},
		"a deploy that includes it, and a kill back to the old size": {func(c *cluster) {
			c.deploy(web, 3)
			c.ok(c.Admin().KillTasks(c.t.Context(), new(key("web")), []int32{1}, ""))
		}, []int32{0, 2}, 1},
		"addInstances": {add, []int32{0, 2, 3}, 1},
		"a scale-up": {func(c *cluster) {
			target := scale.NewTarget(c.client)
			defer target.Close()
			c.must(target.Scale(c.t.Context(), key("web"), scale.Action{Count: 3}))
		}, []int32{0, 1, 2}, 1},
		"a kill of the other instance": {func(c *cluster) { c.ok(c.Admin().KillTasks(c.t.Context(), new(key("web")), []int32{0}, "")) }, []int32{2}, 1},
		"another instance with its id": {func(c *cluster) {
			c.deploy(web, 2)
			add(c)
			c.ok(c.Admin().KillTasks(c.t.Context(), new(key("web")), []int32{1}, ""))
		}, []int32{0, 2}, 0},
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
			equal(t, "warnings", len(c.eventsOf(drain.EventWarning)), test.warnings)
		})
	}
	scenario(t, "a job that grows in mid-drain gets a new spare", func(t *testing.T, c *cluster) {
		c.start(web, hostA)
		time.AfterFunc(5*time.Second, func() { add(c) })
		c.drain(surgeAll(), hostA)
		c.wantInstances("web", 0, 2, 3)
		equal(t, "spares", c.Count("startJobUpdate"), 2)
	})
	scenario(t, "the cancel of one drain leaves the spare of another", func(t *testing.T, c *cluster) {
		c.start(web, hostA, hostB)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostB)
		c.cancel(hostA)
		c.wantInstances("web", 0, 1, 4)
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
		wantIs(t, err, drain.ErrCancelled)
		other.Wait()
		equal(t, "spares", c.Count("startJobUpdate"), 2)
	})
	scenario(t, "a cancel that keeps the host marked leaves the spare to a run that may be going", func(t *testing.T, c *cluster) {
		c.start(web, hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		_, err := drain.Cancel(t.Context(), c.client, []string{hostA}, drain.CancelOptions{KeepMarked: true})
		c.must(err)
		c.wantInstances("web", 0, 2)
	})
	scenario(t, "a scale neither counts the spare nor kills it", func(t *testing.T, c *cluster) {
		c.start(web, hostA)
		c.runUntil(drain.EventSpareAdded, surgeAll(), hostA)
		target := scale.NewTarget(c.client)
		defer target.Close()
		for _, count := range []int{2, 1} {
			err := target.Scale(t.Context(), key("web"), scale.Action{Count: count})
			wantIs(t, err, scale.ErrSkipped)
			mentions(t, err, "instance 2 is a spare for the drain of agent-01")
		}
		c.ok(c.Admin().EndMaintenance(t.Context(), hostSet(hostA))) // by a tool that knows no spares
		c.must(target.Scale(t.Context(), key("web"), scale.Action{Count: 1}))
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
		equal(t, "fewest RUNNING", fewest, 4)
		c.wantInstances("web", 0, 1, 2, 3)
	})
}
