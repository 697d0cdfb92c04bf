package task

import "github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"

// Keys of a revert's metadata. Like the others, they cannot change.
const (
	RevertKey   = "kiruna.revert"    // holds the id of the update that it undoes
	RevertToKey = "kiruna.revert.to" // holds the id of the update whose configuration was asked for, if one was
	CanaryKey   = "kiruna.canary"    // holds a hash of the configuration whose failed canary caused it, if one did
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
