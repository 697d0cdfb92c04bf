// Package console is the command's only way to the standard streams. Results go to standard output, as text or JSON;
// notes and questions go to standard error. Whatever it prints has its control characters escaped.
package console

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Color is the colour of a line on a terminal.
type Color string

// The colours, as ANSI codes.
const (
	Plain  Color = ""
	Bold   Color = "1"
	Red    Color = "31"
	Green  Color = "32"
	Yellow Color = "33"
)

// Console is safe for concurrent use.
type Console struct {
	// JSON makes standard output take JSON and drop text, rather than the other way round. Set it before printing.
	JSON bool

	in, out, err *os.File
	onFailure    func(error)

	terminal    bool // standard output is one
	sharedNotes bool // and so is standard error
	animated    bool
	colored     bool

	reading chan reply // the read in progress, if any

	mu      sync.Mutex
	limit   context.Context
	failure error
	bar     bar
}

// New returns a console on three streams. It calls onFailure when a write to out first fails.
func New(in, out, err *os.File, onFailure func(error)) *Console {
	c := &Console{in: in, out: out, err: err, onFailure: onFailure, terminal: isTerminal(out), limit: context.Background()}
	c.sharedNotes = c.terminal && isTerminal(err)
	c.animated = c.terminal && os.Getenv("TERM") != "dumb"
	c.colored = c.animated && os.Getenv("NO_COLOR") == ""
	return c
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Terminal reports whether standard output is a terminal, which must not be given others' bytes through Write.
func (c *Console) Terminal() bool { return c.terminal }

// Err returns the first failure to write to standard output.
func (c *Console) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

// Write sends p to standard output as it is. It is for the command's own text, such as its help.
func (c *Console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil {
		return 0, c.failure
	}
	if err := writeUntil(c.limit, c.bar.above(c.out), p); err != nil {
		c.fail(err)
		return 0, err
	}
	return len(p), nil
}

// Limit keeps a reader that has stopped reading from holding the command long after ctx has ended.
func (c *Console) Limit(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = ctx
}

// writeUntil leaves a write to end with the process if it is still blocked a second after ctx has ended.
func writeUntil(ctx context.Context, w io.Writer, p []byte) error {
	done := make(chan error, 1)
	go func(p []byte) {
		_, err := w.Write(p)
		done <- err
	}(bytes.Clone(p))
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(time.Second):
		return context.Cause(ctx)
	}
}

func (c *Console) fail(err error) {
	c.failure = err
	c.onFailure(err)
}

// Printf prints one line of text.
func (c *Console) Printf(format string, args ...any) { c.Colorf(Plain, format, args...) }

// Colorf prints one line of text, in colour if the terminal and its user allow.
func (c *Console) Colorf(color Color, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	c.print(color, text, len(text)-len(strings.TrimLeft(text, " "))+2)
}

// Logf is Colorf behind the time of day, for a running account.
func (c *Console) Logf(color Color, format string, args ...any) {
	clock := time.Now().Format(time.TimeOnly) + "  "
	c.print(color, clock+fmt.Sprintf(format, args...), len(clock)+4)
}

func (c *Console) print(color Color, s string, indent int) {
	if c.JSON {
		return
	}
	line := fit(c.out, text.Escape(s), indent)
	if c.colored && color != Plain {
		line = "\x1b[" + string(color) + "m" + line + "\x1b[0m"
	}
	_, _ = fmt.Fprintln(c, line) // Write keeps the error
}

// Table prints aligned columns under a header on a terminal. Elsewhere it prints the rows alone, with tabs between
// their cells. An empty cell is a dash.
func (c *Console) Table(header []string, rows [][]string) {
	if c.JSON || len(rows) == 0 {
		return
	}
	var text bytes.Buffer
	if c.terminal {
		aligned := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		writeRows(aligned, append([][]string{header}, rows...))
		_ = aligned.Flush() // into memory
	} else {
		writeRows(&text, rows)
	}
	_, _ = text.WriteTo(c) // Write keeps the error
}

func writeRows(w io.Writer, rows [][]string) {
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = text.Escape(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
}

// Emit prints a value as one line of JSON.
func (c *Console) Emit(value any) {
	if !c.JSON {
		return
	}
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.fail(err)
		return
	}
	_, _ = fmt.Fprintln(c, escapeJSON(strings.TrimSuffix(line.String(), "\n"))) // Write keeps the error
}

// Notef prints one line on standard error. An indented one is a command to copy, and is never broken.
func (c *Console) Notef(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var w io.Writer = c.err
	if c.sharedNotes {
		w = c.bar.above(c.err)
	}
	line := text.Escape(fmt.Sprintf(format, args...))
	if !strings.HasPrefix(line, " ") {
		line = fit(c.err, line, 0)
	}
	_ = writeUntil(c.limit, w, []byte(line+"\n")) // there is nowhere else to say so
}
