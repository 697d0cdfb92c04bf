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
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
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

// BenchmarkRun rolls 1,000 hosts with 50,000 tasks, and a tenth of that, in racks of five. It fails unless the API's bytes
// a round are about the same. The scheduler's pages have no filter, so their bytes are given apart.
func BenchmarkRun(b *testing.B) {
	for b.Loop() {
		small, large := rollFleet(b, 100), rollFleet(b, 1000)
		ratio := (large.bytes["/api"] / large.rounds) / (small.bytes["/api"] / small.rounds)
		b.ReportMetric(ratio, "api-bytes/round-ratio")
		if ratio > 1.5 {
			b.Errorf("ten times the cluster takes %.1f times the bytes a round", ratio)
		}
	}
}

func rollFleet(b *testing.B, size int) *meter {
	const tasksPerHost, instances, rackSize = 50, 5, 5
	must := func(_ any, err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	var (
		hosts []auroratest.Host
		names []string
	)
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
	srv := auroratest.NewServer(auroratest.WithInMemory(), auroratest.WithHosts(hosts...), auroratest.WithCallLimit(0), auroratest.WithPlacement(place),
		auroratest.WithTimings(auroratest.Timings{Schedule: 1, Start: 1, Kill: 1, Throttle: 1}))
	defer srv.Close()
	for i := range size * tasksPerHost / instances {
		job := service(strconv.Itoa(i))
		job.Instances = instances
		config, err := job.Config()
		must(nil, err)
		must(srv.Admin().CreateJob(b.Context(), config))
	}

	m := &meter{next: srv.Client().Transport, requests: map[string]float64{}, bytes: map[string]float64{}}
	c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(&http.Client{Transport: m}),
		kiruna.WithPollInterval(time.Millisecond), kiruna.WithAttemptHook(m.countRound))
	must(nil, err)
	defer c.Close()
	moves, began := 0, time.Now()
	state, err := roll.Run(b.Context(), c, names, roll.Options{
		StateFile: filepath.Join(b.TempDir(), "roll.json"), GroupBy: "rack",
		Exec: func(context.Context, string) error { return nil },
		Drain: drain.Options{MinHealthy: time.Nanosecond, OnEvent: func(e drain.Event) {
			if e.Kind == drain.EventMigrated {
				moves++
			}
		}},
	})
	if done := len(state.Names(roll.HostDone)); err != nil || done != size || moves < size*tasksPerHost {
		b.Fatalf("%d hosts done, with %d moves: %v", done, moves, err)
	}

	b.Logf("%d hosts: %d moves in %.0f rounds and %v; /api: %.0f kB a round, %.0f MB in all",
		size, moves, m.rounds, time.Since(began).Round(time.Second), m.bytes["/api"]/m.rounds/1e3, m.bytes["/api"]/1e6)
	for _, page := range []string{"/offers", "/agents", "/maintenance"} {
		b.Logf("  %s: %.0f reads of %.1f kB, %.1f kB a round", page, m.requests[page], m.bytes[page]/m.requests[page]/1e3, m.bytes[page]/m.rounds/1e3)
	}
	return m
}
