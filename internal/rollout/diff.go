package rollout

import (
	"context"
	"errors"
	"slices"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// Action is what an update does to an instance.
type Action int

// The actions of an update.
const (
	Add Action = iota + 1
	Update
	Remove
	Keep
	killed // it is a spare or is being killed, and will not come back
)

// Diff is what an update would do to each instance.
type Diff struct {
	Request *aurora.JobUpdateRequest

	actions map[int32]Action
	configs map[int32]*aurora.TaskConfig // of the active instances; those that are alike share one
	spares  []int32
	desired *aurora.TaskConfig // nil until the scheduler has shown it
}

func newDiff(request *aurora.JobUpdateRequest) *Diff {
	return &Diff{Request: request, actions: map[int32]Action{}, configs: map[int32]*aurora.TaskConfig{}}
}

// readDiff leaves the job's spares out. One whose id the deploy wants will have gone by then, so it counts as added.
func (g Goal) readDiff(ctx context.Context, c Reader, job State) (*Diff, error) {
	request, err := g.Request(job)
	if err != nil {
		return nil, err
	}
	read := g.match.ReadDiff
	if g.byBytes {
		read = readDiff
	}
	d, err := read(ctx, c, request)
	if err != nil {
		return nil, err
	}
	d.spares = job.Spares
	for _, id := range job.Spares {
		d.actions[id] = killed
		delete(d.configs, id)
		if g.Wants(job, id) {
			d.actions[id] = Add
		}
	}
	return d, nil
}

// readDiff returns the scheduler's own diff, which compares bytes. It has its own copy of the request.
func readDiff(ctx context.Context, c Reader, request *aurora.JobUpdateRequest) (*Diff, error) {
	d := newDiff(new(*request))
	d.Request.TaskConfig = AsStored(request.TaskConfig)
	reply, err := c.GetJobUpdateDiff(ctx, d.Request)
	if err != nil {
		return nil, err
	}
	byAction := map[Action][]*aurora.ConfigGroup{
		Add: reply.Add, Update: reply.Update, Remove: reply.Remove, Keep: reply.Unchanged,
	}
	for action, groups := range byAction {
		for _, group := range groups {
			ids, err := task.RangeIDs(group.Instances)
			if err != nil {
				return nil, err
			}
			for _, id := range ids {
				d.actions[id] = action
				if action == Add {
					d.desired = group.Config
				} else {
					d.configs[id] = group.Config
				}
			}
		}
	}
	return d, nil
}

// Update returns the update that takes a job to the goal. Its request must not be sent if there is no change.
func (g Goal) Update(ctx context.Context, c Reader, job State) (*Diff, error) {
	if len(job.Tasks) > 0 {
		return g.readDiff(ctx, c, job)
	}
	// There is nothing to compare with.
	request, err := g.Request(job)
	d := newDiff(request)
	for id := range g.request.InstanceCount {
		if g.allows(id) {
			d.actions[id] = Add
		}
	}
	return d, err
}

// Diff returns what a deploy would do to a job, once it has waited for the instances that are being killed.
func (g Goal) Diff(ctx context.Context, c Reader, job State) (*Diff, error) {
	d, err := g.readDiff(ctx, c, job)
	if step := g.Next(job); err != nil || step == Adopt || step == Refuse {
		return d, err
	}
	awaited := task.ByInstance(g.BeingKilled(job))
	for _, t := range job.own() {
		if task.IsLive(t) {
			continue
		}
		id := t.AssignedTask.InstanceId
		d.actions[id] = killed
		switch {
		case awaited[id] == nil:
			delete(d.configs, id) // its quota is not free yet
		case id < d.Request.InstanceCount:
			d.actions[id] = Add
		}
	}
	return d, nil
}

// ErrChanged means that a job which needed no update now does.
var ErrChanged = errors.New("someone else has changed or killed its instances meanwhile")

// Reached reports whether the job's tasks are all those that the goal wants. It is false if the read has
// [Diff.Missed] one, and [ErrChanged] if the job needs an update.
func (g Goal) Reached(ctx context.Context, c Reader, job State) (bool, error) {
	d, err := g.readDiff(ctx, c, job)
	if err != nil {
		return false, err
	}
	switch {
	case d.Missed(job):
		return false, nil
	case len(job.Tasks) == 0 || !d.NoChange():
		return false, ErrChanged
	}
	return true, nil
}

// Missed reports whether the read of a job lacks an instance that the scheduler has. It fell between the end of a task
// and its replacement, or the instance has just been added.
func (d *Diff) Missed(job State) bool {
	read := task.ByInstance(job.Tasks)
	for id := range d.configs {
		if read[id] == nil {
			return true
		}
	}
	return false
}

// NoChange reports whether the update would add, change and remove nothing.
func (d *Diff) NoChange() bool { return len(d.Instances(Add, Update, Remove)) == 0 }

// Instances returns the instances with any of the actions, ascending and never nil.
func (d *Diff) Instances(actions ...Action) []int32 {
	ids := []int32{}
	for id, action := range d.actions {
		if slices.Contains(actions, action) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Groups groups the instances with any of the actions by their present configuration, in order of their first instance.
func (d *Diff) Groups(actions ...Action) (configs []*aurora.TaskConfig, instances map[*aurora.TaskConfig][]int32) {
	instances = map[*aurora.TaskConfig][]int32{}
	for _, id := range d.Instances(actions...) {
		config := d.configs[id]
		if instances[config] == nil {
			configs = append(configs, config)
		}
		instances[config] = append(instances[config], id)
	}
	return configs, instances
}

// Desired returns the new configuration as the scheduler would store it. If the diff lacks it, Desired asks what would
// be added as an unused instance. PopulateJobConfig would apply checks that an update does not get, such as on the
// environment's name.
func (d *Diff) Desired(ctx context.Context, c Reader) (*aurora.TaskConfig, error) {
	if d.desired != nil {
		return d.desired, nil
	}
	const margin = 1000 // for an autoscaler that is adding instances
	var unused int32
	for id := range d.actions {
		unused = max(unused, id+margin)
	}
	request := *d.Request
	request.InstanceCount = max(request.InstanceCount, unused+1) // an SLA policy is judged by the count
	request.Settings = &aurora.JobUpdateSettings{UpdateOnlyTheseInstances: task.Ranges([]int32{unused})}
	reply, err := c.GetJobUpdateDiff(ctx, &request)
	if err != nil {
		return nil, err
	}
	if len(reply.Add) == 0 {
		return nil, errors.New("the job was scaled up while it was being read")
	}
	d.desired = reply.Add[0].Config
	return d.desired, nil
}
