// Package pystachio has the typed, immutable objects that .aurora files are made of, and fills in their {{templates}}.
// It follows the rules of the Python library of that name.
package pystachio

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

type kind int

const (
	kindString kind = iota
	kindInteger
	kindFloat
	kindBoolean
	kindEnum
	kindList
	kindMap
	kindChoice
	kindStruct
)

func (k kind) isScalar() bool { return k <= kindEnum }

// class is a type, such as String or Job. Calling it makes an [Object].
type class struct {
	python.Opaque
	m    *python.Machine
	name string
	kind kind
	// parts holds the type of a list's items, those of a map's keys and values, or the alternatives of a choice.
	parts []*class
	// names holds the values of an enum, or the names of a struct's fields.
	names  []string
	fields []field
}

// field is a line of a struct's declaration.
type field struct {
	python.Opaque
	class    *class
	required bool
	standard *Object
}

// empty is the value that unsets a field.
const empty = python.Opaque("Empty")

// Names returns the library's global names.
func Names(m *python.Machine) starlark.StringDict {
	names := starlark.StringDict{"Empty": empty}
	for name, k := range map[string]kind{
		"String": kindString, "Integer": kindInteger, "Float": kindFloat, "Boolean": kindBoolean, "Struct": kindStruct,
	} {
		names[name] = &class{Opaque: "type", m: m, name: name, kind: k}
	}
	for name, f := range map[string]func(python.Call) (starlark.Value, error){
		"Required": required, "Default": standard,
		"List":   func(c python.Call) (starlark.Value, error) { return compose(m, kindList, c.Name, c.Args, 1) },
		"Map":    func(c python.Call) (starlark.Value, error) { return compose(m, kindMap, c.Name, c.Args, 2) },
		"Choice": func(c python.Call) (starlark.Value, error) { return choice(m, c) },
		"Enum":   func(c python.Call) (starlark.Value, error) { return enum(m, c) },
	} {
		names[name] = python.Function(name, f)
	}
	return names
}

func required(c python.Call) (starlark.Value, error) {
	f := &field{Opaque: "field", required: true}
	return f, c.Unpack("cls", &f.class)
}

func standard(c python.Call) (starlark.Value, error) {
	f := &field{Opaque: "field"}
	var v starlark.Value
	err := c.Unpack("cls", &f.class, "default", &v)
	if err == nil && v != empty {
		f.standard, err = f.class.withoutBindings(v)
	}
	return f, err
}

// withoutBindings converts a default. A class keeps only its plain value, so the names that were bound on it are lost.
func (c *class) withoutBindings(v starlark.Value) (*Object, error) {
	at := c.m.Where("")
	o, err := c.convert(v, at, 0)
	if err == nil {
		v, err = o.get(0)
	}
	if err != nil {
		return nil, err
	}
	return c.convert(v, at, 0)
}

// compose makes a type from count others.
func compose(m *python.Machine, k kind, name string, parts []starlark.Value, count int) (starlark.Value, error) {
	c := &class{Opaque: "type", m: m, kind: k}
	for _, part := range parts {
		if part, ok := part.(*class); ok {
			if err := m.Spend(objectCost + len(c.name) + len(part.name)); err != nil {
				return nil, err
			}
			c.parts, c.name = append(c.parts, part), c.name+part.name
		}
	}
	if len(c.parts) != count || len(parts) != count {
		return nil, fmt.Errorf("%s takes %d types, such as String", name, count)
	}
	c.name += name
	return c, nil
}

// choice is Choice(types) or Choice(name, types).
func choice(m *python.Machine, c python.Call) (starlark.Value, error) {
	if len(c.Args) == 0 {
		return nil, errors.New("a Choice needs a list of types")
	}
	alternatives, err := m.Items(c.Args[len(c.Args)-1])
	if err != nil {
		return nil, err
	}
	return compose(m, kindChoice, c.Name, alternatives, len(alternatives))
}

// enum is Enum(value, ...) or Enum(name, values).
func enum(m *python.Machine, c python.Call) (starlark.Value, error) {
	var source starlark.Value = c.Args
	if len(c.Args) == 2 && c.Args[1].Type() != "string" {
		source = c.Args[1]
	}
	values, err := m.Items(source)
	e := &class{Opaque: "type", m: m, name: c.Name, kind: kindEnum}
	for _, v := range values {
		name, ok := starlark.AsString(v)
		if !ok {
			return nil, errors.New("the values of an Enum must be strings")
		}
		e.names = append(e.names, name)
	}
	return e, err
}

