package kiruna

import (
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Release is a job's own policy for its deploys. It is never sent to the scheduler.
// [Client.Deploy] heeds KeepCount and refuses a canary. Package canary heeds all but After, and package apply all.
type Release struct {
	// KeepCount leaves a running job at its size, as [DeployOptions.KeepCount] does.
	KeepCount bool `json:"keep_count,omitempty" yaml:"keep_count,omitempty"`
	// After names the jobs of the same cluster that must succeed first, each by its name or as role/environment/name.
	// A one-off job among them is a migration.
	After []string `json:"after,omitempty" yaml:"after,omitempty"`

	// Bake, WarmUp and Checks judge the job's canary, as the options of package canary do.
	Bake   time.Duration `json:"bake,omitempty" yaml:"bake,omitempty"`
	WarmUp time.Duration `json:"warm_up,omitempty" yaml:"warm_up,omitempty"`
	Checks []string      `json:"checks,omitempty" yaml:"checks,omitempty"`
	// OnFailure says what follows a failed canary: "hold", which is the default, or "rollback".
	OnFailure string `json:"on_failure,omitempty" yaml:"on_failure,omitempty"`
}

// After returns a key for each name in [Release.After]. A bare name has the job's own role and environment.
func (j Job) After() []aurora.JobKey {
	var keys []aurora.JobKey
	for _, name := range j.Release.After {
		key := aurora.JobKey{Role: j.Role, Environment: j.Environment, Name: name}
		if parts := strings.Split(name, "/"); len(parts) == 3 {
			key = aurora.JobKey{Role: parts[0], Environment: parts[1], Name: parts[2]}
		}
		keys = append(keys, key)
	}
	return keys
}

func (c *jobChecker) release(j Job) {
	r := j.Release
	for i, key := range j.After() {
		field, parts := indexedField("release.after", i), strings.Split(r.After[i], "/")
		misspelt := slices.ContainsFunc(parts, func(part string) bool { return !task.IsIdentifier(part) })
		c.require(!misspelt && (len(parts) == 1 || len(parts) == 3),
			field, "%.200q must be a job's name, or role/environment/name", r.After[i])
		c.require(key != j.Key(), field, "job %.200q cannot come after itself", r.After[i])
	}
	c.require(r.Bake >= 0, "release.bake", "must not be negative")
	c.require(r.WarmUp >= 0, "release.warm_up", "must not be negative")
	for i, check := range r.Checks {
		c.requiredText(indexedField("release.checks", i), check)
	}
	c.require(slices.Contains([]string{"", "hold", "rollback"}, r.OnFailure),
		"release.on_failure", "must be hold or rollback, not %.64q", r.OnFailure)
}
