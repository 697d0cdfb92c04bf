package thermos

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Object is a decoded JSON object.
type Object = map[string]any

// Meaning returns what the executor makes of its data, as decoded JSON: with defaults filled in, without the keys that
// it never reads, with processes by name and orders as a sorted list of pairs, and with sizes in whole MB. Keys and
// values that are not in the schema stay as they are written. Under a limit on concurrency, the order of the processes
// decides which start first, and so is kept, as "process_order".
//
// It returns false if only the executor could say, and the data must then be compared as bytes.
func Meaning(data string) (Object, bool) {
	job, ok := parse(data)
	task, hasTask := job["task"].(Object)
	if !ok || !hasTask || job["instance"] != nil || holds(job, isUnreadable) { // "instance" selects an older format
		return nil, false
	}
	// The executor fills in nothing under "container", so it may hold Docker's own {{templates}}.
	if _, ok := job["container"].(Object); ok {
		delete(job, "container")
	}
	if holds(job, hasOpenReference) {
		return nil, false
	}
	jobSchema(job)
	if names := processNames(task["processes"]); task["max_concurrency"] != int64(0) && len(names) > 1 {
		task["process_order"] = names
	}
	object(map[string]rule{"processes": processesByName, "constraints": orderedPairs})(task)
	return job, true
}

func parse(data string) (job Object, ok bool) {
	decoder := json.NewDecoder(strings.NewReader(data))
	decoder.UseNumber()
	ok = json.Valid([]byte(data)) && decoder.Decode(&job) == nil && job != nil
	return job, ok
}

// holds reports whether any key or value in decoded JSON passes a test.
func holds(value any, test func(any) bool) bool {
	switch v := value.(type) {
	case Object:
		for key, member := range v {
			if test(key) || holds(member, test) {
				return true
			}
		}
		return false
	case []any:
		return slices.ContainsFunc(v, func(item any) bool { return holds(item, test) })
	}
	return test(value)
}

// isUnreadable is true of null, which the executor refuses under any key, and of text that decoding has damaged.
func isUnreadable(value any) bool {
	s, _ := value.(string)
	return value == nil || strings.ContainsRune(s, utf8.RuneError)
}

// closedReference matches the references whose value does not depend on anything that Meaning leaves out.
var closedReference = regexp.MustCompile(`\{\{((mesos|thermos)\.[^{}]+|role|environment)\}\}`)

// hasOpenReference is true of text such as "{{cluster}}" or "{{processes[0].name}}", which can make any key, and any
// order, count.
func hasOpenReference(value any) bool {
	s, _ := value.(string)
	for closedReference.MatchString(s) { // references nest
		s = closedReference.ReplaceAllString(s, "0")
	}
	return anyPlaceholder.MatchString(s)
}

// A rule returns the normal form of a key's value. Nil stands for an absent key, in both.
type rule func(any) any

var jobSchema = object(map[string]rule{
	"task": object(map[string]rule{
		"name":              unread[string],
		"resources":         resourcesSchema,
		"processes":         each(processSchema),
		"max_failures":      integerOr(1),
		"max_concurrency":   integerOr(0),
		"finalization_wait": integerOr(30),
	}),
	"health_check_config": objectOr("", object(map[string]rule{
		"health_checker":            objectOr("http", healthChecker),
		"initial_interval_secs":     floatOr(15),
		"interval_secs":             floatOr(10),
		"timeout_secs":              floatOr(1),
		"max_consecutive_failures":  integerOr(0),
		"min_consecutive_successes": integerOr(1),
	})),
	"lifecycle": objectOr("http", object(map[string]rule{"http": object(map[string]rule{
		"port":                        or(HealthPort),
		"graceful_shutdown_endpoint":  or("/quitquitquit"),
		"shutdown_endpoint":           or("/abortabortabort"),
		"graceful_shutdown_wait_secs": integerOr(5),
		"shutdown_wait_secs":          integerOr(5),
	})})),
	"announce": announcer,

	// The official client writes these too. What counts is the like-named field of the task's configuration, if any.
	"cluster": unread[string], "name": unread[string], "contact": unread[string], "tier": unread[string],
	"cron_schedule": unread[string], "cron_collision_policy": unread[string],
	"service": unread[bool], "production": unread[bool], "enable_hooks": unread[bool],
	"instances": unread[json.Number], "priority": unread[json.Number], "max_task_failures": unread[json.Number],
	"constraints": unread[Object], "container": unread[Object], "executor_config": unread[Object],
	"partition_policy": unread[Object], "sla_policy": unread[Object], "task_links": unread[Object],
	"update_config": unread[Object], "metadata": unread[[]any],
})

var resourcesSchema = object(map[string]rule{"cpu": float, "ram": wholeMB, "disk": wholeMB, "gpu": integerOr(0)})

var processSchema = object(map[string]rule{
	"max_failures": integerOr(1),
	"min_duration": integerOr(5),
	"daemon":       or(false),
	"ephemeral":    or(false),
	"final":        or(false),
	"resources":    unread[Object],
	"logger":       logger, // it has no default: without one, the executor's flags decide
})

