package kiruna_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// The BenchmarkFleet benchmarks give the figures in docs/development/performance.md. Each is a scenario in real time, over
// loopback HTTP, that reports its own metrics: run them with -benchtime=1x.

const (
	fleetSize    = 1000
	fleetLatency = 5 * time.Millisecond
	samples      = 9 // for a median
)

// baseline works as gorealis does: one generated client over THttpClient with the JSON protocol, behind one mutex,
// and a ticker for each monitor.
type baseline struct {
	mu     sync.Mutex
	client *aurora.AuroraAdminClient
}

func newBaseline(b *testing.B, url string) *baseline {
	transport, err := thrift.NewTHttpClient(url + "/api")
	if err != nil {
		b.Fatal(err)
	}
	return &baseline{client: aurora.NewAuroraAdminClientFactory(transport, thrift.NewTJSONProtocolFactory())}
}

func (l *baseline) tasks(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	resp, err := l.client.GetTasksStatus(ctx, &query)
	if err != nil {
		return nil, err
	}
	return resp.Result_.ScheduleStatusResult_.Tasks, nil
}

func (l *baseline) monitorUpdate(ctx context.Context, key kiruna.UpdateKey, want []aurora.JobUpdateStatus) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		<-ticker.C
		l.mu.Lock()
		resp, err := l.client.GetJobUpdateSummaries(ctx, &aurora.JobUpdateQuery{Key: key.Thrift(), UpdateStatuses: want})
		l.mu.Unlock()
		if err != nil || len(resp.Result_.GetJobUpdateSummariesResult_.UpdateSummaries) > 0 {
			return err
		}
	}
}

type taskReader func(context.Context, aurora.TaskQuery) ([]*aurora.ScheduledTask, error)

// benchRig returns a fake on a loopback port, and a client with the default HTTP transport.
func benchRig(b *testing.B, opts ...auroratest.Option) *cluster {
	b.ReportMetric(0, "ns/op")
	server := auroratest.Start(b, append(opts, auroratest.WithCallLimit(0))...)
	r := &cluster{&rig.Rig{T: rig.T{TB: b}, Ctx: b.Context(), Server: server}}
	r.Client = r.clientAt(r.Server.URL)
	return r
}

func (r *cluster) clientAt(url string) *kiruna.Client {
	c, err := kiruna.NewClient(kiruna.WithURL(url))
	r.OK(err)
	r.Cleanup(func() { c.Close() })
	return c
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

func BenchmarkFleetRequests(b *testing.B) {
	const rounds = 3
	for _, f := range []fleet{updateFleet, instanceFleet, hostFleet} {
		b.Run(f.name, func(b *testing.B) {
			r := benchRig(b, f.cluster(fleetSize))
			waits := fleetWaits(fleetSize, false, f.prepare(r, fleetSize))
			r.Server.Inject(auroratest.Fault{Delay: fleetLatency})
			r.Server.ResetCalls()
			defer r.launch(waits)()
			time.Sleep(time.Second * 3 / 4)
			b.ReportMetric(float64(r.Server.Count()), "first-check-requests")
			r.Server.ResetCalls()
			time.Sleep(rounds * time.Second)
			b.ReportMetric(float64(r.Server.Count())/rounds, "requests/round")
		})
	}
}

func BenchmarkFleetChangeToReturn(b *testing.B) {
	aborted := []aurora.JobUpdateStatus{aurora.JobUpdateStatus_ABORTED}
	r := benchRig(b)
	r.measureChanges(b, "", r.Client.GetTasksStatus, func(key kiruna.UpdateKey) error {
		return dropResult(r.Client.MonitorJobUpdateStatus(r.Ctx, key, aborted))
	})
	r = benchRig(b)
	base := newBaseline(b, r.Server.URL)
	r.measureChanges(b, "baseline-", base.tasks, func(key kiruna.UpdateKey) error { return base.monitorUpdate(r.Ctx, key, aborted) })
}

// measureChanges aborts a thousand monitored updates over ten seconds. It reports how late the monitors return, and how
// long an unrelated call takes while all of them wait.
func (r *cluster) measureChanges(b *testing.B, label string, read taskReader, monitor func(kiruna.UpdateKey) error) {
	keys := r.blockedUpdates(fleetSize)
	r.Server.Inject(auroratest.Fault{Delay: fleetLatency})
	returned := make([]time.Time, len(keys))
	var running sync.WaitGroup
	for i, key := range keys {
		running.Go(func() {
			if err := monitor(key); err != nil {
				b.Error(err)
			}
			returned[i] = time.Now()
		})
	}
	time.Sleep(2 * time.Second)
	start := time.Now()
	r.OK(dropResult(read(r.Ctx, aurora.TaskQuery{Role: new("other")})))
	b.ReportMetric(millis(time.Since(start)), label+"other-call-ms")

	changed := make([]time.Time, len(keys))
	start = time.Now()
	for i, key := range keys {
		time.Sleep(time.Until(start.Add(time.Duration(i) * 10 * time.Second / fleetSize)))
		changed[i] = time.Now()
		r.accepted(r.Server.Admin().AbortJobUpdate(r.Ctx, key.Thrift(), ""))
	}
	running.Wait()
	late := make([]time.Duration, len(keys))
	for i := range late {
		late[i] = returned[i].Sub(changed[i])
	}
	slices.Sort(late)
	b.ReportMetric(millis(late[len(late)*99/100]), label+"p99-ms")
}

func BenchmarkFleetCalls(b *testing.B) {
	r := benchRig(b)
	query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{new(r.run(namedService("till", 1, "v1")))}}
	r.Server.Inject(auroratest.Fault{Delay: fleetLatency})
	rate := func(read taskReader) float64 {
		var (
			calls   atomic.Int64
			running sync.WaitGroup
		)
		start := time.Now()
		for range 64 {
			running.Go(func() {
				for time.Since(start) < 2*time.Second {
					if tasks, err := read(r.Ctx, query); len(tasks) != 1 {
						b.Errorf("%d tasks, %v", len(tasks), err)
						return
					}
					calls.Add(1)
				}
			})
		}
		running.Wait()
		return float64(calls.Load()) / time.Since(start).Seconds()
	}
	ours, theirs := rate(r.Client.GetTasksStatus), rate(newBaseline(b, r.Server.URL).tasks)
	b.ReportMetric(ours, "calls/s")
	b.ReportMetric(theirs, "baseline-calls/s")
	b.ReportMetric(ours/theirs, "times-baseline")
}

