package auroratest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// These tests cover what no recording does.

func TestOutcomes(t *testing.T) {
	outcomes := []auroratest.Outcome{
		{Hang: true},
		{Exit: aurora.ScheduleStatus_FINISHED, After: time.Second},
		{Exit: aurora.ScheduleStatus_FAILED, Message: "out of memory"},
		{Kill: time.Minute},
		{Kill: time.Hour},
	}
	play(t, func(t *testing.T, s scene) {
		config := service("")
		config.IsService = false
		s.run(config, 5)
		s.ok(s.Admin().KillTasks(ctx, web, []int32{3, 4}, ""))
		time.Sleep(59 * time.Second)
		equal(t, "at first", s.states(), []string{"0 STARTING", "1 FINISHED", "2 FAILED", "3 KILLING", "4 KILLING"})
		check(s.ReportTask(s.Tasks()[0].ID, aurora.ScheduleStatus_RUNNING, ""))
		time.Sleep(5 * time.Minute)
		equal(t, "later", s.states(), []string{"0 RUNNING", "1 FINISHED", "2 FAILED", "3 KILLED", "4 LOST"})
	}, auroratest.WithOutcomes(func(task auroratest.Task) auroratest.Outcome { return outcomes[task.Instance] }))
}

func TestHookSeesEveryChange(t *testing.T) {
	var changes []string
	hook := func(c auroratest.TaskChange) {
		changes = append(changes, fmt.Sprintf("%s %v>%v %s %v", c.Time.UTC().Format("05.000"), c.From, c.Status, c.Host, c.Deleted))
	}
	play(t, func(t *testing.T, s scene) {
		s.run(service(""), 1)
		id := s.Tasks()[0].ID
		check(s.ReportTask(id, aurora.ScheduleStatus_FAILED, "boom"))
		s.ok(s.Admin().KillTasks(ctx, web, nil, ""))
		equal(t, "changes", changes, []string{
			"00.000 INIT>PENDING  false",
			"00.010 PENDING>ASSIGNED agent-01 false",
			"00.060 ASSIGNED>STARTING agent-01 false",
			"00.160 STARTING>RUNNING agent-01 false",
			"01.000 RUNNING>FAILED agent-01 false",
			"01.000 INIT>PENDING  false",
			"01.000 PENDING>PENDING  true",
		})
		for _, id := range []string{id, "unknown"} {
			equal(t, "crashing "+id+" fails", s.ReportTask(id, aurora.ScheduleStatus_FAILED, "") != nil, true)
		}
	}, auroratest.WithTaskHook(hook))
}

func TestFlappingTasksAreThrottled(t *testing.T) {
	var waits []time.Duration
	var since time.Time
	hook := func(c auroratest.TaskChange) {
		if c.From == aurora.ScheduleStatus_INIT {
			since = c.Time
		}
		if c.Status == aurora.ScheduleStatus_PENDING {
			waits = append(waits, c.Time.Sub(since)/time.Second)
		}
	}
	play(t, func(t *testing.T, s scene) {
		s.run(service("CRASH"), 1)
		time.Sleep(time.Hour)
		s.Close()
		equal(t, "seconds in THROTTLED", waits[:8], []time.Duration{0, 0, 30, 60, 120, 240, 300, 300})
	}, auroratest.WithTaskHook(hook), auroratest.WithTimings(auroratest.Timings{Throttle: 30 * time.Second}))
}

func TestPartitionPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		policy *aurora.PartitionPolicy
		lost   []bool // after a second, and after an hour
	}{
		"none":  {nil, []bool{true, true}},
		"delay": {&aurora.PartitionPolicy{Reschedule: true, DelaySecs: new(int64(60))}, []bool{false, true}},
		"never": {&aurora.PartitionPolicy{}, []bool{false, false}},
	} {
		play(t, func(t *testing.T, s scene) {
			config := service("")
			config.PartitionPolicy = c.policy
			s.run(config, 1)
			check(s.ReportTask(s.Tasks()[0].ID, aurora.ScheduleStatus_PARTITIONED, ""))
			var lost []bool
			for _, d := range []time.Duration{time.Second, time.Hour} {
				time.Sleep(d)
				lost = append(lost, slices.Equal(s.states(), []string{"0 LOST", "0 RUNNING"}))
			}
			equal(t, name, lost, c.lost)
		})
	}
}

