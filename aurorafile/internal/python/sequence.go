package python

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.starlark.net/starlark"
)

// iterator can be gone through once. Its next returns nil at the end.
type iterator struct {
	Opaque
	next func() starlark.Value
}

func (it *iterator) Iterate() starlark.Iterator { return it }
func (it *iterator) Done()                      {}

func (it *iterator) Next(v *starlark.Value) bool {
	*v = it.next()
	return *v != nil
}

// over goes through a list by index, so that it sees changes made on the way, as Python does.
func over(list starlark.Indexable) *iterator {
	i := 0
	return &iterator{"iterator", func() starlark.Value {
		if i >= list.Len() {
			return nil
		}
		i++
		return list.Index(i - 1)
	}}
}

// countable refuses text for an operation on characters. A str has bytes and a unicode has code units, and they are not
// told apart here, so only ASCII is certain to give Python's result.
func (m *Machine) countable(operation, s string) error {
	if !isASCII(s) {
		return Unsupported(operation+" on text outside ASCII", "")
	}
	return m.Spend(len(s))
}

// sequence returns v as something with an index.
func (m *Machine) sequence(v starlark.Value) (starlark.Indexable, error) {
	switch v := v.(type) {
	case starlark.String:
		return v, m.countable("counting characters", string(v))
	case starlark.Indexable:
		return v, nil
	case Object:
		items, err := v.Items()
		return starlark.Tuple(items), err
	}
	return nil, fmt.Errorf("%s is not a list", v.Type())
}

func (m *Machine) iterate(v starlark.Value) (*iterator, error) {
	switch v := v.(type) {
	case *iterator:
		return v, nil
	case *file:
		return &iterator{"iterator", v.nextLine}, nil
	case *starlark.Dict:
		keys, err := m.dictView(v, Call{Name: "iterkeys"})
		if err != nil {
			return nil, err
		}
		return m.iterate(keys)
	case unordered:
		return nil, errOrder()
	}
	list, err := m.sequence(v)
	return over(list), err
}

// Items is list(v).
func (m *Machine) Items(v starlark.Value) ([]starlark.Value, error) {
	it, err := m.iterate(v)
	var items []starlark.Value
	for item := starlark.Value(nil); err == nil && it.Next(&item); err = m.Spend(2 * ItemCost) {
		items = append(items, item)
	}
	return items, err
}

// loop returns what a for loop goes through. Given the shape of its variables, it unpacks each item.
func (m *Machine) loop(c Call) (starlark.Value, error) {
	it, err := m.iterate(c.Args[0])
	if err != nil || len(c.Args) == 1 {
		return it, err
	}
	return &iterator{"iterator", func() starlark.Value {
		item := it.next()
		if item == nil {
			return nil
		}
		unpacked, err := m.unpack(item, c.Args[1])
		if err != nil {
			m.stop(At(m.Where(""), err)) // an iterator has no other way to fail
		}
		return unpacked
	}}, nil
}

// unpack returns v as tuples that are nested as those of shape are.
func (m *Machine) unpack(v, shape starlark.Value) (starlark.Value, error) {
	parts, ok := shape.(starlark.Tuple)
	if !ok {
		return v, nil
	}
	items, err := m.Items(v)
	if err == nil && len(items) != len(parts) {
		err = fmt.Errorf("%d values are needed here, not %d", len(parts), len(items))
	}
	for i := 0; i < len(items) && err == nil; i++ {
		items[i], err = m.unpack(items[i], parts[i])
	}
	if err != nil {
		return nil, err
	}
	return starlark.Tuple(items), nil
}

func (m *Machine) sliceable(v starlark.Value) (starlark.Value, error) {
	if s, ok := v.(starlark.String); ok {
		return s, m.countable("a slice", string(s))
	}
	if _, ok := v.(Object); ok {
		return nil, Unsupported("a slice of a "+v.Type(), "pass it to list() first")
	}
	return v, m.Spend(sizeOf(v))
}

// indexed stands before the brackets of a[i].
type indexed struct {
	Opaque
	m         *Machine
	container starlark.Value
}

