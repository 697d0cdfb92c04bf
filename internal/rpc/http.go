package rpc

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"
)

// NewHTTPClient returns a copy of base that follows no redirects and uses tlsConfig. Either may be nil. If owned is
// true, the copy shares no connections with base.
func NewHTTPClient(base *http.Client, tlsConfig *tls.Config) (_ *http.Client, owned bool, err error) {
	client := *cmp.Or(base, new(http.Client))
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	if client.Transport != nil && tlsConfig == nil {
		return &client, false, nil
	}
	var pool *http.Transport
	switch given := client.Transport.(type) {
	case nil:
		pool = &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: 128,
			IdleConnTimeout:     20 * time.Second, // under the scheduler's 30 s, so that it never closes one as we write
		}
	case *http.Transport:
		pool = given.Clone()
	default:
		return nil, false, fmt.Errorf("WithTLS cannot configure an HTTP client whose transport is a %T", given)
	}
	pool.TLSClientConfig, client.Transport = tlsConfig, pool
	return &client, true, nil
}
