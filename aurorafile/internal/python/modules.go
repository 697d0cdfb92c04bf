package python

import (
	"cmp"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"maps"
	"os"
	"os/user"
	"strings"

	"go.starlark.net/starlark"
)

// namespace is a module, a plain class, or an object with only methods.
type namespace struct {
	Opaque
	members starlark.StringDict
}

func (n *namespace) Attr(name string) (starlark.Value, error) { return n.members[name], nil }
func (n *namespace) AttrNames() []string                      { return n.members.Keys() }

func functions(name string, members map[string]function) *namespace {
	n := &namespace{Opaque(name), starlark.StringDict{}}
	for name, f := range members {
		n.members[name] = Function(name, f)
	}
	return n
}

// unimported stands for a module that we lack. Many files import what they never use, so only its use is an error.
type unimported struct {
	Opaque
	why error
}

func (m *Machine) importName(path string) (starlark.Value, error) {
	var v starlark.Value = m.modules
	for name := range strings.SplitSeq(path, ".") {
		if n, ok := v.(*namespace); ok && n.members[name] != nil {
			v = n.members[name]
			continue
		}
		why := Unsupported(fmt.Sprintf("importing %.64q", path), "use include() for your own code")
		if m.thread.CallFrame(1).Name != "<toplevel>" {
			return nil, why // a local name cannot be left undefined
		}
		return unimported{"module", why}, nil
	}
	return v, nil
}

// AddModule lets files import the members from a module with this dotted path.
func (m *Machine) AddModule(path string, members starlark.StringDict) {
	module := m.modules
	for name := range strings.SplitSeq(path, ".") {
		if module.members[name] == nil {
			module.members[name] = functions(strings.TrimPrefix(module.Type()+"."+name, "."), nil)
		}
		module = module.members[name].(*namespace)
	}
	maps.Copy(module.members, members)
}

func (m *Machine) addStandardModules() {
	environ := new(starlark.Dict)
	m.forgetOrder(environ)
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		_ = environ.SetKey(starlark.String(name), starlark.String(value)) // a string is always a valid key
	}
	getenv := func(c Call) (starlark.Value, error) { return m.dictEntry(environ, c) }
	getuser := func(Call) (starlark.Value, error) { return m.userName(environ) }
	m.modules = functions("", nil)
	m.AddModule("os", starlark.StringDict{"environ": environ})
	for path, members := range map[string]map[string]function{
		"os":      {"getenv": getenv},
		"os.path": {"join": m.joinPaths, "basename": m.splitPath, "dirname": m.splitPath},
		"getpass": {"getuser": getuser},
		"hashlib": {"md5": m.hasher(md5.New), "sha1": m.hasher(sha1.New), "sha256": m.hasher(sha256.New)},
	} {
		m.AddModule(path, functions(path, members).members)
	}
}

func (m *Machine) userName(environ *starlark.Dict) (starlark.Value, error) {
	for _, variable := range []starlark.String{"LOGNAME", "USER", "LNAME", "USERNAME"} {
		if name, found, _ := environ.Get(variable); found && bool(name.Truth()) {
			return name, nil
		}
	}
	u, err := user.Current()
	if err != nil {
		return nil, err
	}
	return starlark.String(u.Username), nil
}

func (m *Machine) joinPaths(c Call) (starlark.Value, error) {
	path := ""
	for _, argument := range c.Args {
		part, ok := starlark.AsString(argument)
		switch err := m.Spend(len(path) + len(part)); {
		case !ok || err != nil:
			return nil, cmp.Or(err, fmt.Errorf("join: %s is not a string", argument.Type()))
		case strings.HasPrefix(part, "/"):
			path = part
		case path == "" || strings.HasSuffix(path, "/"):
			path += part
		default:
			path += "/" + part
		}
	}
	return starlark.String(path), nil
}

func (m *Machine) splitPath(c Call) (starlark.Value, error) {
	var path string
	err := c.Unpack("p", &path)
	err = cmp.Or(err, m.Spend(len(path)))
	i := strings.LastIndex(path, "/") + 1
	if c.Name == "basename" {
		return starlark.String(path[i:]), err
	}
	return starlark.String(cmp.Or(strings.TrimRight(path[:i], "/"), path[:i])), err
}

func (m *Machine) hasher(newHash func() hash.Hash) function {
	return func(c Call) (starlark.Value, error) {
		h := newHash()
		update := func(c Call) (starlark.Value, error) {
			var data string
			if err := c.Unpack("data?", &data); err != nil {
				return nil, err
			}
			h.Write([]byte(data))
			return starlark.None, m.Spend(dictCost + len(data))
		}
		_, err := update(c)
		return functions(c.Name, map[string]function{
			"update":    update,
			"hexdigest": func(Call) (starlark.Value, error) { return starlark.String(hex.EncodeToString(h.Sum(nil))), nil },
		}), err
	}
}

// file is an open file, of which rest has not been read yet.
type file struct {
	*namespace
	rest string
}

func (m *Machine) open(c Call) (starlark.Value, error) {
	path, mode := "", "r"
	if err := c.Unpack("name", &path, "mode?", &mode); err != nil {
		return nil, err
	}
	if mode != "r" && mode != "rb" {
		return nil, fmt.Errorf("open: mode %.8q is not allowed, since a job file can only read", mode)
	}
	data, err := m.readFile(path)
	const openCost = 64 << 10 // bounds the number of system calls
	if err = cmp.Or(err, m.Spend(openCost+len(data))); err != nil {
		return nil, err
	}
	f := &file{rest: string(data)}
	f.namespace = functions("file", map[string]function{
		"read": func(c Call) (starlark.Value, error) {
			all := f.rest
			f.rest = ""
			return starlark.String(all), c.Unpack()
		},
		"readline": func(c Call) (starlark.Value, error) {
			return cmp.Or[starlark.Value](f.nextLine(), starlark.String("")), c.Unpack()
		},
		"readlines": func(c Call) (starlark.Value, error) {
			lines, err := m.Items(f)
			return starlark.NewList(lines), cmp.Or(err, c.Unpack())
		},
		"close": func(Call) (starlark.Value, error) { return starlark.None, nil },
	})
	return f, nil
}

func (f *file) nextLine() starlark.Value {
	for line := range strings.Lines(f.rest) {
		f.rest = f.rest[len(line):]
		return starlark.String(line)
	}
	return nil
}
