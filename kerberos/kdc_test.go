package kerberos_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/kiruna-sdk/kiruna/internal/test/testenv"
)

const (
	homeRealm = "HOME.TEST"
	awayRealm = "AWAY.TEST"
)

// configFormat serves the KDC and its clients. Its arguments are the KDC's address and directory.
const configFormat = `[libdefaults]
  default_realm = HOME.TEST
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
[kdcdefaults]
  kdc_listen = %[1]s
  kdc_tcp_listen = %[1]s
[realms]
  HOME.TEST = {
    kdc = %[1]s
    database_name = %[2]s/home
    key_stash_file = %[2]s/home.stash
  }
  AWAY.TEST = {
    kdc = %[1]s
    database_name = %[2]s/away
    key_stash_file = %[2]s/away.stash
  }
[domain_realm]
  .away.test = AWAY.TEST
`

// kdc is a real MIT KDC for two realms, one of which trusts the other. The environment points at it.
type kdc struct {
	t    *testing.T
	dir  string
	stop func()

	cache       string // $KRB5CCNAME, which kinit fills
	userKeys    string // the keytab of alice and bob
	serviceKeys string // the keytab of the schedulers
}

func startKDC(t *testing.T) *kdc {
	t.Helper()
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	for program, pkg := range map[string]string{"krb5kdc": "krb5-kdc", "kadmin.local": "krb5-admin-server", "kinit": "krb5-user"} {
		if _, err := exec.LookPath(program); err != nil {
			testenv.Missing(t, pkg)
		}
	}
	dir, addr := t.TempDir(), testenv.FreeAddr(t)
	k := &kdc{t: t, dir: dir, cache: dir + "/cache", userKeys: dir + "/users.keytab", serviceKeys: dir + "/services.keytab"}
	conf := writeFile(t, fmt.Sprintf(configFormat, addr, dir))
	t.Setenv("KRB5_CONFIG", conf)
	t.Setenv("KRB5_KDC_PROFILE", conf)
	t.Setenv("KRB5CCNAME", "FILE:"+k.cache)

	for _, realm := range []string{homeRealm, awayRealm} {
		k.run("", "kdb5_util", "-r", realm, "-P", "master", "create", "-s")
		k.admin(realm, "addprinc -pw trust krbtgt/"+awayRealm+"@"+homeRealm)
	}
	k.add(homeRealm, k.userKeys, "alice", "bob")
	k.add(homeRealm, k.serviceKeys, "HTTP/one.test", "HTTP/two.test", "HTTP/localhost", "HTTP/127.0.0.1")
	k.add(awayRealm, k.serviceKeys, "HTTP/far.away.test")

	k.stop = testenv.Serve(t, exec.Command("krb5kdc", "-n", "-r", homeRealm, "-r", awayRealm), func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return k
}

func (k *kdc) run(input, program string, args ...string) {
	k.t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		k.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

func (k *kdc) admin(realm string, commands ...string) {
	k.t.Helper()
	k.run(strings.Join(commands, "\n"), "kadmin.local", "-r", realm)
}

// add creates principals and writes their keys to a keytab.
func (k *kdc) add(realm, keys string, names ...string) {
	k.t.Helper()
	var commands []string
	for _, name := range names {
		commands = append(commands, "addprinc -randkey +requires_preauth "+name+"@"+realm, "ktadd -k "+keys+" "+name+"@"+realm)
	}
	k.admin(realm, commands...)
}

func (k *kdc) kinit(user string, flags ...string) {
	k.t.Helper()
	k.run("", "kinit", append(flags, "-k", "-t", k.userKeys, user)...)
}

// accept checks a token as a scheduler would.
func (k *kdc) accept(token []byte) (user, service string, err error) {
	var outer spnego.SPNEGOToken
	var inner spnego.KRB5Token
	if err := outer.Unmarshal(token); err != nil {
		return "", "", err
	}
	if err := inner.Unmarshal(outer.NegTokenInit.MechTokenBytes); err != nil {
		return "", "", err
	}
	keys, err := keytab.Load(k.serviceKeys)
	if err != nil {
		return "", "", err
	}
	if _, err := inner.APReq.Verify(keys, time.Second, types.HostAddress{}, nil); err != nil {
		return "", "", err
	}
	ticket := inner.APReq.Ticket
	return ticket.DecryptedEncPart.CName.PrincipalNameString(), ticket.SName.PrincipalNameString(), nil
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
