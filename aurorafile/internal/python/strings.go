package python

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"go.starlark.net/starlark"
)

// whitespace is what a str takes for it. A unicode takes more, which is one reason for countable.
const whitespace = " \t\n\r\v\f"

func (m *Machine) attribute(v starlark.Value, name string) (starlark.Value, error) {
	var method function
	switch v := v.(type) {
	case starlark.String:
		method = m.stringMethod(string(v), name)
	case *starlark.List:
		method = m.listMethod(v, name)
	case *starlark.Dict:
		method = m.dictMethod(v, name)
	case starlark.HasAttrs:
		if attribute, err := v.Attr(name); attribute != nil || err != nil {
			return attribute, err
		}
	}
	if method == nil {
		return nil, Unsupported(v.Type()+"."+name, "check its spelling")
	}
	return Function(name, method), nil
}

func (m *Machine) stringMethod(s, name string) function {
	shared := m.starlarkMethod(starlark.String(s), len(s))
	switch name {
	case "format":
		return func(c Call) (starlark.Value, error) { return m.braceFormat(s, c) }
	case "join":
		return unary(func(parts starlark.Value) (starlark.Value, error) { return m.join(s, parts) })
	case "startswith", "endswith", "partition", "rpartition":
		return unary(func(part starlark.Value) (starlark.Value, error) {
			choices, _ := part.(starlark.Tuple)
			if err := m.spendEach(len(choices), ItemCost+len(s)); err != nil {
				return nil, err
			}
			return shared(Call{Name: name, Args: starlark.Tuple{part}})
		})
	case "lower", "upper", "title", "capitalize", "isdigit", "isalpha", "isalnum", "find", "rfind", "index", "count":
		return func(c Call) (starlark.Value, error) {
			if len(c.Args) > 1 {
				return nil, Unsupported(name+"() with a range", "use a slice")
			} else if err := m.countable(name+"()", s); err != nil {
				return nil, err
			}
			return shared(c)
		}
	case "strip", "lstrip", "rstrip":
		return func(c Call) (starlark.Value, error) { return m.strip(s, c) }
	case "split", "rsplit", "splitlines":
		return func(c Call) (starlark.Value, error) { return m.split(s, c) }
	case "replace":
		return func(c Call) (starlark.Value, error) { return m.replace(s, c) }
	case "zfill", "ljust", "rjust":
		return func(c Call) (starlark.Value, error) { return m.justify(s, c) }
	}
	return nil
}

func (m *Machine) join(separator string, parts starlark.Value) (starlark.Value, error) {
	items, err := m.Items(parts)
	texts := make([]string, len(items))
	for i, item := range items {
		s, ok := item.(starlark.String)
		if !ok {
			return nil, fmt.Errorf("join: item %d is %s, not a string", i, item.Type())
		}
		texts[i], err = string(s), m.Spend(len(s)+len(separator))
	}
	if err != nil {
		return nil, err
	}
	return starlark.String(strings.Join(texts, separator)), nil
}

// unicodeSpace matches what is white space, or the end of a line, in a unicode alone.
var unicodeSpace = regexp.MustCompile(`[\x1c-\x1f\x{85}\x{a0}\x{1680}\x{180e}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}]`)

func (m *Machine) plainSpace(operation, s string) error {
	if err := m.Spend(8 * len(s)); err != nil {
		return err
	} else if unicodeSpace.MatchString(s) {
		return Unsupported(operation+"() on text with unusual white space", "")
	}
	return nil
}

func (m *Machine) strip(s string, c Call) (starlark.Value, error) {
	characters := whitespace
	if err := c.Unpack("chars??", &characters); err != nil {
		return nil, err
	}
	err := cmp.Or(m.plainSpace(c.Name, s), m.countable(c.Name+"()", characters))
	if c.Name != "rstrip" && err == nil {
		s = strings.TrimLeft(s, characters)
	}
	if c.Name != "lstrip" && err == nil {
		s = strings.TrimRight(s, characters)
	}
	return starlark.String(s), err
}

func (m *Machine) split(s string, c Call) (starlark.Value, error) {
	var separator starlark.Value = starlark.None
	limit := -1
	if err := cmp.Or(c.Unpack("sep?", &separator, "maxsplit?", &limit), m.plainSpace(c.Name, s)); err != nil {
		return nil, err
	}
	most := len(s) // parts, each of which costs more than its text
	switch sep, _ := separator.(starlark.String); {
	case c.Name == "splitlines" && (len(c.Args) > 0 || strings.ContainsAny(s, "\v\f")):
		return nil, Unsupported("splitlines() with an argument, or on text with a form feed", "")
	case c.Name == "splitlines":
		s = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(s)
		most = strings.Count(s, "\n")
	case c.Name == "rsplit" && (len(sep) != 1 || limit < 0):
		return nil, Unsupported("rsplit() without one character and a count", "use split()")
	case sep != "":
		most = strings.Count(s, string(sep))
	}
	return m.starlarkMethod(starlark.String(s), most*2*ItemCost)(c)
}

func (m *Machine) replace(s string, c Call) (starlark.Value, error) {
	var old, replacement string
	limit := -1
	err := c.Unpack("old", &old, "new", &replacement, "count?", &limit)
	if old == "" && err == nil {
		err = Unsupported("replacing the empty string", "use join()")
	}
	if err = cmp.Or(err, m.Spend(len(s)), m.spendEach(strings.Count(s, old), len(replacement))); err != nil {
		return nil, err
	}
	return starlark.String(strings.Replace(s, old, replacement, limit)), nil
}

func (m *Machine) justify(s string, c Call) (starlark.Value, error) {
	width, fill := 0, " "
	err := c.Unpack("width", &width, "fillchar?", &fill)
	if err == nil && (len(fill) != 1 || c.Name == "zfill" && len(c.Args) > 1) {
		err = fmt.Errorf("%s: the fill must be one character", c.Name)
	}
	if err = cmp.Or(err, m.countable(c.Name+"()", s+fill), m.spendEach(width, 2)); err != nil {
		return nil, err
	}
	n := max(width, len(s)) - len(s)
	switch c.Name {
	case "ljust":
		return starlark.String(s + strings.Repeat(fill, n)), nil
	case "rjust":
		return starlark.String(strings.Repeat(fill, n) + s), nil
	}
	sign := 0
	if strings.IndexAny(s, "+-") == 0 {
		sign = 1
	}
	return starlark.String(s[:sign] + strings.Repeat("0", n) + s[sign:]), nil
}
