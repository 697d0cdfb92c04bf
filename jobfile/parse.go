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
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

// parse returns the file's documents, or none if it has recorded an error.
func (f *file) parse(data []byte) []*yaml.Node {
	if len(data) > maxFileSize {
		f.errorf(0, "", "the file is larger than the limit of %d MiB", maxFileSize>>20)
		return nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(text) {
		f.errorf(firstInvalidLine(text), "", "the file is not UTF-8 text")
		return nil
	}
	// YAML is nearly a superset of JSON, but lacks escapes that JSON writers use: \/ and surrogate pairs.
	parse := parseYAML
	if f.isJSON = json.Valid(text); f.isJSON {
		parse = parseJSON
	}
	documents, err := parse(text)
	if err != nil {
		f.syntaxError(text, err)
		return nil
	}
	room := maxExpandedSize
	for _, document := range documents {
		if !f.checkTree(document, 0, &room) {
			return nil
		}
	}
	return documents
}

func firstInvalidLine(text []byte) int {
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) {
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

// syntaxError reports text that neither parser takes, in the words of the one it was meant for.
func (f *file) syntaxError(text []byte, err error) {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok && startsLikeJSON.Match(text) {
		f.errorf(1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), "", "not valid JSON: %v", syntax)
		return
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // 0 if there is none
	f.errorf(line, "", `not valid YAML: %.200s (indent with spaces, not tabs, and quote text that has ": " or starts with a symbol)`, parts[2])
}

// checkTree walks n with its aliases expanded, so that nothing after it need fear a bomb or a cycle.
func (f *file) checkTree(n *yaml.Node, depth int, room *int) bool {
	n = unalias(n)
	*room -= nodeSize + len(n.Value)
	switch {
	case *room < 0:
		f.errorf(0, "", "the file holds too much: with any aliases expanded, its values pass the limit of %d MiB", maxExpandedSize>>20)
		return false
	case depth > maxDepth:
		f.errorf(n.Line, "", "values or aliases are nested more than %d deep", maxDepth)
		return false
	case n.Style&yaml.TaggedStyle != 0 && !plainTag.MatchString(n.Tag):
		f.errorf(n.Line, "", "YAML reads %.64q as a tag; put the value in quotes", n.Tag)
		return false
	}
	for _, child := range n.Content {
		if !f.checkTree(child, depth+1, room) {
			return false
		}
	}
	return true
}

// countValues counts the nodes under n, which checkTree has passed, with aliases expanded.
func countValues(n *yaml.Node) int {
	count := 0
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

func isNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Tag == "!!null"
}

// parseYAML returns the documents that are not empty.
func parseYAML(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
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
func parseJSON(text []byte) ([]*yaml.Node, error) {
	p := jsonParser{text: text, tokens: json.NewDecoder(bytes.NewReader(text)), line: 1}
	p.tokens.UseNumber()
	root, err := p.value()
	return []*yaml.Node{root}, err
}

type jsonParser struct {
	text   []byte
	tokens *json.Decoder
	offset int64
	line   int // of offset
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.tokens.Token()
	if err != nil {
		return nil, err
	}
	end := p.tokens.InputOffset()
	p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
	p.offset = end

	n := &yaml.Node{Line: p.line}
	switch token {
	case json.Delim('{'):
		n.Kind = yaml.MappingNode
		return n, p.content(n)
	case json.Delim('['):
		n.Kind = yaml.SequenceNode
		return n, p.content(n)
	case nil:
		n.Kind, n.Tag, n.Value = yaml.ScalarNode, "!!null", "null"
	default:
		n.Kind, n.Value = yaml.ScalarNode, fmt.Sprint(token)
	}
	return n, nil
}

// content reads the rest of an array or object, whose keys and values alternate as they do in a YAML node.
func (p *jsonParser) content(n *yaml.Node) error {
	for p.tokens.More() {
		child, err := p.value()
		if err != nil {
			return err
		}
		n.Content = append(n.Content, child)
	}
	_, err := p.tokens.Token()
	return err
}
