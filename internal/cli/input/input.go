// Package input reads the small files that the command is given: passwords and lists of hosts.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Await returns the result of read, or the context's cause if that ends first. A read from a terminal or a pipe cannot
// be called off, so it is then left to end with the process.
func Await[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var (
		value T
		done  = make(chan error, 1)
	)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return *new(T), context.Cause(ctx)
	}
}

// Open opens a file, or standard input for "-", and returns what to call it in messages.
func Open(path string) (r io.ReadCloser, name string, err error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), "standard input", nil
	}
	r, err = os.Open(path)
	return r, path, err
}

// readText returns a file of at most limit KiB as UTF-8, with no byte order mark and "\n" at the ends of lines.
func readText(path string, limit int64) (content, name string, err error) {
	r, name, err := Open(path)
	if err != nil {
		return "", name, err
	}
	defer r.Close()
	data, err := text.ReadAtMost(text.NewReader(r), name, limit<<10, "KiB")
	content = string(data)
	switch {
	case err != nil:
		return "", name, err
	case !utf8.ValidString(content) || strings.Contains(content, "\x00"):
		return "", name, fmt.Errorf("%s is not UTF-8 text", name)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content), name, nil
}

// Password returns the one line of a file that is not blank, without the space around it.
func Password(path string) (string, error) {
	text, name, err := readText(path, 64)
	if pathErr := new(os.PathError); errors.As(err, &pathErr) {
		err = pathErr.Err // the path may be a password, given by mistake
	}
	if err != nil {
		return "", fmt.Errorf("password file: %w", err)
	}
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	if len(lines) != 1 {
		return "", fmt.Errorf("password file: %s must hold one line, not %d", name, len(lines))
	}
	return lines[0], nil
}
