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
	onStage(t, func(_ *testing.T, s *stage) {
		job := stageJob("till", 1, "SLOWKILL")
		s.run(job)
		job.CPU = 1000
		_, err := s.c.MonitorJobUpdate(s.ctx, s.update(job), kiruna.Timeout(4*time.Second)) // PENDING after 3 s
		s.wantFailure(err, context.DeadlineExceeded, "Insufficient: CPU")
	})
}

func TestOversizedReplyEndsOnlyItsOwnMonitor(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		s.c = s.client(kiruna.WithMaxReplySize(32 << 10))
		crowded := s.run(stageJob("crowded", 200, "v1"))
		wordy := s.update(stageJob("wordy", 1, strings.Repeat("x", 40<<10)))
		defer s.launch(fleetWaits(8, false, updateFleet.prepare(s, 8)))()
		defer s.launch(fleetWaits(1, false, func(int, bool) stageWait {
			return func(ctx context.Context, c *kiruna.Client, _ ...kiruna.MonitorOption) error {
				return dropResult(c.MonitorInstances(ctx, wordy.Job, 2))
			}
		}))()
		s.wantFailure(dropResult(s.c.MonitorInstances(s.ctx, crowded, 1)), nil, "limit")
		s.wantFailure(dropResult(s.c.MonitorJobUpdate(s.ctx, wordy)), nil, "limit")
		time.Sleep(5 * time.Second)
	})
}

func TestMonitorsDoNotSwampABrokenScheduler(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		waits := fleetWaits(300, false, updateFleet.prepare(s, 300))
		s.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Status: 500})
		defer s.launch(waits)()
		time.Sleep(10 * time.Second)
		if n := s.Count(); n > 1200 {
			t.Errorf("%d requests in 10 s", n)
		}
	})
}

// The poll leaves after the write's reply was lost and before the write lands, and is answered after the call returns.
func TestMonitorTakesNoReplyOlderThanALateWrite(t *testing.T) {
	onStage(t, func(_ *testing.T, s *stage) {
		key := s.update(batchedJob(3, "v1", 1))
		time.Sleep(time.Minute)
		s.Inject(auroratest.Fault{Method: "resumeJobUpdate", Kind: auroratest.ApplyLate, Late: time.Second})
		result := make(chan error)
		time.AfterFunc(time.Millisecond, func() {
			s.Inject(auroratest.Fault{Method: "getJobUpdateDetails", ReplyDelay: 2 * time.Second, Times: 1})
			result <- dropResult(s.c.MonitorAutoPausedUpdate(s.ctx, key, kiruna.Timeout(3*time.Second)))
		})
		s.must(s.c.ResumeJobUpdate(s.ctx, key, ""))
		s.wantFailure(<-result, context.DeadlineExceeded)
	})
}

func TestMonitorsRetryAProxysRefusalForAWhile(t *testing.T) {
	for name, status := range map[string]int{"404": 404, "400": 400, "token service busy": 0} {
		t.Run(name, func(t *testing.T) {
			forEveryWait(t, func(_ *testing.T, s *stage, wait stageWait, finish func()) {
				var noToken atomic.Bool
				c := s.client(kiruna.WithAuth(func(*http.Request) error {
					if noToken.Load() {
						return errors.New("token service busy")
					}
					return nil
				}))
				fail := func() (mend func()) {
					if status != 0 {
						return s.Inject(auroratest.Fault{Kind: auroratest.StatusBefore, Status: status})
					}
					noToken.Store(true)
					return func() { noToken.Store(false) }
				}

				mend, took := fail(), s.stopwatch()
				s.wantFailure(wait(s.ctx, c), nil, name) // no answer yet, so the address or the login is likely wrong
				took(0, 0)
				mend()

				mends := make(chan func(), 1)
				time.AfterFunc(2500*time.Millisecond, func() { mends <- fail() })
				took = s.stopwatch()
				s.wantFailure(wait(s.ctx, c), nil, name)
				took(30*time.Second, 34*time.Second)
				(<-mends)()

				finish()
				s.must(wait(s.ctx, c))
				time.AfterFunc(5*time.Second, fail())
				s.must(wait(s.ctx, c)) // the next wait of the same operation
			})
		})
	}
}

func TestSchedulerThatRefusesEverythingGetsFewRequests(t *testing.T) {
	queries := fleet{"queries", func(s *stage, n int) func(int, bool) stageWait {
		keys := s.blockedUpdates(n)
		return func(i int, _ bool) stageWait {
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
			onStage(t, func(t *testing.T, s *stage) {
				waits := fleetWaits(500, false, tt.prepare(s, 500))
				refuser := new(refusingTransport)
				c, err := kiruna.NewClient(kiruna.WithURL(s.URL), kiruna.WithHTTPClient(&http.Client{Transport: refuser}))
				s.must(err)
				defer c.Close()
				var running sync.WaitGroup
				for _, wait := range waits {
					running.Go(func() {
						if err := wait(s.ctx, c); !errors.As(err, new(*kiruna.ResponseError)) {
							t.Errorf("got %v", err)
						}
					})
				}
				// The first to ask may be polled for apart from the rest.
				if running.Wait(); int(refuser.requests.Load()) > 2*tt.most {
					t.Errorf("%d requests, want %d a poll at most", refuser.requests.Load(), tt.most)
				}
				t.Log(refuser.requests.Load(), "requests")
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
