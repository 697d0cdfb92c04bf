package drain

import (
	"errors"
	"fmt"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/fault"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// ErrCancelled means that at least one host is [HostCancelled].
var ErrCancelled = fault.WithKind(kiruna.KindFailed, errors.New("drain cancelled"))

const notInMaintenance = "its maintenance was ended, or never begun"

// Result is how things stood at the drain's last read. It comes with an error too.
type Result struct {
	Hosts []HostResult `json:"hosts"` // sorted by name
}

// HostResult is one host's part of a [Result].
type HostResult struct {
	Host  string                 `json:"host"`
	State HostState              `json:"state"`
	Mode  aurora.MaintenanceMode `json:"mode,omitzero"`
	// Moved counts the tasks that were marked or forced during this call, and Forced the latter alone.
	Moved  int `json:"moved"`
	Forced int `json:"forced"`
	// Remaining are the tasks still active on the host, ignored ones included.
	Remaining []Task `json:"remaining,omitempty"`
	// Blockers say what was still missing. A drained host has some while its tasks' replacements are not healthy.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Stopped are the tasks whose instances wait for a host to return to service: see [Options.StopPinned].
	Stopped []Task `json:"stopped,omitempty"`
	// PostDrain is empty unless [Options] has that function.
	PostDrain HookOutcome `json:"post_drain,omitempty"`
}

// HostState is how far the drain of a host has come.
type HostState string

// The states of a host.
const (
	// HostUnfinished means that the host has tasks, or is not yet DRAINED.
	HostUnfinished HostState = "unfinished"
	// HostDrained means that the host is DRAINED and has no active task. It alone says that a reboot harms nothing.
	HostDrained HostState = "drained"
	// HostCleared means that only ignored system jobs remain. The host is SCHEDULED, so it can still take tasks.
	HostCleared HostState = "cleared"
	// HostCancelled means that someone else ended the host's maintenance or reopened it, even after it had drained.
	HostCancelled HostState = "cancelled"
)

// Drained returns the names of the hosts that are [HostDrained].
func (r Result) Drained() []string {
	var hosts []string
	for _, h := range r.Hosts {
		if h.State == HostDrained {
			hosts = append(hosts, h.Host)
		}
	}
	return hosts
}

// explain returns the error for a drain that ended with this result: nil if cause is nil and no host was cancelled.
func (r Result) explain(cause error) error {
	var missing []string
	cancelled := false
	for _, h := range r.Hosts {
		cancelled = cancelled || h.State == HostCancelled
		missing = append(missing, h.missing()...)
	}
	list := text.List(missing, "; ")
	switch {
	case cause != nil && cancelled:
		return fmt.Errorf("%w, and stopped: %w: %s", ErrCancelled, cause, list)
	case cause != nil:
		return fmt.Errorf("drain stopped: %w: %s", cause, list)
	case cancelled:
		return fmt.Errorf("%w: %s", ErrCancelled, list)
	}
	return nil
}

func (h HostResult) missing() []string {
	var lines []string
	for _, b := range h.Blockers {
		lines = append(lines, b.String())
	}
	switch {
	case h.State == HostCancelled:
		lines = append(lines, text.Escape(h.Host+": "+notInMaintenance))
	case h.State == HostUnfinished && len(lines) == 0:
		lines = append(lines, text.Escape(h.Host+": not yet seen drained"))
	}
	return lines
}
