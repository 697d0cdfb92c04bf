package roll_test

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

const (
	hostA, hostB, hostC, hostD = "agent-01", "agent-02", "agent-03", "agent-04"

	none    = aurora.MaintenanceMode_NONE
	drained = aurora.MaintenanceMode_DRAINED
	running = aurora.ScheduleStatus_RUNNING

	rebootTime = 30 * time.Second
)

var errReboot = errors.New("no route to host")

// fleet is a fake scheduler in a synctest bubble, and a record of what happened to its hosts and tasks.
type fleet struct {
	*rig.Rig
	opts roll.Options // for the next run; Exec is reboot, unless a test changes it

	// around, if set, stands between the client and the fake.
	around func(req *http.Request, next http.RoundTripper) (*http.Response, error)

	mu       sync.Mutex
	homes    map[string][]string                      // by job name: where each instance starts
	crashing map[string]bool                          // by job name
	patch    func(auroratest.Task) auroratest.Outcome // what a task does on a host whose command has begun
	changes  []auroratest.TaskChange
	commands []string // the hosts whose command began, in order
	events   []roll.Event
}

// scenario runs a test beside six hosts in two racks, unless the options say otherwise.
func scenario(t *testing.T, name string, test func(*fleet), opts ...auroratest.Option) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &fleet{homes: map[string][]string{}, crashing: map[string]bool{}}
			f.opts = roll.Options{StateFile: filepath.Join(t.TempDir(), "roll.json"), Exec: f.reboot}
			f.Rig = rig.New(t, append([]auroratest.Option{
				auroratest.WithHosts(auroratest.Hosts(6)...),
				auroratest.WithPlacement(f.home), auroratest.WithOutcomes(f.outcome),
				auroratest.WithTaskHook(func(c auroratest.TaskChange) { f.locked(func() { f.changes = append(f.changes, c) }) }),
			}, opts...)...)
			test(f)
		})
	})
}

func (f *fleet) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fleet) home(t auroratest.Task) (host string) {
	f.locked(func() {
		if homes := f.homes[t.Job.Name]; t.AncestorID == "" && int(t.Instance) < len(homes) {
			host = homes[t.Instance]
		}
	})
	return host
}

// outcome has instance 0 of a crashing job fail soon after each start, and a one-off job finish after two minutes.
func (f *fleet) outcome(t auroratest.Task) (o auroratest.Outcome) {
	f.locked(func() {
		switch {
		case isOfferJob(t):
			o = auroratest.Outcome{Exit: aurora.ScheduleStatus_FINISHED, After: time.Second}
		case f.crashing[t.Job.Name] && t.Instance == 0:
			o = crashAfter(3 * time.Second)
		case !t.Config.IsService:
			o = auroratest.Outcome{Exit: aurora.ScheduleStatus_FINISHED, After: 2 * time.Minute}
		case f.patch != nil && slices.Contains(f.commands, t.Host):
			o = f.patch(t)
		}
	})
	return o
}

func crashAfter(d time.Duration) auroratest.Outcome {
	return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: d, Message: "segmentation fault"}
}

// isOfferJob reports whether a task is one by which the roll has a host's offer replaced.
func isOfferJob(t auroratest.Task) bool { return strings.HasPrefix(t.Job.Name, "kiruna-offer-") }

func (f *fleet) RoundTrip(req *http.Request) (*http.Response, error) {
	if f.around != nil {
		return f.around(req, f.Server.Client().Transport)
	}
	return f.Server.Client().Transport.RoundTrip(req)
}

// ok checks a call that was made behind the roll's back.
func (f *fleet) ok(resp *aurora.Response, err error) *aurora.Result_ {
	f.Helper()
	if err != nil || resp.ResponseCode != aurora.ResponseCode_OK {
		f.Fatalf("setting the scene: %v, %v", resp, err)
	}
	return resp.Result_
}

func (f *fleet) newClient() *kiruna.Client {
	return f.NewClient(kiruna.WithHTTPClient(&http.Client{Transport: f}))
}

func service(name string, constraints ...kiruna.Constraint) kiruna.Job {
	return kiruna.Job{
		Role: "shop", Environment: "prod", Name: name, Service: true, CPU: 0.25, RAM: 64, Disk: 64, Constraints: constraints,
		Processes: []kiruna.Process{{Name: "serve", Command: "./serve"}},
	}
}

func pinned(name, host string) kiruna.Job {
	return service(name, kiruna.Constraint{Name: "host", Values: []string{host}})
}

func onePerHost(name string) kiruna.Job {
	return service(name, kiruna.Constraint{Name: "host", Limit: 1})
}

func oneOff(name string) kiruna.Job {
	job := service(name)
	job.Service = false
	return job
}

func agents(n int) (names []string) {
	for _, h := range auroratest.Hosts(n) {
		names = append(names, h.Name)
	}
	return names
}