func BenchmarkFleetRead(b *testing.B) {
	const tasks = 10000
	r := benchRig(b, instanceFleet.cluster(tasks))
	for _, name := range []string{"a", "b", "c", "d"} {
		r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, r.submit(namedService(name, tasks/4, "./serve --quiet")), tasks/4)))
	}
	url := replayFirstReply(b, r.Server.URL)
	timeOf := func(read taskReader) time.Duration {
		runtime.GC()
		start := time.Now()
		if got, err := read(r.Ctx, aurora.TaskQuery{}); len(got) != tasks {
			b.Fatalf("%d tasks, %v", len(got), err)
		}
		return time.Since(start)
	}
	var ourTimes, theirTimes []time.Duration
	for range samples { // with new clients, whose first sequence number is the one in the replayed reply
		ourTimes = append(ourTimes, timeOf(r.clientAt(url).GetTasksStatus))
		theirTimes = append(theirTimes, timeOf(newBaseline(b, url).tasks))
	}
	ours, theirs := median(ourTimes), median(theirTimes)
	b.ReportMetric(millis(ours), "ms")
	b.ReportMetric(millis(theirs), "baseline-ms")
	b.ReportMetric(float64(theirs)/float64(ours), "times-faster")
}

// replayFirstReply starts a proxy that answers every call in a protocol with the first reply that it got in it,
// uncompressed. That keeps the fake's own work out of a measurement.
func replayFirstReply(b *testing.B, url string) string {
	var replies sync.Map
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accept := r.Header.Get("Accept")
		if _, ok := replies.Load(accept); !ok {
			req, _ := http.NewRequestWithContext(r.Context(), http.MethodPost, url+"/api", r.Body)
			req.Header = http.Header{"Accept": {accept}, "Content-Type": r.Header["Content-Type"][:1]}
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				b.Error(err)
				return
			}
			defer resp.Body.Close()
			body, _ := io.ReadAll(resp.Body) // a short body fails to decode
			replies.Store(accept, body)
		}
		body, _ := replies.Load(accept)
		_, _ = w.Write(body.([]byte))
	}))
	b.Cleanup(proxy.Close)
	return proxy.URL
}

func BenchmarkFleetGrowth(b *testing.B) {
	for _, f := range []fleet{updateFleet, instanceFleet, hostFleet} {
		b.Run(f.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			smallTime, smallMemory := f.cost(b, fleetSize)
			largeTime, largeMemory := f.cost(b, 10*fleetSize)
			b.ReportMetric(millis(largeTime), "ms-for-10000")
			b.ReportMetric(float64(largeTime)/float64(smallTime), "times-the-time")
			b.ReportMetric(largeMemory/smallMemory, "times-the-memory")
			b.ReportMetric(largeMemory/(10*fleetSize)/1024, "KB/monitor")
		})
	}
}

// cost returns the time for a burst of n monitors to check and return, and the bytes that n hold while they wait.
func (f fleet) cost(b *testing.B, n int) (time.Duration, float64) {
	r := benchRig(b, f.cluster(n))
	defer r.Server.Close()
	wait := f.prepare(r, n)
	never, there := fleetWaits(n, false, wait), fleetWaits(n, true, wait)

	before := bytesInUse()
	stop := r.launch(never, kiruna.Interval(time.Hour))
	time.Sleep(2 * time.Second)
	held := bytesInUse() - before
	stop()

	var times []time.Duration
	for range samples {
		runtime.GC()
		var running sync.WaitGroup
		start := time.Now()
		for _, wait := range there {
			running.Go(func() {
				if err := wait(r.Ctx, r.Client); err != nil {
					b.Error(err)
				}
			})
		}
		running.Wait()
		times = append(times, time.Since(start))
	}
	return median(times), held
}

// bytesInUse counts the heap and goroutines' stacks.
func bytesInUse() float64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
