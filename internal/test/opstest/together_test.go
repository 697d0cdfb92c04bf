package opstest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// Two or three operations run at once on the same jobs, each in a process of its own and with no option for safety.
// Leaders change, replies are lost, requests come late, and processes are killed and run again.
//
// A seed fixes the scene and the faults, but not the order of goroutines, so a rerun may need -count.
func TestOperationsTogether(t *testing.T) {
	eachSeed(t, 30, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed)
		w.run()
		if faults := w.judge(); len(faults) > 0 {
			t.Errorf("%s\nrerun: go test ./internal/test/opstest -run Together -seed %d -v", w.tell(faults), seed)
		}
	})
}

// patience is the time in which everything must end.
const patience = 45 * time.Minute

// A world is one seed's cluster, jobs and operations.
type world struct {
	*rig.Rig
	seed   uint64
	random *rand.Rand // only for setting the scene
	began  time.Time

	size      int // of the job till at the start; the job stock has stockSize
	batchSize int // of its updates
	actors    []*actor
	faulty    float64       // the share of requests that go wrong
	latency   time.Duration // the most that any other takes
	failovers []failover

	writesSent atomic.Int32

	mu      sync.Mutex
	changes []auroratest.TaskChange
	lines   []line // the story
	faults  []line // those seen as they happened
}

// A failover begins some time after the last has ended.
type failover struct{ after, gap time.Duration }

const stockSize = 2

func (w *world) till(instances int, version string) kiruna.Job {
	job := rig.Till(instances, version)
	job.Update.BatchSize = w.batchSize
	return job
}

// stock is a second service, which only drains and rolls disturb.
func stock() kiruna.Job {
	job := rig.Till(stockSize, "v1")
	job.Name = "stock"
	return job
}

func badCrashes(t auroratest.Task) (o auroratest.Outcome) {
	if rig.Version(t.Config) == "bad" {
		o = auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: 3 * time.Second}
	}
	return o
}

// someBudget is mostly 1, since two operations that take one instance each cannot pass a budget of 2.
func (w *world) someBudget() int { return 1 + w.random.IntN(10)/9 }

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d))).Truncate(time.Millisecond)
}

func newWorld(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 1))
	w := &world{seed: seed, random: random}
	w.size = pick(random, 1, 2, 2, 2, 3, 4)
	w.batchSize = w.someBudget()
	w.faulty = pick(random, 0, 0.05, 0.2)
	w.latency = pick(random, 0, 0, 50*time.Millisecond, 500*time.Millisecond, 2*time.Second)
	for range pick(random, 0, 0, 1, 2) {
		longest := pick(random, 10*time.Second, 90*time.Second)
		w.failovers = append(w.failovers, failover{w.upTo(time.Minute), w.upTo(longest)})
	}
	w.actors = w.cast()

	opts := []auroratest.Option{
		auroratest.WithSeed(seed), auroratest.WithHosts(auroratest.Hosts(8)...), auroratest.WithEndpoints(2),
		auroratest.WithTimings(auroratest.Timings{
			Start: pick(random, time.Second, 8*time.Second, 20*time.Second, 20*time.Second),
			Kill:  pick(random, 100*time.Millisecond, 2*time.Second, 8*time.Second),
		}),
		auroratest.WithOfferFilter(pick(random, 0, 5*time.Second)), auroratest.WithRandomPlacement(),
		auroratest.WithClockSkew(pick(random, 0, -time.Hour, time.Hour)), auroratest.WithTaskHook(w.observe),
		auroratest.WithOutcomes(badCrashes), auroratest.WithLogin("setup", "secret"),
	}
	for _, a := range w.actors {
		opts = append(opts, auroratest.WithLogin(a.name, "secret"))
	}
	w.Rig = rig.New(t, opts...)
	w.Client = w.NewClient(kiruna.WithBasicAuth("setup", "secret"))
	for _, job := range []kiruna.Job{stock(), w.till(w.size, "v0"), w.till(w.size, "v1")} {
		w.StartUpdate(job)
		time.Sleep(5 * time.Minute)
	}
	w.chooseHosts()
	if w.latency == 0 && random.IntN(3) == 0 {
		w.Server.Inject(auroratest.Fault{HalfWrite: 300 * time.Millisecond})
	}
	w.Server.ResetCalls()
	w.began = time.Now()
	return w
}

// cast chooses the operations. To meet in the narrow places, some begin together, and some as another writes.
func (w *world) cast() (actors []*actor) {
	for i := range 2 + w.random.IntN(2) {
		a := &actor{
			world: w, kind: pick(w.random, kinds...), budget: w.someBudget(),
			start:   w.upTo(pick(w.random, time.Millisecond, time.Millisecond, 5*time.Second, 30*time.Second)),
			count:   pick(w.random, w.size, w.size, w.size+1, max(w.size-1, 1)),
			version: fmt.Sprint("v", i+2), option: pick(w.random, false, true),
			random: rand.New(rand.NewPCG(w.seed, uint64(i)+2)),
		}
		a.name = fmt.Sprint(a.kind, i+1)
		if i > 0 {
			a.startAtWrite = w.random.Int32N(6)
		}
		if a.kind == failing {
			a.version = "bad"
		}
		if a.kind == scaling {
			a.count = 1 + w.random.IntN(w.size+2)
		}
		if w.random.IntN(3) == 0 {
			a.killAtWrite, a.killDelay = 1+w.random.IntN(7), w.upTo(pick(w.random, time.Millisecond, 15*time.Second))
		}
		actors = append(actors, a)
	}
	return actors
}

// chooseHosts gives each drain and roll one or two hosts, those with tasks of till first. Now and then two share one.
func (w *world) chooseHosts() {
	var hosts []string
	tasks := w.Active(rig.TillKey)
	w.random.Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	for _, task := range append(tasks, w.Active(stock().Key())...) {
		if !slices.Contains(hosts, task.Host) {
			hosts = append(hosts, task.Host)
		}
	}
	next := 0
	for _, a := range w.actors {
		if !a.drains() {
			continue
		}
		if next > 0 && w.random.IntN(5) == 0 {
			next--
		}
		for range min(pick(w.random, 1, 1, 2), len(hosts)) {
			a.hosts = append(a.hosts, hosts[next%len(hosts)])
			next++
		}
	}
}

func (w *world) run() {
	ctx, cancel := context.WithTimeout(w.Ctx, patience)
	defer cancel()
	var wg sync.WaitGroup
	for _, a := range w.actors {
		wg.Go(func() { a.run(ctx) })
	}
	wg.Go(func() {
		for _, f := range w.failovers {
			time.Sleep(f.after)
			w.say("failover, for %v", f.gap)
			w.Server.Failover(f.gap)
			time.Sleep(f.gap)
		}
	})
	wg.Wait()
	time.Sleep(5 * time.Minute) // for late requests, reboots and the last tasks
}

func (w *world) observe(change auroratest.TaskChange) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes = append(w.changes, change)
}
