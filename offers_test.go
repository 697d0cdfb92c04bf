package kiruna_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// pageClient returns a client whose leader has one page, behind a follower's redirect and a login.
func pageClient(t *testing.T, path, body string) *kiruna.Client {
	t.Helper()
	leader := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" || r.URL.Path != path {
			http.Error(w, "no", http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(leader.Close)
	follower := httptest.NewServer(http.RedirectHandler(leader.URL+path, http.StatusTemporaryRedirect))
	t.Cleanup(follower.Close)
	c, err := kiruna.NewClient(kiruna.WithURL(follower.URL), kiruna.WithBasicAuth("aurora", "secret"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestOffersReadsMesosOffers(t *testing.T) {
	const page = `[{"hostname": "b"}, {
		"id": {"value": "o-1"}, "agent_id": {"value": "s-1"}, "hostname": "a",
		"resources": [
			{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1.5}, "role": "*", "reservations": []},
			{"name": "cpus", "type": "SCALAR", "scalar": {"value": 2.0}, "role": "aurora", "reservation": {}},
			{"name": "cpus", "type": "SCALAR", "scalar": {"value": 8.0}, "revocable": {}},
			{"name": "mem", "type": "SCALAR", "scalar": {"value": 1024.0}},
			{"name": "disk", "type": "SCALAR", "scalar": {"value": 2048.0}},
			{"name": "gpus", "type": "SCALAR", "scalar": {"value": 4.0}},
			{"name": "ips", "type": "SCALAR", "scalar": {"value": 3.0}},
			{"name": "licences", "type": "SET", "set": {"item": ["x"]}},
			{"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": 80, "end": 80}, {"begin": 31000, "end": 31009}]}}],
		"attributes": [
			{"name": "rack", "type": "TEXT", "text": {"value": "r1"}},
			{"name": "rack", "type": "SCALAR", "scalar": {"value": 7.0}},
			{"name": "ratio", "type": "SCALAR", "scalar": {"value": 0.125}},
			{"name": "built", "type": "SCALAR", "scalar": {"value": 2.0200131E7}},
			{"name": "vlans", "type": "RANGES", "ranges": {"range": [{"begin": 1, "end": 2}]}}]}]`
	got, err := pageClient(t, "/offers", page).Offers(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	want := []kiruna.Offer{{
		ID:         "o-1",
		Host:       "a",
		Resources:  kiruna.Resources{CPU: 3.5, RAM: 1024, Disk: 2048, GPU: 4, Ports: 11, IPAddr: 3},
		Revocable:  kiruna.Resources{CPU: 8},
		Attributes: map[string][]string{"rack": {"r1", "7.0"}, "ratio": {"0.125"}, "built": {"2.0200131E7"}, "vlans": nil},
	}, {Host: "b", Attributes: map[string][]string{}}}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(kiruna.Offer{}, "Raw")); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
	if !strings.Contains(string(got[0].Raw), `"o-1"`) {
		t.Errorf("Raw = %s, want the whole offer", got[0].Raw)
	}
}

func TestHostsInMaintenanceReadsEachMode(t *testing.T) {
	c := pageClient(t, "/maintenance", `{"DRAINED": ["a"], "SCHEDULED": ["b"], "DRAINING": {"c": ["task-1"]}}`)
	got, err := c.HostsInMaintenance(t.Context())
	want := map[string]aurora.MaintenanceMode{
		"a": aurora.MaintenanceMode_DRAINED, "b": aurora.MaintenanceMode_SCHEDULED, "c": aurora.MaintenanceMode_DRAINING,
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v (-want +got):\n%s", err, diff)
	}
}

func TestHostsReadsTheTableOfAgents(t *testing.T) {
	const page = `<html><body><table class="table"><thead><th>Host<th>Agent ID<th>Maintenance mode<th>Attributes</thead><tbody>
		<tr>
		  <td><a href="http://b:1338">b</a>
		  <td>s-2
		  <td>DRAINING
		  <td>dedicated=[r/a,r/b], host=[b], team=[r&amp;d [x]], vlans=[]
		</tr>
		<tr><td><a href="http://a:1338">a</a><td><td>NONE<td></tr>
		</tbody></table></body></html>`
	got, err := pageClient(t, "/agents", page).Hosts(t.Context())
	want := []kiruna.Host{
		{Name: "a", Mode: aurora.MaintenanceMode_NONE, Attributes: map[string][]string{}},
		{Name: "b", Mode: aurora.MaintenanceMode_DRAINING, Attributes: map[string][]string{
			"dedicated": {"r/a", "r/b"}, "host": {"b"}, "team": {"r&amp;d [x]"}, "vlans": nil,
		}},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v (-want +got):\n%s", err, diff)
	}
	for _, body := range []string{
		"", "<html>Log in</html>", "<table><tr><td>User<td><input></tr></table>", "<table><tr><td>a<td>s-1<td>NONE<td></table>",
		strings.Split(page, "</tbody>")[0], strings.Replace(page, "NONE", "ASLEEP", 1),
	} {
		if got, err := pageClient(t, "/agents", body).Hosts(t.Context()); err == nil {
			t.Errorf("hosts from %q: got %v, want an error", body, got)
		}
	}
}

func TestPagesOfAnotherShapeAreErrors(t *testing.T) {
	for _, body := range []string{"", "<html>Log in</html>", `{"error": "busy"}`, `[{}]`, `[null]`} {
		if got, err := pageClient(t, "/offers", body).Offers(t.Context()); err == nil {
			t.Errorf("offers from %q: got %v, want an error", body, got)
		}
		if got, err := pageClient(t, "/maintenance", body).HostsInMaintenance(t.Context()); err == nil {
			t.Errorf("maintenance from %q: got %v, want an error", body, got)
		}
	}
}
