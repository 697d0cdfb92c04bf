package kiruna

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/transport"
	"github.com/kiruna-sdk/kiruna/internal/wire"
)

// maxExecutorless bounds what a taskPoll remembers. Forgetting costs one request.
const maxExecutorless = 10000

// taskPoll reads the tasks of many jobs, or of many hosts, without their executors' data.
//
// The cheap call for that, getTasksWithoutConfigs, breaks if any task that matches has no executor. So a broken reply
// is followed by getTasksStatus, and the keys that turn out to have such tasks are asked about apart from then on.
type taskPoll[K comparable] struct {
	client *Client
	query  func([]K) *aurora.TaskQuery
	keyOf  func(*aurora.AssignedTask) K

	mu           sync.Mutex
	executorless map[K]bool
}

func tasksByJob(c *Client, statuses []aurora.ScheduleStatus) poll.Fetch[aurora.JobKey, []*aurora.ScheduledTask] {
	p := &taskPoll[aurora.JobKey]{
		client: c,
		query: func(jobs []aurora.JobKey) *aurora.TaskQuery {
			keys := make([]*aurora.JobKey, len(jobs))
			for i := range jobs {
				keys[i] = &jobs[i]
			}
			return &aurora.TaskQuery{JobKeys: keys, Statuses: statuses}
		},
		keyOf:        func(t *aurora.AssignedTask) aurora.JobKey { return *t.Task.Job },
		executorless: map[aurora.JobKey]bool{},
	}
	return p.fetch
}

func tasksByHost(c *Client) poll.Fetch[string, []*aurora.ScheduledTask] {
	p := &taskPoll[string]{
		client: c,
		query: func(hosts []string) *aurora.TaskQuery {
			return &aurora.TaskQuery{SlaveHosts: hosts, Statuses: aurora.ACTIVE_STATES}
		},
		keyOf:        func(t *aurora.AssignedTask) string { return t.SlaveHost },
		executorless: map[string]bool{},
	}
	return p.fetch
}

func (p *taskPoll[K]) fetch(ctx context.Context, keys []K, answer poll.Answer[K, []*aurora.ScheduledTask]) {
	var usual, executorless []K
	p.mu.Lock()
	for _, key := range keys {
		if p.executorless[key] {
			executorless = append(executorless, key)
		} else {
			usual = append(usual, key)
		}
	}
	p.mu.Unlock()

	var apart sync.WaitGroup
	apart.Go(func() { inChunks(wire.MaxQueryTerms, p.readInFull)(ctx, executorless, answer) })
	inChunks(wire.MaxQueryTerms, p.read)(ctx, usual, answer)
	apart.Wait()
}

func (p *taskPoll[K]) read(ctx context.Context, keys []K) (map[K][]*aurora.ScheduledTask, error) {
	tasks, err := wire.TasksOf(p.client.rpcNoRetry().GetTasksWithoutConfigs(ctx, p.query(keys)))
	if transport.BrokenReply(err) {
		return p.readInFull(ctx, keys)
	}
	if err != nil {
		return nil, err
	}
	return p.group(tasks)
}

func (p *taskPoll[K]) readInFull(ctx context.Context, keys []K) (map[K][]*aurora.ScheduledTask, error) {
	tasks, err := wire.TasksOf(p.client.rpcNoRetry().GetTasksStatus(ctx, p.query(keys)))
	if err != nil {
		return nil, err
	}
	groups, err := p.group(tasks)
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.executorless) > maxExecutorless {
		clear(p.executorless)
	}
	for _, key := range keys {
		delete(p.executorless, key)
		for _, t := range groups[key] {
			if executor := t.AssignedTask.Task.ExecutorConfig; executor == nil {
				p.executorless[key] = true
			} else {
				executor.Data = "" // what a monitor returns must not depend on its neighbours
			}
		}
	}
	return groups, nil
}

// group sorts tasks by key, and each key's by instance and id, since the scheduler's order varies.
func (p *taskPoll[K]) group(tasks []*aurora.ScheduledTask) (map[K][]*aurora.ScheduledTask, error) {
	groups := map[K][]*aurora.ScheduledTask{}
	for _, t := range tasks {
		if err := wire.CheckTask(t); err != nil {
			return nil, badItemError{err}
		}
		key := p.keyOf(t.AssignedTask)
		groups[key] = append(groups[key], t)
	}
	for _, group := range groups {
		slices.SortFunc(group, func(a, b *aurora.ScheduledTask) int {
			x, y := a.AssignedTask, b.AssignedTask
			return cmp.Or(cmp.Compare(x.InstanceId, y.InstanceId), cmp.Compare(x.TaskId, y.TaskId))
		})
	}
	return groups, nil
}
