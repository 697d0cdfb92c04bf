package realis

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

var (
	drained = []aurora.MaintenanceMode{aurora.MaintenanceMode_DRAINED}
	aborted = []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ABORTED}
)

func TestMonitorDurations(t *testing.T) {
	inBubble(t, func(r scene) {
		key := r.start(tillUpdate(2, "./till").BatchUpdateStrategy(true, 1).PulseIntervalTimeout(time.Minute)) // never moves
		unknown := aurora.JobUpdateKey{Job: &till, ID: "unknown"}
		type d = time.Duration
		for _, m := range []struct {
			name   string
			scales bool
			wait   func(interval, timeout d) error
		}{
			{"update", true, func(i, t d) error { return errorOf(r.c.MonitorJobUpdate(key, i, t)) }},
			{"unknown update", true, func(i, t d) error { return errorOf(r.c.MonitorJobUpdate(unknown, i, t)) }},
			{"instances", true, func(i, t d) error { return errorOf(r.c.MonitorInstances(till, 9, i, t)) }},
			{"ended tasks", true, func(i, t d) error { return errorOf(r.c.MonitorScheduleStatus(till, 9, aurora.TERMINAL_STATES, i, t)) }},
			{"hosts", true, func(i, t d) error { return errorOf(r.c.MonitorHostMaintenance([]string{"agent-01"}, drained, i, t)) }},
			{"status", false, func(i, t d) error { return errorOf(r.c.MonitorJobUpdateStatus(key, aborted, i, t)) }},
			{"query", false, func(i, t d) error {
				return errorOf(r.c.MonitorJobUpdateQuery(aurora.JobUpdateQuery{Role: new("lab")}, i, t))
			}},
			{"auto-pause", false, func(i, t d) error { return errorOf(r.c.MonitorAutoPausedUpdate(key, i, t)) }},
		} {
			for _, tt := range []struct{ interval, timeout, scaled d }{
				{5, 50, 50 * time.Second}, {100 * time.Millisecond, 500 * time.Millisecond, 500 * time.Millisecond},
				{0, 3 * time.Second, 3 * time.Second}, {time.Second, time.Millisecond, time.Millisecond}, {0, 0, 0},
			} {
				want := tt.timeout
				if m.scales {
					want = tt.scaled
				}
				r.Server.ResetCalls()
				start := time.Now()
				err := m.wait(tt.interval, tt.timeout)
				if took := time.Since(start); !IsTimeout(err) || took != want || r.Server.Count() > 30 {
					r.Errorf("%s(%v, %v): %v after %v and %d calls; want a timeout after %v", m.name, tt.interval, tt.timeout, err, took, r.Server.Count(), want)
				}
				r.Fails(err, context.DeadlineExceeded)
				wantEqual(r, IsTimeout(fmt.Errorf("wrapped: %w", err)), false)
			}
		}
	})
}

func TestMonitorsOfAnUpdateThatFails(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(1))
		key := r.start(tillUpdate(1, "CRASH"))
		ok, err := r.c.MonitorJobUpdate(key, 1, 50)
		wantEqual(r, ok, false)
		wantRefusal(r, err, "ROLLED_BACK")

		status, err := r.c.MonitorJobUpdateStatus(key, TerminalUpdateStates(), time.Second, time.Minute)
		r.OK(err)
		wantEqual(r, status, aurora.JobUpdateStatus_ROLLED_BACK)

		status, err = r.c.MonitorJobUpdateStatus(key, aborted, time.Second, time.Minute)
		if status != -1 || !IsTimeout(err) || !strings.Contains(err.Error(), "ROLLED_BACK") {
			r.Errorf("got %v, %v; want -1 and a timeout that says how the update ended", status, err)
		}
	})
}

func TestMonitorJobUpdateQuery(t *testing.T) {
	inBubble(t, func(r scene) {
		key := r.start(tillUpdate(2, "./till"))
		query := aurora.JobUpdateQuery{JobKey: &till, UpdateStatuses: TerminalUpdateStates(), Limit: 1}
		matches, err := r.c.MonitorJobUpdateQuery(query, time.Second, time.Minute)
		r.OK(err)
		wantEqual(r, matches[0].Key, &key)
		wantEqual(r, matches[0].State.Status, aurora.JobUpdateStatus_ROLLED_FORWARD)
	})
}

func TestBatchNumbersCountFromZero(t *testing.T) {
	for _, pulse := range []time.Duration{0, time.Hour} {
		inBubble(t, func(r scene) {
			key := r.start(tillUpdate(8, "./till").VariableBatchStrategy(true, 1, 2, 3).PulseIntervalTimeout(pulse))
			time.AfterFunc(time.Second, func() { _, _ = r.c.PulseJobUpdate(key) })
			for want := range 4 {
				if want > 0 {
					r.OK(r.c.ResumeJobUpdate(key, ""))
				}
				got, err := r.c.MonitorAutoPausedUpdate(key, time.Second, time.Minute)
				r.OK(err)
				wantEqual(r, got, want)
			}
			r.wantStatus(key, aurora.JobUpdateStatus_ROLLED_FORWARD)
			got, err := r.c.MonitorAutoPausedUpdate(key, time.Second, time.Minute)
			wantEqual(r, got, -1)
			wantRefusal(r, err, "already ended")
		})
	}
}

