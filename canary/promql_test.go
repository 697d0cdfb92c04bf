package canary

import (
	"slices"
	"testing"
	"time"
)

func TestLongestRange(t *testing.T) {
	for query, want := range map[string]time.Duration{
		`up`:                                   0,
		`rate(a[30s]) / rate(b[ 1m30s ])`:      90 * time.Second,
		`max_over_time(rate(a[1m])[5m:10s])`:   5 * time.Minute,
		`rate(a[120])`:                         2 * time.Minute,
		`rate(a{b=~"[9m]"}[1m]) # not [1h]`:    time.Minute,
		`rate(a{b="\""}[2m]) or c{d='[3m]'}`:   2 * time.Minute,
		`rate(a{b="{{hosts}}"}[1m] offset 1d)`: time.Minute,
	} {
		if got := longestRange(query); got != want {
			t.Errorf("longestRange(%s) = %v, want %v", query, got, want)
		}
	}
}

func TestComparedSides(t *testing.T) {
	for query, want := range map[string][]string{
		`up`:                nil,
		`a / b > 0.01`:      nil,
		`a / b < bool 0.01`: {"a / b"},
		`1e-2 >=BOOL a/b`:   {"a/b"},
		`sum by (x, y) (a{z!="< bool", or="1"}) / sum(b) == bool 0`: {`sum by (x, y) (a{z!="< bool", or="1"}) / sum(b)`},
		`min(a / b < bool 1)`:                           {"a / b"},
		`topk(1, a < bool on (x) group_left (y) 2 * b)`: {"a", "2 * b"},
		`up == 1 and on (x) a < bool 1 or b > bool 2`:   {"a", "b"},
		`(a < bool 1) * (order_total < bool 2)`:         {"a", "order_total"},
		"a # errors, or not\n < bool 1":                 {"a # errors, or not"},
		"a < bool 1 # at most":                          {"a", "1 # at most"},
		`a) < bool ((`:                                  nil,
	} {
		if got := comparedSides(query); !slices.Equal(got, want) {
			t.Errorf("comparedSides(%s) = %q, want %q", query, got, want)
		}
	}
}
