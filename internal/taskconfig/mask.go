package taskconfig

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// What stands for a secret, and for one that takes the place of another.
const (
	mask        = "***"
	changedMask = "***(changed)"
)

// masked returns the differences as changes, in order of path. known are secrets that no pattern may find.
func masked(differences []difference, known []string) []Change {
	// A known secret that is new has probably replaced another, which is not known. That one can be any word that goes.
	var coming map[string]bool
	if slices.ContainsFunc(differences, func(d difference) bool { return d.brings(known) }) {
		all := &masker{words: map[string]bool{}}
		for _, d := range differences {
			all.value(d.next, false)
		}
		coming = all.words
	}
	changes := make([]Change, len(differences))
	for i, d := range differences {
		old := d.masker(known)
		if d.next == nil || d.brings(known) {
			old.keepOnly = coming
		}
		changes[i] = d.change(old, d.masker(known))
	}
	return byPath(changes)
}

// brings reports whether the new value has a known secret that the old one lacks, where no pattern would find it.
func (d difference) brings(known []string) bool {
	if len(known) == 0 {
		return false
	}
	old, next := d.masker(known), d.masker(known)
	byPattern := rawJSON(d.masker(nil).value(d.next, d.secret))
	old.value(d.old, d.secret)
	return !bytes.Equal(byPattern, rawJSON(next.value(d.next, d.secret))) && !slices.Equal(old.found, next.found)
}

// quotedName is a part of a path that can be any text, such as a URI.
var quotedName = regexp.MustCompile(`\["(?:\\.|[^"\\])*"\]`)

func (d difference) change(old, next *masker) Change {
	exact := Change{Path: d.path, Old: rawJSON(d.old), New: rawJSON(d.next)}
	c := Change{Old: rawJSON(old.value(d.old, d.secret))}
	next.earlier = old.found
	c.New = rawJSON(next.value(d.next, d.secret))
	c.Path = quotedName.ReplaceAllStringFunc(d.path, func(name string) string {
		return `["` + old.text(name[2:len(name)-2]) + `"]`
	})
	if len(old.found)+len(next.found) > 0 {
		c.exact = &exact
	}
	return c
}

// masker masks one side of a difference.
type masker struct {
	known    []string
	setting  bool            // the value is NAME=VALUE, as in Docker's env, which needs no quotes around spaces
	words    map[string]bool // unless nil, it collects the words that are read
	keepOnly map[string]bool // unless nil, each word that is not in it is masked
	earlier  []string        // what was found on the old side
	found    []string
}

var settingName = regexp.MustCompile(`(?i)\b(value|env|environment)$`)

func (d difference) masker(known []string) *masker {
	return &masker{known: known, setting: settingName.MatchString(d.path)}
}

// value returns a copy of a value with its secrets masked, or with all that it holds if secret is true.
func (m *masker) value(value any, secret bool) any {
	switch v := value.(type) {
	case nil, bool:
		return v
	case object:
		fields := object{}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			m.setting = settingName.MatchString(name)
			field := m.value(v[name], secret || holdsSecret(v, name))
			if !plainFieldName.MatchString(name) {
				name = m.text(name)
			}
			fields[name] = field
		}
		return fields
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = m.value(item, secret || i > 0 && isSecretFlag(v[i-1]))
		}
		return items
	case string:
		if !secret {
			return m.field(v)
		}
	}
	if text := string(rawJSON(value)); secret || slices.Contains(m.known, text) {
		return m.hide(text)
	}
	return value
}

// field masks a field's text. Executor data is text too, when all of it comes or goes.
func (m *masker) field(text string) string {
	if data := asWritten(text); data != nil {
		before := len(m.found)
		if masked := m.value(data, false); len(m.found) > before {
			return string(rawJSON(masked))
		}
	}
	name, value, ok := strings.Cut(text, "=")
	if ok && m.setting && plainFieldName.MatchString(name) && isSecretName(name) {
		return name + "=" + m.hide(value)
	}
	return m.text(text)
}

// holdsSecret reports whether a field is a secret by its own name, or as the value in a pair of a name and a value.
func holdsSecret(fields object, name string) bool {
	if strings.EqualFold(name, "value") {
		return isSecretName(fmt.Sprint(fields["name"])) || isSecretName(fmt.Sprint(fields["key"]))
	}
	// A process is listed under its name, which says nothing about its command.
	process, _ := fields[name].(object)
	return fields[name] != nil && process["cmdline"] == nil && isSecretName(name)
}

func isSecretFlag(argument any) bool {
	flag, _ := argument.(string)
	return strings.HasPrefix(flag, "-") && !strings.ContainsAny(flag, "= ") && isSecretName(flag)
}

var plainWord = regexp.MustCompile(`[^\s"'\\]+`)

func (m *masker) text(text string) string {
	secret := findSecrets(text, m.known)
	for _, at := range plainWord.FindAllStringIndex(text, -1) {
		word := text[at[0]:at[1]]
		if m.words != nil {
			m.words[word] = true
		}
		if m.keepOnly != nil && !m.keepOnly[word] {
			cover(secret, at[0], at[1])
		}
	}
	var out strings.Builder
	for from, to := 0, 0; from < len(text); from = to {
		for to < len(text) && secret[to] == secret[from] {
			to++
		}
		if secret[from] {
			out.WriteString(m.hide(text[from:to]))
		} else {
			out.WriteString(text[from:to])
		}
	}
	return out.String()
}

func (m *masker) hide(secret string) string {
	i := len(m.found)
	m.found = append(m.found, secret)
	if i < len(m.earlier) && m.earlier[i] != secret {
		return changedMask
	}
	return mask
}
