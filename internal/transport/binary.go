package transport

import (
	"bufio"
	"context"
	"encoding/binary"

	"github.com/apache/thrift/lib/go/thrift"
)

// inPlace decodes the commonest items of the binary protocol in the read buffer, where the library would first copy
// each one out. Whatever is not wholly in the buffer is left to the library.
type inPlace struct {
	thrift.TProtocol
	in *bufio.Reader // the one that TProtocol reads
}

func (p inPlace) buffered() []byte {
	b, _ := p.in.Peek(p.in.Buffered())
	return b
}

func (p inPlace) ReadFieldBegin(ctx context.Context) (string, thrift.TType, int16, error) {
	b := p.buffered()
	if len(b) < 3 || thrift.TType(b[0]) == thrift.STOP {
		return p.TProtocol.ReadFieldBegin(ctx)
	}
	_, err := p.in.Discard(3)
	return "", thrift.TType(b[0]), int16(binary.BigEndian.Uint16(b[1:])), err
}

func (p inPlace) ReadString(ctx context.Context) (string, error) {
	b := p.buffered()
	if len(b) < 4 || int64(binary.BigEndian.Uint32(b)) > int64(len(b)-4) {
		return p.TProtocol.ReadString(ctx)
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	_, err := p.in.Discard(end)
	return string(b[4:end]), err
}

func (p inPlace) ReadI32(ctx context.Context) (int32, error) {
	b := p.buffered()
	if len(b) < 4 {
		return p.TProtocol.ReadI32(ctx)
	}
	_, err := p.in.Discard(4)
	return int32(binary.BigEndian.Uint32(b)), err
}

func (p inPlace) ReadI64(ctx context.Context) (int64, error) {
	b := p.buffered()
	if len(b) < 8 {
		return p.TProtocol.ReadI64(ctx)
	}
	_, err := p.in.Discard(8)
	return int64(binary.BigEndian.Uint64(b)), err
}
