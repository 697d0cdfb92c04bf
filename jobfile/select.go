package jobfile

import (
	"reflect"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Select returns the jobs that have the given names, in the order of jobs. With no names it returns them all.
// Each is a job's name, role/environment/name or cluster/role/environment/name, and must match exactly one job,
// or the copies of one job in several clusters.
// The last form also matches a job that names no cluster, and gives it that one.
func Select(jobs []kiruna.Job, names ...string) ([]kiruna.Job, error) {
	return choose(jobs, names, "")
}

// choose is Select among the jobs that may go to cluster.
func choose(jobs []kiruna.Job, names []string, cluster string) ([]kiruna.Job, error) {
	jobs = slices.Clone(jobs)
	var wanted []string
	for _, name := range names {
		named, key, _ := strings.Cut(name, "/")
		for i, job := range jobs {
			if job.Cluster == "" && key == kiruna.FormatJobKey(job.Key()) {
				jobs[i].Cluster = named
			}
		}
		wanted = append(wanted, namesOfCopies(jobs, name, cluster)...)
	}
	return task.ChooseJobs(jobs, nameOf, wanted, cluster)
}

// namesOfCopies returns the full names of the jobs that name matches, if they differ only in their cluster.
// Otherwise it returns name itself.
func namesOfCopies(jobs []kiruna.Job, name, cluster string) (names []string) {
	var copies []kiruna.Job
	for _, job := range jobs {
		if n := nameOf(job); n.Matches(name) && !n.IsElsewhere(cluster) {
			job.Cluster = ""
			copies = append(copies, job)
			names = append(names, strings.Join(n[:], "/"))
		}
	}
	if len(slices.CompactFunc(copies, func(a, b kiruna.Job) bool { return reflect.DeepEqual(a, b) })) != 1 {
		return []string{name}
	}
	return names
}

func nameOf(job kiruna.Job) task.JobName {
	return task.JobName{job.Cluster, job.Role, job.Environment, job.Name}
}
