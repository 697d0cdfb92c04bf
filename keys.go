package kiruna

import (
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// ParseJobKey parses "role/environment/name".
func ParseJobKey(s string) (aurora.JobKey, error) { return task.ParseJobKey(s) }

// FormatJobKey returns "role/environment/name".
func FormatJobKey(key aurora.JobKey) string { return task.FormatJobKey(key) }

// UpdateKey names an update by its fields Job, an [aurora.JobKey], and ID, a string. Unlike the generated key, which
// its Thrift method returns, it is comparable.
//
// Its String, MarshalText and UnmarshalText methods use the text "role/environment/name/id", or "" for the zero key, so
// another process can parse it and wait on the update.
type UpdateKey = task.UpdateKey

// ParseUpdateKey parses "role/environment/name/id".
func ParseUpdateKey(s string) (UpdateKey, error) { return task.ParseUpdateKey(s) }

// UpdateKeyOf converts a generated key. Nil gives the zero key.
func UpdateKeyOf(key *aurora.JobUpdateKey) UpdateKey { return task.UpdateKeyOf(key) }
