// Package transport makes one HTTP attempt at a scheduler: it encodes, sends and decodes, and when that fails it says
// whether the call can have arrived.
package transport

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/pkg/errors"
)

// Transport holds what all attempts of a client share. It is safe for concurrent use.
type Transport struct {
	HTTP     *http.Client              // must not follow redirects
	Auth     func(*http.Request) error // adds credentials; may be nil
	Protocol Protocol
	MaxReply int64 // bytes, after decompression
}

// Call posts one Thrift call to endpoint and decodes the reply into result. Any error is an *Error.
func (t *Transport) Call(ctx context.Context, endpoint *url.URL, method string, args, result thrift.TStruct) error {
	payload, err := t.Protocol.encode(method, args)
	if err != nil {
		return &Error{Err: errors.Wrap(err, "invalid arguments")}
	}
	body, contentType, err := t.exchange(ctx, http.MethodPost, endpoint, payload, string(t.Protocol))
	if err != nil {
		return err
	}
	if err := t.Protocol.decode(body, t.MaxReply, method, result); err != nil {
		return undecodable(err, contentType)
	}
	return nil
}

// Get fetches one of the scheduler's JSON pages. Any error is an *Error.
func (t *Transport) Get(ctx context.Context, page *url.URL) ([]byte, error) {
	body, _, err := t.exchange(ctx, http.MethodGet, page, nil, "application/json")
	return body, err
}

// exchange sends a request and returns the body and content type of a 200 reply.
func (t *Transport) exchange(ctx context.Context, verb string, u *url.URL, payload []byte, mediaType string) ([]byte, string, error) {
	req, err := http.NewRequestWithContext(ctx, verb, u.String(), bytes.NewReader(payload))
	if err != nil {
		return nil, "", &Error{Err: err}
	}
	req.Header.Set("User-Agent", "kiruna")
	req.Header.Set("Accept", mediaType)
	if payload != nil {
		req.Header.Set("Content-Type", mediaType)
	}
	if t.Auth != nil {
		if err := t.Auth(req); err != nil {
			return nil, "", &Error{Err: errors.Wrap(err, "get credentials"), Temporary: ctx.Err() != nil}
		}
	}
	sent := &requestBody{data: bytes.NewReader(payload)}
	if payload != nil {
		req.Body, req.GetBody = sent, nil // without GetBody, net/http cannot resend on its own
	}

	resp, err := t.HTTP.Do(req)
	if err != nil {
		return nil, "", unanswered(ctx, err, !sent.withhold())
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, "", badStatus(resp, u)
	}
	body, err := t.readBody(ctx, resp)
	return body, resp.Header.Get("Content-Type"), err
}

func (t *Transport) readBody(ctx context.Context, resp *http.Response) ([]byte, error) {
	if resp.ContentLength > t.MaxReply {
		return nil, tooLarge(t.MaxReply)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, t.MaxReply+1))
	if err != nil {
		return nil, cutOff(ctx, err)
	}
	if int64(len(body)) > t.MaxReply {
		return nil, tooLarge(t.MaxReply)
	}
	return body, nil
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
