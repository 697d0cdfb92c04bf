package drain_test

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

const (
	hostA, hostB, hostC = "agent-01", "agent-02", "agent-03"

	none      = aurora.MaintenanceMode_NONE
	scheduled = aurora.MaintenanceMode_SCHEDULED
	draining  = aurora.MaintenanceMode_DRAINING
	drained   = aurora.MaintenanceMode_DRAINED

	running = aurora.ScheduleStatus_RUNNING
)

// cluster is a fake scheduler in a synctest bubble, and a record of what really happened in it.
type cluster struct {
	*auroratest.Server
	rig.T
	rig    *rig.Rig
	client *kiruna.Client
	events []drain.Event // of the drains that run made

	// around, if set, stands between the client and the fake.
	around func(req *http.Request, next http.RoundTripper) (*http.Response, error)

	mu       sync.Mutex
	homes    map[string][]string           // by job name: where each instance starts
	landOn   map[string]string             // by job name: where replacements go
	outcomes map[string]auroratest.Outcome // by job name: what new tasks do
	changes  []auroratest.TaskChange
}

func scenario(t *testing.T, name string, test func(*testing.T, *cluster), opts ...auroratest.Option) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, newCluster(t, opts...)) })
	})
}

func newCluster(t testing.TB, opts ...auroratest.Option) *cluster {
	c := &cluster{T: rig.T{TB: t}, homes: map[string][]string{}, landOn: map[string]string{}, outcomes: map[string]auroratest.Outcome{}}
	c.rig = rig.New(t, append([]auroratest.Option{
		auroratest.WithPlacement(func(task auroratest.Task) (host string) {
			c.locked(func() {
				host = c.landOn[task.Job.Name]
				if homes := c.homes[task.Job.Name]; task.AncestorID == "" && int(task.Instance) < len(homes) {
					host = homes[task.Instance]
				}
			})
			return host
		}),
		auroratest.WithOutcomes(func(task auroratest.Task) (outcome auroratest.Outcome) {
			c.locked(func() { outcome = c.outcomes[task.Job.Name] })
			return outcome
		}),
		auroratest.WithTaskHook(func(change auroratest.TaskChange) {
			c.locked(func() { c.changes = append(c.changes, change) })
		}),
	}, opts...)...)
	c.Server = c.rig.Server
	c.client = c.newClient()
	return c
}

func (c *cluster) newClient(opts ...kiruna.Option) *kiruna.Client {
	return c.rig.NewClient(append(opts, kiruna.WithHTTPClient(&http.Client{Transport: c}))...)
}

func (c *cluster) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.around != nil {
		return c.around(req, c.Client().Transport)
	}
	return c.Client().Transport.RoundTrip(req)
}

func (c *cluster) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// ok checks a call that was made behind the client's back.
func (c *cluster) ok(resp *aurora.Response, err error) {
	c.Helper()
	if err != nil || resp.ResponseCode != aurora.ResponseCode_OK {
		c.Errorf("setting the scene: %v, %v", resp, err)
	}
}

func key(name string) aurora.JobKey {
	return aurora.JobKey{Role: "shop", Environment: "prod", Name: name}
}

func service(name string) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, Service: true, CPU: 0.25, RAM: 64, Disk: 64,
		Processes: []kiruna.Process{{Name: "serve", Command: "./serve"}},
	}
}

func oneOff(name string) kiruna.Job {
	job := service(name)
	job.Service = false
	return job
}

// pinned returns a service that can run only on the given hosts.
func pinned(name string, hosts ...string) kiruna.Job {
	job := service(name)
	job.Constraints = []kiruna.Constraint{{Name: "host", Values: hosts}}
	return job
}

// guarded returns a service whose own SLA policy keeps count instances running.
func (c *cluster) guarded(name string, count int) kiruna.Job {
	quota := &aurora.ResourceAggregate{Resources: []*aurora.Resource{{NumCpus: new(99.0)}, {RamMb: new(int64(1e5))}, {DiskMb: new(int64(1e5))}}}
	c.ok(c.Admin().SetQuota(c.Context(), "shop", quota))
	job := service(name)
	job.Production, job.SLA = true, &kiruna.SLAPolicy{Count: &count, Duration: 20 * time.Second}
	return job
}

// place creates a job with an instance on each of the hosts.
func (c *cluster) place(job kiruna.Job, hosts ...string) {
	c.Helper()
	c.locked(func() { c.homes[job.Name] = hosts })
	job.Instances = len(hosts)
	config, err := job.Config()
	if err != nil {
		c.Error(err)
		return
	}
	c.ok(c.Admin().CreateJob(c.Context(), config))
}

