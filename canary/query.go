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

// expand fills in a check's placeholders. With no tasks, it fails only for one that is unknown.
func expand(check string, job aurora.JobKey, tasks []*aurora.ScheduledTask) (query string, err error) {
	query = placeholder.ReplaceAllStringFunc(check, func(found string) string {
		value, valueErr := valueOf(strings.TrimSpace(strings.Trim(found, "{}")), job, tasks)
		if valueErr != nil {
			err = fmt.Errorf("%s: %w", found, valueErr)
		}
		return value
	})
	return query, err
}

func valueOf(name string, job aurora.JobKey, tasks []*aurora.ScheduledTask) (string, error) {
	var each func(*aurora.AssignedTask) []string
	switch port, named := strings.CutPrefix(name, "addresses."); {
	case name == "job": // a key has only letters, digits, '_', '-' and '.', which no string needs to escape
		return kiruna.FormatJobKey(job), nil
	case name == "role":
		return job.Role, nil
	case name == "environment":
		return job.Environment, nil
	case name == "name":
		return job.Name, nil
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
	for _, t := range tasks {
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

// sampleTasks returns a made-up task that has the ports that a configuration asks for.
func sampleTasks(config *aurora.TaskConfig) []*aurora.ScheduledTask {
	ports := map[string]int32{}
	for _, name := range taskconfig.Sum(config.Resources).Ports {
		ports[name] = 0
	}
	return []*aurora.ScheduledTask{{AssignedTask: &aurora.AssignedTask{SlaveHost: "host", AssignedPorts: ports}}}
}

// checkPlaceholders fails if a check cannot be expanded for the tasks.
func checkPlaceholders(checks []string, job aurora.JobKey, tasks []*aurora.ScheduledTask) error {
	for _, check := range checks {
		if _, err := expand(check, job, tasks); err != nil {
			return fmt.Errorf("check %#q: %w", check, err)
		}
	}
	return nil
}
