// Package auroratest provides a fake Aurora scheduler for tests.
//
// The fake speaks Thrift over HTTP as scheduler 0.27 does, and gives its dangerous answers too. It
// simulates agents and runs no commands. A test gets one in a line:
//
//	srv := auroratest.Start(t)
//
// With no options it has twelve hosts, agent-01 to agent-12, and asks for no login. A task is RUNNING
// 150 ms after launch. Executor data that contains CRASH makes a task fail, FINISH makes a task that
// is not a service finish, and SLOWKILL makes a kill take 3 s.
//
// Each host has a Thermos observer, which serves what a test writes with [Server.WriteStdout].
//
// Inside a [testing/synctest] bubble, use [WithInMemory] and send requests with [Server.Client].
package auroratest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/sim"
)

// A Server is a fake cluster: one or more scheduler endpoints over one state. Its methods are safe
// for concurrent use.
type Server struct {
	// URL is the first endpoint, which leads at the start, in the form http://host:port.
	URL string
	// URLs holds every endpoint. Methods name an endpoint by its index here.
	URLs []string

	options   options
	model     *sim.Scheduler
	endpoints []*endpoint
	client    *http.Client
	announcer *announcer // nil without ZooKeeper
	ctx       context.Context
	cancel    context.CancelFunc
	wg        sync.WaitGroup

	mu       sync.Mutex // taken before the model's lock
	leader   int        // as announced, so it may be dead; or NoLeader
	former   int        // the last endpoint to have led
	election *time.Timer
	faults   []*Fault
	held     []*exchange
	calls    []*Call
	counts   map[string]int
}

// TB is the part of [testing.TB] that [Start] uses.
type TB interface {
	Helper()
	Cleanup(func())
	Fatal(args ...any)
}

// Start starts a server, and closes it when the test ends.
func Start(t TB, opts ...Option) *Server {
	t.Helper()
	s, err := Listen(opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// NewServer starts a server, which the caller must close. It panics where [Listen] fails.
func NewServer(opts ...Option) *Server {
	s, err := Listen(opts...)
	if err != nil {
		panic(err)
	}
	return s
}

// Listen starts a server, which the caller must close. It fails if the options make no sense, an
// address cannot be listened on, or ZooKeeper cannot be reached.
func Listen(opts ...Option) (*Server, error) {
	o, err := newOptions(opts)
	if err != nil {
		return nil, fmt.Errorf("auroratest: %w", err)
	}
	s := &Server{options: o, leader: NoLeader, counts: map[string]int{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.client = s.newClient()
	o.model.Halted = s.halted
	s.model = sim.New(o.model)
	if err := s.open(); err != nil {
		s.Close()
		return nil, fmt.Errorf("auroratest: %w", err)
	}
	return s, nil
}

func (s *Server) open() error {
	if err := s.openEndpoints(); err != nil {
		return err
	}
	if s.options.zooKeeper == nil {
		return nil
	}
	a, err := newAnnouncer(s.options.zooKeeperPath, s.options.zooKeeper)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.announcer = a
	s.announce()
	s.mu.Unlock()
	return a.awaitFirst()
}

// Close stops the server. It drops the calls in progress, and leaves no goroutine or timer behind.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	s.cancelElection()
	for _, e := range s.endpoints {
		e.stop()
	}
	s.mu.Unlock()
	s.model.Close()
	s.client.CloseIdleConnections()
	s.wg.Wait()
	if s.announcer != nil {
		s.announcer.close()
	}
}

// Client returns an HTTP client for the server's URLs. For a server in memory it is the only way in.
func (s *Server) Client() *http.Client { return s.client }

// Admin returns a generated client that acts directly on the cluster's state, for a test to set up
// or check. It needs no login, ignores faults and leaves no [Call]. While no endpoint leads,
// its answer is ERROR_TRANSIENT. Use each client in one goroutine.
func (s *Server) Admin() *aurora.AuroraAdminClient {
	return aurora.NewAuroraAdminClient(direct{s.model})
}

// Tasks returns every task on record, ended ones included, by job, instance and age.
func (s *Server) Tasks() []Task {
	var tasks []Task
	for _, t := range s.model.Tasks() {
		tasks = append(tasks, Task(t))
	}
	return tasks
}

// ReportTask makes a task's agent report a new status, with a message unless that is empty. FAILED
// is a crash; FINISHED, LOST and PARTITIONED are of use too, and RUNNING ends a hang. It fails if the
// task is unknown, is on no host, or cannot go to that status.
func (s *Server) ReportTask(id string, status aurora.ScheduleStatus, message string) error {
	return s.model.Report(id, status, message)
}

// StopAgent takes a host down, as a reboot does. Its tasks are LOST, and it makes no offer. Like a real scheduler, the
// fake still knows the host: it stays in /agents, and keeps its maintenance mode.
func (s *Server) StopAgent(host string) error { return s.model.SetAgent(host, false, 0) }

// RestartAgent brings a host back after [Server.StopAgent].
func (s *Server) RestartAgent(host string) error { return s.model.SetAgent(host, true, 0) }

// RebootAgent returns at once, as "shutdown -r +1" does. The host goes down after delay, and stays down for downtime.
func (s *Server) RebootAgent(host string, delay, downtime time.Duration) error {
	return cmp.Or(s.model.SetAgent(host, false, delay), s.model.SetAgent(host, true, delay+max(downtime, 0)))
}

// direct is a thrift.TClient that calls the model. It goes through the wire format, so that caller
// and model share no memory.
type direct struct{ model *sim.Scheduler }

func (d direct) Call(ctx context.Context, method string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	var meta thrift.ResponseMeta
	wire := binaryProtocol.over(thrift.NewTMemoryBuffer())
	client := thrift.NewTStandardClient(wire, wire)
	if err := client.Send(ctx, wire, 1, method, args); err != nil {
		return meta, err
	}
	req, err := sim.Decode(ctx, wire)
	if err != nil {
		return meta, err
	}
	if req.Refusal != nil {
		return meta, req.Refusal
	}
	resp := d.model.Run(req, anonymous)
	if resp == nil {
		return meta, fmt.Errorf("auroratest: the scheduler cannot write its reply to %s", method)
	}
	wire = binaryProtocol.over(thrift.NewTMemoryBuffer())
	if err := sim.Encode(ctx, wire, req, resp); err != nil {
		return meta, err
	}
	return meta, client.Recv(ctx, wire, 1, method, result)
}
