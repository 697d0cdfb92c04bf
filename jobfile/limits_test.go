package jobfile_test

import (
	"strings"
	"testing"

	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func TestTooManyValuesAreRefusedBeforeParsing(t *testing.T) {
	for _, text := range []string{
		"[" + strings.Repeat("0,", 2.2e6) + "0]", "a: &a {" + strings.Repeat("a,", 1.1e6) + "a}", strings.Repeat("-\n", 2.2e6),
		"--- [" + strings.Repeat("[[]],", 1.1e6) + "]", "a: |\n  it's\nb: it's # '\nc:\n" + strings.Repeat("- a:\n", 0.8e6),
	} {
		wantErrors(t, text, "f: the file holds too much: more than the limit of 2097152 keys")
	}
}

func TestPunctuationInTextCountsAsNoValues(t *testing.T) {
	rig.Long(t)
	list := "[" + strings.Repeat("0,", 2.2e6) + "0]"
	for _, data := range []string{`"\" ` + list + `"`, "'it''s " + list + "'", "echo " + list, "|\n\n    " + list, "x # " + list} {
		if jobs, _ := read(t, common+"executor:\n  name: x\n  data: "+data); len(jobs) != 1 {
			t.Errorf("%.20s: got %d jobs", data, len(jobs))
		}
	}
}

// BenchmarkRefuseLargeFile shows, in B/op, all the memory that it takes to refuse a file of up to 8 MB.
func BenchmarkRefuseLargeFile(b *testing.B) {
	fill := func(open, item, end string, n int) string { return open + strings.Repeat(item, n) + end }
	for _, c := range []struct{ name, text string }{
		{"JSON/list", fill("[", "0,", "0]", 4e6)},
		{"JSON/nested", fill("[", "[[[[]]]],", "0]", 888_000)},
		{"JSON/just-parsed", fill(`{"jobs": [`, "0,", "0]}", 1.9e6)},
		{"YAML/list", fill("[", "a,", "a]", 4e6)},
		{"YAML/keys", fill("{", "a,", "a}", 4e6)},
		{"YAML/block", fill("", "-\n", "", 4e6)},
		{"YAML/documents", fill("", "--- a\n", "", 1.3e6)},
		{"YAML/comments", fill("a:\n", "- #\n", "", 2e6)},
		{"YAML/only-comments", fill("a:\n", "#\n\n", "", 2.6e6)},
		{"YAML/just-parsed", fill("jobs: [", "a,", "a]", 1.9e6)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, _, err := jobfile.Read(strings.NewReader(c.text), "f"); err == nil {
					b.Fatal("the file was accepted")
				}
			}
		})
	}
}
