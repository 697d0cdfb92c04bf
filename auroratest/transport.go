package auroratest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
)

// maxRequest is the size past which a request is cut short, and so fails to decode.
const maxRequest = 64 << 20

// A reply is an HTTP response, for either transport. Where one is nil, the connection is dropped.
type reply struct {
	status int
	header http.Header
	body   []byte
	cut    bool // the connection drops half way through the body
}

func newReply(status int, contentType, body string) *reply {
	r := &reply{status: status, header: http.Header{}, body: []byte(body)}
	if contentType != "" {
		r.header.Set("Content-Type", contentType)
	}
	return r
}

func (r *reply) with(header, value string) *reply {
	r.header.Set(header, value)
	return r
}

func (s *Server) newClient() *http.Client {
	if s.options.inMemory {
		return &http.Client{Transport: memoryTransport{s}}
	}
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}
}

// admit counts a request in, so that Close waits for it, unless its endpoint has stopped.
func (s *Server) admit(ctx context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	s.wg.Add(1)
	return true
}

// handler serves an endpoint over a socket.
func (s *Server) handler(ctx context.Context, e *endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(io.LimitReader(r.Body, maxRequest))
		if err != nil || !s.admit(ctx) {
			panic(http.ErrAbortHandler)
		}
		defer s.wg.Done()
		rep := s.serve(ctx, e, r, body)
		if rep == nil {
			panic(http.ErrAbortHandler)
		}
		w.Header()["Content-Type"], w.Header()["Date"] = nil, nil // or net/http would add its own
		maps.Copy(w.Header(), rep.header)
		w.Header().Set("Content-Length", strconv.Itoa(len(rep.body)))
		w.WriteHeader(rep.status)
		if rep.cut { // net/http closes the connection after a body that falls short
			rep.body = rep.body[:len(rep.body)/2]
		}
		_, _ = w.Write(rep.body) // the caller may have left
	}
}

// memoryTransport serves all endpoints without sockets, and fails in the ways that a real one does.
type memoryTransport struct{ server *Server }

func (t memoryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	if r.Context().Err() != nil {
		return nil, context.Cause(r.Context())
	}
	s := t.server
	e, ctx := t.dial(r)
	host, isObserver := strings.CutSuffix(r.URL.Host, observerPort)
	if isObserver && e == nil && r.URL.Scheme == "http" && s.ctx.Err() == nil {
		if rep := s.serveObserver(host, r.URL.Path, r); rep != nil {
			return rep.response(r), nil
		}
	}
	if e == nil || !s.admit(ctx) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	body, err := readBody(r)
	if err != nil {
		s.wg.Done()
		return nil, err
	}
	// The server carries on with a call whose caller has left.
	replies, received := make(chan *reply, 1), r.Clone(ctx)
	go func() {
		defer s.wg.Done()
		replies <- s.serve(ctx, e, received, body)
	}()
	select {
	case <-r.Context().Done():
		return nil, context.Cause(r.Context())
	case rep := <-replies:
		if rep == nil {
			return nil, &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
		}
		return rep.response(r), nil
	}
}

func (t memoryTransport) dial(r *http.Request) (*endpoint, context.Context) {
	s := t.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.endpoints {
		if r.URL.Scheme == "http" && r.URL.Host == e.addr {
			return e, e.ctx
		}
	}
	return nil, nil
}

func readBody(r *http.Request) ([]byte, error) {
	if r.Body == nil {
		return nil, nil
	}
	return io.ReadAll(io.LimitReader(r.Body, maxRequest))
}

func (r *reply) response(req *http.Request) *http.Response {
	var body io.Reader = bytes.NewReader(r.body)
	if r.cut {
		body = io.MultiReader(bytes.NewReader(r.body[:len(r.body)/2]), cutOff{})
	}
	return &http.Response{
		Status: fmt.Sprintf("%d %s", r.status, http.StatusText(r.status)), StatusCode: r.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: r.header, ContentLength: int64(len(r.body)), Body: io.NopCloser(body), Request: req,
	}
}

type cutOff struct{}

func (cutOff) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }
