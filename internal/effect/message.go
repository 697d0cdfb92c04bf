package effect

import "regexp"

var tokenSuffix = regexp.MustCompile(`\s*\[kiruna \w+\]$`)

// WithoutToken undoes [Token.Sign]: a token means nothing to a person.
func WithoutToken(message string) string { return tokenSuffix.ReplaceAllString(message, "") }
