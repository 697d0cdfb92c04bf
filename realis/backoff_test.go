package realis

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestExponentialBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		schedule := Backoff{Steps: 3, Duration: time.Second, Factor: 3}
		var calls int
		then := func(done bool, err error) ConditionFunc {
			calls = 0
			return func() (bool, error) {
				if calls++; calls == 1 {
					return false, NewTemporaryError(io.EOF)
				}
				return done, err
			}
		}
		rig.OK(t, ExponentialBackoff(schedule, NoopLogger{}, then(true, nil)))
		wantEqual(t, calls, 2)

		err := ExponentialBackoff(schedule, nil, then(false, io.ErrClosedPipe))
		rig.T{TB: t}.Fails(err, io.ErrClosedPipe)
		if calls != 2 || IsTimeout(err) || ToRetryCount(err) != nil {
			t.Errorf("got %v after %d calls, want the condition's own error after 2", err, calls)
		}

		var out recorder
		start := time.Now()
		err = ExponentialBackoff(schedule, &out, then(false, nil))
		wantEqual(t, time.Since(start), 4*time.Second)
		wantEqual(t, []int{calls, ToRetryCount(err).RetryCount()}, []int{3, 3})
		wantEqual(t, out.String(), "attempt 1 failed, retrying in 1s: EOF\nattempt 2 failed, retrying in 3s: not done yet\n")
	})
}

func TestWaitsStayInBounds(t *testing.T) {
	policy := newPolicy(&Backoff{Steps: 1000, Duration: time.Second, Factor: 10, Jitter: 0.5})
	for range 999 {
		if wait := policy.NextBackOff(); wait < time.Second {
			t.Fatalf("wait = %v", wait)
		}
		if a, b := Jitter(time.Second, 0.5), Jitter(time.Second, 0); min(a, b) < time.Second || a > 1500*time.Millisecond || b > 2*time.Second {
			t.Fatalf("jittered seconds = %v and %v", a, b)
		}
	}
}

func TestIsTemporaryLooksAtTheOutermostError(t *testing.T) {
	err := NewTemporaryError(io.EOF)
	got := []bool{IsTemporary(err), IsTemporary(fmt.Errorf("wrapped: %w", err)), IsTemporary(&TemporaryErr{}), IsTemporary(nil)}
	wantEqual(t, got, []bool{true, false, false, false})
}
