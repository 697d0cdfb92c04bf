package effect

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

type tasks []*aurora.ScheduledTask

func (ts *tasks) GetTasksWithoutConfigs(context.Context, aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	if *ts == nil {
		return nil, errors.New("refused")
	}
	return *ts, nil
}

func (ts *tasks) GetTasksStatus(_ context.Context, q aurora.TaskQuery) ([]*aurora.ScheduledTask, error) {
	return slices.DeleteFunc(slices.Clone(*ts), func(t *aurora.ScheduledTask) bool { return t.AssignedTask.TaskId != q.TaskIds[0] }), nil
}

func (*tasks) PopulateJobConfig(_ context.Context, job *aurora.JobConfiguration) (*aurora.TaskConfig, error) {
	return job.TaskConfig, nil
}

func config(name string) *aurora.TaskConfig {
	return &aurora.TaskConfig{Job: new(aurora.JobKey), ExecutorConfig: &aurora.ExecutorConfig{Data: name}}
}

// parse reads tasks such as "a0 b1:KILLING=why". The letter names the configuration and the digit the instance. Each task
// was RUNNING, and then had the events that follow.
func parse(text string) tasks {
	list := tasks{}
	for word := range strings.FieldsSeq(text) {
		parts := strings.Split(word, ":")
		t := &aurora.ScheduledTask{AssignedTask: &aurora.AssignedTask{TaskId: parts[0], InstanceId: int32(word[1] - '0'), Task: config(word[:1])}}
		for _, event := range append([]string{"RUNNING"}, parts[1:]...) {
			status, message, _ := strings.Cut(strings.ReplaceAll(event, "_", " "), "=")
			t.Status, _ = aurora.ScheduleStatusFromString(status)
			t.TaskEvents = append(t.TaskEvents, &aurora.TaskEvent{Status: t.Status, Message: &message})
		}
		list = append(list, t)
	}
	return list
}

func TestChecksOfTasks(t *testing.T) {
	ctx := t.Context()
	checks := map[string]func(*Baseline) (Result, error){
		"create 2": func(b *Baseline) (Result, error) {
			return b.Created(ctx, &aurora.JobConfiguration{InstanceCount: 2, TaskConfig: config("a")})
		},
		"add 2":   func(b *Baseline) (Result, error) { return b.Added(ctx, 0, 2) },
		"restart": func(b *Baseline) (Result, error) { return b.Restarted(ctx) },
		"kill":    func(b *Baseline) (Result, error) { return b.Killed(ctx, "ours") },
		"cron":    func(b *Baseline) (Result, error) { return b.CronStarted(ctx) },
	}
	for _, tc := range []struct {
		write, before, now string
		want               Result
	}{
		{"create 2", "", "a1 a0", Applied},
		{"create 2", "", "a0", NotSeen},
		{"create 2", "", "b0 b1", NotSeen},
		{"create 2", "a0 a1", "a0 a1", NotSeen},
		{"add 2", "a0", "a0 a1 a2", Applied},
		{"add 2", "a0 b1", "a0 b1:KILLED a1 a2", Applied},
		{"add 2", "a0", "a0 a1 a2 a3", NotSeen},
		{"add 2", "a0", "a0 b1 b2", NotSeen},
		{"restart", "a0 a1:PENDING", "a0:RESTARTING a1:PENDING", Applied},
		{"restart", "a0 a1", "a0:RESTARTING a1", NotSeen},
		{"restart", "a0:RESTARTING", "a0:RESTARTING", NotSeen},
		{"kill", "a0", "a0:KILLING=ours:KILLED b0", Applied},
		{"kill", "a0:PENDING", "", Applied},
		{"kill", "a0", "a0", MayResend},
		{"kill", "a0", "a0:KILLING=theirs", MayResend},
		{"kill", "a0 a1", "a0:KILLING=ours a1", MayResend},
		{"kill", "a0", "a0 a1", NotSeen},
		{"cron", "a0:FINISHED", "a0:FINISHED b0", Applied},
		{"cron", "a0", "a0:KILLING=Killed_by_cronScheduler", Applied},
		{"cron", "", "a0:FINISHED b0", NotSeen},
	} {
		state := parse(tc.before)
		b := NewBaseline(&state, aurora.JobKey{})
		recordErr := b.Record(ctx)
		state = parse(tc.now)
		if got, err := checks[tc.write](b); got != tc.want || recordErr != nil || err != nil {
			t.Errorf("%s, from %q to %q: got %v (%v, %v), want %v", tc.write, tc.before, tc.now, got, recordErr, err, tc.want)
		}
	}

	for write, check := range checks {
		var state tasks
		b := NewBaseline(&state, aurora.JobKey{})
		recordErr := b.Record(ctx)
		state = parse("a0 a1")
		if got, err := check(b); got != NotSeen || err == nil || !errors.Is(err, recordErr) {
			t.Errorf("%s with no baseline: got %v, %v", write, got, err)
		}
	}
}

func TestChecksOfHosts(t *testing.T) {
	hosts := func(modes string) (list []*aurora.HostStatus) {
		for name := range strings.FieldsSeq(modes) {
			mode, _ := aurora.MaintenanceModeFromString(name)
			list = append(list, &aurora.HostStatus{Mode: mode})
		}
		return list
	}
	for now, want := range map[string]Result{"SCHEDULED SCHEDULED": Applied, "SCHEDULED NONE": MayResend, "NONE DRAINED": NotSeen, "SCHEDULED DRAINING": NotSeen} {
		if got := Scheduled(hosts(now)); got != want {
			t.Errorf("Scheduled(%s) = %v, want %v", now, got, want)
		}
	}
	for change, want := range map[string]Result{"NONE DRAINED>DRAINING DRAINED": Applied, "DRAINED>DRAINED": NotSeen, "NONE NONE>DRAINING NONE": NotSeen, "NONE>": NotSeen} {
		before, now, _ := strings.Cut(change, ">")
		if got := Draining(hosts(before), hosts(now)); got != want {
			t.Errorf("Draining(%s) = %v, want %v", change, got, want)
		}
	}
}

func TestToken(t *testing.T) {
	token := NewToken()
	for _, message := range []string{"", "go on", strings.Repeat("x", 2000)} {
		events := []*aurora.JobUpdateEvent{{}, {Message: new(token.Sign(message))}}
		if token.InEvents(events) != Applied || NewToken().InEvents(events) != NotSeen {
			t.Errorf("the token of %q is not recognised, or another is", events[1].GetMessage())
		}
	}
	if got := Token("T").Sign("") + "," + Token("T").Sign("go on"); got != "[kiruna T],go on [kiruna T]" {
		t.Errorf("signed %q", got)
	}
}
