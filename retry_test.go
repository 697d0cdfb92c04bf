package kiruna_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

type scriptedAnswer = func(method string) (*http.Response, error)

func answerStatus(status int, page string) scriptedAnswer {
	return func(string) (*http.Response, error) { return httpReply(status, "text/html", []byte(page)), nil }
}

func answerCode(code aurora.ResponseCode, messages ...string) scriptedAnswer {
	return func(method string) (*http.Response, error) {
		return binaryReply(encodeReply(method, responseOf(code, messages...))), nil
	}
}

func answerError(err error) scriptedAnswer {
	return func(string) (*http.Response, error) { return nil, err }
}

var (
	answerNoLeader = answerStatus(503, "<h2>No Leader Found</h2>")
	answerReset    = answerError(syscall.ECONNRESET)
)

// inOrder gives each answer once, and the last one for ever.
func inOrder(sent *int, answers ...scriptedAnswer) scriptedAnswer {
	return func(method string) (*http.Response, error) {
		*sent++
		return answers[min(*sent, len(answers))-1](method)
	}
}

// matching lists which of the errors that callers test for err matches.
func matching(err error) []error {
	all := []error{kiruna.ErrOutcomeUnknown, kiruna.ErrUnavailable, kiruna.ErrUnauthenticated, kiruna.ErrForbidden, kiruna.ErrJobUpdating, kiruna.ErrNoChange,
		kiruna.ErrNotFound, kiruna.ErrStale, kiruna.ErrClosed, context.Canceled, context.DeadlineExceeded}
	return slices.DeleteFunc(all, func(target error) bool { return !errors.Is(err, target) })
}

func wantMatching(t testing.TB, err error, want ...error) {
	t.Helper()
	if got := matching(err); err == nil || !slices.Equal(got, want) {
		t.Errorf("error %v matches %v, want %v", err, got, want)
	}
}

func TestRetryClasses(t *testing.T) {
	cutOff := func(method string) (*http.Response, error) {
		return binaryReply(encodeReply(method, responseOf(aurora.ResponseCode_OK))[:25]), nil
	}
	for _, tc := range []struct {
		name    string
		answer  scriptedAnswer
		arrives bool
	}{
		{"no connection", answerError(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}), false},
		{"no leader", answerNoLeader, false},
		{"redirect to nowhere", answerStatus(307, ""), false},
		{"rate limit", answerStatus(429, ""), false},
		{"transient", answerCode(aurora.ResponseCode_ERROR_TRANSIENT, "Storage is not READY"), false},
		{"reset", answerReset, true},
		{"client's own timeout", answerError(context.DeadlineExceeded), true},
		{"a proxy's 503", answerStatus(503, "upstream reset"), true},
		{"500", answerStatus(500, ""), true},
		{"504", answerStatus(504, ""), true},
		{"cut off", cutOff, true},
		{"not persisted", answerCode(aurora.ResponseCode_ERROR, "Failed to persist storage changes"), true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var sent int
			c := scriptedClient(t, inOrder(&sent, tc.answer), withRetries(2))
			check := func(kind string, err error, wantSent int, want error) {
				t.Helper()
				if wantMatching(t, err, want); sent != wantSent {
					t.Errorf("%s was sent %d times, want %d", kind, sent, wantSent)
				}
				sent = 0
			}
			verdict, onceSent := kiruna.ErrUnavailable, 3
			if tc.arrives {
				verdict, onceSent = kiruna.ErrOutcomeUnknown, 1
			}
			_, err := c.GetRoleSummary(t.Context())
			check("a read", err, 3, kiruna.ErrUnavailable)
			check("a repeatable write", c.UnloadRecovery(t.Context()), 3, verdict)
			check("another write", c.CommitRecovery(t.Context()), onceSent, verdict)
			_, err = c.Thrift().Call(t.Context(), "fromALaterScheduler", new(rpc.NoArguments), new(rpc.AnyResult))
			check("an unknown RPC", err, onceSent, verdict)
		})
	}
}

