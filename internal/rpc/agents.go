package rpc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/html"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Agent is one row of /agents.
type Agent struct {
	Name       string
	Mode       aurora.MaintenanceMode
	Attributes map[string][]string
}

// ParseAgents parses /agents, and sorts its rows by name.
func ParseAgents(page []byte) ([]Agent, error) {
	rows, ok := tableRows(page)
	if !ok {
		return nil, errors.New("it has no whole table of hosts")
	}
	agents := make([]Agent, len(rows))
	for i, cells := range rows {
		if len(cells) != 4 || cells[0] == "" {
			return nil, fmt.Errorf("row %d is not a host's name, id, mode and attributes", i+1)
		}
		mode, err := aurora.MaintenanceModeFromString(cells[2])
		if err != nil {
			return nil, fmt.Errorf("row %d has no maintenance mode", i+1)
		}
		agents[i] = Agent{Name: cells[0], Mode: mode, Attributes: attributes(cells[3])}
	}
	slices.SortFunc(agents, func(a, b Agent) int { return cmp.Compare(a.Name, b.Name) })
	return agents, nil
}

// tableRows returns the text of the <td> cells of a page's first table, and whether that table ends.
func tableRows(page []byte) (rows [][]string, ok bool) {
	var row []string
	for tokens := html.NewTokenizer(bytes.NewReader(page)); ; {
		kind := tokens.Next()
		raw := string(tokens.Raw()) // the scheduler escapes nothing, so nothing must be unescaped
		switch {
		case kind == html.ErrorToken:
			return nil, false
		case raw == "</table>":
			return rows, row == nil
		case raw == "<td>":
			row = append(row, "")
		case row == nil:
		case raw == "</tr>":
			for i := range row {
				row[i] = strings.TrimSpace(row[i])
			}
			rows, row = append(rows, row), nil
		case kind == html.TextToken:
			row[len(row)-1] += raw
		}
	}
}

var attribute = regexp.MustCompile(`(.+?)=\[(.*?)\](?:, |$)`)

// attributes parses "host=[a], rack=[r1,r2]".
func attributes(cell string) map[string][]string {
	all := map[string][]string{}
	for _, match := range attribute.FindAllStringSubmatch(cell, -1) {
		all[match[1]] = nil
		if match[2] != "" {
			all[match[1]] = strings.Split(match[2], ",")
		}
	}
	return all
}
