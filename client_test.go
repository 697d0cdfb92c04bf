package kiruna_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pkg/errors"
	"go.uber.org/goleak"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestEveryRPCHasAMethod(t *testing.T) {
	renamed := map[string]string{"KillTasks": "KillInstances", "SlaDrainHosts": "SLADrainHosts", "PruneTasks": "Thrift"}
	rpcs := reflect.TypeFor[aurora.AuroraAdmin]()
	if rpcs.NumMethod() != 45 {
		t.Errorf("the bindings have %d RPCs", rpcs.NumMethod())
	}
	for rpc := range rpcs.Methods() {
		_, direct := reflect.TypeFor[*kiruna.Client]().MethodByName(rpc.Name)
		_, other := reflect.TypeFor[*kiruna.Client]().MethodByName(renamed[rpc.Name])
		if direct == other {
			t.Errorf("%s must have exactly one method", rpc.Name)
		}
	}
}

func TestReads(t *testing.T) {
	for name, opts := range map[string][]kiruna.Option{"binary": nil, "JSON": {kiruna.WithJSONProtocol()}} {
		t.Run(name, func(t *testing.T) { onWriteRig(t, testReads, opts...) })
	}
}

func testReads(r *writeRig) {
	ctx, c, key := r.Ctx, r.Client, r.job.Key()
	r.pausedUpdate()
	r.job.Name, r.job.CPU, r.job.Instances = "big", 1000, 1
	r.service()
	r.job.Name = "nightly"
	r.cronJob()
	r.OK(c.SetQuota(ctx, "shop", &aurora.ResourceAggregate{Resources: r.config().TaskConfig.Resources}))
	r.job.Name, r.job.Service, r.job.Cron, r.job.CPU, r.job.Instances = "till", true, "", 1, 3

	active := aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key, &key}, Statuses: slices.Repeat(aurora.ACTIVE_STATES, 2)}
	for _, check := range []struct {
		what      string
		got, want any
	}{
		{"tasks", len(rig.Must(c.GetTasksStatus(ctx, active))), 3},
		{"data", rig.Must(c.GetTasksWithoutConfigs(ctx, active))[0].AssignedTask.Task.ExecutorConfig.Data, ""},
		{"reason", rig.Must(c.GetPendingReason(ctx, aurora.TaskQuery{Role: new("shop")}))[0].Reason, "Insufficient: CPU"},
		{"cron jobs", rig.Must(c.GetRoleSummary(ctx))[0].CronJobCount, int32(1)},
		{"a role's jobs", len(rig.Must(c.GetJobs(ctx, "shop"))), 3},
		{"all jobs", len(rig.Must(c.GetJobs(ctx, ""))), 3},
		{"all summaries", len(rig.Must(c.GetJobSummary(ctx, ""))), 3},
		{"another role's", len(rig.Must(c.GetJobSummary(ctx, "other"))), 0},
		{"groups", len(rig.Must(c.GetConfigSummary(ctx, key)).Groups), 2},
		{"tier", rig.Must(c.PopulateJobConfig(ctx, r.config())).GetTier(), rig.Must(c.GetTierConfigs(ctx)).DefaultTierName},
		{"quota", len(rig.Must(c.GetQuota(ctx, "shop")).Quota.Resources), 3},
		{"summary", kiruna.UpdateKeyOf(rig.Must(c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &key}))[0].Key), r.update},
		{"details", len(rig.Must(c.GetJobUpdateDetails(ctx, aurora.JobUpdateQuery{Role: new("shop")}))), 1},
		{"diff", *rig.Must(c.GetJobUpdateDiff(ctx, r.request("v2"))).Update[0].Instances[0], aurora.Range{First: 1, Last: 2}},
		{"pulse", rig.Must(c.PulseJobUpdate(ctx, r.update)), aurora.JobUpdatePulseStatus_FINISHED},
	} {
		if check.got != check.want {
			r.Errorf("%s: got %v, want %v", check.what, check.got, check.want)
		}
	}
}

func TestTasksWithoutAnExecutor(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.service()
		r.job.Name, r.job.Processes, r.job.Docker = "bare", nil, &kiruna.Docker{Image: "nginx"}
		r.service()
		tasks := rig.Must(r.Client.GetTasksWithoutConfigs(r.Ctx, aurora.TaskQuery{}))
		hasData := func(task *aurora.ScheduledTask) bool {
			return task.AssignedTask.Task.ExecutorConfig != nil && task.AssignedTask.Task.ExecutorConfig.Data != ""
		}
		if len(tasks) != 6 || slices.ContainsFunc(tasks, hasData) {
			r.Errorf("got %v", tasks)
		}
	})
}

