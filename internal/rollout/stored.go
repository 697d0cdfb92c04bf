package rollout

import (
	"context"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Match says which stored configurations stand for a wanted one: those that mean the same.
type Match struct {
	// AnyOwner is set if the user has named no owner. The stored one then stays, even if something else changes.
	AnyOwner bool
	// OtherData, if not empty, is executor data that counts as the wanted data does.
	OtherData string
	// Secrets are values to mask in changes, besides what looks like a secret.
	Secrets []string
}

// MatchFor returns the match for a kiruna.Job with this owner, which may be nil, and these secrets.
func MatchFor(owner *string, secrets []string) Match {
	return Match{AnyOwner: owner == nil, Secrets: secrets}
}

// Changes lists what differs in meaning between a stored configuration and the desired one, which the scheduler has
// filled in.
func (m Match) Changes(stored, desired *aurora.TaskConfig) []taskconfig.Change {
	wanted := *desired
	if m.AnyOwner {
		wanted.Owner = stored.Owner
	}
	changes := taskconfig.Changes(stored, &wanted, m.Secrets...)
	if len(changes) > 0 && m.OtherData != "" {
		wanted.ExecutorConfig = &aurora.ExecutorConfig{Name: aurora.AURORA_EXECUTOR_NAME, Data: m.OtherData}
		if taskconfig.Same(stored, &wanted) {
			return nil
		}
	}
	return changes
}

// Config returns the configuration to send for a wanted one. same tells whether the stored one means the same.
func (m Match) Config(wanted, stored *aurora.TaskConfig, same bool) *aurora.TaskConfig {
	config := *wanted
	switch {
	case same:
		// The scheduler may refuse the Docker parameters that it has put in itself. It will put them in again.
		config = *stored
		config.Container = wanted.Container
	case m.AnyOwner:
		config.Owner = stored.Owner
	}
	return AsStored(&config)
}

// AsStored undoes what reading does to the owner that gorealis gives an update: it has no user, which is read as "".
func AsStored(config *aurora.TaskConfig) *aurora.TaskConfig {
	if config.Owner == nil || config.Owner.User != "" {
		return config
	}
	restored := *config
	restored.Owner = &aurora.Identity{User: rpc.Absent}
	return &restored
}

// Sendable returns a stored configuration in a form that the scheduler takes, and stores as the same again. A scheduler
// that fills in Docker parameters may refuse any that it is sent, even its own, so those are left out.
func Sendable(ctx context.Context, c Reader, stored *aurora.TaskConfig) (*aurora.TaskConfig, error) {
	stored = AsStored(stored)
	if len(dockerParameters(stored)) == 0 {
		return stored, nil
	}
	bare := *stored
	bare.Container = &aurora.Container{Docker: &aurora.DockerContainer{Image: stored.Container.Docker.Image}}

	// Only the diff of a job with no tasks shows what would be filled in.
	probe := bare
	probe.Job = &aurora.JobKey{Role: stored.Job.Role, Environment: stored.Job.Environment, Name: "kiruna-no-such-job"}
	probe.SlaPolicy = nil // which is judged by the count
	request := &aurora.JobUpdateRequest{TaskConfig: &probe, InstanceCount: 1, Settings: &aurora.JobUpdateSettings{}}
	d, err := readDiff(ctx, c, request)
	if err != nil {
		return stored, err
	}
	if slices.EqualFunc(dockerParameters(d.desired), dockerParameters(stored), (*aurora.DockerParameter).Equals) {
		return &bare, nil
	}
	return stored, nil
}

func dockerParameters(config *aurora.TaskConfig) []*aurora.DockerParameter {
	if config == nil || config.Container == nil || config.Container.Docker == nil {
		return nil
	}
	return config.Container.Docker.Parameters
}

// ReadDiff returns what a request would do if the scheduler compared meanings, with a request that does just that.
// That request must not be sent if there is no change.
func (m Match) ReadDiff(ctx context.Context, c Reader, request *aurora.JobUpdateRequest) (*Diff, error) {
	d, err := readDiff(ctx, c, request)
	if err != nil {
		return nil, err
	}
	configs, instances := d.Groups(Update, Keep, Remove)
	if len(configs) == 0 || len(d.Instances(Add, Update)) == 0 {
		return d, nil
	}
	desired, err := d.Desired(ctx, c)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(configs, func(a, b *aurora.TaskConfig) int { return len(instances[b]) - len(instances[a]) })
	same := slices.DeleteFunc(slices.Clone(configs), func(stored *aurora.TaskConfig) bool {
		return len(m.Changes(stored, desired)) > 0
	})
	if len(same) == 0 {
		d.Request.TaskConfig = m.Config(request.TaskConfig, configs[0], false)
		return d, nil
	}
	var keptAny bool
	for _, stored := range same {
		for _, id := range instances[stored] {
			if d.actions[id] == Update {
				d.actions[id], keptAny = Keep, true
			}
		}
	}
	if keptAny || !taskconfig.Equal(same[0], desired) {
		// A request has one configuration, and instances may hold several forms of one meaning, or a form that cannot
		// be sent back exactly. Only a scope leaves them all alone.
		settings := *request.Settings
		settings.UpdateOnlyTheseInstances = task.Ranges(d.Instances(Add, Update, Remove))
		d.Request.TaskConfig, d.Request.Settings = m.Config(request.TaskConfig, same[0], true), &settings
	}
	return d, nil
}
