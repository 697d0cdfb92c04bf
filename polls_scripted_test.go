package kiruna

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// These tests need replies that the fake scheduler never gives.

// detailsClient answers the nth request for details with script(n), and lists no update as active.
func detailsClient(t *testing.T, script func(n int) []*aurora.JobUpdateDetails) *Client {
	n := 0
	return scriptedClient(t, func(method string) (*http.Response, error) {
		resp := taskResponse()
		switch method {
		case "getJobUpdateDetails":
			resp = responseWith(aurora.Result_{GetJobUpdateDetailsResult_: &aurora.GetJobUpdateDetailsResult_{DetailsList: script(n)}})
			n++
		case "getJobUpdateSummaries":
			resp = responseWith(aurora.Result_{GetJobUpdateSummariesResult_: &aurora.GetJobUpdateSummariesResult_{}})
		}
		return binaryReply(encodeReply(method, resp)), nil
	})
}

func TestMonitorReadsAHalfWrittenPauseAgain(t *testing.T) {
	for name, tt := range map[string]struct{ torn, wantFailed int }{
		"the outcome follows":                {1, 1},
		"the outcome is kept until a resume": {100, 0},
	} {
		t.Run(name, func(t *testing.T) {
			whole := recordedDetails(t)["autopause-crash-tolerated:5"]
			half := *whole
			half.InstanceEvents = half.InstanceEvents[:1]
			synctest.Test(t, func(t *testing.T) {
				c := detailsClient(t, func(n int) []*aurora.JobUpdateDetails {
					if n < tt.torn {
						return []*aurora.JobUpdateDetails{&half}
					}
					return []*aurora.JobUpdateDetails{whole}
				})
				p, err := c.MonitorAutoPausedUpdate(t.Context(), UpdateProgress(whole).Key, Timeout(time.Second))
				if err != nil || !p.AutoPaused || p.Batch != 1 || p.Updated != 0 || p.Failed != tt.wantFailed {
					t.Errorf("got %v, %v", p, err)
				}
			})
		})
	}
}

func TestVanishedUpdateIsNotFound(t *testing.T) {
	details := recordedDetails(t)["pending-reasons:21"]
	eventless := *details
	eventless.UpdateEvents = nil
	synctest.Test(t, func(t *testing.T) {
		c := detailsClient(t, func(n int) []*aurora.JobUpdateDetails {
			return [][]*aurora.JobUpdateDetails{{&eventless}, {details}, nil}[n]
		})
		want := UpdateProgress(details)
		if got, err := c.MonitorJobUpdate(t.Context(), want.Key); !errors.Is(err, ErrNotFound) || !cmp.Equal(got, want) {
			t.Errorf("got %v, %v; want %v and ErrNotFound", got, err, want)
		}
	})
}

func TestMalformedSummaryFailsOnlyItsOwnJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good, bad := aurora.JobKey{Role: "r", Environment: "e", Name: "good"}, aurora.JobKey{Role: "r", Environment: "e", Name: "bad"}
		c := scriptedClient(t, func(method string) (*http.Response, error) {
			return binaryReply(encodeReply(method, responseWith(aurora.Result_{GetJobUpdateSummariesResult_: &aurora.GetJobUpdateSummariesResult_{
				UpdateSummaries: []*aurora.JobUpdateSummary{
					{Key: UpdateKey{bad, "1"}.Thrift()},
					{Key: UpdateKey{good, "1"}.Thrift(), State: &aurora.JobUpdateState{}},
				},
			}}))), nil
		})
		filters := []updateFilter{activeUpdates(good, ""), activeUpdates(bad, "")}
		var answered sync.WaitGroup
		answered.Add(len(filters))
		c.pollSummaries(t.Context(), filters, func(f updateFilter, found []*aurora.JobUpdateSummary, err error) {
			defer answered.Done()
			if ok := err == nil && len(found) == 1; ok != (f.job == good) {
				t.Errorf("%s: got %v, %v", f.job.Name, found, err)
			}
		})
		answered.Wait()
	})
}

func TestRefusedKeyIsIsolatedInFewRequests(t *testing.T) {
	keys := make([]int, 256)
	for i := range keys {
		keys[i] = i
	}
	for code, want := range map[aurora.ResponseCode]struct{ requests, failed int }{
		aurora.ResponseCode_ERROR:       {17, 1},
		aurora.ResponseCode_AUTH_FAILED: {1, 256},
	} {
		requests, failed := 0, 0
		inChunks(len(keys), func(_ context.Context, keys []int) (map[int]int, error) {
			if requests++; slices.Contains(keys, 77) {
				return nil, &ResponseError{Code: code}
			}
			return nil, nil
		})(t.Context(), keys, func(_, _ int, err error) {
			if err != nil {
				failed++
			}
		})
		if requests != want.requests || failed != want.failed {
			t.Errorf("%v: %d keys failed in %d requests, want %+v", code, failed, requests, want)
		}
	}
}
