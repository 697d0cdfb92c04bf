package roll_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

// meter counts requests and their bytes, both ways, by path. Each round begins by asking for the hosts' modes.
type meter struct {
	next http.RoundTripper

	mu              sync.Mutex
	rounds          float64
	requests, bytes map[string]float64
}

func (m *meter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := m.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests[req.URL.Path]++
	m.bytes[req.URL.Path] += float64(len(body)) + float64(req.ContentLength)
	copied := *resp
	copied.Body = io.NopCloser(bytes.NewReader(body))
	return &copied, err
}

func (m *meter) countRound(_ context.Context, a kiruna.Attempt) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if a.Method == "maintenanceStatus" {
		m.rounds++
	}
}

// BenchmarkPlan plans a roll of 1,000 hosts with 50,000 tasks, and of a tenth of that. It fails if the bytes grow much
// faster than the cluster.
func BenchmarkPlan(b *testing.B) {
	for b.Loop() {
		var traffic []float64
		for _, size := range []int{100, 1000} {
			c, names, m := largeFleet(b, size, 50)
			began := time.Now()
			p, err := roll.Plan(b.Context(), c, names, roll.Options{})
			if err != nil || len(p.Groups) != size {
				b.Fatalf("%v: %v", p, err)
			}
			b.ReportMetric(time.Since(began).Seconds(), fmt.Sprintf("s/%d-hosts", size))
			traffic = append(traffic, m.bytes["/api"]+m.bytes["/offers"]+m.bytes["/agents"]+m.bytes["/maintenance"])
		}
		ratio := traffic[1] / traffic[0]
		b.ReportMetric(traffic[1]/1e6, "MB/1000-hosts")
		b.ReportMetric(ratio, "bytes-ratio")
		if ratio > 11 {
			b.Errorf("ten times the cluster takes %.1f times the bytes", ratio)
		}
	}
}

// simulate runs each of a benchmark's rounds as a test, since only a test can use simulated time.
func simulate(b *testing.B, round func(*testing.T)) {
	all := func(_, _ string) (bool, error) { return true, nil }
	for b.Loop() {
		if !testing.RunTests(all, []testing.InternalTest{{Name: b.Name(), F: round}}) {
			b.FailNow()
		}
	}
}

// BenchmarkTraffic rolls 250 hosts, and a tenth of that, in racks of five. It fails unless the API's bytes a round are
// about the same. The scheduler's pages have no filter, so their bytes are given apart.
func BenchmarkTraffic(b *testing.B) {
	bytesPerRound := func(t *testing.T, size int) (api float64) {
		synctest.Test(t, func(t *testing.T) {
			c, names, m := largeFleet(t, size, 3)
			state, err := roll.Run(t.Context(), c, names, roll.Options{
				StateFile: filepath.Join(t.TempDir(), "roll.json"), GroupBy: "rack", Settle: time.Nanosecond,
				Exec:  func(context.Context, string) error { return nil },
				Drain: drain.Options{MinHealthy: time.Nanosecond},
			})
			if done := len(state.Names(roll.HostDone)); err != nil || done != size {
				t.Fatalf("%d hosts done: %v", done, err)
			}
			api = m.bytes["/api"] / m.rounds
			for _, path := range []string{"/api", "/offers", "/agents"} {
				b.Logf("%d hosts, %s: %.0f requests, %.1f kB a round", size, path, m.requests[path], m.bytes[path]/m.rounds/1e3)
			}
		})
		return api
	}
	simulate(b, func(t *testing.T) {
		ratio := bytesPerRound(t, 250) / bytesPerRound(t, 25)
		b.ReportMetric(ratio, "api-bytes/round-ratio")
		if ratio > 1.5 {
			t.Errorf("ten times the cluster takes %.1f times the bytes a round", ratio)
		}
	})
}

// largeFleet starts a cluster in racks of five, whose jobs have five instances each.
func largeFleet(tb testing.TB, size, tasksPerHost int) (c *kiruna.Client, names []string, m *meter) {
	const instances, rackSize = 5, 5
	var hosts []auroratest.Host
	for i := range size {
		names = append(names, fmt.Sprintf("agent-%04d", i))
		hosts = append(hosts, auroratest.Host{Name: names[i], Ports: 10, Attributes: map[string]string{"rack": fmt.Sprintf("rack-%03d", i/rackSize)}})
	}
	// A job begins with each instance in another rack, so that a group holds the same in a cluster of any size.
	place := func(t auroratest.Task) string {
		if t.AncestorID != "" {
			return ""
		}
		job, _ := strconv.Atoi(t.Job.Name) // every job's name is a number
		return names[(job+int(t.Instance)*size/instances)%size]
	}
	r := rig.New(tb, auroratest.WithHosts(hosts...), auroratest.WithCallLimit(0), auroratest.WithPlacement(place),
		auroratest.WithTimings(auroratest.Timings{Schedule: 1, Start: 1, Kill: 1, Throttle: 1}))
	for i := range size * tasksPerHost / instances {
		job := service(strconv.Itoa(i))
		job.Instances = instances
		rig.Must(r.Server.Admin().CreateJob(r.Ctx, rig.Must(job.Config())))
	}
	m = &meter{next: r.Server.Client().Transport, requests: map[string]float64{}, bytes: map[string]float64{}}
	c = r.NewClient(kiruna.WithHTTPClient(&http.Client{Transport: m}), kiruna.WithAttemptHook(m.countRound))
	return c, names, m
}

// BenchmarkPatchDay reboots twelve hosts, for two minutes each, under ten services, a job with a task on every host and
// a pinned one. Offers are withheld and banned, and placement is random. The times are simulated.
func BenchmarkPatchDay(b *testing.B) {
	const hosts, reboot = 12, 2 * time.Minute
	patchDay := func(f *fleet) {
		for i := range 10 {
			f.start(service(fmt.Sprint("web", i)), make([]string, 4)...)
		}
		f.start(onePerHost("logs"), agents(hosts)...)
		f.start(pinned("db", hostB), hostB)
		time.Sleep(5 * time.Minute)
		tasks, began := len(f.Server.Tasks()), time.Now()
		f.opts.Exec = f.shutdown(0, reboot)
		_, err := f.run(2*time.Hour, agents(hosts)...)
		f.OK(err)
		moves := f.everTasks(func(t auroratest.Task) bool { return t.AncestorID != "" })
		b.ReportMetric(float64(len(moves))/float64(tasks), "moves/task")
		b.ReportMetric(time.Since(began).Seconds(), "s/roll")
		b.ReportMetric((hosts * reboot).Seconds(), "s/reboots")
	}
	simulate(b, func(t *testing.T) {
		scenario(t, "roll", patchDay, twelveHosts, realOffers, auroratest.WithRandomPlacement())
	})
}
