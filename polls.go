package kiruna

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/transport"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// pollsAtOnce bounds the requests that one fetch has in flight.
const pollsAtOnce = 16

// polls holds the feeds that a client's monitors and watchers share.
type polls struct {
	hub        *poll.Hub
	lastAnswer atomic.Pointer[time.Time] // when a monitor last had one

	summaries *poll.Feed[updateFilter, []*aurora.JobUpdateSummary]
	details   *poll.Feed[UpdateKey, *updateView]         // nil for an unknown update
	modes     *poll.Feed[string, aurora.MaintenanceMode] // unknownHost for an unknown host
	reasons   *poll.Feed[string, string]                 // why a task is pending, by task id

	hostTasks    *taskFeed // active ones
	activeTasks  *taskFeed
	allTasks     *taskFeed
	problemTasks *taskFeed // those that are not RUNNING, ended ones included
}

type taskFeed = poll.Feed[taskKey, []*aurora.ScheduledTask]

func newPolls(c *Client) *polls {
	hub := poll.NewHub(c.ctx)
	notRunning := slices.DeleteFunc(slices.Concat(aurora.ACTIVE_STATES, aurora.TERMINAL_STATES), func(s aurora.ScheduleStatus) bool {
		return s == aurora.ScheduleStatus_RUNNING
	})
	return &polls{
		hub:          hub,
		summaries:    poll.NewFeed(hub, c.pollSummaries),
		details:      poll.NewFeed(hub, c.pollDetails),
		modes:        poll.NewFeed(hub, inChunks(wire.MaxHostsPerCall, c.pollModes)),
		reasons:      poll.NewFeed(hub, inChunks(wire.MaxQueryTerms, c.pollReasons)),
		hostTasks:    newTaskFeed(hub, c, aurora.ACTIVE_STATES),
		activeTasks:  newTaskFeed(hub, c, aurora.ACTIVE_STATES),
		allTasks:     newTaskFeed(hub, c, nil),
		problemTasks: newTaskFeed(hub, c, notRunning),
	}
}

// close waits for the polls in flight.
func (p *polls) close() { p.hub.Close() }

// changesUpdatesOf matches the writes that may change a job's updates.
func changesUpdatesOf(job aurora.JobKey) func(poll.Write) bool {
	return func(w poll.Write) bool { return w.All || w.Job == job }
}

// changesTasksOf matches the writes that may change a job's tasks.
func changesTasksOf(job aurora.JobKey) func(poll.Write) bool {
	return func(w poll.Write) bool { return w.All || w.Job == job || w.Task || len(w.Hosts) > 0 }
}

// changesModesOf matches the writes that may change the modes of hosts, which must be sorted.
func changesModesOf(hosts []string) func(poll.Write) bool {
	return func(w poll.Write) bool {
		return w.All || slices.ContainsFunc(w.Hosts, func(host string) bool {
			_, watched := slices.BinarySearch(hosts, host)
			return watched
		})
	}
}

// chunkReader reads some keys in one request. A key that it leaves out has the zero value.
type chunkReader[K comparable, V any] func(context.Context, []K) (map[K]V, error)

// inChunks makes a fetch that reads up to size keys in a request. If a key may be to blame for an error, it splits the
// keys until that one is alone, so that the others get their answers.
func inChunks[K comparable, V any](size int, read chunkReader[K, V]) poll.Fetch[K, V] {
	return func(ctx context.Context, keys []K, answer poll.Answer[K, V]) {
		f := &chunkFetch[K, V]{read: read, answer: answer, many: len(keys) > fewKeys}
		inParallel(slices.Collect(slices.Chunk(keys, size)), func(chunk []K) { f.ask(ctx, chunk) })
	}
}

const (
	// fewKeys is the most keys that a fetch asks about one by one even if every request fails.
	fewKeys = 8
	// maxLoneFailures is how many keys must fail alone, with no request succeeding, to show that no key is to blame.
	maxLoneFailures = 3
)

// chunkFetch is one run of a fetch that inChunks made.
type chunkFetch[K comparable, V any] struct {
	read   chunkReader[K, V]
	answer poll.Answer[K, V]
	many   bool

	mu           sync.Mutex
	succeeded    bool
	loneFailures []error
}

