package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/autoscaler/internal/pluginpb"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
)

// scaleThrough scales the till to 3 through a plugin that has the given keys.
func (f fake) scaleThrough(keys block) error {
	s := &server{log: hclog.NewNullLogger()}
	defer s.close()
	_, err := s.SetConfig(f.Context(), &pluginpb.SetConfigRequest{Config: keys})
	f.OK(err)
	_, err = s.Scale(f.Context(), &pluginpb.ScaleRequest{Action: &pluginpb.Action{Count: 3}, Config: tillPolicy})
	return err
}

func TestZooKeeperKeysFindTheLeader(t *testing.T) {
	t.Parallel()
	zk := zktest.Start(t)
	f := fake{rig.T{TB: t}, auroratest.Start(t, auroratest.WithZooKeeper("/north", zk.Addr))}
	f.create(service("till", 2, "v1"))
	f.OK(f.scaleThrough(block{"zk": zk.Addr, "zk_path": "/north"}))
	f.Equal("writes", f.writes(), 1)
}

func TestTLSKeysSecureTheConnection(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	f := fake{rig.T{TB: t}, auroratest.Start(t)}
	f.create(service("till", 2, "v1"))
	scheduler, err := url.Parse(f.srv.URL)
	f.OK(err)
	proxy := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(scheduler))
	proxy.TLS, proxy.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, log.New(io.Discard, "", 0)
	proxy.StartTLS()
	defer proxy.Close()

	// The proxy's own certificate serves as the authority, and as the client's.
	key, err := x509.MarshalPKCS8PrivateKey(proxy.TLS.Certificates[0].PrivateKey)
	f.OK(err)
	save := func(kind string, der []byte) string {
		return f.write(filepath.Join(t.TempDir(), "pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	cert := save("CERTIFICATE", proxy.Certificate().Raw)
	keys := block{"url": proxy.URL, "client-cert": cert, "client-key": save("PRIVATE KEY", key)}
	f.fails(f.scaleThrough(keys), codes.FailedPrecondition, "certificate")
	f.Equal("requests", f.srv.Count(), 0)

	keys["ca-cert"] = cert
	f.OK(f.scaleThrough(keys))
	f.Equal("writes", f.writes(), 1)
}
