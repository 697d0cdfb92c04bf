package python

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.starlark.net/starlark"
)

// Text is str(v).
func (m *Machine) Text(v starlark.Value) (string, error) {
	switch v := v.(type) {
	case starlark.String:
		return string(v), nil
	case starlark.Float:
		return floatText(float64(v)), nil
	case starlark.NoneType, starlark.Bool, starlark.Int:
		s := v.String()
		return s, m.Spend(len(s))
	case Object:
		return v.Text()
	}
	// The text of a list shows which of its strings are unicode, and that of a dict shows its order.
	return "", Unsupported("turning a "+v.Type()+" into text", "join its items")
}

// floatText gives 12 significant digits, and a point or an exponent to show that it is a float.
func floatText(f float64) string {
	s := strconv.FormatFloat(f, 'g', 12, 64)
	switch {
	case strings.ContainsAny(s, ".e"):
		return s
	case len(strings.TrimPrefix(s, "-")) < 12:
		return s + ".0"
	}
	rounded, _ := strconv.ParseFloat(s, 64)
	return strconv.FormatFloat(rounded, 'e', -1, 64)
}

// conversion is how to write one value: the parts of "%-8.3f".
type conversion struct {
	flags, width, precision, verb string
}

func (m *Machine) convert(v starlark.Value, c conversion) (string, error) {
	if c.precision == "." {
		c.precision = ".0"
	}
	if len(c.width) > 4 || len(c.precision) > 4 {
		return "", Unsupported("so large a width or precision", "")
	}
	n, isNumber := asNumber(v)
	switch isWhole := strings.ContainsAny(c.verb, "dixXo"); {
	case c.verb == "s":
		s, err := m.Text(v)
		if c.width+c.precision == "" || err != nil {
			return s, err
		}
		flags := strings.ReplaceAll(c.flags, "0", "")
		return fmt.Sprintf("%"+flags+c.width+c.precision+"s", s), m.countable("a width", s)
	case !isWhole && !strings.ContainsAny(c.verb, "eEfgG"), isWhole && c.precision != "":
		return "", Unsupported(fmt.Sprintf("the format %q", c.precision+c.verb), "")
	case !isNumber:
		return "", fmt.Errorf("the format %q needs a number, not %s", c.verb, v.Type())
	case isWhole:
		i, err := starlark.NumberToInt(n)
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("%"+c.flags+c.width+strings.Replace(c.verb, "i", "d", 1), i.BigInt()), nil
	}
	f, _ := starlark.AsFloat(n)
	return fmt.Sprintf("%"+c.flags+c.width+cmp.Or(c.precision, ".6")+c.verb, f), nil
}

// Substitute returns s with each match of pattern replaced. The function is given the match and its groups.
func (m *Machine) Substitute(s string, pattern *regexp.Regexp, replace func(match []string) (string, error)) (string, error) {
	const searchCost = 4 // for each byte
	if err := m.spendEach(len(s), searchCost); err != nil {
		return "", err
	}
	var out strings.Builder
	for {
		at := pattern.FindStringSubmatchIndex(s)
		if at == nil {
			return out.String() + s, nil
		}
		match := make([]string, len(at)/2)
		for i := range match {
			match[i] = s[max(at[2*i], 0):max(at[2*i+1], 0)]
		}
		text, err := replace(match)
		if err = cmp.Or(err, m.Spend(8*ItemCost+2*len(text))); err != nil {
			return "", err
		}
		out.WriteString(s[:at[0]])
		out.WriteString(text)
		s = s[at[1]:]
	}
}

var percentField = regexp.MustCompile(`(?s)%(\([^()]*\))?([-+ 0]*)(\d*)(\.\d*)?(.?)`)

func (m *Machine) percentFormat(format string, operand starlark.Value) (starlark.Value, error) {
	values, isTuple := operand.(starlark.Tuple)
	if !isTuple {
		values = starlark.Tuple{operand}
	}
	byName, isDict := operand.(*starlark.Dict)
	s, err := m.Substitute(format, percentField, func(match []string) (string, error) {
		name, c := match[1], conversion{match[2], match[3], match[4], match[5]}
		switch {
		case match[0] == "%%":
			return "%", nil
		case c.verb == "":
			return "", errors.New(`the format ends with "%"; write "%%" for a percent sign`)
		case name != "" && !isDict:
			return "", errors.New("a format with names needs a dict")
		case name != "":
			v, _, err := indexed{m: m, container: byName}.Get(starlark.String(name[1 : len(name)-1]))
			if err != nil {
				return "", err
			}
			return m.convert(v, c)
		case len(values) == 0:
			return "", errors.New("there are too few values for the format")
		}
		v := values[0]
		values = values[1:]
		return m.convert(v, c)
	})
	if err == nil && len(values) > 0 && !isDict {
		err = errors.New("there are too many values for the format")
	}
	return starlark.String(s), err
}

var (
	braceField = regexp.MustCompile(`\{\{|\}\}|\{(\w*)(?::([<>]?)(0?)([1-9]\d*)?(\.\d+)?([sdxf]?))?\}|\{[^{}]*\}?|\}`)
	plainField = regexp.MustCompile(`^\{\w*(?::[<>]?\d*(?:\.\d+)?[sdxf]?)?\}$`)
)

func (m *Machine) braceFormat(format string, call Call) (starlark.Value, error) {
	values, err := m.Dict(slices.Concat(call.Keywords...)...)
	for i, v := range call.Args {
		err = cmp.Or(err, m.store(values, starlark.String(strconv.Itoa(i)), v))
	}
	if err != nil {
		return nil, err
	}
	next := 0
	s, err := m.Substitute(format, braceField, func(match []string) (string, error) {
		name, align, c := match[1], match[2], conversion{match[3], match[4], match[5], match[6]}
		switch {
		case match[0] == "{{" || match[0] == "}}":
			return match[0][:1], nil
		case !plainField.MatchString(match[0]), strings.Contains(match[0], ":00"),
			align != "" && strings.Contains(match[0], align+"0"):
			return "", Unsupported(fmt.Sprintf("the format %.64q", match[0]), "use %")
		case name == "":
			name = strconv.Itoa(next)
			next++
		}
		v, _, err := indexed{m: m, container: values}.Get(starlark.String(name))
		if err != nil {
			return "", err
		}
		return m.convertInBraces(v, align, c)
	})
	return starlark.String(s), err
}

func (m *Machine) convertInBraces(v starlark.Value, align string, c conversion) (string, error) {
	if align == "" && c == (conversion{}) {
		return m.Text(v)
	}
	switch kind := v.Type(); {
	case kind == "string" && c.flags == "":
		c.verb, align = cmp.Or(c.verb, "s"), cmp.Or(align, "<")
	case (kind == "int" || kind == "bool") && c.verb != "s":
		c.verb = cmp.Or(c.verb, "d")
	case c.verb != "f":
		return "", Unsupported("this format for a "+kind, "use %")
	}
	if align == "<" {
		c.flags = "-"
	}
	return m.convert(v, c)
}
