package drain_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// calls reports whether a request is for an RPC.
func (c *cluster) calls(req *http.Request, method string) bool {
	if req.Body == nil {
		return false
	}
	body, _ := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte(method))
}

// before runs f once, just before the first call of an RPC reaches the scheduler.
func (c *cluster) before(method string, f func()) {
	c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if c.calls(req, method) && f != nil {
			f()
			f = nil
		}
		return next.RoundTrip(req)
	}
}

// editTasks passes each list of tasks that the client reads through edit.
func (c *cluster) editTasks(edit func([]*aurora.ScheduledTask) []*aurora.ScheduledTask) {
	c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		wanted := c.calls(req, "getTasksWithoutConfigs")
		req.Header.Del("Accept-Encoding")
		resp, err := next.RoundTrip(req)
		if !wanted || err != nil {
			return resp, err
		}
		defer resp.Body.Close()
		ctx, out := req.Context(), thrift.NewTMemoryBuffer()
		from, to := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportR(resp.Body), nil), thrift.NewTBinaryProtocolConf(out, nil)
		var result aurora.ReadOnlySchedulerGetTasksWithoutConfigsResult
		name, kind, seq, err := from.ReadMessageBegin(ctx)
		if err == nil {
			err = result.Read(ctx, from)
		}
		if err != nil {
			return nil, err
		}
		list := result.Success.Result_.ScheduleStatusResult_
		list.Tasks = edit(list.Tasks)
		if err := to.WriteMessageBegin(ctx, name, kind, seq); err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: resp.StatusCode, Header: resp.Header, ContentLength: -1, Body: io.NopCloser(out)}, result.Write(ctx, to)
	}
}

func TestLostWrites(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	for name, fault := range map[string]auroratest.Fault{
		"lost":              {Kind: auroratest.DropBefore, Times: 12},
		"unanswered":        {Kind: auroratest.DropAfter},
		"late":              {Kind: auroratest.ApplyLate, Late: 45 * time.Second},
		"refused for now":   {Kind: auroratest.Transient, Times: 12},
		"slow to be served": {Delay: 20 * time.Second},
	} {
		scenario(t, "moves and drainHosts calls that are "+name, func(t *testing.T, c *cluster) {
			c.start(service("web"), hostA, hostA, hostB)
			for _, fault.Method = range []string{"forceTaskState", "drainHosts"} {
				c.Inject(fault)
			}
			c.Equal("moved", c.drain(drain.Options{}, hostA, hostB).Hosts[0].Moved, 2)
			c.wantMoves("web", 3, minHealthy)
			c.Equal("marked", len(c.eventsOf(drain.EventTaskMarked)), 3)
		})
	}
	scenario(t, "a killed run's move lands during the rerun", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostB, hostA, hostB, hostA)
		remove := c.Inject(auroratest.Fault{Method: "forceTaskState", Kind: auroratest.ApplyLate})
		_, err := c.run(15*time.Second, drain.Options{}, hostA, hostB)
		c.Fails(err, nil, "outcome unknown")
		remove()
		c.drain(drain.Options{OnEvent: func(e drain.Event) {
			if e.Kind == drain.EventTaskMarked {
				c.Release()
			}
		}}, hostA, hostB)
		c.wantMoves("web", 4, minHealthy)
	})
	scenario(t, "a free move that is late still counts once its task is healthy", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.locked(func() { c.homes["web"] = []string{hostA, hostA} })
		c.ok(c.Admin().AddInstances(t.Context(), &aurora.InstanceKey{JobKey: new(key("web"))}, 1))
		time.Sleep(time.Second)
		c.setOutcome("web", auroratest.Outcome{})
		remove := c.Inject(auroratest.Fault{Method: "forceTaskState", Kind: auroratest.ApplyLate, Late: 20 * time.Second})
		time.AfterFunc(1500*time.Millisecond, func() { _ = c.ReportTask(c.tasksOf("web")[1].ID, running, "") })
		time.AfterFunc(5*time.Second, remove)
		c.drain(drain.Options{}, hostA)
		c.wantMoves("web", 2, minHealthy)
	})
	scenario(t, "a move is not retried once its reason is stale", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostC)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		remove := c.Inject(auroratest.Fault{Method: "forceTaskState", Kind: auroratest.StatusBefore})
		c.before("forceTaskState", func() {
			time.AfterFunc(time.Second, func() { _ = c.ReportTask(c.tasksOf("web")[1].ID, aurora.ScheduleStatus_FAILED, "") })
			time.AfterFunc(3*time.Second, remove)
		})
		_, err := c.run(time.Minute, drain.Options{}, hostA)
		c.Fails(err, nil, "instance 1 is STARTING")
		c.wantMoves("web", 0, 0)
	})
	scenario(t, "a failover is outlasted, and reported once", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		time.AfterFunc(15*time.Second, func() { c.Failover(5 * time.Minute) })
		c.drain(drain.Options{}, hostA)
		c.Equal("blocked events", len(c.blocked(drain.ReasonRequest)), 1)
	}, auroratest.WithEndpoints(2))
	scenario(t, "a timeout says that the scheduler is away", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA)
		time.AfterFunc(5*time.Second, c.StepDown)
		_, err := c.run(time.Minute, drain.Options{}, hostA)
		c.Fails(err, context.DeadlineExceeded)
		c.Fails(err, nil, "the last read failed")
	})
	scenario(t, "a proxy's 404 for a read of ended tasks is outlasted", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		id, refused := c.tasksOf("web")[0].ID, false
		c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if !refused && c.calls(req, "getTasksWithoutConfigs") && c.calls(req, id) {
				refused = true
				return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
			}
			return next.RoundTrip(req)
		}
		c.drain(drain.Options{}, hostA)
		c.Equal("blocked events", len(c.blocked(drain.ReasonRequest)), 1)
	})
	scenario(t, "a refusal to move ends the run", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.Inject(auroratest.Fault{Method: "forceTaskState", Kind: auroratest.StatusBefore, Status: http.StatusForbidden})
		result, err := c.run(time.Hour, drain.Options{}, hostA)
		c.Fails(err, kiruna.ErrForbidden)
		c.Equal("states", states(result), []drain.HostState{drain.HostUnfinished})
	})
	scenario(t, "so does closing the client", func(t *testing.T, c *cluster) {
		c.start(oneOff("batch"), hostA)
		time.AfterFunc(time.Minute, func() { c.client.Close() })
		_, err := c.run(time.Hour, drain.Options{}, hostA)
		c.Fails(err, kiruna.ErrClosed)
	})
}

