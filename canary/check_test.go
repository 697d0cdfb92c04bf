package canary_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func TestDoubtHoldsAndNeverGoesBack(t *testing.T) {
	result := func(kind, value string) string {
		return fmt.Sprintf(`{"status":"success","data":{"resultType":%q,"result":%s}}`, kind, value)
	}
	partial := func(value string) string { return `{"warnings":["store down"],` + vector(value)[1:] }
	for _, tt := range []struct{ reply, why string }{
		{vector(), "no data"},
		{vector("1", "NaN"), `{n="1"} is NaN`},
		{vector("0.003"), "is 0.003, not 1 or 0"},
		{vector("+Inf"), "is +Inf"},
		{result("scalar", `[1,"2"]`), "is 2"},
		{result("matrix", `[{"metric":{},"values":[[1,"0"]]}]`), "not an instant vector"},
		{result("vector", `[{"metric":{},"histogram":[1,{"count":"1","sum":"1"}]}]`), "is a histogram"},
		{partial("1"), "partial: store down"},
		{partial("0"), "partial: store down"},
		{`{"status":"error","errorType":"timeout","error":"too slow"}`, "too slow"},
		{"<html>Log in</html>", "no answer from Prometheus"},
	} {
		for _, instance := range []string{"0", "3"} {
			t.Run(tt.why+"/"+instance, func(t *testing.T) {
				onRig(t, func(r *cluster) {
					r.opts.Bake, r.opts.Rollback = shortBake, true
					r.check(func(instances string) string {
						if strings.Contains(instances, instance) {
							return tt.reply
						}
						return vector("1")
					})
					_, err := r.deploy(till("v2"))
					if r.undecided(err, tt.why); instance == "0" {
						r.want("v2 v1 v1 v1", paused)
					} else {
						r.want("v2 v2 v2 v2", deployed)
					}
				})
			})
		}
	}
}

func TestZeroComesBeforeDoubt(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.check(func(query string) string {
			return map[string]string{"none": vector(), "mixed": vector("NaN", "0")}[query]
		})
		r.opts.Checks = []string{"none", "mixed"}
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "check `mixed`")
	})
}

func TestGapInTheDataStartsTheBakeAgain(t *testing.T) {
	onRig(t, func(r *cluster) {
		var asked int
		var gap time.Time
		r.check(func(string) string {
			if asked++; asked == 1 || asked == 5 {
				gap = time.Now()
				return vector()
			}
			return vector("1")
		})
		r.opts.Checks = []string{"up"}
		r.on["1 passed"] = func() { r.Equal("whether a whole bake followed", time.Since(gap) > bake, true) }
		_, err := r.deploy(till("v2"))
		r.OK(err)
		r.Equal("events", r.events[:5], []string{"1 waiting", "1 baking", "1 waiting", "1 baking", "1 passed"})
	})
}

func TestPrometheusThatHangs(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.check(nil)
		r.opts.Prometheus = "http://secret-user:secret@prometheus.test/?token=secret"
		r.opts.HTTPClient.Transport = rig.RoundTripper(func(req *http.Request) (*http.Response, error) {
			user, password, _ := req.BasicAuth()
			r.Equal("login", user+" "+password, "secret-user secret")
			<-req.Context().Done()
			return nil, req.Context().Err()
		})
		_, err := r.deploy(till("v2"))
		r.undecided(err, "no answer from Prometheus")
		if strings.Contains(err.Error(), "secret") || errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("the error has a secret, or passes for the caller's timeout: %v", err)
		}
	})
}

func TestBadOptionsSendNothing(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.Server.ResetCalls()
		const url = "http://prometheus.test"
		for _, tt := range []struct{ check, url, why string }{
			{"up{a='{{instance}}'}", url, "{{instance}}: unknown"},
			{"up{a='{{addresses.admin}}'}", url, "no such port"},
			{"up", "", "the URL of Prometheus"},
			{"up", "me:secret@prometheus.test", "the URL of Prometheus"},
			{"up", "http://me:secret%@prometheus.test", "percent-encoded"},
			{"up", "http://secret:12/34@prometheus.test", "percent-encoded"},
		} {
			r.opts.Checks, r.opts.Prometheus = []string{tt.check}, tt.url
			_, err := r.deploy(till("v2"))
			r.Fails(err, nil, tt.why)
			r.Equal("whether the error has a secret", strings.Contains(err.Error(), "secret"), false)
		}
		detached := canary.Options{Bake: bake}
		detached.Detach = true
		r.Fails(detached.Validate(), nil, "detached")
		r.Fails(canary.Options{Bake: -bake}.Validate(), nil, "negative")
		r.Fails(canary.Options{WarmUp: -bake}.Validate(), nil, "negative")
		r.Equal("calls", r.Server.Count(), 0)
	})
}

func TestPlanTriesTheChecks(t *testing.T) {
	onRig(t, func(r *cluster) {
		plan := func(version, reply string) (string, error) {
			r.check(func(string) string { return reply })
			p, err := canary.Plan(r.Ctx, r.Client, till(version), r.opts)
			if err != nil {
				return "", err
			}
			return strings.Join(p.Warnings, "\n"), nil
		}
		_, err := plan("v2", `{"status":"error","errorType":"bad_data","error":"parse error"}`)
		r.Fails(err, nil, "check `{{instances}}`", "parse error")

		for _, tt := range []struct {
			version, reply string
			warns          bool
		}{{"v2", vector(), false}, {"v2", vector("0"), false}, {"v2", "<html>", true}, {"v1", "<html>", false}} {
			warnings, err := plan(tt.version, tt.reply)
			r.OK(err)
			r.Equal(fmt.Sprintf("whether %v warns", tt), warnings != "", tt.warns)
		}
	})
}

