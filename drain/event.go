package drain

import (
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Event is something that happened in a drain. Its Kind says which of Task, Replacement, Blocker and Warning are set.
type Event struct {
	Time time.Time `json:"time"` // when it was noticed, by this machine's clock
	Kind EventKind `json:"kind"`
	// Host is the host being drained. It is empty for a blocker or a warning that concerns the whole drain.
	Host        string  `json:"host,omitempty"`
	Task        Task    `json:"task,omitzero"`
	Replacement Task    `json:"replacement,omitzero"`
	Blocker     Blocker `json:"blocker,omitzero"`
	Warning     Warning `json:"warning,omitzero"`
	// Lasted is how long Blocker has held. One that lasts is reported again after 30 s, and then every ten minutes.
	Lasted time.Duration `json:"-"`
}

// EventKind tells events apart. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	EventTaskMarked    EventKind = "task_marked"    // Task was marked for migration
	EventForced        EventKind = "forced"         // Task was forced off at the deadline
	EventStatusChanged EventKind = "status_changed" // Task, from the host or a replacement, has a new Status
	EventReplaced      EventKind = "replaced"       // Task was replaced by Replacement
	EventMigrated      EventKind = "migrated"       // Task's Replacement is healthy on another host
	EventTaskStopped   EventKind = "task_stopped"   // Task has no replacement until a host returns: see StopPinned
	EventSpareAdded    EventKind = "spare_added"    // Task is a spare for the host, from this run or an earlier one
	EventSpareRemoved  EventKind = "spare_removed"  // the spare, last seen as Task, has ended
	EventWarning       EventKind = "warning"        // Warning is new
	EventBlocked       EventKind = "blocked"        // Blocker is new, has a new PendingReason, or has Lasted

	EventHostMarked     EventKind = "host_marked"      // the host went from NONE to SCHEDULED
	EventHostHandedOver EventKind = "host_handed_over" // the scheduler's SLA drain has the tasks that remain
	EventHostDrained    EventKind = "host_drained"     // see HostDrained
	EventHostCleared    EventKind = "host_cleared"     // see HostCleared
	EventHostCancelled  EventKind = "host_cancelled"   // see HostCancelled
	EventHostSafe       EventKind = "host_safe"        // drained, with its tasks healthy elsewhere: safe to reboot
)

// String describes the event in one line, without its time.
func (e Event) String() string {
	switch e.Kind {
	case EventBlocked:
		if e.Lasted >= longWait {
			return fmt.Sprintf("%s, for %s now", e.Blocker, task.FormatAge(e.Lasted))
		}
		return e.Blocker.String()
	case EventWarning:
		return "warning: " + e.Warning.String()
	}
	return text.Escape(e.Host + ": " + e.what())
}

func (e Event) what() string {
	switch e.Kind {
	case EventTaskMarked:
		return e.Task.name() + " marked for migration"
	case EventForced:
		return e.Task.name() + " forced off at the deadline"
	case EventStatusChanged:
		if e.Task.Host != "" && e.Task.Host != e.Host {
			return fmt.Sprintf("%s is %s on %s", e.Task.name(), e.Task.Status, e.Task.Host)
		}
		return fmt.Sprintf("%s is %s", e.Task.name(), e.Task.Status)
	case EventReplaced:
		return e.Task.name() + " replaced by " + e.Replacement.ID
	case EventMigrated:
		return e.Task.name() + " migrated to " + e.Replacement.Host
	case EventTaskStopped:
		return e.Task.name() + " can run nowhere else, and is stopped until the host returns to service"
	case EventSpareAdded:
		return e.Task.name() + " added as a spare"
	case EventSpareRemoved:
		return e.Task.name() + ", the spare, removed"
	case EventHostMarked:
		return "marked for maintenance"
	case EventHostHandedOver:
		return "handed over to the scheduler's SLA drain"
	case EventHostDrained:
		return "drained"
	case EventHostSafe:
		return "safe to reboot"
	case EventHostCleared:
		return "only system jobs remain; it stays SCHEDULED and can still take tasks"
	case EventHostCancelled:
		return "cancelled: " + notInMaintenance
	}
	return string(e.Kind)
}

// Task is a task as it was when it was reported.
type Task struct {
	ID       string                `json:"id"`
	Job      aurora.JobKey         `json:"job"`
	Instance int32                 `json:"instance"`
	Host     string                `json:"host,omitempty"` // empty until it is placed
	Status   aurora.ScheduleStatus `json:"status"`
}

func (t Task) name() string { return fmt.Sprintf("%s/%d", kiruna.FormatJobKey(t.Job), t.Instance) }

// Blocker is one reason why the drain of a host is not done.
type Blocker struct {
	Host   string        `json:"host,omitempty"` // empty if it concerns every host
	Job    aurora.JobKey `json:"job,omitzero"`   // zero if it concerns no one job
	Reason Reason        `json:"reason"`
	// Detail is for people, and its wording may change.
	Detail string `json:"detail"`
	// PendingReason is why the scheduler cannot place a task of the job, such as "Insufficient: CPU".
	PendingReason string `json:"pending_reason,omitempty"`
}

// Reason tells blockers apart. Later releases may add reasons.
type Reason string

// The reasons for waiting.
const (
	ReasonBudget      Reason = "budget"      // too few of the job's instances are healthy
	ReasonUpdating    Reason = "updating"    // the job has an active update
	ReasonFinishing   Reason = "finishing"   // the task is not a service, and is left to finish
	ReasonSystem      Reason = "system"      // a system job waits for the host's other tasks
	ReasonSLA         Reason = "sla"         // the task is left to the scheduler's SLA drain
	ReasonReturned    Reason = "returned"    // a replacement landed on a host being drained, and waits for a new offer
	ReasonOffer       Reason = "offer"       // no host in service has an offer free for the replacement
	ReasonPinned      Reason = "pinned"      // the job can run nowhere else, and is stopped last: see StopPinned
	ReasonSpare       Reason = "spare"       // the job's spare is not yet healthy, or cannot be removed yet: see Surge
	ReasonNoSpare     Reason = "no_spare"    // the job's constraints allow no spare, or the scheduler refuses one
	ReasonLease       Reason = "lease"       // another operation has its turn with the job, or with the host
	ReasonLock        Reason = "lock"        // another drain has the lock, or it cannot be reached
	ReasonStopping    Reason = "stopping"    // the task has been told to stop
	ReasonReplacement Reason = "replacement" // the task has ended, and its replacement is not yet healthy
	ReasonRequest     Reason = "request"     // a request failed, or its outcome is unknown
	ReasonUnattended  Reason = "unattended"  // Monitor sees something to do, and nobody doing it
)

// String describes the blocker in one line.
func (b Blocker) String() string {
	line := b.Detail
	if b.Job != (aurora.JobKey{}) {
		line = kiruna.FormatJobKey(b.Job) + ": " + line
	}
	if b.Host != "" {
		line = b.Host + ": " + line
	}
	if b.PendingReason != "" {
		line += " (pending: " + b.PendingReason + ")"
	}
	return text.Escape(line)
}
