package jobfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	maxFileSize = 8 << 20
	// maxExpandedSize bounds a file with its aliases written out, where a value counts as its text plus nodeSize.
	maxExpandedSize = 32 << 20
	nodeSize        = 16
	maxDepth        = 100
	// maxJobValues bounds the work of finding every fault in one job.
	maxJobValues = 250_000
)

// read is parse for a reader, whose error it returns.
func (f *file) read(r io.Reader) ([]*yaml.Node, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	return f.parse(data), nil
}

// parse returns the file's documents, or none if it has recorded an error.
func (f *file) parse(data []byte) []*yaml.Node {
	if len(data) > maxFileSize {
		f.errorf(0, "", "the file is larger than the limit of %d MiB", maxFileSize>>20)
		return nil
	}
	data, err := io.ReadAll(text.NewReader(bytes.NewReader(data)))
	if err != nil || !utf8.Valid(data) {
		f.errorf(firstInvalidLine(data), "", "the file is not UTF-8 text")
		return nil
	}
	if estimateNodes(data) > maxExpandedSize/nodeSize {
		f.errorf(0, "",
			"the file holds too much: more than the limit of %d keys, values and comments", maxExpandedSize/nodeSize)
		return nil
	}
	// YAML is nearly a superset of JSON, but lacks escapes that JSON writers use: \/ and surrogate pairs.
	parse := parseYAML
	f.isJSON = json.Valid(data)
	if f.isJSON {
		parse = parseJSON
	}
	documents, err := parse(data)
	if err != nil {
		f.syntaxError(data, err)
		return nil
	}
	for _, document := range documents {
		if !f.checkTree(document, 0) {
			return nil
		}
	}
	return documents
}

func firstInvalidLine(data []byte) int {
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) {
			return number
		}
	}
	return 0
}

var (
	startsLikeJSON = regexp.MustCompile(`^[\s\[]*\{\s*"`)
	// yamlError takes apart the text of the YAML parser's errors, which have no type.
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
)

// syntaxError reports text that neither parser takes, with the error of the one it was meant for.
func (f *file) syntaxError(data []byte, err error) {
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage)))
	if ok && startsLikeJSON.Match(data) {
		f.errorf(1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")), "", "not valid JSON: %v", syntax)
		return
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // 0 if there is none
	hint := `indent with spaces, not tabs, and quote text that has ": " or starts with a symbol`
	if bytes.Contains(data, []byte(variablePrefix)) {
		hint += ", and a variable inside [ ] or { }"
	}
	f.errorf(line, "", "not valid YAML: %.200s (%s)", parts[2], hint)
}

// grow counts size against the limit on the expanded file, and reports whether the file is still within it.
func (f *file) grow(size int) bool {
	if f.expandedSize > maxExpandedSize {
		return false
	}
	f.expandedSize += size
	if f.expandedSize > maxExpandedSize {
		f.errorf(0, "", "the file holds too much: with any aliases, defaults and variables expanded, "+
			"its values pass the limit of %d MiB", maxExpandedSize>>20)
	}
	return f.expandedSize <= maxExpandedSize
}

// checkTree walks n with its aliases expanded, and refuses a cycle or an expansion past the limit.
func (f *file) checkTree(n *yaml.Node, depth int) bool {
	n = unalias(n)
	switch {
	case !f.grow(nodeSize + len(n.Value)):
		return false
	case depth > maxDepth:
		f.errorf(n.Line, "", "values or aliases are nested more than %d deep", maxDepth)
		return false
	case n.Style&yaml.TaggedStyle != 0 && !plainTag.MatchString(n.Tag):
		f.errorf(n.Line, "", "YAML reads %.64q as a tag; put the value in quotes", n.Tag)
		return false
	}
	for _, child := range n.Content {
		if !f.checkTree(child, depth+1) {
			return false
		}
	}
	return true
}

// countValues counts the nodes under n, which checkTree has passed, with aliases expanded.
func countValues(n *yaml.Node) (count int) {
	for _, child := range unalias(n).Content {
		count += 1 + countValues(child)
	}
	return count
}

// plainTag matches the tags that leave the meaning of a value's text as it is.
var plainTag = regexp.MustCompile(`^!!(str|int|float|bool|null|seq|map|merge)$`)

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// parseYAML returns the documents that are not empty.
func parseYAML(data []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; !isNull(root) {
			documents = append(documents, root)
		}
	}
}

// parseJSON turns valid JSON into the tree that parseYAML would give.
func parseJSON(data []byte) ([]*yaml.Node, error) {
	tokens := json.NewDecoder(bytes.NewReader(data))
	tokens.UseNumber()
	document := &yaml.Node{}
	open := []*yaml.Node{document} // the arrays and objects around the next token
	for line, offset := 1, int64(0); ; offset = tokens.InputOffset() {
		token, err := tokens.Token()
		if errors.Is(err, io.EOF) {
			return document.Content, nil
		} else if err != nil {
			return nil, err
		}
		line += bytes.Count(data[offset:tokens.InputOffset()], []byte("\n"))
		parent, n := open[len(open)-1], &yaml.Node{Kind: yaml.ScalarNode, Line: line}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			n.Kind, open = yaml.MappingNode, append(open, n)
		case json.Delim('['):
			n.Kind, open = yaml.SequenceNode, append(open, n)
		case nil:
			n.Tag, n.Value = "!!null", "null"
		default:
			n.Value = fmt.Sprint(token)
		}
		parent.Content = append(parent.Content, n) // in an object, keys and values alternate
	}
}