func TestSlowPrometheusIsReported(t *testing.T) {
	onRig(t, func(r *cluster) {
		var asked time.Time
		r.check(func(string) string {
			if asked.IsZero() {
				asked = time.Now()
				time.Sleep(20 * time.Second)
			}
			return vector("1")
		})
		r.opts.Checks = []string{"up"}
		began := time.Now() // the first batch takes 5 s
		r.on["1 waiting"] = func() { r.Equal("whether it was said soon", time.Since(began) < 12*time.Second, true) }
		_, err := r.deploy(till("v2"))
		r.OK(err)
		r.Equal("events", r.events[:3], []string{"1 waiting", "1 baking", "1 passed"})
	})
}

func TestWarmUp(t *testing.T) {
	for name, tt := range map[string]struct {
		check       string
		given, want time.Duration
	}{
		"a minute":              {"up", 0, time.Minute},
		"and the longest range": {"rate(a[30s]) / rate(b[2m])", 0, 3 * time.Minute},
		"up to ten minutes":     {"rate(a[1h])", 0, 11 * time.Minute},
		"as given":              {"rate(a[1h])", 20 * time.Second, 20 * time.Second},
		"none":                  {"rate(a[1h])", time.Nanosecond, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				var paused, asked time.Time
				r.check(func(string) string {
					asked = cmp.Or(asked, time.Now())
					return vector("1")
				})
				r.opts.Checks, r.opts.WarmUp = []string{tt.check}, tt.given
				r.opts.OnProgress = func(p kiruna.Progress) {
					if p.AutoPaused {
						paused = cmp.Or(paused, time.Now())
					}
				}
				r.killAt("1 passed", till("v2"))
				r.Equal("whether a whole bake followed", time.Since(asked) >= bake, true)
				if took := asked.Sub(paused); (took - tt.want).Abs() > 6*time.Second {
					r.Errorf("the check was first asked after %v, want %v", took, tt.want)
				}
			})
		})
	}
}

func TestCrashInTheWarmUp(t *testing.T) {
	onRig(t, func(r *cluster) {
		r.check(func(string) string { return vector("1") })
		r.opts.WarmUp = 0
		r.on["1 waiting"] = func() { r.crash(0) }
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "out of memory")
	})
}

func TestNoTrafficIsNoVerdict(t *testing.T) {
	for name, tt := range map[string]struct {
		ratio string
		fails bool
	}{
		"no instance has traffic":  {vector("NaN", "NaN"), false},
		"one has, and it is bad":   {vector("NaN", "0.5"), true},
		"the ratio cannot be read": {"<html>", false},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				r.check(func(query string) string {
					return map[string]string{"a / b < bool 0.01": vector("0", "0"), "a / b": tt.ratio}[query]
				})
				r.opts.Checks, r.opts.Rollback = []string{"a / b < bool 0.01"}, true
				_, err := r.deploy(till("v2"))
				if tt.fails {
					r.failed(err, false, `{n="1"} is 0`)
					return
				}
				r.undecided(err)
				r.want("v2 v1 v1 v1", paused)
			})
		})
	}
}

func TestEachInstanceNeedsSamples(t *testing.T) {
	for name, lost := range map[string]time.Duration{"from the start": 0, "in the middle of the bake": bake / 2} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				job, began := till("v2"), time.Now()
				job.Update.Batches = []int{3}
				r.check(func(instances string) string {
					if strings.Contains(instances, "0") || time.Since(began) < lost {
						return vector("1")
					}
					return vector()
				})
				_, err := r.deploy(job)
				r.undecided(err, "no data for instances 1-2")
				r.want("v2 v2 v2 v1", paused)
			})
		})
	}
}

func TestNoteFromPrometheusIsNoBreak(t *testing.T) {
	onRig(t, func(r *cluster) {
		value := "1"
		r.check(func(string) string {
			return `{"warnings":["PromQL info: metric might not be a counter"],` + vector(value)[1:]
		})
		_, err := r.deploy(till("v2"))
		r.OK(err)
		value = "0"
		_, err = r.deploy(till("v3"))
		r.failed(err, true, "is 0")
	})
}

func TestJobsOwnPolicy(t *testing.T) {
	onRig(t, func(r *cluster) {
		job := till("v2")
		job.Release = kiruna.Release{KeepCount: true, Bake: time.Hour, Checks: []string{"own"}, OnFailure: "rollback"}
		_, err := r.deploy(job)
		r.Fails(err, nil, "the URL of Prometheus")

		r.check(func(query string) string { return map[string]string{"own": vector("0")}[query] })
		merged := r.opts.For(job).For(job)
		r.Equal("merged", []any{merged.Bake, merged.Checks, merged.KeepCount}, []any{bake, []string{"own", "{{instances}}"}, true})
		_, err = r.deploy(job)
		r.failed(err, false, "check `own`")
		r.want("v1 v1 v1 v1", rolledBack)
	})
}

func TestAnInvertedComparisonWithNaNIsNoPass(t *testing.T) {
	for _, check := range []string{"a / b != bool 1", "(a / b > bool 1) == bool 0", "1 - (a / b > bool 1)"} {
		onRig(t, func(r *cluster) {
			ratio := vector("0.5", "NaN")
			r.check(func(query string) string {
				return cmp.Or(map[string]string{check: vector("1", "1"), "a / b": ratio}[query], vector("0", "0"))
			})
			r.opts.Checks = []string{check}
			_, err := r.deploy(till("v2"))
			r.undecided(err, `{n="1"} comes from NaN`)

			ratio = vector("0.5", "0.5")
			_, err = r.deploy(till("v2"))
			r.OK(err)
		})
	}
}
