// Package python runs the part of Python 2 that .aurora files use, on the Starlark interpreter.
//
// Starlark looks like Python but differs in many small ways, and sets no limit on memory. So a file goes through three
// steps. Its tokens are rewritten into text that Starlark can parse (token.go, rewrite.go). In the parsed tree, every
// operator, index, attribute and loop becomes a call of a function of this package (tree.go, hooks.go). Those functions
// give Python 2's result or an error, and count the data that they handle (limits.go).
package python

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.starlark.net/resolve"
	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Library is the file name for our own Python code. An error in it is reported at the user's line that called it.
const Library = "<library>"

// Position is a line of a user's file. It is zero for what comes from the [Library].
type Position struct {
	File string
	Line int
}

// Error is a problem at a known line.
type Error struct {
	Position
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// At gives err a position, unless it has one already or at is zero.
func At(at Position, err error) error {
	if _, placed := errors.AsType[*Error](err); placed || err == nil || at.File == "" {
		return err
	}
	return &Error{at, err}
}

// Unsupported returns the error for valid Python that this package lacks. The advice, if any, says what to write
// instead.
func Unsupported(construct, advice string) error {
	if advice != "" {
		advice += ", or "
	}
	return fmt.Errorf(
		`%s is not supported; %sconvert the job with "aurora job inspect --write-json"`, construct, advice)
}

// Object is a value of another package that takes part in Python's operations.
type Object interface {
	starlark.Value
	// Text is str(x).
	Text() (string, error)
	// Equal is x == y.
	Equal(y starlark.Value) (bool, error)
	// Items is list(x).
	Items() ([]starlark.Value, error)
}

// Class is a type of another package.
type Class interface {
	starlark.Value
	// Has is isinstance(v, class).
	Has(v starlark.Value) bool
	// Subclass runs a class statement, whose body has assigned these pairs of a name and a value.
	Subclass(name string, attributes []starlark.Tuple) (starlark.Value, error)
}

// Machine is one evaluation of some files, which share its limits.
type Machine struct {
	ctx      context.Context
	thread   *starlark.Thread
	readFile func(path string) ([]byte, error)
	modules  *namespace

	spent   int
	stopped error

	tables map[*starlark.Dict]*table
	// spreadUnordered is set from when ** has spread a dict of unknown order, until the function that gets it starts.
	spreadUnordered bool

	// keywordLines holds the line of each keyword argument of the calls that have been compiled.
	keywordLines map[callSite]map[string]int
	// unimported holds the reasons why names that a file imported are not defined.
	unimported map[string]error
}

type callSite struct {
	file      string
	line, col int32
}

func siteOf(p syntax.Position) callSite { return callSite{p.Filename(), p.Line, p.Col} }

// New returns a machine whose open() calls readFile.
func New(ctx context.Context, readFile func(path string) ([]byte, error)) *Machine {
	m := &Machine{
		ctx: ctx, readFile: readFile, unimported: map[string]error{}, tables: map[*starlark.Dict]*table{},
		keywordLines: map[callSite]map[string]int{},
	}
	m.addStandardModules()
	m.thread = &starlark.Thread{OnMaxSteps: m.checkLimits}
	m.thread.SetMaxExecutionSteps(stepsPerCheck)
	return m
}

// Globals returns a new set of global names, with the built-in ones and those given.
func (m *Machine) Globals(names starlark.StringDict) starlark.StringDict {
	globals := starlark.StringDict{"None": starlark.None, "True": starlark.True, "False": starlark.False}
	for name, f := range m.builtins() {
		globals[name] = Function(name, f)
	}
	for name, f := range m.hooks() {
		globals[name] = Function(name, f)
	}
	maps.Copy(globals, names)
	globals[hookGlobals] = globalNames{globals, m, "globals"}
	return globals
}

// Run runs a file in globals. It may be called while another file is running.
func (m *Machine) Run(name, source string, globals starlark.StringDict) error {
	if err := m.Spend(len(source) * sourceCost); err != nil {
		return err
	}
	program, err := m.compile(name, source)
	if err != nil {
		return syntaxError(err)
	}
	_, err = program.Init(m.thread, globals)
	failure, ok := errors.AsType[*starlark.EvalError](err)
	if !ok { // Starlark notices a stop only at a call or at the end of a loop's round
		return cmp.Or(err, m.stopped)
	}
	for _, frame := range slices.Backward(failure.CallStack) {
		if isUsers(frame.Pos) {
			return At(positionOf(frame.Pos), m.explain(failure, globals))
		}
	}
	return m.explain(failure, globals)
}

func (m *Machine) compile(name, source string) (*starlark.Program, error) {
	text, err := rewrite(name, source)
	if err != nil {
		return nil, err
	}
	options := syntax.FileOptions{While: true, TopLevelControl: true, GlobalReassign: true, Recursion: true}
	file, err := options.Parse(name, text, 0)
	if err != nil {
		return nil, err
	}
	t := tree{keywordLines: m.keywordLines}
	file.Stmts = t.block(file.Stmts)
	if t.err != nil {
		return nil, t.err
	}
	// Starlark looks a predeclared name up each time that it is used, as Python does with a global one.
	return starlark.FileProgram(file, func(string) bool { return true })
}

func syntaxError(err error) error {
	const format = `cannot read this line (%s); if it is valid Python 2, convert the job with "aurora job inspect --write-json"`
	if e, ok := errors.AsType[syntax.Error](err); ok {
		if strings.Contains(e.Msg, "does not associate") {
			return At(positionOf(e.Pos), Unsupported("a chained comparison", `join the comparisons with "and"`))
		}
		return At(positionOf(e.Pos), fmt.Errorf(format, e.Msg))
	}
	if list, ok := errors.AsType[resolve.ErrorList](err); ok {
		return At(positionOf(list[0].Pos), fmt.Errorf(format, list[0].Msg))
	}
	return err
}

// undefinedName takes apart Starlark's error for a predeclared name with no value, which has no type.
var undefinedName = regexp.MustCompile(`^internal error: predeclared variable (\w+) is uninitialized$`)

func (m *Machine) explain(failure *starlark.EvalError, globals starlark.StringDict) error {
	if _, placed := errors.AsType[*Error](failure); !placed && m.stopped != nil {
		return m.stopped
	}
	if match := undefinedName.FindStringSubmatch(failure.Msg); match != nil {
		return m.undefined(match[1], globals)
	}
	return failure
}

func (m *Machine) undefined(name string, globals starlark.StringDict) error {
	if why := m.unimported[name]; why != nil {
		return why
	}
	if slices.Contains(strings.Fields(lackingBuiltins), name) {
		return Unsupported(name+"()", "")
	}
	advice := "if your site's client defines it, define it in a prelude file"
	if m.modules.members.Has(name) {
		advice = "import it"
	} else if meant, misspelt := text.Nearest(globals.Keys(), name); misspelt {
		advice += fmt.Sprintf("; or did you mean %.64q?", meant)
	}
	return fmt.Errorf("name %.64q is not defined; %s", name, advice)
}

// Where returns the user's line that is running. If that line makes a call with this keyword, it returns the keyword's
// line.
func (m *Machine) Where(keyword string) Position {
	for depth := range m.thread.CallStackDepth() {
		if p := m.thread.CallFrame(depth).Pos; isUsers(p) {
			at := positionOf(p)
			if line, ok := m.keywordLines[siteOf(p)][keyword]; ok {
				at.Line = line
			}
			return at
		}
	}
	return Position{}
}

// Starlark gives the frames of Go functions line 0.
func isUsers(p syntax.Position) bool { return p.Line > 0 && p.Filename() != Library }

func positionOf(p syntax.Position) Position { return Position{p.Filename(), int(p.Line)} }

// Call is the arguments of one call of a [Function].
type Call struct {
	Name     string
	Args     starlark.Tuple
	Keywords []starlark.Tuple
}

// Unpack reads the arguments as [starlark.UnpackArgs] does.
func (c Call) Unpack(pairs ...any) error {
	return starlark.UnpackArgs(c.Name, c.Args, c.Keywords, pairs...)
}

type function = func(Call) (starlark.Value, error)

// Function returns f as a value that a file can call.
func Function(name string, f func(Call) (starlark.Value, error)) starlark.Value {
	return starlark.NewBuiltin(name, func(_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, keywords []starlark.Tuple) (starlark.Value, error) {
		return f(Call{name, args, keywords})
	})
}

// Opaque is embedded to make a [starlark.Value] that is true, and is no key of a dict. It holds the name of the type.
type Opaque string

func (o Opaque) String() string { return string(o) }

// Type implements [starlark.Value].
func (o Opaque) Type() string { return string(o) }

// Freeze implements [starlark.Value].
func (Opaque) Freeze() {}

// Truth implements [starlark.Value].
func (Opaque) Truth() starlark.Bool { return true }

// Hash implements [starlark.Value].
func (o Opaque) Hash() (uint32, error) { return 0, fmt.Errorf("%s cannot be the key of a dict", o) }