func TestPartitionedTasks(t *testing.T) {
	const (
		cutOff   = aurora.ScheduleStatus_PARTITIONED
		killing  = aurora.ScheduleStatus_KILLING
		draining = aurora.ScheduleStatus_DRAINING
		givenUp  = "LOST Action performed on partitioned task, marking as LOST."
	)
	for want, moves := range map[string][]aurora.ScheduleStatus{
		"PARTITIONED, LOST Task partitioned for too long.; replaced": {cutOff, aurora.ScheduleStatus_KILLED},
		"PARTITIONED, FINISHED":                            {cutOff, aurora.ScheduleStatus_FINISHED},
		"PARTITIONED, RUNNING":                             {cutOff, aurora.ScheduleStatus_RUNNING},
		"PARTITIONED, KILLING, " + givenUp:                 {cutOff, killing},
		"KILLING, PARTITIONED, " + givenUp:                 {killing, cutOff},
		"PARTITIONED, DRAINING, " + givenUp + "; replaced": {cutOff, draining},
		"DRAINING, PARTITIONED, " + givenUp + "; replaced": {draining, cutOff},
	} {
		play(t, func(t *testing.T, s scene) {
			config := service("")
			config.PartitionPolicy = &aurora.PartitionPolicy{Reschedule: true, DelaySecs: new(int64(60))}
			s.run(config, 1)
			id := s.Tasks()[0].ID
			for _, to := range moves {
				s.ok(s.Admin().ForceTaskState(ctx, id, to))
			}
			time.Sleep(time.Hour)
			task := s.ok(s.Admin().GetTasksStatus(ctx, &aurora.TaskQuery{TaskIds: []string{id}})).ScheduleStatusResult_.Tasks[0]
			var events []string
			for _, e := range task.TaskEvents[4:] { // after RUNNING
				events = append(events, strings.TrimSuffix(e.Status.String()+" "+e.GetMessage(), " Transition forced by UNSECURE"))
			}
			equal(t, "history", strings.Join(events, ", ")+strings.Repeat("; replaced", len(s.Tasks())-1), want)
		})
	}
}

func TestPendingReasonIsThatOfTheNearestFit(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		config := service("")
		config.Resources = []*aurora.Resource{{NumCpus: new(9.0)}, {RamMb: new(int64(1000))}, {DiskMb: new(int64(1000))}}
		s.run(config, 1)
		equal(t, "reason", s.whereabouts(), []string{"Insufficient: RAM,Insufficient: disk"})
	}, auroratest.WithHosts(auroratest.Host{Name: "far short", CPU: 1}, auroratest.Host{Name: "just short", RAM: 900, Disk: 900}))
}

// whereabouts returns each task's host, or why it has none, sorted.
func (s scene) whereabouts() []string {
	var places []string
	for _, task := range s.Tasks() {
		if task.Status == aurora.ScheduleStatus_RUNNING {
			places = append(places, task.Host)
		}
	}
	for _, r := range s.ok(s.Admin().GetPendingReason(ctx, &aurora.TaskQuery{})).GetPendingReasonResult_.Reasons {
		places = append(places, r.Reason)
	}
	return slices.Sorted(slices.Values(places))
}

