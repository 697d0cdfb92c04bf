package kiruna

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestKeysRoundTrip(t *testing.T) {
	job, err := ParseJobKey("shop/prod/till.v-2_b")
	if err != nil || job.Role != "shop" || job.Environment != "prod" || FormatJobKey(job) != "shop/prod/till.v-2_b" {
		t.Fatalf("got %v, %v", job, err)
	}
	for _, key := range []UpdateKey{{Job: job, ID: "0b9d-44"}, {}} {
		text, err := json.Marshal(key)
		back := UpdateKey{ID: "other"}
		if err != nil || json.Unmarshal(text, &back) != nil || back != key || UpdateKeyOf(key.Thrift()) != key {
			t.Errorf("%v became %s, then %v", key, text, back)
		}
	}
}

func TestBadKeys(t *testing.T) {
	for key, want := range map[string]string{
		"":                                "want role/environment/name",
		"a/b":                             "want role/environment/name",
		"a/b/c/d":                         "want role/environment/name",
		"a//c":                            "the environment must be",
		"a/b/c\n":                         "the name must be",
		"å/b/c":                           "the role must be",
		"a/b/" + strings.Repeat("x", 256): "the name must be",
	} {
		if _, err := ParseJobKey(key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseJobKey(%q): got %v, want %q", key, err, want)
		}
	}
	if _, err := ParseUpdateKey("a/b/c"); err == nil || !strings.Contains(err.Error(), "name/id") {
		t.Errorf("a job key passed for an update's: %v", err)
	}
}
