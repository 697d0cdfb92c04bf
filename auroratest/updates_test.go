package auroratest_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// begun returns the instances on which an update began an action, in groups that began together.
func (s scene) begun(key *aurora.JobUpdateKey, action aurora.JobUpdateAction) string {
	var groups [][]int32
	var last int64
	for _, e := range s.details(key).InstanceEvents {
		if e.Action != action {
			continue
		}
		if e.TimestampMs != last {
			groups, last = append(groups, nil), e.TimestampMs
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], e.InstanceId)
	}
	return fmt.Sprint(groups)
}

func TestBatchOrder(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service("v1"), 7)
		s.ok(s.Admin().KillTasks(ctx, web, []int32{3}, ""))
		only := batches(false, 1)
		only.UpdateOnlyTheseInstances = []*aurora.Range{{First: 1, Last: 1}}
		s.update(service("v2"), 7, only)
		time.Sleep(time.Minute)

		key := s.update(service("v2"), 5, batches(false, 1, 2))
		time.Sleep(time.Minute)
		equal(t, "batches", s.begun(key, aurora.JobUpdateAction_INSTANCE_UPDATING), "[[3] [0 2] [4 5] [6]]")
	})
}

func TestRollbackOrder(t *testing.T) {
	plain := batches(false)
	plain.UpdateStrategy = &aurora.JobUpdateStrategy{BatchStrategy: &aurora.BatchJobUpdateStrategy{GroupSize: 3}}
	for want, settings := range map[string]*aurora.JobUpdateSettings{
		"[[6 5] [4 3 2] [1 0]]":   batches(false, 2, 3),
		"[[6] [5 4] [3 2 1] [0]]": batches(false, 1, 3, 2),
		"[[6 5 4] [3 2 1] [0]]":   plain,
	} {
		lastCrashes := func(task auroratest.Task) (o auroratest.Outcome) {
			if task.Instance == 6 && task.Config.ExecutorConfig.Data == "v2" {
				o.Exit = aurora.ScheduleStatus_FAILED
			}
			return o
		}
		play(t, func(t *testing.T, s scene) {
			s.run(service("v1"), 7)
			settings.RollbackOnFailure = true
			key := s.update(service("v2"), 7, settings)
			time.Sleep(time.Minute)
			equal(t, "status", s.status(key), aurora.JobUpdateStatus_ROLLED_BACK)
			equal(t, "batches", s.begun(key, aurora.JobUpdateAction_INSTANCE_ROLLING_BACK), want)
		}, auroratest.WithOutcomes(lastCrashes))
	}
}

func TestAutoPauseThroughFailover(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		progress := func(key *aurora.JobUpdateKey) string {
			time.Sleep(time.Minute)
			return fmt.Sprint(s.status(key), " ", len(s.details(key).UpdateEvents), " ", s.begun(key, aurora.JobUpdateAction_INSTANCE_UPDATING))
		}
		s.run(service("v1"), 4)
		key := s.update(service("v2"), 4, batches(true, 1))
		s.Failover(time.Second)
		equal(t, "after a failover while rolling", progress(key), "ROLL_FORWARD_PAUSED 2 [[0]]")
		s.Failover(time.Second)
		equal(t, "after a failover while paused", progress(key), "ROLL_FORWARD_PAUSED 2 [[0]]")

		// The new leader has not seen instance 1, and must wait at instance 0 before it gets there.
		check(s.ReportTask(s.Tasks()[1].ID, aurora.ScheduleStatus_FAILED, ""))
		s.ok(s.Admin().ResumeJobUpdate(ctx, key, ""))
		equal(t, "an extra pause with no progress", progress(key), "ROLL_FORWARD_PAUSED 4 [[0]]")
		s.ok(s.Admin().ResumeJobUpdate(ctx, key, ""))
		equal(t, "the next batch", progress(key), "ROLL_FORWARD_PAUSED 6 [[0] [1]]")
	})
}

func TestUpdateHistoryIsPruned(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		left := func(after time.Duration) int {
			time.Sleep(after)
			return len(s.ok(s.Admin().GetJobUpdateSummaries(ctx, &aurora.JobUpdateQuery{})).GetJobUpdateSummariesResult_.UpdateSummaries)
		}
		for i := range 12 {
			s.update(service(fmt.Sprint(i)), 1, batches(false, 1))
			time.Sleep(10 * time.Second)
		}
		equal(t, "updates left", []int{left(0), left(15 * time.Minute), left(29 * 24 * time.Hour), left(25 * time.Hour)}, []int{12, 10, 10, 0})

		s.update(service("last"), 1, batches(false, 1))
		time.Sleep(time.Minute)
		s.ok(s.Admin().KillTasks(ctx, web, nil, ""))
		equal(t, "updates left as the tasks go", []int{left(47 * time.Hour), left(2 * time.Hour)}, []int{1, 0})
	})
}

