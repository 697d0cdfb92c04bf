package observer_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/observer"
)

// repeated is a file that repeats a block without end.
type repeated string

func (r repeated) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], r[(offset+int64(n))%int64(len(r)):])
	}
	return n, nil
}

// BenchmarkLargeLog reads a generated log over loopback, in whole lines, and reports the most heap that was live.
func BenchmarkLargeLog(b *testing.B) {
	lines, oneLine := repeated(strings.Repeat(strings.Repeat("€", 33)+"\n", 100)), repeated(strings.Repeat("€", 3000))
	for _, test := range []struct {
		name  string
		block repeated
		tail  *int
	}{{"lines", lines, nil}, {"one line", oneLine, nil}, {"tail of one line", oneLine, new(1)}} {
		for _, size := range []int64{16 << 20, 1 << 30} {
			b.Run(fmt.Sprintf("%s/%dMB", test.name, size>>20), func(b *testing.B) {
				r := newCluster(b, auroratest.WithCallLimit(0))
				r.OK(r.Client.CreateJob(b.Context(), jobConfig(oneProcess, 1)))
				_, err := r.Client.MonitorScheduleStatus(b.Context(), till, 1, []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING})
				r.OK(err)
				host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					switch {
					case req.URL.Path == "/j/processes":
						fmt.Fprintf(w, `{%q: {"run": {"state": "RUNNING"}}}`, req.FormValue("task_id"))
					case strings.HasSuffix(req.URL.Path, "/stdout"):
						http.ServeContent(w, req, "stdout", time.Time{}, io.NewSectionReader(test.block, 0, size))
					default:
						http.NotFound(w, req)
					}
				}))
				defer host.Close()
				observers, err := observer.New(r.Client, observer.Options{URL: host.URL})
				r.OK(err)
				defer observers.Close()

				var peak uint64
				b.SetBytes(size)
				for b.Loop() {
					var read, measured int64
					for e, err := range observer.WholeLines(observers.Logs(b.Context(), till, observer.Query{Tail: test.tail})) {
						r.OK(err)
						if read += int64(len(e.Data)); read-measured >= size/16 {
							var stats runtime.MemStats
							runtime.GC()
							runtime.ReadMemStats(&stats)
							peak, measured = max(peak, stats.HeapAlloc), read
						}
					}
					if read != size {
						b.Fatalf("read %d bytes of %d", read, size)
					}
				}
				b.ReportMetric(float64(peak)/(1<<20), "live-MB")
			})
		}
	}
}
