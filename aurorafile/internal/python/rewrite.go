package python

import (
	"errors"
	"slices"
	"strings"

	"go.starlark.net/syntax"
)

// Starlark cannot parse all of Python, so the rewritten text has these names, the marks, in place of what it lacks.
// tree.go gives the first group their meaning, and the second are functions in hooks.go.
const (
	markPrefix    = "_py_"
	markClass     = markPrefix + "class"     // class X(B):   def X(_py_class=B):
	markWith      = markPrefix + "with"      // with e as f:  for f in _py_with(e):
	markPower     = markPrefix + "power"     // a ** b        a._py_power(b)
	markGenerator = markPrefix + "generator" // f(a for ...)  f(_py_generator([a for ...]))
	markDecorator = markPrefix + "decorator" // @classmethod  _py_decorator("classmethod")
	markAll       = markPrefix + "all"       // from a import *  _py_all = _py_import("a")
	markName      = markPrefix + "name_"     // load          _py_name_load

	markIs     = markPrefix + "is"     // a is None    a == _py_is(None)
	markImport = markPrefix + "import" // import a     a = _py_import("a")
	markRaise  = markPrefix + "raise"  // raise e      _py_raise(e)
	markPrint  = markPrefix + "print"  // print a, b   _py_print(a, b)
)

// rewriter writes Starlark text with each token on the line that it came from.
type rewriter struct {
	file string
	out  strings.Builder
	line int
	err  error
	// blocks holds the keyword of the last block at each indentation.
	blocks map[int]string
}

func rewrite(file, source string) (string, error) {
	lines, err := scan(file, source)
	if err != nil {
		return "", err
	}
	r := rewriter{file: file, line: 1, blocks: map[int]string{}}
	for _, line := range lines {
		r.out.WriteString(strings.Repeat("\n", line.tokens[0].line-r.line) + strings.Repeat(" ", line.indent))
		r.line = line.tokens[0].line
		r.logicalLine(line)
	}
	return r.out.String() + "\n", r.err
}

func (r *rewriter) fail(at token, err error) {
	if r.err == nil {
		r.err = At(Position{r.file, at.line}, err)
	}
}

func (r *rewriter) write(texts ...string) {
	for _, text := range texts {
		r.out.WriteString(text + " ")
	}
}

func (t token) isAnyOf(words string) bool {
	return t.kind != quoted && slices.Contains(strings.Fields(words), t.text)
}

func indexOf(tokens []token, text string) int {
	return slices.IndexFunc(tokens, func(t token) bool { return t.is(text) })
}

func split(tokens []token, separator string) [][]token {
	var parts [][]token
	for i := indexOf(tokens, separator); i >= 0; i = indexOf(tokens, separator) {
		parts, tokens = append(parts, tokens[:i]), tokens[i+1:]
	}
	if len(tokens) > 0 {
		parts = append(parts, tokens)
	}
	return parts
}

func (r *rewriter) logicalLine(line logicalLine) {
	tokens := line.tokens
	if first := tokens[0]; first.isAnyOf("if elif else for while def class with") {
		if first.is("else") && r.blocks[line.indent] != "if" && r.blocks[line.indent] != "elif" {
			r.fail(first, Unsupported(`"else" after anything but "if"`, ""))
		}
		r.blocks[line.indent] = first.text
		colon := indexOf(tokens, ":")
		if colon < 0 {
			r.fail(first, errors.New(`the line must end with ":"`))
			return
		}
		r.header(tokens[:colon])
		r.write(":")
		tokens = tokens[colon+1:]
	}
	for _, statement := range split(tokens, ";") {
		if len(statement) > 0 {
			r.statement(statement)
		}
		r.write(";")
	}
}

func (r *rewriter) header(tokens []token) {
	switch first, as := tokens[0], indexOf(tokens, "as"); {
	case first.is("class"):
		r.class(tokens)
	case first.is("with") && as == len(tokens)-2:
		r.write("for")
		r.expression(tokens[as+1:], false)
		r.write("in")
		r.call(markWith, tokens[1:as])
	case first.is("with"):
		r.fail(first, Unsupported(`this form of "with"`, `write "with open(...) as name:"`))
	default:
		r.expression(tokens, false)
	}
}

// class writes the header of a class, with None for the base of one that has none, or only "object".
func (r *rewriter) class(tokens []token) {
	var base []token
	if len(tokens) == 3 && tokens[2].is("(") && len(tokens[2].inside) <= 1 {
		base = tokens[2].inside
	} else if len(tokens) != 2 {
		r.fail(tokens[0], errClass())
		return
	}
	if len(base) == 0 || base[0].is("object") {
		base = []token{{text: "None"}}
	}
	r.write("def")
	r.expression(tokens[1:2], false)
	r.write("(", markClass, "=")
	r.expression(base, false)
	r.write(")")
}

func (r *rewriter) call(name string, arguments []token) {
	r.write(name, "(")
	r.expression(arguments, false)
	r.write(")")
}

func (r *rewriter) statement(tokens []token) {
	switch first, rest := tokens[0], tokens[1:]; {
	case first.is("@") && len(rest) == 1 && rest[0].isAnyOf("staticmethod classmethod"):
		r.write(markDecorator, "(", syntax.Quote(rest[0].text, false), ")")
	case first.is("@"):
		r.fail(first, errDecorator())
	case first.is("import"):
		r.imports(first, "", rest)
	case first.is("from") && indexOf(rest, "import") > 0:
		i := indexOf(rest, "import")
		r.imports(first, dottedName(rest[:i]), rest[i+1:])
	case first.is("raise"):
		r.call(markRaise, rest)
	case first.is("assert") && len(rest) > 0:
		parts := split(rest, ",")
		r.write("(")
		r.expression(parts[0], false)
		r.write(")", "or")
		r.call(markRaise, slices.Concat(parts[1:]...))
	case first.is("print") && indexOf(rest, ">>") != 0:
		r.call(markPrint, rest)
	case len(split(tokens, "=")) > 2 && indexOf(tokens, "lambda") < 0:
		r.fail(first, Unsupported("a chained assignment", "assign each name on its own line"))
	default:
		r.expression(tokens, false)
	}
}

