package pystachio

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

// objectCost is what an object counts for against the machine's limit.
const objectCost = 4 * python.ItemCost

// Object is a value of a type. It never changes once it has been made.
type Object struct {
	class *class
	at    python.Position
	// value is that of a scalar, as the file gave it until it is filled in.
	value starlark.Value
	// items holds a struct's fields, with nil for unset ones; a list's items; a map's keys and values in turn; or the
	// value of a choice as each alternative that it might be.
	items []*Object
	// bindings has the latest first.
	bindings []finder
}

func (o *Object) String() string { return o.class.name }

// Type implements [starlark.Value]. Starlark tells types apart by it, so a class named "list" must not pass for one.
func (o *Object) Type() string { return o.class.name + " object" }

// Name implements [starlark.Callable].
func (o *Object) Name() string { return o.class.name }

// Freeze implements [starlark.Value].
func (o *Object) Freeze() {}

// Truth implements [starlark.Value]. As in Python, even Boolean(False) is true.
func (o *Object) Truth() starlark.Bool { return true }

// Hash implements [starlark.Value].
func (o *Object) Hash() (uint32, error) { return python.Opaque(o.Type()).Hash() }

func (o *Object) setItems(values []starlark.Value, depth int) error {
	for i, v := range values {
		item, err := o.class.parts[i%len(o.class.parts)].convert(v, o.at, depth+1)
		if err != nil {
			return inField(o.step(i), err)
		}
		o.items = append(o.items, item)
	}
	return nil
}

func (o *Object) setAlternatives(v starlark.Value, depth int) error {
	for _, alternative := range o.class.parts {
		if item, err := alternative.convert(v, o.at, depth+1); err == nil {
			o.items = append(o.items, item)
		}
	}
	if len(o.items) == 0 {
		return fmt.Errorf("must be %s, not %s", o.class.description(), v.Type())
	}
	return nil
}

// CallInternal copies a struct with some fields replaced.
func (o *Object) CallInternal(_ *starlark.Thread, args starlark.Tuple, keywords []starlark.Tuple) (starlark.Value, error) {
	var fields []starlark.Tuple
	for _, argument := range args {
		dict, ok := argument.(*starlark.Dict)
		if !ok {
			return nil, fmt.Errorf("%s takes its fields by name, or in a dict", o.class.name)
		}
		fields = append(fields, dict.Items()...)
	}
	if o.class.kind != kindStruct {
		return nil, fmt.Errorf("%s cannot be called", o.Type())
	}
	changed, err := o.with(append(fields, keywords...), o.class.m.Where, 0)
	if err != nil {
		return nil, err
	}
	changed.at = o.class.m.Where("")
	return changed, nil
}

// With returns a copy of a struct with one field replaced.
func (o *Object) With(name string, v starlark.Value) (*Object, error) {
	return o.with([]starlark.Tuple{{starlark.String(name), v}}, func(string) python.Position { return o.at }, 0)
}

func (o *Object) with(fields []starlark.Tuple, where func(name string) python.Position, depth int) (*Object, error) {
	changed := *o
	changed.items = slices.Clone(o.items)
	err := o.class.m.Spend(objectCost + (len(o.items)+len(fields))*python.ItemCost)
	for _, f := range fields {
		name, _ := starlark.AsString(f[0])
		switch i, at := o.class.index(name), where(name); {
		case err != nil:
			return nil, err
		case i < 0:
			return nil, python.At(at, noFieldError{o.class, name})
		case f[1] == empty:
			changed.items[i] = nil
		default:
			changed.items[i], err = o.class.fields[i].class.convert(f[1], at, depth+1)
			err = python.At(at, inField(name, err))
		}
	}
	return &changed, err
}

// Bind is o.bind(*args), where a later argument beats an earlier one.
func (o *Object) Bind(args ...starlark.Value) (*Object, error) {
	bound := *o
	bound.bindings = nil
	for _, argument := range slices.Backward(args) {
		switch argument := argument.(type) {
		case *Object:
			bound.bindings = append(bound.bindings, argument)
		case *starlark.Dict:
			names := table{}
			if err := names.add(o.class.m, "", argument, 0); err != nil {
				return nil, err
			}
			bound.bindings = append(bound.bindings, names)
		default:
			return nil, fmt.Errorf("bind takes names, dicts and objects, not %s", argument.Type())
		}
	}
	bound.bindings = append(bound.bindings, o.bindings...)
	return &bound, o.class.m.Spend(objectCost + len(bound.bindings)*python.ItemCost)
}

