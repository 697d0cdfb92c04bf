package status_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/status"
)

// meter counts requests, and the bytes of their replies uncompressed.
type meter struct {
	http.RoundTripper
	requests, bytes float64
}

func (m *meter) RoundTrip(req *http.Request) (*http.Response, error) {
	m.requests++
	req = req.Clone(req.Context())
	req.Header.Set("Accept-Encoding", "identity")
	resp, err := m.RoundTripper.RoundTrip(req)
	if err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, m), resp.Body}
	}
	return resp, err
}

func (m *meter) Write(p []byte) (int, error) {
	m.bytes += float64(len(p))
	return len(p), nil
}

func (r *cluster) metered() (*kiruna.Client, *meter) {
	m := &meter{RoundTripper: r.Server.Client().Transport}
	return r.NewClient(kiruna.WithHTTPClient(&http.Client{Transport: m})), m
}

// BenchmarkRead reads 500 jobs of 100 instances. Ten are sick, and half of the others have four failures on record.
// It compares the bytes with those of the cheapest read of every task, which leaves out the executor data.
func BenchmarkRead(b *testing.B) {
	const jobs, size, sick = 500, 100, 10
	const quick = time.Millisecond
	r := newCluster(b, auroratest.WithHosts(auroratest.Hosts(200)...), auroratest.WithCallLimit(0),
		auroratest.WithTimings(auroratest.Timings{Schedule: quick, Start: quick, Kill: quick, Throttle: quick}))
	var all []kiruna.Job
	for i := range jobs {
		all = append(all, r.create(service(fmt.Sprint("job", i), size)))
	}
	for i, job := range all {
		rig.Must(r.Client.MonitorInstances(r.Ctx, job.Key(), size))
		if i >= sick && i%2 == 0 {
			for id := range int32(4) {
				r.OK(r.Server.ReportTask(r.running(job, id), failed, "once"))
			}
		}
	}
	// Half of the sick jobs have a held update. The others have ten instances in a crash loop, RUNNING just now.
	for _, job := range all[:sick/2] {
		r.OK(r.Client.PauseJobUpdate(r.Ctx, r.update(job, "v2"), ""))
	}
	for range 3 {
		for _, job := range all[sick/2 : sick] {
			for id := range int32(10) {
				r.OK(r.Server.ReportTask(r.running(job, id), failed, "again"))
			}
		}
	}
	r.running(all[sick-1], 9)

	c, whole := r.metered()
	if n := len(rig.Must(c.GetTasksWithoutConfigs(r.Ctx, aurora.TaskQuery{}))); n < jobs*size {
		b.Fatalf("only %d tasks", n)
	}
	c, m := r.metered()
	for b.Loop() {
		if report := rig.Must(status.Read(r.Ctx, c, everything)); len(report.Findings) != sick {
			b.Fatalf("found %v", report.Findings)
		}
	}
	requests, share := m.requests/float64(b.N), m.bytes/float64(b.N)/whole.bytes
	b.ReportMetric(requests, "requests/op")
	b.ReportMetric(m.bytes/float64(b.N)/1e6, "MB-read/op")
	b.ReportMetric(100*share, "%-of-all-tasks")
	if requests >= 20 || share >= 0.1 {
		b.Errorf("%v requests and %.1f%% of the bytes; want under 20 and 10%%", requests, 100*share)
	}
}
