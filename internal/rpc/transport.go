package rpc

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/pkg/errors"
)

// Transport holds what all attempts of a client share. It is safe for concurrent use.
type Transport struct {
	HTTP     *http.Client                // must not follow redirects
	Auth     []func(*http.Request) error // each adds credentials
	Protocol Protocol
	MaxReply int64 // bytes, after decompression

	date atomic.Pointer[time.Time]
}

// Date returns the Date header of the latest 200 reply that had one, or the zero time.
func (t *Transport) Date() time.Time {
	if date := t.date.Load(); date != nil {
		return *date
	}
	return time.Time{}
}

// Call posts one Thrift call to endpoint and decodes the reply into result. Any error is an *Error.
func (t *Transport) Call(ctx context.Context, endpoint *url.URL, method string, args, result thrift.TStruct) error {
	payload, err := t.Protocol.encode(method, args)
	if err != nil {
		return &Error{Err: errors.Wrap(err, "invalid arguments")}
	}
	return t.exchange(ctx, http.MethodPost, endpoint, payload, string(t.Protocol), func(body io.Reader) error {
		return t.Protocol.decode(body, t.MaxReply, method, result)
	})
}

// Get fetches one of the scheduler's pages, each of which has one format: JSON or HTML. Any error is an *Error.
func (t *Transport) Get(ctx context.Context, page *url.URL) (data []byte, err error) {
	err = t.exchange(ctx, http.MethodGet, page, nil, "*/*", func(body io.Reader) (err error) {
		data, err = io.ReadAll(body)
		return err
	})
	return data, err
}

// exchange sends a request and passes the body of a 200 reply to read.
func (t *Transport) exchange(ctx context.Context, verb string, u *url.URL, payload []byte, mediaType string, read func(io.Reader) error) error {
	req, err := http.NewRequestWithContext(ctx, verb, u.String(), bytes.NewReader(payload))
	if err != nil {
		return &Error{Err: err}
	}
	req.Header.Set("User-Agent", "kiruna")
	req.Header.Set("Accept", mediaType)
	if payload != nil {
		req.Header.Set("Content-Type", mediaType)
	}
	for _, auth := range t.Auth {
		if err := auth(req); err != nil {
			return &Error{Err: errors.Wrap(err, "get credentials"), NoCredentials: true, Temporary: ctx.Err() != nil}
		}
	}
	sent := &requestBody{data: bytes.NewReader(payload)}
	if payload != nil {
		req.Body, req.GetBody = sent, nil // without GetBody, net/http cannot resend on its own
	}

	resp, err := t.HTTP.Do(req)
	if err != nil {
		return unanswered(ctx, err, !sent.withhold())
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return badStatus(resp, u)
	}
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		t.date.Store(&date)
	}
	return t.readBody(ctx, resp, read)
}

// readBody runs read. It calls the body undecodable only if all of it arrived.
func (t *Transport) readBody(ctx context.Context, resp *http.Response, read func(io.Reader) error) error {
	if resp.ContentLength > t.MaxReply {
		return tooLarge(t.MaxReply)
	}
	body := &replyBody{rest: io.LimitedReader{R: resp.Body, N: t.MaxReply + 1}}
	err := read(body)
	_, _ = io.Copy(io.Discard, body) // body keeps the error
	switch {
	case body.rest.N == 0:
		return tooLarge(t.MaxReply)
	case body.end != io.EOF: //nolint:errorlint // a wrapped EOF is a failure
		return cutOff(ctx, body.end)
	case err != nil:
		return undecodable(err, resp.Header.Get("Content-Type"))
	}
	return nil
}

// replyBody remembers why it ended, since the generated readers keep only the text of an error.
type replyBody struct {
	rest io.LimitedReader
	end  error
}

func (b *replyBody) Read(p []byte) (n int, _ error) {
	if b.end == nil {
		n, b.end = b.rest.Read(p)
	}
	return n, b.end
}

// requestBody knows whether anyone has read it. That works under any http.RoundTripper, which a trace does not.
type requestBody struct {
	data  io.Reader
	state atomic.Int32
}

const (
	bodyUnread int32 = iota
	bodyRead
	bodyWithheld
)

func (b *requestBody) Read(p []byte) (int, error) {
	if !b.state.CompareAndSwap(bodyUnread, bodyRead) && b.state.Load() == bodyWithheld {
		return 0, errors.New("request abandoned")
	}
	return b.data.Read(p)
}

func (b *requestBody) Close() error { return nil }

// withhold reports whether the body is still unread, and if so keeps it that way: net/http may go on writing a
// request after it has returned an error.
func (b *requestBody) withhold() bool {
	return b.state.CompareAndSwap(bodyUnread, bodyWithheld)
}
