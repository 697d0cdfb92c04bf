package kiruna_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// clientWhere returns a client of the rig's schedulers, of which those at the given URLs read requests and never answer.
func (r *writeRig) clientWhere(hanging []string, opts ...kiruna.Option) *kiruna.Client {
	transport := scriptedTransport(func(req *http.Request) (*http.Response, error) {
		for _, url := range hanging {
			if strings.HasPrefix(req.URL.String(), url) {
				_, _ = io.ReadAll(req.Body)
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
		}
		return r.Server.Client().Transport.RoundTrip(req)
	})
	return openClient(r, append(opts, kiruna.WithURL(r.Server.URLs...), kiruna.WithHTTPClient(&http.Client{Transport: transport}))...)
}

func TestLeaderIsKeptWhenTheCallerFails(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		var authErr error
		c := r.clientWhere(nil, kiruna.WithAuth(func(*http.Request) error { return authErr }))
		rig.Must(c.GetRoleSummary(r.Ctx))
		for name, fail := range map[string]func() error{
			"a cancelled call": func() error {
				r.spoil("snapshot", auroratest.DropAfter, time.Second)
				return c.Snapshot(r.Within(time.Millisecond))
			},
			"a failure to get credentials": func() error {
				authErr = errors.New("token service busy")
				defer func() { authErr = nil }()
				return c.Snapshot(r.Ctx)
			},
		} {
			r.OK(r.Server.Elect(1 - r.Server.Leader()))
			rig.Must(c.GetRoleSummary(r.Ctx))
			err := fail()
			r.Server.ResetCalls()
			rig.Must(c.GetRoleSummary(r.Ctx))
			if err == nil || r.Server.Count() != 1 {
				r.Errorf("after %s (%v), the next call took %d requests", name, err, r.Server.Count())
			}
			r.settle()
		}
	})
}

func TestSchedulersThatHang(t *testing.T) {
	for hanging, limit := range map[int]time.Duration{1: 6 * time.Second, 2: 8 * time.Second} {
		onWriteRig(t, func(r *writeRig) {
			r.OK(r.Server.Elect(2))
			var (
				log     bytes.Buffer
				callers sync.WaitGroup
			)
			c := r.clientWhere(r.Server.URLs[:hanging], kiruna.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			for range 50 {
				callers.Go(func() {
					if _, err := c.GetRoleSummary(r.Within(limit)); err != nil {
						r.Errorf("with %d hanging: %v", hanging, err)
					}
				})
			}
			callers.Wait()
			if probes := r.Server.Count("getTierConfigs"); probes > 2 || !strings.Contains(log.String(), "scheduler-1.test:8081: no answer for 3s") {
				r.Errorf("with %d hanging: %d probes, and the log:\n%.500s", hanging, probes, &log)
			}
		})
	}
}

func TestWriteToASchedulerThatHangsIsNotResent(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.pausedUpdate()
		r.OK(r.Server.Elect(1))
		c := r.clientWhere(r.Server.URLs[:1])
		wantMatching(r, c.ResumeJobUpdate(r.Within(20*time.Second), r.update, ""), kiruna.ErrOutcomeUnknown)
		if sent := r.Server.Count("resumeJobUpdate"); sent > 0 {
			r.Errorf("the leader got %d copies", sent)
		}
	})
}

func TestShortCallsLeaveASchedulerThatHangs(t *testing.T) {
	onWriteRig(t, func(r *writeRig) {
		r.OK(r.Server.Elect(1))
		c := r.clientWhere(r.Server.URLs[:1])
		for range 3 {
			_, _ = c.GetRoleSummary(r.Within(time.Second))
		}
		rig.Must(c.GetRoleSummary(r.Within(time.Second)))
	})
}

func TestSlowLeaderWithTwoAddressesIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshots := 0
		c := scriptedClient(t, func(method string) (*http.Response, error) {
			if method == "snapshot" {
				snapshots++
				time.Sleep(time.Minute)
			}
			return binaryReply(encodeReply(method, responseWith(aurora.Result_{GetTierConfigResult_: new(aurora.GetTierConfigResult_)}))), nil
		}, kiruna.WithURL("proxy.invalid"), kiruna.WithAttemptHook(func(ctx context.Context, a kiruna.Attempt) {
			if ctx.Err() != nil && a.Method == "snapshot" {
				t.Errorf("the request was abandoned: %v", context.Cause(ctx))
			}
		}))
		if err := c.Snapshot(t.Context()); err != nil || snapshots != 1 {
			t.Errorf("got %v after %d requests", err, snapshots)
		}
	})
}
