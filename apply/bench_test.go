package apply_test

import (
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/apply"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// latency is added to every call, as a network and a scheduler would.
const latency = 5 * time.Millisecond

// timeApply plans and runs on a new client, as a command does.
func timeApply(tb testing.TB, srv *auroratest.Server, jobs []kiruna.Job, opts apply.Options) (planning, total time.Duration) {
	opts.Connect = func(string) (*kiruna.Client, error) {
		c, err := kiruna.NewClient(kiruna.WithURL(srv.URL), kiruna.WithHTTPClient(srv.Client()))
		tb.Cleanup(func() { c.Close() })
		return c, err
	}
	srv.ResetCalls()
	began := time.Now()
	plan, err := apply.NewPlan(tb.Context(), jobs, opts)
	if planning = time.Since(began); err == nil {
		_, err = plan.Run(tb.Context())
	}
	if err != nil {
		tb.Fatal(err)
	}
	return planning, time.Since(began)
}

// sideBySide updates n jobs of 3 instances, one instance at a time. It returns how long that takes, and the most reads
// in any one round, of a second, after the last update has started.
func sideBySide(tb testing.TB, srv *auroratest.Server, n int, watch func(job int) time.Duration) (took time.Duration, mostReads int) {
	timeApply(tb, srv, quickServices(n), apply.Options{Parallel: n})
	defer srv.Inject(auroratest.Fault{Delay: latency})()
	jobs := services(n, "v2")
	for i := range jobs {
		jobs[i].Update.Watch = watch(i)
	}
	_, took = timeApply(tb, srv, jobs, apply.Options{Parallel: n})

	starts := srv.Calls("startJobUpdate")
	waitBegan := starts[len(starts)-1].Time.Add(time.Second / 2) // between two rounds
	reads := map[time.Duration]int{}
	for _, call := range srv.Calls() {
		if round := call.Time.Sub(waitBegan); round > 0 {
			reads[round/time.Second]++
			mostReads = max(mostReads, reads[round/time.Second])
		}
	}
	return took, mostReads
}

func quickServices(n int) []kiruna.Job {
	jobs := services(n, "v1")
	for i := range jobs {
		jobs[i].Update = kiruna.Update{BatchSize: 3, NoWatch: true}
	}
	return jobs
}

func inStep(int) time.Duration { return 2 * time.Second }

func TestJobsShareTheirReads(t *testing.T) {
	rig.Long(t)
	outOfStep := func(job int) time.Duration { return time.Second + time.Duration(job)*300*time.Millisecond }
	for _, watch := range []func(int) time.Duration{inStep, outOfStep} {
		onRig(t, func(r *scene) {
			if _, reads := sideBySide(r, r.Server, 100, watch); reads == 0 || reads > 5 {
				r.Fatalf("a round had %d reads", reads)
			}
		})
	}
}

// A bake reads for itself only as it begins and ends.
func TestBakesShareTheirReads(t *testing.T) {
	rig.Long(t)
	onRig(t, func(r *scene) {
		const n, bake = 100, 40 * time.Second
		r.given(quickServices(n)...)
		jobs := services(n, "v2")
		for i := range jobs {
			jobs[i].Update = kiruna.Update{Batches: []int{1, 2}, AutoPause: true, Watch: time.Second + time.Duration(i)*30*time.Millisecond}
		}
		began := time.Now()
		timeApply(r, r.Server, jobs, apply.Options{Parallel: n, Deploy: func(apply.Key) canary.Options { return canary.Options{Bake: bake} }})
		for _, from := range []time.Duration{10 * time.Second, bake + 20*time.Second} { // at the pause, and after the end
			const rounds = 20
			reads := 0
			for _, call := range r.Server.Calls() {
				if at := call.Time.Sub(began) - from; at >= 0 && at < rounds*time.Second {
					reads++
				}
			}
			if reads < rounds || reads > 5*rounds {
				r.Errorf("%d rounds from %v had %d reads", rounds, from, reads)
			}
		}
	})
}

func BenchmarkSideBySide(b *testing.B) {
	for b.Loop() {
		one, _ := sideBySide(b, auroratest.Start(b), 1, inStep)
		hundred, reads := sideBySide(b, auroratest.Start(b), 100, inStep)
		b.ReportMetric(one.Seconds(), "s/one")
		b.ReportMetric(hundred.Seconds(), "s/hundred")
		b.ReportMetric(float64(hundred)/float64(one), "hundred/one")
		b.ReportMetric(float64(reads), "reads/round")
	}
}

// BenchmarkNothingToBake applies 30 services that were not deployed lately, without a bake and with one of 5 minutes.
func BenchmarkNothingToBake(b *testing.B) {
	srv, jobs := auroratest.Start(b), quickServices(30)
	for _, job := range jobs {
		rig.Must(srv.Admin().CreateJob(b.Context(), rig.Must(job.Config())))
	}
	timeApply(b, srv, jobs, apply.Options{}) // until they run
	srv.Inject(auroratest.Fault{Delay: latency})
	for b.Loop() {
		_, plain := timeApply(b, srv, jobs, apply.Options{})
		_, baked := timeApply(b, srv, jobs, apply.Options{Deploy: always(canary.Options{Bake: 5 * time.Minute})})
		b.ReportMetric(plain.Seconds(), "s/plain")
		b.ReportMetric(baked.Seconds(), "s/baked")
		b.ReportMetric(float64(srv.Count())/float64(len(jobs)), "reads/job")
	}
}

// BenchmarkNoChange applies 1,000 jobs that are running already. The plan alone is a dry run.
func BenchmarkNoChange(b *testing.B) {
	srv, jobs := auroratest.Start(b, auroratest.WithCallLimit(0), auroratest.WithHosts(auroratest.Hosts(24)...)), quickServices(1000)
	timeApply(b, srv, jobs, apply.Options{Parallel: len(jobs)})
	srv.Inject(auroratest.Fault{Delay: latency})
	for b.Loop() {
		planning, _ := timeApply(b, srv, jobs, apply.Options{})
		b.ReportMetric(planning.Seconds(), "s/plan")
		b.ReportMetric(float64(srv.Count())/float64(len(jobs)), "reads/job")
		if n := srv.Count("startJobUpdate"); n > 0 {
			b.Fatalf("%d updates were asked for", n)
		}
	}
}
