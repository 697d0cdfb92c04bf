package kiruna_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	shared "github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// slowStarts keeps an instance down for long enough that two operations can overlap.
var slowStarts = auroratest.WithTimings(auroratest.Timings{Start: 8 * time.Second})

// onRunningTill starts with a job that has long been running, and counts its RUNNING tasks from then on.
func onRunningTill(t *testing.T, job kiruna.Job, test func(*shared.Rig, *shared.Running), opts ...auroratest.Option) {
	t.Helper()
	running := &shared.Running{Job: job.Key()}
	shared.Run(t, func(r *shared.Rig) {
		r.OK(r.Client.SetQuota(r.Ctx, job.Role, &aurora.ResourceAggregate{
			Resources: []*aurora.Resource{{NumCpus: new(9.0)}, {RamMb: new(int64(9999))}, {DiskMb: new(int64(9999))}},
		}))
		r.Create(job)
		time.Sleep(time.Hour)
		running.Reset()
		test(r, running)
	}, append(opts, slowStarts, auroratest.WithTaskHook(running.Observe))...)
}

func startRestart(r *shared.Rig, opts kiruna.RestartOptions) <-chan error {
	done, c := make(chan error, 1), r.NewClient()
	go func() {
		_, err := c.Restart(r.Ctx, shared.TillKey, opts)
		done <- err
	}()
	return done
}

func TestTwoRestartsTakeTurns(t *testing.T) {
	onRunningTill(t, shared.Till(2, "v1"), func(r *shared.Rig, running *shared.Running) {
		first := startRestart(r, kiruna.RestartOptions{Instances: []int32{0}})
		time.Sleep(time.Second)
		var told []string
		second := startRestart(r, kiruna.RestartOptions{
			Instances: []int32{1}, OnProgress: func(p kiruna.RestartProgress) { told = append(told, p.String()) },
		})
		r.OK(<-first)
		r.OK(<-second)
		r.Equal("fewest running", running.Fewest(), 1)
		r.Says(told[0], "a restart by UNSECURE")
	})
}

func TestRestartFinishesBesideADrain(t *testing.T) {
	for _, surge := range [][]drain.Pattern{nil, {"shop/*/*"}} {
		for _, after := range []time.Duration{-20 * time.Second, 0, 20 * time.Second} {
			onRunningTill(t, shared.Till(2, "v1"), func(r *shared.Rig, running *shared.Running) {
				drained := make(chan error)
				time.AfterFunc(20*time.Second+after, func() {
					_, err := drain.Run(r.Ctx, r.NewClient(), []string{r.Task(shared.TillKey, 0).Host}, drain.Options{Surge: surge})
					drained <- err
				})
				time.Sleep(20 * time.Second)
				p, err := r.Client.Restart(r.Ctx, shared.TillKey, kiruna.RestartOptions{})
				r.OK(err)
				r.OK(<-drained)
				r.Equal("restarted", p.Restarted, []int32{0, 1})
				r.Equal("fewest running", running.Fewest(), 1)
				r.Equal("instances", len(r.Active(shared.TillKey)), 2)
			})
		}
	}
}

func TestRestartWatchesTheReplacementOfANewTaskThatIsMoved(t *testing.T) {
	onRunningTill(t, shared.Till(2, "v1"), func(r *shared.Rig, running *shared.Running) {
		done := startRestart(r, kiruna.RestartOptions{})
		time.Sleep(30 * time.Second)
		r.OK(r.Client.ForceTaskState(r.Ctx, r.Task(shared.TillKey, 0).ID, aurora.ScheduleStatus_DRAINING))
		r.OK(<-done)
		r.Equal("fewest running", running.Fewest(), 1)
	})
}

func TestRestartThatIsStuckLetsGoOfTheJob(t *testing.T) {
	onRunningTill(t, shared.Till(1, "v1"), func(r *shared.Rig, _ *shared.Running) {
		shared.Must(r.Client.DrainHosts(r.Ctx, "agent-01"))
		done := startRestart(r, kiruna.RestartOptions{})
		time.Sleep(2 * time.Minute)
		for snapshot, err := range r.Client.Watch(r.Ctx, kiruna.Scope{Jobs: []aurora.JobKey{shared.TillKey}}) {
			r.OK(err)
			r.Equal("leases", len(snapshot.Leases), 0)
			break
		}
		shared.Must(r.Client.EndMaintenance(r.Ctx, "agent-01"))
		r.OK(<-done)
	}, auroratest.WithHosts(auroratest.Hosts(1)...))
}

func tillWithSLA(sla kiruna.SLAPolicy) kiruna.Job {
	job := shared.Till(3, "v1")
	job.Production, job.SLA = true, &sla
	return job
}

