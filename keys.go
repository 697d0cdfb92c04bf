package kiruna

import (
	"strings"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// ParseJobKey parses "role/environment/name".
func ParseJobKey(s string) (aurora.JobKey, error) {
	parts, err := splitKey(s, "role", "environment", "name")
	if err != nil {
		return aurora.JobKey{}, errors.WithMessagef(err, "job key %.800q", s)
	}
	return aurora.JobKey{Role: parts[0], Environment: parts[1], Name: parts[2]}, nil
}

// FormatJobKey returns "role/environment/name".
func FormatJobKey(key aurora.JobKey) string {
	return key.Role + "/" + key.Environment + "/" + key.Name
}

// UpdateKey names an update. Unlike the generated key it is comparable, and its text is
// "role/environment/name/id", so another process can parse it and wait on the update.
type UpdateKey struct {
	Job aurora.JobKey
	ID  string
}

// ParseUpdateKey parses "role/environment/name/id".
func ParseUpdateKey(s string) (UpdateKey, error) {
	parts, err := splitKey(s, "role", "environment", "name", "id")
	if err != nil {
		return UpdateKey{}, errors.WithMessagef(err, "update key %.1100q", s)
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
		return nil, errors.Errorf("want %s", strings.Join(names, "/"))
	}
	for i, part := range parts {
		if !jobIdentifier.MatchString(part) {
			return nil, errors.Errorf("the %s must be 1 to 255 letters, digits, '_', '-' or '.'", names[i])
		}
	}
	return parts, nil
}
