package python

import (
	"fmt"
	"strings"

	"go.starlark.net/syntax"
)

// tree changes a parsed file so that all it does goes through hooks.
type tree struct {
	keywordLines map[callSite]map[string]int
	// scope is nil at the top of the file.
	scope *scope
	depth int
	// slots counts the variables and expressions so far.
	slots int
	err   error
}

// scope is a function, a class, a generator or a dict comprehension. In Python 2 the variable of a list comprehension
// belongs to the scope around it, and in Starlark to the comprehension. That is the same unless the name has another
// use there.
type scope struct {
	outer *scope
	// loopNames holds the variables of its list comprehensions, and looping those of the ones being walked.
	loopNames []*syntax.Ident
	looping   map[string]bool
	otherUses map[string]bool
	locals    map[string]bool
	// members holds what the body of a class has defined so far.
	members map[string]bool
}

func (t *tree) fail(at syntax.Position, err error) {
	if t.err == nil {
		t.err = At(positionOf(at), err)
	}
}

func errTooDeep() error {
	return fmt.Errorf("the expression is longer than the limit of %d operations in a row", maxTreeDepth)
}

func (t *tree) inScope(walk func()) {
	s := &scope{
		outer: t.scope, looping: map[string]bool{}, otherUses: map[string]bool{},
		locals: map[string]bool{}, members: map[string]bool{},
	}
	t.scope = s
	walk()
	t.scope = s.outer
	for _, name := range s.loopNames {
		if s.otherUses[name.Name] {
			construct := fmt.Sprintf("using %s both in a list comprehension and around it", name.Name)
			t.fail(name.NamePos, Unsupported(construct, "rename one, since in Python 2 they are one variable"))
		}
	}
}

func hook(name string, at syntax.Position, args ...syntax.Expr) *syntax.CallExpr {
	return &syntax.CallExpr{Fn: &syntax.Ident{NamePos: at, Name: name}, Lparen: at, Args: args, Rparen: at}
}

func literal(text string, at syntax.Position) syntax.Expr {
	return &syntax.Literal{Token: syntax.STRING, TokenPos: at, Value: text}
}

func integer(n int, at syntax.Position) syntax.Expr {
	return &syntax.Literal{Token: syntax.INT, TokenPos: at, Value: int64(n)}
}

func pair(at syntax.Position, key, value syntax.Expr) syntax.Expr {
	return &syntax.TupleExpr{Lparen: at, List: []syntax.Expr{key, value}, Rparen: at}
}

// marked returns the argument of e, if e calls the mark with one.
func marked(e syntax.Expr, mark string) (syntax.Expr, bool) {
	if call, ok := e.(*syntax.CallExpr); ok && len(call.Args) == 1 {
		if name, ok := call.Fn.(*syntax.Ident); ok && name.Name == mark {
			return call.Args[0], true
		}
	}
	return nil, false
}

func unmark(name *syntax.Ident) string {
	name.Name = strings.TrimPrefix(name.Name, markName)
	return name.Name
}

func (t *tree) block(statements []syntax.Stmt) []syntax.Stmt {
	var out []syntax.Stmt
	for _, s := range statements {
		out = append(out, t.statement(s)...)
	}
	return out
}

func (t *tree) statement(statement syntax.Stmt) []syntax.Stmt {
	switch s := statement.(type) {
	case *syntax.AssignStmt:
		t.assignment(s)
	case *syntax.DefStmt:
		return t.def(s)
	case *syntax.ExprStmt:
		if decoratorOf(s) != nil {
			t.fail(syntax.Start(s), errDecorator())
		}
		s.X = t.expr(s.X)
	case *syntax.IfStmt:
		s.Cond, s.True, s.False = t.expr(s.Cond), t.block(s.True), t.block(s.False)
	case *syntax.WhileStmt:
		enter := t.counted(s.While, func() { s.Cond, s.Body = t.expr(s.Cond), t.block(s.Body) })
		s.Body = startWith(enter, s.Body)
	case *syntax.ReturnStmt:
		s.Result = t.expr(s.Result)
	case *syntax.ForStmt:
		if file, ok := marked(s.X, markWith); ok { // not left as a loop, which would catch break and continue
			return append([]syntax.Stmt{t.assign(s.For, s.Vars, t.expr(file))}, t.block(s.Body)...)
		}
		s.X = t.loopOver(s.For, s.X, s.Vars)
		enter := t.counted(s.For, func() { s.Vars, s.Body = t.target(s.Vars, t.variable), t.block(s.Body) })
		s.Body = startWith(enter, s.Body)
	}
	return []syntax.Stmt{statement}
}

func (t *tree) assign(at syntax.Position, target, value syntax.Expr) syntax.Stmt {
	return &syntax.AssignStmt{OpPos: at, Op: syntax.EQ, LHS: t.target(target, t.variable), RHS: value}
}

func (t *tree) assignment(s *syntax.AssignStmt) {
	s.RHS = t.expr(s.RHS)
	if s.Op != syntax.EQ {
		// Starlark evaluates the target once, and then leaves the sum to a right operand that is no built-in value.
		s.Op, s.RHS = syntax.PLUS_EQ, hook(hookUpdate, s.OpPos, literal(s.Op.String(), s.OpPos), s.RHS)
	} else if shape := shapeOf(s.LHS); shape != nil {
		s.RHS = hook(hookUnpack, s.OpPos, s.RHS, shape)
	}
	s.LHS = t.target(s.LHS, t.variable)
}

