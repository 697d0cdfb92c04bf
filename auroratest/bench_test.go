package auroratest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// BenchmarkStart is a server's start, its first answer over a socket, and its close.
func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		s := scene{auroratest.NewServer(), b}
		s.ok(s.api(0).GetRoleSummary(ctx))
		s.Close()
	}
}

// BenchmarkUpdate creates a job and replaces every instance in batches of ten. Simulated waits are
// next to nothing, so the time is the fake's own work, and ns/instance should not grow with size.
func BenchmarkUpdate(b *testing.B) {
	instant := auroratest.WithTimings(auroratest.Timings{Schedule: 1, Start: 1, Kill: 1})
	for _, instances := range []int32{400, 4000} {
		b.Run(fmt.Sprint(instances), func(b *testing.B) {
			settings := batches(false, 10)
			settings.MinWaitInInstanceRunningMs = 0
			for b.Loop() {
				s := scene{auroratest.NewServer(auroratest.WithInMemory(), instant), b}
				s.ok(s.Admin().CreateJob(ctx, job(service("v1"), instances)))
				key := s.update(service("v2"), instances, settings)
				for s.status(key) != aurora.JobUpdateStatus_ROLLED_FORWARD {
					time.Sleep(time.Millisecond)
				}
				s.Close()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/float64(instances), "ns/instance")
		})
	}
}
