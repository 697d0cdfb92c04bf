package roll

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// stateVersion is that of the files that this release writes, and the latest that it reads.
const stateVersion = 1

// State is how far a roll has come. Its JSON is the state file, which later releases will read too.
type State struct {
	Version int `json:"version"`
	// Cluster is the name that all of a cluster's schedulers give in their replies.
	Cluster string `json:"cluster"`
	// Lease is a random word in the roll's leases on hosts, by which a rerun knows them for its own.
	Lease string `json:"lease,omitempty"`
	Hosts []Host `json:"hosts"` // sorted by name
}

// Host is one host's part of a [State].
type Host struct {
	Name    string    `json:"host"`
	State   HostState `json:"state"`
	Changed time.Time `json:"changed,omitzero"` // when it came to that state
	Error   string    `json:"error,omitempty"`  // why the command failed
	// Leased means that the roll has taken a lease on the host. If that is gone, someone else has had the host since.
	Leased bool `json:"leased,omitempty"`
	// Stopped are the instances that can run nowhere else, and are waited for once the host has returned.
	Stopped []Instance `json:"stopped,omitempty"`
	// Rolled is a time on the scheduler's clock. The host's tasks that end after it have run since its command.
	Rolled time.Time `json:"rolled,omitzero"`
	// OfferJob is the key of a one-off job that the roll may have started on the host, and has yet to remove.
	OfferJob string `json:"offer_job,omitempty"`
}

// Instance is an instance that a drain stopped.
type Instance struct {
	Job      string `json:"job"` // role/environment/name
	Instance int32  `json:"instance"`
	TaskID   string `json:"task_id"` // of the task that was stopped
}

func (in Instance) key() aurora.JobKey {
	key, _ := kiruna.ParseJobKey(in.Job) // checked when the state was read
	return key
}

// HostState is how far a host has come.
type HostState string

// The states of a host. It goes through the first six in order.
const (
	HostPending   HostState = "pending"   // the roll has yet to touch it
	HostDraining  HostState = "draining"  // its maintenance is the roll's, and its command has not begun
	HostRunning   HostState = "running"   // its command has begun, and the end has not been seen
	HostSucceeded HostState = "succeeded" // its command succeeded, and it stays drained until it has settled
	HostReturned  HostState = "returned"  // it was returned to service, and it or its pinned jobs are waited for
	HostDone      HostState = "done"
	HostFailed    HostState = "failed"  // its command failed, and it stays drained until the next run tries again
	HostSkipped   HostState = "skipped" // the operator has given it up
)

var (
	// begunStates are those of a host that an earlier run has left half way.
	begunStates = []HostState{HostDraining, HostRunning, HostSucceeded, HostReturned, HostFailed}
	// inHand are those of a host that the roll has yet to return to service.
	inHand      = []HostState{HostDraining, HostRunning, HostSucceeded, HostFailed}
	needCommand = []HostState{HostPending, HostDraining, HostFailed}
	allStates   = append([]HostState{HostPending, HostDone, HostSkipped}, begunStates...)
)

// Names returns the hosts that are in any of the given states, or all hosts if none is given.
func (s State) Names(states ...HostState) []string {
	var names []string
	for _, h := range s.Hosts {
		if len(states) == 0 || slices.Contains(states, h.State) {
			names = append(names, h.Name)
		}
	}
	return names
}

// among returns those of the given hosts that are in any of the states.
func (s State) among(hosts []string, states ...HostState) []string {
	return slices.DeleteFunc(slices.Clone(hosts), func(name string) bool {
		return !slices.Contains(states, s.host(name).State)
	})
}

// host returns a host's record, or nil.
func (s State) host(name string) *Host {
	i, found := slices.BinarySearchFunc(s.Hosts, Host{Name: name}, byName)
	if !found {
		return nil
	}
	return &s.Hosts[i]
}

// hasReturned reports whether a host, which may be nil, has been returned to service after its command.
func (h *Host) hasReturned() bool {
	return h != nil && (h.State == HostReturned || h.State == HostDone)
}

func byName(a, b Host) int { return strings.Compare(a.Name, b.Name) }

func (h *Host) enter(state HostState) {
	h.State = state
	h.Changed = time.Now().UTC().Truncate(time.Second)
	h.Error = ""
	h.Leased = h.Leased && slices.Contains(inHand, state)
	if state == HostDone {
		h.Stopped = nil
	}
}

