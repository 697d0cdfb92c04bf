package rpc

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"math"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/pkg/errors"
)

// Protocol is a Thrift encoding, named by its media type.
type Protocol string

// The encodings that the scheduler speaks.
const (
	Binary Protocol = "application/vnd.apache.thrift.binary"
	JSON   Protocol = "application/vnd.apache.thrift.json"
)

// sequenceID is the same for every call, since each has an HTTP exchange to itself.
const sequenceID = 1

func (p Protocol) over(t thrift.TTransport) thrift.TProtocol {
	var protocol thrift.TProtocol
	if p == JSON {
		protocol = thrift.NewTJSONProtocol(t)
	} else {
		protocol = thrift.NewTBinaryProtocolConf(t, nil)
	}
	// Our own limit applies, not the library's.
	thrift.PropagateTConfiguration(protocol, &thrift.TConfiguration{MaxMessageSize: math.MaxInt32})
	return protocol
}

func (p Protocol) encode(method string, args thrift.TStruct) (_ []byte, err error) {
	defer func() { // the generated writers dereference a nil union
		if r := recover(); r != nil {
			err = errors.Errorf("a list holds nil: %v", r)
		}
	}()
	var buf bytes.Buffer
	out := &absentWriter{TProtocol: p.over(&thrift.TMemoryBuffer{Buffer: &buf})}
	err = new(thrift.TStandardClient).Send(context.Background(), out, sequenceID, method, args)
	return buf.Bytes(), err
}

func (p Protocol) decode(body io.Reader, maxReply int64, method string, result thrift.TStruct) error {
	// A short reply is read whole, which bounds the lengths that it may claim. A long one is decoded as it arrives:
	// collecting it first would double the memory and add half to the time.
	head, _ := io.ReadAll(io.LimitReader(body, shortReply)) // the caller asks body why it ended
	size := int64(len(head))
	if size == shortReply {
		size = maxReply
	}
	buffer := bufio.NewReaderSize(io.MultiReader(bytes.NewReader(head), body), len(head))
	protocol := p.over(thrift.NewStreamTransportR(buffer)) // which uses a bufio.Reader of 4 KB or more as it is
	in := &boundedReader{TProtocol: protocol, bodySize: size, left: maxReply / bytesPerElement}
	err := new(thrift.TStandardClient).Recv(context.Background(), in, sequenceID, method, result)
	if in.left < 0 {
		return errTooManyElements // the generated readers keep only its text
	}
	return err
}

// shortReply is the size from which a reply is decoded as it arrives.
const shortReply = 64 << 10

// bytesPerElement turns the limit on a reply's size into one on its elements. An empty struct is one byte on the wire
// and up to a hundred in memory, while real replies spend about 50 bytes on each element.
const bytesPerElement = 32

var errTooManyElements = errors.New("reply has more elements than its size limit allows")

// boundedReader checks the length of each container, since the generated readers allocate whatever it claims.
type boundedReader struct {
	thrift.TProtocol
	bodySize int64 // at most
	left     int64 // elements
}

func (r *boundedReader) ReadListBegin(ctx context.Context) (thrift.TType, int, error) {
	elem, size, err := r.TProtocol.ReadListBegin(ctx)
	return elem, size, r.checkLength(size, err)
}

func (r *boundedReader) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	elem, size, err := r.TProtocol.ReadSetBegin(ctx)
	return elem, size, r.checkLength(size, err)
}

func (r *boundedReader) ReadMapBegin(ctx context.Context) (key, value thrift.TType, size int, err error) {
	key, value, size, err = r.TProtocol.ReadMapBegin(ctx)
	return key, value, size, r.checkLength(size, err)
}

func (r *boundedReader) checkLength(size int, err error) error {
	if err != nil {
		return err
	}
	if int64(size) > r.bodySize {
		return thrift.NewTProtocolExceptionWithType(thrift.SIZE_LIMIT, errors.New("container is longer than the reply"))
	}
	if r.left -= int64(size); r.left < 0 {
		return errTooManyElements
	}
	return nil
}