func (t *tree) loopOver(at syntax.Position, values, target syntax.Expr) syntax.Expr {
	if shape := shapeOf(target); shape != nil {
		return hook(hookLoop, at, t.expr(values), shape)
	}
	return hook(hookLoop, at, t.expr(values))
}

// shapeOf returns a tuple that is nested as a target such as "a, (b, c)" is, or nil if the target takes one value.
func shapeOf(target syntax.Expr) syntax.Expr {
	var parts []syntax.Expr
	switch e := target.(type) {
	case *syntax.ParenExpr:
		return shapeOf(e.X)
	case *syntax.TupleExpr:
		parts = e.List
	case *syntax.ListExpr:
		parts = e.List
	default:
		return nil
	}
	at := syntax.Start(target)
	shape := &syntax.TupleExpr{Lparen: at, Rparen: at}
	for _, part := range parts {
		inner := shapeOf(part)
		if inner == nil {
			inner = literal("", at)
		}
		shape.List = append(shape.List, inner)
	}
	return shape
}

// target walks what is assigned to, and passes each plain name in it to bind.
func (t *tree) target(target syntax.Expr, bind func(*syntax.Ident) syntax.Expr) syntax.Expr {
	var parts []syntax.Expr
	switch e := target.(type) {
	case *syntax.Ident:
		return bind(e)
	case *syntax.ParenExpr:
		return t.target(e.X, bind)
	case *syntax.TupleExpr:
		parts = e.List
	case *syntax.ListExpr:
		parts = e.List
	case *syntax.DotExpr:
		t.fail(e.Dot, Unsupported("assigning to an attribute", "make a changed copy, as in job(name=...)"))
	case *syntax.SliceExpr:
		t.fail(e.Lbrack, Unsupported("assigning to a slice", "make a new list"))
	default:
		return t.expr(target)
	}
	for i, part := range parts {
		parts[i] = t.target(part, bind)
	}
	return target
}

// variable returns the target for a name. Global ones are kept outside Starlark, so that included files share them.
func (t *tree) variable(name *syntax.Ident) syntax.Expr {
	unmark(name)
	if t.scope == nil {
		at := name.NamePos
		return &syntax.DotExpr{X: &syntax.Ident{NamePos: at, Name: hookGlobals}, Dot: at, NamePos: at, Name: name}
	}
	if name.Name == markAll {
		t.fail(name.NamePos, Unsupported("importing * in a function", "import at the top of the file"))
	}
	t.scope.locals[name.Name], t.scope.otherUses[name.Name] = true, true
	t.slots++
	return name
}

// use returns the variable that a name in an expression stands for.
func (t *tree) use(name *syntax.Ident) syntax.Expr {
	unmark(name)
	if s := t.scope; s != nil && s.members[name.Name] && !s.looping[name.Name] {
		return member(name)
	}
	for s := t.scope; s != nil && !s.looping[name.Name] && !s.locals[name.Name]; s = s.outer {
		s.otherUses[name.Name] = true
	}
	return name
}

func (t *tree) def(s *syntax.DefStmt) []syntax.Stmt {
	if base := baseOf(s); base != nil {
		return t.class(s, base)
	}
	name := s.Name
	return []syntax.Stmt{s, t.assign(s.Def, name, t.hiddenFunction(s))}
}

// hiddenFunction walks a def, and has Starlark bind it to a name that no file can spell, which it returns.
func (t *tree) hiddenFunction(s *syntax.DefStmt) syntax.Expr {
	enter := t.function(s.Def, s.Params, func() { s.Body = t.block(s.Body) })
	s.Body = startWith(enter, s.Body)
	s.Name = &syntax.Ident{NamePos: s.Name.NamePos, Name: unmark(s.Name) + "()"}
	return new(*s.Name)
}

// counted walks code that may run many times, and returns what it must evaluate each time, which is None. That counts
// the code's size against the limit, since Starlark makes frames, lists and closures without a hook.
func (t *tree) counted(at syntax.Position, walk func()) *syntax.CallExpr {
	before := t.slots
	walk()
	return hook(hookEnter, at, integer(t.slots-before, at))
}

func startWith(first syntax.Expr, body []syntax.Stmt) []syntax.Stmt {
	return append([]syntax.Stmt{&syntax.ExprStmt{X: first}}, body...)
}

// function walks a def or a lambda, and returns the result of counted.
func (t *tree) function(at syntax.Position, parameters []syntax.Expr, walkBody func()) syntax.Expr {
	var names []*syntax.Ident
	hasKeywords := false
	for _, parameter := range parameters {
		switch p := parameter.(type) {
		case *syntax.BinaryExpr:
			parameter, p.Y = p.X, t.expr(p.Y)
		case *syntax.UnaryExpr:
			parameter, hasKeywords = p.X, p.Op == syntax.STARSTAR
		}
		if name, ok := parameter.(*syntax.Ident); ok {
			names = append(names, name)
		}
	}
	enter := t.counted(at, func() {
		t.inScope(func() {
			for _, name := range names {
				t.variable(name)
			}
			walkBody()
		})
	})
	if hasKeywords {
		enter.Args = append(enter.Args, new(*names[len(names)-1]))
	}
	return enter
}
