package taskconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// Change is one difference between two task configurations. It converts to kiruna.FieldChange.
type Change struct {
	Path     string
	Old, New json.RawMessage
}

// Same reports whether two configurations mean the same, which is when they have no [Changes].
func Same(a, b *aurora.TaskConfig) bool { return len(Changes(a, b)) == 0 }

// Changes lists what differs in meaning between two configurations, in order of path. Thermos data is compared by
// [thermos.Meaning], and any other as bytes. The owner counts, and so does all that the scheduler fills in from its own
// settings: the tier, production, links and Docker parameters.
func Changes(old, next *aurora.TaskConfig) []Change {
	changes := compare([]Change{}, "", normalForm(old), normalForm(next))
	if old != nil && next != nil && old.ExecutorConfig != nil && next.ExecutorConfig != nil {
		changes = slices.DeleteFunc(changes, func(c Change) bool { return c.Path == dataPath })
		changes = append(changes, dataChanges(old.ExecutorConfig, next.ExecutorConfig)...)
	}
	return byPath(changes)
}

// WithScheduleChanges adds, to the changes of a cron job's task, those of when and how it is run.
func WithScheduleChanges(changes []Change, old, next *aurora.JobConfiguration) []Change {
	schedule := func(j *aurora.JobConfiguration) object {
		return object{"cronSchedule": j.GetCronSchedule(), "cronCollisionPolicy": j.CronCollisionPolicy, "instanceCount": j.InstanceCount}
	}
	return byPath(compare(changes, "", schedule(old), schedule(next)))
}

func byPath(changes []Change) []Change {
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return changes
}

const dataPath = "executorConfig.data"

func dataChanges(old, next *aurora.ExecutorConfig) []Change {
	if old.Data == next.Data {
		return nil
	}
	if old.Name == aurora.AURORA_EXECUTOR_NAME && next.Name == old.Name {
		a, knownA := thermos.Meaning(old.Data)
		b, knownB := thermos.Meaning(next.Data)
		if knownA && knownB {
			return compare(nil, dataPath, a, b)
		}
	}
	// The bytes differ. Say where, if they are JSON and that shows it.
	if a, b := asWritten(old.Data), asWritten(next.Data); a != nil && b != nil {
		if changes := compare(nil, dataPath, a, b); len(changes) > 0 {
			return changes
		}
	}
	return []Change{{Path: dataPath, Old: rawJSON(old.Data), New: rawJSON(next.Data)}}
}

// asWritten decodes executor data, with any processes by name. It returns nil unless the data is a JSON object.
func asWritten(data string) (payload object) {
	if json.Unmarshal([]byte(data), &payload) != nil {
		return nil
	}
	task, _ := payload["task"].(object)
	if list, ok := task["processes"].([]any); ok {
		task["processes"] = byName(list, func(item any) (string, any) {
			process, _ := item.(object)
			return fmt.Sprint(process["name"]), item
		})
	}
	return payload
}

// compare appends the differences between two values of a normal form.
func compare(changes []Change, path string, old, next any) []Change {
	if reflect.DeepEqual(old, next) {
		return changes
	}
	switch a := old.(type) {
	case object:
		if b, ok := next.(object); ok {
			keys := maps.Clone(a)
			maps.Copy(keys, b)
			for key := range keys {
				changes = compare(changes, fieldPath(path, key), a[key], b[key])
			}
			return changes
		}
	case []any:
		if b, ok := next.([]any); ok && len(a) == len(b) && isObject(a[0]) {
			for i := range a {
				changes = compare(changes, fmt.Sprintf("%s[%d]", path, i), a[i], b[i])
			}
			return changes
		}
	}
	return append(changes, Change{Path: path, Old: rawJSON(old), New: rawJSON(next)})
}

func isObject(value any) bool {
	_, ok := value.(object)
	return ok
}

var plainFieldName = regexp.MustCompile(`^[\w-]+$`)

func fieldPath(path, name string) string {
	switch {
	case !plainFieldName.MatchString(name):
		return fmt.Sprintf("%s[%q]", path, name)
	case path == "":
		return name
	}
	return path + "." + name
}

// rawJSON encodes a value, leaving a command's <, > and & as they are. It returns nil for nil, and for what JSON
// cannot hold.
func rawJSON(value any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if value == nil || encoder.Encode(value) != nil {
		return nil
	}
	return bytes.TrimSpace(text.Bytes())
}
