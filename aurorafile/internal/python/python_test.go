package python

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.starlark.net/starlark"
)

var python2 = flag.String("python2", "", "check the results in testdata/cases.py against the Python 2.7 at this `path`")

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// cases returns programs, each with what Python 2.7.18 prints for show(r) after it.
func cases(t testing.TB) (all [][2]string) {
	for block := range strings.SplitSeq(strings.TrimSpace(readFile(t, "testdata/cases.py")), "\n\n") {
		source, want, _ := strings.Cut(block, "\n# ")
		all = append(all, [2]string{source, want})
	}
	return all
}

// result runs source, and returns show(r).
func result(t *testing.T, source string) (string, error) {
	show := readFile(t, "testdata/show.py")
	m := New(t.Context(), func(string) ([]byte, error) { return []byte(show), nil })
	globals := m.Globals(nil)
	if err := m.Run("f", source, globals); err != nil {
		return "", err
	}
	globals = m.Globals(starlark.StringDict{"r": globals["r"]})
	err := m.Run("show", show+"r = show(r)", globals)
	text, _ := starlark.AsString(globals["r"])
	return text, err
}

func TestResultsAreThoseOfPython2(t *testing.T) {
	for _, c := range cases(t) {
		source, want := c[0], c[1]
		if got, err := result(t, source); err != nil || got != want {
			t.Errorf("%s\n got %s, %v\nwant %s", source, got, err, want)
		}
		if *python2 != "" {
			out, err := exec.CommandContext(t.Context(), *python2, "-c", source+"\n"+readFile(t, "testdata/show.py")+"print show(r)").Output()
			if got := strings.TrimSpace(string(out)); err != nil || got != want {
				t.Errorf("%s\nPython 2 gives %s, %v\nwant %s", source, got, err, want)
			}
		}
	}
}

func TestWhatIsLackingIsNamed(t *testing.T) {
	for source, want := range map[string]string{
		"try:\n  pass\nexcept: pass":          `f:1: "try"`,
		"def f():\n  global x":                `f:2: "global"`,
		"def f():\n  yield 1":                 `f:2: "yield"`,
		"del x":                               `f:1: "del"`,
		"class A(dict):\n  pass":              "f:1: this kind of class",
		"class A:\n  def f(self): pass":       "f:2: this kind of class",
		"class A: pass\nclass B(A): pass":     "f:2: this kind of class",
		"@staticmethod\ndef g(): pass":        "f:1: a decorator",
		"list({None: 1, 'a': 2})":             "f:1: going through a dict of unknown order",
		"def f():\n  from pystachio import *": "f:2: importing * in a function",
		"@f\ndef g(): pass":                   "f:1: a decorator",
		"a = b = 1":                           "f:1: a chained assignment",
		"1 < 2 < 3":                           "f:1: a chained comparison",
		"for x in []: pass\nelse: pass":       `f:2: "else" after anything but "if"`,
		"{1, 2}":                              "f:1: a set",
		"set([1])":                            "f:1: set()",
		"g = (x for x in [])":                 "f:1: a generator expression in this place",
		"1 is 1":                              `f:1: "is" with anything but None, True, False or Empty`,
		"from __future__ import division":     `f:1: importing "__future__.division"`,
		"from mine import *":                  `f:1: importing * from "mine"`,
		"import re\n\nre.sub":                 `f:3: importing "re"`,
		"from mine import ON\nif ON: pass":    `f:2: importing "mine.ON"`,
		"def f():\n  import re\nf()":          `f:2: importing "re"`,
		"str(['a'])":                          "f:1: turning a list into text",
		"'%r' % 'a'":                          `f:1: the format "r"`,
		"'{0!r}'.format('a')":                 `f:1: the format "{0!r}"`,
		"'a'.center(3)":                       "f:1: string.center",
		"isinstance('a', str)":                "f:1: isinstance() with this class",
		"[] < 'a'":                            "f:1: ordering list and string",
		`len(u'\xe9')`:                        "f:1: counting characters on text outside ASCII",
		`'\xc3\xa9'.upper()`:                  "f:1: upper() on text outside ASCII",
		`u'\xe9' == '\xc3\xa9'`:               "f:1: == on text outside ASCII",
		"l = [1]\nl *= 2":                     "f:2: *= on a list",
		"def f(x):\n  [x for x in 'a']":       "f:2: using x both in a list comprehension and around it",
		"def f():\n  [x for x in 'a']\n  x":   "f:2: using x both in a list comprehension and around it",
	} {
		if _, err := result(t, source); err == nil || !strings.HasPrefix(err.Error(), want+" is not supported; ") ||
			!strings.HasSuffix(err.Error(), `"aurora job inspect --write-json"`) {
			t.Errorf("%q: got error %v, want %s", source, err, want)
		}
	}
}

func TestAUnicodeLiteralOutsideASCIINeedsACodingLine(t *testing.T) {
	if _, err := result(t, "r = u'é'"); err == nil || !strings.Contains(err.Error(), "# coding: utf-8") {
		t.Errorf("got error %v", err)
	}
	if got, err := result(t, "# -*- coding: utf-8 -*-\nr = u'é'"); got != `"é"` {
		t.Errorf("got %s, %v", got, err)
	}
}

func FuzzRewrite(f *testing.F) {
	for _, c := range cases(f) {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, source string) {
		m := New(t.Context(), func(string) ([]byte, error) { return nil, os.ErrNotExist })
		err := m.Run("f", source, m.Globals(nil))
		lines := 1 + strings.Count(source, "\n") + strings.Count(source, "\r")
		if placed, ok := errors.AsType[*Error](err); err != nil && (!ok || placed.Line < 1 || placed.Line > lines+1) {
			t.Errorf("the error has no line of the file: %v", err)
		}
	})
}
