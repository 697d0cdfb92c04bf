package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// connectToJob connects to the cluster of a job's key, "[cluster/]role/env/name", and returns the rest.
func (a *app) connectToJob(ctx context.Context, text string) (key aurora.JobKey, err error) {
	defer func() {
		if parts := strings.Split(text, "/"); len(parts) > 3 && new(instanceList).Set(parts[len(parts)-1]) == nil {
			err = advise(err, "Instances are no part of a key: 'job kill' and 'job restart' take --instances, and 'job logs' a second argument.")
		}
	}()
	rest, err := a.takeCluster(text, 3)
	if err != nil {
		return key, err
	}
	if key, err = kiruna.ParseJobKey(rest); err != nil {
		return key, usageError(err)
	}
	if err = a.connect(ctx); rest != text {
		err = advise(err, "A key of four parts is cluster/role/env/name.")
	}
	return key, err
}

var uuidSuffix = regexp.MustCompile(`/[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// connectToUpdate is connectToJob for the key of an update or of a job. For a job's, the ID is empty.
func (a *app) connectToUpdate(ctx context.Context, text string) (key kiruna.UpdateKey, err error) {
	// Four parts can be cluster/role/env/name, or role/env/name/id.
	parts := strings.Split(text, "/")
	if len(parts) < 4 || len(parts) == 4 && !uuidSuffix.MatchString(text) && a.settings.IsCluster(parts[0]) {
		key.Job, err = a.connectToJob(ctx, text)
		return key, err
	}
	if text, err = a.takeCluster(text, 4); err != nil {
		return key, err
	}
	if key, err = kiruna.ParseUpdateKey(text); err != nil {
		return key, usageError(err)
	}
	return key, a.connect(ctx)
}

// takeCluster chooses the cluster in front of a key of so many parts, if there is one, and returns the key without it.
func (a *app) takeCluster(text string, parts int) (string, error) {
	cluster, rest, _ := strings.Cut(text, "/")
	if strings.Count(text, "/") != parts || cluster == "" {
		return text, nil
	}
	if err := a.settings.UseCluster(cluster); err != nil {
		return "", usageError(err)
	}
	return rest, nil
}

// connectToScope connects for a list of all jobs, or of those under "role", "role/env" or a job's key. The parts that
// are not given are empty. A first part that names a cluster is taken as one.
func (a *app) connectToScope(ctx context.Context, args []string) (scope aurora.JobKey, err error) {
	if len(args) == 0 {
		return scope, a.connect(ctx)
	}
	text := strings.TrimSuffix(args[0], "/")
	if cluster, rest, more := strings.Cut(text, "/"); cluster != "" && a.settings.IsCluster(cluster) {
		if err := a.settings.UseCluster(cluster); err != nil {
			return scope, usageError(err)
		}
		if text = rest; !more {
			return scope, a.connect(ctx)
		}
	}
	if strings.Count(text, "/") > 1 {
		return a.connectToJob(ctx, text)
	}
	role, environment, both := strings.Cut(text, "/")
	if !identifier.MatchString(role) || both && !identifier.MatchString(environment) {
		return scope, usagef("%.800q is not a role, role/environment or role/environment/name", args[0])
	}
	return aurora.JobKey{Role: role, Environment: environment}, a.connect(ctx)
}

var identifier = regexp.MustCompile(aurora.GOOD_IDENTIFIER_PATTERN)

// maxInstance is far above the scheduler's limit, and keeps a mistyped range from filling memory.
const maxInstance = 99_999

// instanceList is the value of --instances: ids and ranges, such as "0,2-4". It is sorted, and never set but empty.
type instanceList []int32

func (l *instanceList) String() string { return task.FormatInstances(*l) }
func (l *instanceList) Type() string   { return "ids" }

func (l *instanceList) Set(text string) error {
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
		case last > maxInstance:
			return fmt.Errorf("the highest id is %d", maxInstance)
		}
		for id := first; id <= last; id++ {
			*l = append(*l, int32(id))
		}
		slices.Sort(*l)
		*l = slices.Compact(*l)
	}
	return nil
}