func TestTypedRefusals(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.pausedUpdate()
		_, err := r.Client.StartJobUpdate(r.Ctx, r.request("v3"), "")
		wantMatching(r, err, kiruna.ErrJobUpdating)
		if refusal := new(kiruna.ResponseError); !errors.As(err, &refusal) || refusal.Update != r.update {
			r.Errorf("%v lacks the key %s", err, r.update)
		}
		_, err = r.Client.KillJob(r.Ctx, r.job.Key())
		wantMatching(r, err, kiruna.ErrJobUpdating)

		unknown := kiruna.UpdateKey{Job: aurora.JobKey{Role: "a", Environment: "prod", Name: "b"}, ID: "c"}
		_, err = r.Client.GetJobUpdate(r.Ctx, unknown)
		for _, err := range []error{
			err, r.Client.PauseJobUpdate(r.Ctx, unknown, ""), r.Client.ResumeJobUpdate(r.Ctx, unknown, ""), r.Client.AbortJobUpdate(r.Ctx, unknown, ""),
			r.Client.RollbackJobUpdate(r.Ctx, unknown, ""), r.Client.StartCronJob(r.Ctx, unknown.Job),
			r.Client.AddInstances(r.Ctx, aurora.InstanceKey{JobKey: &unknown.Job}, 1),
		} {
			wantMatching(r, err, kiruna.ErrNotFound)
		}
	})
}

func TestEmptyNeverMeansEverything(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		ctx, c, key := r.Ctx, r.Client, r.job.Key()
		_, kill := c.KillInstances(ctx, key)
		_, drain := c.DrainHosts(ctx)
		_, noPolicy := c.SLADrainHosts(ctx, nil, time.Hour, "agent-01")
		_, emptyPolicy := c.SLADrainHosts(ctx, new(aurora.SlaPolicy), time.Hour, "agent-01")
		_, negative := c.SLADrainHosts(ctx, halfPolicy(), -time.Second, "agent-01")
		_, noRequest := c.StartJobUpdate(ctx, nil, "")
		_, nilKey := c.GetTasksStatus(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{nil}})
		for i, err := range []error{
			kill, drain, noPolicy, emptyPolicy, negative, noRequest, nilKey, c.RestartShards(ctx, key), c.CreateJob(ctx, nil),
			c.AddInstances(ctx, aurora.InstanceKey{}, 1), c.ForceTaskState(ctx, "t", 99),
			c.SetQuota(ctx, "shop", &aurora.ResourceAggregate{Resources: []*aurora.Resource{nil}}),
			c.DeleteRecoveryTasks(ctx, aurora.TaskQuery{Limit: new(int32(1))}),
			c.DeleteRecoveryTasks(ctx, aurora.TaskQuery{Role: new(" ")}),
			c.DeleteRecoveryTasks(ctx, aurora.TaskQuery{Role: new("shop"), TaskIds: []string{}}),
		} {
			if err == nil || len(matching(err)) > 0 {
				r.Errorf("case %d: got %v", i, err)
			}
		}
		if calls := r.Server.Calls(); len(calls) > 0 {
			r.Errorf("sent %v", calls)
		}
	})
}

func TestUnknownHosts(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		hosts := []string{"agent-02", "nowhere", "agent-01", "agent-02"}
		modes, err := r.Client.StartMaintenance(r.Ctx, hosts...)
		wantMatching(r, err, kiruna.ErrNotFound)
		want := map[string]aurora.MaintenanceMode{"agent-01": aurora.MaintenanceMode_SCHEDULED, "agent-02": aurora.MaintenanceMode_SCHEDULED}
		if !maps.Equal(modes, want) || !strings.Contains(err.Error(), `["nowhere"]`) || hosts[1] != "nowhere" {
			r.Errorf("got %v, %v; the argument is now %v", modes, err, hosts)
		}
	})
}

func TestWriteToHostsThatFailsPartWay(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		hosts := []string{"agent-01"}
		for i := range rpc.MaxHostsPerCall {
			hosts = append(hosts, fmt.Sprint("other-", i))
		}
		r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient, Skip: 1})
		modes, err := r.Client.DrainHosts(r.Ctx, hosts...)
		if wantMatching(r, err, kiruna.ErrOutcomeUnknown); modes["agent-01"] != aurora.MaintenanceMode_DRAINED {
			r.Errorf("got %v", modes)
		}
	})
}

