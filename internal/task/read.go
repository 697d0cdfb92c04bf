package task

import (
	"context"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Reader is one of the client's calls that return tasks.
type Reader func(context.Context, aurora.TaskQuery) ([]*aurora.ScheduledTask, error)

// ReadActive reads a job's active tasks. One read can fall between the end of its only task and the replacement, so it
// takes a second to show that there are none.
func ReadActive(ctx context.Context, read Reader, job aurora.JobKey) ([]*aurora.ScheduledTask, error) {
	query := Query(job, aurora.ACTIVE_STATES...)
	if tasks, err := read(ctx, query); err != nil || len(tasks) > 0 {
		return tasks, err
	}
	return read(ctx, query)
}
