package kiruna

import "github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"

// UpdateKey names an update. Unlike the generated key, it is comparable.
type UpdateKey struct {
	Job aurora.JobKey
	ID  string
}

// String returns "role/env/name/id".
func (k UpdateKey) String() string {
	return k.Job.Role + "/" + k.Job.Environment + "/" + k.Job.Name + "/" + k.ID
}
