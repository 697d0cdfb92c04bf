package kiruna

import (
	"context"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/kiruna-sdk/kiruna/internal/transport"
)

// class says whether an RPC may be sent again after an attempt that may have arrived. Any RPC may be after one that
// did not.
type class int

const (
	once       class = iota // a second copy could take effect too
	repeatable              // a write whose second copy does no harm
	read
)

// classOf is the table of retry classes. An RPC that is missing from it is never resent.
func classOf(method string) class {
	switch method {
	case "getRoleSummary", "getJobSummary", "getTasksStatus", "getTasksWithoutConfigs", "getPendingReason",
		"getConfigSummary", "getJobs", "getQuota", "populateJobConfig", "getJobUpdateSummaries", "getJobUpdateDetails",
		"getJobUpdateDiff", "getTierConfigs", "maintenanceStatus", "listBackups", "queryRecovery":
		return read

	case "scheduleCronJob", "replaceCronTemplate", "descheduleCronJob", "pauseJobUpdate", "abortJobUpdate",
		"pulseJobUpdate", "drainHosts", "endMaintenance", "setQuota", "forceTaskState", "snapshot",
		"performBackup", "triggerExplicitTaskReconciliation", "triggerImplicitTaskReconciliation", "deleteRecoveryTasks",
		"unloadRecovery":
		return repeatable

	case "createJob", "addInstances", "restartShards", "killTasks", "startCronJob", "startJobUpdate", "resumeJobUpdate",
		"rollbackJobUpdate", "startMaintenance", "slaDrainHosts", "stageRecovery", "commitRecovery", "pruneTasks":
		return once
	}
	if strings.HasPrefix(method, "/") { // a page
		return read
	}
	return once
}

// retry calls try until it gets an answer, or may not be called again.
func (c *Client) retry(ctx context.Context, method string, try func(context.Context) error) error {
	ctx, stop := c.bind(ctx)
	defer stop()
	return c.newRetries(method).run(ctx, try)
}

// retries paces the tries of one call.
type retries struct {
	c      *Client
	method string
	policy backoff.BackOff // made at the first failure
}

func (c *Client) newRetries(method string) *retries { return &retries{c: c, method: method} }

func (r *retries) run(ctx context.Context, try func(context.Context) error) error {
	var (
		last    error
		inDoubt bool // once an attempt may have arrived, no later failure means "not applied"
	)
	for ctx.Err() == nil {
		err := try(ctx)
		if err == nil {
			return nil
		}
		failure := transport.FailureOf(err)
		inDoubt = inDoubt || failure.MayHaveArrived
		if !failure.Temporary && !inDoubt {
			return err
		}
		if last == nil || ctx.Err() == nil { // that we cut an attempt short says less than why the one before failed
			last = err
		}
		if !failure.Temporary || (inDoubt && classOf(r.method) == once) || !r.wait(ctx, err) {
			break
		}
	}
	return gaveUp(ctx, r.method, inDoubt, last)
}

// wait pauses before the next try, and reports whether to make it.
func (r *retries) wait(ctx context.Context, cause error) bool {
	if r.policy == nil {
		r.policy = r.c.backOff(ctx)
		r.policy.Reset()
	}
	pause := r.policy.NextBackOff()
	if pause == backoff.Stop || ctx.Err() != nil {
		return false
	}
	r.c.log.WarnContext(ctx, "retrying", "method", r.method, "pause", pause, "error", cause.Error())
	sleep(ctx, pause)
	return r.c.budget.spend(ctx)
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func (c *Client) backOff(ctx context.Context) backoff.BackOff {
	if c.newBackOff != nil {
		return c.newBackOff()
	}
	limit := 2 * time.Minute
	if _, ok := ctx.Deadline(); ok {
		limit = 0 // none
	}
	// The cap is low so that a new leader is noticed within a second. The budget keeps that from being a burden.
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMaxInterval(500*time.Millisecond), backoff.WithMaxElapsedTime(limit))
}

const (
	retryBurst       = 100                   // retries that may go at once
	retryTrickle     = 20 * time.Millisecond // between retries once those are spent
	retriesPerAnswer = 2
)

// retryBudget keeps a client's callers from swamping a scheduler that is down or recovering. It delays retries and
// never refuses one. Each answer pays for two more, so a backlog clears as fast as the scheduler serves it.
type retryBudget struct {
	tokens chan struct{}
	next   chan struct{} // held by the one caller who is waiting out the trickle
}

func newRetryBudget() *retryBudget {
	b := &retryBudget{tokens: make(chan struct{}, retryBurst), next: make(chan struct{}, 1)}
	for range retryBurst {
		b.tokens <- struct{}{}
	}
	return b
}

// spend waits until a retry may go, and reports false if ctx ends first.
func (b *retryBudget) spend(ctx context.Context) bool {
	select {
	case <-b.tokens:
	case b.next <- struct{}{}:
		select {
		case <-b.tokens:
		case <-time.After(retryTrickle):
		case <-ctx.Done():
		}
		<-b.next
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (b *retryBudget) refill() {
	for range retriesPerAnswer {
		select {
		case b.tokens <- struct{}{}:
		default:
		}
	}
}