func TestQuotaCountsTheLargerSideOfAnUpdate(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.grantQuota()
		s.run(production("v1"), 4)
		bigger := production("v2")
		bigger.Resources[1].RamMb = new(int64(100))
		s.update(bigger, 2, batches(true, 1))
		used := s.ok(s.Admin().GetQuota(ctx, "www")).GetQuotaResult_.ProdSharedConsumption.Resources
		equal(t, "consumption", used, []*aurora.Resource{{RamMb: new(int64(200))}, {DiskMb: new(int64(64))}, {NumCpus: new(1.0)}})
	})
}

func TestPercentageDrain(t *testing.T) {
	for name, c := range map[string]struct {
		config    *aurora.TaskConfig
		instances int32
		down      int
	}{
		"protected":      {production(""), 20, 2},
		"too small":      {production(""), 19, 10},
		"not production": {service(""), 20, 10},
	} {
		play(t, func(t *testing.T, s scene) {
			s.grantQuota()
			s.run(c.config, c.instances)
			policy := &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{Percentage: 90, DurationSecs: 30}}
			s.ok(s.Admin().SlaDrainHosts(ctx, hosts("agent-01"), policy, 3600))
			time.Sleep(70 * time.Second)
			killed := slices.DeleteFunc(s.states(), func(state string) bool { return !strings.HasSuffix(state, "KILLED") })
			equal(t, name, len(killed), c.down)
		}, auroratest.WithStockLimits(), auroratest.WithHosts(auroratest.Hosts(2)...),
			auroratest.WithTimings(auroratest.Timings{DrainPoll: time.Minute}))
	}
}

func TestCoordinatorIsAskedOverHTTP(t *testing.T) {
	var asked atomic.Int32
	coordinator := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, []string{`{"drain": true, "load": 3}`, `{"drain": true}`}[min(asked.Add(1)-1, 1)])
	}))
	defer coordinator.Close()
	running, questions := make(chan bool), make(chan int32, 1)
	hook := func(c auroratest.TaskChange) {
		if c.Status == aurora.ScheduleStatus_RUNNING && c.AncestorID == "" {
			close(running)
		} else if c.Status == aurora.ScheduleStatus_DRAINING {
			questions <- asked.Load()
		}
	}
	timings := auroratest.Timings{Start: time.Millisecond, DrainPoll: time.Millisecond}
	s := scene{auroratest.Start(t, auroratest.WithTaskHook(hook), auroratest.WithTimings(timings)), t}
	s.ok(s.Admin().CreateJob(ctx, job(service(""), 1)))
	<-running
	policy := &aurora.SlaPolicy{CoordinatorSlaPolicy: &aurora.CoordinatorSlaPolicy{CoordinatorUrl: coordinator.URL}}
	s.ok(s.Admin().SlaDrainHosts(ctx, hosts("agent-01"), policy, 10))
	equal(t, "questions before the drain", <-questions, 2)
}

func TestOlderVersions(t *testing.T) {
	for version, want := range map[string][]string{ // how many instances are done at each stop
		"0.21": {"ROLLED_FORWARD 4"},
		"0.22": {"ROLL_FORWARD_PAUSED 0", "ROLL_FORWARD_PAUSED 3", "ROLLED_FORWARD 4"},
		"0.27": {"ROLL_FORWARD_PAUSED 1", "ROLLED_FORWARD 4"},
	} {
		play(t, func(t *testing.T, s scene) {
			s.run(service("v1"), 4)
			settings := batches(true, 1, 3)
			settings.UpdateGroupSize, settings.WaitForBatchCompletion = 2, true
			key := s.update(service("v2"), 4, settings)
			var stops []string
			for range want {
				time.Sleep(time.Minute)
				done := 0
				for _, e := range s.details(key).InstanceEvents {
					if e.Action == aurora.JobUpdateAction_INSTANCE_UPDATED {
						done++
					}
				}
				stops = append(stops, fmt.Sprint(s.status(key), " ", done))
				rig.Must(s.Admin().ResumeJobUpdate(ctx, key, ""))
			}
			equal(t, version, stops, want)
			equal(t, "a strategy is stored", s.details(key).Update.Instructions.Settings.IsSetUpdateStrategy(), version != "0.21")
		}, auroratest.WithVersion(version))
	}
}
