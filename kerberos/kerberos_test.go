package kerberos_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/kerberos"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func (k *kdc) fromCache(opts ...kerberos.Option) *kerberos.Login {
	k.t.Helper()
	login, err := kerberos.FromCache("", opts...)
	if err != nil {
		k.t.Fatal(err)
	}
	k.t.Cleanup(login.Close)
	return login
}

func (k *kdc) fromKeytab(principal string, opts ...kerberos.Option) *kerberos.Login {
	k.t.Helper()
	login, err := kerberos.FromKeytab(k.userKeys, principal, opts...)
	if err != nil {
		k.t.Fatal(err)
	}
	k.t.Cleanup(login.Close)
	return login
}

// request is never sent.
func request(ctx context.Context, host string) *http.Request {
	return httptest.NewRequestWithContext(ctx, http.MethodPost, "http://"+host+"/api", nil)
}

// check authorizes a request to host, and returns the header after comparing what it proves with want.
func (k *kdc) check(login *kerberos.Login, host, want string) string {
	k.t.Helper()
	req := request(k.t.Context(), host)
	if err := login.Authorize(req); err != nil {
		k.t.Errorf("Authorize for %s: %v", host, err)
		return ""
	}
	header := req.Header.Get("Authorization")
	token, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(header, "Negotiate "))
	if err != nil {
		k.t.Error(err)
	}
	if user, service, err := k.accept(token); user+" to "+service != want {
		k.t.Errorf("the token for %s admits %s to %s (%v), want %s", host, user, service, err, want)
	}
	return header
}

func TestServicePrincipalFollowsHost(t *testing.T) {
	k := startKDC(t)
	k.kinit("alice")
	for _, login := range []*kerberos.Login{k.fromCache(), k.fromKeytab("alice")} {
		k.check(login, "one.test:8081", "alice to HTTP/one.test")
		k.check(login, "TWO.test.", "alice to HTTP/two.test")
		k.check(login, "far.away.test", "alice to HTTP/far.away.test")
		rig.T{TB: t}.Fails(login.Authorize(request(t.Context(), "three.test")), nil, "HTTP/three.test")
	}
	k.check(k.fromCache(kerberos.WithServicePrincipal("HTTP/two.test@"+homeRealm)), "alias.test", "alice to HTTP/two.test")
}

func TestKeytabPrincipal(t *testing.T) {
	k := startKDC(t)
	k.check(k.fromKeytab(""), "one.test", "alice to HTTP/one.test")
	k.check(k.fromKeytab("bob"), "one.test", "bob to HTTP/one.test")
	k.check(k.fromKeytab("bob@"+homeRealm), "one.test", "bob to HTTP/one.test")

	_, err := kerberos.FromKeytab(k.userKeys, "carol")
	rig.T{TB: t}.Fails(err, nil, `no key for "carol"; it has keys for ["alice@HOME.TEST" "bob@HOME.TEST"]`)
}

func TestKeyRotation(t *testing.T) {
	k := startKDC(t)
	login := k.fromKeytab("alice")
	k.admin(homeRealm, "cpw -randkey alice")
	rig.T{TB: t}.Fails(login.Authorize(request(t.Context(), "one.test")), nil, "log in as alice@HOME.TEST")

	k.admin(homeRealm, "ktadd -k "+k.userKeys+" alice")
	k.check(login, "one.test", "alice to HTTP/one.test")
}

func TestFollowsCache(t *testing.T) {
	k := startKDC(t)
	k.kinit("alice")
	login := k.fromCache()
	k.check(login, "one.test", "alice to HTTP/one.test")

	k.run("", "kdestroy")
	rig.T{TB: t}.Fails(login.Authorize(request(t.Context(), "one.test")), nil, "run kinit")

	k.kinit("bob")
	k.check(login, "one.test", "bob to HTTP/one.test")
}

func TestExpiry(t *testing.T) {
	k := startKDC(t)
	k.kinit("alice", "-l", "4m")
	now := time.Now()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now)) // catch up with the KDC, which allows its clients to be five minutes ahead
		login, err := kerberos.FromCache("")
		if err != nil {
			t.Fatal(err)
		}
		defer login.Close()
		if err := login.Authorize(request(t.Context(), "one.test")); err != nil {
			t.Fatal(err)
		}

		time.Sleep(4*time.Minute + 5*time.Second)
		rig.T{TB: t}.Fails(login.Authorize(request(t.Context(), "one.test")), nil, "expired")

		k.kinit("alice", "-l", "1h")
		if err := login.Authorize(request(t.Context(), "one.test")); err != nil {
			t.Errorf("after kinit: %v", err)
		}
	})
}

