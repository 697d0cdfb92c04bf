// Package apply makes one or more clusters match a set of jobs, such as those in a folder.
//
// [Load] reads the files, [NewPlan] works out every change and writes nothing, and [Plan.Run] makes the changes side by
// side. The schedulers hold all the state, so after a crash the same three calls carry on.
//
// Each job's [kiruna.Release] gives its own canary, and the jobs that it comes after. A job that is given for several
// clusters goes to one at a time, in the order given.
package apply

import (
	"fmt"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/joborder"
)

// DefaultParallel is the default of Options.Parallel.
const DefaultParallel = 10

// Options say how to apply jobs. Only Connect is required.
type Options struct {
	// Connect returns the client of a cluster, which is "" for jobs that name none. NewPlan calls it once for each
	// cluster that has a job to plan, before any request. The caller closes the clients.
	Connect func(cluster string) (*kiruna.Client, error)
	// Cluster, unless empty, is the one cluster to act on. Jobs that name none go there, and those that name another
	// are skipped.
	Cluster string
	// Deploy returns the options for a service: its gate, its canary and its callbacks. The job's release fills in what
	// they leave out. It is called to plan the service and again to deploy it, for several services at once. Nil
	// approves every batch. OnWait also hears what a migration or a removal is waiting for.
	Deploy func(Key) canary.Options

	// Parallel is how many jobs are changed at a time, over all clusters. Zero means DefaultParallel.
	Parallel int
	// KeepGoing starts the remaining jobs after one has failed or is held, except those that come after it. Nothing is
	// pruned then, with it or without.
	KeepGoing bool
	// Partial says that the jobs were chosen from among others. A job then does not wait for one that was left out, and
	// the plan has a warning. Without it, such a name in a release's After is [ErrInvalid]. It excludes Prune.
	Partial bool
	// Prune removes the services and cron jobs in these scopes that are not among the jobs, so the jobs must be all
	// that belong there. It acts on each cluster where they include a service or a cron job in the scope.
	Prune []Scope

	// OnStart and OnResult are called when Run begins a step, and when that step ends. The calls come one at a time.
	OnStart  func(Step)
	OnResult func(Result)
}

// skips reports whether a job is for another cluster.
func (o Options) skips(job kiruna.Job) bool { return o.Cluster != "" && job.Cluster != o.Cluster }

func isOneOff(job kiruna.Job) bool { return !job.Service && job.Cron == "" }

func (o Options) deploy(key Key) canary.Options {
	if o.Deploy == nil {
		return canary.Options{}
	}
	return o.Deploy(key)
}

// Key names a job in a cluster.
type Key struct {
	Cluster string // empty if the job names none
	Job     aurora.JobKey
}

func keyOf(job kiruna.Job) Key { return Key{job.Cluster, job.Key()} }

// String returns "cluster/role/environment/name", or the last three if there is no cluster.
func (k Key) String() string { return joborder.InCluster(k.Cluster, kiruna.FormatJobKey(k.Job)) }

// Scope is the jobs of one role in one environment.
type Scope struct{ Role, Environment string }

// ParseScope reads "role/environment".
func ParseScope(s string) (Scope, error) {
	key, err := kiruna.ParseJobKey(strings.TrimSuffix(s, "/") + "/name")
	if err != nil {
		return Scope{}, fmt.Errorf("%q is not ROLE/ENV", s)
	}
	return scopeOf(key), nil
}

func scopeOf(key aurora.JobKey) Scope { return Scope{key.Role, key.Environment} }

// String returns "role/environment".
func (s Scope) String() string { return s.Role + "/" + s.Environment }
