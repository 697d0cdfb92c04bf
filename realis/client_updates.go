package realis

import (
	"context"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// summaryTimeout bounds the read of a new update's summary, which its caller can do without.
const summaryTimeout = 2 * time.Second

// CreateService is [Client.StartJobUpdate] with no message.
func (c *Client) CreateService(update *JobUpdate) (*aurora.StartJobUpdateResult_, error) {
	return c.StartJobUpdate(update, "")
}

// StartJobUpdate starts an update, which creates the job if need be, and does not wait for it. An update that would
// change nothing is an error. If the scheduler fails just after the start, the result's summary has only the key.
//
// It leaves alone an instance whose configuration means the same, or is what gorealis made of the same task.
func (c *Client) StartJobUpdate(update *JobUpdate, message string) (*aurora.StartJobUpdateResult_, error) {
	request, err := update.submission()
	if err != nil {
		return nil, err
	}
	match, err := update.task.match()
	if err != nil {
		return nil, err
	}
	return get(c, func(ctx context.Context, k *kiruna.Client) (*aurora.StartJobUpdateResult_, error) {
		diff, err := match.ReadDiff(ctx, k, request)
		if err != nil {
			return nil, err
		}
		if diff.NoChange() {
			return nil, errors.WithStack(kiruna.ErrNoChange)
		}
		key, err := k.StartJobUpdate(ctx, diff.Request, message)
		if err != nil {
			return nil, err
		}
		result := &aurora.StartJobUpdateResult_{Key: key.Thrift(), UpdateSummary: &aurora.JobUpdateSummary{Key: key.Thrift()}}
		ctx, cancel := context.WithTimeout(ctx, summaryTimeout)
		defer cancel()
		if summaries, _ := k.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{Key: result.Key}); len(summaries) > 0 {
			result.UpdateSummary = summaries[0]
		}
		return result, nil
	})
}

// PauseJobUpdate pauses an update.
func (c *Client) PauseJobUpdate(key *aurora.JobUpdateKey, message string) error {
	return c.changeUpdate((*kiruna.Client).PauseJobUpdate, key, message)
}

// ResumeJobUpdate resumes a paused update. It releases one batch at most, even if a reply is lost.
func (c *Client) ResumeJobUpdate(key aurora.JobUpdateKey, message string) error {
	return c.changeUpdate((*kiruna.Client).ResumeJobUpdate, &key, message)
}

// AbortJobUpdate ends an update where it stands.
func (c *Client) AbortJobUpdate(key aurora.JobUpdateKey, message string) error {
	return c.changeUpdate((*kiruna.Client).AbortJobUpdate, &key, message)
}

// RollbackJobUpdate starts to roll back an active update, and does not wait.
func (c *Client) RollbackJobUpdate(key aurora.JobUpdateKey, message string) error {
	return c.changeUpdate((*kiruna.Client).RollbackJobUpdate, &key, message)
}

func (c *Client) changeUpdate(move func(*kiruna.Client, context.Context, kiruna.UpdateKey, string) error, key *aurora.JobUpdateKey, message string) error {
	if key == nil || key.Job == nil {
		return errors.New("the update key has no job key")
	}
	return c.do(func(ctx context.Context, k *kiruna.Client) error {
		return move(k, ctx, kiruna.UpdateKeyOf(key), message)
	})
}

// PulseJobUpdate lets a pulse-gated update go on. It returns OK or FINISHED, or zero with an error.
func (c *Client) PulseJobUpdate(key aurora.JobUpdateKey) (aurora.JobUpdatePulseStatus, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) (aurora.JobUpdatePulseStatus, error) {
		return k.PulseJobUpdate(ctx, kiruna.UpdateKeyOf(&key))
	})
}

// GetJobUpdateSummaries returns the updates that match a query, which may be none.
func (c *Client) GetJobUpdateSummaries(query *aurora.JobUpdateQuery) (*aurora.GetJobUpdateSummariesResult_, error) {
	summaries, err := get(c, func(ctx context.Context, k *kiruna.Client) ([]*aurora.JobUpdateSummary, error) {
		return k.GetJobUpdateSummaries(ctx, valueOf(query))
	})
	if err != nil {
		return nil, err
	}
	return &aurora.GetJobUpdateSummariesResult_{UpdateSummaries: summaries}, nil
}

// JobUpdateDetails returns the instructions and events of the updates that match a query, which may be none.
func (c *Client) JobUpdateDetails(query aurora.JobUpdateQuery) ([]*aurora.JobUpdateDetails, error) {
	return get(c, func(ctx context.Context, k *kiruna.Client) ([]*aurora.JobUpdateDetails, error) {
		return k.GetJobUpdateDetails(ctx, query)
	})
}
