package canary

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// These patterns find the little of PromQL's syntax that a bake needs. Prometheus's own parser would bring the whole
// server's module with it.
var (
	stringOrComment = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` + "`[^`]*`|#.*")
	innermostGroup  = regexp.MustCompile(`[({][^(){}]*[)}]`)
	rangeSelector   = regexp.MustCompile(`\[\s*([\w.]+)`)
	// inverted matches a query that can give 1 for a comparison with NaN: by !=, or by turning a 0 into a 1.
	inverted = regexp.MustCompile(`(?is)!=\s*bool\b|\bbool\b.*\)\s*(?:==|<=?)\s*bool\b|-[\s\w]*\(.*\bbool\b`)
	// looseOperator is what ends one side of a comparison. Its submatch is a comparison with bool.
	looseOperator = regexp.MustCompile(`(?i)(?:[(){},]|\b(?:and|or|unless)\b|([<>=!]=?\s*bool\b))` +
		`(?:\s*(?:on|ignoring|group_left|group_right)\b\s*~*)*`)
)

// blank returns as many bytes as s has, which match no pattern but a modifier's list.
func blank(s string) string { return strings.Repeat("~", len(s)) }

// longestRange returns the longest range, such as [5m], of a query's selectors and subqueries.
func longestRange(query string) (longest time.Duration) {
	for _, found := range rangeSelector.FindAllStringSubmatch(stringOrComment.ReplaceAllString(query, ""), -1) {
		if d, err := model.ParseDuration(found[1]); err == nil {
			longest = max(longest, time.Duration(d))
		} else if d, err := time.ParseDuration(found[1] + "s"); err == nil { // Prometheus 3 takes a number of seconds
			longest = max(longest, d)
		}
	}
	return longest
}

// comparedSides returns what a query compares with bool, apart from plain numbers.
func comparedSides(query string) (sides []string) {
	query = "(" + query + "\n)"
	rest := stringOrComment.ReplaceAllStringFunc(query, blank)
	for group := innermostGroup.FindStringIndex(rest); group != nil; group = innermostGroup.FindStringIndex(rest) {
		start, end := group[0], group[1]
		source := query[start:end]
		operators := looseOperator.FindAllStringSubmatchIndex(rest[start:end], -1)
		for i := 1; i < len(operators); i++ {
			before, after := operators[i-1], operators[i]
			if before[2] >= 0 || after[2] >= 0 {
				sides = append(sides, strings.TrimSpace(source[before[1]:after[0]]))
			}
		}
		rest = rest[:start] + blank(source) + rest[end:]
	}
	return slices.DeleteFunc(sides, func(side string) bool {
		_, err := strconv.ParseFloat(side, 64)
		return err == nil
	})
}