func TestMisleadingReads(t *testing.T) {
	scenario(t, "a task has ended, and its replacement is not there yet", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostA, hostA)
		c.editTasks(func(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
			return slices.DeleteFunc(tasks, func(t *aurora.ScheduledTask) bool {
				return t.AncestorId != "" && time.Since(time.UnixMilli(t.TaskEvents[0].Timestamp)) < 3*time.Second
			})
		})
		c.drain(drain.Options{}, hostA)
		c.wantMoves("web", 3, minHealthy)
		c.Equal("migrations", len(c.eventsOf(drain.EventMigrated)), 3)
	})
	scenario(t, "the first read lacks an instance that is down", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA, hostC)
		c.setOutcome("web", auroratest.Outcome{Hang: true})
		c.OK(c.ReportTask(c.tasksOf("web")[1].ID, aurora.ScheduleStatus_FAILED, ""))
		c.start(service("proof"), hostA) // that web's other task is old
		began := time.Now()
		c.editTasks(func(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
			return slices.DeleteFunc(tasks, func(t *aurora.ScheduledTask) bool { return t.AncestorId != "" && time.Since(began) < time.Second })
		})
		_, err := c.run(time.Minute, drain.Options{}, hostA)
		c.Fails(err, context.DeadlineExceeded)
		c.wantMoves("web", 0, 0)
	})
	for name, skew := range map[string]time.Duration{"behind": -3 * time.Hour, "ahead": 3 * time.Hour} {
		scenario(t, "the scheduler's clock is "+name, func(t *testing.T, c *cluster) {
			c.start(service("web"), hostA, hostA, hostA)
			ctx, kill := context.WithCancel(t.Context())
			defer kill()
			_, err := drain.Run(ctx, c.client, []string{hostA}, drain.Options{OnEvent: func(e drain.Event) {
				if e.Kind == drain.EventStatusChanged && e.Task.Status == running {
					kill() // so that the rerun meets a task that has only just started
				}
			}})
			c.Fails(err, context.Canceled)
			c.wantMoves("web", 1, 0)
			c.drain(drain.Options{}, hostA)
			c.wantMoves("web", 3, minHealthy)
		}, auroratest.WithClockSkew(skew))
	}
	scenario(t, "later timestamps prove a task's age, and save the wait", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		c.start(service("api"), hostA)
		began := time.Now()
		c.drain(drain.Options{MinHealthy: time.Minute}, hostA)
		if waited := max(c.moves("web")[0].Sub(began), c.moves("api")[0].Sub(began)); waited > lease.Bound+3*time.Second {
			t.Errorf("waited %v to move tasks that are an hour old", waited)
		}
	}, auroratest.WithoutDate())
	scenario(t, "so does the Date header", func(t *testing.T, c *cluster) {
		c.start(service("web"), hostA)
		began := time.Now()
		c.drain(drain.Options{MinHealthy: time.Minute}, hostA)
		if waited := c.moves("web")[0].Sub(began); waited > lease.Bound+3*time.Second {
			t.Errorf("waited %v to move a task that is an hour old", waited)
		}
	})
}

