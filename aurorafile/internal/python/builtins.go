package python

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"go.starlark.net/starlark"
)

// lackingBuiltins are Python's other built-in functions, so that an error can tell them from a misspelt name.
const lackingBuiltins = `__import__ apply bin bytearray bytes callable chr classmethod cmp compile complex delattr dir
	divmod eval execfile file format frozenset getattr globals hasattr hash hex id input issubclass iter locals next
	object oct ord pow property raw_input reduce reload repr set setattr slice staticmethod super type unichr vars`

func (m *Machine) builtins() map[string]function {
	text := unary(func(v starlark.Value) (starlark.Value, error) {
		s, err := m.Text(v)
		return starlark.String(s), err
	})
	return map[string]function{
		"str": text, "unicode": text, "basestring": text,
		"Exception": text, "ValueError": text, "RuntimeError": text, "KeyError": text, "TypeError": text,
		"bool":  unary(func(v starlark.Value) (starlark.Value, error) { return v.Truth(), nil }),
		"float": unary(func(v starlark.Value) (starlark.Value, error) { return m.Float(v) }),
		"int":   m.intInBase, "long": m.intInBase,
		"abs": unary(abs), "round": round, "len": unary(m.length), "isinstance": m.isInstance,
		"range": m.numbers, "xrange": m.numbers,
		"list": m.collect, "tuple": m.collect, "dict": m.dict,
		"sorted": m.sorted, "min": m.extreme, "max": m.extreme, "sum": m.sum, "any": m.anyOrAll, "all": m.anyOrAll,
		"enumerate": m.enumerate, "reversed": unary(m.reversed), "zip": m.zip, "map": m.mapOrFilter,
		"filter": m.mapOrFilter, "open": m.open,
	}
}

func unary(f func(starlark.Value) (starlark.Value, error)) function {
	return func(c Call) (starlark.Value, error) {
		if len(c.Args) != 1 || len(c.Keywords) > 0 {
			return nil, Unsupported(c.Name+"() with other than one argument", "")
		}
		return f(c.Args[0])
	}
}

// Int is int(v). Like that of Float, its error does not repeat the value, which may be a secret from the environment.
func (m *Machine) Int(v starlark.Value) (starlark.Value, error) {
	return m.intInBase(Call{Name: "int", Args: starlark.Tuple{v}})
}

func (m *Machine) intInBase(c Call) (starlark.Value, error) {
	var v starlark.Value
	base := 10
	if err := c.Unpack("x", &v, "base?", &base); err != nil {
		return nil, err
	}
	if n, ok := asNumber(v); ok {
		return starlark.NumberToInt(n)
	}
	if s, ok := v.(starlark.String); ok && base >= 2 && base <= 36 && m.Spend(len(s)) == nil {
		if n, ok := parseInt(strings.Trim(string(s), whitespace), base); ok {
			return starlark.MakeBigInt(n), nil
		}
	}
	return nil, fmt.Errorf("this %s is not a whole number", v.Type())
}

// Float is float(v).
func (m *Machine) Float(v starlark.Value) (starlark.Value, error) {
	n, _ := asNumber(v)
	if f, ok := starlark.AsFloat(n); ok && !math.IsInf(f, 0) {
		return starlark.Float(f), nil
	}
	if s, ok := v.(starlark.String); ok && m.Spend(8*len(s)) == nil {
		text := strings.Trim(string(s), whitespace)
		if f, err := strconv.ParseFloat(text, 64); err == nil && floatPattern.MatchString(text) {
			return starlark.Float(f), nil
		}
	}
	return nil, fmt.Errorf("this %s is not a number", v.Type())
}

func abs(v starlark.Value) (starlark.Value, error) {
	switch n, _ := asNumber(v); n := n.(type) {
	case starlark.Float:
		return starlark.Float(math.Abs(float64(n))), nil
	case starlark.Int:
		return starlark.MakeBigInt(new(big.Int).Abs(n.BigInt())), nil
	}
	return nil, fmt.Errorf("abs: %s is not a number", v.Type())
}