func TestTicketIsSharedAndTokensAreNot(t *testing.T) {
	k := startKDC(t)
	login := k.fromKeytab("alice")
	var seen sync.Map
	authorizeMany := func() {
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				if _, again := seen.LoadOrStore(k.check(login, "one.test", "alice to HTTP/one.test"), true); again {
					t.Error("a token was used twice")
				}
			})
		}
		wg.Wait()
	}
	authorizeMany()
	k.stop()
	authorizeMany()
	rig.T{TB: t}.Fails(login.Authorize(request(t.Context(), "two.test")), nil, "sending AS_REQ to KDC")
}

func TestSilentKDC(t *testing.T) {
	k := startKDC(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	conf := fmt.Sprintf("[libdefaults]\nudp_preference_limit = 1\n[realms]\n%s = {\nkdc = %s\n}\n", homeRealm, silent.Addr())
	login := k.fromKeytab("alice", kerberos.WithConfigFile(writeFile(t, conf)))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelled, patient := make(chan error), make(chan error)
	go func() { cancelled <- login.Authorize(request(ctx, "one.test")) }()
	go func() { patient <- login.Authorize(request(t.Context(), "one.test")) }()
	conn, err := silent.Accept()
	if err != nil {
		t.Fatal(err)
	}

	cancel()
	if err := <-cancelled; !errors.Is(err, context.Canceled) {
		t.Errorf("with a cancelled context: got %v", err)
	}
	go login.Close()
	rig.T{TB: t}.Fails(<-patient, nil, "closed")
	conn.Close()
	login.Close()
	rig.T{TB: t}.Fails(login.Authorize(request(t.Context(), "one.test")), nil, "closed")
}

func TestConfigFile(t *testing.T) {
	k := startKDC(t)
	_, realms, _ := strings.Cut(readFile(t, os.Getenv("KRB5_CONFIG")), "[realms]")
	realms = "[realms]" + realms
	for _, conf := range []string{
		"\ufeff" + strings.ReplaceAll(realms, "\n", "\r\n\r\n"),
		strings.Replace(realms, "= {", "= {\nv4_instance_convert = {\na = b\n}", 1),
	} {
		t.Setenv("KRB5_CONFIG", k.dir+"/missing:"+writeFile(t, conf))
		k.check(k.fromKeytab("alice"), "one.test", "alice to HTTP/one.test")
	}

	for _, path := range []string{k.dir + "/missing", writeFile(t, "[realms]\n}"), writeFile(t, strings.Repeat("#", 17<<20))} {
		_, err := kerberos.FromKeytab(k.userKeys, "alice", kerberos.WithConfigFile(path))
		rig.T{TB: t}.Fails(err, nil, path)
	}
}

func TestCacheThatIsNoFile(t *testing.T) {
	t.Setenv("KRB5CCNAME", "KEYRING:persistent:1000")
	_, err := kerberos.FromCache("")
	rig.T{TB: t}.Fails(err, nil, "set KRB5CCNAME to FILE:")
}

// A file may be read while it is half written. That must not panic, or put a key in an error.
func TestCutOffFiles(t *testing.T) {
	k := startKDC(t)
	k.kinit("alice")
	for path, open := range map[string]func() (*kerberos.Login, error){
		k.cache:    func() (*kerberos.Login, error) { return kerberos.FromCache(k.cache) },
		k.userKeys: func() (*kerberos.Login, error) { return kerberos.FromKeytab(k.userKeys, "carol") },
	} {
		for size := len(readFile(t, path)) - 1; size >= 0; size -= 3 {
			if err := os.Truncate(path, int64(size)); err != nil {
				t.Fatal(err)
			}
			_, err := open()
			rig.T{TB: t}.Fails(err, nil, path)
			if strings.ContainsFunc(fmt.Sprint(err), func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Fatalf("the error quotes the file: %q", err)
			}
		}
	}
}
