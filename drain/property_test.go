package drain_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var clusters = flag.Int("clusters", 0, "how many random clusters TestRandomClusters drains, if not 40")

// halfWriteWait is how long a read may be held until it can see half a write.
const halfWriteWait = 200 * time.Millisecond

// decisionAge is the most that can pass between a read and the arrival of a write that it led to:
// a held read, and the second that a write has to start, with twice the time of a snapshot's two reads of tasks.
const decisionAge = 1100*time.Millisecond + 5*halfWriteWait

// TestRandomClusters drains clusters through crashes, failovers, lost and late requests, wrong clocks, reads of half a
// write, and deaths of the drainer. It judges each move by the scheduler's own record.
func TestRandomClusters(t *testing.T) {
	var moves, runs, halfWrites, stops, covered int
	n := cmp.Or(*clusters, rig.Seeds(40))
	for seed := range uint64(n) {
		random := rand.New(rand.NewPCG(seed, 0))
		hosts := auroratest.Hosts(3 + random.IntN(5))
		var timings auroratest.Timings
		if seed%3 == 0 { // as slow as a stock scheduler
			timings = auroratest.Timings{Schedule: time.Duration(500+random.IntN(5000)) * time.Millisecond, Start: 2 * time.Second, DrainPoll: time.Minute}
		}
		if seed%3 == 1 { // tasks end while the next round's reads are held
			timings.Kill = time.Second + time.Duration(random.IntN(400))*time.Millisecond
		}
		offerFilter := time.Duration(seed%2) * 5 * time.Second
		skew := []time.Duration{0, -10 * time.Second, 10 * time.Second, -3 * time.Hour, 3 * time.Hour}[random.IntN(5)]
		scenario(t, fmt.Sprint("seed ", seed), func(t *testing.T, c *cluster) {
			x := &trial{cluster: c, Rand: random}
			x.build(hosts)
			defer x.injectFaults()()
			runs += x.drainToTheEnd()
			moves += x.checkMoves()
			x.checkSLADrains()
			covered += x.checkSurge()
			stops += len(x.eventsOf(drain.EventTaskStopped))
			halfWrites += len(slices.DeleteFunc(x.Calls(), func(call auroratest.Call) bool { return !call.HalfWrite }))
		}, auroratest.WithSeed(seed), auroratest.WithHosts(hosts...), auroratest.WithEndpoints(2), auroratest.WithTimings(timings), auroratest.WithClockSkew(skew),
			auroratest.WithOfferFilter(offerFilter))
	}
	t.Logf("%d clusters, %d runs, %d moves of serving tasks judged, %d reads of half a write, %d pinned tasks stopped, %d moves beside a spare",
		n, runs, moves, halfWrites, stops, covered)
	if moves < n || n >= 40 && (halfWrites < n/20 || stops < n/20 || covered < n/4) {
		t.Error("too few moves, half-seen writes, stops or spares to prove anything")
	}
}

// trial is one random cluster and its drain.
type trial struct {
	*cluster
	*rand.Rand
	hosts []string // to drain
	opts  drain.Options
	sizes map[aurora.JobKey]int // of the services that surge
}

func (x *trial) upTo(d time.Duration) time.Duration {
	return time.Duration(1+x.Int64N(d.Milliseconds())) * time.Millisecond
}

