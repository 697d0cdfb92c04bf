package availability

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Budget says how much of a job may be down.
type Budget struct {
	// MaxDown is how many instances may be other than healthy once those that are admitted have stopped.
	MaxDown int
	// IgnoreSLA leaves out the job's own count or percentage policy, which otherwise holds too.
	IgnoreSLA bool
	// AwaitYoung counts every young instance against a young candidate, itself included, so that it may first prove
	// healthy.
	AwaitYoung bool
}

// Wait is why some candidates may not stop yet.
type Wait struct {
	// For are the instances that use up the budget, worst first. There are none if those that were admitted do, or if
	// the job has yet to be read twice.
	For []Instance
	// SLA means that the job's own policy is in the way.
	SLA bool

	reason string
}

func (w *Wait) String() string { return w.reason }

// Admit returns the candidates that may stop now, worst first, and why the others wait, or nil if none does.
//
// An instance that is not RUNNING serves nobody, and may always stop. Against any other count the instances that are
// worse than it, and those admitted before it. So no healthy instance goes while a dead one could, and a job whose
// instances are all young can still be restarted. Equals keep their order. Ids that are not of the job's own
// instances are left out. An SLA coordinator is not asked.
func (j Job) Admit(candidates []int32, b Budget) (allowed []int32, wait *Wait) {
	var queue []Instance
	for _, id := range candidates {
		in, found := j.Instance(id)
		if found && !slices.ContainsFunc(j.Spares, func(spare Instance) bool { return spare.ID == id }) {
			queue = append(queue, in)
		}
	}
	slices.SortStableFunc(queue, WorstFirst)
	for _, in := range queue {
		if in.Running() {
			if wait := j.check(in, allowed, b); wait != nil {
				return allowed, wait
			}
		}
		allowed = append(allowed, in.ID)
	}
	return allowed, nil
}

// check says why a RUNNING instance may not stop beside those that have been admitted, or returns nil.
func (j Job) check(candidate Instance, admitted []int32, b Budget) *Wait {
	if !j.ReadTwice {
		return &Wait{reason: "its instances have been read only once"}
	}
	// others returns the instances that are in the way, and how many they are together with those admitted. Requests
	// that got no reply are repeated in turn, so they are not in each other's way.
	others := func(inTheWay func(Instance) bool) ([]Instance, int) {
		found := j.Where(func(in Instance) bool {
			repeats := candidate.State == Leaving && WorstFirst(in, candidate) == 0
			return inTheWay(in) && !repeats && !slices.Contains(admitted, in.ID)
		})
		slices.SortStableFunc(found, WorstFirst)
		return found, len(found) + len(admitted)
	}
	size := len(j.Instances)

	worse, down := others(func(in Instance) bool {
		return WorstFirst(in, candidate) < 0 || in.State != Healthy && (b.AwaitYoung || candidate.State == Leaving)
	})
	if down >= b.MaxDown {
		why := "the rest wait their turn"
		if len(worse) > 0 {
			why = worse[0].String()
		}
		const format = "%d of %d instances count as healthy, and %d may be down at once: %s"
		return &Wait{For: worse, reason: fmt.Sprintf(format, size-len(j.Unhealthy()), size, b.MaxDown, why)}
	}

	needed, age := j.SLA()
	if b.IgnoreSLA || needed == 0 {
		return nil
	}
	short, down := others(func(in Instance) bool { return in.ID != candidate.ID && (in.State < Young || in.Age < age) })
	if left := size - 1 - down; left < needed {
		const format = "its SLA needs %d other instances that have been RUNNING for %v, and there would be %d"
		return &Wait{For: short, SLA: true, reason: fmt.Sprintf(format, needed, age, left)}
	}
	return nil
}

// WorstFirst orders instances by how much reason there is to doubt that they serve.
func WorstFirst(a, b Instance) int { return cmp.Compare(b.doubt(), a.doubt()) }

func (in Instance) doubt() int {
	switch {
	case in.State == Healthy:
		return 0
	case in.State == Young && in.Task.AncestorId == "":
		return 1
	case in.State == Young: // it has lately been stopped, or has crashed
		return 2
	case in.Running(): // a request to stop it is on its way
		return 3
	}
	return 4
}

// Policy returns the job's own SLA policy, or nil.
func (j Job) Policy() *aurora.SlaPolicy {
	for _, in := range j.Instances {
		if in.Task != nil && in.Task.AssignedTask.Task.SlaPolicy != nil {
			return in.Task.AssignedTask.Task.SlaPolicy
		}
	}
	return nil
}

// SLA returns how many instances the job's own count or percentage policy keeps RUNNING, and for how long they must
// have been. Like the scheduler, it eases a policy that would let none go. Without such a policy it returns zeros.
func (j Job) SLA() (needed int, age time.Duration) {
	var seconds int64
	size := len(j.Instances)
	switch policy := j.Policy(); {
	case policy == nil:
		return 0, 0
	case policy.CountSlaPolicy != nil:
		needed = int(policy.CountSlaPolicy.Count)
		seconds = policy.CountSlaPolicy.DurationSecs
	case policy.PercentageSlaPolicy != nil:
		needed = int(math.Ceil(float64(size) * policy.PercentageSlaPolicy.Percentage / 100))
		seconds = policy.PercentageSlaPolicy.DurationSecs
	}
	return min(needed, size-1), time.Duration(seconds) * time.Second
}
