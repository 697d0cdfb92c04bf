package observer_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/observer"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// intercept puts a function between the cluster's observer client and the fake. If it returns nil, the fake answers.
func (r *cluster) intercept(address string, answer func(*http.Request) *http.Response) {
	var err error
	r.observers, err = observer.New(r.Client, observer.Options{URL: address, HTTPClient: &http.Client{
		Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
			if resp := answer(req); resp != nil {
				return resp, nil
			}
			return r.Server.Client().Transport.RoundTrip(req)
		}),
	}})
	r.OK(err)
}

func response(status int, body string, header ...string) http.Response {
	resp := http.Response{StatusCode: status, Header: http.Header{}, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}
	for i := 0; i < len(header); i += 2 {
		resp.Header.Set(header[i], header[i+1])
	}
	return resp
}

// The scheduler and the observers are behind one address here, so that nothing but the client tells them apart.
func TestTheSchedulersLoginNeverGoesToAnObserver(t *testing.T) {
	negotiate := kiruna.WithAuth(func(r *http.Request) error {
		r.Header.Set("Authorization", "Negotiate dG9rZW4=")
		return nil
	})
	for name, login := range map[string]kiruna.Option{"password": kiruna.WithBasicAuth("ann", "hunter2"), "Kerberos": negotiate} {
		t.Run(name, func(t *testing.T) {
			r := &cluster{Rig: &rig.Rig{T: rig.T{TB: t}, Server: auroratest.Start(t, auroratest.WithObserverDelay(0))}}
			target, err := url.Parse(r.Server.URL)
			r.OK(err)
			var withLogin, without atomic.Int32
			front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				header, certificate := req.Header.Get("Authorization") != "", req.TLS != nil && len(req.TLS.PeerCertificates) > 0
				switch {
				case req.URL.Path == "/api" && header && certificate:
					withLogin.Add(1)
				case req.URL.Path != "/api" && !header && !certificate && len(req.Cookies()) == 0:
					without.Add(1)
				default:
					t.Errorf("%s came with login %v and certificate %v", req.URL.Path, header, certificate)
				}
				httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, req)
			}))
			front.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
			front.StartTLS()
			defer front.Close()
			roots := x509.NewCertPool()
			roots.AddCert(front.Certificate())

			r.Client, err = kiruna.NewClient(kiruna.WithURL(front.URL), login, kiruna.WithPollInterval(10*time.Millisecond),
				kiruna.WithTLS(&tls.Config{RootCAs: roots, Certificates: front.TLS.Certificates}))
			r.OK(err)
			defer r.Client.Close()
			r.OK(r.Client.CreateJob(t.Context(), jobConfig(oneProcess, 1)))
			_, err = r.Client.MonitorScheduleStatus(t.Context(), till, 1, []aurora.ScheduleStatus{aurora.ScheduleStatus_RUNNING})
			r.OK(err)
			r.write("hello\n")
			plain := httptest.NewServer(front.Config.Handler)
			defer plain.Close()
			for _, opts := range []observer.Options{{URL: plain.URL}, {URL: front.URL, HTTPClient: front.Client()}} {
				opts.URL += "/observers/{host}"
				r.observers, err = observer.New(r.Client, opts)
				r.OK(err)
				r.read(observer.Query{}).wantWhole(t, "hello\n")
				r.observers.Close()
			}
			if withLogin.Load() == 0 || without.Load() == 0 {
				t.Errorf("%d requests to the scheduler, and %d to observers", withLogin.Load(), without.Load())
			}
		})
	}
}

func TestOnlyTheFakeServesItsOwnObservers(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneProcess, 1)
		r.write("hello\n")
		for _, test := range []struct {
			page *http.Response
			want string
		}{
			{nil, r.Server.ObserverURL("agent-01")},
			{new(response(404, "")), "http://agent-01:1338"},
			{new(response(200, "<html>a proxy's page</html>")), "http://agent-01:1338"},
		} {
			r.intercept("", func(req *http.Request) *http.Response {
				if req.URL.Path == "/observers/" {
					return test.page
				}
				return nil
			})
			if got, err := r.observers.TaskURL(t.Context(), "agent-01", "a/b?c"); got != test.want+"/task/a%2Fb%3Fc" {
				t.Errorf("got %s, %v; want it under %s", got, err, test.want)
			}
			r.read(observer.Query{}).wantWhole(t, "hello\n") // in memory, whatever the address
		}
	})
}