func TestMonitorAutoPausedUpdateAtOtherStops(t *testing.T) {
	inBubble(t, func(r scene) {
		key := r.start(tillUpdate(2, "./till").BatchUpdateStrategy(true, 1))
		r.OK(r.c.PauseJobUpdate(&key, "by hand"))
		got, err := r.c.MonitorAutoPausedUpdate(key, time.Second, time.Minute)
		r.OK(err)
		wantEqual(r, got, 0)
		r.OK(r.c.AbortJobUpdate(key, ""))

		key = r.start(tillUpdate(2, "CRASH").BatchUpdateStrategy(true, 1).RollbackOnFail(false))
		wantRefusal(r, errorOf(r.c.MonitorAutoPausedUpdate(key, time.Second, time.Minute)), "FAILED")
		key = r.start(tillUpdate(2, "./till2"))
		wantRefusal(r, errorOf(r.c.MonitorAutoPausedUpdate(key, time.Second, time.Minute)), "does not auto-pause")
	})
}

func TestMonitorInstancesCountsLiveTasks(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(2).ThermosExecutor(thermos("SLOWKILL")))
		wantEqual(r, IsTimeout(errorOf(r.c.MonitorInstances(till, 1, 1, 2))), true)
		r.OK(r.c.KillJob(till))
		start := time.Now()
		r.wantTrue(r.c.MonitorInstances(till, 2, 1, 1)) // both are KILLING
		r.wantTrue(r.c.MonitorInstances(till, 0, 1, 50))
		if took := time.Since(start); took < 3*time.Second {
			r.Errorf("done after %v, before the tasks had ended", took)
		}
	})
}

func TestMonitorsLetAWriteTakeEffect(t *testing.T) {
	inBubble(t, func(r scene) {
		running := func() int {
			ids, err := r.c.GetInstanceIds(till, []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING})
			r.OK(err)
			return len(ids)
		}
		r.OK(r.c.CreateJob(tillJob(2)))
		wantEqual(r, IsTimeout(errorOf(r.c.MonitorInstances(till, 0, 1, 5))), true)

		for _, timeout := range []time.Duration{50, 1} {
			r.OK(r.c.RestartInstances(till, 0, 1))
			r.wantTrue(r.c.MonitorInstances(till, 2, 1, timeout))
			wantEqual(r, running(), 2)
		}

		key := r.start(tillUpdate(2, "./till2").PulseIntervalTimeout(time.Hour))
		r.OK(errorOf(r.c.PulseJobUpdate(key)))
		_, err := r.c.MonitorJobUpdateStatus(key, aurora.AWAITNG_PULSE_JOB_UPDATE_STATES, time.Second, time.Minute)
		wantEqual(r, IsTimeout(err), true)
	})
}

func TestMonitorScheduleStatusCountsHistory(t *testing.T) {
	inBubble(t, func(r scene) {
		r.OK(r.c.CreateJob(tillJob(1).IsService(false).MaxFailure(3).ThermosExecutor(thermos("CRASH"))))
		r.wantTrue(r.c.MonitorScheduleStatus(till, 3, []aurora.ScheduleStatus{aurora.ScheduleStatus_FAILED}, 1, 50))
	})
}

func TestMonitorHostMaintenance(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(1).ThermosExecutor(thermos("SLOWKILL")).AddValueConstraint("host", false, "agent-01"))
		r.OK(errorOf(r.c.DrainHosts("agent-01", "agent-02")))
		seen, err := r.c.MonitorHostMaintenance([]string{"no-such-host", "agent-01", "agent-02", "agent-03"}, drained, 1, 10)
		wantEqual(r, seen, map[string]bool{"no-such-host": false, "agent-01": true, "agent-02": true, "agent-03": false})
		if !IsTimeout(err) || !strings.Contains(err.Error(), `["no-such-host" "agent-03"]`) {
			r.Errorf("got %v, want a timeout that names the hosts", err)
		}

		seen, err = r.c.MonitorHostMaintenance([]string{"agent-01"}, drained, 1, 10)
		r.wantTrue(seen["agent-01"], err)
		wantRefusal(r, errorOf(r.c.MonitorHostMaintenance(nil, drained, 1, 10)), "no hosts")
	})
}

func TestMonitorsShareTheirPolls(t *testing.T) {
	inBubble(t, func(r scene) {
		var hosts []string
		errs := make(chan error)
		for _, host := range auroratest.Hosts(100) {
			hosts = append(hosts, host.Name, "unknown-"+host.Name)
			go func() {
				errs <- errorOf(r.c.MonitorInstances(aurora.JobKey{Role: "a", Environment: "b", Name: host.Name}, 1, 1, 20))
			}()
		}
		wantEqual(r, IsTimeout(errorOf(r.c.MonitorHostMaintenance(hosts, drained, 1, 20))), true)
		for range 100 {
			wantEqual(r, IsTimeout(<-errs), true)
		}
		for _, method := range []string{"maintenanceStatus", "getTasksWithoutConfigs"} {
			if n := r.Server.Count(method); n > 4*20 { // unknown hosts are asked about apart from the others
				r.Errorf("%d calls of %s in 20 rounds", n, method)
			}
		}
	}, auroratest.WithHosts(auroratest.Hosts(100)...))
}

func TestMonitorsOutlastTheRetrySchedule(t *testing.T) {
	inBubble(t, func(r scene) {
		key := r.start(tillUpdate(2, "./till").BatchUpdateStrategy(true, 1))
		c := r.client(BackOff(Backoff{Steps: 1}))
		r.Server.Failover(5 * time.Minute)
		r.OK(errorOf(c.MonitorAutoPausedUpdate(key, time.Second, time.Hour)))
		r.OK(c.ResumeJobUpdate(key, ""))
		r.Server.Failover(5 * time.Minute)
		r.wantTrue(c.MonitorJobUpdate(key, 1, 3600))
	})
}
