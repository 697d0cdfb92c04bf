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
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// Change is one difference between two task configurations. Secrets are masked in it: each is "***", or
// "***(changed)" in New if Old had another.
type Change struct {
	// Path uses the scheduler's names, and goes on into executor data that is JSON. Resources, constraints, metadata,
	// URIs and processes go by name: "resources.ramMb", "executorConfig.data.task.processes.serve.cmdline".
	// An item of another list is "[0]", and a name that is not a plain word is quoted: `metadata["a.b"]`.
	Path string `json:"path"`
	// Old and New are JSON values. Old is nil for a field that is added, and New for one that is removed.
	Old json.RawMessage `json:"old,omitempty"`
	New json.RawMessage `json:"new,omitempty"`

	exact *Change // nil if nothing is masked
}

// Unmasked returns the change with its secrets.
func (c Change) Unmasked() Change { return *cmp.Or(c.exact, &c) }

// Unmasked returns a copy of changes that shows their secrets.
func Unmasked(changes []Change) []Change {
	exact := make([]Change, len(changes))
	for i, change := range changes {
		exact[i] = change.Unmasked()
	}
	return exact
}

// Equal reports whether two changes show the same. go-cmp uses it.
func (c Change) Equal(other Change) bool {
	return c.Path == other.Path && bytes.Equal(c.Old, other.Old) && bytes.Equal(c.New, other.New)
}

// String describes the change in one line, marked + if the field is added, - if it is removed and otherwise ~. Of a
// long value it has the words that change, and a few around them. Control characters are escaped, so it is safe
// to print.
func (c Change) String() string {
	switch {
	case c.Old == nil:
		return text.Escape(fmt.Sprintf("+ %s: %s", c.Path, c.New))
	case c.New == nil:
		return text.Escape(fmt.Sprintf("- %s: %s", c.Path, c.Old))
	}
	old, next := changedWords(string(c.Old), string(c.New))
	return text.Escape(fmt.Sprintf("~ %s: %s -> %s", c.Path, old, next))
}

// Same reports whether two configurations mean the same, which is when they have no [Changes].
func Same(a, b *aurora.TaskConfig) bool { return len(differences(a, b)) == 0 }

// Changes lists what differs in meaning between two configurations, in order of path. Thermos data is compared by
// [thermos.Meaning], and any other as bytes. The owner counts, and so does all that the scheduler fills in from its own
// settings: the tier, production, links and Docker parameters.
//
// What looks like a secret is masked, and so are the given secrets.
func Changes(old, next *aurora.TaskConfig, secrets ...string) []Change {
	return masked(differences(old, next), secrets)
}

// WithScheduleChanges adds, to the changes of a cron job's task, those of when and how it is run.
func WithScheduleChanges(changes []Change, old, next *aurora.JobConfiguration) []Change {
	schedule := func(j *aurora.JobConfiguration) object {
		return object{
			"cronSchedule":        j.GetCronSchedule(),
			"cronCollisionPolicy": j.CronCollisionPolicy,
			"instanceCount":       j.InstanceCount,
		}
	}
	return byPath(append(masked(difference{old: schedule(old), next: schedule(next)}.parts(), nil), changes...))
}

func byPath(changes []Change) []Change {
	slices.SortStableFunc(changes, func(a, b Change) int { return cmp.Compare(a.Unmasked().Path, b.Unmasked().Path) })
	return changes
}

const dataPath = "executorConfig.data"

func differences(old, next *aurora.TaskConfig) []difference {
	found := difference{old: normalForm(old), next: normalForm(next)}.parts()
	if old != nil && next != nil && old.ExecutorConfig != nil && next.ExecutorConfig != nil {
		found = slices.DeleteFunc(found, func(d difference) bool { return d.path == dataPath })
		found = append(found, dataDifferences(old.ExecutorConfig, next.ExecutorConfig)...)
	}
	return found
}

func dataDifferences(old, next *aurora.ExecutorConfig) []difference {
	if old.Data == next.Data {
		return nil
	}
	if old.Name == aurora.AURORA_EXECUTOR_NAME && next.Name == old.Name {
		a, knownA := thermos.Meaning(old.Data)
		b, knownB := thermos.Meaning(next.Data)
		if knownA && knownB {
			return difference{path: dataPath, old: a, next: b}.parts()
		}
	}
	// The bytes differ. Say where, if they are JSON and that shows it.
	if a, b := asWritten(old.Data), asWritten(next.Data); a != nil && b != nil {
		if found := (difference{path: dataPath, old: a, next: b}).parts(); len(found) > 0 {
			return found
		}
	}
	return []difference{{path: dataPath, old: old.Data, next: next.Data}}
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

// difference is a [Change] between two values of a normal form, before it is masked and encoded.
type difference struct {
	path      string
	old, next any
	secret    bool // its name, or that of a field around it, is that of a secret
}

// parts returns the innermost fields that differ.
func (d difference) parts() (found []difference) {
	if reflect.DeepEqual(d.old, d.next) {
		return nil
	}
	switch a := d.old.(type) {
	case object:
		if b, ok := d.next.(object); ok {
			keys := maps.Clone(a)
			maps.Copy(keys, b)
			for key := range keys {
				if !reflect.DeepEqual(a[key], b[key]) {
					secret := d.secret || holdsSecret(a, key) || holdsSecret(b, key)
					found = append(found, difference{fieldPath(d.path, key), a[key], b[key], secret}.parts()...)
				}
			}
			return found
		}
	case []any:
		if b, ok := d.next.([]any); ok && len(a) == len(b) && isObject(a[0]) {
			for i := range a {
				found = append(found, difference{fmt.Sprintf("%s[%d]", d.path, i), a[i], b[i], d.secret}.parts()...)
			}
			return found
		}
	}
	return []difference{d}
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
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if value == nil || encoder.Encode(value) != nil {
		return nil
	}
	return bytes.TrimSpace(encoded.Bytes())
}
