package auroratest_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// The wanted values here were seen on a 0.27.0 scheduler, in calls that no recording has.

func TestUpdateLimits(t *testing.T) {
	scoped := batches(false, 1)
	scoped.UpdateOnlyTheseInstances = []*aurora.Range{{First: 1, Last: 999_999_999}}
	for name, c := range map[string]struct {
		settings      *aurora.JobUpdateSettings
		message, want string
	}{
		"batches that add up to the largest int32":         {batches(false, 1, math.MaxInt32-1), "", "OK"},
		"batches that overflow":                            {batches(false, 1, math.MaxInt32), "", "INVALID_REQUEST: Update results in no instance being modified."},
		"a message of 1,024 UTF-16 units":                  {batches(false, 1), strings.Repeat("😀", 512), "OK"},
		"a message of 1,025":                               {batches(false, 1), strings.Repeat("😀", 512) + ".", "ERROR: "},
		"a scope that would exhaust the real one's memory": {scoped, "", "ERROR: Invalid range: [1..999999999]"},
	} {
		play(t, func(t *testing.T, s scene) {
			request := &aurora.JobUpdateRequest{TaskConfig: service(""), InstanceCount: 3, Settings: c.settings}
			equal(t, name, said(s.Admin().StartJobUpdate(ctx, request, c.message)), c.want)
		})
	}
}

func TestLongMessageToARollback(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		key := s.update(service(""), 3, batches(false, 1))
		equal(t, "reply", said(s.Admin().RollbackJobUpdate(ctx, key, strings.Repeat("x", 1025))), "ERROR: ")
		equal(t, "status", s.status(key), aurora.JobUpdateStatus_ROLLING_FORWARD)
	})
}

func TestQuotaSumsAreNotRounded(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		quota := []*aurora.Resource{{NumCpus: new(0.3)}, {RamMb: new(int64(1000))}, {DiskMb: new(int64(1000))}}
		s.ok(s.Admin().SetQuota(ctx, "www", &aurora.ResourceAggregate{Resources: quota}))
		config := production("")
		config.Resources[0].NumCpus = new(0.1)
		equal(t, "reply", said(s.Admin().CreateJob(ctx, job(config, 3))),
			"INVALID_REQUEST: Insufficient resource quota: CPU quota exceeded by 0.00 core(s)")
	})
}

func TestLargestDurationsMeanNever(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.grantQuota()
		config := production("")
		config.PartitionPolicy = &aurora.PartitionPolicy{Reschedule: true, DelaySecs: new(int64(math.MaxInt64))}
		s.run(config, 3)
		policy := &aurora.SlaPolicy{CountSlaPolicy: &aurora.CountSlaPolicy{Count: 1, DurationSecs: math.MaxInt64}}
		s.ok(s.Admin().SlaDrainHosts(ctx, hosts(s.Tasks()[0].Host), policy, math.MaxInt64))
		check(s.ReportTask(s.Tasks()[2].ID, aurora.ScheduleStatus_PARTITIONED, ""))
		time.Sleep(time.Minute)
		equal(t, "tasks", s.states(), []string{"0 RUNNING", "1 RUNNING", "2 PARTITIONED"})
	})
}

func TestPendingReasonOfAPinnedJob(t *testing.T) {
	for host, want := range map[string]string{"agent-01": "Host draining for maintenance", "agent-99": "Constraint not satisfied: host"} {
		play(t, func(t *testing.T, s scene) {
			slow := service("SLOWKILL") // keeps agent-01 DRAINING
			slow.Job = &aurora.JobKey{Role: "www", Environment: "prod", Name: "slow"}
			s.run(slow, 1)
			s.ok(s.Admin().DrainHosts(ctx, hosts("agent-01")))
			pinned := service("")
			pinned.Constraints = []*aurora.Constraint{{Name: "host", Constraint: &aurora.TaskConstraint{Value: &aurora.ValueConstraint{Values: []string{host}}}}}
			s.run(pinned, 1)
			equal(t, "pinned to "+host, s.whereabouts(), []string{want})
		})
	}
}
