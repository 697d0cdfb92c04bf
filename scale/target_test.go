package scale_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/scale"
)

func TestStatusFollowsTheJob(t *testing.T) {
	onRig(t, func(r *rig) {
		r.equal("unknown job", r.status(), scale.Status{Ready: true})
		began := time.Now()
		r.create(till(4, "SLOWKILL"))
		time.Sleep(time.Second)
		status := r.status()
		if status.LastEvent.Before(began) || status.LastEvent.After(time.Now()) {
			r.Errorf("last event at %v, and the job began at %v", status.LastEvent, began)
		}
		r.equal("created", status, scale.Status{Ready: true, Count: 4, Running: 3, Pending: 1, LastEvent: status.LastEvent})

		r.ok(r.scale(1))
		want := scale.Status{Ready: true, Count: 1, Running: r.status().Running, Pending: r.status().Pending, LastEvent: time.Now()}
		r.equal("just after a shrink", r.status(), want)
		time.Sleep(time.Minute)
		r.equal("last event, with the killed tasks gone", r.status().LastEvent.Before(want.LastEvent), false)
	}, roomForThree)
}

func TestStaleStatusIsNeverReady(t *testing.T) {
	for name, fault := range map[string]auroratest.Fault{
		"errors":  {Kind: auroratest.Transient},
		"silence": {Delay: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				r.create(till(2, "v1"))
				want := r.status()
				mend := r.srv.Inject(fault)
				time.Sleep(6 * time.Second)
				status := r.status()
				r.equal("ready, stale and count", []any{status.Ready, status.Stale, status.Count}, []any{false, true, 2})
				mend()
				time.Sleep(time.Minute)
				r.equal("mended", r.status(), want)
			})
		})
	}
}

func TestALongPollIntervalIsNotStale(t *testing.T) {
	onRig(t, func(r *rig) {
		r.target = r.newTarget(r.newClient(kiruna.WithPollInterval(time.Minute)))
		for range 5 {
			r.equal("ready", r.status().Ready, true)
			time.Sleep(50 * time.Second)
		}
	})
}

func TestFirstStatusReportsFailure(t *testing.T) {
	onRig(t, func(r *rig) {
		_, err := r.target.Status(r.ctx, aurora.JobKey{})
		r.says(err, "role")

		mend := r.srv.Inject(auroratest.Fault{Delay: time.Second, Kind: auroratest.Transient})
		_, err = r.target.Status(r.within(time.Millisecond), tillKey)
		r.fails(err, context.DeadlineExceeded)
		_, err = r.target.Status(r.ctx, tillKey)
		r.fails(err, kiruna.ErrUnavailable)
		mend()
		time.Sleep(3 * time.Second)
		r.equal("ready", r.status().Ready, true)
	})
}

func TestIdleJobsAreDropped(t *testing.T) {
	onRig(t, func(r *rig) {
		r.status()
		time.Sleep(5*time.Minute + 5*time.Second)
		r.create(till(2, "v1"))
		r.srv.ResetCalls()
		time.Sleep(time.Minute)
		r.equal("requests", r.srv.Count(), 0)
		r.equal("count", r.status().Count, 2)
	})
}

func TestCloseEndsCallsAndPolls(t *testing.T) {
	onRig(t, func(r *rig) {
		r.srv.Inject(auroratest.Fault{Delay: 5 * time.Second})
		time.AfterFunc(time.Second, func() { r.target.Close() })
		for range 2 { // during, and after
			scaled := make(chan error)
			go func() { scaled <- r.scale(2) }()
			_, err := r.target.Status(r.ctx, tillKey)
			r.fails(err, kiruna.ErrClosed)
			r.fails(<-scaled, kiruna.ErrClosed)
		}
		synctest.Wait()
		r.srv.ResetCalls()
		time.Sleep(time.Minute)
		r.equal("requests", r.srv.Count(), 0)
	})
}

