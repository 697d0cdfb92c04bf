package auroratest_test

import (
	"encoding/base64"
	"net/http"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

const awaitingPulse = aurora.JobUpdateStatus_ROLL_FORWARD_AWAITING_PULSE

// lockRequest is an update that is never pulsed, of a job that does not exist and that no host would take.
func lockRequest() *aurora.JobUpdateRequest {
	config := production("")
	config.Job = &aurora.JobKey{Role: "www", Environment: "prod", Name: "web.lock"}
	config.Constraints = []*aurora.Constraint{valueConstraint("dedicated", "www/nowhere")}
	settings := &aurora.JobUpdateSettings{UpdateGroupSize: 1, BlockIfNoPulsesAfterMs: new(int32(1))}
	return &aurora.JobUpdateRequest{TaskConfig: config, InstanceCount: 1, Settings: settings}
}

func valueConstraint(name string, values ...string) *aurora.Constraint {
	return &aurora.Constraint{Name: name, Constraint: &aurora.TaskConstraint{Value: &aurora.ValueConstraint{Values: values}}}
}

func (s scene) lock() *aurora.JobUpdateKey {
	s.t.Helper()
	return s.ok(s.Admin().StartJobUpdate(ctx, lockRequest(), "")).StartJobUpdateResult_.Key
}

func TestAnUpdateThatIsNeverPulsedIsALock(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		key, api := s.lock(), s.Admin()
		refusal := rig.Must(api.StartJobUpdate(ctx, lockRequest(), ""))
		equal(t, "a second taker", refusal.ResponseCode, aurora.ResponseCode_INVALID_REQUEST)
		equal(t, "the holder that it is told of", refusal.Result_.StartJobUpdateResult_.UpdateSummary.Key, key)

		moves := func(call func() (*aurora.Response, error)) bool {
			before := s.details(key).Update.Summary.State.LastModifiedTimestampMs
			time.Sleep(time.Second)
			s.ok(call())
			return s.details(key).Update.Summary.State.LastModifiedTimestampMs != before
		}
		pause := func() (*aurora.Response, error) { return api.PauseJobUpdate(ctx, key, "renew") }
		resume := func() (*aurora.Response, error) { return api.ResumeJobUpdate(ctx, key, "renew") }
		equal(t, "which of pause, pause, resume and resume move its time",
			[]bool{moves(pause), moves(pause), moves(resume), moves(resume)}, []bool{true, false, true, false})

		s.ok(pause())
		s.Failover(0)
		s.ok(resume())
		time.Sleep(40 * 24 * time.Hour)
		equal(t, "after a failover and pruning", s.status(key), awaitingPulse)
		equal(t, "tasks", s.states(), nil)
		equal(t, "jobs", len(s.ok(api.GetJobSummary(ctx, "www")).JobSummaryResult_.Summaries), 0)

		s.run(service(""), 1)
		s.ok(api.AddInstances(ctx, &aurora.InstanceKey{JobKey: web}, 1))

		s.ok(api.AbortJobUpdate(ctx, key, ""))
		successor := s.lock()
		s.ok(api.AbortJobUpdate(ctx, key, ""))
		rig.T{TB: t}.Says(said(pause()), "INVALID_REQUEST")
		equal(t, "the successor, after a late abort", s.status(successor), awaitingPulse)

		s.ok(api.AbortJobUpdate(ctx, successor, ""))
		time.Sleep(15 * time.Minute)
		left := s.ok(api.GetJobUpdateSummaries(ctx, &aurora.JobUpdateQuery{})).GetJobUpdateSummariesResult_
		equal(t, "updates left", len(left.UpdateSummaries), 0)
	})
}

func TestAStrayPulseCreatesALocksTask(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		key := s.lock()
		s.ok(s.Admin().PulseJobUpdate(ctx, key))
		time.Sleep(time.Minute)
		equal(t, "tasks", s.states(), []string{"0 PENDING"})
		s.ok(s.Admin().AbortJobUpdate(ctx, key, ""))
		rig.T{TB: t}.Says(said(s.Admin().StartJobUpdate(ctx, lockRequest(), "")), "OK: Job is unchanged")
	})
}

func TestALockInProductionNeedsQuotaUnlessItIsDedicated(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		shared := lockRequest()
		shared.TaskConfig.Constraints = nil
		rig.T{TB: t}.Says(said(s.Admin().StartJobUpdate(ctx, shared, "")), "Insufficient resource quota")
		s.lock()
	})
}

func TestRights(t *testing.T) {
	users := []auroratest.User{
		{Name: "role", Roles: []string{"www"}}, {Name: "job", Jobs: []aurora.JobKey{*web}}, {Name: "operator", Operator: true},
	}
	for user, want := range map[string][]bool{
		"role": {true, true, false}, "job": {false, true, false}, "operator": {false, false, true},
	} {
		play(t, func(t *testing.T, s scene) {
			api := connect(s.Client(), s.URL, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
			may := func(resp *aurora.Response, err error) bool {
				return rig.Must(resp, err).ResponseCode != aurora.ResponseCode_AUTH_FAILED
			}
			equal(t, user+" may lock, kill and see maintenance", []bool{
				may(api.StartJobUpdate(ctx, lockRequest(), "")),
				may(api.KillTasks(ctx, web, nil, "")),
				may(api.MaintenanceStatus(ctx, hosts("agent-01"))),
			}, want)
			status, _, _ := s.get(0, "/maintenance")
			equal(t, "/maintenance with no login", status, http.StatusOK)
		}, auroratest.WithUsers(users...))
	}
}

func inDocker(config *aurora.TaskConfig) *aurora.TaskConfig {
	config.Container = &aurora.Container{Docker: &aurora.DockerContainer{Image: "web"}}
	return config
}

func TestDockerOnly(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		request := lockRequest()
		rig.T{TB: t}.Says(said(s.Admin().StartJobUpdate(ctx, request, "")), "allow the container type MESOS")
		inDocker(request.TaskConfig)
		s.ok(s.Admin().StartJobUpdate(ctx, request, ""))
		request.TaskConfig.ExecutorConfig = nil
		rig.T{TB: t}.Says(said(s.Admin().StartJobUpdate(ctx, request, "")), "require an executor")
	}, auroratest.WithDockerOnly(), auroratest.WithStockLimits())
}

func TestDefaultDockerParameters(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(inDocker(service("")), 1)
		stored := s.Tasks()[0].Config
		equal(t, "filled in", stored.Container.Docker.Parameters, []*aurora.DockerParameter{{Name: "net", Value: "host"}})
		request := &aurora.JobUpdateRequest{TaskConfig: stored, InstanceCount: 1, Settings: batches(false, 1)}
		rig.T{TB: t}.Says(said(s.Admin().StartJobUpdate(ctx, request, "")), "disallow Docker parameters")
		request.TaskConfig = inDocker(service(""))
		rig.T{TB: t}.Says(said(s.Admin().StartJobUpdate(ctx, request, "")), "OK: Job is unchanged")
		s.ok(s.Admin().AddInstances(ctx, &aurora.InstanceKey{JobKey: web}, 1))
	}, auroratest.WithDefaultDockerParameter("net", "host"))
}
