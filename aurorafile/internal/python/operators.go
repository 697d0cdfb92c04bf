package python

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

// asNumber returns v as an Int or a Float, if it is a number. True and False are, in Python.
func asNumber(v starlark.Value) (starlark.Value, bool) {
	switch v := v.(type) {
	case starlark.Bool:
		if v {
			return starlark.MakeInt(1), true
		}
		return starlark.MakeInt(0), true
	case starlark.Int, starlark.Float:
		return v, true
	}
	return v, false
}

func (m *Machine) binary(op string, x, y starlark.Value) (starlark.Value, error) {
	switch op {
	case "==", "!=":
		equal, err := m.equal(x, y, 0)
		return starlark.Bool(equal == (op == "==")), err
	case "in", "not in":
		found, err := m.contains(y, x)
		return starlark.Bool(found == (op == "in")), err
	case "<", "<=", ">", ">=":
		order, err := m.compare(x, y, 0)
		return starlark.Bool(strings.Contains(op, "<=>"[order+1:order+2])), err
	}
	a, xIsNumber := asNumber(x)
	b, yIsNumber := asNumber(y)
	format, xIsText := x.(starlark.String)
	switch {
	case xIsNumber && yIsNumber:
		result, err := arithmetic(op, a, b)
		if err == nil && x.Type() == "bool" && y.Type() == "bool" && strings.Contains("&|^", op) {
			return result.Truth(), nil
		}
		return result, err
	case op == "%" && xIsText:
		return m.percentFormat(string(format), y)
	case op == "*" && xIsNumber:
		return m.repeat(y, a)
	case op == "*":
		return m.repeat(x, b)
	case op == "+" || op == "%":
		if err := m.Spend(sizeOf(x) + sizeOf(y)); err != nil {
			return nil, err
		}
		if z, err := starlark.Binary(tokenOf(op), x, y); err == nil || op == "%" {
			return z, err
		}
	}
	return nil, fmt.Errorf("%s %s %s is not allowed", x.Type(), op, y.Type())
}

func tokenOf(op string) syntax.Token {
	tokens := []syntax.Token{
		syntax.PLUS, syntax.MINUS, syntax.STAR, syntax.SLASH, syntax.SLASHSLASH, syntax.PERCENT,
		syntax.AMP, syntax.PIPE, syntax.CIRCUMFLEX, syntax.LTLT, syntax.GTGT, syntax.STARSTAR,
	}
	return tokens[slices.IndexFunc(tokens, func(t syntax.Token) bool { return t.String() == op })]
}

func (m *Machine) repeat(sequence, times starlark.Value) (starlark.Value, error) {
	if n, ok := times.(starlark.Int); ok {
		if err := m.spendEach(int(max(min(n.Float(), math.MaxInt32), 0)), sizeOf(sequence)); err != nil {
			return nil, err
		}
	}
	return starlark.Binary(syntax.STAR, sequence, times)
}

func errTooLarge() error {
	return fmt.Errorf("the number is not real, or is larger than the limit of %d bits", maxIntBits)
}

func arithmetic(op string, x, y starlark.Value) (result starlark.Value, err error) {
	i, xIsInt := x.(starlark.Int)
	j, yIsInt := y.(starlark.Int)
	f, _ := starlark.AsFloat(x)
	g, _ := starlark.AsFloat(y)
	switch ints := xIsInt && yIsInt; {
	case g == 0 && (op == "/" || op == "//" || op == "%"):
		return nil, errors.New("division by zero")
	case op == "/" && ints:
		result = i.Div(j)
	case op == "**" && ints && g >= 0:
		if math.Abs(f) > 1 && g*math.Log2(math.Abs(f)) > maxIntBits {
			return nil, errTooLarge()
		}
		result = starlark.MakeBigInt(new(big.Int).Exp(i.BigInt(), j.BigInt(), nil))
	case op == "**":
		result = starlark.Float(math.Pow(f, g))
	case op == "%" && !ints:
		result = starlark.Float(floatMod(f, g))
	case op == "//" && !ints: // not the floor of f/g, which has been rounded: 1 // 0.1 is 9
		result = starlark.Float(math.Copysign(math.Round((f-floatMod(f, g))/g), f/g))
	default:
		if result, err = starlark.Binary(tokenOf(op), x, y); err != nil {
			return nil, err
		}
	}
	if size, _ := starlark.AsFloat(result); math.IsInf(size, 0) || math.IsNaN(size) {
		return nil, errTooLarge()
	}
	return result, nil
}

// floatMod returns a remainder with the sign of g.
func floatMod(f, g float64) float64 {
	rest := math.Mod(f, g)
	if rest != 0 && (rest < 0) != (g < 0) {
		return rest + g
	}
	return math.Copysign(rest, g)
}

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
		return x == y, m.Spend(min(len(x), sizeOf(y)))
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
