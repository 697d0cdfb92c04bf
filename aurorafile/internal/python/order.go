package python

import (
	"iter"
	"math"
	"slices"
	"strings"

	"go.starlark.net/starlark"
)

// Python 2.7 goes through a dict or a set in the order of the slots of its hash table. On 64-bit Linux that order
// follows from the keys, and from how they were added and removed. A Starlark dict holds the values, and a table beside
// it follows the slots.

// table is the slots of one dict.
type table struct {
	m     *Machine
	slots []slot
	// used counts the slots that have a key, and filled those that have had one since the last resize.
	used, filled int
	// unknown says that the order depends on more than the file, as that of the environment does.
	unknown bool
}

type slot struct {
	key     starlark.Value
	hash    uint64
	removed bool
}

const minSlots = 8

// table returns that of d. Until it is first asked for, d has only had keys added, in the order that Starlark keeps.
func (m *Machine) table(d *starlark.Dict) *table {
	if m.tables[d] == nil {
		t := m.newTable()
		for _, key := range d.Keys() {
			t.add(key, key)
		}
		m.tables[d] = t
	}
	return m.tables[d]
}

func (m *Machine) newTable() *table {
	t := &table{m: m}
	t.resize(0)
	return t
}

// forgetOrder says that the order of d cannot be known.
func (m *Machine) forgetOrder(d *starlark.Dict) { m.tables[d] = &table{unknown: true} }

// probe yields the slots in which a hash is looked for, without end.
func (t *table) probe(hash uint64) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		for i, rest := hash, hash; yield(&t.slots[i%uint64(len(t.slots))]); rest >>= 5 {
			i = 5*i + rest + 1
			_ = t.m.Spend(4) // the next use of the machine reports a failure
		}
	}
}

// add puts in a key that is not there yet, by the hash of a value.
func (t *table) add(key, hashed starlark.Value) {
	hash, known := hashOf(hashed)
	if t.unknown || !known {
		t.unknown = true
		return
	}
	t.place(slot{key: key, hash: hash})
	if t.fits(0) {
		return
	}
	growth := 4
	if t.used > 50_000 {
		growth = 2
	}
	t.resize(growth * t.used)
}

func (t *table) place(item slot) {
	for s := range t.probe(item.hash) {
		if s.key != nil {
			continue
		}
		if !s.removed {
			t.filled++
		}
		t.used++
		*s = item
		return
	}
}

func (t *table) remove(key starlark.Value) {
	if t.unknown {
		return
	}
	hash, _ := hashOf(key)
	for s := range t.probe(hash) {
		if s.key == nil {
			continue
		}
		if same, _ := starlark.Equal(s.key, key); same {
			*s = slot{removed: true}
			t.used--
			return
		}
	}
}

// fits reports whether the table is less than two thirds full with n more keys.
func (t *table) fits(n int) bool { return t.unknown || 3*(t.filled+n) < 2*len(t.slots) }

// resize moves the keys to the smallest table of more than n slots.
func (t *table) resize(n int) {
	size := minSlots
	for size <= n {
		size *= 2
	}
	_ = t.m.Spend(size * ItemCost)
	old := t.slots
	*t = table{m: t.m, slots: make([]slot, size)}
	for _, s := range old {
		if s.key != nil {
			t.place(s)
		}
	}
}

func (t *table) keys() (keys []starlark.Value) {
	for _, s := range t.slots {
		if s.key != nil {
			keys = append(keys, s.key)
		}
	}
	return keys
}

// InSetOrder is list(set(items)) for distinct items, each of which hashes as its value does.
func (m *Machine) InSetOrder(items, values []starlark.Value) (starlark.Value, error) {
	t := m.newTable()
	for i, item := range items {
		t.add(item, values[i])
	}
	if t.unknown {
		return nil, errOrder()
	}
	return starlark.NewList(t.keys()), m.stopped
}

func errOrder() error {
	return Unsupported("going through a dict of unknown order",
		"pass os.environ or the result of get() to sorted() first")
}

// hashOf is hash(v). That of None is its address, and so is not known.
func hashOf(v starlark.Value) (hash uint64, known bool) {
	number, _ := asNumber(v)
	switch v := number.(type) {
	case starlark.String:
		hash, known = hashText([]rune(string(v))), true
	case starlark.Int:
		n, fits := v.Int64()
		hash, known = uint64(n), fits
	case starlark.Float:
		hash, known = hashFloat(float64(v)), math.Abs(float64(v)) < 1<<63
	case starlark.Tuple:
		hash, known = hashTuple(v)
	case *starlark.Dict: // the frozen kind, which an object's get() returns
		hash, known = hashTuple(sortedItems(v))
	}
	return min(hash, math.MaxUint64-1), known // Python keeps -1 for errors, and gives -2
}

const hashFactor = 1000003

func hashText(text []rune) (hash uint64) {
	if len(text) > 0 {
		hash = uint64(text[0]) << 7
	}
	for _, c := range text {
		hash = hash*hashFactor ^ uint64(c)
	}
	return hash ^ uint64(len(text))
}

func hashFloat(f float64) uint64 {
	if f == math.Trunc(f) {
		return uint64(int64(f))
	}
	fraction, exponent := math.Frexp(f)
	high, rest := math.Modf(fraction * (1 << 31))
	return uint64(int64(high) + int64(rest*(1<<31)) + int64(exponent)<<15)
}

func hashTuple(items starlark.Tuple) (uint64, bool) {
	hash, factor := uint64(0x345678), uint64(hashFactor)
	for i, item := range items {
		part, known := hashOf(item)
		if !known {
			return 0, false
		}
		hash = (hash ^ part) * factor
		factor += uint64(82520 + 2*(len(items)-1-i))
	}
	return hash + 97531, true
}

// sortedItems returns the pairs of a dict whose keys are names.
func sortedItems(d *starlark.Dict) (items starlark.Tuple) {
	byName := func(a, b starlark.Tuple) int { return strings.Compare(a[0].String(), b[0].String()) }
	for _, pair := range slices.SortedFunc(slices.Values(d.Items()), byName) {
		items = append(items, pair)
	}
	return items
}
