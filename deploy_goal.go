package kiruna

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/batch"
	"github.com/kiruna-sdk/kiruna/internal/rollout"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// deployGoal is what a deploy wants. Its methods are the pure steps that Deploy and Plan share.
type deployGoal struct {
	job         aurora.JobKey
	request     *aurora.JobUpdateRequest // before keepCount is applied
	keepCount   bool
	fingerprint *aurora.Metadata
}

func newDeployGoal(job Job, keepCount bool) (deployGoal, error) {
	request, err := job.UpdateRequest()
	if err != nil {
		return deployGoal{}, err
	}
	if err := checkDeployable(job); err != nil {
		return deployGoal{}, errors.WithMessagef(err, "job %s", FormatJobKey(job.Key()))
	}
	fingerprint, err := fingerprintOf(*request, keepCount)
	if err != nil {
		return deployGoal{}, err
	}
	request.Metadata = append(request.Metadata, fingerprint)
	return deployGoal{job: job.Key(), request: request, keepCount: keepCount, fingerprint: fingerprint}, nil
}

func checkDeployable(job Job) error {
	switch {
	case job.Cron != "":
		return errors.New("a cron job is scheduled, not deployed: the scheduler updates only services")
	case !job.Service:
		return errors.New("a job that is not a service is created, not deployed: the scheduler updates only services")
	case job.Instances > batch.MaxIDs:
		return errors.Errorf("%d instances are more than the limit of %d", job.Instances, batch.MaxIDs)
	}
	for _, item := range job.Update.Metadata {
		if strings.HasPrefix(item.Key, task.ReservedPrefix) {
			return errors.Errorf("update.metadata: the key %q is reserved, as are all that start with %q", item.Key, task.ReservedPrefix)
		}
	}
	return nil
}

// fingerprintOf is the same for every run of one deploy. So it leaves out the update's metadata, where a pipeline may
// number its runs, and a count that is not the caller's to choose.
func fingerprintOf(request aurora.JobUpdateRequest, keepCount bool) (*aurora.Metadata, error) {
	request.Metadata = nil
	if keepCount {
		request.InstanceCount = 0
	}
	text, err := json.Marshal(request)
	if err != nil {
		return nil, errors.Wrap(err, "fingerprint the update")
	}
	sum := sha256.Sum256(text)
	return &aurora.Metadata{Key: task.DeployKey, Value: hex.EncodeToString(sum[:16])}, nil
}

// deployMove is how a deploy begins.
type deployMove int

const (
	startUpdate   deployMove = iota
	adoptUpdate              // it is our own
	yieldToUpdate            // it is someone else's
	awaitKills               // the scheduler would count the dying instances as present, and not add them again
)

func (g deployGoal) next(now rollout.Job) deployMove {
	switch {
	case now.Update != nil && slices.ContainsFunc(now.Update.Metadata, g.fingerprint.Equals):
		return adoptUpdate
	case now.Update != nil && !task.IsScaleUp(now.Update):
		return yieldToUpdate
	case len(g.dying(now.Tasks)) > 0:
		return awaitKills
	}
	return startUpdate
}

// keeps reports whether the job's present size overrides the request's.
func (g deployGoal) keeps(tasks []*aurora.ScheduledTask) bool {
	return g.keepCount && slices.ContainsFunc(tasks, task.IsLive)
}

// covered returns the tasks that are the deploy's business.
func (g deployGoal) covered(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
	keeps := g.keeps(tasks)
	return slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool {
		return keeps && !task.IsLive(t) || !inUpdateScope(g.request.Settings, t.AssignedTask.InstanceId)
	})
}

// dying returns the covered tasks that are being killed.
func (g deployGoal) dying(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
	return slices.DeleteFunc(g.covered(tasks), task.IsLive)
}

// requestFor returns the request to send to a job with the given active tasks.
func (g deployGoal) requestFor(tasks []*aurora.ScheduledTask) (*aurora.JobUpdateRequest, error) {
	if !g.keeps(tasks) {
		return g.request, nil
	}
	ids := task.Instances(g.covered(tasks))
	if len(ids) == 0 {
		return nil, errors.New("update.only names none of the job's instances, and its count is to be kept")
	}
	request, settings := *g.request, *g.request.Settings
	request.Settings = &settings
	kept := task.Instances(task.Live(tasks))
	request.InstanceCount = kept[len(kept)-1] + 1
	settings.UpdateOnlyTheseInstances = task.Ranges(ids) // which leaves gaps unfilled, and dying instances to die
	return &request, nil
}

func (g deployGoal) watch() time.Duration {
	return time.Duration(g.request.Settings.MinWaitInInstanceRunningMs) * time.Millisecond
}

func (g deployGoal) pulse() time.Duration {
	return time.Duration(g.request.Settings.GetBlockIfNoPulsesAfterMs()) * time.Millisecond
}

func inUpdateScope(settings *aurora.JobUpdateSettings, id int32) bool {
	scope := settings.UpdateOnlyTheseInstances
	return len(scope) == 0 || task.InRanges(scope, id)
}
