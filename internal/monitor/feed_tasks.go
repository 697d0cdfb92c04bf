package monitor

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/poll"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// maxExecutorless bounds what a taskPoll remembers. Forgetting costs one request.
const maxExecutorless = 10000

// TaskKey names the tasks on a host, of a job, or of some of a job's instances.
type TaskKey struct {
	host      string
	job       aurora.JobKey
	instances *[]int32 // sorted; nil for all. It is a pointer so that the key is comparable.
}

// HostTasks names the tasks on a host.
func HostTasks(host string) TaskKey { return TaskKey{host: host} }

// JobTasks names the tasks of a job's instances, or of the whole job if none is given.
func JobTasks(job aurora.JobKey, instances ...int32) TaskKey {
	if len(instances) == 0 {
		return TaskKey{job: job}
	}
	return TaskKey{job: job, instances: new(rpc.SortedSet(instances))}
}

// whole returns the key without its instances.
func (k TaskKey) whole() TaskKey { return TaskKey{host: k.host, job: k.job} }

// pick returns those of a job's or host's tasks that the key names.
func (k TaskKey) pick(tasks []*aurora.ScheduledTask) []*aurora.ScheduledTask {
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
	scheduler
	statuses []aurora.ScheduleStatus

	mu           sync.Mutex
	executorless map[TaskKey]bool // by whole key
}

func (s scheduler) fetchTasks(statuses []aurora.ScheduleStatus) poll.Fetch[TaskKey, []*aurora.ScheduledTask] {
	return (&taskPoll{scheduler: s, statuses: statuses, executorless: map[TaskKey]bool{}}).fetch
}

// fetch puts keys that need the same kind of query into the same requests.
func (p *taskPoll) fetch(ctx context.Context, keys []TaskKey, answer poll.Answer[TaskKey, []*aurora.ScheduledTask]) {
	type kind struct{ executorless, partial bool }
	byKind := map[kind][]TaskKey{}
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
		running.Go(func() { inChunks(rpc.MaxQueryTerms, read)(ctx, keys, answer) })
	}
	running.Wait()
}

// query covers keys of one kind.
func (p *taskPoll) query(keys []TaskKey) *aurora.TaskQuery {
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
	if q.InstanceIds = rpc.SortedSet(q.InstanceIds); len(q.InstanceIds) > rpc.MaxQueryTerms {
		q.InstanceIds = nil // a longer list costs the scheduler more than the other instances' tasks do
	}
	return q
}

func (p *taskPoll) read(ctx context.Context, keys []TaskKey) (map[TaskKey][]*aurora.ScheduledTask, error) {
	tasks, err := rpc.TasksOf(p.rpc().GetTasksWithoutConfigs(ctx, p.query(keys)))
	if rpc.BrokenReply(err) {
		return p.readInFull(ctx, keys)
	}
	if err != nil {
		return nil, err
	}
	return groupTasks(keys, tasks)
}

func (p *taskPoll) readInFull(ctx context.Context, keys []TaskKey) (map[TaskKey][]*aurora.ScheduledTask, error) {
	tasks, err := rpc.TasksOf(p.rpc().GetTasksStatus(ctx, p.query(keys)))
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
func groupTasks(keys []TaskKey, tasks []*aurora.ScheduledTask) (map[TaskKey][]*aurora.ScheduledTask, error) {
	groups := map[TaskKey][]*aurora.ScheduledTask{}
	for _, t := range tasks {
		if err := rpc.CheckTask(t); err != nil {
			return nil, keyError{err}
		}
		key := TaskKey{job: task.JobOf(t)}
		if keys[0].job == (aurora.JobKey{}) {
			key = TaskKey{host: t.AssignedTask.SlaveHost}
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
