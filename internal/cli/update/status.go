package update

import (
	"cmp"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/cli/release"
	"github.com/kiruna-sdk/kiruna/internal/effect"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

type updateStatusJSON struct {
	release.Progress
	Events []updateEventJSON `json:"events"`
}

func (a commands) printUpdateStatus(p kiruna.Progress, events []updateEventJSON) {
	p.Message = effect.WithoutToken(p.Message)
	a.Out.Emit(updateStatusJSON{release.Progress(p), events})
	a.Out.Printf("Update %s", p.Key)
	status := release.DescribeStatus(p)
	if p.AutoPaused {
		status = p.Status.String() + ", waiting for approval"
	}
	a.Out.Printf("%s", status)
	a.Out.Printf("%s", release.DescribeCounts(p))
	a.printEvents(events)

	notes := map[int32]string{}
	for _, problem := range p.Problems {
		notes[problem.Instance] = app.WithMessage(problem.Status.String(), problem.Message)
	}
	// Neighbours of which the same is to be said share a row.
	var (
		rows [][]string
		ids  []int32
	)
	cells := func(instance kiruna.InstanceProgress) [3]string {
		batch := ""
		if instance.Batch > 0 {
			batch = fmt.Sprint(instance.Batch)
		}
		return [3]string{batch, string(instance.State), cmp.Or(notes[instance.ID], instance.Message)}
	}
	for i, instance := range p.Instances {
		ids = append(ids, instance.ID)
		if row := cells(instance); i+1 == len(p.Instances) || cells(p.Instances[i+1]) != row {
			rows = append(rows, []string{row[0], task.FormatInstances(ids), row[1], row[2]})
			ids = nil
		}
	}
	a.Out.Table([]string{"BATCH", "INSTANCES", "STATE", "MESSAGE"}, rows)
}
