package python

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"go.starlark.net/starlark"
)

// entries returns those of d in Python's order. If that is not known, they come in any order.
func (m *Machine) entries(d *starlark.Dict) (entries []starlark.Tuple, known bool) {
	t := m.table(d)
	if m.Spend(sizeOf(d)+len(t.slots)) != nil || t.unknown {
		return d.Items(), d.Len() < 2
	}
	for _, key := range t.keys() {
		v, _, _ := d.Get(key) // d has the key
		entries = append(entries, starlark.Tuple{key, v})
	}
	return entries, true
}

// unordered is the keys, values or items of a dict whose order is not known. Only sorted() takes it.
type unordered struct {
	Opaque
	items starlark.Tuple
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
	before := d.Len()
	err = d.SetKey(key, v)
	if t := m.tables[d]; t != nil && d.Len() > before {
		t.add(key, key)
	}
	return cmp.Or(m.Spend(entryCost), err)
}

func (m *Machine) storeAll(d *starlark.Dict, entries []starlark.Tuple) error {
	for _, entry := range entries {
		if err := m.store(d, entry[0], entry[1]); err != nil {
			return err
		}
	}
	return nil
}

// merge stores the entries of another dict, for all of which Python makes room first.
func (m *Machine) merge(d *starlark.Dict, entries []starlark.Tuple, orderKnown bool) error {
	if len(entries) == 0 {
		return nil
	}
	if t := m.table(d); !orderKnown {
		m.forgetOrder(d)
	} else if !t.fits(len(entries)) {
		t.resize(2 * (t.used + len(entries)))
	}
	return m.storeAll(d, entries)
}

func errNoKey(key starlark.Value) error { return fmt.Errorf("there is no key %.64s", key) }

func (m *Machine) dict(c Call) (starlark.Value, error) {
	d := new(starlark.Dict)
	return d, cmp.Or(m.Spend(dictCost), m.updateDict(d, c))
}

// dictLiteral is {k: v, ...}, which Python makes with room for its pairs.
func (m *Machine) dictLiteral(c Call) (starlark.Value, error) {
	d := new(starlark.Dict)
	if n := starlark.Len(c.Args[0]); n >= minSlots {
		m.table(d).resize(min(n, math.MaxUint16))
	}
	return d, cmp.Or(m.Spend(dictCost), m.updateDict(d, c))
}

// Dict returns a dict of keys and values, which come in turn. A file cannot go through it unsorted.
func (m *Machine) Dict(keysAndValues ...starlark.Value) (*starlark.Dict, error) {
	d := new(starlark.Dict)
	m.forgetOrder(d)
	err := m.Spend(dictCost)
	for entry := range slices.Chunk(keysAndValues, 2) {
		err = cmp.Or(err, m.store(d, entry[0], entry[1]))
	}
	return d, err
}

func (m *Machine) updateDict(d *starlark.Dict, c Call) error {
	var source starlark.Value = starlark.Tuple{}
	err := starlark.UnpackPositionalArgs("dict", c.Args, nil, 0, &source)
	if other, isDict := source.(*starlark.Dict); !isDict {
		err = cmp.Or(err, m.storePairs(d, source))
	} else if other != d {
		entries, known := m.entries(other)
		err = cmp.Or(err, m.merge(d, entries, known))
	}
	return cmp.Or(err, m.merge(d, c.Keywords, !m.spreadUnordered))
}

func (m *Machine) storePairs(d *starlark.Dict, pairs starlark.Value) error {
	items, err := m.Items(pairs)
	for i := 0; i < len(items) && err == nil; i++ {
		var entry starlark.Value
		if entry, err = m.unpack(items[i], starlark.Tuple{starlark.None, starlark.None}); err == nil {
			err = m.storeAll(d, []starlark.Tuple{entry.(starlark.Tuple)})
		}
	}
	return err
}

// withKeywords returns f for a call that names so many keywords, and may have * or **. A plain call of a function of
// the file passes its keywords as they are written. Any other passes a dict: a copy of that after **, to which the
// named ones are added, last to first.
func (m *Machine) withKeywords(f starlark.Value, named int, starred bool) starlark.Value {
	if _, isBuiltin := f.(*starlark.Builtin); !isBuiltin && !starred {
		return f
	}
	return Function("call", func(c Call) (starlark.Value, error) {
		defer func() { m.spreadUnordered = false }()
		if named == 0 {
			return starlark.Call(m.thread, f, c.Args, c.Keywords)
		}
		d := new(starlark.Dict)
		slices.Reverse(c.Keywords[:named])
		if err := cmp.Or(m.merge(d, c.Keywords[named:], true), m.storeAll(d, c.Keywords[:named])); err != nil {
			return nil, err
		}
		keywords, _ := m.entries(d)
		if len(keywords) < len(c.Keywords) {
			return nil, errors.New("a keyword argument is given twice")
		}
		return starlark.Call(m.thread, f, c.Args, keywords)
	})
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
	entries, known := m.entries(d)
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
	switch err := cmp.Or(m.stopped, c.Unpack()); {
	case !known:
		return unordered{"list in no known order", view}, err
	case strings.HasPrefix(c.Name, "iter"):
		return over(starlark.Tuple(view)), err
	default:
		return starlark.NewList(view), err
	}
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
		m.table(d).remove(key)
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
