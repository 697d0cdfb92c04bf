package kiruna_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/cenkalti/backoff/v4"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// This file has the means to script replies that the fake scheduler would never give.

type scriptedTransport func(*http.Request) (*http.Response, error)

func (f scriptedTransport) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// scriptedClient returns a client whose requests are answered by script, which is given the RPC's name.
func scriptedClient(t testing.TB, script func(method string) (*http.Response, error), opts ...kiruna.Option) *kiruna.Client {
	t.Helper()
	transport := scriptedTransport(func(req *http.Request) (*http.Response, error) {
		body, _ := io.ReadAll(req.Body)
		method, _, _, _ := thrift.NewTBinaryProtocolConf(&thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(body)}, nil).ReadMessageBegin(req.Context())
		return script(method)
	})
	return openClient(t, append([]kiruna.Option{kiruna.WithURL("scheduler.invalid"), kiruna.WithHTTPClient(&http.Client{Transport: transport})}, opts...)...)
}

func openClient(t testing.TB, opts ...kiruna.Option) *kiruna.Client {
	t.Helper()
	c, err := kiruna.NewClient(opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func withRetries(n uint64) kiruna.Option {
	return kiruna.WithBackOff(func() backoff.BackOff { return backoff.WithMaxRetries(new(backoff.ZeroBackOff), n) })
}

func httpReply(status int, contentType string, body []byte) *http.Response {
	header := http.Header{"Content-Type": {contentType}}
	return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(bytes.NewReader(body))}
}

func binaryReply(body []byte) *http.Response {
	return httpReply(http.StatusOK, "application/vnd.apache.thrift.binary", body)
}

func encodeReply(method string, resp *aurora.Response) []byte {
	buf := thrift.NewTMemoryBuffer()
	writeReply(thrift.NewTBinaryProtocolConf(buf, nil), method, resp)
	return buf.Bytes()
}

func writeReply(out thrift.TProtocol, method string, resp *aurora.Response) {
	ctx := context.Background()
	_ = out.WriteMessageBegin(ctx, method, thrift.REPLY, 1)
	if err := (&rpc.AnyResult{Success: resp}).Write(ctx, out); err != nil {
		panic(err)
	}
	_ = out.WriteMessageEnd(ctx)
	_ = out.Flush(ctx)
}

func responseOf(code aurora.ResponseCode, messages ...string) *aurora.Response {
	resp := &aurora.Response{ResponseCode: code}
	for _, message := range messages {
		resp.Details = append(resp.Details, &aurora.ResponseDetail{Message: message})
	}
	return resp
}

func responseWith(result aurora.Result_) *aurora.Response {
	return &aurora.Response{ResponseCode: aurora.ResponseCode_OK, Result_: &result}
}

func taskResponse(tasks ...*aurora.ScheduledTask) *aurora.Response {
	return responseWith(aurora.Result_{ScheduleStatusResult_: &aurora.ScheduleStatusResult_{Tasks: tasks}})
}
