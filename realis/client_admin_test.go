package realis

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestMaintenance(t *testing.T) {
	inBubble(t, func(r scene) {
		status := func(hosts ...string) ([]*aurora.HostStatus, error) {
			result, err := r.c.MaintenanceStatus(hosts...)
			return valueOf(result).Statuses, err
		}
		slaDrain := func(hosts ...string) ([]*aurora.HostStatus, error) { return r.c.SLADrainHosts(nil, 60, hosts...) }
		for _, step := range []struct {
			call func(...string) ([]*aurora.HostStatus, error)
			want aurora.MaintenanceMode
		}{
			{r.c.StartMaintenance, aurora.MaintenanceMode_SCHEDULED},
			{status, aurora.MaintenanceMode_SCHEDULED},
			{r.c.DrainHosts, aurora.MaintenanceMode_DRAINED},
			{r.c.EndMaintenance, aurora.MaintenanceMode_NONE},
			{slaDrain, aurora.MaintenanceMode_DRAINING},
		} {
			got, err := step.call("agent-02", "no-such-host", "agent-01", "agent-02")
			r.OK(err)
			wantEqual(r, got, []*aurora.HostStatus{{Host: "agent-01", Mode: step.want}, {Host: "agent-02", Mode: step.want}})
			wantRefusal(r, errorOf(step.call()), "no hosts")
		}
	})
}

func TestSLADrainDefaults(t *testing.T) {
	inBubble(t, func(r scene) {
		fallback := &aurora.SlaPolicy{PercentageSlaPolicy: &aurora.PercentageSlaPolicy{Percentage: 66, DurationSecs: 300}}
		count := &aurora.SlaPolicy{CountSlaPolicy: &aurora.CountSlaPolicy{Count: 1, DurationSecs: 5}}
		for i, tt := range []struct {
			policy, wantPolicy   *aurora.SlaPolicy
			timeout, wantTimeout int64
		}{{nil, fallback, -1, 900}, {&aurora.SlaPolicy{}, fallback, 0, 0}, {count, count, 1 << 62, int64(forever / time.Second)}} {
			r.OK(errorOf(r.c.SLADrainHosts(tt.policy, tt.timeout, "agent-01")))
			args := r.Server.Calls("slaDrainHosts")[i].Args.(*aurora.AuroraAdminSlaDrainHostsArgs)
			wantEqual(r, args.DefaultSlaPolicy, tt.wantPolicy)
			wantEqual(r, args.TimeoutSecs, tt.wantTimeout)
		}
	})
}

func TestQuotaAndHousekeeping(t *testing.T) {
	inBubble(t, func(r scene) {
		r.OK(r.c.SetQuota("shop", new(2.5), new(int64(100)), new(int64(200))))
		quota, err := r.c.GetQuota("shop")
		r.OK(err)
		wantEqual(r, ResourcesToMap(quota.Quota.GetResources()), map[string]float64{"cpus": 2.5, "mem": 100, "disk": 200})

		r.Server.ResetCalls()
		r.OK(r.c.Snapshot())
		r.OK(r.c.PerformBackup())
		r.OK(r.c.ForceImplicitTaskReconciliation())
		r.OK(r.c.ForceExplicitTaskReconciliation(nil))
		r.OK(r.c.ForceExplicitTaskReconciliation(new(int32(7))))
		var methods []string
		for _, call := range r.Server.Calls() {
			methods = append(methods, call.Method)
		}
		wantEqual(r, methods, []string{"snapshot", "performBackup", "triggerImplicitTaskReconciliation",
			"triggerExplicitTaskReconciliation", "triggerExplicitTaskReconciliation"})
		wantEqual(r, r.Server.Calls()[4].Args.(*aurora.AuroraAdminTriggerExplicitTaskReconciliationArgs).Settings.GetBatchSize(), 7)
	})
}

func TestOffers(t *testing.T) {
	host := func(name string, attributes map[string]string) auroratest.Host {
		return auroratest.Host{Name: name, Attributes: attributes, CPU: 4, RAM: 1024, Disk: 2048, Ports: 10}
	}
	hosts := auroratest.WithHosts(host("a", nil), host("b", nil), host("c", nil), host("d", map[string]string{"dedicated": "shop/db"}))
	inBubble(t, func(r scene) {
		r.OK(errorOf(r.c.StartMaintenance("c")))
		maintenance, err := r.c.MaintenanceHosts()
		r.OK(err)
		wantEqual(r, maintenance, []string{"c"})

		offers, err := r.c.Offers()
		r.OK(err)
		wantEqual(r, []string{offers[3].Hostname, offers[3].ID.Value}, []string{"d", "offer-4"})

		report, err := r.c.AvailOfferReport()
		r.OK(err)
		group := func(n int64) OfferGroupReport {
			return OfferGroupReport{"cpus": {4: n}, "mem": {1024: n}, "disk": {2048: n}, "gpus": {0: n}, "ports": {10: n}}
		}
		wantEqual(r, report, OfferReport{"non-dedicated": group(2), "shop/db": group(1)})

		for job, want := range map[*AuroraJob]int64{
			tillJob(1):                                                  16,
			tillJob(1).AddPorts(3):                                      6,
			tillJob(1).GPU(1):                                           0,
			tillJob(1).AddLimitConstraint("host", 1):                    2,
			tillJob(1).AddValueConstraint("host", true, "a"):            8,
			tillJob(1).AddDedicatedConstraint("shop", "db"):             8,
			tillJob(1).AddDedicatedConstraint("shop", "absent"):         0,
			tillJob(1).Role("lab").AddDedicatedConstraint("shop", "db"): 0,
			NewJob(): -1,
		} {
			r.OK(job.BuildThermosPayload())
			got, err := r.c.FitTasks(job.TaskConfig(), offers)
			if got != want || (err != nil) != (want < 0) {
				r.Errorf("got %d, %v; want %d for %v", got, err, want, job.TaskConfig())
			}
		}

		r.Server.StepDown()
		got, err := r.c.FitTasks(tillJob(1).TaskConfig(), offers)
		r.Fails(err, kiruna.ErrUnavailable)
		wantEqual(r, got, -1)
	}, hosts)
}
