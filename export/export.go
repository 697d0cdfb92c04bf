// Package export reads running jobs and cron jobs back from a scheduler, as jobs that can be written to a file with
// package jobfile and deployed again without a restart.
package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Result is one exported job.
type Result struct {
	// Job has no field set that could be left out. It names no owner, so that a deploy keeps the stored one, and has no
	// Update, since a job does not keep those settings.
	Job kiruna.Job
	// Exact says that Job is valid, and was found to mean the same as every instance or the cron template.
	Exact bool
	// Notes say why Job is not exact, or why it has its Thermos data whole under Executor. They repeat no command or
	// data.
	Notes []string
}

// Jobs exports the active jobs and cron jobs in a scope, in order of key. The scope must have a role; an empty
// environment or name matches any. If there is no such job, the error is [kiruna.ErrNotFound]. It only reads.
//
// Of a job whose instances differ, it exports the configuration that most of them have. A drain's spare is not
// counted, and Docker parameters that the scheduler fills in are left out.
func Jobs(ctx context.Context, client *kiruna.Client, scope aurora.JobKey) ([]Result, error) {
	if scope.Role == "" {
		return nil, errors.New("export jobs: no role given")
	}
	results, err := read(ctx, client, scope)
	if err == nil && len(results) == 0 {
		err = fmt.Errorf("no active job or cron job: %w", kiruna.ErrNotFound)
	}
	if err != nil {
		environment, name := cmp.Or(scope.Environment, "*"), cmp.Or(scope.Name, "*")
		return nil, fmt.Errorf("export %s/%s/%s: %w", scope.Role, environment, name, err)
	}
	return results, nil
}

func read(ctx context.Context, client *kiruna.Client, scope aurora.JobKey) (results []Result, err error) {
	configs, err := client.GetJobs(ctx, scope.Role)
	if err != nil {
		return nil, err
	}
	tiers, err := client.GetTierConfigs(ctx)
	if err != nil {
		return nil, err
	}
	for _, config := range configs {
		if !task.InScope(*config.Key, scope) || lease.IsKey(*config.Key) {
			continue
		}
		groups, err := readGroups(ctx, client, config)
		if err != nil {
			return nil, err
		}
		if len(groups) == 0 {
			continue // the job has ended meanwhile
		}
		common, err := rollout.Sendable(ctx, client, groups[0].config)
		if err != nil {
			return nil, err
		}
		r := convert(common, tiers.DefaultTierName)
		if config.GetCronSchedule() != "" {
			r.Job.Cron, r.Job.CronCollision = config.GetCronSchedule(), config.CronCollisionPolicy
			r.finish(int(config.InstanceCount))
		} else {
			r.finish(r.countInstances(groups))
		}
		results = append(results, r)
	}
	slices.SortFunc(results, func(a, b Result) int { return task.CompareJobs(a.Job.Key(), b.Job.Key()) })
	return results, nil
}

// readGroups returns the groups of a job's own instances, or one for the template of a cron job.
func readGroups(ctx context.Context, client *kiruna.Client, job *aurora.JobConfiguration) ([]group, error) {
	if job.GetCronSchedule() != "" {
		return []group{{config: job.TaskConfig}}, nil
	}
	_, spares, err := lease.Of(client).ReadOwn(ctx, *job.Key, client.GetTasksWithoutConfigs)
	if err != nil {
		return nil, err
	}
	summary, err := client.GetConfigSummary(ctx, *job.Key)
	if err != nil {
		return nil, err
	}
	return byMeaning(summary, spares), nil
}

// countInstances also notes what a deploy would change about them.
func (r *Result) countInstances(groups []group) int {
	all := slices.Clone(groups[0].instances)
	for _, g := range groups[1:] {
		all = append(all, g.instances...)
		changed := paths(taskconfig.Changes(g.config, groups[0].config))
		r.differs("instances differ: this is the configuration of %s, and a deploy would change %s (%s)",
			task.NameInstances(groups[0].instances), task.NameInstances(g.instances), changed)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	if int(all[len(all)-1]) >= len(all) {
		r.differs("it has %s, with gaps; a deploy would number them from 0", task.NameInstances(all))
	}
	return len(all)
}

// finish sets the size, on which validity also depends.
func (r *Result) finish(instances int) {
	r.Job.Instances = instances
	if err := r.Job.Validate(); err != nil {
		r.differs("must be edited before it is used: %v", err)
	}
	if instances == 1 {
		r.Job.Instances = 0 // the default
	}
}

func (r *Result) differs(format string, args ...any) {
	r.Exact = false
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// group is the instances whose configurations mean the same, whoever owns them.
type group struct {
	config    *aurora.TaskConfig
	instances []int32
}

// byMeaning returns a job's groups, the largest first, without its spares.
func byMeaning(summary *aurora.ConfigSummary, spares []int32) (groups []group) {
	for _, stored := range summary.Groups {
		config := *stored.Config
		config.Owner = nil
		i := slices.IndexFunc(groups, func(g group) bool { return taskconfig.Same(g.config, &config) })
		if i < 0 {
			i = len(groups)
			groups = append(groups, group{config: &config})
		}
		for _, r := range stored.Instances {
			for id := r.First; id <= r.Last; id++ {
				if !slices.Contains(spares, id) {
					groups[i].instances = append(groups[i].instances, id)
				}
			}
		}
		slices.Sort(groups[i].instances)
	}
	groups = slices.DeleteFunc(groups, func(g group) bool { return len(g.instances) == 0 })
	slices.SortFunc(groups, func(a, b group) int {
		return cmp.Or(len(b.instances)-len(a.instances), slices.Compare(a.instances, b.instances))
	})
	return groups
}

// paths names what has changed, without the values.
func paths(changes []taskconfig.Change) string {
	names := make([]string, len(changes))
	for i, change := range changes {
		names[i] = change.Path
	}
	return text.List(names, ", ")
}
