// Package lease makes operations on a job, or on a host, take turns across processes.
//
// A lease is an update that is never pulsed, on a key that has no job. The scheduler lets only one be active, and keeps
// it through a failover. Its holder renews it by a pause and a resume. Another process that has watched it for a minute
// without a renewal aborts it, so no two clocks need agree.
//
//	l, err := lease.Of(client).Take(ctx, job, lease.Purpose{Operation: "restart"}, onWait)
//	if err != nil {
//		return err
//	}
//	defer l.Release(ctx)
//	// Read the job, decide, and then:
//	err = l.Do(ctx, write)
package lease

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/availability"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

const (
	// Bound is the longest that a write made without a lease may take, from its read to its arrival. Whoever takes a
	// lease waits that long, and then reads afresh.
	Bound = 5 * time.Second

	renewal = 20 * time.Second // between two renewals
	term    = 2 * renewal      // after a renewal, in which the holder may send writes
	silence = 3 * renewal      // after which a lease is dead

	// longestGap is the most that the time between two reads adds to a silence. The scheduler may have been out of
	// reach for the rest, and for the holder too.
	longestGap = 15 * time.Second
)

// Client is the part of kiruna.Client that leases need. Its GetJobUpdateSummaries must not leave them out.
type Client interface {
	availability.Reader
	PollInterval() time.Duration
	GetJobUpdateSummaries(context.Context, aurora.JobUpdateQuery) ([]*aurora.JobUpdateSummary, error)
	GetJobUpdateDetails(context.Context, aurora.JobUpdateQuery) ([]*aurora.JobUpdateDetails, error)
	StartJobUpdate(context.Context, *aurora.JobUpdateRequest, string) (task.UpdateKey, error)
	PauseJobUpdate(context.Context, task.UpdateKey, string) error
	ResumeJobUpdate(context.Context, task.UpdateKey, string) error
	AbortJobUpdate(context.Context, task.UpdateKey, string) error
	AddInstances(context.Context, aurora.InstanceKey, int) error
	KillInstancesWithMessage(context.Context, aurora.JobKey, string, ...int32) (bool, error)
}

// Outcome is what the error of a client's call means.
type Outcome int

// The outcomes.
const (
	Other       Outcome = iota // no error, or none of the following
	InDoubt                    // the write may have been applied, or may be yet
	Unavailable                // it was not applied, for a reason that may pass
	Updating                   // an update is active
	Forbidden                  // the user lacks permission
	Invalid                    // the scheduler refused it for another reason
)

// Warning is the value of a log record's attribute "warning": a sentence that a command should show.
type Warning string

// Manager takes and watches one client's leases. It is safe for concurrent use.
type Manager struct {
	ctx     context.Context // ends when the client is closed
	client  Client
	outcome func(error) Outcome
	log     *slog.Logger
	refused sync.Once
	docker  atomic.Bool // the last lease had to be a Docker container

	mu      sync.Mutex
	watched map[aurora.JobKey]*watch    // by the lease's key
	resting map[aurora.JobKey]time.Time // until when a lease is not taken, by its key
	noSpare map[aurora.JobKey]string    // by job, the size and last task with which it had no old spare
}

// watch is what has been seen of one lease.
type watch struct {
	id      string
	renewed time.Time
	live    bool
	silent  time.Duration
	counted time.Time // the moment up to which silent has been counted
	removal removal   // of its spare, once it is dead
}

// NewManager returns the manager of a client's leases, which are renewed until ctx ends.
func NewManager(ctx context.Context, c Client, outcome func(error) Outcome, log *slog.Logger) *Manager {
	return &Manager{
		ctx:     ctx,
		client:  c,
		outcome: outcome,
		log:     log,
		watched: map[aurora.JobKey]*watch{},
		resting: map[aurora.JobKey]time.Time{},
		noSpare: map[aurora.JobKey]string{},
	}
}

// Of returns the manager of a kiruna.Client.
func Of(c interface{ Thrift() thrift.TClient }) *Manager {
	return c.Thrift().(interface{ Leases() *Manager }).Leases() //nolint:forcetypeassert // a kiruna.Client's has it
}

// Read returns the holder of a job's lease, or nil. Read it before the job's tasks: a spare is added only [Bound] after
// its lease is taken, and has ended before that is released.
func (m *Manager) Read(ctx context.Context, job aurora.JobKey) (*Holder, error) {
	return m.read(ctx, Key(job))
}

func (m *Manager) read(ctx context.Context, key aurora.JobKey) (*Holder, error) {
	sent := time.Now()
	query := aurora.JobUpdateQuery{JobKey: &key, UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES}
	active, err := m.client.GetJobUpdateSummaries(ctx, query)
	if err != nil {
		return nil, err
	}
	return m.Observe(key, active, sent), nil
}

// List returns the holders of the leases on a role's jobs, or on all jobs if the role is empty, from one request.
func (m *Manager) List(ctx context.Context, role string) (map[aurora.JobKey]*Holder, error) {
	holders, err := m.list(ctx, role)
	byJob := map[aurora.JobKey]*Holder{}
	for key, h := range holders {
		if key == Key(h.job) {
			byJob[h.job] = h
		}
	}
	return byJob, err
}

// list returns the holders by their leases' keys.
func (m *Manager) list(ctx context.Context, role string) (map[aurora.JobKey]*Holder, error) {
	sent := time.Now()
	query := aurora.JobUpdateQuery{Role: rpc.NilIfZero(role), UpdateStatuses: aurora.ACTIVE_JOB_UPDATE_STATES}
	active, err := m.client.GetJobUpdateSummaries(ctx, query)
	holders := map[aurora.JobKey]*Holder{}
	for i, update := range active {
		if key := *update.Key.Job; IsKey(key) {
			holders[key] = m.Observe(key, active[i:], sent)
		}
	}
	return holders, err
}

// Observe takes the active updates of a lease's key, from a read that was sent at the given time, and returns the
// holder or nil.
func (m *Manager) Observe(key aurora.JobKey, active []*aurora.JobUpdateSummary, sent time.Time) *Holder {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(active) == 0 {
		delete(m.watched, key)
		return nil
	}
	h := holderOf(active[0])
	w := m.watched[key]
	switch {
	case w == nil || w.id != h.Update.ID || !w.renewed.Equal(h.Renewed):
		w = &watch{id: h.Update.ID, renewed: h.Renewed, counted: time.Now(), live: w != nil && w.id == h.Update.ID}
		m.watched[key] = w
	case sent.After(w.counted):
		w.silent += min(sent.Sub(w.counted), longestGap)
		w.counted = sent
	}
	h.Dead = w.silent >= silence
	h.live = w.live && w.silent < renewal+Bound
	h.read = sent
	return h
}

func (m *Manager) warn(ctx context.Context, warning string) {
	m.log.WarnContext(ctx, "lease", "warning", Warning(warning))
}
