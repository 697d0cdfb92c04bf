package input

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func fileOf(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestHosts(t *testing.T) {
	for _, text := range []string{
		"a\nb",
		"\ufeff# rack 1\r\n\r\n a \r\nb # new\r\n",
		"a\rb\r",
		`"a", "b",`,
		"\ufeff\n[\"a\",\r\n \"b\"]\r\n",
		"\xff\xfea\x00\n\x00b\x00",
	} {
		if hosts, err := Hosts(fileOf(t, text)); err != nil || !slices.Equal(hosts, []string{"a", "b"}) {
			t.Errorf("%q: got %q, %v", text, hosts, err)
		}
	}
	for text, want := range map[string]string{
		"# none\n":                   "lists no hosts",
		"[]":                         "lists no hosts",
		"a\nb replaces c\n":          "line 2",
		"a\x1b[2J":                   `"a\x1b[2J" is not a host name`,
		strings.Repeat("a", 256):     "is not a host name",
		`["a", null]`:                "item 2",
		`["a", "b"`:                  "JSON array",
		`{"hosts": ["a"]}`:           "line 1",
		"a\x00\n\x00":                "not UTF-8",
		strings.Repeat("a\n", 3<<20): "larger than the limit",
	} {
		if _, err := Hosts(fileOf(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", text, err, want)
		}
	}
}

func TestPassword(t *testing.T) {
	for _, text := range []string{"open #sesame ", "\ufeffopen #sesame \r\n", "\nopen #sesame \n\n"} {
		if password, err := Password(fileOf(t, text)); err != nil || password != "open #sesame" {
			t.Errorf("%q: got %q, %v", text, password, err)
		}
	}
	for _, text := range []string{"", " \n", "ann\nsesame\n", "sesame\xe9", strings.Repeat("sesame", 1<<14)} {
		if _, err := Password(fileOf(t, text)); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%.20q: got %v", text, err)
		}
	}
}
