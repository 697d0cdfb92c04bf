package console

import (
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// fit breaks a line to the width of a stream, if that is a terminal.
func fit(stream *os.File, line string, indent int) string {
	width, _, err := term.GetSize(int(stream.Fd()))
	if err != nil || width < 2*indent+20 {
		return line
	}
	return wrap(line, width, indent)
}

// wrap breaks a line at spaces, and indents what it carries over. It leaves whole a word that is too long.
func wrap(line string, width, indent int) string {
	var b strings.Builder
	column := 0
	for i, word := range strings.Split(line, " ") {
		length := utf8.RuneCountInString(word)
		switch {
		case i == 0:
		case column+1+length > width && column > indent && length > 0:
			b.WriteString("\n" + strings.Repeat(" ", indent))
			column = indent
		default:
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += length
	}
	return b.String()
}