// start is place, and then an hour's wait.
func (c *cluster) start(job kiruna.Job, hosts ...string) {
	c.Helper()
	c.place(job, hosts...)
	time.Sleep(time.Hour)
}

func (c *cluster) setOutcome(job string, outcome auroratest.Outcome) {
	c.locked(func() { c.outcomes[job] = outcome })
}

func (c *cluster) setLanding(job, host string) { c.locked(func() { c.landOn[job] = host }) }

func hostSet(hosts ...string) *aurora.Hosts { return &aurora.Hosts{HostNames: hosts} }

// run drains hosts, for at most limit, and records the events.
func (c *cluster) run(limit time.Duration, opts drain.Options, hosts ...string) (drain.Result, error) {
	ctx, cancel := context.WithTimeout(c.Context(), limit)
	defer cancel()
	then := opts.OnEvent
	opts.OnEvent = func(e drain.Event) {
		if c.events = append(c.events, e); then != nil {
			then(e)
		}
	}
	return drain.Run(ctx, c.client, hosts, opts)
}

// drain is a run that must succeed.
func (c *cluster) drain(opts drain.Options, hosts ...string) drain.Result {
	c.Helper()
	result, err := c.run(20*time.Minute, opts, hosts...)
	c.OK(err)
	for _, host := range result.Drained() {
		if left := c.active(func(t auroratest.Task) bool { return t.Host == host }); c.mode(host) != drained || len(left) > 0 {
			c.Errorf("%s is reported drained, but is %s with %d tasks", host, c.mode(host), len(left))
		}
	}
	return result
}

func (c *cluster) mode(host string) aurora.MaintenanceMode {
	resp, err := c.Admin().MaintenanceStatus(c.Context(), hostSet(host))
	c.OK(err)
	return resp.Result_.MaintenanceStatusResult_.Statuses[0].Mode
}

func (c *cluster) active(keep func(auroratest.Task) bool) []auroratest.Task {
	return slices.DeleteFunc(c.Tasks(), func(t auroratest.Task) bool { return !slices.Contains(aurora.ACTIVE_STATES, t.Status) || !keep(t) })
}

func (c *cluster) tasksOf(job string) []auroratest.Task {
	return c.active(func(t auroratest.Task) bool { return t.Job.Name == job })
}

// changesTo returns the times when a job's tasks entered a status.
func (c *cluster) changesTo(status aurora.ScheduleStatus, job string) (times []time.Time) {
	c.locked(func() {
		for _, change := range c.changes {
			if change.Job.Name == job && change.Status == status && !change.Deleted {
				times = append(times, change.Time)
			}
		}
	})
	return times
}

func (c *cluster) moves(job string) []time.Time {
	return c.changesTo(aurora.ScheduleStatus_DRAINING, job)
}

// wantMoves checks how many of a job's tasks were moved, and that no two moved within gap.
func (c *cluster) wantMoves(job string, n int, gap time.Duration) {
	c.Helper()
	moves := c.moves(job)
	if len(moves) != n {
		c.Errorf("%s had %d moves, want %d", job, len(moves), n)
	}
	for i := 1; i < len(moves); i++ {
		if d := moves[i].Sub(moves[i-1]); d < gap {
			c.Errorf("moves %d and %d of %s were %v apart, want at least %v", i, i+1, job, d, gap)
		}
	}
}

func (c *cluster) writes() int {
	return c.Count("startMaintenance", "drainHosts", "slaDrainHosts", "endMaintenance", "forceTaskState")
}

func (c *cluster) eventsOf(kind drain.EventKind) []drain.Event {
	return slices.DeleteFunc(slices.Clone(c.events), func(e drain.Event) bool { return e.Kind != kind })
}

// blocked returns the events that report a blocker, less those that only repeat the one before.
func (c *cluster) blocked(reason drain.Reason) []drain.Event {
	events := slices.DeleteFunc(c.eventsOf(drain.EventBlocked), func(e drain.Event) bool { return e.Blocker.Reason != reason })
	since := map[string]time.Time{}
	return slices.DeleteFunc(events, func(e drain.Event) bool {
		which, began := e.Host+e.Blocker.Job.Name, e.Time.Add(-e.Lasted)
		repeats := since[which].Equal(began)
		since[which] = began
		return repeats
	})
}

func states(r drain.Result) (states []drain.HostState) {
	for _, h := range r.Hosts {
		states = append(states, h.State)
	}
	return states
}
