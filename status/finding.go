package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// A Kind is a way in which a cluster needs attention.
type Kind string

// The kinds, worst first.
const (
	// Crashing instances have crashed three times in a row, and have not yet run for [Options.MinHealthy] since.
	Crashing Kind = "crashing"
	// Waiting instances have had no host for a minute, or for 15 s if the scheduler gives a reason.
	Waiting Kind = "waiting"
	// StuckStarting instances have been ASSIGNED for 2 minutes, or STARTING for 5.
	StuckStarting Kind = "stuck_starting"
	// Partitioned instances are on hosts that have been out of reach for a minute.
	Partitioned Kind = "partitioned"
	// StuckStopping instances were told to stop 2 minutes ago or more.
	StuckStopping Kind = "stuck_stopping"
	// UpdateFailed is a job's latest deploy, if it ended in the last day and did not roll forward, unless the
	// job has been killed since.
	UpdateFailed Kind = "update_failed"
	// UpdateStarved is an update that has waited a minute for a pulse.
	UpdateStarved Kind = "update_starved"
	// UpdateHeld is an update that a person has paused, or that has stood for a minute at an auto-pause. The
	// scheduler does not record whether a gate or a canary is still at work on it.
	UpdateHeld Kind = "update_held"
	// SpareLeft is the spare instance of a drain that stopped over a minute ago. Run that drain again, or cancel it.
	SpareLeft Kind = "spare_left"
	// Maintenance is the hosts in one maintenance mode.
	Maintenance Kind = "maintenance"
)

var worstFirst = []Kind{
	Crashing, Waiting, StuckStarting, Partitioned, StuckStopping,
	UpdateFailed, UpdateStarved, UpdateHeld, SpareLeft, Maintenance,
}

// A Finding is one thing that needs attention. A job's instances share one if the same is to be said of them.
type Finding struct {
	Kind Kind
	// Job is empty for hosts.
	Job       aurora.JobKey
	Instances []int32
	// Hosts are those in maintenance, those of the stuck instances, or those that a spare was added for.
	Hosts []string
	// Status is that of the tasks, the update or the hosts, as the scheduler spells it. For crashes it is the last one's.
	Status string
	// Since is when the trouble began by the scheduler's clock, and Age how long ago that was. Both are zero for hosts,
	// of which the scheduler tells no time.
	Since time.Time
	Age   time.Duration
	// Message is that of the last crash or event, or the reason for a wait.
	Message string

	// Crashes counts the instances' crashes since Since, and LastCrash is the latest, without its executor data.
	Crashes   int
	LastCrash *aurora.ScheduledTask

	// Update is the update's key. User is who paused it, if a person did, and otherwise who started it.
	Update kiruna.UpdateKey
	User   string
	// AutoPaused is true if the scheduler paused the update after a batch.
	AutoPaused bool
}

func compareFindings(a, b Finding) int {
	return cmp.Or(
		slices.Index(worstFirst, a.Kind)-slices.Index(worstFirst, b.Kind),
		len(b.Instances)-len(a.Instances),
		cmp.Compare(kiruna.FormatJobKey(a.Job), kiruna.FormatJobKey(b.Job)),
		slices.Compare(a.Instances, b.Instances),
		cmp.Compare(a.Status, b.Status))
}

// String describes the finding in one line, for people. Control characters are escaped, so it is safe to print.
func (f Finding) String() string {
	line := f.describe()
	if f.Kind != Maintenance {
		line = kiruna.FormatJobKey(f.Job) + ": " + line
	}
	if f.Message != "" {
		line += ": " + strings.TrimSpace(f.Message)
	}
	return text.Escape(line)
}

func (f Finding) describe() string {
	instances, hosts, age := task.NameInstances(f.Instances), text.List(f.Hosts, ", "), task.FormatAge(f.Age)
	switch f.Kind {
	case Crashing:
		return fmt.Sprintf("%s crashed %d times in the last %s, last as %s", instances, f.Crashes, age, f.Status)
	case Waiting:
		return fmt.Sprintf("%s %s for %s", instances, f.Status, age)
	case StuckStarting, Partitioned, StuckStopping:
		return fmt.Sprintf("%s stuck in %s for %s on %s", instances, f.Status, age, hosts)
	case UpdateFailed:
		return fmt.Sprintf("update by %s ended as %s %s ago", f.User, f.Status, age)
	case UpdateStarved:
		return fmt.Sprintf("update by %s has waited %s for a pulse", f.User, age)
	case SpareLeft:
		return fmt.Sprintf("%s is the spare of a drain of %s by %s, which stopped %s ago", instances, hosts, f.User, age)
	case UpdateHeld:
		if f.AutoPaused {
			return fmt.Sprintf("update by %s paused itself %s ago, and awaits a gate, a canary or a person", f.User, age)
		}
		return fmt.Sprintf("update paused by %s %s ago", f.User, age)
	}
	return fmt.Sprintf("in maintenance, %s: %s", f.Status, hosts)
}