func TestPlacement(t *testing.T) {
	type attributes = map[string]string
	constrain := func(name string, c aurora.TaskConstraint) func(*aurora.TaskConfig) {
		return func(t *aurora.TaskConfig) { t.Constraints = []*aurora.Constraint{{Name: name, Constraint: &c}} }
	}
	ask := func(r aurora.Resource) func(*aurora.TaskConfig) {
		return func(t *aurora.TaskConfig) { t.Resources = append(t.Resources, &r) }
	}
	one := aurora.TaskConstraint{Limit: &aurora.LimitConstraint{Limit: 1}}
	pool := aurora.TaskConstraint{Value: &aurora.ValueConstraint{Values: []string{"www/pool"}}}
	plain, reserved := func(*aurora.TaskConfig) {}, attributes{"dedicated": "db/pool,www/pool"}
	for name, c := range map[string]struct {
		host   auroratest.Host
		change func(*aurora.TaskConfig)
		want   string
	}{
		"executor's share": {auroratest.Host{CPU: 0.9, RAM: 200}, plain, "Insufficient: CPU,Insufficient: RAM; h"},
		"disk":             {auroratest.Host{Disk: 20}, plain, "Insufficient: disk; h"},
		"ports":            {auroratest.Host{Ports: 1}, ask(aurora.Resource{NamedPort: new("http")}), "Insufficient: ports; h"},
		"GPUs":             {auroratest.Host{GPUs: 3}, ask(aurora.Resource{NumGpus: new(int64(2))}), "Insufficient: GPU; h"},
		"IP addresses":     {auroratest.Host{IPAddrs: 1}, ask(aurora.Resource{IpAddr: new(int64(1))}), "Insufficient: IP; h"},
		"revocable":        {auroratest.Host{RevocableCPU: 0.5}, func(t *aurora.TaskConfig) { t.Tier = new("revocable") }, "Insufficient: CPU; h"},
		"limit":            {auroratest.Host{Attributes: attributes{"rack": "a"}}, constrain("rack", one), "Limit not satisfied: rack; h"},
		"no attribute":     {auroratest.Host{}, constrain("rack", one), "Constraint not satisfied: rack; Constraint not satisfied: rack"},
		"dedicated host":   {auroratest.Host{Attributes: reserved}, plain, "Host is dedicated; Host is dedicated"},
		"dedicated job":    {auroratest.Host{Attributes: reserved}, constrain("dedicated", pool), "h; h"},
	} {
		c.host.Name = "h"
		play(t, func(t *testing.T, s scene) {
			config := service("")
			c.change(config)
			s.run(config, 2)
			equal(t, name, strings.Join(s.whereabouts(), "; "), c.want)
		}, auroratest.WithHosts(c.host))
	}
}

func TestPlacementAroundMaintenance(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.ok(s.Admin().StartMaintenance(ctx, hosts("a")))
		s.run(service(""), 3)
		equal(t, "SCHEDULED comes last", s.whereabouts(), []string{"a", "b", "b"})
		s.ok(s.Admin().DrainHosts(ctx, hosts("a", "b")))
		time.Sleep(time.Second)
		equal(t, "all drained", slices.Compact(s.whereabouts()), []string{"Host drained for maintenance"})
		s.ok(s.Admin().EndMaintenance(ctx, hosts("a")))
		time.Sleep(time.Second)
		equal(t, "one back", s.whereabouts(), []string{"a", "a", "a"})
	}, auroratest.WithHosts(auroratest.Host{Name: "a"}, auroratest.Host{Name: "b", CPU: 1}))
}

