package console

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

func TestEscapedJSONIsSafeAndMeansTheSame(t *testing.T) {
	for r := rune(0); r <= unicode.MaxRune; r += 1 + r/0x1000 { // every one below U+1000, and then ever fewer
		text := `\` + string(r) + "0"
		encoded, _ := json.Marshal(text)
		line := escapeJSON(string(encoded))
		if strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsGraphic(r) }) {
			t.Fatalf("unsafe: %q", line)
		}
		var decoded string
		if err := json.Unmarshal([]byte(line), &decoded); err != nil || decoded != text {
			t.Fatalf("%s decodes to %q, %v", line, decoded, err)
		}
	}
}

func TestWrap(t *testing.T) {
	for line, want := range map[string]string{
		"one  two":            "one  two",
		"  one two three six": "  one two\n  three six",
		"a unbreakable-word":  "a unbreakable-word",
		"ééé ééé éé ééé":      "ééé ééé éé\n  ééé",
	} {
		if got := wrap(line, 11, 2); got != want {
			t.Errorf("wrap(%q) = %q, want %q", line, got, want)
		}
	}
}

// open returns a console that reads what is written to typed, and a function that returns all that it has printed.
func open(t *testing.T) (c *Console, typed io.Writer, printed func() string) {
	in, keyboard, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { keyboard.Close(); in.Close(); out.Close() })
	return New(in, out, out, func(err error) { t.Error(err) }), keyboard, func() string {
		text, _ := os.ReadFile(out.Name())
		return string(text)
	}
}

func TestTerminalOutput(t *testing.T) {
	c, _, printed := open(t)
	c.terminal, c.colored = true, true
	c.Table([]string{"HOST", "MODE"}, [][]string{{"agent\t1", "NONE"}, {"b", ""}})
	c.Colorf(Red, "down")
	if want := "HOST      MODE\nagent\\t1  NONE\nb         -\n\x1b[31mdown\x1b[0m\n"; printed() != want {
		t.Errorf("printed %q, want %q", printed(), want)
	}
}

func TestLateAnswerIsNotTakenForTheNextQuestion(t *testing.T) {
	c, typed, _ := open(t)
	withdrawn, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Ask(withdrawn, "First?"); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	if _, err := io.WriteString(typed, "y\n"); err != nil {
		t.Fatal(err)
	}
	c.reading <- <-c.reading // wait until the answer has been read

	if _, err := io.WriteString(typed, "n\n"); err != nil {
		t.Fatal(err)
	}
	if answer, err := c.Ask(t.Context(), "Second?"); answer != "n" || err != nil {
		t.Errorf("got %q, %v", answer, err)
	}
}