func (x *trial) build(hosts []auroratest.Host) {
	for _, h := range hosts[:1+x.IntN(len(hosts)-1)] {
		x.hosts = append(x.hosts, h.Name)
	}
	x.opts = drain.Options{
		MaxParallel: 1 + x.IntN(2), MinHealthy: 4*time.Second + x.upTo(2*time.Second),
		Overrides: map[aurora.JobKey]drain.Budget{key("job0"): {MaxParallel: x.IntN(4)}},
		System:    []string{"*/*/job3"}, IgnoreSystem: x.IntN(4) == 0,
	}
	x.sizes = map[aurora.JobKey]int{}
	needsDeadline := x.IntN(5) == 0
	for i := range 1 + x.IntN(4) {
		homes := make([]string, 1+x.IntN(7))
		for j := range homes {
			homes[j] = hosts[x.IntN(len(hosts))].Name
		}
		job := service(fmt.Sprint("job", i))
		switch x.IntN(12) {
		case 0:
			job, needsDeadline = oneOff(job.Name), true
		case 1:
			x.setLanding(job.Name, x.hosts[0])
			needsDeadline = true
		case 2:
			job = x.guarded(job.Name, len(homes)-1)
			job.SLA.Duration, needsDeadline = time.Second, needsDeadline || x.opts.IgnoreSystem
		case 3:
			x.setOutcome(job.Name, auroratest.Outcome{Kill: x.upTo(5 * time.Second)})
		}
		if x.IntN(3) == 0 {
			if job.SLA == nil && x.IntN(2) == 0 {
				homes = homes[:1]
			}
			if x.opts.Surge = append(x.opts.Surge, drain.Pattern("*/*/"+job.Name)); job.Service {
				x.sizes[job.Key()] = len(homes)
			}
		}
		x.place(job, homes...)
		time.Sleep(x.upTo(10 * time.Second))
	}
	if !needsDeadline && !x.opts.IgnoreSystem && x.IntN(3) == 0 {
		x.place(onePerHost("each"), agents(1, len(hosts))...)
		time.Sleep(time.Minute)
		x.opts.StopPinned, x.opts.PostDrain, x.opts.MaxPostDrains = true, x.reboot, 1+x.IntN(3)
	}
	if needsDeadline {
		x.opts.Deadline = time.Now().Add(x.upTo(time.Minute))
	}
}

// reboot returns a host to service, after any late request for it has arrived. A rerun leaves the host out.
func (x *trial) reboot(_ context.Context, host string) error {
	time.Sleep(10 * time.Second)
	for {
		if resp, err := x.Admin().EndMaintenance(x.Context(), hostSet(host)); err == nil && resp.ResponseCode == aurora.ResponseCode_OK {
			x.locked(func() { x.hosts = slices.DeleteFunc(slices.Clone(x.hosts), func(h string) bool { return h == host }) })
			return nil
		}
		time.Sleep(time.Second) // a failover
	}
}

// injectFaults schedules the faults, and returns a function that cancels the rest.
func (x *trial) injectFaults() (stop func()) {
	var (
		timers []*time.Timer
		mu     sync.Mutex
	)
	sometime := func(f func()) {
		timers = append(timers, time.AfterFunc(x.upTo(time.Minute), func() { mu.Lock(); defer mu.Unlock(); f() }))
	}
	for range x.IntN(6) {
		victim := x.Int()
		sometime(func() {
			if tasks := x.active(func(t auroratest.Task) bool { return t.Status == running }); len(tasks) > 0 {
				_ = x.ReportTask(tasks[victim%len(tasks)].ID, aurora.ScheduleStatus_FAILED, "") // it may have just ended
			}
		})
	}
	for range x.IntN(3) {
		gap := x.upTo(8 * time.Second)
		sometime(func() { x.Failover(gap) })
	}
	kinds := []auroratest.FaultKind{auroratest.Transient, auroratest.DropBefore, auroratest.DropAfter, auroratest.CutReply, auroratest.PersistAfter}
	for range x.IntN(8) {
		fault := auroratest.Fault{Times: 1 + x.IntN(8), Late: x.upTo(3 * time.Second), Kind: kinds[x.IntN(len(kinds))]}
		fault.Method = []string{"forceTaskState", "forceTaskState", "drainHosts", "slaDrainHosts", "", "startJobUpdate", "abortJobUpdate", "killTasks", "addInstances"}[x.IntN(9)]
		if fault.Method != "slaDrainHosts" && fault.Method != "" && x.IntN(2) == 0 {
			fault.Kind = auroratest.ApplyLate
		}
		sometime(func() { x.Inject(fault) })
	}
	for range x.IntN(4) {
		fault := auroratest.Fault{Method: "getTasksWithoutConfigs", HalfWrite: halfWriteWait, Times: x.IntN(80)}
		sometime(func() { x.Inject(fault) })
	}
	return func() {
		for _, timer := range timers {
			timer.Stop()
		}
	}
}

