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
		{"--ca-cert c", "URL=a", "west", "AURORA_URL= AURORA_ZK= AURORA_CLUSTER=west AURORA_CA_CERT=c"},
		{"--url a", "", "west", `the job names cluster "west", which --url`},
		{"--cluster east", "", "west", `but --cluster names "east"`},
		{"", "URL=a USER=u", "west", "may be for the scheduler in AURORA_URL"},
		{"", "CLUSTER=east USER=u", "west", "may be for the scheduler in AURORA_CLUSTER"},
		{"", "USER=u", "west", "AURORA_CLUSTER=west"},
		{"", "CLUSTER=west USER=u", "west", "AURORA_CLUSTER=west"},
		{"", "URL=a USER=u", "east", "AURORA_CLUSTER=east"}, // Kerberos
		{"--cluster west", "URL=a USER=u", "west", "AURORA_CLUSTER=west"},
		{"--user u", "URL=a USER=u", "west", "AURORA_CLUSTER=west"},
		{"--kerberos", "URL=a USER=u", "west", "AURORA_CLUSTER=west"},
	} {
		s := settingsOf(t, test.flags, test.env)
		before := fmt.Sprint(s.Environ())
		c, err := s.ForCluster(test.name)
		got := fmt.Sprint(err)
		if err == nil {
			got = strings.Join(c.Environ(), " ")
		}
		if !strings.Contains(got, test.want) || fmt.Sprint(s.Environ()) != before {
			t.Errorf("%+v gives %q, and leaves the original as %q", test, got, s.Environ())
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
