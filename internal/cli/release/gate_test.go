package release

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/canary"
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// gateOptions returns the options that a command line gives a job.
func gateOptions(t rig.T, job kiruna.Job, args ...string) (canary.Options, error) {
	var flags GateFlags
	cmd := &cobra.Command{}
	app.SetRules(cmd, flags.Declare(cmd)...)
	cmd.Flags().Bool("keep-count", false, "")
	cmd.Flags().Bool("detach", false, "")
	t.OK(cmd.ParseFlags(args))
	t.OK(cmd.PreRunE(cmd, nil))
	jobs := []kiruna.Job{job}
	err := flags.Prepare(t.Context(), jobs)
	return GateDecider{Flags: &flags, Job: jobs[0]}.Options(kiruna.DeployOptions{}), err
}

func TestAFlagBeatsItsKey(tb *testing.T) {
	t, job := rig.T{TB: tb}, rig.Till(1, "v1")
	job.Release = kiruna.Release{KeepCount: true, Bake: time.Hour, WarmUp: time.Minute, Checks: []string{"own"}, OnFailure: "rollback"}
	policy := func(args ...string) []any {
		opts, err := gateOptions(t, job, append(args, "--prometheus=http://prometheus.test")...)
		t.OK(err)
		return []any{opts.KeepCount, opts.Bake, opts.WarmUp, opts.Checks, opts.Rollback}
	}
	t.Equal("with no flags", policy(), []any{true, time.Hour, time.Minute, []string{"own"}, true})
	t.Equal("with other values", policy("--bake=1s", "--warm-up=2s", "--check=more"),
		[]any{true, time.Second, 2 * time.Second, []string{"own", "more"}, true})
	t.Equal("with flags that say no", policy("--keep-count=false", "--bake=0s", "--warm-up=0s", "--on-failure=hold"),
		[]any{false, time.Duration(0), time.Nanosecond, []string{"own"}, false})

	_, err := gateOptions(t, job)
	t.Fails(err, nil, "shop/prod/till", "need --prometheus")
	_, err = gateOptions(t, job, "--detach", "--prometheus=http://prometheus.test")
	t.Fails(err, nil, "detached")
}

func configuredClient(t rig.T, dir, settings string) (*http.Client, error) {
	path := filepath.Join(dir, "http.yaml")
	t.OK(os.WriteFile(path, []byte(settings), 0o600))
	opts, err := gateOptions(t, rig.Till(1, "v1"), "--check=up", "--prometheus=https://prometheus.test", "--prometheus-config="+path)
	return opts.HTTPClient, err
}

func TestPrometheusConfig(tb *testing.T) {
	t, dir := rig.T{TB: tb}, tb.TempDir()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Seen", req.Header.Get("Authorization")+" "+req.Header.Get("X-Scope-OrgID"))
	}))
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	t.OK(os.WriteFile(filepath.Join(dir, "ca.pem"), ca, 0o600))
	const settings = `authorization: {credentials: hunter2}
tls_config: {ca_file: ca.pem}
http_headers: {X-Scope-OrgID: {values: [shop]}}
`
	for _, saved := range []string{settings, "\ufeff" + strings.ReplaceAll(settings, "\n", "\r\n\r\n")} {
		client, err := configuredClient(t, dir, saved)
		t.OK(err)
		reply, err := client.Get(server.URL)
		t.OK(err)
		t.OK(reply.Body.Close())
		t.Equal("what the server saw", reply.Header.Get("Seen"), "Bearer hunter2 shop")
	}
}

func TestBadPrometheusConfigShowsNoSecret(tb *testing.T) {
	t := rig.T{TB: tb}
	for settings, why := range map[string]string{
		"hunter2":                "line 1",
		"authorization: hunter2": "line 1",
		"\nauthorisation: {credentials: hunter2}":     "line 2: field authorisation not found",
		"bearer_token: *hunter2":                      "unknown anchor",
		"bearer_token: !!int hunter2":                 "cannot decode",
		"proxy_url: 'http://me:hunter2%@proxy.test'":  "invalid URL",
		"proxy_url: 'http://me:hunter2/x@proxy.test'": "parse",
		"tls_config: {ca_file: none.pem}":             "none.pem",
		"bearer_token: a\nbearer_token_file: b":       "at most one",
		strings.Repeat("#", 2<<20):                    "limit of 1 MiB",
	} {
		_, err := configuredClient(t, tb.TempDir(), settings)
		t.Fails(err, nil, "--prometheus-config", why)
		t.Equal("the kind", app.KindOf(err), kiruna.KindUsage)
		t.Equal("whether "+err.Error()+" shows the secret", strings.Contains(err.Error(), "hunter2"), false)
	}
}
