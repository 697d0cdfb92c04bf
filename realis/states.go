package realis

import "github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"

// The scheduler's sets of states, as maps. This package does not read them, so changing one does not affect it.
var (
	ActiveStates                 = setOf(aurora.ACTIVE_STATES)
	SlaveAssignedStates          = setOf(aurora.SLAVE_ASSIGNED_STATES)
	LiveStates                   = setOf(aurora.LIVE_STATES)
	TerminalStates               = setOf(aurora.TERMINAL_STATES)
	ActiveJobUpdateStates        = setOf(aurora.ACTIVE_JOB_UPDATE_STATES)
	AwaitingPulseJobUpdateStates = setOf(aurora.AWAITNG_PULSE_JOB_UPDATE_STATES)
)

// TerminalUpdateStates returns the states in which an update has ended.
func TerminalUpdateStates() []aurora.JobUpdateStatus {
	return []aurora.JobUpdateStatus{
		aurora.JobUpdateStatus_ROLLED_FORWARD,
		aurora.JobUpdateStatus_ROLLED_BACK,
		aurora.JobUpdateStatus_ABORTED,
		aurora.JobUpdateStatus_ERROR,
		aurora.JobUpdateStatus_FAILED,
	}
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}