func (x indexed) Get(key starlark.Value) (starlark.Value, bool, error) {
	if d, ok := x.container.(*starlark.Dict); ok {
		v, found, err := x.m.lookUp(d, key)
		if err == nil && !found {
			err = errNoKey(key)
		}
		return v, found, err
	}
	list, err := x.m.sequence(x.container)
	if err != nil {
		return nil, false, err
	}
	i, err := position(list, key)
	if err != nil {
		return nil, false, err
	}
	return list.Index(i), true, nil
}

func (x indexed) SetKey(key, v starlark.Value) error {
	switch c := x.container.(type) {
	case *starlark.Dict:
		return x.m.store(c, key, v)
	case *starlark.List:
		i, err := position(c, key)
		if err != nil {
			return err
		}
		return c.SetIndex(i, v)
	}
	return fmt.Errorf("the items of a %s cannot be changed", x.container.Type())
}

func position(list starlark.Indexable, index starlark.Value) (int, error) {
	index, _ = asNumber(index)
	i, err := starlark.AsInt32(index)
	if err != nil || i >= list.Len() || i < -list.Len() {
		return 0, fmt.Errorf("the index must be a whole number that picks one of the %d items", list.Len())
	}
	return (i + list.Len()) % list.Len(), nil
}

func (m *Machine) extend(list *starlark.List, more starlark.Value) error {
	items, err := m.Items(more)
	for _, item := range items {
		err = cmp.Or(err, list.Append(item))
	}
	return err
}

func (m *Machine) listMethod(list *starlark.List, name string) function {
	switch name {
	case "append":
		return m.starlarkMethod(list, ItemCost)
	case "insert", "pop":
		return m.starlarkMethod(list, ItemCost+list.Len())
	case "extend":
		return unary(func(more starlark.Value) (starlark.Value, error) { return starlark.None, m.extend(list, more) })
	case "index", "remove":
		return unary(func(item starlark.Value) (starlark.Value, error) {
			i, err := m.indexIn(list, item)
			if err != nil || i < 0 {
				return nil, cmp.Or(err, errors.New("the value is not in the list"))
			}
			if name == "index" {
				return starlark.MakeInt(i), nil
			}
			_, err = m.starlarkMethod(list, list.Len())(Call{Name: "pop", Args: starlark.Tuple{starlark.MakeInt(i)}})
			return starlark.None, err
		})
	case "sort", "reverse":
		return func(c Call) (starlark.Value, error) {
			items, err := m.Items(list)
			if name == "reverse" {
				slices.Reverse(items)
			} else if err == nil {
				err = m.sort(items, c)
			}
			return starlark.None, cmp.Or(err, list.Clear(), m.extend(list, starlark.Tuple(items)))
		}
	}
	return nil
}

// starlarkMethod calls Starlark's method of the call's name, for those that are the same in Python.
func (m *Machine) starlarkMethod(receiver starlark.HasAttrs, cost int) function {
	return func(c Call) (starlark.Value, error) {
		method, err := receiver.Attr(c.Name)
		if err = cmp.Or(err, m.Spend(cost)); err != nil {
			return nil, err
		}
		return starlark.Call(m.thread, method, c.Args, c.Keywords)
	}
}

// sort sorts items by the call's keywords, key and reverse.
func (m *Machine) sort(items []starlark.Value, c Call) (err error) {
	var key, reverse starlark.Value = starlark.None, starlark.False
	if len(c.Args) > 0 || c.Unpack("key?", &key, "reverse?", &reverse) != nil {
		return Unsupported(c.Name+"() with arguments other than key= and reverse=", "")
	}
	keyed := make([][2]starlark.Value, len(items))
	for i, item := range items {
		keyed[i] = [2]starlark.Value{item, item}
		if key != starlark.None {
			if keyed[i][0], err = m.call(key, item); err != nil {
				return err
			}
		}
	}
	slices.SortStableFunc(keyed, func(a, b [2]starlark.Value) (order int) {
		if reverse.Truth() {
			a, b = b, a
		}
		if err == nil {
			order, err = m.compare(a[0], b[0], 0)
		}
		return order
	})
	for i := range items {
		items[i] = keyed[i][1]
	}
	return err
}

func (m *Machine) call(f starlark.Value, args ...starlark.Value) (starlark.Value, error) {
	if err := m.Spend(4 * ItemCost); err != nil {
		return nil, err
	}
	return starlark.Call(m.thread, f, args, nil)
}
