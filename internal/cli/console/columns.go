package console

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Cut shortens the cells of a table's last n columns until it fits the terminal. Elsewhere it leaves them whole.
func (c *Console) Cut(header []string, rows [][]string, n int) [][]string {
	if !c.terminal {
		return rows
	}
	width, _, _ := term.GetSize(int(c.out.Fd()))
	excess := 2*(len(header)-1) - cmp.Or(width, 80)
	widths := make([]int, len(header))
	for i, title := range header {
		widths[i] = len(title)
		for _, row := range rows {
			row[i] = text.Escape(row[i])
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
		excess += widths[i]
	}
	last := widths[len(widths)-n:]
	for ; excess > 0 && slices.Max(last) > narrowest; excess-- {
		last[slices.Index(last, slices.Max(last))]--
	}
	for _, row := range rows {
		for i, cell := range row {
			if letters := []rune(cell); len(letters) > widths[i] {
				row[i] = string(letters[:widths[i]-1]) + "…"
			}
		}
	}
	return rows
}

// narrowest is the width below which a column is not cut.
const narrowest = 10
