package python

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	floatPattern = regexp.MustCompile(`^[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$`)
	escape       = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)
)

// respellNumber turns such numbers as 0755 and 10L into ones that Starlark reads.
func respellNumber(text string) (string, error) {
	if floatPattern.MatchString(text) && strings.ContainsAny(text, ".eE") {
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return strconv.FormatFloat(f, 'e', -1, 64), nil
		}
	} else if n, ok := parseInt(strings.TrimSuffix(strings.ToLower(text), "l"), 0); ok {
		return n.String(), nil
	}
	return "", fmt.Errorf("cannot read the number %.64q", text)
}

func parseInt(text string, base int) (*big.Int, bool) {
	if len(text) > maxIntBits || strings.Contains(text, "_") {
		return nil, false
	}
	n, ok := new(big.Int).SetString(text, base)
	return n, ok && n.BitLen() <= maxIntBits
}

// stringValue returns the value of a literal, as UTF-8 whether it is a str or a unicode.
func stringValue(prefix, body string, fileIsUTF8 bool) (value string, err error) {
	isUnicode := strings.HasPrefix(prefix, "u")
	switch {
	case isUnicode && !fileIsUTF8 && !isASCII(body):
		return "", errors.New(`Python 2 would garble the characters outside ASCII in this u'' literal; make "# coding: utf-8" the file's first line`) //nolint:staticcheck // Python is a name
	case prefix == "ur" && strings.Contains(strings.ToLower(body), `\u`):
		return "", Unsupported(`\u in a ur'' literal`, "use a u'' literal")
	case strings.HasSuffix(prefix, "r"):
		value = body
	default:
		value = escape.ReplaceAllStringFunc(body, func(sequence string) string {
			text, ok := unescape(sequence, isUnicode)
			if !ok {
				err = Unsupported(fmt.Sprintf("the escape %q", sequence), "write the character itself")
			}
			return text
		})
	}
	if err == nil && !utf8.ValidString(value) {
		err = errors.New("the string is not UTF-8 text")
	}
	return value, err
}

func unescape(sequence string, isUnicode bool) (string, bool) {
	c, digits, base := sequence[1], sequence[2:], 16
	if i := strings.IndexByte(`abfnrtv\'"`, c); i >= 0 {
		return "\a\b\f\n\r\t\v\\'\""[i : i+1], true
	}
	switch {
	case c == '\n':
		return "", true
	case c >= '0' && c <= '7':
		digits, base = sequence[1:], 8
	case c == 'x', isUnicode && (c == 'u' || c == 'U' || c == 'N'):
	default:
		return sequence, true // an unknown escape keeps its backslash
	}
	code, err := strconv.ParseInt(digits, base, 32)
	if isUnicode {
		return string(rune(code)), err == nil && utf8.ValidRune(rune(code))
	}
	return string([]byte{byte(code)}), err == nil
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool { return c >= utf8.RuneSelf })
}
