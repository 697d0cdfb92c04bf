package canary_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/canary"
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
				onRig(t, func(r *rig) {
					r.opts.Rollback = true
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
	onRig(t, func(r *rig) {
		r.check(func(query string) string {
			return map[string]string{"none": vector(), "mixed": vector("NaN", "0")}[query]
		})
		r.opts.Checks = []string{"none", "mixed"}
		_, err := r.deploy(till("v2"))
		r.failed(err, true, "check `mixed`")
	})
}

func TestGapInTheDataStartsTheBakeAgain(t *testing.T) {
	onRig(t, func(r *rig) {
		var asked int
		var gap time.Time
		r.check(func(string) string {
			if asked++; asked == 1 || asked == 5 {
				gap = time.Now()
				return vector()
			}
			return vector("1")
		})
		r.on["1 passed"] = func() { r.equal("whether a whole bake followed", time.Since(gap) > bake, true) }
		_, err := r.deploy(till("v2"))
		r.ok(err)
		r.equal("events", r.events[:5], []string{"1 waiting", "1 baking", "1 waiting", "1 baking", "1 passed"})
	})
}

func TestPrometheusThatHangs(t *testing.T) {
	onRig(t, func(r *rig) {
		r.check(nil)
		r.opts.Prometheus = "http://secret-user:secret@prometheus.test/?token=secret"
		r.opts.HTTPClient.Transport = roundTripper(func(req *http.Request) (*http.Response, error) {
			user, password, _ := req.BasicAuth()
			r.equal("login", user+" "+password, "secret-user secret")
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
	onRig(t, func(r *rig) {
		r.srv.ResetCalls()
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
			r.fails(err, nil, tt.why)
			r.equal("whether the error has a secret", strings.Contains(err.Error(), "secret"), false)
		}
		detached := canary.Options{Bake: bake}
		detached.Detach = true
		r.fails(detached.Validate(), nil, "detached")
		r.fails(canary.Options{Bake: -bake}.Validate(), nil, "negative")
		r.equal("calls", r.srv.Count(), 0)
	})
}

func TestPlanTriesTheChecks(t *testing.T) {
	onRig(t, func(r *rig) {
		plan := func(version, reply string) (string, error) {
			r.check(func(string) string { return reply })
			p, err := canary.Plan(r.ctx, r.c, till(version), r.opts)
			if err != nil {
				return "", err
			}
			return strings.Join(p.Warnings, "\n"), nil
		}
		_, err := plan("v2", `{"status":"error","errorType":"bad_data","error":"parse error"}`)
		r.fails(err, nil, "check `{{instances}}`", "parse error")

		for _, tt := range []struct {
			version, reply string
			warns          bool
		}{{"v2", vector(), false}, {"v2", vector("0"), false}, {"v2", "<html>", true}, {"v1", "<html>", false}} {
			warnings, err := plan(tt.version, tt.reply)
			r.ok(err)
			r.equal(fmt.Sprintf("whether %v warns", tt), warnings != "", tt.warns)
		}
	})
}

func TestSlowPrometheusIsReported(t *testing.T) {
	onRig(t, func(r *rig) {
		var asked time.Time
		r.check(func(string) string {
			if asked.IsZero() {
				asked = time.Now()
				time.Sleep(20 * time.Second)
			}
			return vector("1")
		})
		began := time.Now() // the first batch takes 5 s
		r.on["1 waiting"] = func() { r.equal("whether it was said soon", time.Since(began) < 12*time.Second, true) }
		_, err := r.deploy(till("v2"))
		r.ok(err)
		r.equal("events", r.events[:3], []string{"1 waiting", "1 baking", "1 passed"})
	})
}
