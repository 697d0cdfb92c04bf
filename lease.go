package kiruna

import (
	"context"
	"errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// Lease says which restart, drain, scale or other operation holds a job, so that the others wait their turn. Operations
// take and release leases by themselves. The scheduler keeps each as an update of a job that does not exist.
//
// The field Operation says what holds the job, User and Process who runs it, and Dead that it has stopped renewing the
// lease. Spare, unless it is nil, is an instance that a drain has added for a while, and is not one of the job's own.
// String describes the lease in one line.
type Lease = lease.Holder

// thriftClient is what [Client.Thrift] returns. It also lets [lease.Of] find the client's leases.
type thriftClient struct {
	caller
	leases *lease.Manager
}

func (t thriftClient) Leases() *lease.Manager { return t.leases }

func (c *Client) newLeases() *lease.Manager {
	return lease.NewManager(c.ctx, withLeases{c}, leaseOutcome, c.log)
}

// withLeases is a client whose lists of updates have the leases too.
type withLeases struct{ *Client }

func (c withLeases) GetJobUpdateSummaries(
	ctx context.Context, q aurora.JobUpdateQuery,
) ([]*aurora.JobUpdateSummary, error) {
	summaries, err := rpc.SummariesOf(c.rpc().GetJobUpdateSummaries(ctx, &q))
	if err != nil {
		return nil, err
	}
	return rpc.Checked(summaries, rpc.CheckSummary)
}

// leaseOutcome tells package lease, which cannot import this one, what a write's error means.
func leaseOutcome(err error) lease.Outcome {
	refusal, refused := errors.AsType[*ResponseError](err)
	switch {
	case errors.Is(err, ErrOutcomeUnknown):
		return lease.InDoubt
	case errors.Is(err, ErrJobUpdating):
		return lease.Updating
	case errors.Is(err, ErrForbidden):
		return lease.Forbidden
	case errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrClosed):
		return lease.Unavailable
	case refused && refusal.Code == aurora.ResponseCode_INVALID_REQUEST:
		return lease.Invalid
	}
	return lease.Other
}
