package kiruna_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// countedJob is a running job, and a client that counts the bytes of its replies before any compression.
type countedJob struct {
	srv   *auroratest.Server
	c     *kiruna.Client
	bytes atomic.Int64
	size  int64 // of one read of the job's tasks
}

func (j *countedJob) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Accept-Encoding", "identity")
	resp, err := j.srv.Client().Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	j.bytes.Add(int64(len(body)))
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, err
}

func startCountedJob(tb testing.TB, instances int, opts ...kiruna.Option) *countedJob {
	check := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
	}
	j := &countedJob{srv: auroratest.Start(tb, auroratest.WithInMemory())}
	var err error
	j.c, err = kiruna.NewClient(append(opts, kiruna.WithURL(j.srv.URL), kiruna.WithHTTPClient(&http.Client{Transport: j}))...)
	check(err)
	tb.Cleanup(func() { j.c.Close() })
	job := till(instances, "v1")
	job.CPU = 0.1
	config, err := job.Config()
	check(err)
	check(j.c.CreateJob(tb.Context(), config))
	_, err = j.c.MonitorInstances(tb.Context(), tillKey, instances)
	check(err)

	j.bytes.Store(0)
	_, err = j.c.GetTasksWithoutConfigs(tb.Context(), aurora.TaskQuery{JobKeys: []*aurora.JobKey{&tillKey}})
	check(err)
	j.size = j.bytes.Load()
	return j
}

// restartThree returns the bytes that a restart of three instances reads in all, and in a round of the last one's watch.
func (j *countedJob) restartThree(tb testing.TB, watch time.Duration) (all, round float64) {
	j.bytes.Store(0)
	var bytesBefore, roundsBefore int
	_, err := j.c.Restart(tb.Context(), tillKey, kiruna.RestartOptions{Instances: []int32{1, 2, 3}, Watch: watch, OnProgress: func(p kiruna.RestartProgress) {
		if len(p.Problems) > 0 {
			bytesBefore, roundsBefore = int(j.bytes.Load()), j.srv.Count("getJobUpdateSummaries")
		}
	}})
	if err != nil {
		tb.Fatal(err)
	}
	all = float64(j.bytes.Load())
	return all, (all - float64(bytesBefore)) / float64(j.srv.Count("getJobUpdateSummaries")-roundsBefore)
}

func TestRestartReadsTheWholeJobOnlyBetweenBatches(t *testing.T) {
	rig.Long(t)
	for _, age := range []time.Duration{0, 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			j := startCountedJob(t, 1000)
			time.Sleep(age)
			all, _ := j.restartThree(t, 45*time.Second)
			t.Logf("at an age of %v: %.0f bytes, %.2f times the job's %d", age, all, all/float64(j.size), j.size)
			if all >= 6*float64(j.size) { // twice, and once for each batch
				t.Error("that is too many")
			}
		})
	}
}

func BenchmarkRestartBytes(b *testing.B) {
	for _, instances := range []int{400, 4000} {
		b.Run(fmt.Sprint(instances), func(b *testing.B) {
			j := startCountedJob(b, instances, kiruna.WithPollInterval(20*time.Millisecond))
			var all, round float64
			for b.Loop() {
				all, round = j.restartThree(b, 300*time.Millisecond)
			}
			b.ReportMetric(round, "bytes/round")
			b.ReportMetric(all, "bytes/restart")
			b.ReportMetric(float64(j.size), "bytes/job")
			b.ReportMetric(0, "ns/op")
		})
	}
}