// object applies a rule to each of some keys.
func object(rules map[string]rule) rule {
	return func(value any) any {
		if o, ok := value.(Object); ok {
			for key, normal := range rules {
				o[key] = normal(o[key])
				if o[key] == nil {
					delete(o, key)
				}
			}
		}
		return value
	}
}

// each applies a rule to the items of a list.
func each(normal rule) rule {
	return func(value any) any {
		list, _ := value.([]any)
		for i := range list {
			list[i] = normal(list[i])
		}
		return value
	}
}

// objectOr takes an absent object for an empty one, or for one with an empty object under key.
func objectOr(key string, normal rule) rule {
	return func(value any) any {
		switch {
		case value != nil:
			return normal(value)
		case key == "":
			return normal(Object{})
		}
		return normal(Object{key: Object{}})
	}
}

func or[T string | bool | json.Number](fallback T) rule {
	return func(value any) any {
		if value == nil {
			return fallback
		}
		return value
	}
}

// unread leaves a value out, unless it has another type, for which the executor may refuse the data.
func unread[T any](value any) any {
	if _, ok := value.(T); ok {
		return nil
	}
	return value
}

// asInteger reads 5 and 5.0, without the rounding of a float.
func asInteger(value any) (int64, bool) {
	number, _ := value.(json.Number)
	n, err := strconv.ParseInt(strings.TrimSuffix(string(number), ".0"), 10, 64)
	return n, err == nil
}

func integerOr(fallback int64) rule {
	return func(value any) any {
		if n, ok := asInteger(value); ok {
			return n
		}
		return cmp.Or[any](value, fallback)
	}
}

func wholeMB(value any) any {
	const bytesPerMB = 1 << 20
	if n, ok := asInteger(value); ok {
		return n - n%bytesPerMB
	}
	return value
}

func float(value any) any {
	number, _ := value.(json.Number)
	if f, err := number.Float64(); err == nil {
		return f
	}
	return value
}

func floatOr(fallback float64) rule {
	return func(value any) any { return cmp.Or[any](float(value), fallback) }
}

func healthChecker(value any) any {
	if o, ok := value.(Object); ok && o["shell"] != nil {
		return object(map[string]rule{"http": unread[Object]})(o)
	}
	return object(map[string]rule{"http": object(map[string]rule{
		"endpoint": or("/health"), "expected_response": or("ok"), "expected_response_code": integerOr(0),
	})})(value)
}

func logger(value any) any {
	rotate := object(map[string]rule{"log_size": integerOr(100 << 20), "backups": integerOr(5)})
	if o, _ := value.(Object); o["mode"] == nil || o["mode"] == "standard" {
		rotate = unread[Object]
	}
	return object(map[string]rule{"destination": or("file"), "mode": or("standard"), "rotate": rotate})(value)
}

func announcer(value any) any {
	if o, ok := value.(Object); ok {
		o["primary_port"] = or("http")(o["primary_port"])
		if o["portmap"] == nil {
			o["portmap"] = Object{"aurora": o["primary_port"]}
		}
	}
	return value
}

func processNames(value any) (names []any) {
	list, _ := value.([]any)
	for _, item := range list {
		process, _ := item.(Object)
		names = append(names, process["name"])
	}
	return names
}

// processesByName maps each name to its process. Those of one name stay a list, whose order decides the one that runs.
func processesByName(value any) any {
	list, ok := value.([]any)
	if !ok {
		return value
	}
	named := map[string][]any{}
	for _, item := range list {
		process, _ := item.(Object)
		name, ok := process["name"].(string)
		if !ok || anyPlaceholder.MatchString(name) { // two names may then come to the same
			name = ""
		}
		named[name] = append(named[name], item)
	}
	byName := Object{}
	for name, processes := range named {
		byName[name] = processes
		if len(processes) == 1 {
			byName[name] = processes[0]
		}
	}
	return byName
}

// orderedPairs cuts each order into pairs of a process and its follower, which is all that the runner keeps of them.
func orderedPairs(value any) any {
	list, ok := value.([]any)
	if !ok && value != nil {
		return value
	}
	pairs := map[[2]string]bool{}
	for _, item := range list {
		constraint, _ := item.(Object)
		order, _ := constraint["order"].([]any)
		isOdd := func(name any) bool { return unread[string](name) != nil }
		if len(constraint) != 1 || len(order) == 0 || slices.ContainsFunc(order, isOdd) {
			return value
		}
		for i := 1; i < len(order); i++ {
			first, _ := order[i-1].(string)
			then, _ := order[i].(string)
			pairs[[2]string{first, then}] = true
		}
	}
	sorted := []any{}
	byNames := func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }
	for _, pair := range slices.SortedFunc(maps.Keys(pairs), byNames) {
		sorted = append(sorted, Object{"order": []any{pair[0], pair[1]}})
	}
	return sorted
}
