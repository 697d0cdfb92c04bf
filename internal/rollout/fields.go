package rollout

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// FieldChange is one difference between two task configurations. It converts to kiruna.FieldChange.
type FieldChange struct {
	Path     string
	Old, New json.RawMessage
}

// jsonObject is a decoded JSON object.
type jsonObject = map[string]any

const executorDataPath = "executorConfig.data"

// FieldChanges lists the differences between two configurations that the scheduler has filled in.
func FieldChanges(before, after *aurora.TaskConfig) ([]FieldChange, error) {
	old, errOld := configTree(before)
	next, errNext := configTree(after)
	if err := cmp.Or(errOld, errNext); err != nil {
		return nil, fmt.Errorf("compare configurations: %w", err)
	}
	changes := compareTrees([]FieldChange{}, "", old, next)

	// The scheduler compares the data's bytes, so a new layout or order restarts tasks as a new value does.
	inData := func(c FieldChange) bool { return strings.HasPrefix(c.Path, executorDataPath) }
	if a, b := before.ExecutorConfig, after.ExecutorConfig; a != nil && b != nil && a.Data != b.Data && !slices.ContainsFunc(changes, inData) {
		changes = append(changes, FieldChange{Path: executorDataPath, Old: rawJSON(a.Data), New: rawJSON(b.Data)})
	}
	slices.SortStableFunc(changes, func(a, b FieldChange) int { return cmp.Compare(a.Path, b.Path) })
	return changes, nil
}

// configTree turns a configuration into decoded JSON that does not depend on the order of sets.
func configTree(config *aurora.TaskConfig) (jsonObject, error) {
	resources, constraints, metadata, uris := namedSet{}, namedSet{}, namedSet{}, namedSet{}
	for _, r := range config.Resources {
		for name, value := range decodeObject(rawJSON(r)) {
			resources.add(name, value)
		}
	}
	for _, c := range config.Constraints {
		constraints.add(c.Name, withSortedValues(c.Constraint))
	}
	for _, m := range config.Metadata {
		metadata.add(m.Key, m.Value)
	}
	for _, u := range config.MesosFetcherUris {
		uris.add(u.Value, u)
	}
	text, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	tree := decodeObject(text)
	tree["resources"], tree["constraints"] = resources.tree(), constraints.tree()
	tree["metadata"], tree["mesosFetcherUris"] = metadata.tree(), uris.tree()
	if tree["taskLinks"] == nil {
		tree["taskLinks"] = jsonObject{}
	}
	if executor, ok := tree["executorConfig"].(jsonObject); ok {
		if payload := payloadTree(config.ExecutorConfig.Data); payload != nil {
			executor["data"] = payload
		}
	}
	return tree, nil
}

func withSortedValues(c *aurora.TaskConstraint) *aurora.TaskConstraint {
	if c == nil || c.Value == nil {
		return c
	}
	return &aurora.TaskConstraint{Value: &aurora.ValueConstraint{Negated: c.Value.Negated, Values: wire.SortedSet(c.Value.Values)}}
}

// payloadTree decodes executor data, with Thermos's processes by name. It returns nil unless the data is a JSON object.
func payloadTree(data string) jsonObject {
	payload := decodeObject([]byte(data))
	task, _ := payload["task"].(jsonObject)
	if list, ok := task["processes"].([]any); ok {
		processes := namedSet{}
		for _, item := range list {
			process, _ := item.(jsonObject)
			processes.add(fmt.Sprint(process["name"]), item)
		}
		task["processes"] = processes.tree()
	}
	return payload
}

// namedSet gathers the members of a set by name, as JSON. A name can have several.
type namedSet map[string][]json.RawMessage

func (s namedSet) add(name string, value any) { s[name] = append(s[name], rawJSON(value)) }

// tree maps each name to its member, or to a sorted list of its members.
func (s namedSet) tree() jsonObject {
	members := map[string]any{}
	for name, values := range s {
		slices.SortFunc(values, func(a, b json.RawMessage) int { return bytes.Compare(a, b) })
		if members[name] = values; len(values) == 1 {
			members[name] = values[0]
		}
	}
	return decodeObject(rawJSON(members))
}

// compareTrees appends the differences between two decoded JSON values.
func compareTrees(changes []FieldChange, path string, old, next any) []FieldChange {
	if reflect.DeepEqual(old, next) {
		return changes
	}
	switch a := old.(type) {
	case jsonObject:
		if b, ok := next.(jsonObject); ok {
			for _, key := range wire.SortedSet(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))) {
				changes = compareTrees(changes, fieldPath(path, key), a[key], b[key])
			}
			return changes
		}
	case []any:
		if b, ok := next.([]any); ok && len(a) == len(b) && isJSONObject(a[0]) {
			for i := range a {
				changes = compareTrees(changes, fmt.Sprintf("%s[%d]", path, i), a[i], b[i])
			}
			return changes
		}
	}
	return append(changes, FieldChange{Path: path, Old: rawJSON(old), New: rawJSON(next)})
}

func isJSONObject(value any) bool {
	_, ok := value.(jsonObject)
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

// decodeObject returns nil unless text is a JSON object.
func decodeObject(text []byte) (object jsonObject) {
	if json.Unmarshal(text, &object) != nil {
		return nil
	}
	return object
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
