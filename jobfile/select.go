package jobfile

import (
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Select returns the jobs that have the given names, in the order of jobs. With no names it returns them all.
// Each is a job's name, role/environment/name or cluster/role/environment/name, and must match exactly one job.
// The last form also matches a job that names no cluster, and gives it that one.
func Select(jobs []kiruna.Job, names ...string) ([]kiruna.Job, error) {
	return choose(jobs, names, "")
}

// choose is Select among the jobs that may go to cluster.
func choose(jobs []kiruna.Job, names []string, cluster string) ([]kiruna.Job, error) {
	jobs = slices.Clone(jobs)
	for _, name := range names {
		named, key, _ := strings.Cut(name, "/")
		for i, job := range jobs {
			if job.Cluster == "" && key == kiruna.FormatJobKey(job.Key()) {
				jobs[i].Cluster = named
			}
		}
	}
	return task.ChooseJobs(jobs, nameOf, names, cluster)
}

func nameOf(job kiruna.Job) task.JobName {
	return task.JobName{job.Cluster, job.Role, job.Environment, job.Name}
}
