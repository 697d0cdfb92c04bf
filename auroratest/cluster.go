package auroratest

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/sim"
)

// A Host is a simulated agent. The executor adds 0.25 cores and 128 MB to each task on it.
type Host struct {
	Name string
	// Attributes are what constraints match. Commas separate several values. The attribute "host" is the
	// name, unless it is given here.
	Attributes map[string]string
	// CPU is in cores, 256 if zero. Tasks of the revocable tier draw on RevocableCPU instead.
	CPU, RevocableCPU float64
	// RAM and Disk are in MB: 256 GB and 1 TB if zero.
	RAM, Disk int
	// Ports is how many there are from 31000 up, 1001 if zero.
	GPUs, Ports int
	// IPAddrs is the amount of the scheduler's ipAddr resource.
	IPAddrs int
	// UnavailableFrom is when maintenance that is planned in Mesos begins. The host's offers say so, and from six
	// minutes before it they are refused. Its tasks stay.
	UnavailableFrom time.Time
}

// Hosts returns n hosts like those of the default cluster, which is Hosts(12). They are named from
// agent-01 up, are three to a rack (attribute "rack", from rack-1 up), and have 8 GPUs each.
func Hosts(n int) []Host {
	var hosts []Host
	for i := range n {
		hosts = append(hosts, Host{
			Name:       fmt.Sprintf("agent-%02d", i+1),
			Attributes: map[string]string{"rack": fmt.Sprintf("rack-%d", i/3+1)},
			GPUs:       8,
		})
	}
	return hosts
}

func modelHosts(hosts []Host) ([]sim.Host, error) {
	const maxPorts = 65536 - 31000
	var list []sim.Host
	seen := map[string]bool{}
	for _, h := range hosts {
		switch {
		case h.Name == "":
			return nil, errors.New("a host has no name")
		case seen[h.Name]:
			return nil, fmt.Errorf("host %q is given twice", h.Name)
		case min(h.CPU, h.RevocableCPU) < 0 || min(h.RAM, h.Disk, h.GPUs, h.Ports, h.IPAddrs) < 0:
			return nil, fmt.Errorf("host %q has negative resources", h.Name)
		case h.Ports > maxPorts:
			return nil, fmt.Errorf("host %q has more than %d ports", h.Name, maxPorts)
		}
		seen[h.Name] = true
		h.CPU = cmp.Or(h.CPU, 256)
		h.RAM = cmp.Or(h.RAM, 256<<10)
		h.Disk = cmp.Or(h.Disk, 1<<20)
		h.Ports = cmp.Or(h.Ports, 1001)
		list = append(list, sim.Host(h))
	}
	return list, nil
}

// Timings says how long things take. A zero field keeps its default; for no wait, give a nanosecond.
type Timings struct {
	// Schedule is how long the scheduler takes to place a task, start a cron run or act on a pulse: 10 ms.
	// An update learns of a change to a task within twice that.
	Schedule time.Duration
	// Start is from ASSIGNED to RUNNING: 150 ms.
	Start time.Duration
	// Run is how long a task that crashes or finishes is RUNNING first: 200 ms.
	Run time.Duration
	// Kill is from a kill to KILLED: 100 ms. SlowKill is the same for a SLOWKILL task: 3 s.
	Kill, SlowKill time.Duration
	// DrainPoll is how often SLA drains are looked at: 1 s. A stock scheduler takes a minute.
	DrainPoll time.Duration
	// SLARetry is how long an SLA-aware update waits after a refusal, and twice that after more: 1 s.
	SLARetry time.Duration
	// Throttle is the first penalty for a task that keeps crashing: 1 s. It doubles, up to ten times that.
	Throttle time.Duration
}

func (t Timings) model() (sim.Timings, error) {
	if min(t.Schedule, t.Start, t.Run, t.Kill, t.SlowKill, t.DrainPoll, t.SLARetry, t.Throttle) < 0 {
		return sim.Timings{}, errors.New("a timing is negative")
	}
	// What repeats must leave time to do the work in between.
	repeating := func(d time.Duration) time.Duration { return max(cmp.Or(d, time.Second), time.Millisecond) }
	return sim.Timings{
		Schedule:  cmp.Or(t.Schedule, 10*time.Millisecond),
		Start:     cmp.Or(t.Start, 150*time.Millisecond),
		Run:       cmp.Or(t.Run, 200*time.Millisecond),
		Kill:      cmp.Or(t.Kill, 100*time.Millisecond),
		SlowKill:  cmp.Or(t.SlowKill, 3*time.Second),
		DrainPoll: repeating(t.DrainPoll),
		SLARetry:  repeating(t.SLARetry),
		Throttle:  repeating(t.Throttle),
	}, nil
}

// A Task is the state of a task at one moment.
type Task struct {
	ID       string
	Job      aurora.JobKey
	Instance int32
	Status   aurora.ScheduleStatus
	// Host is empty until the task is placed.
	Host string
	// AncestorID is the task that this one replaces, if the scheduler replaced one of its own accord.
	AncestorID string
	// Config is the server's own copy, and must not be changed.
	Config *aurora.TaskConfig
}

// A TaskChange is a task's move to a new status, or the deletion of its record.
type TaskChange struct {
	Task
	Time time.Time
	// From is the status before: INIT for a new task.
	From aurora.ScheduleStatus
	// Deleted is set when the task was pruned, or killed before it was placed. Its status is unchanged.
	Deleted bool
}

// An Outcome is what a task does once it is launched. The zero value leaves that to its executor data.
type Outcome struct {
	// Hang keeps the task in STARTING, as a health check that never passes does.
	Hang bool
	// Exit is FAILED, FINISHED, LOST or KILLED to end the task by itself, with Message on the event,
	// once it has been RUNNING for After (Timings.Run if zero).
	Exit    aurora.ScheduleStatus
	After   time.Duration
	Message string
	// Kill is how long a kill takes (Timings.Kill if zero). After five minutes the task is LOST.
	Kill time.Duration
}
