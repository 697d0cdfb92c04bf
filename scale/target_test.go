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
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/scale"
)

func TestStatusFollowsTheJob(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Equal("unknown job", r.status(), scale.Status{Ready: true})
		began := time.Now()
		r.Create(rig.Till(4, "SLOWKILL"))
		time.Sleep(time.Second)
		status := r.status()
		if status.LastEvent.Before(began) || status.LastEvent.After(time.Now()) {
			r.Errorf("last event at %v, and the job began at %v", status.LastEvent, began)
		}
		r.Equal("created", status, scale.Status{Ready: true, Count: 4, Running: 3, Pending: 1, LastEvent: status.LastEvent})

		r.OK(r.scale(1))
		want := scale.Status{Ready: true, Count: 1, Running: r.status().Running, Pending: r.status().Pending, LastEvent: time.Now()}
		r.Equal("just after a shrink", r.status(), want)
		time.Sleep(time.Minute)
		r.Equal("last event, with the killed tasks gone", r.status().LastEvent.Before(want.LastEvent), false)
	}, roomForThree)
}

func TestStaleStatusIsNeverReady(t *testing.T) {
	for name, fault := range map[string]auroratest.Fault{
		"errors":  {Kind: auroratest.Transient},
		"silence": {Delay: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onScene(t, func(r *scene) {
				r.Create(rig.Till(2, "v1"))
				want := r.status()
				mend := r.Server.Inject(fault)
				time.Sleep(6 * time.Second)
				status := r.status()
				r.Equal("ready, stale and count", []any{status.Ready, status.Stale, status.Count}, []any{false, true, 2})
				mend()
				time.Sleep(time.Minute)
				r.Equal("mended", r.status(), want)
			})
		})
	}
}

func TestALongPollIntervalIsNotStale(t *testing.T) {
	onScene(t, func(r *scene) {
		r.target = r.newTarget(r.NewClient(kiruna.WithPollInterval(time.Minute)))
		for range 5 {
			r.Equal("ready", r.status().Ready, true)
			time.Sleep(50 * time.Second)
		}
	})
}

func TestFirstStatusReportsFailure(t *testing.T) {
	onScene(t, func(r *scene) {
		_, err := r.target.Status(r.Ctx, aurora.JobKey{})
		r.Fails(err, nil, "role")

		mend := r.Server.Inject(auroratest.Fault{Delay: time.Second, Kind: auroratest.Transient})
		_, err = r.target.Status(r.Within(time.Millisecond), rig.TillKey)
		r.Fails(err, context.DeadlineExceeded)
		_, err = r.target.Status(r.Ctx, rig.TillKey)
		r.Fails(err, kiruna.ErrUnavailable)
		mend()
		time.Sleep(3 * time.Second)
		r.Equal("ready", r.status().Ready, true)
	})
}

func TestIdleJobsAreDropped(t *testing.T) {
	onScene(t, func(r *scene) {
		r.status()
		time.Sleep(5*time.Minute + 5*time.Second)
		r.Create(rig.Till(2, "v1"))
		r.Server.ResetCalls()
		time.Sleep(time.Minute)
		r.Equal("requests", r.Server.Count(), 0)
		r.Equal("count", r.status().Count, 2)
	})
}

func TestCloseEndsCallsAndPolls(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Server.Inject(auroratest.Fault{Delay: 5 * time.Second})
		time.AfterFunc(time.Second, func() { r.target.Close() })
		for range 2 { // during, and after
			scaled := make(chan error)
			go func() { scaled <- r.scale(2) }()
			_, err := r.target.Status(r.Ctx, rig.TillKey)
			r.Fails(err, kiruna.ErrClosed)
			r.Fails(<-scaled, kiruna.ErrClosed)
		}
		synctest.Wait()
		r.Server.ResetCalls()
		time.Sleep(time.Minute)
		r.Equal("requests", r.Server.Count(), 0)
	})
}

func TestStatusOnAClosedClient(t *testing.T) {
	onScene(t, func(r *scene) {
		r.status()
		r.Client.Close()
		synctest.Wait()
		_, err := r.target.Status(r.Ctx, rig.TillKey)
		r.Fails(err, kiruna.ErrClosed)
	})
}