func dottedName(tokens []token) string {
	var name strings.Builder
	for _, t := range tokens {
		name.WriteString(t.text)
	}
	return name.String()
}

// imports writes an assignment for each name of "import a.b, c as d" or, given a module, of "from module import a, b as
// c".
func (r *rewriter) imports(at token, module string, names []token) {
	if len(names) == 1 && names[0].is("(") {
		names = names[0].inside
	}
	for _, name := range split(names, ",") {
		if len(name) == 0 {
			r.fail(at, errors.New("a name is missing"))
			return
		}
		target, path := name[:1], name[:1]
		if as := indexOf(name, "as"); as >= 0 {
			target, path = name[as+1:], name[:as]
		}
		from := strings.Trim(module+"."+dottedName(path), ".")
		if strings.HasPrefix(module, "pystachio.") { // its submodules define the names that it exports
			from = "pystachio." + dottedName(path)
		}
		switch {
		case module == "__future__":
			if !name[0].isAnyOf("absolute_import print_function with_statement") {
				r.fail(at, Unsupported("importing "+syntax.Quote(from, false), ""))
			}
		case name[0].is("*") && isSchema(module):
			r.write(markAll, "=", markImport, "(", syntax.Quote(module, false), ")", ";")
		case name[0].is("*"):
			r.fail(at, Unsupported("importing * from "+syntax.Quote(module, false), "use include()"))
		default:
			r.expression(target, false)
			r.write("=", markImport, "(", syntax.Quote(from, false), ")", ";")
		}
	}
	r.write("pass")
}

// isSchema reports whether a module is one of those from which every file gets its names.
func isSchema(module string) bool {
	return module == "pystachio" || strings.HasPrefix(module, "apache.")
}

const (
	keywords = "and or not in is if elif else for while lambda return def"
	// consumers are the functions that read all of their first argument at once, so that a list does for a generator.
	consumers = "join extend update list tuple dict sorted sum min max any all resources_max"
)

func (t token) endsOperand() bool { return t.kind != operator && !t.isAnyOf(keywords) }

// expression writes tokens. They are consumed if they are the arguments of one of the consumers.
func (r *rewriter) expression(tokens []token, consumed bool) {
	for i := 0; i < len(tokens) && r.err == nil; i++ {
		t, rest := tokens[i], tokens[i+1:]
		r.out.WriteString(strings.Repeat("\\\n", max(t.line-r.line, 0)))
		r.line = max(r.line, t.line)
		switch {
		case t.kind == quoted:
			r.write(syntax.Quote(t.text, false))
		case t.kind == group:
			isCall := i > 0 && t.is("(") && tokens[i-1].isAnyOf(consumers)
			isArgument := consumed && i == 0 && (len(rest) == 0 || rest[0].is(","))
			r.group(t, isCall || isArgument)
		case t.is("**") && i > 0 && tokens[i-1].endsOperand():
			n := operandLength(rest)
			if n > maxTreeDepth {
				r.fail(t, errTooDeep())
			}
			r.call("."+markPower, rest[:n])
			i += n
		case t.is("is"):
			i += r.identity(t, rest)
		case t.is("<>"):
			r.write("!=")
		case t.kind == word && t.isAnyOf("load async await nonlocal"): // keywords of Starlark alone
			r.write(markName + t.text)
		case t.kind == word && t.isAnyOf("try except finally del global exec yield print"):
			r.fail(t, Unsupported(`"`+t.text+`"`, ""))
		default:
			r.write(t.text)
		}
	}
}

func (r *rewriter) group(t token, consumed bool) {
	switch {
	case t.is("{") && len(t.inside) > 0 && indexOf(t.inside, ":") < 0:
		r.fail(t, Unsupported("a set", "use a list"))
	case !t.is("(") || indexOf(t.inside, "for") < 0:
		r.write(t.text)
		r.expression(t.inside, consumed && t.is("("))
		r.write(closerOf(t))
	case consumed:
		r.write("(", markGenerator, "(", "[")
		r.expression(t.inside, false)
		r.write("]", ")", ")")
	default:
		r.fail(t, Unsupported("a generator expression in this place", "put it in square brackets"))
	}
}

// operandLength returns how many tokens belong to the right operand of **.
func operandLength(tokens []token) int {
	wantValue := true
	for i, t := range tokens {
		switch {
		case wantValue && t.isAnyOf("- + ~"), !wantValue && t.kind == group:
		case wantValue && t.endsOperand(), !wantValue && t.isAnyOf(". **"):
			wantValue = !wantValue
		default:
			return i
		}
	}
	return len(tokens)
}

// identity writes "is" with its right operand, and returns how many tokens of rest that took. Only single values are
// allowed, since whether two equal numbers or strings are one object depends on the interpreter.
func (r *rewriter) identity(is token, rest []token) int {
	comparison, n := "==", 0
	if len(rest) > 0 && rest[0].is("not") {
		comparison, n = "!=", 1
	}
	if n == len(rest) || !rest[n].isAnyOf("None True False Empty") {
		r.fail(is, Unsupported(`"is" with anything but None, True, False or Empty`, "use =="))
		return 0
	}
	r.write(comparison)
	r.call(markIs, rest[n:n+1])
	return n + 1
}
