package kiruna_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// These tests need replies that the fake scheduler never gives.

// detailsClient answers the nth request for details with script(n), and lists no update as active.
func detailsClient(t *testing.T, script func(n int) []*aurora.JobUpdateDetails) *kiruna.Client {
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
				p, err := c.MonitorAutoPausedUpdate(t.Context(), kiruna.UpdateProgress(whole).Key, kiruna.Timeout(time.Second))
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
		want := kiruna.UpdateProgress(details)
		if got, err := c.MonitorJobUpdate(t.Context(), want.Key); !errors.Is(err, kiruna.ErrNotFound) || !cmp.Equal(got, want) {
			t.Errorf("got %v, %v; want %v and ErrNotFound", got, err, want)
		}
	})
}

func TestMonitorRefusesDetailsThatMakeNoSense(t *testing.T) {
	for name, edit := range map[string]func(*aurora.JobUpdate){
		"another update's": func(u *aurora.JobUpdate) { u.Summary.Key.ID = "other" },
		"no state":         func(u *aurora.JobUpdate) { u.Summary.State = nil },
		"absurd range":     func(u *aurora.JobUpdate) { u.Instructions.DesiredState.Instances[0].Last = 1 << 30 },
	} {
		details := recordedDetails(t)["update-batch:8"]
		key := kiruna.UpdateProgress(details).Key
		edit(details.Update)
		c := detailsClient(t, func(int) []*aurora.JobUpdateDetails { return []*aurora.JobUpdateDetails{details} })
		if p, err := c.MonitorJobUpdate(t.Context(), key); err == nil || p.Seq != 0 {
			t.Errorf("%s: got %v, %v", name, p, err)
		}
	}
}
