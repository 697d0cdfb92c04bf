package auroratest_test

import (
	"encoding/base64"
	"fmt"
	"go/build"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// get fetches a page without following redirects.
func (s scene) get(endpoint int, path string) (int, http.Header, string) {
	s.t.Helper()
	resp, err := s.Client().Transport.RoundTrip(rig.Must(http.NewRequest(http.MethodGet, s.URLs[endpoint]+path, nil)))
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, resp.Header, string(rig.Must(io.ReadAll(resp.Body)))
}

func TestImportsNothingFromTheClient(t *testing.T) {
	const module = "github.com/kiruna-sdk/kiruna"
	allowed := []string{
		module + "/gen-go/apache/aurora", module + "/internal/sim",
		"github.com/apache/thrift/lib/go/thrift", "github.com/go-zookeeper/zk", "github.com/robfig/cron/v3",
	}
	for _, dir := range []string{".", "../internal/sim"} {
		for _, path := range rig.Must(build.ImportDir(dir, 0)).Imports {
			if first, _, _ := strings.Cut(path, "/"); strings.Contains(first, ".") && !slices.Contains(allowed, path) {
				t.Errorf("%s imports %s", dir, path)
			}
		}
	}
}

func TestListenRefusesBadOptions(t *testing.T) {
	taken := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	for want, opts := range map[string][]auroratest.Option{
		"address already in use":    {auroratest.WithListenAddrs("127.0.0.1:0", taken.Addr().String())},
		"at least one endpoint":     {auroratest.WithEndpoints(0)},
		"1 advertised addresses":    {auroratest.WithEndpoints(2), auroratest.WithAdvertisedAddrs("a:1")},
		`"a" is not host:port`:      {auroratest.WithAdvertisedAddrs("a")},
		"no listen addresses":       {auroratest.WithInMemory(), auroratest.WithListenAddrs("127.0.0.1:0")},
		`"a" is given twice`:        {auroratest.WithHosts(auroratest.Host{Name: "a"}, auroratest.Host{Name: "a"})},
		"has no name":               {auroratest.WithHosts(auroratest.Host{})},
		"version must be":           {auroratest.WithVersion("0.9")},
		"negative resources":        {auroratest.WithHosts(auroratest.Host{Name: "a", Ports: -1})},
		"a timing is negative":      {auroratest.WithTimings(auroratest.Timings{Kill: -1})},
		"not start with a slash":    {auroratest.WithZooKeeper("aurora", taken.Addr().String())},
		"connect to ZooKeeper":      {auroratest.WithZooKeeper("/aurora")},
		"coordinator client is nil": {auroratest.WithCoordinatorClient(nil)},
	} {
		if _, err := auroratest.Listen(opts...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCallLog(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		start := time.Now()
		login := "Basic " + base64.StdEncoding.EncodeToString([]byte("ann:pw"))
		s.ok(s.api(0).GetTierConfigs(ctx))
		s.ok(s.Admin().GetTierConfigs(ctx))
		s.ok(connect(s.Client(), s.URLs[1], "Authorization", login).KillTasks(ctx, web, []int32{3}, "bye"))

		args := &aurora.AuroraSchedulerManagerKillTasksArgs{Job: web, Instances: []int32{3}, Message: "bye"}
		equal(t, "calls", s.Calls(), []auroratest.Call{
			{Method: "killTasks", Args: args, Endpoint: 1, User: "ann", Time: start, Status: 307},
			{
				Method: "killTasks", Args: args, User: "ann", Time: start, Status: 200,
				Applied: true, AppliedAt: start, Code: aurora.ResponseCode_OK, Messages: []string{"No tasks to kill."},
			},
		})
		equal(t, "counts", []int{s.Count(), s.Count("getTierConfigs"), len(s.Calls("snapshot"))}, []int{3, 1, 0})
		s.ResetCalls()
		equal(t, "calls after a reset", s.Count()+len(s.Calls()), 0)
	}, auroratest.WithCallLimit(2), auroratest.WithLogin("ann", "pw"),
		auroratest.WithEndpoints(2), auroratest.WithAdvertisedAddrs("host.test:1", "host.test:2"))
}

func TestKerberosLoginsAndRoles(t *testing.T) {
	verify := func(token []byte) (string, bool) { return strings.CutPrefix(string(token), "ticket of ") }
	header := func(token string) string { return "Negotiate " + base64.StdEncoding.EncodeToString([]byte(token)) }
	play(t, func(t *testing.T, s scene) {
		for authorization, want := range map[string]string{
			header("ticket of ann"): "OK AUTH_FAILED",
			header("ticket of bob"): "AUTH_FAILED AUTH_FAILED",
			header("ticket of eve"): "OK OK",
			header("forgery"):       "401 401",
			"":                      "401 401",
			"Basic YTpi":            "400 400",
		} {
			outcome := func(resp *aurora.Response, err error) string {
				if calls := s.Calls(); err != nil {
					return fmt.Sprint(calls[len(calls)-1].Status)
				}
				return resp.ResponseCode.String()
			}
			api := connect(s.Client(), s.URL, "Authorization", authorization)
			equal(t, authorization, outcome(api.KillTasks(ctx, web, nil, ""))+" "+outcome(api.Snapshot(ctx)), want)
		}
	}, auroratest.WithNegotiate(verify),
		auroratest.WithUsers(auroratest.User{Name: "ann", Roles: []string{"www"}}, auroratest.User{Name: "eve", Admin: true}))
}

func TestPages(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		s.run(service("SLOWKILL"), 1)
		s.ok(s.Admin().StartMaintenance(ctx, hosts("agent-02")))
		s.ok(s.Admin().DrainHosts(ctx, hosts("agent-01", "agent-03")))
		s.ok(s.Admin().ScheduleCronJob(ctx, cronJob("0 3 * * *")))
		s.grantQuota()
		for path, want := range map[string]string{
			"/maintenance": `{"DRAINED":["agent-03"],"DRAINING":{"agent-01":["` + s.Tasks()[0].ID + `"]},"SCHEDULED":["agent-02"]}`,
			"/offers":      `"hostname":"agent-01","id":{"value":"offer-15"},"resources":[{"name":"cpus","scalar":{"value":255.5}`,
			"/quotas":      `{"www":{"cpu_cores":100.0,"disk_mb":10000,"ram_mb":10000}}`,
			"/cron":        `{"scheduled":{"www/prod/report":"0 3 * * *"}}`,
			"/agents":      "<td><a href=\"http://agent-02:1338\">agent-02</a>\n<td>agent-02-id\n<td>SCHEDULED\n<td>host=[agent-02], rack=[rack-1]\n</tr>",
		} {
			if status, _, body := s.get(0, path); status != http.StatusOK || !strings.Contains(body, want) {
				t.Errorf("%s: got %d %s, want %s", path, status, body, want)
			}
			_, header, _ := s.get(1, path)
			equal(t, "redirect", header.Get("Location"), s.URL+path)
		}
	}, auroratest.WithEndpoints(2))
}

