package task

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

var identifier = regexp.MustCompile(`^[\w.-]{1,255}$`)

// IsIdentifier reports whether the scheduler takes s as a part of a key.
func IsIdentifier(s string) bool { return identifier.MatchString(s) }

// ParseJobKey parses "role/environment/name".
func ParseJobKey(s string) (aurora.JobKey, error) {
	parts, err := splitKey(s, "role", "environment", "name")
	if err != nil {
		return aurora.JobKey{}, fmt.Errorf("job key %.800q: %w", s, err)
	}
	return aurora.JobKey{Role: parts[0], Environment: parts[1], Name: parts[2]}, nil
}

// FormatJobKey returns "role/environment/name".
func FormatJobKey(key aurora.JobKey) string {
	return key.Role + "/" + key.Environment + "/" + key.Name
}

// UpdateKey names an update. It is kiruna.UpdateKey.
type UpdateKey struct {
	Job aurora.JobKey
	ID  string
}

// ParseUpdateKey parses "role/environment/name/id".
func ParseUpdateKey(s string) (UpdateKey, error) {
	parts, err := splitKey(s, "role", "environment", "name", "id")
	if err != nil {
		return UpdateKey{}, fmt.Errorf("update key %.1100q: %w", s, err)
	}
	return UpdateKey{aurora.JobKey{Role: parts[0], Environment: parts[1], Name: parts[2]}, parts[3]}, nil
}

// UpdateKeyOf converts a generated key. Nil gives the zero key.
func UpdateKeyOf(key *aurora.JobUpdateKey) UpdateKey {
	if key == nil || key.Job == nil {
		return UpdateKey{}
	}
	return UpdateKey{*key.Job, key.ID}
}

// Thrift returns the generated form of the key.
func (k UpdateKey) Thrift() *aurora.JobUpdateKey {
	return &aurora.JobUpdateKey{Job: &k.Job, ID: k.ID}
}

// String returns "role/environment/name/id", or "" for the zero key.
func (k UpdateKey) String() string {
	if k == (UpdateKey{}) {
		return ""
	}
	return FormatJobKey(k.Job) + "/" + k.ID
}

// MarshalText implements [encoding.TextMarshaler].
func (k UpdateKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (k *UpdateKey) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*k = UpdateKey{}
		return nil
	}
	*k, err = ParseUpdateKey(string(text))
	return err
}

func splitKey(s string, names ...string) ([]string, error) {
	parts := strings.SplitN(s, "/", len(names)+1)
	if len(parts) != len(names) {
		return nil, fmt.Errorf("want %s", strings.Join(names, "/"))
	}
	for i, part := range parts {
		if !IsIdentifier(part) {
			return nil, fmt.Errorf("the %s must be 1 to 255 letters, digits, '_', '-' or '.'", names[i])
		}
	}
	return parts, nil
}

// InScope reports whether a job's key agrees with those parts of scope that are not empty.
func InScope(job, scope aurora.JobKey) bool {
	matches := func(got, want string) bool { return want == "" || got == want }
	return matches(job.Role, scope.Role) && matches(job.Environment, scope.Environment) && matches(job.Name, scope.Name)
}

// CompareJobs orders jobs by role, then environment, then name.
func CompareJobs(a, b aurora.JobKey) int {
	return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Environment, b.Environment), cmp.Compare(a.Name, b.Name))
}

// CompareInstances orders one job's tasks by instance.
func CompareInstances(a, b *aurora.ScheduledTask) int {
	return cmp.Compare(a.AssignedTask.InstanceId, b.AssignedTask.InstanceId)
}

// InstanceKey names one instance of a job. Unlike the generated key, it can be the key of a map.
type InstanceKey struct {
	Job aurora.JobKey
	ID  int32
}

// InstanceOf returns the instance that a task runs.
func InstanceOf(t *aurora.ScheduledTask) InstanceKey {
	return InstanceKey{JobOf(t), t.AssignedTask.InstanceId}
}

// JobOf returns the job that a task belongs to.
func JobOf(t *aurora.ScheduledTask) aurora.JobKey { return *t.AssignedTask.Task.Job }

// CheckPatterns fails if a pattern of jobs, such as "infra/*/log-*", is malformed or can match none.
func CheckPatterns[P ~string](patterns ...P) error {
	for _, p := range patterns {
		if _, err := path.Match(string(p), ""); err != nil {
			return fmt.Errorf("pattern %q: %w", p, err)
		}
		if parts := strings.Split(string(p), "/"); len(parts) != 3 || slices.Contains(parts, "") {
			return fmt.Errorf("pattern %q can match no job: want role/environment/name, such as infra/*/*", p)
		}
	}
	return nil
}

// MatchesAny reports whether a job matches one of the patterns.
func MatchesAny[P ~string](job aurora.JobKey, patterns ...P) bool {
	return slices.ContainsFunc(patterns, func(p P) bool {
		matched, _ := path.Match(string(p), FormatJobKey(job)) // a malformed one matches none
		return matched
	})
}
