package lease_test

import (
	"bytes"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var restart = lease.Purpose{Operation: "restart"}

// take takes the lease on the till.
func take(r *rig.Rig, c *kiruna.Client) *lease.Lease {
	r.Helper()
	l, err := lease.Of(c).Take(r.Ctx, rig.TillKey, restart, nil)
	r.OK(err)
	return l
}

func holder(r *rig.Rig) *lease.Holder {
	return rig.Must(lease.Of(r.NewClient()).Read(r.Ctx, rig.TillKey))
}

// write makes a write under a lease.
func write(r *rig.Rig, c *kiruna.Client, l *lease.Lease) error {
	return l.Do(r.Ctx, func(ctx context.Context) error { return c.RestartShards(ctx, rig.TillKey, 0) })
}

func TestOneHolderAtATimeAndEachGetsATurn(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		var holders atomic.Int32
		var all sync.WaitGroup
		for range 10 {
			c := r.NewClient()
			all.Go(func() {
				for range 3 {
					l := take(r, c)
					if holders.Add(1) > 1 {
						r.Error("two hold the lease")
					}
					time.Sleep(25 * time.Second)
					holders.Add(-1)
					l.Release(r.Ctx)
				}
			})
		}
		all.Wait()
		r.Equal("a lease is left", holder(r) != nil, false)
		r.Equal("tasks", len(r.Server.Tasks()), 0)
	})
}

func TestAWaitNamesTheHolderAndComesBeforeItsNextTurn(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		first := take(r, r.Client)
		_, err := lease.Of(r.NewClient()).Take(r.Within(10*time.Minute), rig.TillKey, restart, nil)
		r.Fails(err, context.DeadlineExceeded, "waiting for a restart by UNSECURE (")

		time.AfterFunc(2500*time.Millisecond, func() {
			first.Release(r.Ctx)
			again, _, err := lease.Of(r.Client).Try(r.Ctx, rig.TillKey, restart)
			if again != nil || err != nil {
				r.Errorf("the holder took it again at once: %v", err)
			}
		})
		var told []string
		_, err = lease.Of(r.NewClient()).Take(r.Ctx, rig.TillKey, restart, func(h *lease.Holder) { told = append(told, h.Operation) })
		r.OK(err)
		r.Equal("told", told, []string{"restart"})
	})
}

func TestStoredFormat(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		purpose := lease.Purpose{Operation: "drain", Hosts: []string{"a"}, Spare: new(int32(2))}
		rig.Must(lease.Of(r.Client).Take(r.Ctx, rig.TillKey, purpose, nil))
		key := aurora.JobKey{Role: "shop", Environment: "prod", Name: "till.kiruna-lease"}
		stored := rig.Must(r.Client.GetJobUpdateSummaries(r.Ctx, aurora.JobUpdateQuery{JobKey: &key}))
		r.Equal("record", task.Mark(stored[0], "kiruna.lease"), `{"version":1,"subject":"shop/prod/till","process":"`+
			holder(r).Process+`","operation":"drain","hosts":["a"],"spare":2}`)

		_, err := lease.Of(r.Client).TakeHost(lease.WithOwner(r.Ctx, "o"), "agent-01", wanted, nil)
		r.OK(err)
		key = aurora.JobKey{Role: "kiruna", Environment: "prod", Name: "agent-01.kiruna-host"}
		stored = rig.Must(r.Client.GetJobUpdateSummaries(r.Ctx, aurora.JobUpdateQuery{JobKey: &key}))
		r.Says(task.Mark(stored[0], "kiruna.lease"), `"subject":"agent-01"`, `"owner":"o","operation":"roll"}`)
	})
}

func TestALeaseOfALaterVersionIsNeverAborted(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		request := rig.Must(rig.Till(1, "").UpdateRequest())
		request.TaskConfig.Job = new(lease.Key(rig.TillKey))
		request.Settings.BlockIfNoPulsesAfterMs = new(int32(1))
		request.Metadata = []*aurora.Metadata{{Key: "kiruna.lease", Value: `{"version":2,"operation":"drain"}`}}
		rig.Must(r.Client.StartJobUpdate(r.Ctx, request, ""))
		_, err := lease.Of(r.Client).Take(r.Within(5*time.Minute), rig.TillKey, restart, nil)
		r.Fails(err, context.DeadlineExceeded, "cannot read its lease")
	})
}

func TestLostByTheHoldersDeath(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		c, kill := r.NewProcess()
		take(r, c)
		kill()
		began := time.Now()
		take(r, r.Client)
		if waited := time.Since(began); waited < time.Minute || waited > 70*time.Second {
			r.Errorf("waited %v", waited)
		}
	}, auroratest.WithClockSkew(-time.Hour))
}

