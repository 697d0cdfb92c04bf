package drain

import "github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"

// Warning is a risk that the budget does not cover.
type Warning struct {
	Job  aurora.JobKey `json:"job,omitzero"`   // zero if it concerns no one job
	Host string        `json:"host,omitempty"` // empty if it concerns no one host
	// Detail is for people, and its wording may change.
	Detail string `json:"detail"`
	// Kind is empty for a warning that is of none of the kinds below.
	Kind WarningKind `json:"kind,omitempty"`
}

// WarningKind tells warnings apart. Later releases may add kinds.
type WarningKind string

// The kinds of warning.
const (
	WarningDown        WarningKind = "down"          // Job would have no instance RUNNING while it moves
	WarningPinned      WarningKind = "pinned"        // tasks of Job would be stopped until their hosts return
	WarningCannotMove  WarningKind = "cannot_move"   // tasks of Job would stay until the deadline
	WarningNoHostsLeft WarningKind = "no_hosts_left" // no host would be in service
	WarningOtherDrain  WarningKind = "other_drain"   // other hosts are in maintenance; in a run, without leases or a lock
	WarningCrashing    WarningKind = "crashing"      // an instance of Job crashes by itself, and is not waited for
	WarningSpareKept   WarningKind = "spare_kept"    // Job was changed to include its spare, which therefore stays
)

// String describes the warning in one line.
func (w Warning) String() string { return Blocker{Host: w.Host, Job: w.Job, Detail: w.Detail}.String() }

// warn gives a warning once. Its Detail goes on with the cause, if there is one.
func (d *drainer) warn(w Warning, cause error) {
	if d.warned[w] {
		return
	}
	d.warned[w] = true
	if cause != nil {
		w.Detail += cause.Error()
	}
	d.emit(Event{Kind: EventWarning, Host: w.Host, Warning: w})
}
