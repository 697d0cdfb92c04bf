package kiruna_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestShortTimeoutGivesAReasonThatCameLate(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := namedService("till", 1, "SLOWKILL")
		r.run(job)
		job.CPU = 1000
		_, err := r.Client.MonitorJobUpdate(r.Ctx, r.startAside(job), kiruna.Timeout(4*time.Second)) // PENDING after 3 s
		r.Fails(err, context.DeadlineExceeded, "Insufficient: CPU")
	})
}

func TestOversizedReplyEndsOnlyItsOwnMonitor(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Client = r.NewClient(kiruna.WithMaxReplySize(32 << 10))
		crowded := r.run(namedService("crowded", 200, "v1"))
		wordy := r.startAside(namedService("wordy", 1, strings.Repeat("x", 40<<10)))
		defer r.launch(fleetWaits(8, false, updateFleet.prepare(r, 8)))()
		defer r.launch(fleetWaits(1, false, func(int, bool) waitFunc {
			return func(ctx context.Context, c *kiruna.Client, _ ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorInstances(ctx, wordy.Job, 2))
			}
		}))()
		r.Fails(dropResult(r.Client.MonitorInstances(r.Ctx, crowded, 1)), nil, "limit")
		r.Fails(dropResult(r.Client.MonitorJobUpdate(r.Ctx, wordy)), nil, "limit")
		time.Sleep(5 * time.Second)
	})
}

func TestMonitorsDoNotSwampABrokenScheduler(t *testing.T) {
	onRig(t, func(r *cluster) {
		waits := fleetWaits(300, false, updateFleet.prepare(r, 300))
		r.Server.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Status: 500})
		defer r.launch(waits)()
		time.Sleep(10 * time.Second)
		if n := r.Server.Count(); n > 1200 {
			r.Errorf("%d requests in 10 s", n)
		}
	})
}

// The poll leaves after the write's reply was lost and before the write lands, and is answered after the call returns.
func TestMonitorTakesNoReplyOlderThanALateWrite(t *testing.T) {
	onRig(t, func(r *cluster) {
		key := r.startAside(batchedJob(3, "v1", 1))
		time.Sleep(time.Minute)
		r.Server.Inject(auroratest.Fault{Method: "resumeJobUpdate", Kind: auroratest.ApplyLate, Late: time.Second})
		result := make(chan error)
		time.AfterFunc(time.Millisecond, func() {
			r.Server.Inject(auroratest.Fault{Method: "getJobUpdateDetails", ReplyDelay: 2 * time.Second, Times: 1})
			result <- dropResult(r.Client.MonitorAutoPausedUpdate(r.Ctx, key, kiruna.Timeout(3*time.Second)))
		})
		r.OK(r.Client.ResumeJobUpdate(r.Ctx, key, ""))
		r.Fails(<-result, context.DeadlineExceeded)
	})
}

func TestMonitorsRetryAProxysRefusalForAWhile(t *testing.T) {
	for name, status := range map[string]int{"404": 404, "400": 400, "token service busy": 0} {
		t.Run(name, func(t *testing.T) {
			forEveryWait(t, func(r *cluster, wait waitFunc, finish func()) {
				var noToken atomic.Bool
				c := r.NewClient(kiruna.WithAuth(func(*http.Request) error {
					if noToken.Load() {
						return errors.New("token service busy")
					}
					return nil
				}))
				fail := func() (mend func()) {
					if status != 0 {
						return r.Server.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Status: status})
					}
					noToken.Store(true)
					return func() { noToken.Store(false) }
				}

				mend, took := fail(), r.stopwatch()
				r.Fails(wait(r.Ctx, c), nil, name) // no answer yet, so the address or the login is likely wrong
				took(0, 0)
				mend()

				mends := make(chan func(), 1)
				time.AfterFunc(2500*time.Millisecond, func() { mends <- fail() })
				took = r.stopwatch()
				r.Fails(wait(r.Ctx, c), nil, name)
				took(30*time.Second, 34*time.Second)
				(<-mends)()

				finish()
				r.OK(wait(r.Ctx, c))
				time.AfterFunc(5*time.Second, fail())
				r.OK(wait(r.Ctx, c)) // the next wait of the same operation
			})
		})
	}
}

func TestSchedulerThatRefusesEverythingGetsFewRequests(t *testing.T) {
	queries := fleet{"queries", func(r *cluster, n int) func(int, bool) waitFunc {
		keys := r.blockedUpdates(n)
		return func(i int, _ bool) waitFunc {
			return func(ctx context.Context, c *kiruna.Client, _ ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorJobUpdateQuery(ctx, aurora.JobUpdateQuery{JobKey: &keys[i].Job}))
			}
		}
	}}
	for _, tt := range []struct {
		fleet
		most int
	}{{hostFleet, 8}, {instanceFleet, 8}, {updateFleet, 22}, {queries, 20}} {
		t.Run(tt.name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				waits := fleetWaits(500, false, tt.prepare(r, 500))
				refuser := new(refusingTransport)
				c, err := kiruna.NewClient(kiruna.WithURL(r.Server.URL), kiruna.WithHTTPClient(&http.Client{Transport: refuser}))
				r.OK(err)
				defer c.Close()
				var running sync.WaitGroup
				for _, wait := range waits {
					running.Go(func() {
						if err := wait(r.Ctx, c); !errors.As(err, new(*kiruna.ResponseError)) {
							r.Errorf("got %v", err)
						}
					})
				}
				// The first to ask may be polled for apart from the rest.
				if running.Wait(); int(refuser.requests.Load()) > 2*tt.most {
					r.Errorf("%d requests, want %d a poll at most", refuser.requests.Load(), tt.most)
				}
				r.Log(refuser.requests.Load(), "requests")
			}, tt.cluster(500))
		})
	}
}

// refusingTransport answers ERROR to every call, a millisecond later.
type refusingTransport struct{ requests atomic.Int32 }

func (r *refusingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	r.requests.Add(1)
	time.Sleep(time.Millisecond)
	ctx, body := req.Context(), thrift.NewTMemoryBuffer()
	method, _, seq, err := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportR(req.Body), nil).ReadMessageBegin(ctx)
	out := thrift.NewTBinaryProtocolConf(body, nil)
	result := aurora.ReadOnlySchedulerGetRoleSummaryResult{Success: &aurora.Response{ResponseCode: aurora.ResponseCode_ERROR}}
	err = errors.Join(err, out.WriteMessageBegin(ctx, method, thrift.REPLY, seq), result.Write(ctx, out))
	return &http.Response{StatusCode: http.StatusOK, Body: body}, err
}
