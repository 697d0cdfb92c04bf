package canary_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/history"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var schedules = flag.Int("schedules", 0, "how many seeds each property test tries")

func seeds() uint64 { return uint64(cmp.Or(*schedules, rig.Seeds(60))) }

// TestKillsAndLostReplies deploys a version that may be bad on one instance. Runs are killed before or after any request,
// replies are lost, and each run is followed by another until one gives a verdict.
func TestKillsAndLostReplies(t *testing.T) {
	seen := map[string]int{}
	for seed := range seeds() {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := &schedule{rand: rand.New(rand.NewPCG(seed, 0)), seen: seen}
			s.bad, s.crashes = int32(s.rand.IntN(6)), s.rand.IntN(2) == 0
			onRig(t, s.run, auroratest.WithSeed(seed), auroratest.WithOutcomes(s.outcome), auroratest.WithTaskHook(s.noteTask))
		})
	}
	t.Log(seen)
	for _, what := range []string{"passed", "rolled back", "reverted", "failed unchanged", "killed", "killed in a revert"} {
		if seen[what] == 0 && seeds() >= 60 {
			t.Errorf("no schedule has %s", what)
		}
	}
}

const shortBake = 8 * time.Second

type schedule struct {
	*cluster
	rand    *rand.Rand
	seen    map[string]int
	bad     int32 // the instance on which v2 is bad, if the job has it
	crashes bool  // rather than failing its check

	mu      sync.Mutex
	baked   []string // the patterns of instances that one run has asked about for a whole bake
	skipped []string
}

func (s *schedule) outcome(task auroratest.Task) auroratest.Outcome {
	if s.crashes && task.Instance == s.bad && rig.Version(task.Config) == "v2" && task.AncestorID == "" {
		return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, After: shortBake} // once, and after the update's watch
	}
	return auroratest.Outcome{}
}

// noteTask checks, as each task of v2 is made, that the batches before it have been baked, and were good.
func (s *schedule) noteTask(change auroratest.TaskChange) {
	if change.From != aurora.ScheduleStatus_INIT || rig.Version(change.Config) != "v2" || change.Instance == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before := min(change.Instance, 2)
	if pattern := []string{1: "(0)", 2: "(0|1)"}[before]; !slices.Contains(s.baked, pattern) || s.bad < before {
		s.skipped = append(s.skipped, fmt.Sprintf("instance %d began though %s had not passed", change.Instance, pattern))
	}
}

func (s *schedule) run(r *cluster) {
	s.cluster = r
	r.opts.Bake, r.opts.Rollback = shortBake, true
	var (
		result canary.Result
		err    error
	)
	for kills := s.rand.IntN(8); ; kills-- {
		result, err = s.attempt(kills > 0, s.deployV2)
		if !errors.Is(err, context.Canceled) && !errors.Is(err, kiruna.ErrOutcomeUnknown) {
			break
		}
		if s.seen["killed"]++; result.Revert.Key.ID != "" {
			s.seen["killed in a revert"]++
		}
		time.Sleep(time.Duration(s.rand.IntN(3)*s.rand.IntN(10)) * time.Second)
	}
	s.checkOutcome(result, err)
	s.checkUpdates()
	r.Equal("skipped canaries", s.skipped, []string{})
}

// attempt is one process. A mortal one loses replies too.
func (s *schedule) attempt(mortal bool, work func(context.Context, *kiruna.Client) (canary.Result, error)) (canary.Result, error) {
	ctx, kill := context.WithCancel(s.Ctx)
	defer kill()
	var left atomic.Int64 // halves of requests until the kill
	if mortal {
		left.Store(1 + s.rand.Int64N(160))
		kinds := []auroratest.FaultKind{auroratest.DropBefore, auroratest.DropAfter, auroratest.CutReply, auroratest.StatusAfter, auroratest.PersistAfter}
		for _, method := range []string{"startJobUpdate", "resumeJobUpdate", "rollbackJobUpdate", ""} {
			if s.rand.IntN(2) == 0 {
				fault := auroratest.Fault{Method: method, Kind: kinds[s.rand.IntN(len(kinds))], Skip: s.rand.IntN(2), Times: 1}
				if method == "" {
					fault.Kind, fault.Skip = auroratest.DropAfter, s.rand.IntN(60)
				}
				defer s.Server.Inject(fault)()
			}
		}
	}
	step := func() {
		if left.Add(-1) == 0 {
			kill()
		}
	}
	transport := s.Server.Client().Transport
	c := s.NewClient(kiruna.WithHTTPClient(&http.Client{Transport: rig.RoundTripper(func(req *http.Request) (*http.Response, error) {
		if step(); ctx.Err() != nil {
			return nil, ctx.Err()
		}
		defer step()
		return transport.RoundTrip(req)
	})}), kiruna.WithPollInterval(time.Second))
	defer c.Close()
	return work(ctx, c)
}

func (s *schedule) deployV2(ctx context.Context, c *kiruna.Client) (canary.Result, error) {
	first := map[string]time.Time{}
	s.check(func(instances string) string {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.crashes && strings.Contains(instances, fmt.Sprint(s.bad)) {
			return vector("0")
		}
		if first[instances].IsZero() {
			first[instances] = time.Now()
		} else if time.Since(first[instances]) >= shortBake {
			s.baked = append(s.baked, instances)
		}
		return vector("1")
	})
	return canary.Deploy(ctx, c, till("v2"), s.opts)
}

func (s *schedule) checkOutcome(result canary.Result, err error) {
	version := "v1"
	switch {
	case s.bad > 3:
		s.OK(err)
		s.Equal("whether the last batch was baked", slices.Contains(s.baked, "(0|1|2|3)"), true)
		s.seen["passed"]++
		version = "v2"
	case result.Progress.Status == aurora.JobUpdateStatus_ROLLED_BACK:
		s.Fails(err, nil)
		s.seen["rolled back"]++
	case result.Progress.Ended() && result.Progress.Key.ID == "":
		s.failed(err, false)
		s.seen["failed unchanged"]++
		version = "v2"
	default:
		s.failed(err, false, "is reverted")
		s.seen["reverted"]++
	}
	for instance := range int32(4) {
		s.Equal(fmt.Sprint("the version of instance ", instance), rig.Version(s.Task(rig.TillKey, instance).Config), version)
	}
}

// checkUpdates allows a second deploy only once the first has been undone: nothing tells a run that comes then from a
// new try.
func (s *schedule) checkUpdates() {
	entries, standing := s.history(), false
	for _, e := range slices.Backward(entries[:len(entries)-1]) {
		if (e.Kind == history.KindRevert) != standing || e.Ended.IsZero() {
			s.Fatalf("%s %s was started twice, or has not ended: %+v", e.Kind, e.Key.ID, entries)
		}
		standing = e.Kind == history.KindDeploy && e.Status == aurora.JobUpdateStatus_ROLLED_FORWARD
	}
}