// drainToTheEnd kills the drainer a few times, lets it finish, and returns the number of runs.
func (x *trial) drainToTheEnd() (runs int) {
	for kills := x.IntN(5); ; kills-- {
		limit := 30 * time.Minute
		if kills > 0 {
			limit = x.upTo(40 * time.Second)
		}
		runs++
		x.client = x.newClient()
		opts := x.opts
		opts.OnEvent = x.checkEvent
		result, err := x.run(limit, opts, x.hosts...)
		switch {
		case len(x.hosts) == 0 && err != nil: // it was killed during the last reboot
			return runs
		case err == nil:
			x.checkDone(result)
			return runs
		case errors.Is(err, kiruna.ErrOutcomeUnknown) && kills > -60: // a lost slaDrainHosts
		case kills > 0 && errors.Is(err, context.DeadlineExceeded):
		case x.opts.IgnoreSystem && slices.ContainsFunc(result.Hosts[0].Blockers, func(b drain.Blocker) bool { return b.Reason == drain.ReasonReturned }):
			x.OK(drain.RemoveSpares(x.Context(), x.client, x.hosts, x.opts))
			return runs // a host that stays SCHEDULED keeps getting its task back
		default:
			x.Fatal(err)
		}
	}
}

func (x *trial) checkEvent(e drain.Event) {
	if left := x.active(func(t auroratest.Task) bool { return t.Host == e.Host }); e.Kind == drain.EventHostDrained && len(left) > 0 {
		x.Errorf("%s is reported drained with %v on it", e.Host, left)
	}
}

// checkDone checks that the hosts are as reported, and that each task that was moved has had a healthy replacement.
func (x *trial) checkDone(result drain.Result) {
	for _, h := range result.Hosts {
		if h.State != drain.HostDrained && (h.State != drain.HostCleared || !x.opts.IgnoreSystem) {
			x.Errorf("Run succeeded, but %s is %s", h.Host, h.State)
		}
	}
	changes := x.history()
	for i, move := range changes {
		if move.Status != aurora.ScheduleStatus_DRAINING || !move.Config.IsService || x.notAwaited(move) || x.isSpare(move.Task) {
			continue
		}
		recovered := x.healthyAt(changes, time.Now(), move.Job)[move.Instance]
		for _, later := range changes[i+1:] {
			recovered = recovered || later.Time.After(move.Time) && x.healthyAt(changes, later.Time, move.Job)[move.Instance]
		}
		if !recovered {
			x.Errorf("Run succeeded before %s had a healthy replacement", move.ID)
		}
	}
}

// notAwaited reports whether a drain may end without a replacement for a task: it was stopped, or crashes by itself.
func (x *trial) notAwaited(move auroratest.TaskChange) bool {
	return slices.ContainsFunc(x.events, func(e drain.Event) bool {
		return e.Kind == drain.EventTaskStopped && e.Task.ID == move.ID && move.Job == key("each") ||
			e.Warning.Kind == drain.WarningCrashing && e.Warning.Job == move.Job
	})
}

func (x *trial) history() (changes []auroratest.TaskChange) {
	x.locked(func() { changes = slices.Clone(x.changes) })
	return changes
}

// healthyAt says, for each instance of a job, whether it was healthy just before a time.
func (x *trial) healthyAt(changes []auroratest.TaskChange, at time.Time, job aurora.JobKey) map[int32]bool {
	healthy := map[int32]bool{}
	for _, c := range changes {
		if c.Job == job && c.Time.Before(at) && !x.isSpare(c.Task) {
			healthy[c.Instance] = c.Status == running && at.Sub(c.Time) >= x.opts.MinHealthy
		}
	}
	return healthy
}

// checkMoves checks every move of a serving task before the deadline, and returns how many there were. Every unhealthy
// instance counts, except one that crashed after the drainer had decided.
func (x *trial) checkMoves() (judged int) {
	changes := x.history()
	for i, move := range changes {
		forced := !x.opts.Deadline.IsZero() && !move.Time.Before(x.opts.Deadline)
		if move.Status != aurora.ScheduleStatus_DRAINING {
			continue
		}
		decided := x.asked(move).Add(-decisionAge)
		wasServing := move.From == running && slices.ContainsFunc(changes, func(c auroratest.TaskChange) bool {
			return c.ID == move.ID && c.Status == running && c.Time.Before(decided)
		})
		if wasServing && x.opts.IgnoreSystem && move.Job == key("job3") || wasServing && !forced && !move.Config.IsService {
			x.Errorf("%s was moved, and should have been left", move.ID)
		}
		if !wasServing || forced || move.Config.SlaPolicy != nil || x.isSpare(move.Task) {
			continue
		}

		judged++
		healthy, before := x.healthyAt(changes[:i+1], move.Time.Add(1), move.Job), x.healthyAt(changes, decided, move.Job)
		for _, c := range changes[:i] {
			crashedSince := c.Status == aurora.ScheduleStatus_FAILED && c.From == running && !c.Time.Before(decided)
			if c.Job == move.Job && crashedSince && (before[c.Instance] || x.healthyAt(changes, c.Time, c.Job)[c.Instance]) {
				healthy[c.Instance] = true
			}
		}
		down := 0
		for _, ok := range healthy {
			if !ok {
				down++
			}
		}
		if budget := cmp.Or(x.opts.Overrides[move.Job].MaxParallel, x.opts.MaxParallel); down > budget {
			x.Errorf("moving %s at %v left %d instances unhealthy, with a budget of %d: %v", move.ID, move.Time, down, budget, healthy)
		}
	}
	return judged
}