func hostSet(hosts ...string) *aurora.Hosts { return &aurora.Hosts{HostNames: hosts} }

// start creates a job with an instance on each of the hosts, and lets it run for a while.
func (f *fleet) start(job kiruna.Job, hosts ...string) {
	f.Helper()
	f.locked(func() { f.homes[job.Name] = hosts })
	job.Instances = len(hosts)
	config, err := job.Config()
	f.OK(err)
	f.ok(f.Server.Admin().CreateJob(f.Context(), config))
	time.Sleep(20 * time.Second)
}

// begin notes the start of a host's command, and checks that the host is empty and that the state file says so first.
func (f *fleet) begin(host string) {
	f.locked(func() { f.commands = append(f.commands, host) })
	if tasks := f.active(func(t auroratest.Task) bool { return t.Host == host }); len(tasks) > 0 {
		f.Errorf("the command began on %s, which has %v", host, tasks)
	}
	if state, err := roll.ReadState(f.opts.StateFile); err != nil || !slices.Contains(state.Names(roll.HostRunning), host) {
		f.Errorf("the command began on %s before the state file said so: %v, %v", host, state, err)
	}
}

// reboot is a command that takes a host down and brings it back.
func (f *fleet) reboot(ctx context.Context, host string) error {
	f.begin(host)
	if err := f.Server.StopAgent(host); err != nil {
		return err
	}
	select {
	case <-time.After(rebootTime):
		return f.Server.RestartAgent(host)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// run rolls hosts for at most limit, as a new process would.
func (f *fleet) run(limit time.Duration, hosts ...string) (roll.State, error) {
	ctx, cancel := context.WithTimeout(f.Context(), limit)
	defer cancel()
	return f.runUntil(ctx, hosts...)
}

func (f *fleet) runUntil(ctx context.Context, hosts ...string) (roll.State, error) {
	opts, c := f.opts, f.newClient()
	defer c.Close()
	opts.OnEvent = func(e roll.Event) {
		if f.locked(func() { f.events = append(f.events, e) }); f.opts.OnEvent != nil {
			f.opts.OnEvent(e)
		}
	}
	return roll.Run(ctx, c, hosts, opts)
}

// finish is a run that must bring every host to its end.
func (f *fleet) finish(hosts ...string) {
	f.Helper()
	state, err := f.run(time.Hour, hosts...)
	f.OK(err)
	f.Equal("finished hosts", state.Names(roll.HostDone, roll.HostSkipped), hosts)
	for _, host := range state.Names(roll.HostDone) {
		f.Equal("mode of "+host, f.mode(host), none)
	}
}

// stopAt is a run whose context ends at the first event of a kind.
func (f *fleet) stopAt(kind roll.EventKind, hosts ...string) (roll.State, error) {
	ctx, cancel := context.WithTimeout(f.Context(), time.Hour)
	defer cancel()
	f.opts.OnEvent = func(e roll.Event) {
		if e.Kind == kind {
			cancel()
		}
	}
	defer func() { f.opts.OnEvent = nil }()
	return f.runUntil(ctx, hosts...)
}

func (f *fleet) mode(host string) aurora.MaintenanceMode {
	return f.ok(f.Server.Admin().MaintenanceStatus(f.Context(), hostSet(host))).MaintenanceStatusResult_.Statuses[0].Mode
}

func (f *fleet) active(keep func(auroratest.Task) bool) []auroratest.Task {
	return slices.DeleteFunc(f.Server.Tasks(), func(t auroratest.Task) bool { return !slices.Contains(aurora.ACTIVE_STATES, t.Status) || !keep(t) })
}

func (f *fleet) tasksOf(job string) []auroratest.Task {
	return f.active(func(t auroratest.Task) bool { return t.Job.Name == job })
}

func (f *fleet) writes() int {
	return f.Server.Count("startMaintenance", "drainHosts", "slaDrainHosts", "endMaintenance", "forceTaskState", "startJobUpdate", "killTasks")
}

// said returns the lines of the events of some kinds.
func (f *fleet) said(kinds ...roll.EventKind) (lines []string) {
	for _, e := range f.events {
		if slices.Contains(kinds, e.Kind) {
			lines = append(lines, e.String())
		}
	}
	return lines
}

func states(s roll.State) (states []roll.HostState) {
	for _, h := range s.Hosts {
		states = append(states, h.State)
	}
	return states
}

func (f *fleet) wantUnknown(err error, hosts ...string) {
	f.Helper()
	f.Fails(err, kiruna.ErrOutcomeUnknown)
	if unknown, ok := errors.AsType[*roll.UnknownError](err); !ok || !slices.Equal(unknown.Hosts, hosts) {
		f.Fatalf("got error %v, want the command's outcome unknown on %v", err, hosts)
	}
}

func (f *fleet) marked() map[string]aurora.MaintenanceMode {
	return rig.Must(f.Client.HostsInMaintenance(f.Ctx))
}