// round gives a float, and takes a half away from zero, judged by the float's exact value.
func round(c Call) (starlark.Value, error) {
	var v starlark.Value
	var digits uint8
	if err := c.Unpack("number", &v, "ndigits?", &digits); err != nil {
		return nil, err
	}
	n, _ := asNumber(v)
	f, ok := starlark.AsFloat(n)
	if !ok || math.IsInf(f, 0) {
		return nil, fmt.Errorf("round: this %s is not a number", v.Type())
	}
	rounded, err := strconv.ParseFloat(new(big.Rat).SetFloat64(f).FloatString(int(digits)), 64)
	return starlark.Float(math.Copysign(rounded, f)), err
}

func (m *Machine) length(v starlark.Value) (starlark.Value, error) {
	if d, ok := v.(*starlark.Dict); ok {
		return starlark.MakeInt(d.Len()), nil
	}
	list, err := m.sequence(v)
	if err != nil {
		return nil, err
	}
	return starlark.MakeInt(list.Len()), nil
}

func (m *Machine) isInstance(c Call) (starlark.Value, error) {
	var v, class starlark.Value
	if err := c.Unpack("object", &v, "class", &class); err != nil {
		return nil, err
	}
	classes, ok := class.(starlark.Tuple)
	if !ok {
		classes = starlark.Tuple{class}
	}
	types := map[string]string{
		"basestring": "string", "int": "int bool", "bool": "bool", "float": "float", "list": "list", "tuple": "tuple",
		"dict": "dict",
	}
	if err := m.Spend(sizeOf(classes)); err != nil {
		return nil, err
	}
	found := false
	for _, class := range classes {
		if ours, ok := class.(Class); ok {
			found = found || ours.Has(v)
		} else if builtin, ok := class.(*starlark.Builtin); ok && types[builtin.Name()] != "" {
			found = found || slices.Contains(strings.Fields(types[builtin.Name()]), v.Type())
		} else {
			return nil, Unsupported("isinstance() with this class", "for text, use basestring")
		}
	}
	return starlark.Bool(found), nil
}

// numbers is range(), which makes a list.
func (m *Machine) numbers(c Call) (starlark.Value, error) {
	for _, argument := range c.Args {
		if _, err := starlark.AsInt32(argument); err != nil {
			return nil, fmt.Errorf("%s: the arguments must be whole numbers below 2**31", c.Name)
		}
	}
	lazy, err := starlark.Call(m.thread, starlark.Universe["range"], c.Args, c.Keywords)
	if err == nil {
		err = m.spendEach(starlark.Len(lazy), ItemCost)
	}
	if err != nil {
		return nil, err
	}
	return starlark.Call(m.thread, starlark.Universe["list"], starlark.Tuple{lazy}, nil)
}

// itemsOf unpacks a call whose first argument is gone through.
func (m *Machine) itemsOf(c Call, more ...any) ([]starlark.Value, error) {
	var source starlark.Value = starlark.Tuple{}
	if err := c.Unpack(append([]any{"iterable?", &source}, more...)...); err != nil {
		return nil, err
	}
	return m.Items(source)
}

func (m *Machine) collect(c Call) (starlark.Value, error) {
	items, err := m.itemsOf(c)
	if c.Name == "tuple" {
		return starlark.Tuple(items), err
	}
	return starlark.NewList(items), err
}

func (m *Machine) sorted(c Call) (starlark.Value, error) {
	hasKey := slices.ContainsFunc(c.Keywords, func(k starlark.Tuple) bool { return k[0] == starlark.String("key") })
	if len(c.Args) == 1 && !hasKey { // with a key, items that tie would stay in their order
		c.Args = starlark.Tuple{inAnyOrder(c.Args[0])}
	}
	items, err := m.itemsOf(Call{Name: c.Name, Args: c.Args})
	if err == nil {
		err = m.sort(items, Call{Name: c.Name, Keywords: c.Keywords})
	}
	return starlark.NewList(items), err
}

