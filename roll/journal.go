package roll

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
)

const (
	// A wait is reported once it has lasted for reportAfter, and again at every repeatAfter.
	reportAfter = 15 * time.Second
	repeatAfter = 10 * time.Minute
)

// journal holds a run's state, keeps the file the same, and sends the events. A group's commands use it side by side.
type journal struct {
	file     *stateFile
	opts     Options
	stopWork func() // ends the drains and waits of a roll that stops

	mu      sync.Mutex            // also held while an event is sent
	state   atomic.Pointer[State] // replaced under the lock, and never changed
	group   string
	stopErr error                // why no further command may start
	waits   map[string]time.Time // when each of the group's waits was last reported
}

func (j *journal) current() State { return *j.state.Load() }

// change returns a copy of the state with some hosts changed.
func (s State) change(hosts []string, change func(*Host)) *State {
	s.Hosts = slices.Clone(s.Hosts)
	for _, name := range hosts {
		change(s.host(name))
	}
	return &s
}

// record puts hosts into a state. If the file cannot be written, they stay as they were.
func (j *journal) record(state HostState, hosts ...string) error {
	return j.update(func(h *Host) { h.enter(state) }, hosts...)
}

func (j *journal) update(change func(*Host), hosts ...string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.write(hosts, change)
}

func (j *journal) write(hosts []string, change func(*Host)) error {
	if len(hosts) == 0 {
		return nil
	}
	next := j.current().change(hosts, change)
	err := j.file.write(*next)
	if err == nil {
		j.state.Store(next)
	}
	return err
}

// recordStart records that a host's command begins, unless the roll has stopped.
func (j *journal) recordStart(host string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.stopErr != nil {
		return j.stopErr
	}
	return j.write([]string{host}, func(h *Host) { h.enter(HostRunning) })
}

// stop keeps any further command from starting, and adds to the reasons.
func (j *journal) stop(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopErr = join(j.stopErr, err)
	j.stopWork()
}

func (j *journal) stopped() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stopErr
}

func (j *journal) beginGroup(name, detail string) {
	j.mu.Lock()
	j.group = name
	clear(j.waits)
	j.mu.Unlock()
	j.emit(EventGroupStarted, "", detail)
}

func (j *journal) emit(kind EventKind, host, detail string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.opts.OnEvent != nil {
		s := j.current()
		j.opts.OnEvent(Event{time.Now(), kind, j.group, host, detail, len(s.Names(HostDone, HostSkipped)), len(s.Hosts)})
	}
}

// reportWait gives a reason for a wait that began at the given time, if that is due.
func (j *journal) reportWait(host string, began time.Time, reason string) {
	j.mu.Lock()
	due := time.Since(began) >= reportAfter && time.Since(j.waits[host+reason]) >= repeatAfter
	if due {
		j.waits[host+reason] = time.Now()
	}
	j.mu.Unlock()
	if due {
		j.emit(EventWaiting, host, reason)
	}
}

// passOn sends a drain's event, and notes a stopped instance. The write before the host's command puts that in the
// file. Until then the host is in maintenance, so the drain of a rerun would report it again.
func (j *journal) passOn(e drain.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if e.Kind == drain.EventTaskStopped {
		stopped := Instance{kiruna.FormatJobKey(e.Task.Job), e.Task.Instance, e.Task.ID}
		j.state.Store(j.current().change([]string{e.Host}, func(h *Host) {
			same := func(other Instance) bool { return other.Job == stopped.Job && other.Instance == stopped.Instance }
			h.Stopped = append(slices.DeleteFunc(slices.Clone(h.Stopped), same), stopped)
		}))
	}
	if j.opts.Drain.OnEvent != nil {
		j.opts.Drain.OnEvent(e)
	}
}
