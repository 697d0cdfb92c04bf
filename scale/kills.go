package scale

import (
	"context"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// jobsPerKillRead keeps a reply to about 10,000 tasks, since the scheduler keeps about 100 ended ones for each job.
const jobsPerKillRead = 100

// fetchLastKills reads when each job last had a task killed. A shrink leaves no other record, and the polls read only
// active tasks.
func (t *Target) fetchLastKills(
	ctx context.Context, jobs []aurora.JobKey, answer poll.Answer[aurora.JobKey, time.Time],
) {
	for jobs := range slices.Chunk(jobs, jobsPerKillRead) {
		query := aurora.TaskQuery{Statuses: []aurora.ScheduleStatus{aurora.ScheduleStatus_KILLED}}
		for _, job := range jobs {
			query.JobKeys = append(query.JobKeys, &job)
		}
		tasks, err := t.client.GetTasksWithoutConfigs(ctx, query)
		killed := task.ByJob(tasks)
		for _, job := range jobs {
			answer(job, task.Newest(killed[job]), err)
		}
	}
}
