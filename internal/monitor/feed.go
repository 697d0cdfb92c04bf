package monitor

import (
	"context"
	"slices"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Feeds holds one client's feeds.
type Feeds struct {
	*poll.Hub

	Summaries *poll.Feed[UpdateFilter, []*aurora.JobUpdateSummary]
	Details   *poll.Feed[task.UpdateKey, *aurora.JobUpdateDetails] // nil for an unknown update
	Modes     *poll.Feed[string, aurora.MaintenanceMode]           // by host
	Reasons   *poll.Feed[string, string]                           // why a task is pending, by task id

	HostTasks, ActiveTasks *poll.Feed[TaskKey, []*aurora.ScheduledTask] // active tasks of hosts, and of jobs
	AllTasks, NotRunning   *poll.Feed[TaskKey, []*aurora.ScheduledTask] // of jobs, ended tasks included
}

// NewFeeds returns feeds that work until ctx ends. The client must not retry, and codeOf must return the response code
// of an error that is a refusal by the scheduler, and otherwise OK.
func NewFeeds(ctx context.Context, client thrift.TClient, codeOf func(error) aurora.ResponseCode) *Feeds {
	hub, s := poll.NewHub(ctx), scheduler{client, codeOf}
	notRunning := slices.Concat(task.ActiveExcept(aurora.ScheduleStatus_RUNNING), aurora.TERMINAL_STATES)
	return &Feeds{
		Hub:         hub,
		Summaries:   poll.NewFeed(hub, (&summaryPoll{scheduler: s}).fetch),
		Details:     poll.NewFeed(hub, s.fetchDetails),
		Modes:       poll.NewFeed(hub, inChunks(rpc.MaxHostsPerCall, s.readModes)),
		Reasons:     poll.NewFeed(hub, inChunks(rpc.MaxQueryTerms, s.readReasons)),
		HostTasks:   poll.NewFeed(hub, s.fetchTasks(aurora.ACTIVE_STATES)),
		ActiveTasks: poll.NewFeed(hub, s.fetchTasks(aurora.ACTIVE_STATES)),
		AllTasks:    poll.NewFeed(hub, s.fetchTasks(nil)),
		NotRunning:  poll.NewFeed(hub, s.fetchTasks(notRunning)),
	}
}

// scheduler makes the feeds' requests.
type scheduler struct {
	client thrift.TClient
	codeOf func(error) aurora.ResponseCode
}

// Call marks the refusals that a key in the request may have caused.
func (s scheduler) Call(ctx context.Context, method string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	meta, err := s.client.Call(ctx, method, args, result)
	if code := s.codeOf(err); code == aurora.ResponseCode_ERROR || code == aurora.ResponseCode_INVALID_REQUEST {
		err = keyError{err}
	}
	return meta, err
}

// rpc returns a generated client for one call, since one is not safe for concurrent use.
func (s scheduler) rpc() *aurora.AuroraAdminClient { return aurora.NewAuroraAdminClient(s) }

// UnknownHost is the mode of a host that the scheduler left out of its reply. No real mode is zero.
const UnknownHost aurora.MaintenanceMode = 0

func (s scheduler) readModes(ctx context.Context, hosts []string) (map[string]aurora.MaintenanceMode, error) {
	statuses, err := rpc.HostStatusesOf(s.rpc().MaintenanceStatus(ctx, &aurora.Hosts{HostNames: hosts}))
	modes := make(map[string]aurora.MaintenanceMode, len(statuses))
	for _, status := range statuses {
		modes[status.Host] = status.Mode
	}
	return modes, err
}

func (s scheduler) readReasons(ctx context.Context, taskIDs []string) (map[string]string, error) {
	resp, err := s.rpc().GetPendingReason(ctx, &aurora.TaskQuery{TaskIds: taskIDs})
	if err != nil {
		return nil, err
	}
	return task.ReasonsByID(resp.Result_.GetPendingReasonResult_.Reasons), nil
}