func (x *trial) isSpare(t auroratest.Task) bool {
	size, surges := x.sizes[t.Job]
	return surges && int(t.Instance) >= size
}

// checkSurge checks that each job that surges ends as it began, with no update active, and that before the deadline the
// drain never stopped its last RUNNING task. It returns the number of moves that a spare stood in for.
func (x *trial) checkSurge() (covered int) {
	time.Sleep(time.Minute) // for late requests
	for job, size := range x.sizes {
		if left := x.tasksOf(job.Name); len(left) != size || slices.ContainsFunc(left, x.isSpare) {
			x.Errorf("%s had %d instances, and is left with %d, or with a spare", job.Name, size, len(left))
		}
	}
	x.wantNoLease()

	changes := x.history()
	for i, stop := range changes {
		_, surges := x.sizes[stop.Job]
		forced := !x.opts.Deadline.IsZero() && !stop.Time.Before(x.opts.Deadline)
		if !surges || forced || stop.From != running || stop.Status != aurora.ScheduleStatus_DRAINING && stop.Status != aurora.ScheduleStatus_KILLING {
			continue
		}
		decided := stop.Time.Add(-decisionAge - 3*time.Second) // a kill too may have been late
		if stop.Status == aurora.ScheduleStatus_DRAINING {
			decided = x.asked(stop).Add(-decisionAge)
		}
		// What crashed or started since the drainer decided is not its doing.
		serving, wasServing := map[string]auroratest.Task{}, false
		for _, c := range changes[:i+1] {
			switch {
			case c.Job != stop.Job:
			case c.Status == running:
				serving[c.ID], wasServing = c.Task, wasServing || c.ID == stop.ID && c.Time.Before(decided)
			case c.Status != aurora.ScheduleStatus_FAILED || c.Time.Before(decided):
				delete(serving, c.ID)
			}
		}
		hasSpare := slices.ContainsFunc(slices.Collect(maps.Values(serving)), x.isSpare)
		switch {
		case !wasServing:
		case len(serving) == 0:
			x.Errorf("%s is down at %v, since %s is %s", stop.Job.Name, stop.Time, stop.ID, stop.Status)
		case x.isSpare(stop.Task) || stop.Config.SlaPolicy != nil:
		case !hasSpare:
			x.Errorf("%s was moved at %v with no spare RUNNING", stop.ID, stop.Time)
		default:
			covered++
		}
	}
	return covered
}

// asked returns when the request that caused a move arrived, which may be long before it was applied.
func (x *trial) asked(move auroratest.TaskChange) time.Time {
	var cause auroratest.Call
	for _, call := range x.Calls("forceTaskState", "drainHosts", "slaDrainHosts") {
		names := slices.Contains(hostsOf(call), move.Host)
		if args, ok := call.Args.(*aurora.AuroraAdminForceTaskStateArgs); ok {
			names = args.TaskId == move.ID
		}
		if names && call.Applied && !call.AppliedAt.After(move.Time) && call.AppliedAt.After(cause.AppliedAt) {
			cause = call
		}
	}
	if !cause.Applied {
		x.Fatalf("nothing asked for the move of %s", move.ID)
	}
	return cause.Time
}

func hostsOf(call auroratest.Call) []string {
	if args, ok := call.Args.(interface{ GetHosts() *aurora.Hosts }); ok {
		return args.GetHosts().HostNames
	}
	return nil
}

func (x *trial) checkSLADrains() {
	done := map[string]bool{}
	for _, call := range x.Calls("slaDrainHosts") {
		for _, host := range hostsOf(call) {
			if done[host] {
				x.Errorf("%s was handed over twice", host)
			}
			done[host] = done[host] || call.Applied
		}
	}
}
