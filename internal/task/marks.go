package task

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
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

	// Before there were leases, a drain added a spare by an update with these keys, and with ScaleKey.
	SurgeKey     = "kiruna.surge"      // holds the spare's id
	SurgeHostKey = "kiruna.surge.host" // holds the host that was being drained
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

// WithoutMarks returns a copy of metadata without the keys, which a request may have copied from an earlier update.
func WithoutMarks(metadata []*aurora.Metadata, keys ...string) []*aurora.Metadata {
	return slices.DeleteFunc(slices.Clone(metadata), func(m *aurora.Metadata) bool { return m != nil && slices.Contains(keys, m.Key) })
}

// Fingerprint returns a hash of a value's JSON, for a mark. Like the keys, it cannot change.
func Fingerprint(value any) (string, error) {
	text, err := json.Marshal(value)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16]), err
}

// IsActiveUpdate reports whether an update with the status has not ended.
func IsActiveUpdate(s aurora.JobUpdateStatus) bool {
	return slices.Contains(aurora.ACTIVE_JOB_UPDATE_STATES, s)
}

// IsSurge reports whether an update, active or not, is one by which a drain added a spare.
func IsSurge(update *aurora.JobUpdateSummary) bool { return HasMark(update, SurgeKey) }

// IsScaleUp reports whether package scale started an active update, and nobody has paused it or rolled it back. Such an
// update creates all its tasks as it starts, so aborting it loses nothing.
func IsScaleUp(update *aurora.JobUpdateSummary) bool {
	return HasMark(update, ScaleKey) && update.State.Status == aurora.JobUpdateStatus_ROLLING_FORWARD
}
