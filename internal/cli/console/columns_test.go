package console

import (
	"strings"
	"testing"
)

func TestCutTableFitsEightyColumns(t *testing.T) {
	header := []string{"HOST", "JOBS", "ATTRIBUTES"}
	jobs := strings.Repeat("shop/prod/till, ", 8)
	rows := func() [][]string {
		return [][]string{{"agent-01.east.example.com", jobs, "rack=rack-1"}, {"b", "", "a\tb"}}
	}
	c, _, printed := open(t)
	if got := c.Cut(header, rows(), 2); got[0][1] != jobs {
		t.Errorf("a pipe gets %q", got)
	}
	c.terminal = true
	c.Table(header, c.Cut(header, rows(), 2))
	want := `HOST                       JOBS                                      ATTRIBUTES
agent-01.east.example.com  shop/prod/till, shop/prod/till, shop/pr…  rack=rack-1
b                          -                                         a\tb
`
	if printed() != want {
		t.Errorf("printed:\n%s", printed())
	}
}