func TestRestartKeepsTheJobsSLA(t *testing.T) {
	for ignore, fewest := range map[bool]int{false: 2, true: 0} {
		onRunningTill(t, tillWithSLA(kiruna.SLAPolicy{Count: new(2), Duration: 5 * time.Minute}), func(r *shared.Rig, running *shared.Running) {
			began := time.Now()
			var told strings.Builder
			r.OK(<-startRestart(r, kiruna.RestartOptions{
				BatchSize: 3, IgnoreSLA: ignore, OnProgress: func(p kiruna.RestartProgress) { told.WriteString(p.String()) },
			}))
			r.Equal("fewest running", running.Fewest(), fewest)
			r.Equal("it waited for the SLA", time.Since(began) > 10*time.Minute, !ignore)
			r.Equal("it said so", strings.Contains(told.String(), "SLA needs 2 other instances"), !ignore)
		})
	}
}

// coordinator answers in memory.
func coordinator(answer http.HandlerFunc) *http.Client {
	return &http.Client{Transport: shared.RoundTripper(func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		answer(w, req)
		return w.Result(), nil
	})}
}

var coordinatedTill = tillWithSLA(kiruna.SLAPolicy{Coordinator: "http://coordinator.test/check?team=a", StatusKey: "go"})

func TestRestartAsksTheCoordinatorAboutEachTask(t *testing.T) {
	onRunningTill(t, coordinatedTill, func(r *shared.Rig, running *shared.Running) {
		client := coordinator(func(w http.ResponseWriter, req *http.Request) {
			state := r.State(shared.TillKey)
			leaderTooSoon := strings.HasSuffix(req.URL.Query().Get("task"), "/0") && r.Server.Count("restartShards") < 2
			fmt.Fprintf(w, `{"go": %t}`, state == "0:v1 1:v1 2:v1" && !leaderTooSoon)
		})
		r.OK(<-startRestart(r, kiruna.RestartOptions{BatchSize: 3, CoordinatorClient: client}))
		r.Equal("fewest running", running.Fewest(), 2)
		r.Equal("requests", r.Server.Count("restartShards"), 3)
	})
}

func TestRestartAsksAsTheSchedulerDoes(t *testing.T) {
	type question struct {
		URL  string
		Body map[string]any
	}
	questions := make(chan question, 100)
	client := coordinator(func(w http.ResponseWriter, req *http.Request) {
		q := question{URL: req.Method + req.URL.String() + req.Header.Get("Content-Type")}
		if err := json.NewDecoder(req.Body).Decode(&q.Body); err != nil {
			t.Error(err)
		}
		delete(q.Body, "forceMaintenanceCountdownMs")
		questions <- q
	})
	job := coordinatedTill
	job.Instances, job.Ports = 1, []string{"http"}
	onRunningTill(t, job, func(r *shared.Rig, _ *shared.Running) {
		_, err := r.Client.Restart(r.Within(time.Minute), shared.TillKey, kiruna.RestartOptions{CoordinatorClient: client})
		r.Fails(err, context.DeadlineExceeded, "coordinator does not let instance 0 stop")
		shared.Must(r.Client.SLADrainHosts(r.Ctx, halfPolicy(), time.Hour, r.Task(shared.TillKey, 0).Host))
		time.Sleep(2 * time.Second)
		r.Equal("question", <-questions, <-questions)
	}, auroratest.WithCoordinatorClient(client))
}

func TestRestartTakesAnythingButYesForNo(t *testing.T) {
	for body, status := range map[string]int{
		`{"go": true}`: 503, `{"drain": true}`: 200, `{"go": true, "n": 1}`: 200, `{"go": 1}`: 200, `true`: 200,
	} {
		onRunningTill(t, coordinatedTill, func(r *shared.Rig, _ *shared.Running) {
			client := coordinator(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(status)
				fmt.Fprint(w, body)
			})
			_, err := r.Client.Restart(r.Within(3*time.Minute), shared.TillKey, kiruna.RestartOptions{CoordinatorClient: client})
			r.Fails(err, context.DeadlineExceeded, "coordinator")
			r.Equal("requests", r.Server.Count("restartShards"), 0)
		})
	}
}

func TestRestartStopsAtACoordinatorThatCannotBeReached(t *testing.T) {
	onRunningTill(t, coordinatedTill, func(r *shared.Rig, _ *shared.Running) {
		down := shared.RoundTripper(func(*http.Request) (*http.Response, error) { return nil, io.ErrClosedPipe })
		opts := kiruna.RestartOptions{CoordinatorClient: &http.Client{Transport: down}}
		_, err := r.Client.Restart(r.Within(10*time.Second), shared.TillKey, opts)
		r.Fails(err, kiruna.ErrNoCoordinator, "coordinator.test")
		r.Equal("requests", r.Server.Count("restartShards"), 0)
		opts.IgnoreSLA = true
		r.OK(<-startRestart(r, opts))
	})
}