func TestAHostsNameStaysAHostsName(t *testing.T) {
	observers, err := observer.New(nil, observer.Options{URL: "http://{host}:1338/"})
	if err != nil {
		t.Fatal(err)
	}
	for host, want := range map[string]string{
		"a-1.example.com": "http://a-1.example.com:1338/task/t", "2001:db8::1": "http://[2001:db8::1]:1338/task/t",
		"": "", "..": "", "a@b": "", "a/b": "", "a:80": "", "a#": "", "a?": "", "a\n": "", "fe80::1%a/b": "",
	} {
		if got, err := observers.TaskURL(t.Context(), host, "t"); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q, %v", host, got, err)
		}
	}
	for _, address := range []string{"{host}:1338", "ftp://{host}", "http://", "http://{hots}", "http://p/{hots}", "http://a:secret@{host}", "http://p/?h={host}"} {
		if _, err := observer.New(nil, observer.Options{URL: address}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v", address, err)
		}
	}
}

func TestAWrongAnswerIsNeverOutput(t *testing.T) {
	for says, answer := range map[string]http.Response{
		"redirects are not followed": response(302, "", "Location", "http://elsewhere.test/"),
		"ignored the Range":          response(200, "<html>log in</html>"),
		"500":                        response(500, ""),
		"other bytes":                response(206, "lo", "Content-Range", "bytes 3-4/5"),
		"unexpected EOF":             response(206, "he", "Content-Range", "bytes 0-4/5"),
	} {
		play(t, func(t *testing.T, r *cluster) {
			r.create(oneProcess, 1)
			r.intercept(r.Server.ObserverURL("{host}"), func(req *http.Request) *http.Response {
				if req.URL.Host == "elsewhere.test" {
					t.Error("a redirect was followed")
				}
				if strings.Contains(req.URL.Path, "/download/") {
					return &answer
				}
				return nil
			})
			if got := r.read(observer.Query{}); !errors.Is(got.err(), observer.ErrUnreachable) || !strings.Contains(got.err().Error(), says) || got.text(0) != "" {
				t.Errorf("got %q, %v; want %q", got.text(0), got.err(), says)
			}
		})
	}
}

func TestAnExecutorThatWritesNoFileIsToldFromAGoneSandbox(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneProcess, 1)
		r.intercept("", func(req *http.Request) *http.Response {
			if strings.Contains(req.URL.Path, "/download/") {
				return new(response(404, ""))
			}
			return nil
		})
		for _, q := range []observer.Query{{}, {Follow: true}, {Tail: new(3)}} {
			if err := r.read(q).err(); !errors.Is(err, observer.ErrNoFile) {
				t.Errorf("%+v: %v", q, err)
			}
		}
	})
}

// A real process does not wait for the gap between two polls.
func TestAChangeBetweenAnyTwoRequestsLosesNothing(t *testing.T) {
	rig.Long(t)
	for name, change := range map[string]func(*cluster){
		"rotation": (*cluster).rotate,
		"new run":  (*cluster).newRun,
		"restart":  func(r *cluster) { r.OK(r.Server.RestartObserver(r.task(0).Host)) },
	} {
		t.Run(name, func(t *testing.T) {
			for _, tail := range []*int{nil, new(3)} {
				for at := range 30 {
					play(t, func(t *testing.T, r *cluster) {
						r.create(oneProcess, 1)
						for _, next := range []func(){r.rotate, r.newRun, r.rotate, r.rotate} {
							r.write("line\n" + time.Now().String() + "\n")
							next()
							time.Sleep(time.Second)
						}
						want, requests := r.read(observer.Query{Tail: tail}).text(0), 0
						r.intercept(r.Server.ObserverURL("{host}"), func(*http.Request) *http.Response {
							if requests++; requests == at+1 {
								change(r)
							}
							return nil
						})
						got := r.follow(observer.Query{Tail: tail})
						time.Sleep(20 * time.Second)
						r.write("end\n")
						time.Sleep(10 * time.Second)
						if got.wantWhole(t, want+"end\n"); t.Failed() {
							t.Logf("before request %d, with tail %v", at, tail != nil)
						}
					})
				}
			}
		})
	}
}
