package rollout

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

var till = aurora.JobKey{Role: "shop", Environment: "prod", Name: "till"}

// tasksOf has a letter for each instance: H is RUNNING, K is being killed, and - has no task.
func tasksOf(letters string) (tasks []*aurora.ScheduledTask) {
	statuses := map[rune]aurora.ScheduleStatus{'H': aurora.ScheduleStatus_RUNNING, 'K': aurora.ScheduleStatus_KILLING}
	for i, letter := range letters {
		if status, ok := statuses[letter]; ok {
			assigned := &aurora.AssignedTask{TaskId: fmt.Sprint(i), InstanceId: int32(i)}
			tasks = append(tasks, &aurora.ScheduledTask{Status: status, AssignedTask: assigned})
		}
	}
	return tasks
}

// scheduler answers only with a diff.
type scheduler struct {
	Reader
	diff aurora.GetJobUpdateDiffResult_
}

func (s scheduler) GetJobUpdateDiff(context.Context, *aurora.JobUpdateRequest) (*aurora.GetJobUpdateDiffResult_, error) {
	return &s.diff, nil
}

func updateWith(mark *aurora.Metadata) *aurora.JobUpdateSummary {
	return &aurora.JobUpdateSummary{Key: &aurora.JobUpdateKey{Job: &till, ID: "1"}, State: &aurora.JobUpdateState{}, Metadata: []*aurora.Metadata{mark}}
}

func goalOf(t *testing.T, count int32, keepCount bool, only ...*aurora.Range) Goal {
	t.Helper()
	goal, err := NewGoal(aurora.JobUpdateRequest{
		TaskConfig: &aurora.TaskConfig{Job: &till}, InstanceCount: count, Settings: &aurora.JobUpdateSettings{UpdateOnlyTheseInstances: only},
	}, keepCount)
	if err != nil {
		t.Fatal(err)
	}
	return goal
}

func TestNextStepOfADeploy(t *testing.T) {
	goal := goalOf(t, 2, false, &aurora.Range{First: 0, Last: 1})
	for name, tt := range map[string]struct {
		job  State
		want Step
	}{
		"absent":              {State{}, Start},
		"its own update":      {State{Tasks: tasksOf("HK"), Update: updateWith(goal.fingerprint)}, Adopt},
		"another deploy":      {State{Update: updateWith(goalOf(t, 3, false).fingerprint)}, Refuse},
		"a scale-up":          {State{Update: updateWith(&aurora.Metadata{Key: task.ScaleKey})}, Start},
		"a kill in its scope": {State{Tasks: tasksOf("HK")}, AwaitKills},
		"a kill outside it":   {State{Tasks: tasksOf("HHK")}, Start},
	} {
		if got := goal.Next(tt.job); got != tt.want {
			t.Errorf("%s: got step %d, want %d", name, got, tt.want)
		}
	}
}

func TestRequestFitsTheJob(t *testing.T) {
	fromTwo := &aurora.Range{First: 2, Last: 1<<31 - 1}
	removal := goalOf(t, 2, false, fromTwo)
	for _, tt := range []struct {
		goal Goal
		job  State
		want string // the count and the scope
	}{
		{goalOf(t, 3, false), State{Tasks: tasksOf("H")}, "3 "},
		{goalOf(t, 4, false, fromTwo), State{Tasks: tasksOf("H----HK")}, "4 2-3,5"},
		{goalOf(t, 9, true), State{Tasks: tasksOf("H-HK")}, "3 0,2"},
		{goalOf(t, 4, true, fromTwo), State{}, "4 2-3"},
		{goalOf(t, 9, true, fromTwo), State{Tasks: tasksOf("HH")}, "error"},
		{removal, State{Tasks: tasksOf("HHK")}, "error"},
		{removal, State{Tasks: tasksOf("HHK"), Update: updateWith(removal.fingerprint)}, "2 2"},
	} {
		got := "error"
		if request, err := tt.goal.Request(tt.job); err == nil {
			ids, _ := task.RangeIDs(request.Settings.UpdateOnlyTheseInstances)
			got = fmt.Sprint(request.InstanceCount, " ", task.FormatInstances(ids))
		}
		if got != tt.want {
			t.Errorf("got %q, want %q", got, tt.want)
		}
	}
}

func configOf(cpu float64, ram int64) *aurora.TaskConfig {
	return &aurora.TaskConfig{Production: new(true), Resources: []*aurora.Resource{{NumCpus: &cpu}, {RamMb: &ram}}}
}

func TestDiffAndQuotaCountAKilledInstanceAsAdded(t *testing.T) {
	old := []*aurora.ConfigGroup{{Config: configOf(1, 100), Instances: task.Ranges([]int32{0, 1})}}
	diff, err := goalOf(t, 2, false).Diff(t.Context(), scheduler{diff: aurora.GetJobUpdateDiffResult_{Update: old}}, State{Tasks: tasksOf("HK")})
	if err != nil {
		t.Fatal(err)
	}
	used := &aurora.ResourceAggregate{Resources: configOf(2, 200).Resources}
	needed := diff.Quota(&aurora.GetQuotaResult_{ProdSharedConsumption: used}, configOf(2, 10)).Needed
	if got, want := fmt.Sprint(diff.Instances(Add), diff.Instances(Update), needed), "[1] [0] 4 cores, 100 MB RAM, 0 MB disk"; got != want {
		t.Errorf("added, updated and needed: got %s, want %s", got, want)
	}
}

func TestFieldChangesIgnoreTheOrderOfSets(t *testing.T) {
	before, after := configOf(1, 100), configOf(1, 200)
	before.Metadata = []*aurora.Metadata{{Key: "a", Value: "1"}, {Key: "a", Value: "2"}}
	after.Metadata = []*aurora.Metadata{{Key: "a", Value: "2"}, {Key: "a", Value: "1"}}
	slices.Reverse(after.Resources)
	changes := Match{}.Changes(before, after)
	if got, want := fmt.Sprintf("%s", changes), "[~ resources.ramMb: 100 -> 200]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheStoredFormIsSentWithoutTheSchedulersDockerParameters(t *testing.T) {
	wanted, stored := configOf(1, 100), configOf(1, 100)
	wanted.Container = &aurora.Container{Docker: &aurora.DockerContainer{Image: "till"}}
	stored.Container = &aurora.Container{Docker: &aurora.DockerContainer{Image: "till", Parameters: []*aurora.DockerParameter{{Name: "init"}}}}
	stored.ExecutorConfig = &aurora.ExecutorConfig{Data: "stored"}
	if sent := (Match{}).Config(wanted, stored, true); sent.ExecutorConfig != stored.ExecutorConfig || sent.Container.Docker.Parameters != nil {
		t.Errorf("got %v", sent)
	}
}