// inAnyOrder returns the items of a value whose order may not be known, and any other value as it is.
func inAnyOrder(v starlark.Value) starlark.Value {
	switch v := v.(type) {
	case *starlark.Dict:
		return starlark.Tuple(v.Keys())
	case unordered:
		return v.items
	}
	return v
}

// extreme is min() or max(), which give the first of equal items.
func (m *Machine) extreme(c Call) (starlark.Value, error) {
	if len(c.Args) > 1 {
		c.Args = starlark.Tuple{c.Args}
	}
	reverse := starlark.Tuple{starlark.String("reverse"), starlark.Bool(c.Name == "max")}
	c.Keywords = append(slices.Clip(c.Keywords), reverse)
	sorted, err := m.sorted(c)
	if err != nil || starlark.Len(sorted) == 0 {
		return nil, cmp.Or(err, errors.New(c.Name+": there are no items"))
	}
	return sorted.(*starlark.List).Index(0), nil
}

func (m *Machine) sum(c Call) (starlark.Value, error) {
	var total starlark.Value = starlark.MakeInt(0)
	items, err := m.itemsOf(c, "start?", &total)
	for i := 0; i < len(items) && err == nil; i++ {
		total, err = m.binary("+", total, items[i])
	}
	return total, err
}

func (m *Machine) anyOrAll(c Call) (starlark.Value, error) {
	items, err := m.itemsOf(c)
	wanted := starlark.Bool(c.Name == "any")
	found := slices.ContainsFunc(items, func(v starlark.Value) bool { return v.Truth() == wanted })
	return starlark.Bool(found == bool(wanted)), err
}

func (m *Machine) enumerate(c Call) (starlark.Value, error) {
	var source starlark.Value
	var start int32
	if err := c.Unpack("sequence", &source, "start?", &start); err != nil {
		return nil, err
	}
	it, err := m.iterate(source)
	if _, nested := source.(*iterator); nested && err == nil { // or a loop could chain them without limit
		var items []starlark.Value
		items, err = m.Items(source)
		it = over(starlark.Tuple(items))
	}
	i := int64(start) - 1
	return &iterator{"iterator", func() starlark.Value {
		item := it.next()
		if item == nil {
			return nil
		}
		i++
		return starlark.Tuple{starlark.MakeInt64(i), item}
	}}, err
}

func (m *Machine) reversed(v starlark.Value) (starlark.Value, error) {
	list, err := m.sequence(v)
	if err != nil {
		return nil, err
	}
	i := list.Len()
	return &iterator{"iterator", func() starlark.Value {
		i--
		if i < 0 || i >= list.Len() {
			i = 0
			return nil
		}
		return list.Index(i)
	}}, nil
}

func (m *Machine) zip(c Call) (starlark.Value, error) {
	sources := make([]*iterator, len(c.Args))
	for i, argument := range c.Args {
		var err error
		if sources[i], err = m.iterate(argument); err != nil {
			return nil, err
		}
	}
	var rows []starlark.Value
	for len(sources) > 0 && m.spendEach(len(sources)+2, ItemCost) == nil {
		row := make(starlark.Tuple, len(sources))
		for i, source := range sources {
			if !source.Next(&row[i]) {
				return starlark.NewList(rows), nil
			}
		}
		rows = append(rows, row)
	}
	return starlark.NewList(nil), m.stopped
}

func (m *Machine) mapOrFilter(c Call) (starlark.Value, error) {
	var f, source starlark.Value
	if c.Unpack("function", &f, "sequence", &source) != nil ||
		c.Name == "filter" && (source.Type() == "string" || source.Type() == "tuple") {
		return nil, Unsupported(c.Name+"() of anything but one list", "use a list comprehension")
	}
	items, err := m.Items(source)
	var results []starlark.Value
	for _, item := range items {
		result := item
		if f != starlark.None {
			if result, err = m.call(f, item); err != nil {
				return nil, err
			}
		}
		if c.Name == "map" {
			results = append(results, result)
		} else if result.Truth() {
			results = append(results, item)
		}
	}
	return starlark.NewList(results), err
}
