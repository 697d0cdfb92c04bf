package python

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
)

var randomDicts = flag.Int("dicts", 300, "how many random dicts to compare with those of -python2")

const passingKeywords = `def f(*args, **kw): return kw
def g(a=0, b=0, **kw): return f(z=1, **kw)
h = lambda **kw: kw
class C(object):
  @classmethod
  def m(cls, **kw): return kw
`

// dictProgram is a random source of Python that makes a dict and changes it.
type dictProgram struct{ *rand.Rand }

func (p dictProgram) pick(choices ...string) string { return choices[p.IntN(len(choices))] }

func (p dictProgram) name(first string) string {
	return first + p.pick("", "_host", "Port", "_LEVEL") + fmt.Sprint(p.IntN(12))
}

func (p dictProgram) key() string {
	name, n := "'"+p.name("k")+"'", fmt.Sprint(p.IntN(64)-8)
	return p.pick(name, name, name, "u"+name, n, n+"*2**40", n+"/7.0", "("+name+", "+n+")", p.pick("True", "''", "()"))
}

// several joins up to 24 items, and mostly fewer.
func (p dictProgram) several(item func(i int) string) string {
	items := make([]string, p.IntN(1+p.IntN(25)))
	for i := range items {
		items[i] = item(i) + ", "
	}
	return strings.Join(items, "")
}

func (p dictProgram) keywords(first string) string {
	return p.several(func(i int) string { return fmt.Sprintf("%s_%d=0", p.name(first), i) })
}

func (p dictProgram) dict() string {
	keys := "[" + p.several(func(int) string { return p.key() }) + "]"
	literal := "{" + p.several(func(int) string { return p.key() + ": 0" }) + "}"
	call := p.pick("dict", "f", "g", "h", "C.m") + "(" + p.keywords("a")
	return p.pick(literal, literal, "{k: 0 for k in "+keys+"}", "dict((k, 0) for k in "+keys+")",
		call+")", call+"*[])", call+"**dict("+p.keywords("b")+"))")
}

func (p dictProgram) String() string {
	lines := []string{"d = " + p.dict()}
	for range p.IntN(30) {
		lines = append(lines, p.pick(
			"d["+p.key()+"] = 0", "d["+p.key()+"] = 0", "d.setdefault("+p.key()+")", "d.pop("+p.key()+", 0)",
			fmt.Sprintf("for k in d.keys()[%d::%d]: d.pop(k)", p.IntN(3), 1+p.IntN(4)),
			p.pick("d = d.copy()", "d = dict(d, "+p.keywords("c")+")", "d.update(d)", "d = dict(d.items())"),
			p.pick("d.update("+p.dict()+")", "d.update("+p.keywords("d")+")", "d.update("+p.dict()+".items())"),
		))
	}
	return strings.Join(lines, "\n") + "\nr = list(d)\n"
}

func TestRandomDictsHaveTheOrderOfPython2(t *testing.T) {
	if *python2 == "" {
		t.Skip("needs -python2; testdata/cases.py keeps some results")
	}
	programs := make([]string, *randomDicts)
	for seed := range programs {
		programs[seed] = dictProgram{rand.New(rand.NewPCG(uint64(seed), 0))}.String()
	}
	const show = "print show(r)\n"
	python := exec.CommandContext(t.Context(), *python2, "-E")
	python.Stdin = strings.NewReader(readFile(t, "testdata/show.py") + passingKeywords + strings.Join(programs, show) + show)
	out, err := python.CombinedOutput()
	results := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(results) != len(programs) {
		t.Fatalf("%v\n%.2000s", err, out)
	}
	for seed, program := range programs {
		if got, err := result(t, passingKeywords+program); err != nil || got != results[seed] {
			t.Fatalf("seed %d:\n%s got %s, %v\nwant %s", seed, program, got, err, results[seed])
		}
	}
}