func TestLostByAPersonsAbort(t *testing.T) {
	for name, learn := range map[string]func(*rig.Rig, *lease.Lease){
		"at the next renewal": func(*rig.Rig, *lease.Lease) { time.Sleep(20 * time.Second) },
		"by asking":           func(r *rig.Rig, l *lease.Lease) { r.Fails(l.Confirm(r.Ctx), lease.ErrLost) },
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(r *rig.Rig) {
				l := take(r, r.Client)
				r.OK(l.Confirm(r.Ctx))
				r.OK(r.Client.AbortJobUpdate(r.Ctx, holder(r).Update, ""))
				learn(r, l)
				r.Fails(write(r, r.Client, l), lease.ErrLost)
				r.Equal("writes", r.Server.Count("restartShards"), 0)
			})
		})
	}
}

func TestLostByRenewalsThatFail(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		l := take(r, r.Client)
		mend := r.Server.Inject(auroratest.Fault{Method: "pauseJobUpdate", Kind: auroratest.Transient})
		time.Sleep(36 * time.Second)
		began := time.Now()
		r.Fails(write(r, r.Client, l), lease.ErrLate, "not been renewed")
		r.Equal("the pause that keeps its caller from spinning", time.Since(began), r.Client.PollInterval()/2)
		take(r, r.NewClient())
		mend()
		time.Sleep(5 * time.Second)
		r.Fails(l.Err(), lease.ErrLost)
	})
}

// However late the abort, the old holder and the new one may never write at the same time.
func TestLostByAnAbortThatCrossesARenewal(t *testing.T) {
	for _, late := range []time.Duration{2 * time.Second, 12 * time.Second} {
		rig.Run(t, func(r *rig.Rig) {
			old := take(r, r.Client)
			mend := r.Server.Inject(auroratest.Fault{Method: "pauseJobUpdate", Kind: auroratest.Transient})
			r.Server.Inject(auroratest.Fault{Method: "abortJobUpdate", Delay: late})
			taken := make(chan *lease.Lease, 1)
			go func() { taken <- take(r, r.NewClient()) }()
			for r.Server.Count("abortJobUpdate") == 0 {
				time.Sleep(10 * time.Millisecond)
			}
			mend()
			<-taken
			r.Equal("it was renewed", r.Server.Count("resumeJobUpdate") > 0, true)
			r.Fails(old.Err(), lease.ErrLate)
		})
	}
}

func TestLostByAWriteInDoubt(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(1, "v1"))
		l := take(r, r.Client)
		r.Server.Inject(auroratest.Fault{Method: "restartShards", Kind: auroratest.ApplyLate, Late: 30 * time.Second})
		r.Fails(write(r, r.Client, l), kiruna.ErrOutcomeUnknown)
		l.Release(r.Ctx)
		take(r, r.NewClient())
		r.Equal("the write came before the next holder", len(r.Server.Tasks()), 2)
	})
}

func TestOnlyTheLastWriteCanLeaveDoubt(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(1, "v1"))
		l := take(r, r.Client)
		r.Server.Inject(auroratest.Fault{Method: "restartShards", Kind: auroratest.DropBefore, Times: 1})
		r.Fails(write(r, r.Client, l), kiruna.ErrOutcomeUnknown)
		r.OK(write(r, r.Client, l))
		l.Release(r.Ctx)
		r.Equal("a lease is left", holder(r) != nil, false)
	})
}

func TestALateCopyOfTheRequestTakesNoLease(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Server.Inject(auroratest.Fault{Method: "startJobUpdate", Kind: auroratest.ApplyLate, Late: 3 * time.Second, Times: 1})
		l, _, err := lease.Of(r.Client).Try(r.Ctx, rig.TillKey, restart)
		r.OK(err)
		l.Release(r.Ctx)
		time.Sleep(time.Minute)
		r.Equal("a lease is left", holder(r) != nil, false)
	})
}

func TestNotLostInAFailover(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		l := take(r, r.Client)
		time.AfterFunc(10*time.Second, func() { r.Server.Failover(10 * time.Minute) })
		_, err := lease.Of(r.NewClient()).Take(r.Within(20*time.Minute), rig.TillKey, restart, nil)
		r.Fails(err, context.DeadlineExceeded, "a restart")
		r.OK(l.Err())
		r.Equal("tasks", len(r.Server.Tasks()), 0)
	})
}

func TestLostRepliesCostNoLease(t *testing.T) {
	for _, kind := range []auroratest.FaultKind{auroratest.DropBefore, auroratest.DropAfter} {
		rig.Run(t, func(r *rig.Rig) {
			for _, method := range []string{"startJobUpdate", "pauseJobUpdate", "resumeJobUpdate", "abortJobUpdate"} {
				r.Server.Inject(auroratest.Fault{Method: method, Kind: kind, Times: 1})
			}
			l := take(r, r.Client)
			for range 100 {
				time.Sleep(time.Second)
				r.OK(l.Err())
			}
			l.Release(r.Within(0))
			r.Equal("a lease is left", holder(r) != nil, false)
		})
	}
}

