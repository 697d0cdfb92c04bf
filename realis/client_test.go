package realis

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestSchedulerURL(t *testing.T) {
	for given, want := range map[string]string{
		"s1": "http://s1:8081/api", "https://s1": "https://s1:8081/api", "https://s1:443/": "https://s1:443/api",
		"s1:80/api": "http://s1:80/api", "http://[::1]": "http://[::1]:8081/api",
	} {
		got, err := completeURL(given)
		rig.OK(t, err)
		wantEqual(t, got, want)
		wantEqual(t, newClient(t, SchedulerUrl(given)).GetSchedulerURL(), given)
	}
	for given, want := range map[string]string{"": "no scheduler", "s1/other": "path", "ftp://s1": "scheme", "s1:0": "port"} {
		wantRefusal(t, errorOf(NewClient(SchedulerUrl(given))), want)
	}
}

func TestRetrySchedule(t *testing.T) {
	inBubble(t, func(r scene) {
		r.Server.StepDown()
		for _, tt := range []struct {
			backoff  Backoff
			attempts int
			took     time.Duration
		}{{Backoff{Steps: 4, Duration: time.Second, Factor: 2}, 4, 7 * time.Second}, {Backoff{}, 1, 0}} {
			r.Server.ResetCalls()
			start := time.Now()
			err := r.client(BackOff(tt.backoff)).CreateJob(tillJob(1))
			r.Fails(err, kiruna.ErrUnavailable)
			wantEqual(r, IsTimeout(err), true)
			wantEqual(r, []int{ToRetryCount(err).RetryCount(), r.Server.Count()}, []int{tt.attempts, tt.attempts})
			wantEqual(r, time.Since(start), tt.took)
		}

		r.Server.ResetCalls()
		start := time.Now()
		err := r.c.Snapshot()
		wantEqual(r, time.Since(start).Round(10*time.Second), time.Minute)
		wantEqual(r, ToRetryCount(err).RetryCount(), r.Server.Count())
	})
}

func TestFailoverIsNoticedWithinASecond(t *testing.T) {
	inBubble(t, func(r scene) {
		r.Server.Failover(15 * time.Second)
		start := time.Now()
		r.OK(r.c.CreateJob(tillJob(1)))
		wantEqual(r, time.Since(start).Truncate(time.Second), 15*time.Second)
	}, auroratest.WithEndpoints(2))
}

func TestWriteInDoubtIsNotResent(t *testing.T) {
	inBubble(t, func(r scene) {
		r.launch(tillJob(1))
		r.Server.Inject(auroratest.Fault{Method: "addInstances", Kind: auroratest.ApplyLate})
		err := r.c.AddInstances(aurora.InstanceKey{JobKey: &till}, 1)
		r.Fails(err, kiruna.ErrOutcomeUnknown)
		wantEqual(r, []int{ToRetryCount(err).RetryCount(), r.Server.Release()}, []int{1, 1})
	})
}

func TestTimeoutBoundsEachAttempt(t *testing.T) {
	inBubble(t, func(r scene) {
		r.Server.Inject(auroratest.Fault{ReplyDelay: time.Hour})
		twice := BackOff(Backoff{Steps: 2})
		for c, want := range map[*Client]time.Duration{
			r.client(twice): 20 * time.Second, r.client(twice, Timeout(time.Second)): 2 * time.Second, r.client(Timeout(0)): time.Hour,
		} {
			start := time.Now()
			wantEqual(r, IsTimeout(errorOf(c.GetJobs(""))), want < time.Hour)
			wantEqual(r, time.Since(start), want)
		}
	})
}

func TestFailOnPermanentErrors(t *testing.T) {
	srv := auroratest.Start(t)
	c := newClient(t, SchedulerUrl(srv.URL), FailOnPermanentErrors(), BackOff(Backoff{Steps: 3}))
	srv.Inject(auroratest.Fault{Kind: auroratest.Transient, Times: 2})
	rig.OK(t, c.Snapshot())
	c.Close()
	srv.Stop(0)
	err := c.KillJob(till)
	wantRefusal(t, err, "dial")
	rig.T{TB: t}.Fails(err, kiruna.ErrUnavailable)
}

func TestCloseAndReconnectCutNothingShort(t *testing.T) {
	inBubble(t, func(r scene) {
		r.Server.Inject(auroratest.Fault{Method: "createJob", ReplyDelay: 5 * time.Second})
		errs := make(chan error)
		go func() { errs <- r.c.CreateJob(tillJob(1)) }()
		go func() { errs <- errorOf(r.c.MonitorInstances(till, 2, 1, 50)) }()
		time.Sleep(time.Second)
		r.OK(r.c.ReestablishConn())
		r.c.Close()
		r.c.Close()
		r.OK(<-errs)
		r.OK(r.c.AddInstances(aurora.InstanceKey{JobKey: &till}, 1))
		r.OK(<-errs)
	})
}

func TestLoginAndLogs(t *testing.T) {
	inBubble(t, func(r scene) {
		r.Fails(r.client(BasicAuth("aurora", "hunter2"), BasicAuth("aurora", "")).Snapshot(), kiruna.ErrUnauthenticated)
		for _, tt := range []struct {
			opts []ClientOption
			want [3]bool
		}{
			{nil, [3]bool{true, false, false}},
			{[]ClientOption{Debug()}, [3]bool{true, true, false}},
			{[]ClientOption{Trace(), Debug()}, [3]bool{true, true, true}},
		} {
			var out recorder
			c := r.client(append(tt.opts, BasicAuth("aurora", "hunter2"), SetLogger(&out))...)
			r.Server.Inject(auroratest.Fault{Kind: auroratest.Transient, Times: 1})
			r.OK(c.ScheduleCronJob(tillJob(1).IsService(false).CronSchedule("0 0 1 6 *").ThermosExecutor(thermos("login hunter2"))))
			r.OK(errorOf(c.GetJobs("")))
			text := out.String() + fmt.Sprintf("%+v", c.RealisConfig())
			has := func(s string) bool { return strings.Contains(text, s) }
			if got := [3]bool{has("retrying"), has("DEBUG"), has("TRACE")}; got != tt.want || has("hunter2") {
				r.Errorf("retries, debug and trace: got %v, want %v, and no secret, in:\n%s", got, tt.want, text)
			}
		}
	}, auroratest.WithLogin("aurora", "hunter2"))
}

func TestOnlyDebuggingPrintsWithoutALogger(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	rig.OK(t, err)
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out
	inBubble(t, func(r scene) {
		r.Server.Failover(time.Second)
		r.OK(r.client().Snapshot())
		r.OK(r.client(Debug()).PerformBackup())
	})
	text, err := os.ReadFile(out.Name())
	rig.OK(t, err)
	wantEqual(t, []bool{strings.Contains(string(text), "snapshot"), strings.Contains(string(text), "performBackup")}, []bool{false, true})
}

func TestTLSAndHeaders(t *testing.T) {
	target, err := url.Parse(auroratest.Start(t).URL)
	rig.OK(t, err)
	headers := make(chan http.Header, 1)
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		headers <- r.In.Header
		r.SetURL(target)
	}})
	proxy.TLS, proxy.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, log.New(io.Discard, "", 0)
	proxy.StartTLS()
	defer proxy.Close()

	dir := t.TempDir()
	keyFile, certFile := filepath.Join(dir, "key.pem"), filepath.Join(dir, "cert.pem")
	key, err := x509.MarshalPKCS8PrivateKey(proxy.TLS.Certificates[0].PrivateKey)
	rig.OK(t, errors.Join(err, os.Mkdir(filepath.Join(dir, "subdirectory"), 0o700),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}), 0o600)))

	at, certs := SchedulerUrl(proxy.URL), ClientCerts(keyFile, certFile)
	for protocol, opts := range map[string][]ClientOption{
		"json":   {at, certs, CertsPath(dir)},
		"binary": {at, certs, InsecureSkipVerify(true), ThriftJSON(), ThriftBinary()},
	} {
		rig.OK(t, newClient(t, opts...).Snapshot())
		got := <-headers
		wantEqual(t, got.Get("Content-Type"), "application/vnd.apache.thrift."+protocol)
		wantEqual(t, got.Get("User-Agent"), "kiruna realis/"+VERSION)
	}
	wantRefusal(t, newClient(t, at, certs).Snapshot(), "certificate")
	wantRefusal(t, errorOf(NewClient(at, ClientCerts(keyFile, ""))), "both")
	wantRefusal(t, errorOf(NewClient(at, ClientCerts(certFile, keyFile))), "client certificate")
	rig.T{TB: t}.Fails(errorOf(NewClient(at, CertsPath(filepath.Join(dir, "missing")))), os.ErrNotExist)
}
