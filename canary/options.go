// Package canary judges the new instances of a deploy, by their crashes and their metrics, and goes back if they fail.
//
// After each batch it bakes: it watches all the instances updated so far, and asks Prometheus about them.
// [Deploy] does that for every batch, and [Attach] for an update that another process began.
//
// A bake passes, fails, or has no verdict. Only a crash or a sample of 0 fails it, and only a failure goes back. A lost
// host is no crash, and a 0 that comes from NaN, as with no traffic, is no failure.
package canary

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// Options are those of a deploy with a canary. One value may serve many deploys at once. Its functions are called on
// each deploy's own goroutine.
type Options struct {
	// DeployOptions.Gate is asked at each pause, once the bake has passed. The judging goes on meanwhile: a failure
	// ends the gate's context, and after a break its yes waits for a whole bake. If its error is a [*Failure], Rollback
	// applies. OnProgress and OnWait also follow a revert.
	kiruna.DeployOptions

	// Bake is how long the new instances must be RUNNING, and all checks pass, without a break. A break starts the time
	// again, and one that is seen after Bake has gone by ends the bake with no verdict. So metrics may be late.
	Bake time.Duration
	// Checks are PromQL queries whose every sample must be 1. They are asked ten times in a bake, and at least every
	// 10 s; or once, if Bake is zero. They can hold, inside quotes:
	//
	//	{{job}}                                role/environment/name
	//	{{role}}, {{environment}}, {{name}}    its parts
	//	{{instances}}, {{hosts}}               a pattern, for =~, that matches those of the new instances
	//	{{addresses}}, {{addresses.PORT}}      the same for host:port, with all their ports or the named one
	//
	// A check that names instances, hosts or addresses needs samples for each of them.
	Checks []string
	// WarmUp is how long the new tasks must have run before Checks are asked, since until then Prometheus may answer
	// with the old version's samples. Bake follows it, and crashes count throughout. Zero means a minute plus the
	// check's longest range, up to 10 minutes of that. A nanosecond means none.
	WarmUp time.Duration
	// Prometheus is the URL that Checks are asked of. A user and password in it are sent as a basic login, and appear
	// in no error or event.
	Prometheus string
	// HTTPClient, if not nil, makes the requests to Prometheus.
	HTTPClient *http.Client

	// BakeUnchanged bakes a job that needs no change, however long ago it was deployed. Set it when other changes
	// depend on the verdict. Without it, such a job is baked only if it was deployed within the last hour or so.
	BakeUnchanged bool
	// Rollback goes back after a failure, rather than holding.
	Rollback bool
	// OnEvent gets each change in the state of a bake.
	OnEvent func(Event)
}

// For returns the options with a job's own policy, [kiruna.Job.Release], added. An option that is set beats its key,
// and the checks are those of both.
func (o Options) For(job kiruna.Job) Options {
	policy := job.Release
	o.KeepCount = o.KeepCount || policy.KeepCount
	o.Bake = cmp.Or(o.Bake, policy.Bake)
	o.WarmUp = cmp.Or(o.WarmUp, policy.WarmUp)
	o.Rollback = o.Rollback || policy.OnFailure == "rollback"
	others := slices.DeleteFunc(slices.Clone(o.Checks), func(c string) bool { return slices.Contains(policy.Checks, c) })
	o.Checks = slices.Concat(policy.Checks, others)
	return o
}

// Judges reports whether there is a bake or a check.
func (o Options) Judges() bool { return o.Bake > 0 || len(o.Checks) > 0 }

// Validate reports options that cannot work. It sends nothing.
func (o Options) Validate() error {
	switch {
	case o.Bake < 0:
		return fmt.Errorf("the bake of %v is negative", o.Bake)
	case o.WarmUp < 0:
		return fmt.Errorf("the warm-up of %v is negative", o.WarmUp)
	case o.Detach && o.Judges():
		return errors.New("a detached deploy cannot judge a canary")
	}
	_, err := newChecker(o)
	return cmp.Or(canaries{}.checkPlaceholders(o.Checks), err)
}

// warmUp returns how long a task must have run for a check to be about it alone. The minute is Prometheus's default
// interval between scrapes.
func (o Options) warmUp(check string) time.Duration {
	return cmp.Or(o.WarmUp, time.Minute+min(longestRange(check), 10*time.Minute))
}

func (o Options) longestWarmUp() (longest time.Duration) {
	for _, check := range o.Checks {
		longest = max(longest, o.warmUp(check))
	}
	return longest
}

// Failure is a canary that has failed.
type Failure struct {
	// Reason names the crash, or the check and its sample.
	Reason string
}

func (f *Failure) Error() string { return f.Reason }

// Classify tells [kiruna.Classify] that the deploy has failed.
func (f *Failure) Classify() (kind kiruna.Kind, repeat bool) { return kiruna.KindFailed, false }

func isFailure(err error) bool { return errors.As(err, new(*Failure)) }

// State is where a bake stands.
type State string

// The states of a bake.
const (
	Baking    State = "baking"    // all is well, and the time has begun
	Waiting   State = "waiting"   // the time cannot begin
	Passed    State = "passed"    // all was well throughout
	Failed    State = "failed"    // an instance crashed, or a sample was 0
	Undecided State = "undecided" // the bake has ended with no verdict
	Reverting State = "reverting" // the update has ended, and is being undone after a failure
)

// Event is a change in the state of a bake.
type Event struct {
	Job aurora.JobKey `json:"-"`
	// Update is zero for a job that needs no change, and so are Batch and Batches, as they are for a queue.
	Update  kiruna.UpdateKey `json:"update,omitzero"`
	Batch   int              `json:"batch"`
	Batches int              `json:"batches"`
	// Instances are those being judged.
	Instances []int32 `json:"instances,omitempty"`
	State     State   `json:"state"`
	// Reason says why, for any state but Baking and Passed.
	Reason string `json:"reason,omitempty"`

	bake time.Duration // for String
}

// String describes the event in one line, which is safe to print.
func (e Event) String() string {
	line := "Canary " + string(e.State)
	switch {
	case e.Reason != "":
		return line + ": " + text.Escape(e.Reason)
	case e.State == Baking && e.bake > 0:
		return fmt.Sprintf("%s: %s, for %v", line, task.NameInstances(e.Instances), e.bake)
	}
	return line + ": " + task.NameInstances(e.Instances)
}