func TestRecovery(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.service()
		r.OK(r.Client.PerformBackup(r.Ctx))
		r.OK(r.Client.StageRecovery(r.Ctx, rig.Must(r.Client.ListBackups(r.Ctx))[0]))
		r.OK(r.Client.DeleteRecoveryTasks(r.Ctx, aurora.TaskQuery{InstanceIds: []int32{0}}))
		if left := rig.Must(r.Client.QueryRecovery(r.Ctx, aurora.TaskQuery{})); len(left) != 2 {
			r.Errorf("%d tasks left in the backup, want 2", len(left))
		}
	})
}

func TestThriftReturnsRefusalsAsResponses(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.spoil("startCronJob", auroratest.Transient, 0)
		resp := rig.Must(aurora.NewAuroraAdminClient(r.Client.Thrift()).StartCronJob(r.Ctx, new(r.job.Key())))
		if resp.ResponseCode != aurora.ResponseCode_INVALID_REQUEST {
			r.Errorf("got %v", resp)
		}
	})
}

func TestLeaderAfterFailover(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		before := rig.Must(r.Client.Leader(r.Ctx))
		r.Server.Stop(0)
		r.Server.Failover(15 * time.Second)
		start := time.Now()
		after := rig.Must(r.Client.Leader(r.Ctx))
		if took := time.Since(start); before != r.Server.URLs[0] || after != r.Server.URLs[1] || took > 16*time.Second {
			r.Errorf("%s led, then %s after %v", before, after, took)
		}
		if hosts := rig.Must(r.Client.Schedulers(r.Ctx)); !slices.ContainsFunc(hosts, func(h string) bool { return strings.Contains(after, h) }) {
			r.Errorf("the schedulers %v lack %s", hosts, after)
		}
	})
}

func TestCallsDoNotQueue(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.Server.Inject(auroratest.Fault{Delay: time.Second})
		start := time.Now()
		var wg sync.WaitGroup
		for range 64 {
			wg.Go(func() { rig.Must(r.Client.GetRoleSummary(r.Ctx)) })
		}
		if wg.Wait(); time.Since(start) != time.Second {
			r.Errorf("64 calls of a second each took %v", time.Since(start))
		}
	})
}

func TestLogins(t *testing.T) {
	srv := auroratest.Start(t, auroratest.WithLogin("ann", "right"), auroratest.WithUsers(auroratest.User{Name: "bob", Password: "right"}))
	snapshot := func(user, password string) error {
		return openClient(t, kiruna.WithURL(srv.URL), kiruna.WithBasicAuth(user, password)).Snapshot(t.Context())
	}
	wantMatching(t, snapshot("ann", "wrong"), kiruna.ErrUnauthenticated)
	wantMatching(t, snapshot("bob", "right"), kiruna.ErrForbidden)
	if err := snapshot("ann", "right"); err != nil || srv.Count() != 3 {
		t.Errorf("got %v, after %d calls in all", err, srv.Count())
	}
}

func TestCloseLeavesNothing(t *testing.T) {
	srv := auroratest.Start(t, auroratest.WithEndpoints(2))
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent()) // an open connection has goroutines at both ends

	c := openClient(t, kiruna.WithURL(srv.URLs[1]))
	var busy, done sync.WaitGroup
	for range 16 {
		busy.Add(1)
		done.Go(func() {
			_, err := c.GetRoleSummary(t.Context())
			for busy.Done(); err == nil; {
				_, err = c.GetRoleSummary(t.Context())
			}
			wantMatching(t, err, kiruna.ErrUnavailable, kiruna.ErrClosed)
		})
	}
	busy.Wait()
	_ = c.Close()
	done.Wait()
}

func TestSchedulerTime(t *testing.T) {
	for name, tc := range map[string]struct {
		fake auroratest.Option
		want time.Duration // from the client's clock; 0 for the zero time
	}{
		"behind":  {auroratest.WithClockSkew(-10 * time.Second), -70 * time.Second},
		"ahead":   {auroratest.WithClockSkew(time.Hour), 59 * time.Minute},
		"no Date": {auroratest.WithoutDate(), 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			srv := auroratest.Start(t, auroratest.WithInMemory(), tc.fake)
			c := openClient(t, kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))
			before := c.SchedulerTime()
			rig.Must(c.GetRoleSummary(t.Context()))
			var want time.Time
			if tc.want != 0 {
				want = time.Now().Add(tc.want)
			}
			time.Sleep(time.Hour) // only a reply moves it
			if got := c.SchedulerTime(); !before.IsZero() || !got.Equal(want) {
				t.Errorf("%s: got %v before a reply and %v after, want %v", name, before, got, want)
			}
		})
	}
}
