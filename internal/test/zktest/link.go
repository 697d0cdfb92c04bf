package zktest

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// A Link is a way to a Server that can be cut, as a network partition would: connections stay open, and carry nothing.
type Link struct {
	// Addr is the host:port that clients connect to.
	Addr string

	gate   sync.RWMutex // held while the link is cut
	ignore atomic.Bool  // the next connection gets no answer
}

// Link opens a link to the server until the test ends. Its clients must close their connections by then.
func (s *Server) Link() *Link {
	s.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatal(err)
	}
	l := &Link{Addr: listener.Addr().String()}
	var running sync.WaitGroup
	s.t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if l.ignore.Swap(false) {
				running.Go(func() {
					defer near.Close()
					_, _ = io.Copy(io.Discard, near) // until the client gives up
				})
				continue
			}
			far, err := net.Dial("tcp", s.Addr)
			if err != nil {
				near.Close()
				continue
			}
			running.Go(func() { l.carry(far, near) })
			running.Go(func() { l.carry(near, far) })
		}
	})
	return l
}

// IgnoreNext leaves the next connection open and unanswered, as a ZooKeeper that is starting can.
func (l *Link) IgnoreNext() { l.ignore.Store(true) }

// Cut holds all traffic back until mend is called, which may be done more than once and must be before the test ends.
func (l *Link) Cut() (mend func()) {
	l.gate.Lock()
	return sync.OnceFunc(l.gate.Unlock)
}

func (l *Link) carry(to, from net.Conn) {
	defer to.Close()
	buf := make([]byte, 4096)
	for {
		n, err := from.Read(buf)
		l.gate.RLock()
		if err == nil {
			_, err = to.Write(buf[:n])
		}
		l.gate.RUnlock()
		if err != nil {
			return
		}
	}
}
