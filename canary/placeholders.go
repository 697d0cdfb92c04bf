package canary

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// placeholder has double braces because PromQL itself uses ${name}, in label_replace.
var placeholder = regexp.MustCompile(`\{\{[^{}]*\}\}`)

// canaries are the tasks that a check is asked about.
type canaries struct {
	job   aurora.JobKey
	tasks []*aurora.ScheduledTask
}

// expand fills in a check's placeholders. With no tasks, it fails only for one that is unknown.
func (c canaries) expand(check string) (query string, err error) {
	query = placeholder.ReplaceAllStringFunc(check, func(found string) string {
		value, valueErr := c.valueOf(strings.TrimSpace(strings.Trim(found, "{}")))
		if valueErr != nil {
			err = fmt.Errorf("%s: %w", found, valueErr)
		}
		return value
	})
	return query, err
}

func (c canaries) valueOf(name string) (string, error) {
	var each func(*aurora.AssignedTask) []string
	switch port, named := strings.CutPrefix(name, "addresses."); {
	case name == "job": // a key has only letters, digits, '_', '-' and '.', which no string needs to escape
		return kiruna.FormatJobKey(c.job), nil
	case name == "role":
		return c.job.Role, nil
	case name == "environment":
		return c.job.Environment, nil
	case name == "name":
		return c.job.Name, nil
	case name == "instances":
		each = func(t *aurora.AssignedTask) []string { return []string{strconv.Itoa(int(t.InstanceId))} }
	case name == "hosts":
		each = func(t *aurora.AssignedTask) []string { return []string{t.SlaveHost} }
	case name == "addresses" || named:
		each = func(t *aurora.AssignedTask) (addresses []string) {
			for portName, number := range t.AssignedPorts {
				if !named || portName == port {
					addresses = append(addresses, net.JoinHostPort(t.SlaveHost, strconv.Itoa(int(number))))
				}
			}
			return addresses
		}
	default:
		return "", errors.New("unknown: use job, role, environment, name, instances, hosts, addresses or addresses.PORT")
	}

	var patterns []string
	for _, t := range c.tasks {
		values := each(t.AssignedTask)
		if len(values) == 0 {
			return "", errors.New("the job has no such port")
		}
		for _, value := range values {
			patterns = append(patterns, quotePattern(value))
		}
	}
	slices.Sort(patterns)
	return "(" + strings.Join(slices.Compact(patterns), "|") + ")", nil
}

var notPlain = regexp.MustCompile(`[^\w:-]`)

// quotePattern returns a pattern that matches only s, as it is written in a PromQL string. It has no quote of any kind,
// so it cannot end the string.
func quotePattern(s string) string {
	return notPlain.ReplaceAllStringFunc(s, func(char string) string {
		if char == "." {
			return "[.]"
		}
		return fmt.Sprintf(`\\x{%x}`, []rune(char)[0])
	})
}

// madeUp returns a canary that has the ports that a configuration asks for.
func madeUp(config *aurora.TaskConfig) canaries {
	ports := map[string]int32{}
	for _, name := range taskconfig.Sum(config.Resources).Ports {
		ports[name] = 0
	}
	assigned := &aurora.AssignedTask{SlaveHost: "host", AssignedPorts: ports}
	return canaries{*config.Job, []*aurora.ScheduledTask{{AssignedTask: assigned}}}
}

// checkPlaceholders fails if a check cannot be expanded for the tasks.
func (c canaries) checkPlaceholders(checks []string) error {
	for _, check := range checks {
		if _, err := c.expand(check); err != nil {
			return fmt.Errorf("check %#q: %w", check, err)
		}
	}
	return nil
}
