package input

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const maxHostName = 255

// The length is checked apart: as a counted repeat, it would take most of the command's time to start.
var hostName = regexp.MustCompile(`^[\pL\pN_:][\pL\pN_.:-]*$`)

// CheckHost refuses what could be neither a host's name or address, nor the start of one.
func CheckHost(name string) error {
	if len(name) > maxHostName || !hostName.MatchString(name) {
		return fmt.Errorf("%.80q is not a host name", name)
	}
	return nil
}

// Hosts reads a list of hosts: a JSON array of strings, or lines of names with commas between them and comments after
// a '#'. There is at least one.
func Hosts(path string) ([]string, error) {
	text, name, err := readText(path, 4096)
	if err != nil {
		return nil, err
	}
	parse := parseHostLines
	if strings.HasPrefix(strings.TrimSpace(text), "[") {
		parse = parseHostArray
	}
	hosts, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(hosts) == 0 {
		return nil, fmt.Errorf("%s lists no hosts", name)
	}
	return hosts, nil
}

func parseHostArray(text string) ([]string, error) {
	var hosts []string
	if err := json.Unmarshal([]byte(text), &hosts); err != nil {
		return nil, fmt.Errorf("want a JSON array of host names: %w", err)
	}
	for i := range hosts {
		hosts[i] = strings.TrimSpace(hosts[i])
		if err := CheckHost(hosts[i]); err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return hosts, nil
}

// parseHostLines does not split at spaces: in "agent-01 replaces agent-02" the second host is not meant.
func parseHostLines(text string) ([]string, error) {
	var hosts []string
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		for field := range strings.SplitSeq(line, ",") {
			host := strings.TrimFunc(field, func(r rune) bool { return unicode.IsSpace(r) || r == '"' })
			if host == "" {
				continue
			}
			if err := CheckHost(host); err != nil {
				return nil, fmt.Errorf("line %d: %w; put each on a line of its own, and '#' before a comment", i+1, err)
			}
			hosts = append(hosts, host)
		}
	}
	return hosts, nil
}
