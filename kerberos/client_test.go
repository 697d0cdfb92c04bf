package kerberos_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/kerberos"
)

// scheduler starts two endpoints that admit alice to everything and bob to nothing. Their host names in redirects
// are 127.0.0.1. The function tells who has been admitted to which service.
func (k *kdc) scheduler() (*auroratest.Server, func() []string) {
	var mu sync.Mutex
	var admitted []string
	srv := auroratest.Start(k.t,
		auroratest.WithEndpoints(2),
		auroratest.WithUsers(auroratest.User{Name: "alice", Admin: true}, auroratest.User{Name: "bob"}),
		auroratest.WithNegotiate(func(token []byte) (string, bool) {
			user, service, err := k.accept(token)
			mu.Lock()
			defer mu.Unlock()
			admitted = append(admitted, user+" to "+service)
			return user, err == nil
		}))
	return srv, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(admitted)
	}
}

func newClient(t *testing.T, url string, login *kerberos.Login) *kiruna.Client {
	t.Helper()
	c, err := kiruna.NewClient(kiruna.WithURL(url), kiruna.WithAuth(login.Authorize))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestClientFollowsRedirect(t *testing.T) {
	k := startKDC(t)
	k.kinit("alice")
	srv, admitted := k.scheduler()
	follower := strings.Replace(srv.URLs[1], "127.0.0.1", "localhost", 1)

	if _, err := newClient(t, follower, k.fromCache()).StartMaintenance(t.Context(), "agent-01"); err != nil {
		t.Fatal(err)
	}
	if calls := srv.Calls(); len(calls) != 2 || calls[0].Applied || calls[1].User != "alice" {
		t.Errorf("got calls %+v, want a redirect and then alice's call", calls)
	}
	if got, want := admitted(), []string{"alice to HTTP/localhost", "alice to HTTP/127.0.0.1"}; !slices.Equal(got, want) {
		t.Errorf("the endpoints admitted %q, want %q", got, want)
	}
}

func TestRefusalsAreNotRetried(t *testing.T) {
	k := startKDC(t)
	k.add(homeRealm, k.dir+"/other.keytab", "HTTP/other.test")
	srv, _ := k.scheduler()
	for want, login := range map[error]*kerberos.Login{
		kiruna.ErrUnauthenticated: k.fromKeytab("alice", kerberos.WithServicePrincipal("HTTP/other.test")),
		kiruna.ErrForbidden:       k.fromKeytab("bob"),
	} {
		srv.ResetCalls()
		_, err := newClient(t, srv.URL, login).StartMaintenance(t.Context(), "agent-01")
		if !errors.Is(err, want) || srv.Count() != 1 {
			t.Errorf("got %v after %d requests, want %v after one", err, srv.Count(), want)
		}
	}
}

func TestNothingIsSentWithoutATicket(t *testing.T) {
	k := startKDC(t)
	srv, _ := k.scheduler()
	login := k.fromKeytab("alice", kerberos.WithServicePrincipal("HTTP/unknown.test"))

	_, err := newClient(t, srv.URL, login).StartMaintenance(t.Context(), "agent-01")
	rig.T{TB: t}.Fails(err, nil, "KDC_ERR_S_PRINCIPAL_UNKNOWN")
	if errors.Is(err, kiruna.ErrOutcomeUnknown) || srv.Count() != 0 {
		t.Errorf("got %v after %d requests, want a plain failure and none", err, srv.Count())
	}
}