// warm creates n jobs, and has the target cache them.
func (r *scene) warm(n int) []aurora.JobKey {
	keys, errs := make([]aurora.JobKey, n), make([]error, n)
	for i := range keys {
		job := rig.Till(1, "v1")
		job.Name = fmt.Sprint("till-", i)
		config, err := job.Config()
		r.OK(err)
		_, err = r.Server.Admin().CreateJob(r.Ctx, config)
		r.OK(err)
		keys[i] = job.Key()
	}
	var calls sync.WaitGroup
	for i, key := range keys {
		calls.Go(func() { _, errs[i] = r.target.Status(r.Ctx, key) })
	}
	calls.Wait()
	r.OK(errors.Join(errs...))
	return keys
}

func TestStatusOfAThousandWarmJobsSendsNothing(t *testing.T) {
	onScene(t, func(r *scene) {
		keys := r.warm(1000)
		time.Sleep(2500 * time.Millisecond)
		r.Server.ResetCalls()
		for _, key := range keys {
			status, err := r.target.Status(r.Ctx, key)
			r.OK(err)
			r.Equal("ready and running", status.Ready && status.Running == 1, true)
		}
		r.Equal("requests", r.Server.Count(), 0)

		const rounds = 3
		time.Sleep(rounds * time.Second)
		if r.Logf("%d requests in %d rounds", r.Server.Count(), rounds); r.Server.Count() > 4*rounds {
			r.Error("the polls are not shared")
		}
	})
}

// BenchmarkStatus compares the cache with the two reads that a status would otherwise take.
func BenchmarkStatus(b *testing.B) {
	r := newScene(b, auroratest.WithCallLimit(0))
	keys := r.warm(1000)
	b.Run("cached", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			if _, err := r.target.Status(r.Ctx, keys[i%len(keys)]); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("round", func(b *testing.B) {
		before := r.Server.Count()
		began := time.Now()
		for b.Loop() {
			time.Sleep(10 * r.Client.PollInterval())
		}
		rounds := float64(time.Since(began)) / float64(r.Client.PollInterval())
		b.ReportMetric(float64(r.Server.Count()-before)/rounds, "requests/round")
		b.ReportMetric(0, "ns/op")
	})
	b.Run("direct", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			key := &keys[i%len(keys)]
			_, errUpdates := r.Client.GetJobUpdateSummaries(r.Ctx, aurora.JobUpdateQuery{JobKey: key, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES})
			_, errTasks := r.Client.GetTasksWithoutConfigs(r.Ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{key}, Statuses: aurora.ACTIVE_STATES})
			if err := errors.Join(errUpdates, errTasks); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func TestLastEventOutlivesTheTarget(t *testing.T) {
	for name, count := range map[string]int{"shrink": 1, "scale-up": 3} {
		t.Run(name, func(t *testing.T) {
			onScene(t, func(r *scene) {
				r.Create(rig.Till(2, "v1"))
				time.Sleep(time.Hour)
				r.OK(r.scale(count))
				scaled := time.Now()
				time.Sleep(time.Minute)

				r.target = r.newTarget(r.NewClient())
				if after := r.status().LastEvent.Sub(scaled); after < 0 || after > time.Second {
					r.Errorf("the last event is %v after the scale", after)
				}
			})
		})
	}
}

func TestNewJobsShareTheReadOfKilledTasks(t *testing.T) {
	onScene(t, func(r *scene) {
		r.warm(1000)
		if r.Logf("%d requests", r.Server.Count()); r.Server.Count() > 30 {
			r.Error("the first reads are not shared")
		}
	})
}

func TestFirstStatusNeedsTheKilledTasks(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Create(rig.Till(2, "v1"))
		mend := r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Skip: 1, Kind: auroratest.Transient})
		_, err := r.target.Status(r.Ctx, rig.TillKey)
		r.Fails(err, kiruna.ErrUnavailable)
		mend()
		time.Sleep(3 * time.Second)
		r.Equal("ready", r.status().Ready, true)
	})
}

func TestCloseEndsTheReadOfKilledTasks(t *testing.T) {
	onScene(t, func(r *scene) {
		r.Server.Inject(auroratest.Fault{Method: "getTasksWithoutConfigs", Skip: 1, Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() { r.target.Close() })
		_, err := r.target.Status(r.Ctx, rig.TillKey)
		r.Fails(err, kiruna.ErrClosed)
	})
}
