package opstest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// maxLate is the bound that leases rely on: no request takes longer to arrive.
const maxLate = 5 * time.Second

var (
	errKilled = errors.New("the process was killed")
	errReset  = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

	methodName = regexp.MustCompile(`[a-z][A-Za-z]{5,}`) // the first word of a call, in either protocol
	readMethod = regexp.MustCompile(`^(get|populate|maintenanceStatus|/)`)
)

// A process is one run of an operation: a client, on a network that loses and delays its requests.
type process struct {
	actor  *actor
	ctx    context.Context
	cancel context.CancelFunc
	client *kiruna.Client
	writes atomic.Int32
	killAt int32

	mu             sync.Mutex
	killed, exited bool
	stateAtKill    []byte
}

func (a *actor) newProcess(ctx context.Context) *process {
	p := &process{actor: a, killAt: int32(a.killAtWrite)}
	p.ctx, p.cancel = context.WithCancel(ctx)
	p.client = a.world.NewClient(kiruna.WithBasicAuth(a.name, "secret"), kiruna.WithHTTPClient(&http.Client{Transport: p}))
	return p
}

// kill lets no further request out, not even one that cleans up. Those on their way still arrive.
func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exited {
		return
	}
	p.killed = true
	p.stateAtKill, _ = os.ReadFile(p.actor.stateFile) // only a roll has one
	p.actor.world.say("%s: KILLED", p.actor.name)
	p.cancel()
}

// exit ends the process, and reports whether it had been killed.
func (p *process) exit() (killed bool) {
	p.client.Close()
	p.cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.exited = true
	return p.killed
}

func (p *process) dead() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.killed || p.exited
}

// A mishap is what the network does to one request.
type mishap struct {
	late, replyLate    time.Duration
	dropped, replyLost bool
}

func (m mishap) String() string {
	switch {
	case m.dropped:
		return "dropped"
	case m.replyLost:
		return fmt.Sprintf("%v late, and its reply is lost", m.late)
	}
	return fmt.Sprintf("%v late, and its reply %v more", m.late, m.replyLate)
}

// mishap spares most reads, of which there are many.
func (p *process) mishap(read bool) (m mishap) {
	a, share := p.actor, p.actor.world.faulty
	if read {
		share /= 4
	}
	if a.chance() >= share {
		return m
	}
	switch int(a.chance() * 5) {
	case 0:
		m.late = a.upTo(maxLate - a.world.latency)
	case 1:
		m.replyLate = a.upTo(maxLate)
	case 2:
		m.replyLost = true
	case 3:
		m.late, m.replyLost = a.upTo(maxLate-a.world.latency), true
	default:
		m.dropped, m.replyLost = true, true
	}
	return m
}

func (p *process) RoundTrip(req *http.Request) (*http.Response, error) {
	if p.dead() {
		return nil, errKilled
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	method, sent := req.URL.Path, req.Clone(context.Background()) // it goes on when its sender gives up
	if req.Method == http.MethodPost {
		body := rig.Must(io.ReadAll(req.Body))
		method, sent.Body = string(methodName.Find(body)), io.NopCloser(bytes.NewReader(body))
	}
	sent.Header.Del("Accept-Encoding") // compression only costs time here
	w, read := p.actor.world, readMethod.MatchString(method)
	m := p.mishap(read)
	if m != (mishap{}) && !read {
		w.say("%s: sends %s: %v", p.actor.name, method, m)
	}
	if !read {
		w.writesSent.Add(1)
		if p.writes.Add(1) == p.killAt {
			time.AfterFunc(p.actor.killDelay, p.kill)
		}
	}

	type reply struct {
		resp *http.Response
		err  error
	}
	replies := make(chan reply, 1)
	if !m.dropped {
		go func() {
			time.Sleep(m.late + p.actor.upTo(w.latency))
			resp, err := w.Server.Client().Transport.RoundTrip(sent) //nolint:bodyclose // the client closes it
			time.Sleep(m.replyLate)
			replies <- reply{resp, err}
		}()
	}
	if m.replyLost {
		return nil, errReset
	}
	select {
	case r := <-replies:
		return r.resp, r.err
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}
