package sim

import (
	"context"
	"errors"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// Encode writes the reply to req: its refusal if it has one, and otherwise resp.
func Encode(ctx context.Context, out thrift.TProtocol, req *Request, resp *aurora.Response) error {
	// Every RPC has a result struct of the same shape, so one of them serves for all.
	kind, body := thrift.REPLY, thrift.TStruct(&aurora.AuroraAdminSnapshotResult{Success: resp})
	if req.Refusal != nil {
		kind, body = thrift.EXCEPTION, req.Refusal
	} else if r := orZero(resp.Result_).GetJobUpdateDetailsResult_; r != nil && r.DetailsList == nil {
		out = &listOmitter{TProtocol: out, name: "detailsList"}
	}
	return errors.Join(
		out.WriteMessageBegin(ctx, req.Method, kind, req.seq),
		body.Write(ctx, &nullOmitter{TProtocol: out}),
		out.WriteMessageEnd(ctx),
		out.Flush(ctx),
	)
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
