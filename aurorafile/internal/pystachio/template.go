package pystachio

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

// maxRounds is how often a string is searched again for references that its values brought.
const maxRounds = 100

// textCost is what each byte of a string counts for when it is filled in, since its JSON may be several times as long.
const textCost = 4

// reference matches {{path}}, and {{&path}}, which stands for the text {{path}}.
var reference = regexp.MustCompile(`\{\{(&?)([^{}]+)\}\}`)

// Fill returns the object with its templates filled in as far as they can be, and its scalars converted.
func (o *Object) Fill() (*Object, error) { return o.fill(nil, 0) }

// Field returns a field of a struct, filled in, or nil if it is not set.
func (o *Object) Field(name string) (*Object, error) {
	m := o.find("."+name, 0)
	if m.Object == nil {
		return nil, nil
	}
	filled, err := m.fill(m.outer, 0)
	return filled, inField(name, err)
}

func (o *Object) fill(outer *scope, depth int) (*Object, error) {
	m, s := o.class.m, &scope{o, outer}
	err := cmp.Or(m.Descend(depth), m.Spend(objectCost+len(o.items)*python.ItemCost))
	filled := &Object{class: o.class, at: o.at, items: make([]*Object, len(o.items))}
	if o.class.kind.isScalar() && err == nil {
		err = filled.fillScalar(o.value, s, depth)
	}
	if o.class.kind == kindChoice && err == nil {
		for _, alternative := range o.items {
			if filled, err = alternative.fill(s, depth+1); err == nil {
				break
			}
		}
		return filled, err
	}
	for i := 0; i < len(o.items) && err == nil; i++ {
		if o.items[i] != nil {
			filled.items[i], err = o.items[i].fill(s, depth+1)
			err = inField(o.step(i), err)
		}
	}
	if err != nil {
		return nil, python.At(o.at, err)
	}
	return filled, nil
}

// fillScalar sets the value of a new object. Text that still has references is left unconverted.
func (o *Object) fillScalar(v starlark.Value, s *scope, depth int) (err error) {
	if template, ok := starlark.AsString(v); ok {
		text, open, err := expand(template, s, depth)
		if err != nil {
			return err
		}
		if !open && strings.Contains(text, "{{&") {
			o.bindings = []finder{s} // what is unescaped here is filled in the next time, in this scope
		}
		text = unescape(text)
		v = starlark.String(text)
		if open {
			o.value = v
			return nil
		}
	}
	o.value, err = o.class.coerce(v)
	return err
}

func unescape(text string) string {
	if !strings.Contains(text, "{{&") {
		return text
	}
	return reference.ReplaceAllString(text, "{{$2}}")
}

// expand replaces references until none matches, and reports whether any is left open.
func expand(text string, s *scope, depth int) (expanded string, open bool, err error) {
	m := s.object.class.m
	if !strings.Contains(text, "{{") {
		return text, false, m.Spend(len(text) * textCost)
	}
	for range maxRounds {
		replaced := false
		open = false
		text, err = m.Substitute(text, reference, func(parts []string) (string, error) {
			if parts[1] != "" {
				return parts[0], nil
			}
			path, ok := parsePath(parts[2])
			if !ok {
				return "", fmt.Errorf("%.64q is not a valid reference: it may hold only a name, with .name or [index] after it, and no spaces", parts[0])
			}
			found := s.find(path, depth)
			if found.Object == nil {
				open = true
				return parts[0], nil
			}
			replaced = true
			return found.text(found.outer, depth+1)
		})
		if err != nil || !replaced {
			return text, open, err
		}
	}
	return "", false, fmt.Errorf(
		"the template still changes after %d rounds of filling in; does a name refer to itself?", maxRounds)
}

// text is what a reference to the object becomes.
func (o *Object) text(outer *scope, depth int) (string, error) {
	filled, err := o.fill(outer, depth)
	if err != nil {
		return "", err
	}
	if filled.class.kind.isScalar() {
		return o.class.m.Text(filled.value)
	}
	if filled.class.kind != kindList { // whose text would be in the order of Python's hash table
		return "", python.Unsupported("turning a whole "+filled.class.name+" into text", "refer to one of its fields")
	}
	texts := make([]string, len(filled.items))
	for i, item := range filled.items {
		if texts[i], err = item.text(nil, depth+1); err != nil {
			return "", err
		}
	}
	return filled.class.name + "(" + strings.Join(texts, ", ") + ")", nil
}

// coerce converts a scalar. Its errors do not repeat the value, which may be a secret.
func (c *class) coerce(v starlark.Value) (starlark.Value, error) {
	text, isText := starlark.AsString(v)
	switch v.(type) {
	case starlark.String, starlark.Int, starlark.Float, starlark.Bool:
	default:
		return nil, fmt.Errorf("must be text or a number, not %s", v.Type())
	}
	switch c.kind {
	case kindInteger:
		return c.m.Int(v)
	case kindFloat:
		return c.m.Float(v)
	case kindBoolean:
		switch lower := strings.ToLower(text); {
		case !isText:
			return v.Truth(), nil
		case lower == "1" || lower == "true":
			return starlark.True, nil
		case lower == "0" || lower == "false":
			return starlark.False, nil
		}
		return nil, errors.New("must be True or False")
	case kindEnum:
		if !isText || c.index(text) < 0 {
			return nil, fmt.Errorf("must be %s", c.description())
		}
	default:
	}
	text, err := c.m.Text(v)
	return starlark.String(text), err
}

// Check returns the first fault of an object that has been filled in: a required field that is not set, text that is
// not UTF-8, or a reference that is still open. For one in a string, the error is that of checkOpen.
func (o *Object) Check(checkOpen func(reference string) error) error {
	return python.At(o.at, o.check(checkOpen))
}

func (o *Object) check(checkOpen func(reference string) error) error {
	if text, ok := starlark.AsString(o.value); ok {
		if !utf8.ValidString(text) {
			return errors.New("is not UTF-8 text")
		}
		for _, open := range reference.FindAllString(text, -1) {
			if err := checkOpen(open); err != nil {
				return err
			} else if o.class.kind != kindString {
				return fmt.Errorf("%.64q has no value until the task starts, so only text can hold it", open)
			}
		}
	}
	keys := map[string]bool{}
	for i, item := range o.items {
		var err error
		if item != nil {
			err = item.Check(checkOpen)
		} else if o.class.fields[i].required {
			err = errors.New("is required")
		}
		if o.class.kind == kindMap && i%2 == 0 {
			key := item.jsonKey()
			if keys[key] {
				err = fmt.Errorf("two keys are filled in as %.64q", key)
			}
			keys[key] = true
		}
		if err != nil {
			return inField(o.step(i), err)
		}
	}
	return nil
}
