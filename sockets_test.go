package kiruna_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/errors"
	"go.uber.org/goleak"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestCloseEndsAHandshake(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	silent := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()

	c := openClient(t, kiruna.WithURL("https://"+silent.Addr().String()))
	var (
		calls sync.WaitGroup
		conns []net.Conn
	)
	for range 16 {
		calls.Go(func() { wantMatching(t, c.Snapshot(t.Context()), kiruna.ErrUnavailable, kiruna.ErrClosed) })
		conns = append(conns, rig.Must(silent.Accept()))
	}
	_ = c.Close()
	calls.Wait()
	deadline := time.Now().Add(5 * time.Second) // before the handshake would time out
	for _, conn := range conns {
		_ = conn.SetReadDeadline(deadline)
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("a connection is still open")
		}
		_ = conn.Close()
	}
}

// A tls.Config that has served an HTTP/2 transport offers "h2" from then on.
func TestTLSConfigThatOffersHTTP2(t *testing.T) {
	srv := httptest.NewUnstartedServer(snapshotHandler(new(atomic.Int32)))
	srv.EnableHTTP2, srv.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	srv.StartTLS()
	defer srv.Close()
	config := srv.Client().Transport.(*http.Transport).TLSClientConfig
	config.NextProtos = srv.TLS.NextProtos

	c := openClient(t, kiruna.WithURL(srv.URL), kiruna.WithTLS(config), kiruna.WithBasicAuth("ann", "hunter2"), withRetries(0))
	if err := c.Snapshot(t.Context()); err != nil {
		t.Error(err)
	}
}

// Go's transports resend a request that they can rewind, when a connection that they reused fails.
func TestLostReplyOnAReusedConnectionIsNotResent(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		var requests atomic.Int32
		srv := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.Copy(io.Discard, r.Body); requests.Add(1) > 1 {
				panic(http.ErrAbortHandler)
			}
			_, _ = w.Write(encodeReply("snapshot", responseOf(aurora.ResponseCode_OK)))
		}))
		srv.EnableHTTP2 = http2
		srv.StartTLS()
		t.Cleanup(srv.Close)

		c := openClient(t, kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()), kiruna.WithAuth(func(r *http.Request) error {
			r.Header.Set("Idempotency-Key", "1") // which makes net/http take a POST for repeatable
			return nil
		}))
		if err := c.Snapshot(t.Context()); err != nil {
			t.Fatal(err)
		}
		if wantMatching(t, c.CommitRecovery(t.Context()), kiruna.ErrOutcomeUnknown); requests.Load() != 2 {
			t.Errorf("with HTTP/2 %v, the write was sent %d times", http2, requests.Load()-1)
		}
	}
}
