package task

import (
	"strconv"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Keys of the update that adds a drain's spare instance. Other processes and later releases read them, so they cannot
// change. The update has [ScaleKey] too, so that every release makes way for a deploy by aborting it.
const (
	SurgeKey     = "kiruna.surge"      // holds the spare's instance id
	SurgeHostKey = "kiruna.surge.host" // holds the host whose tasks it stands in for
)

// IsSurge reports whether an update, active or not, is one by which a drain added a spare instance.
func IsSurge(update *aurora.JobUpdateSummary) bool { return HasMark(update, SurgeKey) }

// Surge is what such an update says of its spare.
type Surge struct {
	Instance int32
	Host     string
	Others   int // how many instances the job had, without any spare
}

// Metadata returns the marks for the update.
func (s Surge) Metadata() []*aurora.Metadata {
	return []*aurora.Metadata{
		{Key: SurgeKey, Value: strconv.Itoa(int(s.Instance))},
		{Key: SurgeHostKey, Value: s.Host},
		{Key: ScaleKey, Value: strconv.Itoa(s.Others + 1)},
	}
}

// SurgeOf reads an update's marks, and reports whether it has them all.
func SurgeOf(update *aurora.JobUpdateSummary) (Surge, bool) {
	instance, instanceErr := strconv.ParseInt(Mark(update, SurgeKey), 10, 32)
	count, countErr := strconv.Atoi(Mark(update, ScaleKey))
	host := Mark(update, SurgeHostKey)
	return Surge{int32(instance), host, count - 1}, instanceErr == nil && countErr == nil && host != ""
}
