package python

import (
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
		if err == nil && x.Type() == "bool" && y.Type() == "bool" && strings.ContainsAny(op, "&|^") {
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
		if result, err = floatPower(f, g); err != nil {
			return nil, err
		}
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

// floatPower does not use math.Pow, whose last digit can differ from Python's.
func floatPower(f, g float64) (starlark.Value, error) {
	switch {
	case g == 0.5:
		return starlark.Float(math.Sqrt(f + 0)), nil // adding 0 turns -0 into 0
	case g != math.Trunc(g) || math.Abs(g) > 64 || math.IsInf(f, 0):
		return nil, Unsupported("a float's power other than 0.5 or a whole number up to 64", "")
	}
	const precision = 256
	one := func() *big.Float { return big.NewFloat(1).SetPrec(precision) }
	power := one()
	for range int(math.Abs(g)) {
		power.Mul(power, big.NewFloat(f))
	}
	if g < 0 {
		power.Quo(one(), power)
	}
	rounded, _ := power.Float64()
	return starlark.Float(rounded), nil
}

// floatMod returns a remainder with the sign of g.
func floatMod(f, g float64) float64 {
	rest := math.Mod(f, g)
	if rest != 0 && (rest < 0) != (g < 0) {
		return rest + g
	}
	return math.Copysign(rest, g)
}
