package taskconfig

import (
	"regexp"
	"slices"
	"strings"
)

var (
	wordStart = regexp.MustCompile(`([a-z\d])([A-Z])`)
	nonLetter = regexp.MustCompile(`[^a-z]+`)

	// These two match a name's words, in lower case with a space on each side of each.
	secretName = regexp.MustCompile(`(password|passwd|passphrase|secret|token|credential)s? ` +
		`| (pass|pwd|pw|creds) |\w ?keys? $|(api|access|private) ?key |(auth|authorization|cookie|sig|signature) $` +
		`| (db|user|admin|root|require|store|key|ssh)(pass|pwd?) `)
	harmlessName = regexp.MustCompile(` (file|path|dir|name|port|version|ttl|timeout|length|enabled|stdin) $` +
		`| (status|public|primary|partition|shard|sort|cache|routing) key $`)
)

// isSecretName reports whether a variable, a flag or a field with this name is likely to hold a secret.
func isSecretName(name string) bool {
	words := strings.ToLower(wordStart.ReplaceAllString(name, "$1 $2"))
	words = nonLetter.ReplaceAllString(" "+words+" ", " ")
	return secretName.MatchString(words) && !harmlessName.MatchString(words)
}

// SecretValues returns, in order, the values of the variables that have names such as db_password or apiToken.
func SecretValues(variables map[string]string) (values []string) {
	for name, value := range variables {
		value = strings.TrimSpace(value)
		if isSecretName(name) && value != "" && value != "true" && value != "false" {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// shellWord is one argument of a command. A quote at its end closes a string that began before it.
const shellWord = `(?:\\"(?s:.*?)\\"|"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'])` +
	`(?:\\.|["']*[^\s"'])*`

// secretPatterns find secrets in text. The last group of each is the secret. If there are two, the first is a name,
// which has to be that of a secret.
var secretPatterns = []*regexp.Regexp{
	regexp.MustCompile(`[?&]([\w.-]+)=([^\s&"']+)`),                                    // ?token=PW&
	regexp.MustCompile(`"([\w.-]+)(?:=|: ?)((?:\\.|[^"\\])+)"`),                        // "X-Api-Key: P W"
	regexp.MustCompile(`'([\w.-]+)(?:=|: ?)([^']+)'`),                                  // 'DB_PASSWORD=P W'
	regexp.MustCompile(`(?:^|[^\w?&.-]|&&)([\w.-]+) *= *(` + shellWord + `)`),          // DB_PASSWORD=PW
	regexp.MustCompile(`([\w.-]+)(?:\\?["'] *: *|: +)(` + shellWord + `)`),             // "password": "PW"
	regexp.MustCompile(`(?:^|[\s"'])(-[\w.-]+)(?:\s|\\\n)+(` + shellWord + `)`),        // --api-token PW
	regexp.MustCompile(`://[^\s:/]*:(\d*[^\s\d/]\S*|\d+|/\S*)@`),                       // postgres://app:PW@db
	regexp.MustCompile(`(?:sql|postgres|redis|amqp|mongo)[\w+]*://[^\s:/]*:(\S+)@`),    // where 123/PW is no port and path
	regexp.MustCompile(`(?i)https?://([^\s:/@]+)@`),                                    // https://TOKEN@host
	regexp.MustCompile(`\w:([^\s/]\S*)@(?:tcp|unix)\(`),                                // app:PW@tcp(db)
	regexp.MustCompile(`\s(?:-u ?|--(?:proxy-)?user[ =])["']?[^\s:]*:([^\s"']+)`),      // curl -u app:PW
	regexp.MustCompile(`\b(?:mysql\w*\s(?:.*?\s)?-p|sshpass -p ?)(` + shellWord + `)`), // mysql -pPW
	regexp.MustCompile(`\b(?:login\s(?:.*?\s)?-p|redis-cli\s(?:.*?\s)?-a) ?(` + shellWord + `)`),
	regexp.MustCompile(`\b(?:[Bb]earer|Basic) +([\w.~+/=-]+)`), // Authorization: Bearer PW
	regexp.MustCompile(`(?s)PRIVATE KEY-----(.*?)-----END`),
}

// flagName matches a word that is another flag, and so no value of the flag before it.
var flagName = regexp.MustCompile(`^--?[a-z][a-z_.-]*(=|$)`)

// shortSecret is the length below which a known value would be found by chance within other words.
const shortSecret = 4

// findSecrets reports, for each byte of a text, whether it is part of a secret.
func findSecrets(text string, known []string) []bool {
	secret := make([]bool, len(text))
	for _, pattern := range secretPatterns {
		for at := 0; at < len(text); {
			m := pattern.FindStringSubmatchIndex(text[at:])
			if m == nil {
				break
			}
			from, to := at+m[len(m)-2], at+m[len(m)-1]
			if pattern.NumSubexp() == 2 {
				name := text[at+m[2] : at+m[3]]
				isSwitch := name[0] == '-' && text[at+m[3]] != '=' && flagName.MatchString(text[from:to])
				if isSwitch || !isSecretName(name) {
					at += m[3] // its value may hold a secret of its own, as in --env=TOKEN=PW
					continue
				}
			}
			cover(secret, from, to)
			at = to
		}
	}
	for _, value := range known {
		pattern := regexp.QuoteMeta(strings.ToValidUTF8(value, "\uFFFD"))
		if len(value) < shortSecret {
			pattern = `(?:\b|^|\s)` + pattern + `(?:\b|$|\s)`
		}
		for _, m := range regexp.MustCompile(pattern).FindAllStringIndex(text, -1) {
			cover(secret, m[0], m[1])
		}
	}
	return secret
}

func cover(secret []bool, from, to int) {
	for i := from; i < to; i++ {
		secret[i] = true
	}
}
