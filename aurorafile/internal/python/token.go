package python

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

type kind int

const (
	word     kind = iota // a name or a keyword
	number               // in Starlark's spelling
	quoted               // the value of a string literal
	operator             // or other punctuation
	group                // an opening bracket, with all up to its closing one
)

type token struct {
	kind   kind
	text   string
	line   int
	inside []token
}

func (t token) is(text string) bool { return t.kind != quoted && t.text == text }

// logicalLine is a line with those that continue it.
type logicalLine struct {
	indent int
	tokens []token
}

var (
	stringStart = regexp.MustCompile(`^(?i:[ub]?r?)("""|'''|"|')`)
	wordPattern = regexp.MustCompile(`^[A-Za-z_]\w*`)
	numberStart = regexp.MustCompile(`^(?:0[xX]\w*|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*)`)
	punctuation = regexp.MustCompile(`^(?:<>|(?:\*\*|//|<<|>>|[-+*/%&|^<>=!])=?|[~.,:;@])`)
	utf8Coding  = regexp.MustCompile(`^(?:.*\n)?[ \t\f]*#.*coding[:=][ \t]*(?i:utf[-_]?8)`)
)

type scanner struct {
	rest string
	line int
	// isUTF8 says that the file declares its encoding. Python 2 reads a u'' literal as Latin-1 if it does not.
	isUTF8 bool
}

func scan(file, source string) ([]logicalLine, error) {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	s := scanner{rest: source, line: 1, isUTF8: utf8Coding.MatchString(strings.TrimLeft(source, "\n"))}
	var lines []logicalLine
	for s.rest != "" {
		indent := s.indent()
		tokens, err := s.tokens(token{}, 0)
		if err != nil {
			return nil, At(Position{file, s.line}, err)
		}
		if len(tokens) > 0 {
			lines = append(lines, logicalLine{indent, tokens})
		}
	}
	return lines, nil
}

func (s *scanner) take(n int) string {
	taken := s.rest[:n]
	s.rest, s.line = s.rest[n:], s.line+strings.Count(taken, "\n")
	return taken
}

func (s *scanner) indent() int {
	const tab = 8
	column := 0
	for _, c := range s.take(len(s.rest) - len(strings.TrimLeft(s.rest, " \t\f"))) {
		switch c {
		case '\t':
			column += tab - column%tab
		case '\f':
			column = 0
		default:
			column++
		}
	}
	return column
}

// tokens reads up to the bracket that closes opener or, at depth 0, to the end of the line.
func (s *scanner) tokens(opener token, depth int) ([]token, error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("brackets are nested deeper than the limit of %d", maxNesting)
	}
	var tokens []token
	for s.skipBlanks(depth > 0); s.rest != ""; s.skipBlanks(depth > 0) {
		if s.rest[0] == '\n' || depth > 0 && s.rest[:1] == closerOf(opener) {
			s.take(1)
			return tokens, nil
		}
		t, err := s.token(depth)
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, t)
	}
	if depth > 0 {
		s.line = opener.line
		return nil, fmt.Errorf("%q is never closed", opener.text)
	}
	return tokens, nil
}

func closerOf(opener token) string {
	i := strings.Index("([{", opener.text)
	return ")]}"[i : i+1]
}

func (s *scanner) skipBlanks(inBrackets bool) {
	for s.rest != "" {
		switch c := s.rest[0]; {
		case c == ' ' || c == '\t' || c == '\f' || c == '\n' && inBrackets:
			s.take(1)
		case strings.HasPrefix(s.rest, "\\\n"):
			s.take(2)
		case c == '#':
			comment, _, _ := strings.Cut(s.rest, "\n")
			s.take(len(comment))
		default:
			return
		}
	}
}

func (s *scanner) token(depth int) (t token, err error) {
	t.line = s.line
	switch c := s.rest[0]; {
	case strings.IndexByte("([{", c) >= 0:
		t.kind, t.text = group, s.take(1)
		t.inside, err = s.tokens(t, depth+1)
	case stringStart.MatchString(s.rest):
		t.kind = quoted
		t.text, err = s.adjacentStrings(depth > 0)
	case s.takeMatch(wordPattern, &t.text):
		if strings.HasPrefix(t.text, markPrefix) {
			err = Unsupported("a name that starts with "+markPrefix, "rename it")
		}
	case s.takeMatch(numberStart, &t.text):
		t.kind = number
		t.text, err = respellNumber(t.text)
	case s.takeMatch(punctuation, &t.text):
		t.kind = operator
	case c == '`':
		err = Unsupported("an expression in backquotes", "use str()")
	default:
		err = fmt.Errorf("unexpected %+.1q", s.rest)
	}
	return t, err
}

func (s *scanner) takeMatch(pattern *regexp.Regexp, match *string) bool {
	*match = s.take(len(pattern.FindString(s.rest)))
	return *match != ""
}

// adjacentStrings reads string literals that stand side by side as one.
func (s *scanner) adjacentStrings(inBrackets bool) (string, error) {
	var joined strings.Builder
	for {
		start := stringStart.FindStringSubmatch(s.rest)
		if start == nil {
			return joined.String(), nil
		}
		quote, rest := start[1], s.rest[len(start[0]):]
		end := 0
		for ; !strings.HasPrefix(rest[min(end, len(rest)):], quote); end++ {
			if end >= len(rest) || rest[end] == '\n' && len(quote) == 1 {
				return "", errors.New("the string is never closed")
			} else if rest[end] == '\\' {
				end++
			}
		}
		value, err := stringValue(strings.ToLower(strings.TrimSuffix(start[0], quote)), rest[:end], s.isUTF8)
		if err != nil {
			return "", err
		}
		joined.WriteString(value)
		s.take(len(start[0]) + end + len(quote))
		s.skipBlanks(inBrackets)
	}
}
