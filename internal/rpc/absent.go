package rpc

import (
	"context"

	"github.com/apache/thrift/lib/go/thrift"
)

// Absent is the value of a string field that is to be left off the wire. The scheduler tells an absent string from an
// empty one, and the generated structs cannot. It is not UTF-8, so no real string equals it.
const Absent = "\xffabsent"

// absentWriter leaves out the fields whose value is Absent. It holds back the start of a string field until it has seen
// the value.
type absentWriter struct {
	thrift.TProtocol
	name    string
	id      int16
	pending bool // a string field has begun, and nothing of it has been written
}

func (w *absentWriter) WriteFieldBegin(ctx context.Context, name string, kind thrift.TType, id int16) error {
	if kind != thrift.STRING {
		return w.TProtocol.WriteFieldBegin(ctx, name, kind, id)
	}
	w.name, w.id, w.pending = name, id, true
	return nil
}

func (w *absentWriter) WriteString(ctx context.Context, value string) error {
	if w.pending {
		if value == Absent {
			return nil
		}
		w.pending = false
		if err := w.TProtocol.WriteFieldBegin(ctx, w.name, thrift.STRING, w.id); err != nil {
			return err
		}
	}
	return w.TProtocol.WriteString(ctx, value)
}

func (w *absentWriter) WriteFieldEnd(ctx context.Context) error {
	if w.pending {
		w.pending = false
		return nil
	}
	return w.TProtocol.WriteFieldEnd(ctx)
}
