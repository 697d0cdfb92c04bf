package jobfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A path, such as "processes[1].command", names a value within one job.

func (d *decoder) has(path string) bool {
	_, ok := d.given[path]
	return ok
}

// line returns the line of path or, if the job does not give it, of the nearest thing around it.
func (d *decoder) line(path string) int {
	for !d.has(path) && path != "" {
		path = parentOf(path)
	}
	return d.given[path].line
}

// rename records where fields of kiruna.Job come from: each maps to a path under at.
func (d *decoder) rename(at string, origins map[string]string) {
	for field, origin := range origins {
		d.origins[field] = strings.TrimPrefix(at+"."+origin, ".")
	}
}

// origin turns a path in kiruna.Job into the path that the file has for it.
func (d *decoder) origin(path string) string {
	for prefix := path; prefix != ""; prefix = parentOf(prefix) {
		if origin, ok := d.origins[prefix]; ok {
			return origin + path[len(prefix):]
		}
	}
	return path
}

func (d *decoder) fail(path, format string, args ...any) {
	d.errorf(d.line(path), path, format, args...)
}

func (d *decoder) warn(path, format string, args ...any) {
	d.warnf(d.line(path), path, format, args...)
}

// refuseZero refuses a zero that the file spells out, where a Job would take it for "use the default".
func (d *decoder) refuseZero(path string, isZero bool) {
	if isZero && d.has(path) && !d.failedAt(path) {
		d.fail(path, "must not be zero or empty; leave it out to get the default")
	}
}

// require refuses a job that does not give path.
func (d *decoder) require(path string) {
	if !d.has(path) && !d.failedAt(path) {
		d.fail(path, "is required")
	}
}

// requirePositive refuses a number that is absent, or not above zero.
func (d *decoder) requirePositive(path string, n int) {
	if n <= 0 && !d.failedAt(path) {
		d.fail(path, "is required, and must be above 0")
	}
}

// overridden warns of each of the paths that the job gives, since used takes their place.
func (d *decoder) overridden(used string, paths ...string) {
	for _, path := range paths {
		if d.has(path) {
			d.warn(path, "is ignored, since %s takes its place in %s", used, d.format.name)
		}
	}
}

// failedAt reports whether the value at path may be zero only because it could not be read: it has an error itself,
// or it is absent from a mapping that has one, such as a misspelt key.
func (d *decoder) failedAt(path string) bool {
	return slices.ContainsFunc(d.jobErrors(), func(p Problem) bool {
		return p.Field == path || !d.has(path) && (p.Field == "" || strings.HasPrefix(path, p.Field+"."))
	})
}

// jobErrors returns the errors found in this job so far.
func (d *decoder) jobErrors() []Problem { return d.errors[d.firstError:] }

var simpleKey = regexp.MustCompile(`^[\w-]{1,64}$`)

func join(path, key string) string {
	if !simpleKey.MatchString(key) {
		key = fmt.Sprintf("%.64q", key)
	}
	if path == "" {
		return key
	}
	return path + "." + key
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

func parentOf(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }
