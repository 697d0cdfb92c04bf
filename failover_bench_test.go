package kiruna_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
)

// BenchmarkFailover kills the leader and elects another after 15 s. It reports the time from that election until the
// last of the calls that waited through the outage has returned. The target is 1 s.
func BenchmarkFailover(b *testing.B) {
	for _, load := range []struct {
		name    string
		callers int
	}{{"1 call", 1}, {"1000 calls", 1000}} {
		b.Run("ZooKeeper/"+load.name, func(b *testing.B) {
			ensemble := zktest.Start(b)
			measureFailovers(b, startElectedCluster(b, ensemble, electionPath, kiruna.WithZooKeeper(electionPath, ensemble.Addr)), load.callers)
		})
		b.Run("addresses/"+load.name, func(b *testing.B) {
			srv := auroratest.Start(b, auroratest.WithEndpoints(3))
			measureFailovers(b, connectToCluster(b, srv, kiruna.WithURL(srv.URLs...)), load.callers)
		})
	}
}

func measureFailovers(b *testing.B, e *electedCluster, callers int) {
	e.wantLeaderFound()
	var delays extraDelays
	for b.Loop() {
		old := e.Leader()
		e.Stop(old)
		e.StepDown()
		var calls errgroup.Group
		for range callers {
			calls.Go(func() error { _, err := e.client.GetRoleSummary(b.Context()); return err })
		}
		time.Sleep(15*time.Second + rand.N(time.Second)) // to end at any point between two retries

		elected := time.Now()
		rig.OK(e.t, e.Elect((old+1)%len(e.URLs)))
		rig.OK(e.t, calls.Wait())
		delays = append(delays, time.Since(elected))
		rig.OK(e.t, e.Restart(old))
	}
	delays.report(b)
}

// BenchmarkTransientError reports how much longer a call takes when its first attempt is answered ERROR_TRANSIENT.
// The target is 250 ms.
func BenchmarkTransientError(b *testing.B) {
	srv := auroratest.Start(b)
	e := connectToCluster(b, srv, kiruna.WithURL(srv.URL))
	timeCall := func() time.Duration {
		start := time.Now()
		_, err := e.client.GetRoleSummary(b.Context())
		rig.OK(e.t, err)
		return time.Since(start)
	}
	timeCall() // connect

	var delays extraDelays
	for b.Loop() {
		clean := timeCall()
		srv.Inject(auroratest.Fault{Kind: auroratest.Transient, Times: 1})
		delays = append(delays, timeCall()-clean)
	}
	delays.report(b)
}

// extraDelays holds what a fault cost in each round of a benchmark.
type extraDelays []time.Duration

func (d extraDelays) report(b *testing.B) {
	slices.Sort(d)
	b.ReportMetric(0, "ns/op") // which would count the outage itself
	b.ReportMetric(d[len(d)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(d[len(d)-1].Seconds()*1000, "worst-ms")
}
