package sim

import (
	"net/http"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Settings describes a cluster. Package auroratest supplies the defaults, and documents the types
// below, which it mirrors.
type Settings struct {
	Hosts     []Host
	Timings   Timings
	Executors []string
	// Stock applies the limits of a scheduler run without flags.
	Stock            bool
	DockerOnly       bool
	DockerParameters []*aurora.DockerParameter
	Version          int // the 27 of 0.27
	// Seed decides what a real scheduler leaves to chance.
	Seed        uint64
	Coordinator *http.Client
	ClockSkew   time.Duration

	OfferFilter, OfferHold time.Duration
	RandomPlacement        bool

	ObserverDelay   time.Duration
	SimulatedOutput bool

	// These are optional, and are called with the scheduler locked.
	Outcome func(Task) Outcome
	Prefer  func(Task) string
	Observe func(t Task, at time.Time, from aurora.ScheduleStatus, deleted bool)

	// Halted is called, in a goroutine of its own, after the scheduler has suspended itself.
	Halted func()
}

// Now reads the scheduler's clock.
func (s *Settings) Now() time.Time { return time.Now().Add(s.ClockSkew) }

// A Host is an agent.
type Host struct {
	Name              string
	Attributes        map[string]string
	CPU, RevocableCPU float64
	RAM, Disk         int
	GPUs, Ports       int
	IPAddrs           int
	UnavailableFrom   time.Time
}

// Timings says how long things take.
type Timings struct {
	Schedule, Start, Run, Kill, SlowKill time.Duration
	DrainPoll, SLARetry, Throttle        time.Duration
}

// A Task is the state of a task at one moment.
type Task struct {
	ID         string
	Job        aurora.JobKey
	Instance   int32
	Status     aurora.ScheduleStatus
	Host       string
	AncestorID string
	Config     *aurora.TaskConfig
}

// An Outcome is what a task does once it is launched.
type Outcome struct {
	Hang    bool
	Exit    aurora.ScheduleStatus
	After   time.Duration
	Message string
	Kill    time.Duration
}
