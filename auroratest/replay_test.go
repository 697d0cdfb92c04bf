package auroratest_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// A real run leaves things to chance, such as which of two tasks crashes first, and later replies
// depend on them. replaySeeds has the seed that reproduces each recording, where that is not 0.
var replaySeeds = map[string]uint64{"pending-reasons": 3, "update-crash-rollback": 1}

var searchSeeds = flag.Uint64("seeds", 0, "if a recording fails with its pinned seed, look among this many for one that matches")

// TestReplay plays conversations with a real scheduler against the fake.
func TestReplay(t *testing.T) {
	for _, r := range loadRecordings(t) {
		t.Run(r.name, func(t *testing.T) {
			try := func(seed uint64) (err error) {
				synctest.Test(t, func(t *testing.T) { err = replay(t, r, seed) })
				return err
			}
			err := try(replaySeeds[r.name])
			if err == nil {
				return
			}
			for seed := range *searchSeeds {
				if try(seed) == nil {
					t.Fatalf("it matches with seed %d, which is not the one in replaySeeds", seed)
				}
			}
			t.Error(err)
		})
	}
}

// speeds returns timings within the range of the recorded scheduler, whose back-offs have jitter.
func speeds(chance *rand.Rand) auroratest.Timings {
	oneOf := func(ms ...time.Duration) time.Duration { return ms[chance.IntN(len(ms))] * time.Millisecond }
	return auroratest.Timings{Schedule: oneOf(10, 30, 80), SLARetry: oneOf(1000, 750, 500), Throttle: oneOf(1000, 300, 50)}
}

// pace returns how much of a recorded wait passes before the first read. The recording does not say
// when in that time the answer came true. Most seeds keep one pace throughout.
func pace(seed uint64, chance *rand.Rand) float64 {
	return []float64{1, 0.7, 0.3, 0, min(1.5*chance.Float64(), 1)}[seed%5]
}

// A player is one attempt at a recording.
type player struct {
	srv     *auroratest.Server
	servers []string          // the recorded address of each endpoint
	ids     map[string]string // from the recording's ids to the fake's
}

// replay returns the first mismatch. The seed also sets how fast the scheduler and its client are.
func replay(t *testing.T, r recording, seed uint64) error {
	p := &player{ids: map[string]string{}, servers: r.servers()}
	chance := rand.New(rand.NewPCG(seed, 0))
	coordinator := &coordinator{unasked: slices.Clone(r.callbacks)}
	p.srv = auroratest.Start(t, auroratest.WithInMemory(), auroratest.WithSeed(seed), auroratest.WithTimings(speeds(chance)),
		auroratest.WithLogin("aurora", "secret"), auroratest.WithUsers(auroratest.User{Name: "nobody", Password: "secret2"}),
		auroratest.WithEndpoints(len(p.servers)), auroratest.WithAdvertisedAddrs(p.servers...),
		auroratest.WithPlacement(r.placement()), auroratest.WithCoordinatorClient(&http.Client{Transport: coordinator}))
	time.Sleep(time.Duration(seed*379%1000) * time.Millisecond) // to vary the phase of the scheduler's own polls
	last := r.steps[0].AtMs
	for i, s := range r.steps {
		if s.Poll && !s.Settled {
			continue
		}
		gap := time.Duration(s.AtMs-last) * time.Millisecond
		wait := gap
		if s.Settled {
			wait = time.Duration(float64(gap) * pace(seed, chance))
		}
		if err := p.play(s, wait, time.Now().Add(gap+5*time.Second)); err != nil {
			return errors.Join(fmt.Errorf("step %d, %q: %w", i+1, s.Step, err), coordinator.mismatch())
		}
		last = s.AtMs
	}
	return errors.Join(coordinator.mismatch(), coordinator.missed())
}