func TestRefusalsAreNotRetried(t *testing.T) {
	for name, tc := range map[string]struct {
		answer scriptedAnswer
		want   []error
	}{
		"401":       {answerStatus(401, ""), []error{kiruna.ErrUnauthenticated}},
		"403":       {answerStatus(403, ""), []error{kiruna.ErrForbidden}},
		"404":       {answerStatus(404, ""), nil},
		"forbidden": {answerCode(aurora.ResponseCode_AUTH_FAILED, "Subject x lacks permission"), []error{kiruna.ErrForbidden}},
		"locked":    {answerCode(aurora.ResponseCode_JOB_UPDATING_ERROR, "Job is currently updating"), []error{kiruna.ErrJobUpdating}},
		"error":     {answerCode(aurora.ResponseCode_ERROR), nil},
	} {
		t.Run(name, func(t *testing.T) {
			var sent int
			wantMatching(t, scriptedClient(t, inOrder(&sent, tc.answer)).Snapshot(t.Context()), tc.want...)
			if sent != 1 {
				t.Errorf("sent %d times", sent)
			}
		})
	}
}

func TestDoubtSticks(t *testing.T) {
	for _, later := range []scriptedAnswer{answerNoLeader, answerStatus(404, ""), answerCode(aurora.ResponseCode_INVALID_REQUEST, "no")} {
		var sent int
		err := scriptedClient(t, inOrder(&sent, answerReset, later), withRetries(3)).Snapshot(t.Context())
		wantMatching(t, err, kiruna.ErrOutcomeUnknown)
		if refusal := new(kiruna.ResponseError); errors.As(err, &refusal) {
			t.Errorf("%v passes for a refusal", err)
		}
	}
}

func TestEarlierResponseDoesNotSpeakForAnEmptyReply(t *testing.T) {
	var sent int
	empty := func(method string) (*http.Response, error) { return binaryReply(encodeReply(method, nil)), nil }
	c := scriptedClient(t, inOrder(&sent, answerCode(aurora.ResponseCode_ERROR_TRANSIENT), empty), withRetries(5))
	if wantMatching(t, c.CommitRecovery(t.Context()), kiruna.ErrOutcomeUnknown); sent != 2 {
		t.Errorf("sent %d times, want 2", sent)
	}
}

func TestUnreadRequestDidNotArrive(t *testing.T) {
	var kept io.Reader
	client := &http.Client{Transport: scriptedTransport(func(req *http.Request) (*http.Response, error) {
		kept = req.Body
		return nil, io.ErrUnexpectedEOF
	})}
	c := openClient(t, kiruna.WithURL("scheduler.invalid"), kiruna.WithHTTPClient(client), withRetries(1))
	wantMatching(t, c.CommitRecovery(t.Context()), kiruna.ErrUnavailable)
	if n, err := kept.Read(make([]byte, 1)); n > 0 || err == nil {
		t.Error("a request reported as not sent could still be sent")
	}
}

func TestDefaultBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pauses []time.Duration
		last := time.Now()
		c := scriptedClient(t, func(method string) (*http.Response, error) {
			pauses, last = append(pauses, time.Since(last)), time.Now()
			return answerNoLeader(method)
		})

		start := time.Now()
		wantMatching(t, c.Snapshot(t.Context()), kiruna.ErrUnavailable)
		if took := time.Since(start); took < 119*time.Second || took > 121*time.Second {
			t.Errorf("with no deadline, gave up after %v", took)
		}
		if first, longest := pauses[1], slices.Max(pauses); first < 50*time.Millisecond || first > 150*time.Millisecond || longest > 800*time.Millisecond {
			t.Errorf("the first pause was %v and the longest %v", first, longest)
		}
		if pauses[20] == pauses[21] && pauses[21] == pauses[22] {
			t.Error("pauses have no jitter")
		}

		start = time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		err := c.Snapshot(ctx)
		wantMatching(t, err, kiruna.ErrUnavailable, context.DeadlineExceeded)
		if took := time.Since(start); took != 5*time.Minute || !strings.Contains(err.Error(), "no scheduler leads") {
			t.Errorf("with a deadline, gave up after %v with %v", took, err)
		}
	})
}

