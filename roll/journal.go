package roll

import (
	"slices"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/drain"
)

// journal holds a run's state, keeps the file the same, and sends the events. A group's commands use it side by side.
type journal struct {
	file *stateFile
	opts Options

	mu      sync.Mutex // also held while an event is sent
	state   State      // replaced, never changed, so that a copy can be read without the lock
	group   string
	stopErr error // why no further command may start
}

func (j *journal) current() State {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// change returns a copy of the state with some hosts changed.
func (s State) change(hosts []string, change func(*Host)) State {
	s.Hosts = slices.Clone(s.Hosts)
	for _, name := range hosts {
		change(s.host(name))
	}
	return s
}

// record puts hosts into a state. If the file cannot be written, they stay as they were.
func (j *journal) record(state HostState, hosts ...string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.write(hosts, func(h *Host) { h.enter(state) })
}

func (j *journal) write(hosts []string, change func(*Host)) error {
	if len(hosts) == 0 {
		return nil
	}
	next := j.state.change(hosts, change)
	err := j.file.write(next)
	if err == nil {
		j.state = next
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

// recordFailure records that a host's command has failed.
func (j *journal) recordFailure(host string, cause error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.write([]string{host}, func(h *Host) {
		h.enter(HostFailed)
		h.Error = cause.Error()
	})
}

// stop keeps any further command from starting, and adds to the reasons.
func (j *journal) stop(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopErr = join(j.stopErr, err)
}

func (j *journal) stopped() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stopErr
}

func (j *journal) beginGroup(name, detail string) {
	j.mu.Lock()
	j.group = name
	j.mu.Unlock()
	j.emit(EventGroupStarted, "", detail)
}

func (j *journal) emit(kind EventKind, host, detail string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.opts.OnEvent != nil {
		j.opts.OnEvent(Event{time.Now(), kind, j.group, host, detail, len(j.state.Names(HostDone, HostSkipped)), len(j.state.Hosts)})
	}
}

// onDrainEvent passes an event on, and notes a stopped instance. The write before the host's command puts that in the
// file. Until then the host is in maintenance, so the drain of a rerun would report it again.
func (j *journal) onDrainEvent(e drain.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if e.Kind == drain.EventTaskStopped {
		stopped := Instance{kiruna.FormatJobKey(e.Task.Job), e.Task.Instance, e.Task.ID}
		j.state = j.state.change([]string{e.Host}, func(h *Host) {
			same := func(other Instance) bool { return other.Job == stopped.Job && other.Instance == stopped.Instance }
			h.Stopped = append(slices.DeleteFunc(slices.Clone(h.Stopped), same), stopped)
		})
	}
	if j.opts.Drain.OnEvent != nil {
		j.opts.Drain.OnEvent(e)
	}
}
