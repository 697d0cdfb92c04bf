package python

import (
	"cmp"
	"fmt"
	"strings"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

func (m *Machine) equal(x, y starlark.Value, depth int) (bool, error) {
	if err := m.Descend(depth); err != nil {
		return false, err
	}
	if is, ok := y.(identical); ok {
		return x.Type() == is.to.Type() && x.Truth() == is.to.Truth(), nil // enough to tell None, True, False and Empty
	}
	x, _ = asNumber(x)
	y, _ = asNumber(y)
	switch x := x.(type) {
	case Object:
		return x.Equal(y)
	case starlark.String:
		if x == y { // unless one is a str and the other a unicode
			return true, m.countable("==", string(x))
		}
		return false, m.Spend(min(len(x), sizeOf(y)))
	case *starlark.List, starlark.Tuple:
		if x.Type() != y.Type() || starlark.Len(x) != starlark.Len(y) {
			return false, nil
		}
		i, err := m.firstDifference(x.(starlark.Indexable), y.(starlark.Indexable), depth)
		return i == starlark.Len(x), err
	case *starlark.Dict:
		other, ok := y.(*starlark.Dict)
		if !ok || x.Len() != other.Len() {
			return false, nil
		}
		for key, value := range x.Entries() {
			otherValue, equal, err := m.lookUp(other, key)
			if equal {
				equal, err = m.equal(value, otherValue, depth+1)
			}
			if !equal || err != nil {
				return false, err
			}
		}
		return true, nil
	}
	return starlark.Equal(x, y)
}

// firstDifference returns the index at which x and y differ, or one of them ends.
func (m *Machine) firstDifference(x, y starlark.Indexable, depth int) (int, error) {
	n := min(x.Len(), y.Len())
	for i := range n {
		if equal, err := m.equal(x.Index(i), y.Index(i), depth+1); !equal || err != nil {
			return i, err
		}
	}
	return n, nil
}

// compare returns -1, 0 or 1. Python 2 orders values of any types: None is below numbers, and they are below strings.
func (m *Machine) compare(x, y starlark.Value, depth int) (int, error) {
	if err := m.Descend(depth); err != nil {
		return 0, err
	}
	x, _ = asNumber(x)
	y, _ = asNumber(y)
	switch xRank, yRank := rank(x), rank(y); {
	case xRank > 0 && yRank > 0 && (xRank != yRank || x == starlark.None):
		return cmp.Compare(xRank, yRank), nil
	case xRank > 0 && yRank > 0:
		if less, err := starlark.Compare(syntax.LT, x, y); less || err != nil {
			return -1, cmp.Or(err, m.Spend(sizeOf(x)))
		}
		if equal, err := m.equal(x, y, depth); equal || err != nil {
			return 0, err
		}
		return 1, nil
	case x.Type() == y.Type() && (x.Type() == "list" || x.Type() == "tuple"):
		a, aOK := x.(starlark.Indexable)
		b, bOK := y.(starlark.Indexable)
		if !aOK || !bOK {
			break
		}
		i, err := m.firstDifference(a, b, depth)
		if i == min(a.Len(), b.Len()) || err != nil {
			return cmp.Compare(a.Len(), b.Len()), err
		}
		return m.compare(a.Index(i), b.Index(i), depth+1)
	}
	return 0, Unsupported(fmt.Sprintf("ordering %s and %s", x.Type(), y.Type()), "compare numbers or strings")
}

func rank(v starlark.Value) int {
	switch v.(type) {
	case starlark.NoneType:
		return 1
	case starlark.Int, starlark.Float:
		return 2
	case starlark.String:
		return 3
	}
	return 0
}

func (m *Machine) contains(container, item starlark.Value) (bool, error) {
	switch c := container.(type) {
	case *starlark.Dict:
		_, found, err := m.lookUp(c, item)
		return found, err
	case starlark.String:
		if part, ok := item.(starlark.String); ok {
			return strings.Contains(string(c), string(part)), m.Spend(len(c))
		}
	case *starlark.List, starlark.Tuple:
		i, err := m.indexIn(c.(starlark.Indexable), item)
		return i >= 0, err
	case Object:
		return false, Unsupported(`"in" with a `+c.Type(), "call its get() first")
	}
	return false, Unsupported(item.Type()+" in "+container.Type(), "")
}

func (m *Machine) indexIn(list starlark.Indexable, item starlark.Value) (int, error) {
	for i := range list.Len() {
		if equal, err := m.equal(item, list.Index(i), 0); equal || err != nil {
			return i, err
		}
	}
	return -1, nil
}
