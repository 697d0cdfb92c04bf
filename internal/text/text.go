// Package text makes text safe and short enough to show, and reads what people write: files, sizes and misspelt names.
package text

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Escape spells out, as Go would in a string, whatever a terminal might obey or hide: control characters, line breaks,
// changes of direction and invalid UTF-8.
func Escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if char := s[:size]; strconv.IsGraphic(r) && utf8.ValidString(char) {
			b.WriteString(char)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// List joins the first 20 items, and counts the rest.
func List[T any](items []T, sep string) string {
	const most = 20
	var parts []string
	for _, item := range items[:min(len(items), most)] {
		parts = append(parts, fmt.Sprint(item))
	}
	if len(items) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(parts, sep)
}

// NewReader drops a byte order mark, and decodes UTF-16 if the mark says so.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
