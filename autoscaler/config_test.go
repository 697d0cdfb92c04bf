package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/autoscaler/internal/pluginpb"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
)

func (f fake) write(path, content string) string {
	f.OK(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestEveryConnectionFlagIsAKey(t *testing.T) {
	values := map[string]string{"string": "x", "stringArray": "x", "bool": "true", "duration": "3s"}
	connect.NewSettings().Flags.VisitAll(func(flag *pflag.Flag) {
		for _, key := range []string{flag.Name, strings.ReplaceAll(flag.Name, "-", "_")} {
			c, err := parseConfig(block{key: values[flag.Value.Type()]})
			if err != nil || !c.settings.Flags.Changed(flag.Name) {
				t.Errorf("the key %q did not set its flag: %v", key, err)
			}
		}
	})
}

func TestBadConfigIsRefusedAndTheLastStays(t *testing.T) {
	const secret = "hunter2"
	onRig(t, func(r *served) {
		for want, keys := range map[string]block{
			`unknown key "uri": the keys are`:            {"uri": secret},
			`unknown key "job"`:                          {"job": "shop/prod/till"},
			`no key takes a password`:                    {"user": "u", "password": secret},
			`the key "kerberos" is not a valid bool`:     {"kerberos": secret},
			`the key "timeout" is not a valid duration`:  {"timeout": "60"},
			`the key "timeout" must be above zero`:       {"timeout": "0s"},
			`the key "url" is empty`:                     {"url": ""},
			`the key "zk-path" is given twice`:           {"zk-path": "/a", "zk_path": "/b"},
			`"zk-path" needs "zk"`:                       {"zk-path": "/a"},
			`set AURORA_PASSWORD or use "password-file"`: {"user": "u"},
			`standard input is the agent's`:              {"user": "u", "password-file": "-"},
			`password file: no such file`:                {"user": "u", "password-file": secret},
			`may not hold credentials`:                   {"url": strings.Replace(r.srv.URL, "//", "//u:"+secret+"@", 1)},
			`may not contain a colon`:                    {"user": "u:" + secret},
			`poll interval`:                              {"poll-interval": "-1s"},
		} {
			err := r.configure(keys)
			r.fails(err, codes.InvalidArgument, want)
			r.Equal(fmt.Sprintf("secret in %q", err), strings.Contains(err.Error(), secret), false)
		}
		r.fails(r.setConfig(nil), codes.InvalidArgument, `no scheduler given: use "url", "zk" or "cluster"`)
		r.wantStatus(true, 2)
	})
}

func TestCallsNeedAConfiguration(t *testing.T) {
	onRig(t, func(r *served) {
		r.server = &server{log: r.server.log}
		r.fails(r.scale(3), codes.FailedPrecondition, "has not been configured")
	})
}

func TestBadPoliciesAreRefused(t *testing.T) {
	onRig(t, func(r *served) {
		for want, policy := range map[string]block{
			`the key "job" is missing`: nil,
			`job key "shop/till"`:      {"job": "shop/till"},
			`unknown key "Job": the keys are dry-run, job, unhealthy-first`: {"Job": "shop/prod/till"},
			`the key "dry-run" is not a valid bool`:                         {"job": "shop/prod/till", "dry-run": "yes"},
		} {
			_, err := r.statusOf(policy)
			r.fails(err, codes.InvalidArgument, want)
			_, err = r.server.Scale(r.Context(), &pluginpb.ScaleRequest{Action: &pluginpb.Action{Count: 3}, Config: policy})
			r.fails(err, codes.InvalidArgument, want)
		}
		r.Equal("requests", r.srv.Count(), 0)
	})
}

func TestKeysOverrideTheAgentsEnvironment(t *testing.T) {
	clusters := filepath.Join(t.TempDir(), "clusters.json")
	t.Setenv("AURORA_CLUSTER", "north")
	t.Setenv("AURORA_CLUSTERS_FILE", clusters)
	onRig(t, func(r *served) { // its key "url" needs no clusters.json
		r.wantStatus(true, 2)
		r.fails(r.setConfig(nil), codes.InvalidArgument, `cluster "north"`)
		r.write(clusters, fmt.Sprintf(`[{"name": "north", "scheduler_uri": %q}]`, r.srv.URL))
		r.OK(r.setConfig(block{"nomad_namespace": "default", "nomad_skip-verify": ""}))
		r.wantStatus(true, 2)
	})
}

func TestReloadReadsThePasswordAgain(t *testing.T) {
	onRig(t, func(r *served) {
		login := block{"user": "scaler", "password-file": r.write(filepath.Join(r.TempDir(), "password"), "old\n")}
		r.OK(r.configure(login))
		r.fails(r.scale(3), codes.Unauthenticated, "not authenticated")
		r.write(login["password-file"], "\ufeffnew\r\n")
		r.OK(r.configure(login))
		r.OK(r.scale(3))
	}, auroratest.WithLogin("scaler", "new"))
}