func (f *chunkFetch[K, V]) ask(ctx context.Context, keys []K) {
	var values map[K]V
	_, err := f.doubt()
	if err == nil {
		values, err = f.read(ctx, keys)
		f.record(len(keys), err)
		if len(keys) > 1 && keyMayCause(err) {
			cut := len(keys) / 2
			if inDoubt, _ := f.doubt(); inDoubt {
				cut = 1 // the quickest way to learn whether the scheduler answers anything
			}
			f.ask(ctx, keys[:cut])
			f.ask(ctx, keys[cut:])
			return
		}
	}
	for _, key := range keys {
		f.answer(key, values[key], err)
	}
}

func (f *chunkFetch[K, V]) record(keys int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.succeeded = true
	} else if keys == 1 {
		f.loneFailures = append(f.loneFailures, err)
	}
}

// doubt reports whether the scheduler may be failing every request, and returns its error once that is shown.
func (f *chunkFetch[K, V]) doubt() (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	inDoubt := f.many && !f.succeeded
	if inDoubt && len(f.loneFailures) >= maxLoneFailures {
		return true, f.loneFailures[0]
	}
	return inDoubt, nil
}

// badItemError is a malformed item in a reply that is otherwise sound.
type badItemError struct{ error }

func (e badItemError) Unwrap() error { return e.error }

// keyMayCause reports whether err can come from one of the things asked about, and not the request as a whole.
func keyMayCause(err error) bool {
	var refusal *ResponseError
	if errors.As(err, &refusal) {
		return refusal.Code == aurora.ResponseCode_ERROR || refusal.Code == aurora.ResponseCode_INVALID_REQUEST
	}
	return errors.As(err, &badItemError{}) || transport.FailureOf(err).TooLarge
}

func inParallel[T any](items []T, do func(T)) {
	var g errgroup.Group
	g.SetLimit(pollsAtOnce)
	for _, item := range items {
		g.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = g.Wait() // no function fails
}

// unknownHost is the mode of a host that the scheduler left out of its reply. No real mode is zero.
const unknownHost aurora.MaintenanceMode = 0

func (c *Client) pollModes(ctx context.Context, hosts []string) (map[string]aurora.MaintenanceMode, error) {
	statuses, err := wire.HostStatusesOf(c.rpcNoRetry().MaintenanceStatus(ctx, &aurora.Hosts{HostNames: hosts}))
	modes := make(map[string]aurora.MaintenanceMode, len(statuses))
	for _, s := range statuses {
		modes[s.Host] = s.Mode
	}
	return modes, err
}

func (c *Client) pollReasons(ctx context.Context, taskIDs []string) (map[string]string, error) {
	resp, err := c.rpcNoRetry().GetPendingReason(ctx, &aurora.TaskQuery{TaskIds: taskIDs})
	if err != nil {
		return nil, err
	}
	reasons := map[string]string{}
	for _, p := range resp.Result_.GetPendingReasonResult_.Reasons {
		reasons[p.TaskId] = p.Reason
	}
	return reasons, nil
}

// subjectOf says what a write can change, so that monitors of it drop the answers to earlier polls.
func subjectOf(args thrift.TStruct) poll.Write {
	var job *aurora.JobKey
	switch a := args.(type) {
	case interface{ GetJob() *aurora.JobKey }:
		job = a.GetJob()
	case interface{ GetKey() *aurora.JobUpdateKey }:
		return poll.Write{Job: UpdateKeyOf(a.GetKey()).Job}
	case interface{ GetKey() *aurora.InstanceKey }:
		if key := a.GetKey(); key != nil {
			job = key.JobKey
		}
	case interface {
		GetDescription() *aurora.JobConfiguration
	}:
		if config := a.GetDescription(); config != nil {
			job = config.Key
		}
	case interface {
		GetRequest() *aurora.JobUpdateRequest
	}:
		if request := a.GetRequest(); request != nil && request.TaskConfig != nil {
			job = request.TaskConfig.Job
		}
	case interface{ GetHosts() *aurora.Hosts }:
		if hosts := a.GetHosts(); hosts != nil {
			return poll.Write{Hosts: slices.Clone(hosts.HostNames)}
		}
	case *aurora.AuroraAdminForceTaskStateArgs:
		return poll.Write{Task: a.TaskId != ""}
	}
	if job == nil {
		return poll.Write{All: true}
	}
	return poll.Write{Job: *job}
}
