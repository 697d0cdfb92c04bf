package text

import (
	"io"
	"strings"
	"testing"
)

func TestEscape(t *testing.T) {
	for in, want := range map[string]string{
		`plain "é" 日本 \d`:  `plain "é" 日本 \d`,
		"a\tb\r\n":         `a\tb\r\n`,
		"\x1b]0;title\a":   `\x1b]0;title\a`,
		"\x7f\u009b\u202e": `\x7f\u009b\u202e`,
		"\x9b\xff":         `\x9b\xff`,
	} {
		if got := Escape(in); got != want {
			t.Errorf("Escape(%q) = %s, want %s", in, got, want)
		}
	}
}

func TestList(t *testing.T) {
	if got := List([]int{1, 2}, " or "); got != "1 or 2" {
		t.Errorf("two items give %q", got)
	}
	if got, want := List(make([]int, 23), ","), strings.Repeat("0,", 20)+"and 3 more"; got != want {
		t.Errorf("23 items give %q, want %q", got, want)
	}
}

func TestNewReader(t *testing.T) {
	for _, saved := range []string{"hi", "\xef\xbb\xbfhi", "\xff\xfeh\x00i\x00", "\xfe\xff\x00h\x00i"} {
		if got, err := io.ReadAll(NewReader(strings.NewReader(saved))); err != nil || string(got) != "hi" {
			t.Errorf("%q reads as %q, %v", saved, got, err)
		}
	}
}
