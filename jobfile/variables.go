package jobfile

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	variablePrefix = "${var."
	escapedPrefix  = "$" + variablePrefix
)

var (
	variableName = regexp.MustCompile(`^[\w.-]+$`)
	// variableUse matches an escape, a variable with its name, or the start of one that is malformed.
	variableUse = regexp.MustCompile(`\$\$\{var\.|\$\{var\.(?:([\w.-]+)\})?`)
	quotedText  = regexp.MustCompile(`"(?:[^"\\]|\\.)+"`)
)

// filledText is a text as the file has it, and with its variables filled in.
type filledText struct{ written, filled string }

// fill returns text with its variables filled in, or false if it has recorded why they cannot be.
// What a variable holds is not searched for more of them.
func (d *decoder) fill(text string, line int, path string) (filled string, ok bool) {
	switch {
	case !strings.Contains(text, variablePrefix):
		return text, true
	case !d.format.native:
		d.warnf(line, path, "is left as it is: %s has no variables", d.format.name)
		return text, true
	}
	ok = true
	filled = variableUse.ReplaceAllStringFunc(text, func(use string) string {
		name := strings.TrimSuffix(strings.TrimPrefix(use, variablePrefix), "}")
		switch value, set := d.options.Variables[name]; {
		case use == escapedPrefix:
			return variablePrefix
		case name == "":
			d.errorf(line, path, "a variable is ${var.NAME}, with a name of letters, digits, '_', '-' and '.'; write $${var. for the text itself")
		case !set:
			d.errorf(line, path,
				"variable %.64q is not set; give it a value, or write $${var. for the text itself", name)
		case d.grow(len(value)):
			if d.options.OnVariable != nil {
				d.options.OnVariable(name)
			}
			return value
		}
		ok = false
		return ""
	})
	d.filled = append(d.filled, filledText{text, filled})
	return filled, ok
}

// hideValues returns a message about the job with what it quotes from a variable, which may be a secret, put back as
// the file has it.
func (d *decoder) hideValues(message string) string {
	return quotedText.ReplaceAllStringFunc(message, func(quoted string) string {
		part, _ := strconv.Unquote(quoted) // if it fails, part is "", which every text contains
		for _, text := range d.filled {
			if strings.Contains(text.filled, part) && !strings.Contains(text.written, part) {
				return fmt.Sprintf("%.64q", text.written)
			}
		}
		return quoted
	})
}

// ReadVariables reads values for [Options.Variables] from a YAML or JSON mapping of names to single values. Each is
// kept as it is written: 1.10 stays "1.10". The name stands for the file in messages, which repeat no value.
// If the file's contents are at fault, the error is an [*Error].
func ReadVariables(r io.Reader, name string) (map[string]string, error) {
	f := &file{name: name}
	documents, err := f.read(r)
	if err != nil {
		return nil, fmt.Errorf("read variables from %s: %w", name, err)
	}
	for i, p := range f.errors {
		f.errors[i].Message = unquotedSecret.ReplaceAllString(p.Message, "${1}${2}(not shown)")
	}
	values := map[string]string{}
	for i, document := range documents {
		document = unalias(document)
		if i > 0 || document.Kind != yaml.MappingNode {
			f.errorf(document.Line, "", `expected one mapping of variables, with lines such as "version: 1.4"`)
			break
		}
		for _, e := range newDecoder(f, document, nil).entries(document, "") {
			switch value := unalias(e.value); {
			case !variableName.MatchString(e.key):
				f.errorf(e.line, "",
					`expected a line such as "version: 1.4", with a name of letters, digits, '_', '-' and '.'`)
			case isNull(value):
				f.errorf(e.line, join("", e.key), `has no value; write "" for an empty one`)
			case value.Kind != yaml.ScalarNode:
				f.errorf(e.line, join("", e.key), "must be a single value; put text that starts with { or [ in quotes")
			default:
				values[e.key] = value.Value
			}
		}
	}
	if len(f.errors) > 0 {
		return nil, &Error{Problems: byLine(f.errors)}
	}
	return values, nil
}

// unquotedSecret matches where parse repeats a value that starts with ! or *, which YAML takes for a tag or an alias.
var unquotedSecret = regexp.MustCompile(`(YAML reads )".*"|(unknown anchor )'[^']*'`)
