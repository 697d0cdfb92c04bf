package kiruna

import (
	"context"
	"errors"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// SetQuota sets a role's quota for production tasks. It must hold exactly CPU, RAM and disk.
func (c *Client) SetQuota(ctx context.Context, role string, quota *aurora.ResourceAggregate) error {
	return rpc.ErrorOf(c.rpc().SetQuota(ctx, role, quota))
}

// Snapshot has the scheduler compact its log, and returns when it has.
func (c *Client) Snapshot(ctx context.Context) error {
	return rpc.ErrorOf(c.rpc().Snapshot(ctx))
}

// TriggerExplicitTaskReconciliation has the scheduler ask Mesos about each task that it believes to be active.
func (c *Client) TriggerExplicitTaskReconciliation(ctx context.Context, settings aurora.ExplicitReconciliationSettings) error {
	return rpc.ErrorOf(c.rpc().TriggerExplicitTaskReconciliation(ctx, &settings))
}

// TriggerImplicitTaskReconciliation has the scheduler ask Mesos for all the tasks that it knows of.
func (c *Client) TriggerImplicitTaskReconciliation(ctx context.Context) error {
	return rpc.ErrorOf(c.rpc().TriggerImplicitTaskReconciliation(ctx))
}

// PerformBackup has the scheduler write a backup.
func (c *Client) PerformBackup(ctx context.Context) error {
	return rpc.ErrorOf(c.rpc().PerformBackup(ctx))
}

// ListBackups returns the names of the leader's backups, sorted.
func (c *Client) ListBackups(ctx context.Context) ([]string, error) {
	resp, err := c.rpc().ListBackups(ctx)
	if err != nil {
		return nil, err
	}
	return rpc.SortedSet(resp.Result_.ListBackupsResult_.Backups), nil
}

// StageRecovery loads a backup beside the live state, to be inspected, edited and committed.
//
// It is never resent. After a lost reply it succeeds if a backup is staged and none was before; otherwise it returns
// [ErrOutcomeUnknown].
func (c *Client) StageRecovery(ctx context.Context, backup string) error {
	var wasEmpty bool
	return c.once(ctx, write{
		method: "stageRecovery",
		record: func(ctx context.Context) error {
			staged, err := c.recoveryStaged(ctx)
			wasEmpty = err == nil && !staged
			return err
		},
		send: func(ctx context.Context) error { return rpc.ErrorOf(c.rpcNoRetry().StageRecovery(ctx, backup)) },
		check: func(ctx context.Context) (effect.Result, error) {
			staged, err := c.recoveryStaged(ctx)
			return effect.AppliedIf(wasEmpty && staged), err
		},
	})
}

func (c *Client) recoveryStaged(ctx context.Context) (bool, error) {
	_, err := c.QueryRecovery(ctx, aurora.TaskQuery{TaskIds: []string{"-"}}) // matches no task
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// QueryRecovery returns the matching tasks of the staged backup. With none staged, the error matches [ErrNotFound].
func (c *Client) QueryRecovery(ctx context.Context, query aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return rpc.InParts(query, func(part *aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
		resp, err := c.rpc().QueryRecovery(ctx, part)
		if err != nil {
			return nil, err
		}
		return rpc.Checked(resp.Result_.QueryRecoveryResult_.Tasks, rpc.CheckTask)
	})
}

// DeleteRecoveryTasks deletes the matching tasks from the staged backup. The scheduler reads an empty query, a blank
// role or an empty set as "everything", so each of them is an error.
func (c *Client) DeleteRecoveryTasks(ctx context.Context, query aurora.TaskQuery) error {
	q, err := rpc.DedupQuery(query)
	if err != nil {
		return err
	}
	if isEmptySet(q.TaskIds) || isEmptySet(q.Statuses) || isEmptySet(q.InstanceIds) || isEmptySet(q.SlaveHosts) ||
		isEmptySet(q.JobKeys) || (q.Role != nil && strings.TrimSpace(*q.Role) == "") ||
		q.Equals(&aurora.TaskQuery{Offset: q.Offset, Limit: q.Limit}) {
		return errors.New("deleteRecoveryTasks: the query, or a term of it, is empty and would match every task")
	}
	return rpc.ErrorOf(c.rpc().DeleteRecoveryTasks(ctx, &q))
}

func isEmptySet[T any](set []T) bool { return set != nil && len(set) == 0 }

// CommitRecovery replaces all of the scheduler's state with the staged backup, and stops the scheduler. It is never
// resent: a lost reply is [ErrOutcomeUnknown].
func (c *Client) CommitRecovery(ctx context.Context) error {
	return rpc.ErrorOf(c.rpc().CommitRecovery(ctx))
}

// UnloadRecovery discards the staged backup, if there is one.
func (c *Client) UnloadRecovery(ctx context.Context) error {
	return rpc.ErrorOf(c.rpc().UnloadRecovery(ctx))
}
