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

// taskKey names the tasks on a host, of a job, or of some of a job's instances.
type taskKey struct {
	host      string
	job       aurora.JobKey
	instances *[]int32 // sorted; nil for all. It is a pointer so that the key is comparable.
}

// jobTasks names the tasks of a job's instances, or of the whole job if none is given.
func jobTasks(job aurora.JobKey, instances ...int32) taskKey {
	if len(instances) == 0 {
		return taskKey{job: job}
	}
	return taskKey{job: job, instances: new(wire.SortedSet(instances))}
}

// whole returns the key without its instances.
func (k taskKey) whole() taskKey { return taskKey{host: k.host, job: k.job} }

// pick returns those of a job's or host's tasks that the key names.
func (k taskKey) pick(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
	if k.instances == nil {
		return tasks
	}
	return slices.DeleteFunc(slices.Clone(tasks), func(t *aurora.ScheduledTask) bool {
		_, named := slices.BinarySearch(*k.instances, t.AssignedTask.InstanceId)
		return !named
	})
}

// taskPoll reads the tasks of many jobs, or of many hosts, without their executors' data.
//
// The cheap call for that, getTasksWithoutConfigs, breaks if any task that matches has no executor. So a broken reply
// is followed by getTasksStatus, and the keys that turn out to have such tasks are asked about apart from then on.
type taskPoll struct {
	client   *Client
	statuses []aurora.ScheduleStatus

	mu           sync.Mutex
	executorless map[taskKey]bool // by whole key
}

func newTaskFeed(hub *poll.Hub, c *Client, statuses []aurora.ScheduleStatus) *taskFeed {
	p := &taskPoll{client: c, statuses: statuses, executorless: map[taskKey]bool{}}
	return poll.NewFeed(hub, p.fetch)
}

// fetch puts keys that need the same kind of query into the same requests.
func (p *taskPoll) fetch(ctx context.Context, keys []taskKey, answer poll.Answer[taskKey, []*aurora.ScheduledTask]) {
	type kind struct{ executorless, partial bool }
	byKind := map[kind][]taskKey{}
	p.mu.Lock()
	for _, key := range keys {
		k := kind{p.executorless[key.whole()], key.instances != nil}
		byKind[k] = append(byKind[k], key)
	}
	p.mu.Unlock()

	var running sync.WaitGroup
	for k, keys := range byKind {
		read := p.read
		if k.executorless {
			read = p.readInFull
		}
		running.Go(func() { inChunks(wire.MaxQueryTerms, read)(ctx, keys, answer) })
	}
	running.Wait()
}

// query covers keys of one kind.
func (p *taskPoll) query(keys []taskKey) *aurora.TaskQuery {
	q := &aurora.TaskQuery{Statuses: p.statuses}
	listed := make(map[aurora.JobKey]bool, len(keys))
	for _, key := range keys {
		if key.job == (aurora.JobKey{}) {
			q.SlaveHosts = append(q.SlaveHosts, key.host)
		} else if !listed[key.job] {
			q.JobKeys, listed[key.job] = append(q.JobKeys, &key.job), true
		}
		if key.instances != nil {
			q.InstanceIds = append(q.InstanceIds, *key.instances...)
		}
	}
	if q.InstanceIds = wire.SortedSet(q.InstanceIds); len(q.InstanceIds) > wire.MaxQueryTerms {
		q.InstanceIds = nil // a longer list costs the scheduler more than the other instances' tasks do
	}
	return q
}

func (p *taskPoll) read(ctx context.Context, keys []taskKey) (map[taskKey][]*aurora.ScheduledTask, error) {
	tasks, err := wire.TasksOf(p.client.rpcNoRetry().GetTasksWithoutConfigs(ctx, p.query(keys)))
	if transport.BrokenReply(err) {
		return p.readInFull(ctx, keys)
	}
	if err != nil {
		return nil, err
	}
	return groupTasks(keys, tasks)
}

func (p *taskPoll) readInFull(ctx context.Context, keys []taskKey) (map[taskKey][]*aurora.ScheduledTask, error) {
	tasks, err := wire.TasksOf(p.client.rpcNoRetry().GetTasksStatus(ctx, p.query(keys)))
	if err != nil {
		return nil, err
	}
	groups, err := groupTasks(keys, tasks)
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.executorless) > maxExecutorless {
		clear(p.executorless)
	}
	for _, key := range keys {
		delete(p.executorless, key.whole())
		for _, t := range groups[key.whole()] {
			if executor := t.AssignedTask.Task.ExecutorConfig; executor == nil {
				p.executorless[key.whole()] = true
			} else {
				executor.Data = "" // or what a monitor returns would depend on which others share its request
			}
		}
	}
	return groups, nil
}

// groupTasks gives the tasks of each key and each whole key, by instance and id, since the scheduler's order varies.
func groupTasks(keys []taskKey, tasks []*aurora.ScheduledTask) (map[taskKey][]*aurora.ScheduledTask, error) {
	groups := map[taskKey][]*aurora.ScheduledTask{}
	for _, t := range tasks {
		if err := wire.CheckTask(t); err != nil {
			return nil, badItemError{err}
		}
		key := taskKey{job: *t.AssignedTask.Task.Job}
		if keys[0].job == (aurora.JobKey{}) {
			key = taskKey{host: t.AssignedTask.SlaveHost}
		}
		groups[key] = append(groups[key], t)
	}
	for _, group := range groups {
		slices.SortFunc(group, func(a, b *aurora.ScheduledTask) int {
			x, y := a.AssignedTask, b.AssignedTask
			return cmp.Or(cmp.Compare(x.InstanceId, y.InstanceId), cmp.Compare(x.TaskId, y.TaskId))
		})
	}
	for _, key := range keys {
		groups[key] = key.pick(groups[key.whole()])
	}
	return groups, nil
}