func TestAgentsPageEscapesNothing(t *testing.T) {
	play(t, func(t *testing.T, s scene) {
		if _, _, body := s.get(0, "/agents"); !strings.Contains(body, "<td>host=[h], team=[r&d,<ops>]\n") || strings.Contains(body, "</td>") {
			t.Errorf("got %s", body)
		}
	}, auroratest.WithHosts(auroratest.Host{Name: "h", Attributes: map[string]string{"team": "r&d,<ops>"}}))
}

// FuzzRequests checks that no request, however odd, makes the fake panic then or later.
func FuzzRequests(f *testing.F) {
	dir := packedRecordings(f)
	for _, name := range []string{"cron.jsonl", "update-diff.jsonl", "sla-drain-odd-policies.jsonl", "job-config-roundtrip.jsonl"} {
		for _, s := range readLines[step](f, dir, name) {
			if !s.Poll {
				f.Add(s.Request)
			}
		}
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		play(t, func(t *testing.T, s scene) {
			s.run(service(""), 2)
			resp, err := s.Client().Post(s.URL+"/api", binaryType, strings.NewReader(string(request)))
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
			time.Sleep(5 * time.Second)
			if resp, err := s.Admin().GetJobSummary(ctx, "www"); err != nil {
				t.Errorf("afterwards: %v, %v", resp, err)
			}
		})
	})
}