// play waits, sends a step and compares the reply. It repeats a settled read until the deadline.
func (p *player) play(s step, wait time.Duration, deadline time.Time) error {
	if s.Server != "" {
		p.arrangeLeader(s)
	}
	want := s.describe()
	time.Sleep(wait)
	for {
		synctest.Wait()
		got := p.send(s)
		if p.match(want, got) {
			return nil
		}
		if !s.Settled || time.Now().After(deadline) {
			return lazyDiff{generated.ReplaceAllStringFunc(want, p.translate), got}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// A lazyDiff puts off the cost of a diff, since most are never shown.
type lazyDiff struct{ want, got string }

func (d lazyDiff) Error() string {
	return "(-recorded +fake)\n" + gocmp.Diff(strings.Split(d.want, "\n"), strings.Split(d.got, "\n"))
}

func (p *player) translate(id string) string { return cmp.Or(p.ids[id], id) }

// match compares two descriptions. Their ids must pair off, and in the same way as before.
func (p *player) match(want, got string) bool {
	if masked(want) != masked(got) {
		return false
	}
	ids, ours := maps.Clone(p.ids), generated.FindAllString(got, -1)
	for i, theirs := range generated.FindAllString(want, -1) {
		if ids[theirs] == "" && !slices.Contains(slices.Collect(maps.Values(ids)), ours[i]) {
			ids[theirs] = ours[i]
		}
		if ids[theirs] != ours[i] {
			return false
		}
	}
	p.ids = ids
	return true
}

func (p *player) send(s step) string {
	body := generated.ReplaceAllStringFunc(string(s.Request), p.translate)
	address := "http://" + cmp.Or(s.Server, p.servers[0]) + cmp.Or(s.Path, "/api")
	req := rig.Must(http.NewRequest(cmp.Or(s.HTTPMethod, http.MethodPost), address, strings.NewReader(body)))
	for name, value := range s.RequestHeaders {
		req.Header.Set(name, value)
	}
	resp, err := p.srv.Client().Transport.RoundTrip(req)
	if err != nil {
		return step{}.describe()
	}
	defer resp.Body.Close()
	content := resp.Body
	if resp.Header.Get("Content-Encoding") == "gzip" {
		content = rig.Must(gzip.NewReader(resp.Body))
	}
	s.Status, s.Response, s.ResponseHeaders = resp.StatusCode, rig.Must(io.ReadAll(content)), map[string]string{}
	for name := range resp.Header {
		s.ResponseHeaders[name] = resp.Header.Get(name)
	}
	return s.describe()
}

// taskQuery returns the query of a request that reads tasks, or else an empty one.
func (s step) taskQuery() *aurora.TaskQuery {
	contentType := "application/vnd.apache.thrift.json"
	if s.RequestHeaders["Content-Type"] == binaryType {
		contentType = binaryType
	}
	in := thriftReader(http.StatusOK, contentType, s.Request)
	var args aurora.ReadOnlySchedulerGetTasksStatusArgs
	method, _, _, _ := in.ReadMessageBegin(ctx)
	if !strings.HasPrefix(method, "getTasks") && method != "getPendingReason" || args.Read(ctx, in) != nil {
		return &aurora.TaskQuery{}
	}
	return cmp.Or(args.Query, &aurora.TaskQuery{})
}

// servers returns the addresses of the schedulers that took part.
func (r recording) servers() []string {
	var servers []string
	for _, s := range r.steps {
		for _, addr := range []string{s.Server, s.redirectTarget()} {
			if addr != "" && !slices.Contains(servers, addr) {
				servers = append(servers, addr)
			}
		}
	}
	if servers == nil {
		return []string{"scheduler.test:8081"}
	}
	return servers
}

func (s step) redirectTarget() string {
	if target, err := url.Parse(s.ResponseHeaders["Location"]); err == nil && s.Status == http.StatusTemporaryRedirect {
		return target.Host
	}
	return ""
}

// arrangeLeader stands in for the person who started and killed schedulers during a recording. What
// they did shows only in the status of the replies.
func (p *player) arrangeLeader(s step) {
	asked, leader := slices.Index(p.servers, s.Server), p.srv.Leader()
	_, bypass := s.RequestHeaders[aurora.BYPASS_LEADER_REDIRECT_HEADER_NAME]
	health := s.Path == "/leaderhealth"
	switch {
	case s.Status == 0:
		p.srv.Stop(asked)
		return
	case s.Status == http.StatusTemporaryRedirect:
		leader = slices.Index(p.servers, s.redirectTarget())
	case s.Status == http.StatusBadGateway, s.Status == http.StatusServiceUnavailable && !health:
		leader = auroratest.NoLeader
	case s.Status == http.StatusOK && (health || !bypass && s.Path != "/health"):
		leader = asked
	}
	check(p.srv.Restart(asked))
	if leader == auroratest.NoLeader {
		p.srv.StepDown()
	} else if leader != p.srv.Leader() {
		check(errors.Join(p.srv.Restart(leader), p.srv.Elect(leader)))
	}
}

// placement prefers, for each task, the host that its counterpart had, since later requests name it.
// A task that was never listed keeps off the hosts that requests name.
func (r recording) placement() func(auroratest.Task) string {
	listed, hosts := map[string]*aurora.ScheduledTask{}, auroratest.Hosts(12)
	for _, s := range r.steps {
		if resp, _ := s.decode(); resp != nil && resp.Result_ != nil && resp.Result_.ScheduleStatusResult_ != nil {
			for _, task := range resp.Result_.ScheduleStatusResult_.Tasks {
				listed[task.AssignedTask.TaskId] = task
			}
		}
		hosts = slices.DeleteFunc(hosts, func(h auroratest.Host) bool { return bytes.Contains(s.Request, []byte(h.Name)) })
	}
	unclaimed := slices.SortedFunc(maps.Values(listed), func(a, b *aurora.ScheduledTask) int {
		return cmp.Compare(a.TaskEvents[0].Timestamp, b.TaskEvents[0].Timestamp)
	})
	chosen := map[string]string{}
	return func(task auroratest.Task) string {
		if _, asked := chosen[task.ID]; asked {
			return chosen[task.ID]
		}
		i := slices.IndexFunc(unclaimed, func(other *aurora.ScheduledTask) bool { return counterparts(task, other) })
		if i >= 0 {
			chosen[task.ID] = unclaimed[i].AssignedTask.SlaveHost
			unclaimed = slices.Delete(unclaimed, i, i+1)
		} else if len(hosts) > 0 {
			chosen[task.ID] = hosts[len(chosen)%len(hosts)].Name
		}
		return chosen[task.ID]
	}
}

func counterparts(task auroratest.Task, recorded *aurora.ScheduledTask) bool {
	a := recorded.AssignedTask
	executor := a.Task.ExecutorConfig
	return *a.Task.Job == task.Job && a.InstanceId == task.Instance && (recorded.AncestorId == "") == (task.AncestorID == "") &&
		(executor == nil || executor.Data == "" || executor.Equals(task.Config.ExecutorConfig))
}

// A coordinator gives the recorded answers, and checks that it is asked the recorded questions.
type coordinator struct {
	mu      sync.Mutex
	unasked []callback
	err     error
}

func (c *coordinator) RoundTrip(r *http.Request) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer r.Body.Close()
	i := slices.IndexFunc(c.unasked, func(cb callback) bool { return cb.Target == r.URL.RequestURI() })
	if i < 0 || r.Method != http.MethodPost || r.Header.Get("Content-Type") != "" {
		c.err = cmp.Or(c.err, fmt.Errorf("the coordinator did not expect %s %s", r.Method, r.URL))
		return nil, c.err
	}
	cb := c.unasked[i]
	c.unasked = slices.Delete(c.unasked, i, i+1)
	want, got := masked(render(canonicalJSON(cb.Body))), masked(render(canonicalJSON(rig.Must(io.ReadAll(r.Body)))))
	if want != got && c.err == nil {
		c.err = fmt.Errorf("question to the coordinator: %w", lazyDiff{want, got})
	}
	return &http.Response{StatusCode: cb.Status, Body: io.NopCloser(strings.NewReader(cb.Response))}, nil
}

func (c *coordinator) mismatch() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *coordinator) missed() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cb := range c.unasked {
		// A plain drain asks only if it reaches the task within the millisecond of the request.
		if !bytes.Contains(cb.Body, []byte(`"forceMaintenanceCountdownMs":"0"`)) {
			return fmt.Errorf("the coordinator was not asked %s", cb.Target)
		}
	}
	return nil
}