func TestLateMark(t *testing.T) {
	late := auroratest.Fault{Method: "startMaintenance", Kind: auroratest.ApplyLate, Late: 8 * time.Second, Times: 1}
	scenario(t, "does not reopen a host that was called drained", func(t *testing.T, c *cluster) {
		c.Inject(late)
		c.drain(drain.Options{}, hostA)
		time.Sleep(time.Minute)
		c.Equal("mode", c.mode(hostA), drained)
		c.Equal("marks sent", c.Count("startMaintenance"), 1)
	})
	scenario(t, "does not cancel the scheduler's SLA drain", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 1), hostA, hostC)
		c.Inject(late)
		c.drain(drain.Options{}, hostA)
	})
	scenario(t, "is not waited for once a mark has shown its effect", func(t *testing.T, c *cluster) {
		began := time.Now()
		c.drain(drain.Options{}, hostA)
		c.Inject(auroratest.Fault{Method: "startMaintenance", Kind: auroratest.DropAfter, Times: 1})
		c.drain(drain.Options{}, hostB)
		if took := time.Since(began); took > 2*lease.Bound+3*time.Second {
			t.Errorf("two empty hosts took %v", took)
		}
	})
}

func TestTwoDrainsMarkOneEmptyHost(t *testing.T) {
	faults := map[string]auroratest.Fault{
		"late":    {Kind: auroratest.ApplyLate, Late: 4 * time.Second},
		"dropped": {Kind: auroratest.DropBefore},
	}
	for name, fault := range faults {
		for headStart := time.Second / 4; headStart < 15*time.Second; headStart += time.Second {
			scenario(t, fmt.Sprintf("the first mark is %s, and %v ahead", name, headStart), func(t *testing.T, c *cluster) {
				fault.Method, fault.Times = "startMaintenance", 1
				c.Inject(fault)
				c.Inject(auroratest.Fault{Method: "startMaintenance", Delay: 2 * time.Second})
				var first sync.WaitGroup
				first.Go(func() { _, _ = drain.Cordon(t.Context(), c.newClient(), []string{hostA, hostB}) })
				time.Sleep(headStart)
				c.drain(drain.Options{}, hostA)
				first.Wait()
				time.Sleep(time.Minute)
				c.Equal("mode", c.mode(hostA), drained)
			})
		}
	}
}

func TestSpareStaysIfItsTaskEndsBetweenTheReadsOfHostAndJob(t *testing.T) {
	for kill := time.Second; kill < 4*time.Second; kill += 200 * time.Millisecond {
		scenario(t, kill.String(), func(t *testing.T, c *cluster) {
			c.setOutcome("web", auroratest.Outcome{Kill: kill})
			c.start(service("web"), hostA, hostC)
			c.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Delay: 300 * time.Millisecond})
			c.drain(drain.Options{Surge: []drain.Pattern{"*/*/web"}}, hostA)
			running := c.changesTo(aurora.ScheduleStatus_RUNNING, "web")
			removed := c.changesTo(aurora.ScheduleStatus_KILLING, "web")[0]
			if stayed := removed.Sub(running[len(running)-1]); stayed < minHealthy {
				t.Errorf("the spare was killed %v after the replacement began to run", stayed)
			}
		})
	}
}

