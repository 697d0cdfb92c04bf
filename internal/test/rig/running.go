package rig

import (
	"sync"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Running counts a job's RUNNING tasks at every change, so that it misses no dip between two polls. Give its Observe to
// [auroratest.WithTaskHook].
type Running struct {
	Job aurora.JobKey

	mu     sync.Mutex
	tasks  map[string]bool
	fewest int
}

// Observe takes a change of any task.
func (r *Running) Observe(change auroratest.TaskChange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tasks == nil {
		r.tasks = map[string]bool{}
	}
	if change.Job == r.Job && change.Status == aurora.ScheduleStatus_RUNNING && !change.Deleted {
		r.tasks[change.ID] = true
	} else {
		delete(r.tasks, change.ID)
	}
	r.fewest = min(r.fewest, len(r.tasks))
}

// Reset begins the count of [Running.Fewest].
func (r *Running) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fewest = len(r.tasks)
}

// Fewest returns the fewest tasks that have run at once since Reset.
func (r *Running) Fewest() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fewest
}
