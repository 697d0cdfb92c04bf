package jobfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Select returns the jobs that have the given names, in the order of jobs. With no names it returns them all.
// Each is a job's name, role/environment/name or cluster/role/environment/name, and must match exactly one job.
// The last form also matches a job that names no cluster, and gives it that one.
func Select(jobs []kiruna.Job, names ...string) ([]kiruna.Job, error) {
	return choose(jobs, names, "")
}

// choose is Select among the jobs that may go to cluster.
func choose(jobs []kiruna.Job, names []string, cluster string) ([]kiruna.Job, error) {
	elsewhere := func(job kiruna.Job) bool { return isElsewhere(job, cluster) }
	if len(names) == 0 {
		return slices.DeleteFunc(slices.Clone(jobs), elsewhere), nil
	}
	jobs = slices.Clone(jobs)
	chosen := make([]bool, len(jobs))
	for _, name := range names {
		var named, here []kiruna.Job
		for i := range jobs {
			if !claim(&jobs[i], name) {
				continue
			}
			if named = append(named, jobs[i]); !elsewhere(jobs[i]) {
				here, chosen[i] = append(here, jobs[i]), true
			}
		}
		switch {
		case len(named) == 0:
			return nil, fmt.Errorf("the file has no job %q, only %s", name, listJobs(jobs))
		case len(here) == 0:
			return nil, fmt.Errorf("job %q is not for cluster %q; the file has %s", name, cluster, listJobs(named))
		case len(here) > 1:
			return nil, fmt.Errorf("job %q could be any of %s", name, listJobs(here))
		}
	}
	kept := jobs[:0]
	for i, job := range jobs {
		if chosen[i] {
			kept = append(kept, job)
		}
	}
	return kept, nil
}

// claim reports whether name stands for the job, which takes the cluster in the name if it has none.
func claim(job *kiruna.Job, name string) bool {
	key := kiruna.FormatJobKey(job.Key())
	if cluster, rest, _ := strings.Cut(name, "/"); rest == key && job.Cluster == "" {
		job.Cluster = cluster
	}
	return name == job.Name || name == key || name == fullName(*job)
}

func isElsewhere(job kiruna.Job, cluster string) bool {
	return cluster != "" && job.Cluster != "" && job.Cluster != cluster
}

// fullName returns a job's key, behind its cluster if it has one.
func fullName(job kiruna.Job) string {
	return strings.TrimPrefix(job.Cluster+"/"+kiruna.FormatJobKey(job.Key()), "/")
}

func listJobs(jobs []kiruna.Job) string {
	names := make([]string, len(jobs))
	for i, job := range jobs {
		names[i] = fullName(job)
	}
	return text.List(names, ", ")
}