// Subclass implements [python.Class].
func (c *class) Subclass(name string, attributes []starlark.Tuple) (starlark.Value, error) {
	if c.name != "Struct" {
		return nil, python.Unsupported("a class that extends anything but Struct", "list all its fields in one Struct")
	}
	s := &class{Opaque: "type", m: c.m, name: name, kind: kindStruct}
	for _, attribute := range attributes {
		name, _ := starlark.AsString(attribute[0])
		var f field
		switch v := attribute[1].(type) {
		case *field:
			f = *v
		case *class:
			f.class = v
		default:
			return nil, fmt.Errorf("field %s must be a type, Required(type) or Default(type, value)", name)
		}
		if i := s.index(name); i >= 0 {
			s.fields[i] = f
		} else {
			s.names, s.fields = append(s.names, name), append(s.fields, f)
		}
	}
	return s, c.m.Spend(len(attributes) * objectCost)
}

// index returns the place of a field or of an enum's value, or -1.
func (c *class) index(name string) int {
	_ = c.m.Spend(len(c.names)) // the next use of the machine reports a failure
	return slices.Index(c.names, name)
}

// Has implements [python.Class]. Types are compared by their shape, since List(String) makes a new one each time, and
// so does a class statement in a file that is included twice.
func (c *class) Has(v starlark.Value) bool {
	o, ok := v.(*Object)
	if !ok || o.class == c {
		return ok
	}
	return c.m.Spend(len(c.name)+len(c.names)) == nil && o.class.name == c.name && slices.Equal(o.class.names, c.names)
}

func (c *class) Name() string { return c.name }

func (c *class) CallInternal(_ *starlark.Thread, args starlark.Tuple, keywords []starlark.Tuple) (starlark.Value, error) {
	at := c.m.Where("")
	switch {
	case c.kind == kindStruct:
		return c.newStruct(at).CallInternal(nil, args, keywords)
	case len(args) != 1 || len(keywords) > 0:
		return nil, fmt.Errorf("%s takes one value", c.name)
	default:
		return c.convert(args[0], at, 0)
	}
}

func (c *class) newStruct(at python.Position) *Object {
	o := &Object{class: c, at: at, items: make([]*Object, len(c.fields))}
	for i, f := range c.fields {
		o.items[i] = f.standard
	}
	return o
}

// convert returns v as an object of this type. A scalar is checked only when it is filled in, so that a job with a bad
// one does not keep the file's other jobs from being used.
func (c *class) convert(v starlark.Value, at python.Position, depth int) (*Object, error) {
	if c.Has(v) {
		return v.(*Object), nil
	}
	err := cmp.Or(c.m.Descend(depth), c.m.Spend(objectCost))
	o := &Object{class: c, at: at}
	dict, isDict := v.(*starlark.Dict)
	switch {
	case err != nil:
	case c.kind.isScalar():
		o.value = v
	case c.kind == kindChoice:
		err = o.setAlternatives(v, depth)
	case c.kind == kindStruct && isDict:
		return c.newStruct(at).with(dict.Items(), func(string) python.Position { return at }, depth)
	case c.kind == kindMap && isDict:
		err = o.setItems(slices.Concat(dict.Items()...), depth)
	case c.kind == kindList && (v.Type() == "list" || v.Type() == "tuple"):
		var items []starlark.Value
		if items, err = c.m.Items(v); err == nil {
			err = o.setItems(items, depth)
		}
	default:
		err = fmt.Errorf("must be %s, not %s", c.description(), v.Type())
	}
	return o, err
}

func (c *class) description() string {
	switch c.kind {
	case kindList:
		return "a list"
	case kindMap:
		return "a dict"
	case kindEnum:
		return fmt.Sprintf("one of %.64q", c.names[:min(len(c.names), 10)])
	case kindChoice:
		var names []string
		for _, part := range c.parts {
			names = append(names, part.name)
		}
		return "one of " + strings.Join(names, ", ")
	default:
		return "a " + c.name
	}
}
