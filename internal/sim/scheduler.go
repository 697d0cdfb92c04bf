// Package sim models an Aurora 0.27 scheduler and the agents under it. Package auroratest puts it
// behind HTTP.
//
// One lock guards the model, and one queue holds all that is to happen later. Whatever a reply
// points to is never changed afterwards, so replies are encoded without the lock.
package sim

import (
	"container/heap"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const clusterName = "local"

// A Scheduler is the state that the endpoints of a cluster share. It is safe for concurrent use.
type Scheduler struct {
	settings Settings
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	wg       sync.WaitGroup

	mu        sync.Mutex
	started   time.Time
	now       time.Time // of the current call or event
	events    eventQueue
	sequence  uint64 // orders what happens at the same time
	timer     *time.Timer
	rand      *rand.Rand
	suspended bool
	leader    *string // the name on task events
	user      string  // who made the current call

	hosts      []*host
	hostByName map[string]*host
	jobs       map[aurora.JobKey]*job
	tasks      map[string]*task
	pending    []*task
	updates    map[string]*update
	quotas     map[string]resources
	backups    map[string]*backup
	staged     *backup
	asking     map[string]bool // coordinators with a question in flight
	heldReads  []*heldRead

	placing, polling, pruning bool // whether that round is already in the queue
}

// A job gathers all that is known under one job key.
type job struct {
	key     aurora.JobKey
	tasks   map[*task]bool
	active  map[int32]*task
	hosts   map[*host]int // how many active tasks each has
	cron    *cronJob
	nextRun *cronJob  // set while a cron run waits for the last one to be killed
	updates []*update // oldest first
	pruning bool
}

// New returns a scheduler with no jobs. It serves no calls until Resume.
func New(settings Settings) *Scheduler {
	s := &Scheduler{
		settings:   settings,
		started:    settings.Now(),
		rand:       rand.New(rand.NewPCG(settings.Seed, 0)),
		suspended:  true,
		hostByName: map[string]*host{},
		jobs:       map[aurora.JobKey]*job{},
		tasks:      map[string]*task{},
		updates:    map[string]*update{},
		quotas:     map[string]resources{},
		backups:    map[string]*backup{},
		asking:     map[string]bool{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.timer = time.AfterFunc(time.Hour, func() { // unlock sets it
		s.lock()
		s.unlock()
	})
	for _, h := range settings.Hosts {
		s.addHost(h)
	}
	return s
}

// Close stops the scheduler for good, and waits for its goroutines.
func (s *Scheduler) Close() {
	s.Suspend()
	s.cancel()
	s.wg.Wait()
}

// Suspend is the loss of the leader: no event runs, and calls get ERROR_TRANSIENT.
func (s *Scheduler) Suspend() {
	s.lock()
	defer s.unlock()
	s.suspended = true
}

// Resume is the start of a new leader, which has what was stored and nothing else.
func (s *Scheduler) Resume(leader string) {
	s.lock()
	defer s.unlock()
	s.suspended = false
	s.leader = &leader
	for _, h := range s.hosts {
		h.offer = nil
		s.makeOffer(h)
	}
	s.recoverUpdates()
}

// Suspended reports whether the scheduler is waiting for Resume.
func (s *Scheduler) Suspended() bool {
	s.lock()
	defer s.unlock()
	return s.suspended
}

// halt is the leader shutting itself down.
func (s *Scheduler) halt() {
	s.suspended = true
	s.staged = nil
	s.wg.Go(s.settings.Halted)
}

// lock takes the lock and brings the model up to the present.
func (s *Scheduler) lock() {
	s.mu.Lock()
	now := s.settings.Now()
	for !s.suspended && len(s.events) > 0 && !s.events[0].due.After(now) {
		e := heap.Pop(&s.events).(event)
		if e.due.After(s.now) {
			s.now = e.due
		}
		e.run()
		s.endWrite()
	}
	s.now = now
}

// unlock sets the timer for the next event and releases the lock.
func (s *Scheduler) unlock() {
	defer s.mu.Unlock()
	s.endWrite()
	if s.suspended || len(s.events) == 0 {
		s.timer.Stop()
	} else {
		s.timer.Reset(s.events[0].due.Sub(s.settings.Now()))
	}
}

// after queues run. With no delay, it runs once the current call or event is over.
func (s *Scheduler) after(d time.Duration, run func()) {
	heap.Push(&s.events, event{due: s.now.Add(d), sequence: s.next(), run: run})
}

// once is like after, but does nothing while an earlier use of the same flag is still queued.
func (s *Scheduler) once(queued *bool, d time.Duration, run func()) {
	if *queued {
		return
	}
	*queued = true
	s.after(d, func() {
		*queued = false
		run()
	})
}

// untilTick returns the time to the next multiple of period since the start.
func (s *Scheduler) untilTick(period time.Duration) time.Duration {
	return period - s.now.Sub(s.started)%period
}

func (s *Scheduler) next() uint64 {
	s.sequence++
	return s.sequence
}

func (s *Scheduler) nowMs() int64 { return s.now.UnixMilli() }

// seconds does not overflow, so that the largest number means "never".
func seconds(n int64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(max(-century, min(n, century))) * time.Second
}

func (s *Scheduler) uuid() string {
	a, b := s.rand.Uint64(), s.rand.Uint64()
	return fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>50|0x8000, b&(1<<48-1))
}

// job returns the job with the given key, making it if need be.
func (s *Scheduler) job(key aurora.JobKey) *job {
	j := s.jobs[key]
	if j == nil {
		j = &job{key: key, tasks: map[*task]bool{}, active: map[int32]*task{}, hosts: map[*host]int{}}
		s.jobs[key] = j
	}
	return j
}

// jobOrEmpty is like job, for reading: an unknown job is an empty one that is not kept.
func (s *Scheduler) jobOrEmpty(key aurora.JobKey) *job {
	if j := s.jobs[key]; j != nil {
		return j
	}
	return &job{key: key}
}

type event struct {
	due      time.Time
	sequence uint64
	run      func()
}

// eventQueue implements heap.Interface.
type eventQueue []event

func (q *eventQueue) Len() int      { return len(*q) }
func (q *eventQueue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *eventQueue) Push(e any)    { *q = append(*q, e.(event)) }

func (q *eventQueue) Less(i, j int) bool {
	a, b := &(*q)[i], &(*q)[j]
	if c := a.due.Compare(b.due); c != 0 {
		return c < 0
	}
	return a.sequence < b.sequence
}

func (q *eventQueue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	(*q)[last] = event{}
	*q = (*q)[:last]
	return e
}
