package jobfile_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/test/jobtest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func write(t *testing.T, jobs ...kiruna.Job) string {
	t.Helper()
	var out strings.Builder
	if err := jobfile.Write(&out, jobs...); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func wantRoundTrip(t *testing.T, jobs ...kiruna.Job) {
	t.Helper()
	text := write(t, jobs...)
	got, _, err := readWith(text, jobfile.Options{})
	if diff := cmp.Diff(jobs, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
		t.Fatalf("%v\n%s\n%s", err, diff, text)
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' }) {
		t.Fatalf("not safe for a terminal: %q", text)
	}
}

func TestWriteIsReadable(t *testing.T) {
	const text = `role: shop
environment: prod
name: till
service: true
cpu: 0.5
ram: 1536MB
disk: 2GB
ports: [admin, debug]
processes:
  - name: serve
    command: |
      set -e
      ./till -port {{thermos.ports[http]}}
    max_failures: 0
announce: {}
metadata:
  version: "1.10"
update:
  watch: 10m
`
	jobs, _ := read(t, text)
	equal(t, write(t, jobs...), text)
}

func TestWrittenJobsReadBack(t *testing.T) {
	wantRoundTrip(t, everyField()...)
	r := rand.New(rand.NewPCG(1, 2))
	for range rig.Seeds(200) {
		wantRoundTrip(t, jobtest.Random(r))
	}
}

func TestWrittenTextReadsBack(t *testing.T) {
	parts := []string{
		"a", " ", "\n", "\n", "\t", "\r", "$", "${var.", "x}", "<<", "null", "~", "1", ": ", " #", "- ", "---", "...", "'", `"`, `\`, "*", "&", "!", "|",
		"[", ",", "?", "\x00", "\x1b", "\u0085", "\u00a0", "\u2028", "\u202e", "\uFEFF", "é", "😀", strings.Repeat("word ", 30),
	}
	r := rand.New(rand.NewPCG(1, 3))
	jobs, _ := read(t, native)
	for range rig.Seeds(1500) {
		var text string
		for range r.IntN(6) {
			text += parts[r.IntN(len(parts))]
		}
		job := jobs[0]
		job.Contact, job.Links = text, map[string]string{text: text}
		job.Constraints = []kiruna.Constraint{{Name: "rack", Values: []string{text, text}}}
		job.Metadata = []kiruna.KeyValue{{Key: "k", Value: text}, {Key: "k", Value: text}}
		wantRoundTrip(t, job)
	}
}
