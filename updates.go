package kiruna

import (
	"context"
	"math"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// updateTokenKey is the key, in an update's metadata, of the token by which StartJobUpdate recognises the update.
const updateTokenKey = "kiruna.token"

// StartJobUpdate starts an update, which creates the job if need be, and returns its key. It returns [ErrNoChange] if
// there is nothing to do, and [ErrJobUpdating] if another update holds the job.
//
// It adds a token to the update's metadata, under "kiruna.token". After a lost reply it returns the key of the update
// that has this token, even one that has ended, and resends only while there is none.
//
// Like every call that takes a message, it shortens one of over 1,024 UTF-16 units, which the scheduler would refuse.
func (c *Client) StartJobUpdate(
	ctx context.Context, request *aurora.JobUpdateRequest, message string,
) (UpdateKey, error) {
	if request == nil || request.TaskConfig == nil || request.TaskConfig.Job == nil {
		return UpdateKey{}, errors.New("startJobUpdate: the request has no task configuration with a job key")
	}
	mark := &aurora.Metadata{Key: updateTokenKey, Value: string(effect.NewToken())}
	marked := *request
	marked.Metadata = append(task.WithoutMarks(request.Metadata, updateTokenKey), mark)

	var key UpdateKey
	err := c.once(ctx, write{
		method: "startJobUpdate",
		send: func(ctx context.Context) error {
			resp, err := c.rpcNoRetry().StartJobUpdate(ctx, &marked, rpc.FitMessage(message, ""))
			if err != nil {
				return err
			}
			if resp.Result_ == nil {
				return ErrNoChange
			}
			key = UpdateKeyOf(resp.Result_.StartJobUpdateResult_.Key)
			return nil
		},
		check: func(ctx context.Context) (effect.Result, error) {
			summaries, err := c.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: request.TaskConfig.Job})
			for _, summary := range summaries {
				if slices.ContainsFunc(summary.Metadata, mark.Equals) {
					key = UpdateKeyOf(summary.Key)
					return effect.Applied, nil
				}
			}
			return effect.MayResend, err // while one copy's update is active, the scheduler refuses the other
		},
		noopErr: ErrNoChange,
	})
	return key, err
}

// PauseJobUpdate pauses an update at once: an instance that has been killed but not replaced stays down.
func (c *Client) PauseJobUpdate(ctx context.Context, key UpdateKey, message string) error {
	return rpc.ErrorOf(c.rpc().PauseJobUpdate(ctx, key.Thrift(), rpc.FitMessage(message, "")))
}

// AbortJobUpdate ends an update where it stands.
func (c *Client) AbortJobUpdate(ctx context.Context, key UpdateKey, message string) error {
	return rpc.ErrorOf(c.rpc().AbortJobUpdate(ctx, key.Thrift(), rpc.FitMessage(message, "")))
}

// ResumeJobUpdate resumes a paused update, whichever pause it is at; [Client.ApproveBatch] resumes a given one.
//
// It is never resent, since a second copy could release a second batch. It appends a token to the message, and after
// a lost reply looks for that in the update's events. Without it, it returns [ErrOutcomeUnknown].
func (c *Client) ResumeJobUpdate(ctx context.Context, key UpdateKey, message string) error {
	return c.once(ctx, c.signedWrite("resumeJobUpdate", (*aurora.AuroraAdminClient).ResumeJobUpdate, key, message))
}

// RollbackJobUpdate rolls back an active update. It treats a lost reply as [Client.ResumeJobUpdate] does.
func (c *Client) RollbackJobUpdate(ctx context.Context, key UpdateKey, message string) error {
	return c.once(ctx, c.signedWrite("rollbackJobUpdate", (*aurora.AuroraAdminClient).RollbackJobUpdate, key, message))
}

// ApproveBatch releases the next batch of an update, if it is still at the pause that p shows. If it has moved on,
// even to another pause, ApproveBatch returns [ErrStale] and does nothing. It treats a lost reply as
// [Client.ResumeJobUpdate] does.
//
// The scheduler has no conditional resume, so the check comes one round trip before it. Approvals through one client
// run one at a time; those from two clients can both pass the check within that time.
func (c *Client) ApproveBatch(ctx context.Context, p Progress) error {
	if p.Seq == 0 || p.Status != aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED {
		return errors.Errorf("update %s was not seen paused, so there is no batch to approve", p.Key)
	}
	return c.approve(ctx, p, "Batch approved", func() bool { return false })
}

// updateRPC is a generated method that changes an update's status.
type updateRPC func(*aurora.AuroraAdminClient, context.Context, *aurora.JobUpdateKey, string) (*aurora.Response, error)

