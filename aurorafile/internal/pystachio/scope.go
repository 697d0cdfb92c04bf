package pystachio

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

// A path is what stands between {{ and }}, with a dot before its first name: ".task.processes[0].name".

const maxPathLength = 500

var validPath = regexp.MustCompile(`^(?:\.[A-Za-z_]\w*|\[[\w./-]+\])+$`)

func parsePath(text string) (string, bool) {
	if !strings.HasPrefix(text, ".") && !strings.HasPrefix(text, "[") {
		text = "." + text
	}
	return text, len(text) <= maxPathLength && validPath.MatchString(text)
}

// cutPath returns the first step of a path, such as ".task" or "[0]", and the rest.
func cutPath(path string) (first, rest string) {
	end := strings.IndexAny(path[1:]+".", ".[") + 1
	if path[0] == '[' {
		end = cmp.Or(strings.IndexByte(path, ']')+1, len(path))
	}
	return path[:end], path[end:]
}

// match is an object that a path leads to, with the scope in which it is filled in. The object is nil if there is none.
type match struct {
	*Object
	outer *scope
}

// finder is something in which a path can be looked up. The depth is that of the caller's recursion.
type finder interface {
	find(path string, depth int) match
}

// scope is what the templates in an object see: the object, and then the scope of what holds it.
type scope struct {
	object *Object
	outer  *scope
}

func (s *scope) find(path string, depth int) match {
	if s == nil {
		return match{}
	}
	o := s.object
	if o.class.kind != kindStruct {
		return s.findBound(path, depth)
	}
	first, rest := cutPath(path)
	if first == ".self" && rest != "" {
		if m := o.findField(rest, depth); m.Object != nil {
			return m
		}
	}
	m := o.findField(path, depth)
	if m.Object == nil {
		m = s.findBound(path, depth)
	}
	if m.Object == nil && first == ".super" && rest != "" {
		m = s.findBound(rest, depth)
	}
	return m
}

// findBound looks in all of the scope but the object's own fields.
func (s *scope) findBound(path string, depth int) match {
	if s.object.class.m.Spend(1+len(s.object.bindings)*len(path)) != nil {
		return match{}
	}
	for _, binding := range s.object.bindings {
		if m := binding.find(path, depth); m.Object != nil {
			return m
		}
	}
	return s.outer.find(path, depth)
}

// findField looks in a struct's own fields. Unlike with find, what it finds is not filled in within the struct, so the
// templates in it are left for the string that refers to it.
func (o *Object) findField(path string, depth int) match {
	first, rest := cutPath(path)
	return o.child(first, depth).findIn(nil, rest, depth)
}

func (o *Object) find(path string, depth int) match { return o.findIn(nil, path, depth) }

func (o *Object) findIn(outer *scope, path string, depth int) match {
	for o != nil && path != "" {
		var first string
		first, path = cutPath(path)
		o, outer = o.child(first, depth), &scope{o, outer}
	}
	return match{o, outer}
}

// child returns the part of o that one step of a path picks, or nil.
func (o *Object) child(step string, depth int) *Object {
	key, isIndex := strings.Trim(step[1:], "]"), step[0] == '['
	switch {
	case o.class.kind == kindStruct && !isIndex:
		if i := o.class.index(key); i >= 0 {
			return o.items[i]
		}
	case o.class.kind == kindList && isIndex:
		if i, err := strconv.Atoi(key); err == nil && i < len(o.items) && i >= -len(o.items) {
			return o.items[(i+len(o.items))%len(o.items)]
		}
	case o.class.kind == kindMap && isIndex:
		for i := 0; i < len(o.items); i += 2 {
			if text, err := o.items[i].text(nil, depth+1); err == nil && text == key {
				return o.items[i+1]
			}
		}
	}
	return nil
}

// table holds the names of one call of bind, by path.
type table map[string]*Object

// find tries the longest bound path first.
func (t table) find(path string, depth int) match {
	for end := len(path); end > 0; end = strings.LastIndexAny(path[:end], ".[") {
		if m := t[path[:end]].findIn(nil, path[end:], depth); m.Object != nil {
			return m
		}
	}
	return match{}
}

func (t table) add(m *python.Machine, prefix string, names *starlark.Dict, depth int) error {
	for key, v := range names.Entries() {
		name, _ := starlark.AsString(key)
		path, ok := parsePath(name)
		if !ok {
			return fmt.Errorf(
				"cannot bind %.64q: a name is letters, digits and _, followed by any number of .name and [index]", name)
		}
		path = prefix + path
		err := cmp.Or(m.Descend(depth), m.Spend(3*objectCost+len(path)))
		switch v := v.(type) {
		case *Object:
			t[path] = v
		case *starlark.Dict:
			if err == nil {
				err = t.add(m, path, v, depth+1)
			}
		case starlark.String, starlark.Int, starlark.Float, starlark.Bool:
			t[path] = &Object{class: &class{m: m, name: "String", kind: kindString}, value: v}
		default:
			err = fmt.Errorf("cannot bind %.64q to %s: it takes text, a number, a dict or an object", name, v.Type())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
