package thermos

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Problem is a setting that the executor loads, and then does not carry out as it is written.
type Problem struct {
	// Field is the setting's path in a Kiruna job file.
	Field, Message string
	// Fatal means that no task can run, however the agents are set up.
	Fatal bool
}

// maxRuns is how many times Thermos runs one process, whatever the results.
const maxRuns = 100

// harmlessPercent matches what survives when Thermos uses a path as a Python format string.
var harmlessPercent = regexp.MustCompile(`%%|%[-+ #.\d]*[hlL]?[sr]`)

type checker []Problem

func (c *checker) add(found, fatal bool, field, message string) {
	if found {
		*c = append(*c, Problem{Field: field, Message: message, Fatal: fatal})
	}
}

func (c *checker) warn(found bool, field, message string) { c.add(found, false, field, message) }

// Check returns the job's problems.
func (j Job) Check() []Problem {
	processes := j.Task.Processes
	if len(processes) == 0 {
		return nil
	}
	var c checker
	for i, p := range processes {
		c.process(fmt.Sprintf("processes[%d]", i), p)
	}
	c.warn(!slices.ContainsFunc(processes, func(p Process) bool { return !p.Ephemeral && !p.Final }),
		"processes", "are all ephemeral or final, so the task finishes at once")
	c.warn(j.Task.FinalizationWait == 0 && slices.ContainsFunc(processes, func(p Process) bool { return p.Final }),
		"finalization_wait", "is 0s, so the final processes never run")
	if h := j.HealthCheck; h != nil {
		// Not fatal: an executor that was given no ZooKeeper does not announce, and uses only the portmap.
		c.warn(j.Announce != nil && h.InitialInterval == 0 && h.MaxFailures == 0, "health_check.initial_interval",
			"is 0s with no max_failures, which leaves the announcer no time to reach ZooKeeper: every task that announces will fail")
		if h.Checker.Shell != nil {
			c.ascii("health_check.command", h.Checker.Shell.Command)
		} else if h.Checker.HTTP != nil {
			c.httpCheck(*h.Checker.HTTP)
		}
	}
	if l := j.Lifecycle; l != nil && l.HTTP != nil {
		c.taskID("lifecycle.graceful_endpoint", l.HTTP.GracefulEndpoint)
		c.taskID("lifecycle.shutdown_endpoint", l.HTTP.ShutdownEndpoint)
	}
	if j.Announce != nil {
		c.taskID("announce.zk_path", j.Announce.ZKPath)
	}
	return c
}

func (c *checker) process(field string, p Process) {
	// The runner dies only when it comes to the process, so a task with a bad final process runs until then.
	crashes := strings.Contains(harmlessPercent.ReplaceAllString(p.Name, ""), "%")
	c.add(strings.Contains(p.Name, "%"), !p.Final && crashes,
		field+".name", "has a '%', which can crash Thermos's runner and lose the task")
	c.add(p.Logger != nil && p.Logger.Rotate != nil && p.Logger.Rotate.Backups == 0, !p.Final,
		field+".logs.backups", "must be at least 1: with 0, Thermos's runner crashes and the task is lost")
	c.ascii(field+".name", p.Name)
	c.ascii(field+".command", p.Cmdline)
	limit := fmt.Sprintf("Thermos fails any process once it has run %d times", maxRuns)
	c.warn(p.Daemon, field+".daemon", "does not restart the process for ever: "+limit)
	c.warn(p.MaxFailures == 0 || p.MaxFailures > maxRuns, field+".max_failures", "is capped: "+limit)
}

func (c *checker) httpCheck(h HTTPChecker) {
	const field = "health_check.expected_response"
	c.add(strings.TrimSpace(h.Response) != h.Response || !isASCII(h.Response), true,
		field, "can never match: it must be ASCII, with no space or line break around it")
	// Thermos discards the body of any answer but a 2xx.
	noBody := h.Code == http.StatusNoContent || h.Code >= 100 && h.Code < 200 || h.Code >= 300 && h.Code < 600
	c.add(noBody && h.Response != "", true,
		field, fmt.Sprintf(`must be "" (the default is "ok"), since Thermos sees no body with status %d`, h.Code))
	c.warn(h.Response == "" && h.Code == 0, field, "is empty and no status is expected, so even a 500 is healthy")
	c.taskID(field, h.Response)
	c.taskID("health_check.endpoint", h.Endpoint)
}

func (c *checker) ascii(field, s string) {
	c.warn(!isASCII(s), field, "is not ASCII, so it cannot run unless the agent's locale is UTF-8")
}

func (c *checker) taskID(field, s string) {
	c.warn(strings.Contains(s, "{{thermos.task_id}}"), field,
		"keeps {{thermos.task_id}} as written: Thermos fills it in only for processes and commands")
}

// BlockedProcess returns the first process that a cycle in the orders keeps from starting.
func BlockedProcess(orders [][]string) (name string, found bool) {
	waitsFor := map[string]int{}
	followers := map[string][]string{}
	for _, names := range orders {
		for i := 1; i < len(names); i++ {
			waitsFor[names[i]]++
			followers[names[i-1]] = append(followers[names[i-1]], names[i])
		}
	}
	var ready []string
	for name := range followers {
		if waitsFor[name] == 0 {
			ready = append(ready, name)
		}
	}
	for ; len(ready) > 0; ready = ready[1:] {
		for _, next := range followers[ready[0]] {
			waitsFor[next]--
			if waitsFor[next] == 0 {
				ready = append(ready, next)
			}
		}
	}
	for _, name := range slices.Concat(orders...) {
		if waitsFor[name] > 0 {
			return name, true
		}
	}
	return "", false
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII })
}