// signedWrite returns a write that is recognised by the token in its update event.
func (c *Client) signedWrite(method string, send updateRPC, key UpdateKey, message string) write {
	token := effect.NewToken()
	return write{
		method: method,
		send: func(ctx context.Context) error {
			return rpc.ErrorOf(send(c.rpcNoRetry(), ctx, key.Thrift(), token.Sign(message)))
		},
		check: func(ctx context.Context) (effect.Result, error) {
			details, err := c.GetJobUpdate(ctx, key)
			if err != nil {
				return effect.NotSeen, err
			}
			return token.InEvents(details.UpdateEvents), nil
		},
	}
}

// PulseJobUpdate lets a pulse-gated update go on until the next pulse is due. The answer is FINISHED if the update has
// ended, but also if it is unknown or needs no pulses.
func (c *Client) PulseJobUpdate(ctx context.Context, key UpdateKey) (aurora.JobUpdatePulseStatus, error) {
	resp, err := c.rpc().PulseJobUpdate(ctx, key.Thrift())
	if err != nil {
		return 0, err
	}
	return resp.Result_.PulseJobUpdateResult_.Status, nil
}

// GetJobUpdateSummaries returns the updates that match a query, the last modified first. Leave a term nil to skip it:
// an empty one matches nothing. Leases are left out, unless the query names a lease's own key: see [Lease].
func (c *Client) GetJobUpdateSummaries(
	ctx context.Context, query aurora.JobUpdateQuery,
) ([]*aurora.JobUpdateSummary, error) {
	return listUpdates(query, lease.Is, func(query *aurora.JobUpdateQuery) ([]*aurora.JobUpdateSummary, error) {
		return withLeases{c}.GetJobUpdateSummaries(ctx, *query)
	})
}

// GetJobUpdateDetails is [Client.GetJobUpdateSummaries] with each update's instructions and events.
func (c *Client) GetJobUpdateDetails(
	ctx context.Context, query aurora.JobUpdateQuery,
) ([]*aurora.JobUpdateDetails, error) {
	isLease := func(details *aurora.JobUpdateDetails) bool { return lease.Is(details.Update.Summary) }
	return listUpdates(query, isLease, func(query *aurora.JobUpdateQuery) ([]*aurora.JobUpdateDetails, error) {
		details, err := rpc.DetailsOf(c.rpc().GetJobUpdateDetails(ctx, query.Key, query))
		if err != nil {
			return nil, err
		}
		return rpc.Checked(details, rpc.CheckDetails)
	})
}

// listUpdates runs a query as if the scheduler had no leases. They count towards its offset and limit, so a page is cut
// here, from a reply that is long enough.
func listUpdates[T any](
	query aurora.JobUpdateQuery, isLease func(T) bool, read func(*aurora.JobUpdateQuery) ([]T, error),
) ([]T, error) {
	query.UpdateStatuses = rpc.SortedSet(query.UpdateStatuses)
	if query.Key != nil || query.JobKey != nil || query.Offset < 0 {
		return read(&query)
	}
	first, end := int(query.Offset), math.MaxInt32
	if query.Limit > 0 {
		end = int(min(int64(first)+int64(query.Limit), math.MaxInt32))
	}
	query.Offset = 0
	for asked := int64(end); ; asked *= 4 {
		query.Limit = 0
		if asked < math.MaxInt32 {
			query.Limit = int32(asked)
		}
		all, err := read(&query)
		if err != nil {
			return nil, err
		}
		updates := slices.DeleteFunc(all, isLease)
		if len(updates) >= end || int64(len(all)) < asked {
			return updates[min(first, len(updates)):min(end, len(updates))], nil
		}
	}
}

// GetJobUpdate returns the details of one update, or [ErrNotFound].
func (c *Client) GetJobUpdate(ctx context.Context, key UpdateKey) (*aurora.JobUpdateDetails, error) {
	list, err := c.GetJobUpdateDetails(ctx, aurora.JobUpdateQuery{Key: key.Thrift()})
	if err != nil {
		return nil, err
	}
	for _, details := range list {
		if UpdateKeyOf(details.Update.Summary.Key) == key {
			return details, nil
		}
	}
	return nil, errors.Wrapf(ErrNotFound, "update %q", key)
}

// GetJobUpdateDiff returns the instances that a request would add, change, remove and leave. The changed and removed
// ones come with their old configurations.
func (c *Client) GetJobUpdateDiff(
	ctx context.Context, request *aurora.JobUpdateRequest,
) (*aurora.GetJobUpdateDiffResult_, error) {
	resp, err := c.rpc().GetJobUpdateDiff(ctx, request)
	if err != nil {
		return nil, err
	}
	diff := resp.Result_.GetJobUpdateDiffResult_
	groups := slices.Concat(diff.Add, diff.Update, diff.Remove, diff.Unchanged)
	if _, err := rpc.Checked(groups, rpc.CheckConfigGroup); err != nil {
		return nil, err
	}
	return diff, nil
}