func TestMarkingDrained(t *testing.T) {
	scenario(t, "a task placed since the snapshot is not evicted", func(t *testing.T, c *cluster) {
		reads := 0
		c.around = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			isRead := c.calls(req, "getTasksWithoutConfigs")
			resp, err := next.RoundTrip(req)
			if isRead && c.writes() == 1 {
				if reads++; reads == 1 {
					c.place(service("late"), hostA, hostA)
					time.Sleep(200 * time.Millisecond)
				}
			}
			return resp, err
		}
		c.drain(drain.Options{}, hostA)
		c.wantMoves("late", 2, minHealthy)
	})
	scenario(t, "a task placed as drainHosts arrives is reported and waited for", func(t *testing.T, c *cluster) {
		c.before("drainHosts", func() {
			c.place(service("late"), hostA)
			time.Sleep(20 * time.Millisecond)
		})
		c.Equal("moved", c.drain(drain.Options{}, hostA).Hosts[0].Moved, 1)
		c.Equal("migrations", len(c.eventsOf(drain.EventMigrated)), 1)
	})
	scenario(t, "a host is not drained while a task is slow to die", func(t *testing.T, c *cluster) {
		c.setOutcome("web", auroratest.Outcome{Kill: 2 * time.Minute})
		c.start(service("web"), hostA)
		result, err := c.run(time.Minute, drain.Options{Deadline: time.Now()}, hostA)
		c.Equal("states", states(result), []drain.HostState{drain.HostUnfinished})
		c.Fails(err, nil, "instance 0 is DRAINING")
		c.Equal("blocked events", len(c.blocked(drain.ReasonStopping)), 1)
	})
}

func TestOwnSLA(t *testing.T) {
	scenario(t, "is left to the scheduler, last and once, across reruns", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 2), hostA, hostA, hostA)
		c.start(service("web"), hostA, hostA)
		_, err := c.run(30*time.Second, drain.Options{}, hostA)
		c.Fails(err, nil, "shop/prod/db: the scheduler is draining the host")
		c.drain(drain.Options{}, hostA)

		calls := c.Calls("slaDrainHosts")
		if len(calls) != 1 || calls[0].Time.Before(c.changesTo(aurora.ScheduleStatus_KILLED, "web")[1]) {
			t.Fatalf("slaDrainHosts was called as %v", calls)
		}
		if seconds := calls[0].Args.(*aurora.AuroraAdminSlaDrainHostsArgs).TimeoutSecs; seconds < 10*365*24*3600 {
			t.Errorf("with no deadline, the scheduler is to force after %d s", seconds)
		}
		c.wantMoves("db", 3, 20*time.Second)
		c.Equal("moves of ours, and hand-overs", []int{c.Count("forceTaskState"), len(c.eventsOf(drain.EventHostHandedOver))}, []int{2, 1})
	})
	scenario(t, "is forced at the deadline", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 2), hostA, hostA, hostA)
		deadline := time.Now().Add(10500 * time.Millisecond)
		c.Equal("forced", c.drain(drain.Options{Deadline: deadline}, hostA).Hosts[0].Forced, 2)
		c.Equal("moves", c.moves("db")[1:], []time.Time{deadline, deadline})
	})
	scenario(t, "does not cost an ignored system job its task", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 1), hostA, hostB)
		c.start(service("logs"), hostA)
		c.drain(drain.Options{System: []string{"*/*/logs"}, IgnoreSystem: true, Deadline: time.Now().Add(time.Minute)}, hostA)
		c.wantMoves("logs", 0, 0)
		c.Equal("hand-overs, and blocked events", []int{c.Count("slaDrainHosts"), len(c.blocked(drain.ReasonSLA))}, []int{0, 1})
	})
	scenario(t, "comes after system jobs, which keep their budget", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 1), hostA, hostB)
		c.start(service("logs"), hostA, hostA)
		c.drain(drain.Options{System: []string{"*/*/logs"}}, hostA)
		c.wantMoves("logs", 2, minHealthy)
	})
	scenario(t, "a lost hand-over is not repeated", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 1), hostA, hostC)
		c.start(service("web"), hostB)
		c.Inject(auroratest.Fault{Method: "slaDrainHosts", Kind: auroratest.DropBefore, Times: 1})
		result, err := c.run(time.Hour, drain.Options{}, hostA, hostB)
		c.Fails(err, kiruna.ErrOutcomeUnknown)
		c.Equal("drained", result.Drained(), []string{hostB})
		c.Equal("hand-overs", c.Count("slaDrainHosts"), 1)
	})
	scenario(t, "a late hand-over is waited for", func(t *testing.T, c *cluster) {
		c.start(c.guarded("db", 1), hostA, hostC)
		c.Inject(auroratest.Fault{Method: "slaDrainHosts", Kind: auroratest.ApplyLate, Late: 20 * time.Second})
		c.drain(drain.Options{}, hostA)
		c.Equal("hand-overs", c.Count("slaDrainHosts"), 1)
	})
}
