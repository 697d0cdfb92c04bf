package console

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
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

// escapeJSON does the same to a line of JSON without changing its meaning. The encoder escapes only ASCII's controls.
func escapeJSON(line string) string {
	var b strings.Builder
	for _, r := range line {
		if strconv.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