// hangingClient returns a client whose requests are read and never answered.
func hangingClient(t *testing.T, opts ...kiruna.Option) *kiruna.Client {
	client := &http.Client{Transport: scriptedTransport(func(req *http.Request) (*http.Response, error) {
		_, _ = io.ReadAll(req.Body)
		<-req.Context().Done()
		return nil, req.Context().Err()
	})}
	return openClient(t, append(opts, kiruna.WithURL("scheduler.invalid"), kiruna.WithHTTPClient(client))...)
}

func TestStoppingAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := hangingClient(t, kiruna.WithAttemptTimeout(time.Minute))
		wantMatching(t, c.CommitRecovery(t.Context()), kiruna.ErrOutcomeUnknown)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantMatching(t, c.CommitRecovery(ctx), kiruna.ErrOutcomeUnknown, context.DeadlineExceeded)
		wantMatching(t, c.CommitRecovery(ctx), kiruna.ErrUnavailable, context.DeadlineExceeded)

		ctx, cancel = context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.KillJob(ctx, aurora.JobKey{}) // stopped in the read that comes first
		wantMatching(t, err, kiruna.ErrUnavailable, context.DeadlineExceeded)

		time.AfterFunc(time.Second, func() { _ = c.Close() })
		wantMatching(t, c.CommitRecovery(t.Context()), kiruna.ErrOutcomeUnknown, kiruna.ErrClosed)
		wantMatching(t, c.CommitRecovery(t.Context()), kiruna.ErrUnavailable, kiruna.ErrClosed)
	})
}

func TestRetryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, outage = 1000, 15 * time.Second
		var turnedAway atomic.Int64
		start := time.Now()
		c := scriptedClient(t, func(method string) (*http.Response, error) {
			time.Sleep(5 * time.Millisecond)
			if time.Since(start) < outage {
				turnedAway.Add(1)
				return answerNoLeader(method)
			}
			return answerCode(aurora.ResponseCode_OK)(method)
		})
		var wg sync.WaitGroup
		for range callers {
			wg.Go(func() {
				if err := c.Snapshot(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		if retries, limit := turnedAway.Load()-callers, 100+50*int64(outage/time.Second); retries > limit {
			t.Errorf("%d retries during the outage, want at most %d", retries, limit)
		}
		if late := time.Since(start) - outage; late > time.Second {
			t.Errorf("the last caller returned %v after the outage", late)
		}
	})
}

func TestHookAndLog(t *testing.T) {
	var (
		sent     int
		outcomes []kiruna.Outcome
		log      bytes.Buffer
	)
	redirect := func(string) (*http.Response, error) {
		resp := httpReply(307, "", nil)
		resp.Header.Set("Location", "http://ann:hunter2@leader.invalid:1/api?key=hunter2")
		return resp, nil
	}
	script := inOrder(&sent, answerNoLeader, answerStatus(502, "Authorization: hunter2"), redirect,
		answerCode(aurora.ResponseCode_OK), answerCode(aurora.ResponseCode_ERROR))
	c := scriptedClient(t, script, withRetries(5), kiruna.WithBasicAuth("ann", "hunter2"),
		kiruna.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		kiruna.WithAttemptHook(func(_ context.Context, a kiruna.Attempt) {
			outcomes = append(outcomes, a.Outcome)
			if a.Method != "snapshot" || (a.Err == nil) != (a.Outcome == kiruna.OutcomeOK) || (sent > 3) != (a.Leader == "http://leader.invalid:1") {
				t.Errorf("attempt %d: %+v", sent, a)
			}
		}))
	if err := c.Snapshot(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantMatching(t, c.Snapshot(t.Context()))
	if want := []kiruna.Outcome{kiruna.OutcomeUnavailable, kiruna.OutcomeUnknown, kiruna.OutcomeRedirected, kiruna.OutcomeOK, kiruna.OutcomeRefused}; !slices.Equal(outcomes, want) {
		t.Errorf("outcomes %v, want %v", outcomes, want)
	}
	if text := log.String(); !strings.Contains(text, "no scheduler leads") || strings.Contains(text, "hunter2") {
		t.Errorf("the log must say why it waited, and hold no secret:\n%s", text)
	}
}
