package sim

import (
	"context"
	"errors"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Encode writes the reply to req: its refusal if it has one, and otherwise resp.
func Encode(ctx context.Context, out thrift.TProtocol, req *Request, resp *aurora.Response) error {
	out = &nullOmitter{TProtocol: out}
	kind, body := thrift.EXCEPTION, thrift.TStruct(req.Refusal)
	if req.Refusal == nil {
		out, resp = adapt(out, *resp)
		// Every RPC has a result struct of the same shape, so one of them serves for all.
		kind, body = thrift.REPLY, &aurora.AuroraAdminSnapshotResult{Success: resp}
	}
	return errors.Join(
		out.WriteMessageBegin(ctx, req.Method, kind, req.seq),
		body.Write(ctx, out),
		out.WriteMessageEnd(ctx),
		out.Flush(ctx),
	)
}

// adapt takes over from the generated writers where they will not do for a result.
func adapt(out thrift.TProtocol, resp aurora.Response) (thrift.TProtocol, *aurora.Response) {
	switch r := orZero(resp.Result_); {
	case r.GetJobUpdateDetailsResult_ != nil && r.GetJobUpdateDetailsResult_.DetailsList == nil:
		out = &listOmitter{TProtocol: out, name: "detailsList"}
	case r.GetJobsResult_ != nil:
		out = &setFiller[*aurora.JobConfiguration]{out, r.GetJobsResult_.Configs}
		resp.Result_ = &aurora.Result_{GetJobsResult_: &aurora.GetJobsResult_{}}
	case r.JobSummaryResult_ != nil:
		out = &setFiller[*aurora.JobSummary]{out, r.JobSummaryResult_.Summaries}
		resp.Result_ = &aurora.Result_{JobSummaryResult_: &aurora.JobSummaryResult_{}}
	case r.GetPendingReasonResult_ != nil:
		out = &setFiller[*aurora.PendingReason]{out, r.GetPendingReasonResult_.Reasons}
		resp.Result_ = &aurora.Result_{GetPendingReasonResult_: &aurora.GetPendingReasonResult_{}}
	}
	return out, &resp
}

// setFiller writes its members into a reply's only set, which is empty. The generated writer would
// compare every pair of them first, which takes seconds for a large cluster.
type setFiller[T thrift.TStruct] struct {
	thrift.TProtocol
	members []T
}

func (p *setFiller[T]) WriteSetBegin(ctx context.Context, wire thrift.TType, _ int) error {
	if err := p.TProtocol.WriteSetBegin(ctx, wire, len(p.members)); err != nil {
		return err
	}
	for _, m := range p.members {
		if err := m.Write(ctx, p.TProtocol); err != nil {
			return err
		}
	}
	return nil
}

// nullOmitter holds back the header of a string or enum field until it has seen the value.
type nullOmitter struct {
	thrift.TProtocol
	name    string // of the field held back
	id      int16
	omitted bool
}

func (p *nullOmitter) WriteFieldBegin(ctx context.Context, name string, wire thrift.TType, id int16) error {
	if wire == thrift.STRING || wire == thrift.I32 {
		p.name, p.id = name, id
		return nil
	}
	return p.TProtocol.WriteFieldBegin(ctx, name, wire, id)
}

func (p *nullOmitter) release(ctx context.Context, wire thrift.TType, absent bool) error {
	name := p.name
	p.name, p.omitted = "", absent && name != ""
	if name == "" || absent {
		return nil
	}
	return p.TProtocol.WriteFieldBegin(ctx, name, wire, p.id)
}

func (p *nullOmitter) WriteString(ctx context.Context, s string) error {
	if err := p.release(ctx, thrift.STRING, s == null); err != nil || p.omitted {
		return err
	}
	return p.TProtocol.WriteString(ctx, s)
}

func (p *nullOmitter) WriteI32(ctx context.Context, n int32) error {
	if err := p.release(ctx, thrift.I32, n == nullEnum); err != nil || p.omitted {
		return err
	}
	return p.TProtocol.WriteI32(ctx, n)
}

func (p *nullOmitter) WriteFieldEnd(ctx context.Context) error {
	if p.omitted {
		p.omitted = false
		return nil
	}
	return p.TProtocol.WriteFieldEnd(ctx)
}

// listOmitter leaves out an empty list field, which the generated writer would send even when nil.
type listOmitter struct {
	thrift.TProtocol
	name   string
	inside bool
}

func (p *listOmitter) WriteFieldBegin(ctx context.Context, name string, wire thrift.TType, id int16) error {
	if p.inside = name == p.name; p.inside {
		return nil
	}
	return p.TProtocol.WriteFieldBegin(ctx, name, wire, id)
}

func (p *listOmitter) WriteListBegin(ctx context.Context, wire thrift.TType, size int) error {
	if p.inside {
		return nil
	}
	return p.TProtocol.WriteListBegin(ctx, wire, size)
}

func (p *listOmitter) WriteListEnd(ctx context.Context) error {
	if p.inside {
		return nil
	}
	return p.TProtocol.WriteListEnd(ctx)
}

func (p *listOmitter) WriteFieldEnd(ctx context.Context) error {
	if p.inside {
		p.inside = false
		return nil
	}
	return p.TProtocol.WriteFieldEnd(ctx)
}
