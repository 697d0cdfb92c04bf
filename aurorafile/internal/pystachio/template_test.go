package pystachio

import (
	"encoding/json"
	"strings"
	"testing"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

// The rules of templates are tested on whole jobs, against the official client's results, in package aurorafile.

func FuzzTemplates(f *testing.F) {
	const source = `
class P(Struct):
  l = Default(List(Integer), [1, '{{n}}'])
  m = Default(Map(String, String), {'k': a, 'j{{b}}': 2})
  text = String
r = P(text=text).bind({'n': 2, 'p': P()}, a=a, b=b)`
	f.Add("{{a}} {{p.m[k]}} {{p.l[-1]}} {{&b}} {{l}}", "{{super.{{b}}}}", "n")
	f.Add("{{self.m[{{a}}]}} {{x.y[z]}}", "k", "{{")
	f.Add("plain {text}", "", "")
	f.Fuzz(func(t *testing.T, text, a, b string) {
		m := python.New(t.Context(), nil)
		names := Names(m)
		names["text"], names["a"], names["b"] = starlark.String(text), starlark.String(a), starlark.String(b)
		globals := m.Globals(names)
		if m.Run("f", source, globals) != nil {
			return
		}
		filled, err := globals["r"].(*Object).Fill()
		if err != nil || filled.Check(func(string) error { return nil }) != nil {
			return
		}
		var got struct{ Text string }
		if data, err := filled.JSON(); err != nil || json.Unmarshal(data, &got) != nil {
			t.Fatalf("cannot write %s as JSON: %v", data, err)
		}
		if !strings.Contains(text, "{{") && got.Text != text {
			t.Errorf("text with no reference became %q", got.Text)
		}
	})
}
