package rollout

import (
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// FieldChanges is [taskconfig.Changes].
func FieldChanges(before, after *aurora.TaskConfig) ([]taskconfig.Change, error) {
	return taskconfig.Changes(before, after), nil
}
