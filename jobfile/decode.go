package jobfile

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
)

// maxKeys is far more keys than any struct has. It bounds the time spent on suggesting spellings.
const maxKeys = 200

// decoder fills a tagged struct from one job's nodes, and remembers where each value came from. The YAML library's own
// decoding would not do: it truncates fractions, reads 010 as 8, and knows neither sizes nor the nearest key.
type decoder struct {
	*file
	format format
	// formats holds every format, ours first.
	formats []format
	// given holds every value that the job gives, by its path. The empty path is the job itself.
	given map[string]entry
	// origins maps paths in kiruna.Job to paths in another format.
	origins map[string]string
	// firstError is how many errors the file had before this job.
	firstError int
	// clusters holds the names under "cluster", if that is a list.
	clusters []string
	// filled holds each text in which a variable was filled in.
	filled []filledText
}

// entry is a value with the line of its key, if it has one.
type entry struct {
	key   string
	line  int
	value *yaml.Node
	// defaults is what the file's defaults have at the same place, if anything.
	defaults *yaml.Node
}

// ignored is the type of a key that may appear, whatever its value, but has no effect.
type ignored struct{}

func newDecoder(f *file, root, defaults *yaml.Node) *decoder {
	return &decoder{
		file:       f,
		given:      map[string]entry{"": {line: root.Line, value: root, defaults: defaults}},
		origins:    map[string]string{},
		firstError: len(f.errors),
	}
}

// decode fills what target points to from n, which is at path.
func (d *decoder) decode(n *yaml.Node, target any, path string) {
	e := entry{line: d.line(path), value: n, defaults: d.given[path].defaults}
	d.value(e, reflect.ValueOf(target).Elem(), path, "")
}

func (d *decoder) value(e entry, v reflect.Value, path, unit string) {
	e.value = unalias(e.value)
	if d.tooManyErrors() || isNull(e.value) && d.skipNull(e, v.Type(), path) {
		return
	}
	// A list of jobs may be long, and each gets its own decoder.
	if e.key != "" || v.Type() != reflect.TypeFor[*yaml.Node]() {
		d.given[path] = e
	}
	switch target := v.Addr().Interface().(type) {
	case **yaml.Node:
		*target = e.value
		return
	case *ignored:
		d.warn(path, "is ignored, as it is in %s", d.format.name)
		return
	case *string:
		if d.format.native && path == "cluster" && e.value.Kind == yaml.SequenceNode {
			d.list(e.value, reflect.ValueOf(&d.clusters).Elem(), path)
			return
		}
	case *[]kiruna.KeyValue:
		if e.value.Kind == yaml.MappingNode {
			*target = d.keyValues(e, path)
			return
		}
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(e, v.Elem(), path, unit)
	case reflect.Struct:
		d.fields(e, v, path)
	case reflect.Map:
		d.textMap(e, v, path)
	case reflect.Slice:
		d.list(e.value, v, path)
	default:
		d.scalar(e.value, v, path, unit)
	}
}

// skipNull reports whether there is nothing to read from a null, which mostly stands for an absent value. In a list, or
// where a number or a switch belongs, it is more likely a template's variable that was not set. A blank after the key
// of an optional section may have been meant to switch it on.
func (d *decoder) skipNull(e entry, t reflect.Type, path string) bool {
	if t == reflect.TypeFor[ignored]() {
		return false
	}
	var meansAbsent bool
	switch t.Kind() {
	case reflect.String, reflect.Slice, reflect.Map, reflect.Struct:
		meansAbsent = true
	case reflect.Pointer:
		meansAbsent = e.value.Value != ""
	default:
	}
	if inList := e.key == ""; inList || !meansAbsent {
		d.errorf(e.line, path, "has no value; give it one, or leave it out")
	}
	return true
}

func (d *decoder) fields(mapping entry, v reflect.Value, path string) {
	n, keys := mapping.value, keysOf(v.Type())
	if n.Kind != yaml.MappingNode {
		d.fail(path, "must be a mapping, with keys such as %q", keys[0])
		return
	}
	if len(n.Content)/2 > maxKeys {
		d.fail(path, "has more than %d keys", maxKeys)
		return
	}
	spelling := map[int]string{}
	for _, e := range d.withDefaults(mapping, path, strings.ToLower) {
		if d.tooManyErrors() {
			return
		}
		i := indexOfKey(keys, e.key)
		if i < 0 {
			d.unknownKey(e, keys, path)
			continue
		}
		if first, twice := spelling[i]; twice {
			d.errorf(e.line, path, "%q and %q are the same key", first, e.key)
		} else if d.format.australis && e.key != keys[i] {
			d.warnf(e.line, path, "%q is read as %q, though australis would ignore it", e.key, keys[i])
		}
		spelling[i] = e.key
		d.value(e, v.Field(i), join(path, keys[i]), v.Type().Field(i).Tag.Get("unit"))
	}
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, path string) {
	if n.Kind != yaml.SequenceNode {
		d.fail(path, "must be a list")
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		d.value(entry{line: item.Line, value: item}, v.Index(i), index(path, i), "")
	}
}

func (d *decoder) textMap(e entry, v reflect.Value, path string) {
	if e.value.Kind != yaml.MappingNode {
		d.fail(path, "must be a mapping of names to text")
		return
	}
	m := map[string]string{}
	for _, item := range d.keyValues(e, path) {
		if _, twice := m[item.Key]; twice {
			d.fail(path, "has one key twice, once its variables are filled in")
		}
		m[item.Key] = item.Value
	}
	v.Set(reflect.ValueOf(m))
}

