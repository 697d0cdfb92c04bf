package auroratest

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/sim"
)

// An exchange is one call on its way through the server.
type exchange struct {
	ctx       context.Context // of the endpoint
	endpoint  *endpoint
	request   *sim.Request
	protocol  protocol // of the reply
	user      User
	call      *Call         // guarded by the server's lock
	halfWrite time.Duration // how long a read waits for a write to overlap
}

func (s *Server) serveAPI(ctx context.Context, e *endpoint, r *http.Request, body []byte) *reply {
	user, unknown := s.options.identify(r)
	x := &exchange{ctx: ctx, endpoint: e, protocol: replyProtocol(r), user: user}
	x.call = &Call{Endpoint: e.index, User: user.Name, Time: time.Now()}
	malformed := s.decode(x, r.Header.Get("Content-Type"), body)

	s.mu.Lock()
	s.log(x.call)
	rep := cmp.Or(unknown, s.redirect(e, r), malformed)
	var fault Fault
	if rep == nil {
		fault = s.takeFault(x.call.Method)
	}
	s.mu.Unlock()

	if rep == nil {
		rep = s.answer(x, fault)
	}
	if rep != nil {
		s.mu.Lock()
		x.call.Status = rep.status
		s.mu.Unlock()
	}
	return rep
}

// decode fills in the request, or returns the reply to one that cannot be read.
func (s *Server) decode(x *exchange, contentType string, body []byte) *reply {
	p, refusal := requestProtocol(contentType)
	if refusal != nil {
		return refusal
	}
	req, err := sim.Decode(x.ctx, p.reading(body))
	if err != nil {
		return serverError()
	}
	x.request, x.call.Method = req, req.Method
	if s.options.callLimit > 0 && req.Refusal == nil {
		x.call.Args = readArgs(x.ctx, p.reading(body))
	}
	return nil
}

// readArgs decodes a call once more, for the log: the model keeps and changes its own copy.
func readArgs(ctx context.Context, in thrift.TProtocol) thrift.TStruct {
	method, _, _, err := in.ReadMessageBegin(ctx)
	if args := sim.NewArgs(method); err == nil && args.Read(ctx, in) == nil {
		return args
	}
	return nil
}

// run takes a call through the login check and the model, and returns the reply.
func (s *Server) run(x *exchange) *reply {
	if x.request.Refusal != nil {
		return x.encode(nil)
	}
	if s.options.loginsOn() && x.request.NeedsLogin() {
		if x.user.Name == "" {
			return s.options.challenge().with("Content-Type", string(x.protocol))
		}
		refusal := x.request.Authorize(x.user.Name, x.user.Admin || x.user.Operator, x.user.mayChange)
		if refusal != nil {
			return x.encode(refusal)
		}
	}
	if resp := s.apply(x); resp != nil {
		return x.encode(resp)
	}
	return serverError()
}

func (s *Server) apply(x *exchange) *aurora.Response {
	var resp *aurora.Response
	if x.halfWrite > 0 {
		resp = s.model.ReadHalfWrite(x.ctx, x.request, x.halfWrite)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if x.ctx.Err() != nil || s.leader != x.endpoint.index && x.request.NeedsStorage() {
		return sim.NotReady()
	}
	if x.call.HalfWrite = resp != nil; resp == nil {
		resp = s.model.Run(x.request, cmp.Or(x.user.Name, anonymous))
	}
	if resp != nil && resp.ResponseCode != aurora.ResponseCode_ERROR_TRANSIENT {
		x.call.Applied, x.call.AppliedAt = true, time.Now()
		x.call.Code, x.call.Messages = resp.ResponseCode, sim.Messages(resp)
	}
	return resp
}

func (x *exchange) encode(resp *aurora.Response) *reply {
	buf := thrift.NewTMemoryBuffer()
	if err := sim.Encode(x.ctx, x.protocol.over(buf), x.request, resp); err != nil {
		return serverError()
	}
	rep := newReply(http.StatusOK, string(x.protocol), "")
	rep.body = buf.Bytes()
	return rep
}
