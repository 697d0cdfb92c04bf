//go:build !race

// The race detector makes sync.Pool drop its items, so that package regexp allocates many times as much.

package aurorafile_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/aurorafile"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestAFileThatPassesALimitIsRefused(t *testing.T) {
	rig.Long(t)
	const values, steps, nested = "limit of 256 MiB of values", "limit of 10000000 steps", "nested deeper than the limit"
	for _, test := range [][2]string{
		{"'x' * 10**9", values},
		{"[0] * 10**30", values},
		{"range(10**9)", values},
		{"s = 'x'\nwhile True: s += s", values},
		{"l = [0]\nwhile True: l.extend(l)", values},
		{"s = 'x'\nwhile True: s = '%s%s' % (s, s)", values},
		{"s = 'x'\nwhile True: s = '{0}{0}'.format(s)", values},
		{"s = 'x' * 10**5\ns.replace('x', s)", values},
		{"s = 'x' * 10**5\ns.join(s)", values},
		{"(',' * 10**7).split(',')", values},
		{"'x'.ljust(10**9)", values},
		{"'%999999999d' % 1", "so large a width"},
		{"l = range(10**5)\n[l[:] for i in l]", values},
		{"l = range(10**5)\n[-1 in l for i in l]", values},
		{"a, b = [], []\nfor i in range(60): a, b = [a, a], [b, b]\na == b", values},
		{"a = []\na.append(a)\na == a", nested},
		{"2 ** 10**9", "limit of 1024 bits"},
		{"n = 2\nwhile True: n *= n", "limit of 1024 bits"},
		{"def f():\n  f()\n  [" + strings.Repeat("1,", 100_000) + "]\nf()", values},
		{"s = 'x' * 10**7\ns.startswith((s[1:] + 'y',) * 10**6)", values},
		{"for i in range(2000): [" + strings.Repeat("[],", 10_000) + "]", values},
		{"[1 for i in range(2000) if [" + strings.Repeat("[],", 10_000) + "]]", values},
		{"i = 0\nwhile i < 2000 and [" + strings.Repeat("[],", 10_000) + "]: i += 1", values},
		{"while True: pass", steps},
		{"def f(): f()\nf()", nested},
		{"def f(x): map(f, [x])\nf(0)", nested},
		{"x = " + strings.Repeat("(", 1000), nested},
		{"x = 1" + strings.Repeat("+1", 100_000), "limit of 5000 operations"},
		{"x = 1" + strings.Repeat("**1", 100_000), "limit of 5000 operations"},
		{"#" + strings.Repeat(" ", 1<<20), "larger than the limit of 1 MiB"},
		{"include('f.aurora')", `does "f.aurora" include itself?`},
		{"jobs = [job(cmd='{{x}}').bind(x='{{x}}{{x}}')]", values},
		{"jobs = [job(cmd='{{a0}}').bind({'a%d' % i: '{{a%d}}' % (i + 1) * 10 for i in range(20)})]", values},
		{"jobs = [job(cmd='{{' + 'super.' * 80 + 'x}}')]", "nothing gives"},
		{"t, x = String, 'x'\nfor i in range(60):\n  t = List(t)\n  x = t([x, x])\nstr(x)", values},
		{"x = String('x')\nfor i in range(1000): x = String('{{x}}').bind(x=x)\nstr(x)", nested},
		{"t = String\nwhile True: t = Map(t, t)", values},
		{"d = {}\nd['d'] = d\njob().bind(d)", nested},
		{"jobs = [job(str(i), 'x' * 10**5) for i in range(1000)]", values},
	} {
		t.Run(fmt.Sprintf("%.40s", test[0]), func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, _, err := load(t, helper+test[0], aurorafile.Options{})
			runtime.ReadMemStats(&after)
			wantError(t, err, test[1])
			if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 768 {
				t.Errorf("allocated %d MiB in all", allocated)
			}
		})
	}
}
