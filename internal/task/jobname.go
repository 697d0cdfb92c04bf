package task

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// JobName is a job's cluster, which may be empty, and its role, environment and name.
type JobName [4]string

// Cluster returns the first part.
func (n JobName) Cluster() string { return n[0] }

func (n JobName) String() string {
	return fmt.Sprintf("%.300s", strings.TrimPrefix(strings.Join(n[:], "/"), "/"))
}

// IsElsewhere reports whether a cluster is given, and the job names another.
func (n JobName) IsElsewhere(cluster string) bool {
	return cluster != "" && n.Cluster() != "" && n.Cluster() != cluster
}

// Matches reports whether s is the job's name, role/environment/name or cluster/role/environment/name.
func (n JobName) Matches(s string) bool {
	parts := strings.Split(s, "/")
	return len(parts) != 2 && len(parts) <= len(n) && slices.Equal(parts, n[len(n)-len(parts):])
}

// ChooseJobs returns the jobs that may go to cluster and are wanted, in their order. Each of wanted must match exactly one
// of them. If there is none, all are wanted.
func ChooseJobs[J any](jobs []J, nameOf func(J) JobName, wanted []string, cluster string) ([]J, error) {
	all := make([]JobName, len(jobs))
	for i, job := range jobs {
		all[i] = nameOf(job)
	}
	for _, s := range wanted {
		named := slices.DeleteFunc(slices.Clone(all), func(n JobName) bool { return !n.Matches(s) })
		switch here := slices.DeleteFunc(slices.Clone(named), func(n JobName) bool { return n.IsElsewhere(cluster) }); {
		case len(named) == 0:
			return nil, fmt.Errorf("the file has no job %.300q, only %s", s, text.List(all, ", "))
		case len(here) == 0:
			return nil, fmt.Errorf("job %.300q is not for cluster %.64q; the file has %s", s, cluster, text.List(named, ", "))
		case len(here) > 1:
			return nil, fmt.Errorf("job %.300q could be any of %s", s, text.List(here, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(jobs), func(job J) bool {
		n := nameOf(job)
		return n.IsElsewhere(cluster) || len(wanted) > 0 && !slices.ContainsFunc(wanted, n.Matches)
	}), nil
}
