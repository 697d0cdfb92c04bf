package roll

import (
	"time"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Event is something that happened in a roll. The events of each group's drain go to the drain's own OnEvent.
type Event struct {
	Time  time.Time `json:"time"`
	Kind  EventKind `json:"kind"`
	Group string    `json:"group,omitempty"` // the name of the group in hand
	Host  string    `json:"host,omitempty"`
	// Detail is for people, and its wording may change.
	Detail string `json:"detail"`
	// Finished counts the roll's hosts that are done or skipped, in this run or an earlier one, out of Total.
	Finished int `json:"finished"`
	Total    int `json:"total"`
}

// EventKind tells events apart. Later releases may add kinds.
type EventKind string

// The kinds of event. One that tells of a change to a host's state is sent once the state file has it.
const (
	EventGroupStarted     EventKind = "group_started"
	EventCommandStarted   EventKind = "command_started"
	EventCommandSucceeded EventKind = "command_succeeded"
	EventCommandFailed    EventKind = "command_failed"
	EventHostReturned     EventKind = "host_returned" // its maintenance was ended after the command
	EventHostDone         EventKind = "host_done"     // it and its pinned jobs are back
	EventHostReleased     EventKind = "host_released" // its maintenance was ended without the command
	EventWaiting          EventKind = "waiting"       // Detail is why a wait lasts; it is repeated every ten minutes
	EventWarning          EventKind = "warning"
)

// String describes the event in one line, without its time.
func (e Event) String() string {
	line := e.Detail
	if e.Host != "" {
		line = e.Host + ": " + line
	}
	if e.Kind == EventWarning {
		line = "warning: " + line
	}
	return text.Escape(line)
}
