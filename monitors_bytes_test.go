package kiruna_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// byteCounter counts the bytes of replies, uncompressed.
type byteCounter struct {
	http.RoundTripper
	n atomic.Int64
}

func (c *byteCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.RoundTripper.RoundTrip(req)
	if err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, c), resp.Body}
	}
	return resp, err
}

func (c *byteCounter) Write(p []byte) (int, error) {
	c.n.Add(int64(len(p)))
	return len(p), nil
}

// wholeJob is the one kind of wait in bytesPerRound whose subject grows with the cluster.
const wholeJob = "whole-job"

func clusterOfSize(size int) auroratest.Option {
	return auroratest.WithHosts(auroratest.Hosts(size / 10)...)
}

// bytesPerRound returns what each kind of wait reads in a round, after its first two, on a cluster with size active
// updates, a job of size instances, and a tenth as many hosts.
func (r *cluster) bytesPerRound(size int) map[string]float64 {
	const rounds = 3
	updates, big := r.blockedUpdates(size), r.submit(namedService("big", size, "v1"))
	small := []aurora.JobKey{r.submit(namedService("a", 3, "v1")), r.submit(namedService("b", 3, "v1"))}
	r.OK(dropResult(r.Client.MonitorInstances(r.Ctx, big, size)))
	var hosts []string
	for _, host := range auroratest.Hosts(size / 10)[:3] {
		hosts = append(hosts, host.Name)
	}
	type (
		client = *kiruna.Client
		option = kiruna.MonitorOption
	)
	update := func(i int) waitFunc {
		return func(ctx context.Context, c client, _ ...option) error {
			return dropResult(c.MonitorJobUpdate(ctx, updates[i]))
		}
	}
	instances := func(n int, opts ...option) waitFunc {
		return func(ctx context.Context, c client, _ ...option) error {
			return dropResult(c.MonitorInstances(ctx, big, n, opts...))
		}
	}
	watch := func(scope kiruna.Scope) waitFunc {
		return func(ctx context.Context, c client, _ ...option) error {
			return drainWatcher(c.Watch(ctx, scope), func(kiruna.Snapshot) bool { return false })
		}
	}
	kinds := map[string][]waitFunc{
		"1-update":    {update(0)},
		"3-updates":   {update(0), update(1), update(2)},
		wholeJob:      {instances(size + 1)},
		"3-instances": {instances(3, kiruna.OnlyInstances(0, 1, 2), kiruna.MinHealthy(time.Hour), kiruna.OnWait(func([]kiruna.Problem) {}))},
		"3-hosts": {func(ctx context.Context, c client, _ ...option) error {
			return dropResult(c.MonitorHostMaintenance(ctx, hosts, wantDrained))
		}},
		"watch-2-jobs":  {watch(kiruna.Scope{Jobs: small})},
		"watch-3-hosts": {watch(kiruna.Scope{Hosts: hosts})},
	}
	counters := map[string]*byteCounter{}
	for kind, waits := range kinds {
		counters[kind] = &byteCounter{RoundTripper: r.Server.Client().Transport}
		own := cluster{new(*r.Rig)}
		own.Client = r.NewClient(kiruna.WithHTTPClient(&http.Client{Transport: counters[kind]}))
		defer own.launch(waits)()
	}
	time.Sleep(1750 * time.Millisecond)
	for _, counter := range counters {
		counter.n.Store(0)
	}
	time.Sleep(rounds * time.Second)
	bytes := map[string]float64{}
	for kind, counter := range counters {
		bytes[kind] = float64(counter.n.Load()) / rounds
	}
	return bytes
}

func TestAWaitReadsInProportionToWhatItWatches(t *testing.T) {
	var bytes []map[string]float64
	for _, size := range []int{100, 1000} {
		onRig(t, func(r *cluster) { bytes = append(bytes, r.bytesPerRound(size)) }, clusterOfSize(size))
	}
	for kind, usual := range bytes[0] {
		most := 1.5 * usual
		if kind == wholeJob {
			most = 11 * usual
		}
		if usual == 0 || bytes[1][kind] > most {
			t.Errorf("%s: %.0f bytes a round, and %.0f at ten times the size", kind, usual, bytes[1][kind])
		}
	}
}

func BenchmarkFleetBytes(b *testing.B) {
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint("size=", size), func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			for kind, bytes := range newRig(b, clusterOfSize(size)).bytesPerRound(size) {
				b.ReportMetric(bytes, kind+"-B/round")
			}
		})
	}
}
