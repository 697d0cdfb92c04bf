package leader

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseAddress(t *testing.T) {
	for address, want := range map[string]string{
		"s1":                         "http://s1:8081/api",
		"s1:9000":                    "http://s1:9000/api",
		"s1:9000/":                   "http://s1:9000/api",
		"http://s1":                  "http://s1:8081/api",
		"HTTP://s1:80/api/":          "http://s1:80/api",
		"https://s1":                 "https://s1:443/api",
		"https://proxy/aurora/":      "https://proxy:443/aurora/api",
		"https://proxy:8443/a/b/api": "https://proxy:8443/a/b/api",
		"proxy/myapi":                "http://proxy:8081/myapi/api",
		"api":                        "http://api:8081/api",
		"::1":                        "http://[::1]:8081/api",
		"[::1]":                      "http://[::1]:8081/api",
		"[2001:db8::1]:9000/api":     "http://[2001:db8::1]:9000/api",
		"https://2001:db8::1/x":      "https://[2001:db8::1]:443/x/api",
		"fe80::1%eth0":               "http://[fe80::1%25eth0]:8081/api",
	} {
		if got, err := ParseAddress(address, false); err != nil || got.String() != want {
			t.Errorf("ParseAddress(%q) = %v, %v; want %s", address, got, err, want)
		}
	}
	if got, err := ParseAddress("s1", true); err != nil || got.String() != "https://s1:443/api" {
		t.Errorf("with TLS: got %v, %v", got, err)
	}
}

func TestParseAddressRefuses(t *testing.T) {
	for address, want := range map[string]string{
		"":                        "one host",
		"http://":                 "one host",
		"a,b":                     "one host",
		"ftp://s1":                "scheme",
		"s1:0":                    "port",
		"s1:70000":                "port",
		"s1:http":                 "port",
		"http://ann:hunter2@s1":   "credentials",
		"http://s1/?key=hunter2":  "query",
		"http://ann:hunter2/x@s1": "credentials",
	} {
		_, err := ParseAddress(address, false)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseAddress(%q): got %v, want an error about %q and no secret", address, err, want)
		}
	}
}

func TestParseEnsemble(t *testing.T) {
	servers, chroot, err := parseEnsemble([]string{"zk1, zk2:2182,::1", "[::2]:99/prod/east"}, "2190")
	if err != nil || chroot != "prod/east" {
		t.Fatalf("got chroot %q, error %v", chroot, err)
	}
	if diff := cmp.Diff([]string{"zk1:2190", "zk2:2182", "[::1]:2190", "[::2]:99"}, servers); diff != "" {
		t.Error(diff)
	}
	for _, bad := range [][]string{nil, {" "}, {"zk1/a", "zk2/b"}, {"zk1:x"}, {"ann:hunter2@zk1"}} {
		if _, _, err := parseEnsemble(bad, "2181"); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("parseEnsemble(%q): got %v, want an error with no secret", bad, err)
		}
	}
}

func TestParseMember(t *testing.T) {
	const service = `"serviceEndpoint":{"host":"s0","port":1}`
	for _, tc := range []struct {
		data   string
		secure bool
		want   string
	}{
		{`{` + service + `,"additionalEndpoints":{"http":{"host":"s1","port":8081}}}`, false, "http://s1:8081/api"},
		{`{` + service + `,"additionalEndpoints":{"http":{"host":"s1","port":8081}}}`, true, "https://s1:8081/api"},
		{`{"additionalEndpoints":{"http":{"host":"s1","port":1},"https":{"host":"::1","port":2}}}`, false, "https://[::1]:2/api"},
		{`{` + service + `,"additionalEndpoints":{"other":{"host":"s0","port":1}}}`, false, "http://s0:1/api"},
		{`{}`, false, ""},
		{`s1`, false, ""},
	} {
		got, err := parseMember([]byte(tc.data), tc.secure)
		if (err != nil) != (tc.want == "") || (err == nil && got.String() != tc.want) {
			t.Errorf("parseMember(%s, %v) = %v, %v; want %q", tc.data, tc.secure, got, err, tc.want)
		}
	}
}