func TestAnOldWriteIsNotResent(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Create(rig.Till(1, "v1"))
		r.Server.Inject(auroratest.Fault{Method: "restartShards", Kind: auroratest.Transient, Delay: 3 * time.Second})
		r.Fails(r.Client.RestartShards(lease.Fresh(r.Ctx, time.Now()), rig.TillKey, 0), lease.ErrLate)
		r.Fails(write(r, r.Client, take(r, r.Client)), lease.ErrLate)
		r.Equal("requests", r.Server.Count("restartShards"), 2)
	})
}

func TestAClientThatIsRefusedLeases(t *testing.T) {
	users := auroratest.WithUsers(auroratest.User{Name: "ann", Password: "a", Roles: []string{"shop"}},
		auroratest.User{Name: "bo", Password: "b", Jobs: []aurora.JobKey{rig.TillKey}})
	rig.Run(t, func(r *rig.Rig) {
		var log bytes.Buffer
		bo := r.NewClient(kiruna.WithBasicAuth("bo", "b"), kiruna.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		ann, kill := r.NewProcess(kiruna.WithBasicAuth("ann", "a"))
		r.OK(take(r, ann).Refused())
		_, err := lease.Of(bo).Take(r.Within(5*time.Minute), rig.TillKey, restart, nil)
		r.Fails(err, context.DeadlineExceeded, "by ann")

		kill()
		for range 2 {
			l := take(r, bo)
			r.Fails(l.Refused(), kiruna.ErrForbidden)
			r.Fails(l.AddSpare(r.Ctx, nil, 0), kiruna.ErrForbidden)
			r.OK(l.Err())
			l.Release(r.Ctx)
		}
		r.Equal("warnings", strings.Count(log.String(), "refuses a lease"), 1)
	}, users)
}

func TestSchedulersWithOneTypeOfContainer(t *testing.T) {
	for requests, option := range map[int]auroratest.Option{2: auroratest.WithStockLimits(), 3: auroratest.WithDockerOnly()} {
		rig.Run(t, func(r *rig.Rig) {
			for range 2 {
				l := take(r, r.Client)
				r.OK(l.Refused())
				l.Release(r.Ctx)
			}
			r.Equal("requests", r.Server.Count("startJobUpdate"), requests)
		}, option)
	}
}

func TestJobsWithTheLongestNames(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		m := lease.Of(r.Client)
		for _, last := range []string{"a", "b"} {
			job := aurora.JobKey{Role: "shop", Environment: "prod", Name: strings.Repeat("n", 254) + last}
			l := rig.Must(m.Take(r.Within(time.Minute), job, restart, nil))
			r.Equal("it is listed", l.Is(rig.Must(m.List(r.Ctx, "shop"))[job]), true)
		}
	})
}

func TestListsOfUpdatesLeaveLeasesOut(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		var deploys []kiruna.UpdateKey
		for _, version := range []string{"v1", "v2", "v3"} {
			deploys = append(deploys, r.Deploy(rig.Till(1, version)))
			for range 3 {
				take(r, r.Client).Release(r.Ctx)
			}
		}
		summaries := rig.Must(r.Client.GetJobUpdateSummaries(r.Ctx, aurora.JobUpdateQuery{Offset: 1, Limit: 1}))
		r.Equal("page", len(summaries), 1)
		r.Equal("second newest", kiruna.UpdateKeyOf(summaries[0].Key), deploys[1])
		r.Equal("details", len(rig.Must(r.Client.GetJobUpdateDetails(r.Ctx, aurora.JobUpdateQuery{}))), 3)
	})
}

func wanted() (bool, error) { return true, nil }

func TestHostLeases(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		hosts := []string{"agent-01", "agent-02"}
		roll, other := lease.WithOwner(r.Ctx, "roll"), lease.WithOwner(r.Ctx, "other")
		c, kill := r.NewProcess()
		_, err := lease.Of(c).TakeHost(roll, hosts[1], wanted, nil)
		r.OK(err)
		r.Equal("leases taken", r.Server.Count("startJobUpdate"), 1)
		r.OK(lease.Of(c).CheckHosts(roll, hosts, nil))
		r.Equal("its hosts", slices.Collect(maps.Keys(rig.Must(lease.Of(c).OwnHosts(roll)))), hosts[1:])
		r.Fails(lease.Of(r.NewClient()).CheckHosts(r.Ctx, hosts, nil), nil, "host agent-02 is held by a roll")

		kill()
		time.Sleep(time.Hour)
		l := rig.Must(lease.Of(r.Client).CarryOn(roll))[hosts[1]]
		r.Equal("leases taken, as the rerun carries on", r.Server.Count("startJobUpdate"), 1)
		r.OK(l.Confirm(r.Ctx))
		_, err = lease.Of(r.NewClient()).TakeHost(other, hosts[1], wanted, nil)
		r.Fails(err, nil, "host agent-02 is held by a roll")

		l.Abandon()
		r.OK(lease.Of(r.NewClient()).CheckHosts(r.Ctx, hosts, nil))
		_, err = lease.Of(r.NewClient()).TakeHost(roll, hosts[1], wanted, nil)
		r.OK(err)
		r.Equal("leases taken after a drain had the host", r.Server.Count("startJobUpdate"), 2)
	})
}
