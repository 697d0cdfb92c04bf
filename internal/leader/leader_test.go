package leader

import (
	"context"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

// network says how each host answers: "leads", "down", "lost", "401", "404", or the URL that it redirects to.
type network map[string]string

// do returns the endpoints that one call tried.
func (n network) do(f *Finder) (tried string, err error) {
	err = f.Do(context.Background(), func(_ context.Context, endpoint *url.URL) error {
		tried += " " + strings.TrimSuffix(strings.TrimPrefix(endpoint.String(), "http://"), ":8081/api")
		answer := n[endpoint.Hostname()]
		failure := &rpc.Error{Err: errors.New(answer), Temporary: true}
		switch answer {
		case "leads":
			return nil
		case "down":
		case "lost":
			failure.MayHaveArrived = true
		case "401":
			failure.Status, failure.Temporary = 401, false
		case "404":
			failure.Status, failure.Temporary = 404, false
		default:
			failure.Location, _ = url.Parse(answer)
		}
		return failure
	})
	return strings.TrimSpace(tried), err
}

func newFinder(t *testing.T, addresses string, allowed ...string) *Finder {
	t.Helper()
	var urls []*url.URL
	for address := range strings.FieldsSeq(addresses) {
		u, err := ParseAddress(address, false)
		if err != nil {
			t.Fatal(err)
		}
		urls = append(urls, u)
	}
	f, err := NewFinder(nil, urls, allowed, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestDo(t *testing.T) {
	const toA, toB, toC = "http://a:8081/api", "http://b:8081/api", "http://c:8081/api"
	for _, tc := range []struct {
		name, addresses string
		allowed         []string
		network         network
		first, second   string // the endpoints that two calls try
		result          string // of the first call
	}{
		{"in turn", "a b c", nil, network{"a": "down", "b": "404", "c": "leads"}, "a b c", "c", "ok"},
		{"redirect", "a", nil, network{"a": toB, "b": toC, "c": "leads"}, "a b c", "c", "ok"},
		{"loop", "a", nil, network{"a": toB, "b": toA}, "a b", "a b", "temporary"},
		{"dead leader", "a b c", nil, network{"a": toB, "b": "down", "c": "leads"}, "a b c", "c", "ok"},
		{"junk location", "a", nil, network{"a": "ftp://b/api"}, "a", "a", "temporary"},
		{"lost reply stops", "a b", nil, network{"a": "lost", "b": "leads"}, "a", "b", "temporary"},
		{"refused login stops", "a b", nil, network{"a": "401", "b": "401"}, "a", "b", "final"},
		{"one bad address", "a b", nil, network{"a": "404", "b": "down"}, "a b", "a b", "temporary"},
		{"not allowed", "a", []string{"c"}, network{"a": toB, "b": "leads"}, "a", "a", "final"},
		{"allowed", "a", []string{"B*"}, network{"a": toB, "b": "leads"}, "a b", "b", "ok"},
		{"configured is allowed", "a b", []string{"c"}, network{"a": toB, "b": "leads"}, "a b", "b", "ok"},
		{"redirect of a page", "a", nil, network{"a": "http://b:8081/offers", "b": "leads"}, "a b", "b", "ok"},
		{"https stays", "https://a:8081", nil, network{"a": toB, "b": "leads"}, "https://a https://b", "https://b", "ok"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			f := newFinder(t, tc.addresses, tc.allowed...)
			first, err := tc.network.do(f)
			second, _ := tc.network.do(f)
			result := "ok"
			if failure := new(rpc.Error); errors.As(err, &failure) {
				result = map[bool]string{true: "temporary", false: "final"}[failure.Temporary]
			}
			if first != tc.first || second != tc.second || result != tc.result {
				t.Errorf("tried %q, then %q, with result %s (%v); want %q, %q, %s", first, second, result, err, tc.first, tc.second, tc.result)
			}
		})
	}
}

func TestDoForgetsALeaderThatFails(t *testing.T) {
	f := newFinder(t, "a")
	if _, err := (network{"a": "http://b:8081/api", "b": "leads"}).do(f); err != nil {
		t.Fatal(err)
	}
	after := network{"a": "leads", "b": "down"}
	for _, want := range []string{"b a", "a"} {
		if tried, err := after.do(f); tried != want || err != nil {
			t.Errorf("tried %q (%v), want %q", tried, err, want)
		}
	}
}

func TestDoEndsAnEndlessChain(t *testing.T) {
	attempts := 0
	err := newFinder(t, "a").Do(t.Context(), func(_ context.Context, endpoint *url.URL) error {
		attempts++
		next := &url.URL{Scheme: "http", Host: "a" + endpoint.Host, Path: apiPath}
		return &rpc.Error{Err: errors.New("redirect"), Temporary: true, Location: next}
	})
	if err == nil || attempts != maxRedirects+1 {
		t.Errorf("made %d attempts, with error %v", attempts, err)
	}
}