// keyValues reads a mapping whose keys are the user's own.
func (d *decoder) keyValues(mapping entry, path string) []kiruna.KeyValue {
	var items []kiruna.KeyValue
	for _, e := range d.withDefaults(mapping, path, func(key string) string { return key }) {
		var item kiruna.KeyValue
		item.Key, _ = d.fill(e.key, e.line, path)
		d.value(e, reflect.ValueOf(&item.Value).Elem(), join(path, e.key), "")
		items = append(items, item)
	}
	return items
}

// entries returns a mapping's own entries, and then those that it merges in with "<<" and does not override.
func (d *decoder) entries(n *yaml.Node, path string) []entry {
	var entries, merged []entry
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key := unalias(n.Content[i])
		e := entry{key: key.Value, line: n.Content[i].Line, value: n.Content[i+1]}
		first, twice := lines[e.key]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.errorf(e.line, path, "a key must be text")
		case twice:
			d.errorf(e.line, path, "key %.64q is already given on line %d", e.key, first)
		case key.Tag == "!!merge":
			merged = d.mergedEntries(unalias(e.value), path)
		default:
			entries = append(entries, e)
		}
		lines[e.key] = e.line
	}
	for _, e := range merged {
		if _, overridden := lines[e.key]; !overridden {
			lines[e.key] = e.line
			entries = append(entries, e)
		}
	}
	return entries
}

func (d *decoder) mergedEntries(n *yaml.Node, path string) []entry {
	sources := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		sources = n.Content
	}
	var entries []entry
	for _, source := range sources {
		source = unalias(source)
		if source.Kind == yaml.MappingNode {
			entries = append(entries, d.entries(source, path)...)
		} else {
			d.errorf(source.Line, path, "<< can merge only mappings")
		}
	}
	return entries
}

// keysOf returns the keys of a struct, in the order of its fields. Fields that no file has must come last.
func keysOf(t reflect.Type) (keys []string) {
	for field := range t.Fields() {
		if key, _, _ := strings.Cut(cmp.Or(field.Tag.Get("yaml"), field.Tag.Get("json")), ","); key != "-" {
			keys = append(keys, key)
		}
	}
	return keys
}

// A path, such as "processes[1].command", names a value within one job.

func (d *decoder) has(path string) bool {
	_, ok := d.given[path]
	return ok
}

// line returns the line of path or, if the job does not give it, of the nearest thing around it.
func (d *decoder) line(path string) int {
	for !d.has(path) && path != "" {
		path = parentOf(path)
	}
	return d.given[path].line
}

// rename records where fields of kiruna.Job come from: each maps to a path under at.
func (d *decoder) rename(at string, origins map[string]string) {
	for field, origin := range origins {
		d.origins[field] = strings.TrimPrefix(at+"."+origin, ".")
	}
}

// origin turns a path in kiruna.Job into the path that the file has for it.
func (d *decoder) origin(path string) string {
	for prefix := path; prefix != ""; prefix = parentOf(prefix) {
		if origin, ok := d.origins[prefix]; ok {
			return origin + path[len(prefix):]
		}
	}
	return path
}

func (d *decoder) fail(path, format string, args ...any) {
	d.errorf(d.line(path), path, format, args...)
}

func (d *decoder) warn(path, format string, args ...any) {
	d.warnf(d.line(path), path, format, args...)
}

// refuseZero refuses a zero that the file spells out, where a Job would take it for "use the default".
func (d *decoder) refuseZero(path string, isZero bool) {
	if isZero && d.has(path) && !d.failedAt(path) {
		d.fail(path, "must not be zero or empty; leave it out to get the default")
	}
}

// require refuses a job that does not give path.
func (d *decoder) require(path string) {
	if !d.has(path) && !d.failedAt(path) {
		d.fail(path, "is required")
	}
}

// requirePositive refuses a number that is absent, or not above zero.
func (d *decoder) requirePositive(path string, n int) {
	if n <= 0 && !d.failedAt(path) {
		d.fail(path, "is required, and must be above 0")
	}
}

// overridden warns of each of the paths that the job gives, since used takes their place.
func (d *decoder) overridden(used string, paths ...string) {
	for _, path := range paths {
		if d.has(path) {
			d.warn(path, "is ignored, since %s takes its place in %s", used, d.format.name)
		}
	}
}

// failedAt reports whether the value at path may be zero only because it could not be read: it has an error itself,
// or it is absent from a mapping that has one, such as a misspelt key.
func (d *decoder) failedAt(path string) bool {
	return slices.ContainsFunc(d.jobErrors(), func(p Problem) bool {
		return p.Field == path || !d.has(path) && (p.Field == "" || strings.HasPrefix(path, p.Field+"."))
	})
}

// jobErrors returns the errors found in this job so far.
func (d *decoder) jobErrors() []Problem { return d.errors[d.firstError:] }

var simpleKey = regexp.MustCompile(`^[\w-]{1,64}$`)

func join(path, key string) string {
	if !simpleKey.MatchString(key) {
		key = fmt.Sprintf("%.64q", key)
	}
	if path == "" {
		return key
	}
	return path + "." + key
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

func parentOf(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }
