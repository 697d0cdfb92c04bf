package kiruna_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// snapshotHandler answers a snapshot call from ann, and counts requests.
func snapshotHandler(requests *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if user, password, _ := r.BasicAuth(); user != "ann" || password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = w.Write(encodeReply("snapshot", responseOf(aurora.ResponseCode_OK)))
	}
}

func TestRedirectToAnotherHostName(t *testing.T) {
	var atLeader, atFollower atomic.Int32
	leader := httptest.NewServer(snapshotHandler(&atLeader))
	defer leader.Close()
	follower := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		atFollower.Add(1)
		http.Redirect(w, r, strings.Replace(leader.URL, "127.0.0.1", "localhost", 1)+"/api", http.StatusTemporaryRedirect)
	}))
	defer follower.Close()
	login := kiruna.WithBasicAuth("ann", "hunter2")

	err := openClient(t, kiruna.WithURL(follower.URL), login, kiruna.WithAllowedHosts("*.example.com")).Snapshot(t.Context())
	if err == nil || !strings.Contains(err.Error(), "not among the allowed hosts") || atLeader.Load() > 0 || atFollower.Swap(0) != 1 {
		t.Errorf("with the leader's host not allowed: %v, and %d requests to it", err, atLeader.Load())
	}

	c := openClient(t, kiruna.WithURL(follower.URL), login)
	for range 3 {
		if err := c.Snapshot(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if atFollower.Load() != 1 || atLeader.Load() != 3 {
		t.Errorf("%d requests to the follower and %d to the leader, want 1 and 3", atFollower.Load(), atLeader.Load())
	}
}

func TestHTTPSNeverFallsBackToHTTP(t *testing.T) {
	var inTheClear atomic.Int32
	plain := httptest.NewServer(snapshotHandler(&inTheClear))
	defer plain.Close()
	follower := httptest.NewTLSServer(http.RedirectHandler(plain.URL+"/api", http.StatusTemporaryRedirect))
	defer follower.Close()

	c := openClient(t, kiruna.WithURL(follower.URL), kiruna.WithHTTPClient(follower.Client()), kiruna.WithBasicAuth("ann", "hunter2"))
	if err := c.Snapshot(t.Context()); !errors.Is(err, http.ErrSchemeMismatch) || inTheClear.Load() > 0 {
		t.Errorf("got %v, and %d requests in the clear", err, inTheClear.Load())
	}
}

func selfSignedClient(t *testing.T) (tls.Certificate, *x509.CertPool) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	pool := x509.NewCertPool()
	pool.AddCert(leaf)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, pool
}

func TestPrivateCAAndClientCertificate(t *testing.T) {
	certificate, clientCAs := selfSignedClient(t)
	srv := httptest.NewUnstartedServer(snapshotHandler(new(atomic.Int32)))
	// In TLS 1.3 the refusal of a certificate races with the request, and may show only at a later attempt.
	srv.TLS = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clientCAs, MaxVersion: tls.VersionTLS12}
	srv.Config.ErrorLog = log.New(io.Discard, "", 0)
	srv.StartTLS()
	defer srv.Close()
	roots := x509.NewCertPool()
	roots.AddCert(srv.Certificate())

	for want, config := range map[string]*tls.Config{
		"":                  {RootCAs: roots, Certificates: []tls.Certificate{certificate}},
		"unknown authority": {Certificates: []tls.Certificate{certificate}},
		"remote error":      {RootCAs: roots},
	} {
		attempts := 0
		c := openClient(t, kiruna.WithURL(srv.Listener.Addr().String()), kiruna.WithTLS(config), kiruna.WithBasicAuth("ann", "hunter2"), withRetries(3),
			kiruna.WithAttemptHook(func(context.Context, kiruna.Attempt) { attempts++ }))
		err := c.Snapshot(t.Context())
		if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) || attempts != 1 || len(matching(err)) > 0 {
			t.Errorf("got %v after %d attempts, want %q after one", err, attempts, want)
		}
	}
}

