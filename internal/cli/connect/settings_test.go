package connect

import (
	"strings"
	"testing"
)

func TestEnviron(t *testing.T) {
	for flags, want := range map[string]string{
		"":                            "",
		"--cluster west":              "AURORA_URL= AURORA_ZK= AURORA_CLUSTER=west",
		"--url a,b --url c":           "AURORA_URL=a,b,c AURORA_ZK= AURORA_CLUSTER=",
		"--zk z --zk-path /p":         "AURORA_URL= AURORA_ZK=z AURORA_ZK_PATH=/p AURORA_CLUSTER=",
		"--kerberos":                  "AURORA_USER= AURORA_KERBEROS=true AURORA_KEYTAB= AURORA_PRINCIPAL=",
		"--password-file f":           "AURORA_PASSWORD_FILE=f AURORA_KERBEROS= AURORA_KEYTAB= AURORA_PRINCIPAL= AURORA_PASSWORD=",
		"--ca-cert c --client-cert d": "AURORA_CA_CERT=c AURORA_CLIENT_CERT=d",
	} {
		s := NewSettings()
		if err := s.Flags.Parse(strings.Fields(flags)); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(s.Environ(), " "); got != want {
			t.Errorf("%q gives %q, want %q", flags, got, want)
		}
	}
}
