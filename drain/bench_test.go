package drain_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/drain"
)

// readCounter counts a drain's reads by round. Each round begins by asking for the hosts' modes.
type readCounter struct {
	mu                        sync.Mutex
	rounds, reads, last, most int
}

func (r *readCounter) count(_ context.Context, a kiruna.Attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.Method == "maintenanceStatus" {
		r.rounds, r.last = r.rounds+1, 0
	} else if !strings.HasPrefix(a.Method, "get") {
		return
	}
	r.reads, r.last = r.reads+1, r.last+1
	r.most = max(r.most, r.last)
}

// BenchmarkRun drains 100 hosts that hold 5,000 tasks of 500 jobs, onto 100 others. The time is that of client and fake
// together, with no waiting.
func BenchmarkRun(b *testing.B) {
	const hosts, jobs, instances = 100, 500, 10
	all := auroratest.Hosts(2 * hosts)
	var names, spare []string
	for i := range hosts {
		names, spare = append(names, all[i].Name), append(spare, all[hosts+i].Name)
	}
	must := func(_ any, err error) {
		if err != nil {
			b.Fatal(err)
		}
	}

	var counter readCounter
	for b.Loop() {
		b.StopTimer()
		ctx := b.Context()
		srv := auroratest.NewServer(auroratest.WithInMemory(), auroratest.WithHosts(all...), auroratest.WithCallLimit(0),
			auroratest.WithTimings(auroratest.Timings{Schedule: 1, Start: 1, Kill: 1, Throttle: 1}))
		client := func(opts ...kiruna.Option) *kiruna.Client {
			c, err := kiruna.NewClient(append(opts, kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()), kiruna.WithPollInterval(time.Millisecond))...)
			must(c, err)
			return c
		}
		setUp, c := client(), client(kiruna.WithAttemptHook(counter.count))
		must(setUp.DrainHosts(ctx, spare...))
		for i := range jobs {
			job := service(fmt.Sprint("job", i))
			job.Instances = instances
			config, err := job.Config()
			must(config, err)
			must(nil, setUp.CreateJob(ctx, config))
			must(setUp.MonitorInstances(ctx, job.Key(), instances))
		}
		must(setUp.EndMaintenance(ctx, spare...))
		b.StartTimer()

		result, err := drain.Run(ctx, c, names, drain.Options{MinHealthy: time.Nanosecond})

		b.StopTimer()
		moved := 0
		for _, h := range result.Hosts {
			moved += h.Moved
		}
		if err != nil || moved != jobs*instances || counter.most > 10 {
			b.Fatalf("moved %d tasks with up to %d reads a round: %v", moved, counter.most, err)
		}
		setUp.Close()
		c.Close()
		srv.Close()
		b.StartTimer()
	}
	b.ReportMetric(float64(counter.rounds)/float64(b.N), "rounds/op")
	b.ReportMetric(float64(counter.reads)/float64(counter.rounds), "reads/round")
	b.ReportMetric(float64(counter.most), "max-reads/round")
}