func TestFailingAuthSendsNothing(t *testing.T) {
	var sent int
	noTicket := errors.New("no ticket")
	c := scriptedClient(t, inOrder(&sent, answerReset), kiruna.WithAuth(func(*http.Request) error { return noTicket }))
	if err := c.Snapshot(t.Context()); !errors.Is(err, noTicket) || len(matching(err)) > 0 || sent > 0 {
		t.Errorf("got %v after %d requests", err, sent)
	}
}

func TestClusterURI(t *testing.T) {
	for uri, want := range map[string]string{
		"http://h":         "http://h:80/api",
		"http://h:8081/x":  "http://h:8081/api",
		"https://h/x/":     "https://h:443/x/api",
		"h:8081":           "http://h:8081/api",
		"scheduler.local/": "http://scheduler.local:8081/api",
	} {
		var got string
		record := scriptedTransport(func(req *http.Request) (*http.Response, error) {
			got = req.URL.String()
			return answerNoLeader("")
		})
		c := openClient(t, kiruna.WithCluster(kiruna.Cluster{SchedulerURI: uri}), kiruna.WithHTTPClient(&http.Client{Transport: record}), withRetries(0))
		if _ = c.Snapshot(t.Context()); got != want {
			t.Errorf("scheduler_uri %s gave %s, want %s", uri, got, want)
		}
	}
}

func TestBadOptions(t *testing.T) {
	url := kiruna.WithURL("scheduler.invalid")
	for want, opts := range map[string][]kiruna.Option{
		"no scheduler given":        {kiruna.WithURL()},
		"scheme":                    {kiruna.WithURL("ftp://x")},
		"no ZooKeeper server":       {kiruna.WithZooKeeper("/aurora")},
		"no ZooKeeper path":         {kiruna.WithCluster(kiruna.Cluster{ZooKeeper: "zk.invalid"})},
		"neither zk":                {kiruna.WithCluster(kiruna.Cluster{Name: "north"})},
		"attempt timeout":           {url, kiruna.WithAttemptTimeout(0)},
		"poll interval":             {url, kiruna.WithPollInterval(-1)},
		"reply's size":              {url, kiruna.WithMaxReplySize(0)},
		"needs patterns":            {url, kiruna.WithAllowedHosts()},
		"syntax error in pattern":   {url, kiruna.WithAllowedHosts("[")},
		"colon":                     {url, kiruna.WithBasicAuth("ann:hunter2", "")},
		"needs a function":          {url, kiruna.WithAuth(nil)},
		"cannot configure an HTTP ": {url, kiruna.WithTLS(new(tls.Config)), kiruna.WithHTTPClient(&http.Client{Transport: scriptedTransport(nil)})},
	} {
		if _, err := kiruna.NewClient(opts...); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLongSetsAreSplit(t *testing.T) {
	var sent int
	c := scriptedClient(t, inOrder(&sent, func(method string) (*http.Response, error) {
		return binaryReply(encodeReply(method, taskResponse(scriptedTask(aurora.ScheduleStatus_RUNNING)))), nil
	}))
	var query aurora.TaskQuery
	for i := range 2*rpc.MaxQueryTerms + 1 {
		name := strings.Repeat("n", i)
		query.JobKeys = append(query.JobKeys, &aurora.JobKey{Name: name}, &aurora.JobKey{Name: name})
	}
	keys := slices.Clone(query.JobKeys)
	if tasks, err := c.GetTasksStatus(t.Context(), query); err != nil || len(tasks) != 3 || sent != 3 {
		t.Errorf("got %d tasks from %d requests, and %v; want 3 from 3", len(tasks), sent, err)
	}
	if !slices.Equal(keys, query.JobKeys) {
		t.Error("the caller's query was changed")
	}
	query.Limit = new(int32(5))
	if tasks, err := c.GetTasksStatus(t.Context(), query); err != nil || len(tasks) != 1 {
		t.Errorf("a page must be one request: got %d tasks and %v", len(tasks), err)
	}
}