func TestStatusOnAClosedClient(t *testing.T) {
	onRig(t, func(r *rig) {
		r.status()
		r.c.Close()
		synctest.Wait()
		_, err := r.target.Status(r.ctx, tillKey)
		r.fails(err, kiruna.ErrClosed)
	})
}

// warm creates n jobs, and has the target cache them.
func (r *rig) warm(n int) []aurora.JobKey {
	keys, errs := make([]aurora.JobKey, n), make([]error, n)
	for i := range keys {
		job := till(1, "v1")
		job.Name = fmt.Sprint("till-", i)
		config, err := job.Config()
		r.ok(err)
		_, err = r.srv.Admin().CreateJob(r.ctx, config)
		r.ok(err)
		keys[i] = job.Key()
	}
	var calls sync.WaitGroup
	for i, key := range keys {
		calls.Go(func() { _, errs[i] = r.target.Status(r.ctx, key) })
	}
	calls.Wait()
	r.ok(errors.Join(errs...))
	return keys
}

func TestStatusOfAThousandWarmJobsSendsNothing(t *testing.T) {
	onRig(t, func(r *rig) {
		keys := r.warm(1000)
		time.Sleep(2500 * time.Millisecond)
		r.srv.ResetCalls()
		for _, key := range keys {
			status, err := r.target.Status(r.ctx, key)
			r.ok(err)
			r.equal("ready and running", status.Ready && status.Running == 1, true)
		}
		r.equal("requests", r.srv.Count(), 0)

		const rounds = 3
		time.Sleep(rounds * time.Second)
		if r.Logf("%d requests in %d rounds", r.srv.Count(), rounds); r.srv.Count() > 5*rounds {
			r.Error("the polls are not shared")
		}
	})
}

// BenchmarkStatus compares the cache with the two reads that a status would otherwise take.
func BenchmarkStatus(b *testing.B) {
	r := newRig(b, auroratest.WithCallLimit(0))
	keys := r.warm(1000)
	b.Run("cached", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			if _, err := r.target.Status(r.ctx, keys[i%len(keys)]); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("direct", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			key := &keys[i%len(keys)]
			_, errUpdates := r.c.GetJobUpdateSummaries(r.ctx, aurora.JobUpdateQuery{JobKey: key, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
			_, errTasks := r.c.GetTasksWithoutConfigs(r.ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{key}, Statuses: aurora.ACTIVE_STATES})
			if err := errors.Join(errUpdates, errTasks); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func TestLastEventOutlivesTheTarget(t *testing.T) {
	for name, count := range map[string]int{"shrink": 1, "scale-up": 3} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				r.create(till(2, "v1"))
				time.Sleep(time.Hour)
				scaled := time.Now()
				r.ok(r.scale(count))
				time.Sleep(time.Minute)

				r.target = r.newTarget(r.newClient())
				if after := r.status().LastEvent.Sub(scaled); after < 0 || after > time.Second {
					r.Errorf("the last event is %v after the scale", after)
				}
			})
		})
	}
}

func TestNewJobsShareTheReadOfKilledTasks(t *testing.T) {
	onRig(t, func(r *rig) {
		r.warm(1000)
		if r.Logf("%d requests", r.srv.Count()); r.srv.Count() > 30 {
			r.Error("the first reads are not shared")
		}
	})
}

func TestFirstStatusNeedsTheKilledTasks(t *testing.T) {
	onRig(t, func(r *rig) {
		r.create(till(2, "v1"))
		mend := r.srv.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Skip: 1, Kind: auroratest.Transient})
		_, err := r.target.Status(r.ctx, tillKey)
		r.fails(err, kiruna.ErrUnavailable)
		mend()
		time.Sleep(3 * time.Second)
		r.equal("ready", r.status().Ready, true)
	})
}

func TestCloseEndsTheReadOfKilledTasks(t *testing.T) {
	onRig(t, func(r *rig) {
		r.srv.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Skip: 1, Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() { r.target.Close() })
		_, err := r.target.Status(r.ctx, tillKey)
		r.fails(err, kiruna.ErrClosed)
	})
}
