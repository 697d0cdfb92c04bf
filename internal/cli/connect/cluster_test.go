package connect

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// settingsOf returns the settings for flags, parsed as a command does, and for only the given variables.
func settingsOf(t *testing.T, flags, env string) *Settings {
	s := NewSettings()
	s.Flags.VisitAll(func(f *pflag.Flag) { t.Setenv(variableOf(f), "") })
	for variable := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("AURORA_"+name, value)
	}
	file := filepath.Join(t.TempDir(), "clusters.json")
	t.Setenv("AURORA_CLUSTERS_FILE", file)
	clusters := `[{"name": "west", "zk": "a,b/root", "zk_port": 2182, "scheduler_zk_path": "/west"},
		{"name": "east", "scheduler_uri": "http://east", "auth_mechanism": "KERBEROS"}]`
	if err := os.WriteFile(file, []byte(clusters), 0o600); err != nil {
		t.Fatal(err)
	}
	command := pflag.NewFlagSet("command", pflag.ContinueOnError)
	command.AddFlagSet(s.Flags)
	if err := command.Parse(strings.Fields(flags)); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestForCluster(t *testing.T) {
	for _, test := range []struct{ flags, env, name, want string }{
		{"--url a --url b", "", "", "AURORA_URL=a,b AURORA_ZK= AURORA_CLUSTER="},
		{"--ca-cert c", "USER=u", "west", "AURORA_URL= AURORA_ZK= AURORA_CLUSTER=west AURORA_CA_CERT=c"},
		{"--url a", "", "west", "AURORA_URL=a AURORA_ZK= AURORA_CLUSTER="},
		{"--cluster east", "", "west", "AURORA_URL= AURORA_ZK= AURORA_CLUSTER=east"},
		{"", "URL=a USER=u", "west", ""},
		{"", "CLUSTER=east USER=u", "west", ""},
	} {
		s := settingsOf(t, test.flags, test.env)
		before := fmt.Sprint(s.Environ())
		c, err := s.ForCluster(test.name)
		got := fmt.Sprint(err)
		if err == nil {
			got = strings.Join(c.Environ(), " ")
		}
		if got != test.want || fmt.Sprint(s.Environ()) != before {
			t.Errorf("%+v gives %q, and leaves the original as %q", test, got, s.Environ())
		}
	}
}

func TestIsAt(t *testing.T) {
	for _, test := range []struct{ flags, env, name, want string }{
		{"--url http://east", "", "east", "true <nil>"},
		{"--url x --url EAST/api/", "", "west", `is that of "east"`},
		{"", "URL=http://east/", "unlisted", `is that of "east"`},
		{"--url east:8082", "", "west", "false <nil>"},
		{"--url x", "URL=east", "west", "false <nil>"},
		{"--zk a,b/root", "ZK_PATH=/west", "east", `is that of "west"`},
		{"--zk a,b/root", "", "east", "false <nil>"}, // one ensemble can serve several clusters
		{"--cluster west", "URL=east", "west", "true <nil>"},
	} {
		if got := fmt.Sprint(settingsOf(t, test.flags, test.env).IsAt(test.name)); !strings.Contains(got, test.want) {
			t.Errorf("%+v gives %s", test, got)
		}
	}
}

func TestChosenClusterAndZooKeeper(t *testing.T) {
	for _, test := range []struct{ flags, env, want string }{
		{"--url a", "CLUSTER=west", `"" [] 0 /aurora/scheduler`},
		{"--zk z/root --zk-path /p", "", `"" [z/root] 0 /p`},
		{"", "ZK=z", `"" [z] 0 /aurora/scheduler`},
		{"", "CLUSTER=west", `"west" [a,b/root] 2182 /west`},
		{"--cluster east", "ZK=z", `"east" [] 0 /aurora/scheduler`},
	} {
		s := settingsOf(t, test.flags, test.env)
		name, _ := s.Chosen()
		servers, port, path, err := s.ZooKeeper()
		if got := fmt.Sprintf("%q %v %d %s", name, servers, port, path); got != test.want || err != nil {
			t.Errorf("%+v gives %s and the error %v", test, got, err)
		}
	}
}
