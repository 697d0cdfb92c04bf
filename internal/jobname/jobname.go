// Package jobname chooses among the jobs of a file by their names and clusters, in the same way for every format.
package jobname

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Name is a job's cluster, which may be empty, and its role, environment and name.
type Name [4]string

// Cluster returns the first part.
func (n Name) Cluster() string { return n[0] }

func (n Name) String() string {
	return fmt.Sprintf("%.300s", strings.TrimPrefix(strings.Join(n[:], "/"), "/"))
}

// IsElsewhere reports whether a cluster is given, and the job names another.
func (n Name) IsElsewhere(cluster string) bool {
	return cluster != "" && n.Cluster() != "" && n.Cluster() != cluster
}

// Matches reports whether s is the job's name, role/environment/name or cluster/role/environment/name.
func (n Name) Matches(s string) bool {
	parts := strings.Split(s, "/")
	return len(parts) != 2 && len(parts) <= len(n) && slices.Equal(parts, n[len(n)-len(parts):])
}

// Choose returns the jobs that may go to cluster and are wanted, in their order. Each of wanted must match exactly one
// of them. If there is none, all are wanted.
func Choose[J any](jobs []J, nameOf func(J) Name, wanted []string, cluster string) ([]J, error) {
	all := make([]Name, len(jobs))
	for i, job := range jobs {
		all[i] = nameOf(job)
	}
	for _, s := range wanted {
		named := slices.DeleteFunc(slices.Clone(all), func(n Name) bool { return !n.Matches(s) })
		switch here := slices.DeleteFunc(slices.Clone(named), func(n Name) bool { return n.IsElsewhere(cluster) }); {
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