// Binary gives o % bindings, which binds and fills in.
func (o *Object) Binary(op syntax.Token, y starlark.Value, side starlark.Side) (starlark.Value, error) {
	if op != syntax.PERCENT || side != starlark.Left {
		return nil, nil
	}
	bound, err := o.Bind(y)
	if err != nil {
		return nil, err
	}
	return bound.Fill()
}

// AttrNames implements [starlark.HasAttrs].
func (o *Object) AttrNames() []string { return nil }

// Attr returns a method.
func (o *Object) Attr(name string) (starlark.Value, error) {
	tested, isTest := strings.CutPrefix(name, "has_")
	var method func() (starlark.Value, error)
	switch isStruct := o.class.kind == kindStruct; {
	case name == "bind":
		return python.Function(name, o.bindCall), nil
	case name == "get":
		method = func() (starlark.Value, error) { return o.get(0) }
	case name == "unwrap": // of a choice, which filling in has unwrapped already
		method = func() (starlark.Value, error) { return o.Fill() }
	case isStruct && isTest && o.class.index(tested) >= 0:
		method = func() (starlark.Value, error) { return starlark.Bool(o.items[o.class.index(tested)] != nil), nil }
	case isStruct && o.class.index(name) >= 0:
		method = func() (starlark.Value, error) {
			if f, err := o.Field(name); f != nil || err != nil {
				return f, err
			}
			return empty, nil
		}
	default:
		return nil, nil
	}
	return python.Function(name, func(c python.Call) (starlark.Value, error) {
		if err := c.Unpack(); err != nil {
			return nil, err
		}
		return method()
	}), nil
}

func (o *Object) bindCall(c python.Call) (starlark.Value, error) {
	names := new(starlark.Dict)
	for _, keyword := range c.Keywords {
		if err := names.SetKey(keyword[0], keyword[1]); err != nil {
			return nil, err
		}
	}
	return o.Bind(append(slices.Clip(c.Args), names)...)
}

// get returns the object as plain Python values.
func (o *Object) get(depth int) (starlark.Value, error) {
	err := cmp.Or(o.class.m.Descend(depth), o.class.m.Spend(objectCost*(1+len(o.items))))
	if err != nil || o.class.kind.isScalar() {
		return o.value, err
	}
	var values starlark.Tuple
	for i, item := range o.items {
		if item == nil {
			continue
		}
		v, err := item.get(depth + 1)
		if err != nil || o.class.kind == kindChoice {
			return v, err
		}
		if o.class.kind == kindStruct {
			values = append(values, starlark.String(o.class.names[i]))
		}
		values = append(values, v)
	}
	if o.class.kind == kindList {
		return values, nil
	}
	return o.class.m.Dict(values...)
}

// Text implements [python.Object].
func (o *Object) Text() (string, error) { return o.text(nil, 0) }

// Items implements [python.Object].
func (o *Object) Items() ([]starlark.Value, error) {
	if o.class.kind != kindList {
		return nil, python.Unsupported("using a "+o.Type()+" as a list or a dict", "call its get() first")
	}
	filled, err := o.Fill()
	if err != nil {
		return nil, err
	}
	items := make([]starlark.Value, len(filled.items))
	for i, item := range filled.items {
		items[i] = item
	}
	return items, nil
}

// Equal implements [python.Object]. As in Python, String('a') does not equal 'a'.
func (o *Object) Equal(v starlark.Value) (bool, error) {
	if !o.class.Has(v) {
		return false, nil
	}
	mine, err := o.identity()
	theirs, theirErr := v.(*Object).identity()
	return mine == theirs, cmp.Or(err, theirErr)
}

// Distinct is list(set(objects)).
func Distinct(m *python.Machine, objects starlark.Value) (starlark.Value, error) {
	items, err := m.Items(objects)
	if err != nil {
		return nil, err
	}
	var distinct, values []starlark.Value
	seen := map[string]bool{}
	for _, item := range items {
		o, ok := item.(*Object)
		if !ok {
			return nil, fmt.Errorf("expected an object, not %s", item.Type())
		}
		identity, err := o.identity()
		value, getErr := o.get(0)
		if err = cmp.Or(err, getErr); err != nil {
			return nil, err
		}
		if !seen[identity] {
			distinct, values = append(distinct, o), append(values, value)
		}
		seen[identity] = true
	}
	return m.InSetOrder(distinct, values)
}

// identity returns text that is the same for objects of one type just if they are equal.
func (o *Object) identity() (string, error) {
	filled, err := o.Fill()
	if err != nil {
		return "", err
	}
	data, err := filled.JSON()
	return string(data), err
}
