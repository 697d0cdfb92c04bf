// Package joborder says which of some jobs wait for which, by their releases and their clusters.
package joborder

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Order knows jobs by their positions in a list.
type Order struct {
	// Named has the jobs that each names in its release's After, and Earlier the same job in the cluster before.
	Named, Earlier [][]int
	// Unknown has the names that are of none of the jobs.
	Unknown []Fault

	jobs []kiruna.Job
}

// Fault is an error in one name of a job's After. Both are positions.
type Fault struct {
	Job, Name int
	Message   string
}

func (f Fault) Error() string { return f.Message }

// InCluster puts a cluster, unless it is empty, before a name.
func InCluster(cluster, name string) string { return strings.TrimPrefix(cluster+"/"+name, "/") }

// NameOf returns "cluster/role/environment/name", or the last three if the job names no cluster.
func NameOf(job kiruna.Job) string { return InCluster(job.Cluster, kiruna.FormatJobKey(job.Key())) }

// MayBeSame reports whether two jobs' clusters may be one. A job that names none could be in any.
func MayBeSame(a, b string) bool { return a == b || a == "" || b == "" }

// New returns the order of some jobs.
func New(jobs []kiruna.Job) *Order {
	o := &Order{Named: make([][]int, len(jobs)), Earlier: make([][]int, len(jobs)), jobs: jobs}
	positions := map[aurora.JobKey][]int{}
	for i, job := range jobs {
		if same := positions[job.Key()]; len(same) > 0 {
			o.Earlier[i] = []int{same[len(same)-1]}
		}
		positions[job.Key()] = append(positions[job.Key()], i)
	}
	for i, job := range jobs {
		for n, key := range job.After() {
			elsewhere := func(j int) bool { return !MayBeSame(job.Cluster, jobs[j].Cluster) }
			found := slices.DeleteFunc(slices.Clone(positions[key]), elsewhere)
			if len(found) == 0 {
				name := InCluster(job.Cluster, kiruna.FormatJobKey(key))
				message := fmt.Sprintf("%s comes after %s, which is not among the jobs", NameOf(job), name)
				o.Unknown = append(o.Unknown, Fault{i, n, message})
			}
			o.Named[i] = append(o.Named[i], found...)
		}
	}
	return o
}

// After returns the jobs that one waits for.
func (o *Order) After(job int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.Named[job], o.Earlier[job]))))
}

// Before returns the jobs that one waits for, and those that they wait for in turn.
func (o *Order) Before(job int) map[int]bool {
	found := map[int]bool{}
	for next := o.After(job); len(next) > 0; next = next[1:] {
		if !found[next[0]] {
			found[next[0]] = true
			next = append(next, o.After(next[0])...)
		}
	}
	return found
}

// Sorted returns the jobs so that each follows those it waits for, or a fault if some wait for each other.
func (o *Order) Sorted() (jobs []int, cycle *Fault) {
	var (
		path  []int
		done  = make([]bool, len(o.jobs))
		visit func(job int)
	)
	visit = func(job int) {
		if done[job] || cycle != nil {
			return
		}
		if i := slices.Index(path, job); i >= 0 {
			cycle = o.describeCycle(append(path[i:], job))
			return
		}
		path = append(path, job)
		for _, other := range o.After(job) {
			visit(other)
		}
		path = path[:len(path)-1]
		done[job] = true
		jobs = append(jobs, job)
	}
	for job := range o.jobs {
		visit(job)
	}
	return jobs, cycle
}

func (o *Order) describeCycle(cycle []int) *Fault {
	var (
		fault Fault
		names []string
	)
	for i, job := range cycle {
		names = append(names, NameOf(o.jobs[job]))
		if i > 0 && slices.Contains(o.Named[cycle[i-1]], job) {
			fault = Fault{Job: cycle[i-1], Name: slices.Index(o.jobs[cycle[i-1]].After(), o.jobs[job].Key())}
		}
	}
	fault.Message = "the jobs wait for each other: " + strings.Join(names, " after ")
	return &fault
}
