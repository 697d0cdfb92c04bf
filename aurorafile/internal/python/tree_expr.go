package python

import (
	"slices"

	"go.starlark.net/syntax"
)

func keywordOf(argument syntax.Expr) (*syntax.Ident, syntax.Expr) {
	if e, ok := argument.(*syntax.BinaryExpr); ok && e.Op == syntax.EQ {
		name, _ := e.X.(*syntax.Ident)
		return name, e.Y
	}
	return nil, nil
}

func isStar(argument syntax.Expr) bool {
	e, ok := argument.(*syntax.UnaryExpr)
	return ok && (e.Op == syntax.STAR || e.Op == syntax.STARSTAR)
}

func (t *tree) exprs(list []syntax.Expr) {
	for i, e := range list {
		list[i] = t.expr(e)
	}
}

func (t *tree) expr(expr syntax.Expr) syntax.Expr {
	t.slots++
	t.depth++
	defer func() { t.depth-- }()
	if t.depth > maxTreeDepth && expr != nil {
		t.fail(syntax.Start(expr), errTooDeep())
	}
	if t.err != nil {
		return expr
	}
	switch e := expr.(type) {
	case *syntax.Ident:
		return t.use(e)
	case *syntax.ParenExpr:
		e.X = t.expr(e.X)
	case *syntax.UnaryExpr:
		e.X = t.expr(e.X)
	case *syntax.CondExpr:
		e.Cond, e.True, e.False = t.expr(e.Cond), t.expr(e.True), t.expr(e.False)
	case *syntax.ListExpr:
		t.exprs(e.List)
	case *syntax.TupleExpr:
		t.exprs(e.List)
	case *syntax.BinaryExpr:
		e.X, e.Y = t.expr(e.X), t.expr(e.Y)
		if e.Op != syntax.AND && e.Op != syntax.OR {
			return hook(hookBinary, e.OpPos, literal(e.Op.String(), e.OpPos), e.X, e.Y)
		}
	case *syntax.DotExpr:
		return hook(hookAttr, e.Dot, t.expr(e.X), literal(unmark(e.Name), e.Dot))
	case *syntax.IndexExpr:
		e.X, e.Y = hook(hookIndex, e.Lbrack, t.expr(e.X)), t.expr(e.Y)
	case *syntax.SliceExpr:
		e.X, e.Lo, e.Hi, e.Step = hook(hookSlice, e.Lbrack, t.expr(e.X)), t.expr(e.Lo), t.expr(e.Hi), t.expr(e.Step)
	case *syntax.DictEntry:
		return pair(e.Colon, t.expr(e.Key), t.expr(e.Value))
	case *syntax.DictExpr:
		t.exprs(e.List)
		return hook(hookDict, e.Lbrace, &syntax.ListExpr{Lbrack: e.Lbrace, List: e.List, Rbrack: e.Rbrace})
	case *syntax.LambdaExpr:
		enter := t.function(e.Lambda, e.Params, func() { e.Body = t.expr(e.Body) })
		e.Body = &syntax.BinaryExpr{X: enter, OpPos: e.Lambda, Op: syntax.OR, Y: e.Body}
	case *syntax.Comprehension:
		t.comprehension(e, e.Curly)
		if e.Curly {
			e.Curly = false
			return hook(hookPairs, e.Lbrack, e)
		}
	case *syntax.CallExpr:
		return t.call(e)
	}
	return expr
}

func (t *tree) call(e *syntax.CallExpr) syntax.Expr {
	if list, ok := marked(e, markGenerator); ok {
		if c, ok := list.(*syntax.Comprehension); ok {
			t.comprehension(c, true)
			return c
		}
	}
	if dot, ok := e.Fn.(*syntax.DotExpr); ok && dot.Name.Name == markPower && len(e.Args) == 1 {
		return hook(hookBinary, dot.Dot, literal("**", dot.Dot), t.expr(dot.X), t.expr(e.Args[0]))
	}
	e.Fn = t.expr(e.Fn)
	var plain, starred []syntax.Expr // Python allows keywords after *args, and evaluates them first
	lines := map[string]int{}
	for _, argument := range e.Args {
		if name, value := keywordOf(argument); name != nil {
			lines[unmark(name)] = int(name.NamePos.Line)
			plain = append(plain, &syntax.BinaryExpr{X: name, OpPos: name.NamePos, Op: syntax.EQ, Y: t.expr(value)})
		} else if star, _ := argument.(*syntax.UnaryExpr); isStar(argument) {
			star.X = hook(hookSpread, star.OpPos, literal(star.Op.String(), star.OpPos), t.expr(star.X))
			starred = append(starred, star)
		} else if len(starred) > 0 {
			t.fail(e.Lparen, Unsupported("a plain argument after *args", ""))
		} else {
			plain = append(plain, t.expr(argument))
		}
	}
	e.Args = slices.Concat(plain, starred)
	t.keywordLines[siteOf(e.Lparen)] = lines
	if named := integer(len(lines), e.Lparen); len(starred) > 0 {
		e.Fn = hook(hookCall, e.Lparen, e.Fn, named, literal("starred", e.Lparen))
	} else if len(lines) > 1 {
		e.Fn = hook(hookCall, e.Lparen, e.Fn, named)
	}
	return e
}

// comprehension walks e, whose variables are its own unless it is a list comprehension.
func (t *tree) comprehension(e *syntax.Comprehension, ownsVariables bool) {
	first, ok := e.Clauses[0].(*syntax.ForClause)
	if !ok {
		return
	}
	first.X = t.loopOver(first.For, first.X, first.Vars)
	switch s := t.scope; {
	case ownsVariables:
		t.inScope(func() { t.clauses(e, t.variable) })
	case s == nil:
		t.clauses(e, t.variable)
	default:
		before := len(s.loopNames)
		t.clauses(e, t.loopVariable)
		for _, name := range s.loopNames[before:] {
			delete(s.looping, name.Name)
		}
	}
}

// clauses walks all of a comprehension but the list that it goes through first.
func (t *tree) clauses(e *syntax.Comprehension, bind func(*syntax.Ident) syntax.Expr) {
	enter := &syntax.UnaryExpr{OpPos: e.Lbrack, Op: syntax.NOT}
	var clauses []syntax.Node
	enter.X = t.counted(e.Lbrack, func() {
		for i, clause := range e.Clauses {
			clauses = append(clauses, clause)
			switch c := clause.(type) {
			case *syntax.IfClause:
				c.Cond = t.expr(c.Cond)
			case *syntax.ForClause:
				if i > 0 {
					c.X = t.loopOver(c.For, c.X, c.Vars)
				}
				c.Vars = t.target(c.Vars, bind)
				clauses = append(clauses, &syntax.IfClause{If: c.For, Cond: enter})
			}
		}
		e.Body = t.expr(e.Body)
	})
	e.Clauses = clauses
}

func (t *tree) loopVariable(name *syntax.Ident) syntax.Expr {
	s := t.scope
	if s.looping[unmark(name)] {
		s.otherUses[name.Name] = true
	}
	s.looping[name.Name], s.loopNames = true, append(s.loopNames, name)
	return name
}
