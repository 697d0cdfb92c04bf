package scale

import (
	"context"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// checkNoSpare skips an action that adds nothing while a drain has a spare among the live instances. A shrink would kill
// the spare first, and a count that it makes up would leave no trace, and be lost when the drain removes it.
func (s *scaling) checkNoSpare(ctx context.Context, live []int32) error {
	if s.action.Count > len(live) || int(live[len(live)-1]) < len(live) { // a spare always has a free id below it
		return nil
	}
	updates, err := s.client.GetJobUpdateSummaries(ctx, aurora.JobUpdateQuery{JobKey: &s.job})
	if err != nil {
		return err
	}
	var marks []task.Surge
	for _, update := range updates {
		if mark, ok := task.SurgeOf(update); ok && has(live, mark.Instance) {
			marks = append(marks, mark)
		}
	}
	i := slices.IndexFunc(marks, func(mark task.Surge) bool { return mark.Others >= len(live)-len(marks) })
	if i < 0 { // the job has grown since, and they are its own
		return nil
	}
	modes, err := s.client.MaintenanceStatus(ctx, marks[i].Host)
	if err != nil || modes[marks[i].Host] == aurora.MaintenanceMode_NONE {
		return err
	}
	return spareError(marks[i])
}

// spareError matches [ErrSkipped], without its words about an update.
type spareError task.Surge

func (e spareError) Is(target error) bool { return target == ErrSkipped }

func (e spareError) Error() string {
	return fmt.Sprintf("skipped: instance %d is a spare for the drain of %s; let that finish, or cancel it", e.Instance, e.Host)
}
