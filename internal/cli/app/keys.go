package app

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// KeyCommand returns a command whose one argument is a job's key.
func (a *App) KeyCommand(name, short string, run func(context.Context, aurora.JobKey) error) *cobra.Command {
	cmd := a.Command(name+" JOB", short, 1, 1, func(ctx context.Context, args []string) error {
		key, err := a.ConnectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		return run(ctx, key)
	})
	cmd.ValidArgsFunction = a.CompleteJobs
	return cmd
}

// ConnectToJob connects to the cluster of a job's key, "[cluster/]role/env/name", and returns the rest.
func (a *App) ConnectToJob(ctx context.Context, text string) (key aurora.JobKey, err error) {
	defer func() {
		if parts := strings.Split(text, "/"); len(parts) > 3 && new(InstanceList).Set(parts[len(parts)-1]) == nil {
			err = Advise(err, "Instances are no part of a key: 'job kill' and 'job restart' take --instances, and 'job logs' a second argument.")
		}
	}()
	rest, err := a.TakeCluster(text, 3)
	if err != nil {
		return key, err
	}
	if key, err = kiruna.ParseJobKey(rest); err != nil {
		return key, UsageError(err)
	}
	if err = a.Connect(ctx); rest != text {
		err = Advise(err, "A key of four parts is cluster/role/env/name.")
	}
	return key, err
}

var uuidSuffix = regexp.MustCompile(`/[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// ConnectToUpdate is connectToJob for the key of an update or of a job. For a job's, the ID is empty.
func (a *App) ConnectToUpdate(ctx context.Context, text string) (key kiruna.UpdateKey, err error) {
	// Four parts can be cluster/role/env/name, or role/env/name/id.
	parts := strings.Split(text, "/")
	if len(parts) < 4 || len(parts) == 4 && !uuidSuffix.MatchString(text) && a.Settings.IsCluster(parts[0]) {
		key.Job, err = a.ConnectToJob(ctx, text)
		return key, err
	}
	if text, err = a.TakeCluster(text, 4); err != nil {
		return key, err
	}
	if key, err = kiruna.ParseUpdateKey(text); err != nil {
		return key, UsageError(err)
	}
	return key, a.Connect(ctx)
}

// TakeCluster chooses the cluster in front of a key of so many parts, if there is one, and returns the key without it.
func (a *App) TakeCluster(text string, parts int) (string, error) {
	cluster, rest, _ := strings.Cut(text, "/")
	if strings.Count(text, "/") != parts || cluster == "" {
		return text, nil
	}
	if err := a.Settings.UseCluster(cluster); err != nil {
		return "", UsageError(err)
	}
	return rest, nil
}

// ConnectToScope connects for a list of all jobs, or of those under "role", "role/env" or a job's key. The parts that
// are not given are empty. A first part that names a cluster is taken as one.
func (a *App) ConnectToScope(ctx context.Context, args []string) (scope aurora.JobKey, err error) {
	if len(args) == 0 {
		return scope, a.Connect(ctx)
	}
	text := strings.TrimSuffix(args[0], "/")
	if cluster, rest, more := strings.Cut(text, "/"); cluster != "" && a.Settings.IsCluster(cluster) {
		if err := a.Settings.UseCluster(cluster); err != nil {
			return scope, UsageError(err)
		}
		text = rest
		if !more {
			return scope, a.Connect(ctx)
		}
	}
	if strings.Count(text, "/") > 1 {
		return a.ConnectToJob(ctx, text)
	}
	role, environment, both := strings.Cut(text, "/")
	if !task.IsIdentifier(role) || both && !task.IsIdentifier(environment) {
		return scope, Usagef("%.800q is not a role, role/environment or role/environment/name", args[0])
	}
	return aurora.JobKey{Role: role, Environment: environment}, a.Connect(ctx)
}

// MaxInstance is far above the scheduler's limit, and keeps a mistyped range from filling memory.
const MaxInstance = 99_999

// InstanceList is the value of --instances: ids and ranges, such as "0,2-4". It is sorted, and never set but empty.
type InstanceList []int32

func (l *InstanceList) String() string { return task.FormatInstances(*l) }

// Type names the value in the flag's help.
func (l *InstanceList) Type() string { return "ids" }

// Set adds ids and ranges to the list.
func (l *InstanceList) Set(text string) error {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		switch {
		case errFirst != nil || errLast != nil || last < first:
			return errors.New("want ids and rising ranges, such as 0,2-4")
		case last > MaxInstance:
			return fmt.Errorf("the highest id is %d", MaxInstance)
		}
		for id := first; id <= last; id++ {
			*l = append(*l, int32(id))
		}
		slices.Sort(*l)
		*l = slices.Compact(*l)
	}
	return nil
}
