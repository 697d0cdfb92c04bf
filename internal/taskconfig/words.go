package taskconfig

import (
	"regexp"
	"strings"
)

const (
	// shortValue is the length up to which a value is shown whole.
	shortValue = 40
	// wordsAround is how many words are shown on each side of a change.
	wordsAround = 2
	// maxComparisons bounds the search for the words that two values share.
	maxComparisons = 1 << 20
)

// word is a word of a JSON value, with what separates it from the next.
var word = regexp.MustCompile(`(?:\\[^n]|[^ ,:;\\])*(?:\\n|[ ,:;])*`)

// changedWords cuts two JSON values down to the words that differ, and a few around them.
func changedWords(old, next string) (string, string) {
	if max(len(old), len(next)) <= shortValue {
		return old, next
	}
	var before, after strings.Builder
	for i, run := range alignWords(word.FindAllString(old, -1), word.FindAllString(next, -1)) {
		same := run.same
		head, tail := wordsAround, wordsAround
		if i == 0 {
			head = 0
		}
		if len(run.old)+len(run.next) == 0 {
			tail = 0
		}
		shown := strings.Join(same, "")
		if len(same) > head+tail+1 {
			shown = strings.Join(same[:head], "") + "..."
			if tail > 0 {
				shown += " " + strings.Join(same[len(same)-tail:], "")
			}
		}
		before.WriteString(shown + strings.Join(run.old, ""))
		after.WriteString(shown + strings.Join(run.next, ""))
	}
	return before.String(), after.String()
}

// wordRun is some words that two values share, and those that follow in only one of them.
type wordRun struct{ same, old, next []string }

// alignWords cuts two lists of words into runs. After a difference it goes on from the nearest word that both have.
func alignWords(old, next []string) (runs []wordRun) {
	budget := maxComparisons
	for len(old)+len(next) > 0 {
		n := 0
		for n < min(len(old), len(next)) && old[n] == next[n] {
			n++
		}
		i, j := nearestMatch(old[n:], next[n:], &budget)
		runs = append(runs, wordRun{old[:n], old[n : n+i], next[n : n+j]})
		old, next = old[n+i:], next[n+j:]
	}
	return runs
}

// nearestMatch returns the positions of the first word that both lists have, or else their lengths.
func nearestMatch(old, next []string, budget *int) (i, j int) {
	for distance := 0; distance < len(old)+len(next) && *budget > 0; distance++ {
		for i := max(0, distance-len(next)+1); i <= min(distance, len(old)-1); i++ {
			if old[i] == next[distance-i] {
				return i, distance - i
			}
			*budget--
		}
	}
	return len(old), len(next)
}
