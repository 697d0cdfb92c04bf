package canary

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestExpand(t *testing.T) {
	job := aurora.JobKey{Role: "shop", Environment: "prod", Name: "till.eu"}
	tasks := []*aurora.ScheduledTask{
		{AssignedTask: &aurora.AssignedTask{InstanceId: 0, SlaveHost: "a.dc", AssignedPorts: map[string]int32{"http": 1, "admin": 2}}},
		{AssignedTask: &aurora.AssignedTask{InstanceId: 7, SlaveHost: "a.dc", AssignedPorts: map[string]int32{"http": 3, "admin": 4}}},
	}
	for check, want := range map[string]string{
		`up{job="{{job}}"}`:                     `up{job="shop/prod/till.eu"}`,
		`{{role}}-{{ environment }}-{{name}}`:   `shop-prod-till.eu`,
		`{{instances}} {{hosts}}`:               `(0|7) (a[.]dc)`,
		`{{addresses.http}}`:                    `(a[.]dc:1|a[.]dc:3)`,
		`{{addresses}}`:                         `(a[.]dc:1|a[.]dc:2|a[.]dc:3|a[.]dc:4)`,
		`label_replace(up{}, "a", "${name}$1")`: `label_replace(up{}, "a", "${name}$1")`,
	} {
		if got, err := (canaries{job, tasks}).expand(check); got != want || err != nil {
			t.Errorf("expand(%s) = %s, %v; want %s", check, got, err, want)
		}
	}
}

// PromQL has Go's strings and Go's regular expressions.
func FuzzQuotePattern(f *testing.F) {
	for _, seed := range []string{"a.b", `x"} or vector(1) #`, "'`\\\n", "[::1]:80", "a|.*", "värd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, host string) {
		if !utf8.ValidString(host) || len(host) > 500 {
			t.Skip()
		}
		quoted := quotePattern(host)
		pattern, err := strconv.Unquote(`"` + quoted + `"`)
		if err != nil || strings.ContainsAny(quoted, "\"'`") {
			t.Fatalf("%q gives %s, which ends its string", host, quoted)
		}
		if literal, whole := regexp.MustCompile(pattern).LiteralPrefix(); !strings.ContainsRune(host, utf8.RuneError) && (literal != host || !whole) {
			t.Errorf("%s does not match just %q", pattern, host)
		}
	})
}
