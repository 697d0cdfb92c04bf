package task

import (
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Keys of an update's metadata. Other processes and later releases read them, so they cannot change.
const (
	ReservedPrefix = "kiruna."
	DeployKey      = "kiruna.deploy" // holds the fingerprint of a deploy
	ScaleKey       = "kiruna.scale"  // holds the count that a scale-up is to reach

	RevertKey   = "kiruna.revert"    // holds the id of the update that a revert undoes
	RevertToKey = "kiruna.revert.to" // holds the id of the update whose configuration was asked for, if one was
	CanaryKey   = "kiruna.canary"    // holds a hash of the configuration whose failed canary caused a revert
)

// Mark returns the value of a key in an update's metadata, or "".
func Mark(update *aurora.JobUpdateSummary, key string) string {
	for _, m := range update.Metadata {
		if m.Key == key {
			return m.Value
		}
	}
	return ""
}

// HasMark reports whether an update's metadata has the key.
func HasMark(update *aurora.JobUpdateSummary, key string) bool {
	return update != nil && slices.ContainsFunc(update.Metadata, func(m *aurora.Metadata) bool { return m.Key == key })
}

// IsScaleUp reports whether package scale started an active update, and nobody has paused it or rolled it back. Such an
// update creates all its tasks as it starts, so aborting it loses nothing.
func IsScaleUp(update *aurora.JobUpdateSummary) bool {
	return HasMark(update, ScaleKey) && update.State.Status == aurora.JobUpdateStatus_ROLLING_FORWARD
}
