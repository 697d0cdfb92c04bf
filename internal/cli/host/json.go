package host

import (
	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

type drainTaskJSON struct {
	Job      string                `json:"job"`
	Instance int32                 `json:"instance"`
	TaskID   string                `json:"task_id"`
	Status   aurora.ScheduleStatus `json:"status"`
	Host     string                `json:"host,omitempty"`
}

func drainTaskOf(t drain.Task) drainTaskJSON {
	return drainTaskJSON{jobText(t.Job), t.Instance, t.ID, t.Status, t.Host}
}

type blockerJSON struct {
	drain.Blocker
	Job string `json:"job,omitempty"`
}

func blockerOf(b drain.Blocker) blockerJSON { return blockerJSON{b, jobText(b.Job)} }

type warningJSON struct {
	drain.Warning
	Job string `json:"job,omitempty"`
}

func warningOf(w drain.Warning) warningJSON { return warningJSON{w, jobText(w.Job)} }

type drainEvent struct {
	Type string `json:"type"`
	drain.Event
	Task        drainTaskJSON `json:"task,omitzero"`
	Replacement drainTaskJSON `json:"replacement,omitzero"`
	Blocker     blockerJSON   `json:"blocker,omitzero"`
	Warning     warningJSON   `json:"warning,omitzero"`
}

type hostResultJSON struct {
	drain.HostResult
	Remaining []drainTaskJSON `json:"remaining"`
	Blockers  []blockerJSON   `json:"blockers"`
	Stopped   []drainTaskJSON `json:"stopped,omitempty"`
}

type resultEvent struct {
	Type  string           `json:"type"`
	Hosts []hostResultJSON `json:"hosts"`
}

type previewJSON struct {
	Type string `json:"type"`
	*drain.Preview
	Moves    []drainTaskJSON `json:"moves"`
	Waiting  []drainTaskJSON `json:"waiting"`
	Ignored  []drainTaskJSON `json:"ignored"`
	Blockers []blockerJSON   `json:"blockers"`
	Warnings []warningJSON   `json:"warnings"`
	Surge    []string        `json:"surge,omitempty"`
}

// jobText is empty for the zero key.
func jobText(key aurora.JobKey) string {
	if key == (aurora.JobKey{}) {
		return ""
	}
	return kiruna.FormatJobKey(key)
}
