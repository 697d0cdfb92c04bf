package console

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// escapeJSON does what text.Escape does to a line of JSON, without changing its meaning.
// The encoder escapes only ASCII's controls.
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
