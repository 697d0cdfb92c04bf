package python

import (
	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

func errClass() error {
	return Unsupported("this kind of class",
		"give a Struct only fields, and another class only constants and static or class methods")
}

func errDecorator() error { return Unsupported("a decorator", "call it as a function") }

// class returns the statements for a class. Its body assigns to hidden variables, which its later lines see and the
// bodies of its methods do not.
func (t *tree) class(s *syntax.DefStmt, base syntax.Expr) (statements []syntax.Stmt) {
	base = t.expr(base)
	members := &syntax.ListExpr{Lbrack: s.Def, Rbrack: s.Def}
	define := func(name *syntax.Ident, value syntax.Expr) {
		at := name.NamePos
		t.scope.members[unmark(name)] = true
		statements = append(statements, &syntax.AssignStmt{OpPos: at, Op: syntax.EQ, LHS: member(name), RHS: value})
		members.List = append(members.List, pair(at, literal(name.Name, at), member(name)))
	}
	t.inScope(func() {
		var decorator syntax.Expr
		for _, statement := range s.Body {
			if name, value := constantOf(statement); name != nil && decorator == nil {
				define(name, t.expr(value))
			} else if def, ok := statement.(*syntax.DefStmt); ok && decorator != nil && baseOf(def) == nil {
				name := def.Name
				statements = append(statements, def)
				define(name, hook(hookMethod, def.Def, decorator, t.hiddenFunction(def)))
			} else if decorator != nil || decoratorOf(statement) == nil && !doesNothing(statement) {
				t.fail(syntax.Start(statement), errClass())
			}
			decorator = decoratorOf(statement)
		}
	})
	class := hook(hookClass, s.Def, base, literal(unmark(s.Name), s.Def), members)
	return append(statements, t.assign(s.Def, s.Name, class))
}

// member returns the hidden variable for a name in the body of a class.
func member(name *syntax.Ident) *syntax.Ident {
	return &syntax.Ident{NamePos: name.NamePos, Name: "." + name.Name}
}

// baseOf returns the base of the class that s stands for, or nil if s is a function.
func baseOf(s *syntax.DefStmt) syntax.Expr {
	if len(s.Params) == 1 {
		if name, base := keywordOf(s.Params[0]); name != nil && name.Name == markClass {
			return base
		}
	}
	return nil
}

func constantOf(statement syntax.Stmt) (*syntax.Ident, syntax.Expr) {
	if s, ok := statement.(*syntax.AssignStmt); ok && s.Op == syntax.EQ {
		name, _ := s.LHS.(*syntax.Ident)
		return name, s.RHS
	}
	return nil, nil
}

func decoratorOf(statement syntax.Stmt) (name syntax.Expr) {
	if s, ok := statement.(*syntax.ExprStmt); ok {
		name, _ = marked(s.X, markDecorator)
	}
	return name
}

// doesNothing is true of "pass" and of a docstring.
func doesNothing(statement syntax.Stmt) bool {
	if s, ok := statement.(*syntax.ExprStmt); ok {
		_, isLiteral := s.X.(*syntax.Literal)
		return isLiteral
	}
	_, isPass := statement.(*syntax.BranchStmt)
	return isPass
}

// classMethod is a function that gets its class as the first argument.
type classMethod struct {
	*starlark.Function
	class starlark.Value
}

func (f *classMethod) CallInternal(t *starlark.Thread, args starlark.Tuple, keywords []starlark.Tuple) (starlark.Value, error) {
	return starlark.Call(t, f.Function, append(starlark.Tuple{f.class}, args...), keywords)
}

func decorate(decorator string, f starlark.Value) starlark.Value {
	if decorator == "classmethod" {
		return &classMethod{Function: f.(*starlark.Function), class: starlark.None}
	}
	return f
}

// subclass runs a class statement. The base of a plain class is None, and such a class only holds its members.
func subclass(base starlark.Value, name string, body *starlark.List) (starlark.Value, error) {
	plain := &namespace{Opaque(name), starlark.StringDict{}}
	var attributes []starlark.Tuple
	for item := range body.Elements() {
		attribute := item.(starlark.Tuple)
		if method, ok := attribute[1].(*classMethod); ok && method.class == starlark.None {
			method.class = plain
		}
		plain.members[string(attribute[0].(starlark.String))] = attribute[1]
		attributes = append(attributes, attribute)
	}
	if class, ok := base.(Class); ok {
		return class.Subclass(name, attributes)
	}
	if base != starlark.None {
		return nil, errClass()
	}
	return plain, nil
}
