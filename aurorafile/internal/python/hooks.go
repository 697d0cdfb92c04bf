package python

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

// tree.go rewrites operators, indexes, attributes and loops into calls of these functions, the hooks. No file can spell
// their names, so their arguments need no check.
const (
	hookGlobals = "$globals" // x = v       $globals.x = v
	hookBinary  = "$binary"  // a / b       $binary("/", a, b)
	hookUpdate  = "$update"  // a /= b      a += $update("/=", b)
	hookAttr    = "$attr"    // a.b         $attr(a, "b")
	hookIndex   = "$index"   // a[i]        $index(a)[i]
	hookSlice   = "$slice"   // a[i:j]      $slice(a)[i:j]
	hookDict    = "$dict"    // {k: v}      $dict([(k, v)])
	hookPairs   = "$pairs"   // {k: v for}  $pairs([(k, v) for])
	hookCall    = "$call"    // f(k=v, *a)  $call(f, 1, "starred")(k=v, *a)
	hookMethod  = "$method"  // @d def f    f = $method("d", f)
	hookLoop    = "$loop"    // for x in a  for x in $loop(a)
	hookUnpack  = "$unpack"  // x, y = a    x, y = $unpack(a, ("", ""))
	hookSpread  = "$spread"  // f(*a)       f(*$spread("*", a))
	hookEnter   = "$enter"   // lambda: a     lambda: $enter(1) or a
	hookClass   = "$class"   // class X(B)  X = $class(B, "X", [(name, value)])
)

func (m *Machine) hooks() map[string]function {
	text := func(v starlark.Value) string { return string(v.(starlark.String)) }
	return map[string]function{
		hookBinary: func(c Call) (starlark.Value, error) { return m.binary(text(c.Args[0]), c.Args[1], c.Args[2]) },
		hookUpdate: func(c Call) (starlark.Value, error) { return update{"operand", m, text(c.Args[0]), c.Args[1]}, nil },
		hookAttr:   func(c Call) (starlark.Value, error) { return m.attribute(c.Args[0], text(c.Args[1])) },
		hookIndex:  func(c Call) (starlark.Value, error) { return indexed{"container", m, c.Args[0]}, nil },
		hookSlice:  func(c Call) (starlark.Value, error) { return m.sliceable(c.Args[0]) },
		hookDict:   m.dictLiteral,
		hookPairs:  m.dict,
		hookCall: func(c Call) (starlark.Value, error) {
			named, err := starlark.AsInt32(c.Args[1])
			return m.withKeywords(c.Args[0], named, len(c.Args) > 2), err
		},
		hookMethod: func(c Call) (starlark.Value, error) { return decorate(text(c.Args[0]), c.Args[1]), nil },
		hookEnter:  m.enter,
		hookLoop:   m.loop,
		hookUnpack: func(c Call) (starlark.Value, error) { return m.unpack(c.Args[0], c.Args[1]) },
		hookSpread: func(c Call) (starlark.Value, error) { return m.spread(text(c.Args[0]), c.Args[1]) },
		hookClass: func(c Call) (starlark.Value, error) {
			return subclass(c.Args[0], text(c.Args[1]), c.Args[2].(*starlark.List))
		},
		markIs:     func(c Call) (starlark.Value, error) { return identical{"operand", c.Args[0]}, nil },
		markImport: func(c Call) (starlark.Value, error) { return m.importName(text(c.Args[0])) },
		markPrint:  func(Call) (starlark.Value, error) { return starlark.None, nil },
		markRaise:  m.raise,
	}
}

// globalNames is assigned to in place of a global variable.
type globalNames struct {
	names starlark.StringDict
	m     *Machine
	Opaque
}

func (g globalNames) AttrNames() []string { return nil }

func (g globalNames) Attr(name string) (starlark.Value, error) {
	if v, ok := g.names[name]; ok {
		return v, nil
	}
	return nil, g.m.undefined(name, g.names)
}

func (g globalNames) SetField(name string, v starlark.Value) error {
	lacking, isLacking := v.(unimported)
	switch {
	case name == markAll && isLacking:
		return lacking.why
	case name == markAll:
		module, _ := v.(*namespace)
		if module == nil {
			return errors.New("* can be imported only from a module")
		}
		maps.Copy(g.names, module.members)
	case isLacking:
		delete(g.names, name)
		g.m.unimported[name] = lacking.why
	default:
		g.names[name] = v
	}
	return nil
}

// update is the right side of an assignment such as a /= b.
type update struct {
	Opaque
	m        *Machine
	operator string
	operand  starlark.Value
}

func (u update) Binary(_ syntax.Token, target starlark.Value, _ starlark.Side) (starlark.Value, error) {
	list, isList := target.(*starlark.List)
	switch {
	case isList && u.operator == "+=":
		return list, u.m.extend(list, u.operand)
	case isList:
		return nil, Unsupported(u.operator+" on a list", "assign a new list")
	default:
		return u.m.binary(u.operator[:len(u.operator)-1], target, u.operand)
	}
}

// identical is the right side of "is".
type identical struct {
	Opaque
	to starlark.Value
}

// enter starts a function or a round of a loop. A function with **keywords also passes their dict.
func (m *Machine) enter(c Call) (starlark.Value, error) {
	if len(c.Args) > 1 && m.spreadUnordered {
		m.forgetOrder(c.Args[1].(*starlark.Dict))
	}
	m.spreadUnordered = false
	slots, err := starlark.AsInt32(c.Args[0])
	return starlark.None, cmp.Or(err, m.spendEach(slots, slotCost))
}

func (m *Machine) spread(stars string, v starlark.Value) (starlark.Value, error) {
	if stars == "*" {
		items, err := m.Items(v)
		return starlark.Tuple(items), err
	}
	d, ok := v.(*starlark.Dict)
	if !ok {
		return nil, fmt.Errorf("** needs a dict, not %s", v.Type())
	}
	entries, known := m.entries(d)
	m.spreadUnordered = !known
	inOrder := new(starlark.Dict)
	return inOrder, m.storeAll(inOrder, entries)
}

// raise ends the evaluation, since a file cannot catch an exception. An exception is only its message.
func (m *Machine) raise(c Call) (starlark.Value, error) {
	if len(c.Args) > 0 {
		if message, err := m.Text(c.Args[len(c.Args)-1]); err == nil {
			return nil, fmt.Errorf("%.200s", message)
		}
	}
	return nil, errors.New("the file raised an error")
}
