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
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// fleet returns a cluster with no delays, whose first hosts each run 50 tasks of services of the given size. As many
// more hosts as are to stay empty follow them.
func fleet(b *testing.B, hosts, empty, size int) (r *rig.Rig, names []string) {
	all := auroratest.Hosts(hosts + empty)
	placed := 0
	r = rig.New(b, auroratest.WithHosts(all...),
		auroratest.WithTimings(auroratest.Timings{Schedule: 1, Start: 1, Kill: 1, Throttle: 1}),
		auroratest.WithPlacement(func(task auroratest.Task) string {
			if task.AncestorID != "" {
				return ""
			}
			placed++
			return all[placed%hosts].Name
		}))
	r.Client = r.NewClient(kiruna.WithPollInterval(time.Millisecond))
	for i := range 50 * hosts / size {
		job := service(fmt.Sprint("job", i))
		job.Instances = size
		r.OK(r.Client.CreateJob(r.Ctx, rig.Must(job.Config())))
		rig.Must(r.Client.MonitorInstances(r.Ctx, job.Key(), size))
	}
	for _, h := range all[:hosts] {
		names = append(names, h.Name)
	}
	r.Server.ResetCalls()
	return r, names
}

// readCounter finds the most reads in a round of a drain. Each begins by asking for the modes of the drain's hosts.
type readCounter struct {
	mu         sync.Mutex
	last, most int
}

func (r *readCounter) count(_ context.Context, a kiruna.Attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.Method == "maintenanceStatus" {
		r.last = 1
	} else if strings.HasPrefix(a.Method, "get") {
		r.last++
	}
	r.most = max(r.most, r.last)
}

// BenchmarkRun drains hosts onto as many others, with no other host marked. It needs one write for each task, one to
// mark the hosts, and at most one to close each. The time is that of client and fake together, and includes the 5 s
// that a drain waits after marking.
func BenchmarkRun(b *testing.B) {
	for _, hosts := range []int{1, 10, 100} {
		b.Run(fmt.Sprint(hosts, " hosts"), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				r, names := fleet(b, hosts, hosts, 10)
				var reads readCounter
				c := r.NewClient(kiruna.WithPollInterval(time.Millisecond), kiruna.WithAttemptHook(reads.count))
				b.StartTimer()
				rig.Must(drain.Run(r.Ctx, c, names, drain.Options{MinHealthy: time.Nanosecond}))

				moves := r.Server.Count("forceTaskState")
				others := r.Server.Count("startMaintenance", "drainHosts", "startJobUpdate", "abortJobUpdate", "pauseJobUpdate")
				r.Equal("moves", moves, 50*hosts)
				r.Equal("leases", r.Server.Count("startJobUpdate"), 0)
				r.Equal("whether a round had over ten reads", reads.most > 10, false)
				b.ReportMetric(float64(reads.most), "max-reads/round")
				b.ReportMetric(float64(moves+others), "writes/op")
			}
		})
	}
}
