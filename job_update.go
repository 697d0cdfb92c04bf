package kiruna

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	defaultUpdateWatch = 45 * time.Second
	maxUpdateDuration  = math.MaxInt32 * time.Millisecond
)

// Update says how a service is rolled out. The zero value updates one instance at a time, watches each for 45 s, and
// rolls back at the first failure. At most one of Queue, BatchSize and Batches may be set.
type Update struct {
	// Queue keeps this many instances in progress, starting the next as soon as one is done.
	Queue int `json:"queue,omitempty" yaml:"queue,omitempty"`
	// BatchSize updates this many instances, and waits for them all before it takes the next batch.
	BatchSize int `json:"batch_size,omitempty" yaml:"batch_size,omitempty"`
	// Batches is like BatchSize, with a size for each batch. The last size repeats.
	Batches []int `json:"batches,omitempty" yaml:"batches,omitempty"`
	// AutoPause pauses the update between batches, which hold one instance each unless a size is given.
	AutoPause bool `json:"auto_pause,omitempty" yaml:"auto_pause,omitempty"`

	// Watch is how long a new task must keep running to count as updated. Zero means 45 s.
	Watch time.Duration `json:"watch,omitempty" yaml:"watch,omitempty"`
	// NoWatch counts a task as updated the moment it runs, even if it then crashes.
	NoWatch bool `json:"no_watch,omitempty" yaml:"no_watch,omitempty"`

	// MaxPerInstanceFailures is how many times an instance's new task may end before the instance has failed.
	MaxPerInstanceFailures int `json:"max_per_instance_failures,omitempty" yaml:"max_per_instance_failures,omitempty"`
	// MaxFailedInstances is how many failed instances the update tolerates.
	MaxFailedInstances int `json:"max_failed_instances,omitempty" yaml:"max_failed_instances,omitempty"`
	// NoRollback leaves a failed update where it stopped.
	NoRollback bool `json:"no_rollback,omitempty" yaml:"no_rollback,omitempty"`

	// Pulse, unless zero, lets the update move only within this time of a [Client.PulseJobUpdate].
	Pulse time.Duration `json:"pulse,omitempty" yaml:"pulse,omitempty"`
	// SLAAware takes a task down only when the job's SLA allows it.
	SLAAware bool `json:"sla_aware,omitempty" yaml:"sla_aware,omitempty"`
	// Only restricts the update to these instances. Empty means all.
	Only []InstanceRange `json:"only,omitempty" yaml:"only,omitempty"`
	// Metadata labels the update, not its tasks.
	Metadata []KeyValue `json:"metadata,omitempty" yaml:"metadata,omitempty"`
}

// InstanceRange is the instances from First to Last, both included.
type InstanceRange struct {
	First int `json:"first" yaml:"first"`
	Last  int `json:"last" yaml:"last"`
}

func (u Update) settings() *aurora.JobUpdateSettings {
	strategy, firstSize := u.strategy()
	settings := &aurora.JobUpdateSettings{
		UpdateStrategy:           strategy,
		MaxPerInstanceFailures:   int32(u.MaxPerInstanceFailures),
		MaxFailedInstances:       int32(u.MaxFailedInstances),
		RollbackOnFailure:        !u.NoRollback,
		BlockIfNoPulsesAfterMs:   nilIfZero(millisRoundedUp(u.Pulse)),
		SlaAware:                 nilIfZero(u.SLAAware),
		UpdateOnlyTheseInstances: disjointRanges(u.Only),
		// The strategy overrides these two, but the scheduler stores them, so they had better agree with it.
		UpdateGroupSize:        firstSize,
		WaitForBatchCompletion: strategy.QueueStrategy == nil,
	}
	if !u.NoWatch {
		settings.MinWaitInInstanceRunningMs = millisRoundedUp(cmp.Or(u.Watch, defaultUpdateWatch))
	}
	return settings
}

// strategy returns the update's strategy and how many instances it starts with.
func (u Update) strategy() (*aurora.JobUpdateStrategy, int32) {
	size := int32(cmp.Or(u.Queue, u.BatchSize, 1))
	switch {
	case len(u.Batches) > 0:
		variable := &aurora.VariableBatchJobUpdateStrategy{AutopauseAfterBatch: u.AutoPause}
		for _, n := range u.Batches {
			variable.GroupSizes = append(variable.GroupSizes, int32(n))
		}
		return &aurora.JobUpdateStrategy{VarBatchStrategy: variable}, variable.GroupSizes[0]
	case u.BatchSize > 0 || u.AutoPause:
		batch := &aurora.BatchJobUpdateStrategy{GroupSize: size, AutopauseAfterBatch: u.AutoPause}
		return &aurora.JobUpdateStrategy{BatchStrategy: batch}, size
	default:
		return &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: size}}, size
	}
}

// disjointRanges merges ranges that overlap, which the scheduler would refuse.
func disjointRanges(ranges []InstanceRange) []*aurora.Range {
	byFirst := func(a, b InstanceRange) int { return cmp.Compare(a.First, b.First) }
	var set []*aurora.Range
	for _, r := range slices.SortedFunc(slices.Values(ranges), byFirst) {
		first, last := int32(r.First), int32(r.Last)
		if n := len(set); n > 0 && first <= set[n-1].Last {
			set[n-1].Last = max(set[n-1].Last, last)
		} else {
			set = append(set, &aurora.Range{First: first, Last: last})
		}
	}
	return set
}

// millisRoundedUp never turns a short time into zero, which the scheduler reads as "off".
func millisRoundedUp(d time.Duration) int32 {
	return int32((d + time.Millisecond - 1) / time.Millisecond)
}

func (c *jobChecker) update(u Update, hasSLA bool) {
	c.updateStrategy(u)
	c.millis("update.watch", u.Watch)
	c.require(!u.NoWatch || u.Watch == 0, "update.no_watch", "cannot be combined with watch")
	c.millis("update.pulse", u.Pulse)
	c.atLeast("update.max_per_instance_failures", u.MaxPerInstanceFailures, 0)
	c.atLeast("update.max_failed_instances", u.MaxFailedInstances, 0)
	c.require(hasSLA || !u.SLAAware, "update.sla_aware", "needs the job to have an sla")
	for i, r := range u.Only {
		field := indexedField("update.only", i)
		c.atLeast(field+".first", r.First, 0)
		c.atLeast(field+".last", r.Last, max(r.First, 0))
	}
	c.keyValues("update.metadata", u.Metadata)
}

func (c *jobChecker) updateStrategy(u Update) {
	c.atLeast("update.queue", u.Queue, 0)
	c.atLeast("update.batch_size", u.BatchSize, 0)
	for i, size := range u.Batches {
		c.atLeast(indexedField("update.batches", i), size, 1)
	}
	c.require(countTrue(u.Queue != 0, u.BatchSize != 0, len(u.Batches) > 0) <= 1,
		"update", "may have only one of queue, batch_size and batches")
	c.require(u.Queue == 0 || !u.AutoPause, "update.auto_pause", "needs batches, and a queue has none")
}

func (c *jobChecker) millis(field string, d time.Duration) {
	c.require(d >= 0 && d <= maxUpdateDuration, field, "must be between 0s and %v, not %v", maxUpdateDuration, d)
}