func TestStockLimits(t *testing.T) {
	docker := func(parameters ...*aurora.DockerParameter) *aurora.Container {
		return &aurora.Container{Docker: &aurora.DockerContainer{Image: "app", Parameters: parameters}}
	}
	for want, change := range map[string]func(*aurora.TaskConfig){
		"OK":                             func(c *aurora.TaskConfig) { c.ExecutorConfig.Name = "custom" },
		"disallow Docker parameters":     func(c *aurora.TaskConfig) { c.Container = docker(&aurora.DockerParameter{}) },
		"require an executor for Docker": func(c *aurora.TaskConfig) { c.Container, c.ExecutorConfig = docker(), nil },
		"the container type DOCKER":      func(c *aurora.TaskConfig) { c.Container = docker() },
		"GPU resource support":           func(c *aurora.TaskConfig) { c.Resources = append(c.Resources, &aurora.Resource{NumGpus: new(int64)}) },
		"Mesos Fetcher":                  func(c *aurora.TaskConfig) { c.MesosFetcherUris = []*aurora.MesosFetcherURI{{}} },
		"fewer than 20 instances":        func(c *aurora.TaskConfig) { c.SlaPolicy = &aurora.SlaPolicy{CountSlaPolicy: &aurora.CountSlaPolicy{}} },
		"disallow container volumes": func(c *aurora.TaskConfig) {
			c.Container = &aurora.Container{Mesos: &aurora.MesosContainer{Volumes: []*aurora.Volume{{Mode: aurora.Mode_RO}}}}
		},
	} {
		play(t, func(t *testing.T, s scene) {
			config := production("")
			change(config)
			if got := said(s.Admin().PopulateJobConfig(ctx, job(config, 19))); !strings.Contains(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}, auroratest.WithStockLimits(), auroratest.WithExecutors("custom"))
	}
}

func TestCronSchedules(t *testing.T) {
	// The clock in a bubble starts on Saturday 1 January 2000.
	for schedule, want := range map[string]string{
		"*/15 * * * *":       "Jan  1 00:15:00",
		"0 3,9-17/4 * * mon": "Jan  3 03:00:00",
		"0 0 1-31 * WED":     "Jan  5 00:00:00",
		"0 0 9 Feb 0-6":      "Feb  9 00:00:00",
		"0 0 * * 7":          "",
		"0 0 ? * *":          "",
		"5/10 * * * *":       "",
		"0-5/5 * * * *":      "",
		"1,,2 * * * *":       "Jan  1 00:01:00",
		"0, 3 * * *":         "Jan  1 03:00:00",
		", 3 * * *":          "",
		" 0 0 * * *":         "",
	} {
		play(t, func(t *testing.T, s scene) {
			if reply := said(s.Admin().ScheduleCronJob(ctx, cronJob(schedule))); want == "" {
				equal(t, "reply", reply, "INVALID_REQUEST: Invalid cron schedule: "+schedule)
				return
			}
			next := time.UnixMilli(*s.ok(s.Admin().GetJobSummary(ctx, "www")).JobSummaryResult_.Summaries[0].NextCronRunMs)
			equal(t, schedule, next.UTC().Format(time.Stamp), want)
			time.Sleep(time.Until(next) - time.Second)
			equal(t, "runs just before", len(s.Tasks()), 0)
			time.Sleep(2 * time.Second)
			equal(t, "runs just after", s.states(), []string{"0 FINISHED"})
		})
	}
}

func TestTaskHistoryIsPruned(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service(""), 150)
		s.ok(s.Admin().KillTasks(ctx, web, nil, ""))
		var left []int
		for _, d := range []time.Duration{59 * time.Minute, 2 * time.Minute, 46 * time.Hour, time.Hour} {
			time.Sleep(d)
			left = append(left, len(s.Tasks()))
		}
		equal(t, "tasks left", left, []int{150, 100, 100, 0})
	})
}

func TestRecoveryRestoresTheBackup(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service("v1"), 2)
		key := s.update(service("v2"), 2, batches(true, 1))
		time.Sleep(time.Minute)
		before := s.Tasks()
		s.ok(s.Admin().PerformBackup(ctx))
		s.ok(s.Admin().AbortJobUpdate(ctx, key, ""))
		s.ok(s.Admin().KillTasks(ctx, web, nil, ""))
		s.ok(s.Admin().StageRecovery(ctx, s.ok(s.Admin().ListBackups(ctx)).ListBackupsResult_.Backups[0]))
		s.ok(s.Admin().CommitRecovery(ctx))
		time.Sleep(time.Minute)

		equal(t, "the old leader", said(s.api(0).Snapshot(ctx)), "no response")
		equal(t, "tasks", s.Tasks(), before)
		s.ok(s.api(1).ResumeJobUpdate(ctx, key, ""))
		time.Sleep(time.Minute)
		equal(t, "status", s.status(key), aurora.JobUpdateStatus_ROLLED_FORWARD)
	}, auroratest.WithEndpoints(2))
}
