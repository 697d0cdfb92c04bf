package app

import (
	"errors"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/console"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

// DoneJSON is the result of a command that makes one write.
type DoneJSON struct {
	Action string `json:"action"`
	Update string `json:"update,omitempty"`
}

// DoneEvent ends the stream of a command that changes or waits for a job.
type DoneEvent struct {
	Type string `json:"type"`
	Job  string `json:"job"`
	// Result is a word such as "created", "killed" or "unchanged".
	Result string `json:"result"`
	Update string `json:"update,omitempty"`
}

// Done says that a job is as the command was asked to make it.
func (a *App) Done(job aurora.JobKey, result, format string, args ...any) {
	a.Out.EndProgress()
	a.Out.Emit(DoneEvent{Type: "done", Job: kiruna.FormatJobKey(job), Result: result})
	a.Out.Colorf(console.Green, format, args...)
}

// JobEvent is the start of a line of JSON about one job.
type JobEvent struct {
	Type    string `json:"type"`
	Cluster string `json:"cluster,omitempty"`
	Job     string `json:"job"`
}

// EventOf begins a line of JSON about a job.
func (a *App) EventOf(eventType string, job aurora.JobKey) JobEvent {
	return JobEvent{eventType, a.Cluster, kiruna.FormatJobKey(job)}
}

// ProblemJSON is a fault or a warning in a job file.
type ProblemJSON struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

// ProblemsJSON returns a file's problems for JSON.
func ProblemsJSON(problems []jobfile.Problem) []ProblemJSON {
	return Convert(problems, func(p jobfile.Problem) ProblemJSON { return ProblemJSON(p) })
}

// ProblemsOf returns what an error says is wrong with job files, if anything.
func ProblemsOf(err error) []jobfile.Problem {
	if bad, ok := errors.AsType[*jobfile.Error](err); ok {
		return bad.Problems
	}
	return nil
}

// UpdateJSON is an update's summary.
type UpdateJSON struct {
	Key      kiruna.UpdateKey       `json:"key"`
	Status   aurora.JobUpdateStatus `json:"status"`
	User     string                 `json:"user"`
	Created  time.Time              `json:"created"`
	Modified time.Time              `json:"modified"`
}

// DescribeUpdate returns an update's summary for JSON.
func DescribeUpdate(summary *aurora.JobUpdateSummary) UpdateJSON {
	state := summary.State
	return UpdateJSON{
		kiruna.UpdateKeyOf(summary.Key), state.Status, summary.User,
		SchedulerTime(state.CreatedTimestampMs), SchedulerTime(state.LastModifiedTimestampMs),
	}
}
