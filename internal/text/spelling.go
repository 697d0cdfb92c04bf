package text

import (
	"math"
	"strings"
)

// Nearest returns the key that is most like word, and whether it is so like it that word is a misspelling.
func Nearest(keys []string, word string) (key string, misspelt bool) {
	const longerThanAnyKey = 40
	word = normalizeKey(word[:min(len(word), longerThanAnyKey)])
	least := math.MaxInt
	for _, k := range keys {
		if distance := editDistance(word, normalizeKey(k)); distance < least {
			key, least = k, distance
		}
	}
	allowed := 1
	if len(word) > 5 {
		allowed = 2
	}
	return key, least <= allowed
}

// normalizeKey makes snake_case, kebab-case and camelCase equal.
func normalizeKey(key string) string {
	return strings.ToLower(strings.ReplaceAll(strings.ReplaceAll(key, "_", ""), "-", ""))
}

// editDistance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func editDistance(a, b string) int {
	older, previous, current := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range previous {
		previous[j] = j
	}
	for i := 1; i <= len(a); i++ {
		current[0] = i
		for j := 1; j <= len(b); j++ {
			replace := previous[j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			current[j] = min(replace, previous[j]+1, current[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				current[j] = min(current[j], older[j-2]+1)
			}
		}
		older, previous, current = previous, current, older
	}
	return previous[len(b)]
}
