package job

import (
	"context"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// knownTasks returns the tasks of a job, or of some of its instances, ended ones included. It is an error if there is
// none, so that a mistyped name is never taken for work already done.
func (a commands) knownTasks(ctx context.Context, key aurora.JobKey, ids []int32) ([]*aurora.ScheduledTask, error) {
	tasks, err := a.Client.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{JobKeys: []*aurora.JobKey{&key}, InstanceIds: ids})
	switch {
	case err != nil || len(tasks) > 0:
		return tasks, err
	case len(ids) > 0:
		return nil, app.NotFoundf("%s has no %s", kiruna.FormatJobKey(key), task.NameInstances(ids))
	}
	return nil, app.NotFoundf("%s has no tasks", kiruna.FormatJobKey(key))
}