func newState(cluster string, hosts []string) State {
	s := State{Version: stateVersion, Cluster: cluster}
	for _, name := range hosts {
		s.Hosts = append(s.Hosts, Host{Name: name, State: HostPending})
	}
	return s
}

// parseState is strict, since a host that it misread could get its command twice.
func parseState(data []byte) (State, error) {
	var header struct{ Version int }
	if err := json.Unmarshal(data, &header); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
		}
		return State{}, fmt.Errorf("it is damaged: %w", err)
	}
	if header.Version > stateVersion {
		return State{}, fmt.Errorf("it is of version %d, and this release reads only up to %d", header.Version, stateVersion)
	}
	if header.Version < 1 {
		return State{}, errors.New("it is damaged, or is not a roll's: it has no version")
	}
	var s State
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&s)
	if err == nil {
		err = s.normalize()
	}
	if err != nil {
		return State{}, fmt.Errorf("it is damaged: %w", err)
	}
	return s, nil
}

// normalize sorts the hosts and lowers the case of their states, and reports what else a person's edit has broken.
func (s State) normalize() error {
	if len(s.Hosts) == 0 {
		return errors.New("it has no hosts")
	}
	slices.SortFunc(s.Hosts, byName)
	for i := range s.Hosts {
		h := &s.Hosts[i]
		h.State = HostState(strings.ToLower(string(h.State)))
		switch {
		case h.Name == "":
			return errors.New("a host has no name")
		case i > 0 && s.Hosts[i-1].Name == h.Name:
			return fmt.Errorf("host %q is in it twice", h.Name)
		case !slices.Contains(allStates, h.State):
			return fmt.Errorf("host %q has the state %q, which is none of %s", h.Name, h.State, text.List(allStates, ", "))
		case h.OfferJob != "" && !strings.HasSuffix(h.OfferJob, "/"+offerJobPrefix+h.Name): // a rerun kills it
			return fmt.Errorf("host %q has the offer_job %q, which is not a roll's", h.Name, h.OfferJob)
		}
		for _, stopped := range h.Stopped {
			if _, err := kiruna.ParseJobKey(stopped.Job); err != nil {
				return fmt.Errorf("host %q: %w", h.Name, err)
			}
		}
	}
	return nil
}

// belongsTo reports how the state differs from that of a roll of these hosts, which are sorted.
func (s State) belongsTo(cluster string, hosts []string) error {
	if s.Cluster != cluster {
		return fmt.Errorf("it is for cluster %q, and this is %q", s.Cluster, cluster)
	}
	var differences []string
	lacks := slices.DeleteFunc(slices.Clone(hosts), func(name string) bool { return s.host(name) != nil })
	if len(lacks) > 0 {
		differences = append(differences, "it lacks "+list(lacks))
	}
	extra := slices.DeleteFunc(s.Names(), func(name string) bool {
		_, chosen := slices.BinarySearch(hosts, name)
		return chosen
	})
	if len(extra) > 0 {
		differences = append(differences, "it also has "+list(extra))
	}
	if len(differences) > 0 {
		return fmt.Errorf("%w: %s", ErrOtherHosts, strings.Join(differences, "; "))
	}
	return nil
}

// override applies Succeeded, Failed and Skip, unless that contradicts what is known of their hosts.
func (s State) override(opts Options) error {
	afterSuccess := []HostState{HostSucceeded, HostReturned, HostDone}
	for _, o := range []struct {
		hosts        []string
		to           HostState
		from, agrees []HostState // the states that it changes, and those that it leaves
	}{
		{opts.Succeeded, HostSucceeded, []HostState{HostRunning, HostFailed}, afterSuccess},
		{opts.Failed, HostFailed, []HostState{HostRunning}, []HostState{HostFailed}},
		{opts.Skip, HostSkipped, append([]HostState{HostPending}, begunStates...), []HostState{HostSkipped, HostDone}},
	} {
		for _, name := range o.hosts {
			switch h := s.host(name); {
			case h == nil:
				return fmt.Errorf("%q is not one of the roll's hosts", name)
			case slices.Contains(o.from, h.State):
				h.enter(o.to)
			case !slices.Contains(o.agrees, h.State):
				return fmt.Errorf("it has %q as %s, so its command cannot be said to have %s", name, h.State, o.to)
			}
		}
	}
	return nil
}
