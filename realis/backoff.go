package realis

import (
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/pkg/errors"
)

// Backoff is a schedule of retries.
type Backoff struct {
	Duration time.Duration // the first wait
	Factor   float64       // multiplies the wait after each retry
	Jitter   float64       // the largest fraction that is added to a wait
	Steps    int           // the number of attempts, the first included; there is always one
}

// Jitter adds to d a random share of it, up to maxFactor. A factor of zero or less counts as 1.
func Jitter(d time.Duration, maxFactor float64) time.Duration {
	if maxFactor <= 0 {
		maxFactor = 1
	}
	return d + times(d, rand.Float64()*maxFactor)
}

// ConditionFunc reports whether the work is done, or an error.
type ConditionFunc func() (done bool, err error)

// ExponentialBackoff calls condition until it is done, returns an error that is not temporary (see [IsTemporary]), or
// has used up the steps. In the last case the error satisfies [IsTimeout].
func ExponentialBackoff(schedule Backoff, logger Logger, condition ConditionFunc) error {
	return retry(newPolicy(&schedule), logger, condition)
}

func retry(policy backoff.BackOff, logger Logger, condition ConditionFunc) error {
	for attempt := 1; ; attempt++ {
		done, err := condition()
		if done || (err != nil && !IsTemporary(err)) {
			return err
		}
		if err == nil {
			err = errors.New("not done yet")
		}
		wait := policy.NextBackOff()
		if wait == backoff.Stop {
			return &retryErr{last: err, attempts: attempt}
		}
		if logger != nil {
			logger.Printf("attempt %d failed, retrying in %v: %v\n", attempt, wait, err)
		}
		time.Sleep(wait)
	}
}

// newPolicy returns the policy for a schedule. For nil it goes on for a minute, as gorealis does by default, but at a
// pace that notices a new leader within a second.
func newPolicy(schedule *Backoff) backoff.BackOff {
	if schedule == nil {
		return backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
			backoff.WithMaxInterval(500*time.Millisecond), backoff.WithMaxElapsedTime(time.Minute))
	}
	return &stepPolicy{schedule: *schedule, left: *schedule}
}

// stepPolicy follows a Backoff.
type stepPolicy struct{ schedule, left Backoff }

func (p *stepPolicy) Reset() { p.left = p.schedule }

func (p *stepPolicy) NextBackOff() time.Duration {
	if p.left.Steps <= 1 {
		return backoff.Stop
	}
	wait := max(p.left.Duration, 0)
	p.left.Steps--
	p.left.Duration = times(wait, p.left.Factor)
	if p.left.Jitter > 0 {
		return Jitter(wait, p.left.Jitter)
	}
	return wait
}

// times does not overflow.
func times(d time.Duration, factor float64) time.Duration {
	return time.Duration(min(float64(d)*factor, float64(forever)))
}

// forever is longer than any wait, and leaves room to add to.
const forever = 100 * 365 * 24 * time.Hour

// seconds does not overflow, so the largest number can stand for "never".
func seconds(n int64) time.Duration {
	const most = int64(forever / time.Second)
	return time.Duration(max(-most, min(n, most))) * time.Second
}
