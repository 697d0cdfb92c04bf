package python

import (
	"cmp"
	"fmt"
	"slices"

	"go.starlark.net/starlark"
)

// Order is the order in which a machine goes through dicts. Python 2's follows from its hash table, which is not copied
// here. Instead, a file that goes through a dict is run in several orders, to see whether it matters.
type Order struct {
	Keys KeyOrder
	// Only, unless zero, keeps the order of insertion on all other lines.
	Only Position
}

// KeyOrder is an order of a dict's keys. Between the last three, each two keys change sides, and each key changes place.
type KeyOrder int

// The orders.
const (
	Inserted KeyOrder = iota
	Rising
	Falling
	Rotated // rising, with the first key last
)

// Unordered returns the lines that have gone through a dict of several keys, up to a few.
func (m *Machine) Unordered() []Position { return m.unordered }

func (m *Machine) entries(d *starlark.Dict) ([]starlark.Tuple, error) {
	const maxLines = 10
	if err := m.Spend(sizeOf(d)); err != nil {
		return nil, err
	}
	entries := d.Items()
	if len(entries) < 2 {
		return entries, nil
	}
	at := m.Where("")
	if len(m.unordered) < maxLines && !slices.Contains(m.unordered, at) {
		m.unordered = append(m.unordered, at)
	}
	if m.order.Keys == Inserted || cmp.Or(m.order.Only, at) != at {
		return entries, m.stopped
	}
	slices.SortStableFunc(entries, func(a, b starlark.Tuple) int {
		order, _ := m.compare(a[0], b[0], 0) // any order will do for keys that have none
		return order
	})
	switch m.order.Keys {
	case Falling:
		slices.Reverse(entries)
	case Rotated:
		entries = append(entries[1:], entries[0])
	default:
	}
	return entries, m.stopped
}

// key returns the form in which d holds key, or would. To Python, but not to Starlark, True is 1 and False is 0.
func (m *Machine) key(d *starlark.Dict, key starlark.Value) (starlark.Value, error) {
	parts, isTuple := key.(starlark.Tuple)
	if !isTuple {
		parts = starlark.Tuple{key}
	}
	for _, part := range parts {
		if _, isBool := part.(starlark.Bool); rank(part) == 0 && (isTuple || !isBool) {
			return nil, Unsupported(part.Type()+" in the key of a dict", "use a string or a number")
		}
		text, _ := starlark.AsString(part)
		if err := cmp.Or(m.Spend(ItemCost), m.countable("a dict's look-up", text)); err != nil {
			return nil, err
		}
	}
	if n, ok := asNumber(key); ok {
		twins := []starlark.Value{n}
		if f, _ := starlark.AsFloat(n); f == 0 || f == 1 {
			twins = append(twins, n.Truth())
		}
		for _, twin := range twins {
			if _, found, _ := d.Get(twin); found {
				return twin, nil
			}
		}
	}
	return key, nil
}

func (m *Machine) lookUp(d *starlark.Dict, key starlark.Value) (v starlark.Value, found bool, err error) {
	if key, err = m.key(d, key); err != nil {
		return nil, false, err
	}
	return d.Get(key)
}

func (m *Machine) store(d *starlark.Dict, key, v starlark.Value) error {
	key, err := m.key(d, key)
	if err != nil {
		return err
	}
	return cmp.Or(m.Spend(entryCost), d.SetKey(key, v))
}

func errNoKey(key starlark.Value) error { return fmt.Errorf("there is no key %.64s", key) }

func (m *Machine) dict(c Call) (starlark.Value, error) {
	d := new(starlark.Dict)
	return d, cmp.Or(m.Spend(dictCost), m.updateDict(d, c))
}

// Dict returns a dict of keys and values, which come in turn.
func (m *Machine) Dict(keysAndValues ...starlark.Value) (*starlark.Dict, error) {
	d, err := new(starlark.Dict), m.Spend(dictCost)
	for entry := range slices.Chunk(keysAndValues, 2) {
		err = cmp.Or(err, m.store(d, entry[0], entry[1]))
	}
	return d, err
}

func (m *Machine) updateDict(d *starlark.Dict, c Call) error {
	var source starlark.Value = starlark.Tuple{}
	if err := starlark.UnpackPositionalArgs("dict", c.Args, nil, 0, &source); err != nil {
		return err
	}
	var entries []starlark.Tuple
	if other, ok := source.(*starlark.Dict); ok {
		entries = other.Items()
	} else {
		items, err := m.Items(source)
		if err != nil {
			return err
		}
		for _, item := range items {
			entry, err := m.unpack(item, starlark.Tuple{starlark.None, starlark.None})
			if err != nil {
				return err
			}
			entries = append(entries, entry.(starlark.Tuple))
		}
	}
	for _, entry := range append(entries, c.Keywords...) {
		if err := m.store(d, entry[0], entry[1]); err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) dictMethod(d *starlark.Dict, name string) function {
	switch name {
	case "keys", "values", "items", "iterkeys", "itervalues", "iteritems":
		return func(c Call) (starlark.Value, error) { return m.dictView(d, c) }
	case "get", "pop", "setdefault", "has_key":
		return func(c Call) (starlark.Value, error) { return m.dictEntry(d, c) }
	case "update":
		return func(c Call) (starlark.Value, error) { return starlark.None, m.updateDict(d, c) }
	case "copy":
		return func(Call) (starlark.Value, error) { return m.dict(Call{Args: starlark.Tuple{d}}) }
	}
	return nil
}

func (m *Machine) dictView(d *starlark.Dict, c Call) (starlark.Value, error) {
	entries, err := m.entries(d)
	view := make([]starlark.Value, len(entries))
	for i, entry := range entries {
		switch c.Name {
		case "keys", "iterkeys":
			view[i] = entry[0]
		case "values", "itervalues":
			view[i] = entry[1]
		default:
			view[i] = entry
		}
	}
	if err = cmp.Or(err, c.Unpack()); c.Name == "keys" || c.Name == "values" || c.Name == "items" {
		return starlark.NewList(view), err
	}
	return over(starlark.Tuple(view)), err
}

func (m *Machine) dictEntry(d *starlark.Dict, c Call) (starlark.Value, error) {
	var key, fallback starlark.Value = nil, starlark.None
	if err := c.Unpack("key", &key, "default?", &fallback); err != nil {
		return nil, err
	}
	v, found, err := m.lookUp(d, key)
	switch {
	case err != nil || c.Name == "has_key":
		return starlark.Bool(found), err
	case c.Name == "pop" && found:
		key, _ = m.key(d, key)
		_, _, err = d.Delete(key)
		return v, err
	case c.Name == "pop" && len(c.Args) == 1:
		return nil, errNoKey(key)
	case found:
		return v, nil
	case c.Name == "setdefault":
		return fallback, m.store(d, key, fallback)
	default:
		return fallback, nil
	}
}
