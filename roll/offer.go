package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/placement"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Once the scheduler has refused a pending task the offer of a drained host, it bans that offer for all tasks like it.
// The ban outlasts the maintenance, and ends only with the offer: after five minutes, or never. So where a job waits
// for a host that has returned, the roll uses up the offer with a task that ends at once.

const (
	// offerJobPrefix and the host are the name of that task's job.
	offerJobPrefix = "kiruna-offer-"
	// offerJobTimeout bounds the wait for the task, and its removal.
	offerJobTimeout = 20 * time.Second
	// offerJobTries bounds the tries to start it.
	offerJobTries = 2 * time.Minute
)

// noteWaiting has replaceOffers look at a job. If that is far behind, the job's next note will do.
func (r *roller) noteWaiting(job aurora.JobKey) {
	select {
	case r.waiting <- job:
	default:
	}
}

// replaceOffers replaces the offers of the rolled hosts that waiting jobs could use, until ctx ends.
func (r *roller) replaceOffers(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case job := <-r.waiting:
			hosts, config := r.hostsWithRoom(ctx, job)
			for _, host := range hosts {
				running.Go(func() { r.replaceOffer(ctx, host, config) })
			}
		}
	}
}

// placeStopped replaces the offer of a host that has just returned, if its stopped instances are not placed in time.
// They should not wait for the rest of the group, nor stay down because the roll has stopped.
func (r *roller) placeStopped(ctx context.Context, host string) {
	query := aurora.TaskQuery{Statuses: []aurora.ScheduleStatus{aurora.ScheduleStatus_PENDING}}
	for _, in := range r.current().host(host).Stopped {
		query.JobKeys = append(query.JobKeys, new(in.key()))
		query.InstanceIds = append(query.InstanceIds, in.Instance)
	}
	if len(query.JobKeys) == 0 || !poll.Sleep(ctx, placementTime) {
		return
	}
	if pending, _ := r.client.GetTasksWithoutConfigs(ctx, query); len(pending) > 0 { // awaitHosts looks again
		r.replaceOffer(ctx, host, pending[0].AssignedTask.Task)
	}
}

// hostsWithRoom returns a rolled host with room for each of a job's pending tasks, or for one, and their configuration.
func (r *roller) hostsWithRoom(ctx context.Context, job aurora.JobKey) (hosts []string, config *aurora.TaskConfig) {
	tasks, _ := r.client.GetTasksWithoutConfigs(ctx, task.Query(job, aurora.ACTIVE_STATES...))
	if len(tasks) == 0 { // if the read has failed, the job's next note will do
		return nil, nil
	}
	config = tasks[0].AssignedTask.Task
	unplaced := 0
	for _, t := range tasks {
		if task.IsUnplaced(t) {
			config = t.AssignedTask.Task
			unplaced++
		}
	}
	state := r.current()
	offers := slices.Clone(r.readOffers(ctx, time.Now().Add(-offerInterval)).List)
	offers = slices.DeleteFunc(offers, func(o kiruna.Offer) bool {
		_, replaced := r.replaced.Load(o.Host)
		return replaced || !state.host(o.Host).hasReturned()
	})
	slices.SortStableFunc(offers, func(a, b kiruna.Offer) int { return state.latestFirst(a.Host, b.Host) })
	for _, offer := range placement.NewCluster().Match(config, tasks, offers, 1).Offers {
		hosts = append(hosts, offer.Host)
	}
	return hosts[:min(len(hosts), max(1, unplaced))], config
}

// replaceOffer replaces a host's offer, unless this run has done so already.
func (r *roller) replaceOffer(ctx context.Context, host string, waiting *aurora.TaskConfig) {
	if _, replaced := r.replaced.LoadOrStore(host, nil); replaced {
		return
	}
	// The job does nothing, so it does no harm to run it again after a request that may have been lost.
	mayPass := func(err error) bool {
		return errors.Is(err, kiruna.ErrOutcomeUnknown) || errors.Is(err, kiruna.ErrUnavailable)
	}
	tries, cancel := context.WithTimeout(ctx, offerJobTries)
	defer cancel()
	err := poll.Retry(tries, time.Second, mayPass, func() error { return r.runOfferJob(tries, host, waiting) })
	if err != nil && ctx.Err() == nil {
		r.emit(EventWarning, host, "the scheduler may pass it over until its offer expires: "+err.Error())
	}
}

// runOfferJob runs a one-off job on a host. The state file names the job meanwhile, for a rerun to remove.
func (r *roller) runOfferJob(ctx context.Context, host string, waiting *aurora.TaskConfig) error {
	job := offerJob(host, waiting)
	config, err := job.Config()
	if err != nil {
		return err
	}
	if err := r.update(func(h *Host) { h.OfferJob = kiruna.FormatJobKey(job.Key()) }, host); err != nil {
		return err
	}
	defer r.removeOfferJob(context.WithoutCancel(ctx), host)
	if err := r.client.CreateJob(ctx, config); err != nil {
		return err
	}
	// The offer is used once the task is placed, so it does not matter how the task ends.
	_, _ = r.client.MonitorInstances(ctx, job.Key(), 0, kiruna.Timeout(offerJobTimeout))
	return nil
}

// offerJob returns the smallest job that can run on a host where the waiting task can: of its role, in case the host
// is dedicated to that, and in its image, in case the scheduler allows only Docker.
func offerJob(host string, waiting *aurora.TaskConfig) kiruna.Job {
	job := kiruna.Job{
		Role: waiting.Job.Role, Environment: waiting.Job.Environment, Name: offerJobPrefix + host,
		CPU: 0.01, RAM: 16, Disk: 16,
		Constraints: []kiruna.Constraint{{Name: "host", Values: []string{host}}},
		Processes:   []kiruna.Process{{Name: "end", Command: "true"}},
	}
	for _, c := range waiting.Constraints {
		if c.Name == "dedicated" {
			job.Constraints = append(job.Constraints, kiruna.Constraint{Name: c.Name, Values: c.Constraint.Value.Values})
		}
	}
	if waiting.Container != nil && waiting.Container.Docker != nil {
		job.Docker = &kiruna.Docker{Image: waiting.Container.Docker.Image}
	}
	return job
}

// removeOfferJob kills the one-off job that the state names for a host, if any. If it cannot, the next run tries again.
func (r *roller) removeOfferJob(ctx context.Context, host string) {
	job, err := kiruna.ParseJobKey(r.current().host(host).OfferJob)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, offerJobTimeout)
	defer cancel()
	// A user who may not kill the job could not start it either.
	if _, err = r.client.KillJob(ctx, job); err == nil || errors.Is(err, kiruna.ErrForbidden) {
		err = r.update(func(h *Host) { h.OfferJob = "" }, host)
	}
	if err != nil {
		r.emit(EventWarning, host, fmt.Sprintf("%s may be left: %v", kiruna.FormatJobKey(job), err))
	}
}
