package roll_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/roll"
)

var eightHosts = auroratest.WithHosts(auroratest.Hosts(8)...)

// version1 returns a file of the first format, with a host in each state. It must never be changed.
func version1(t *testing.T) string {
	data, err := os.ReadFile("testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n") // as Git may check it out
}

func (f *fleet) setFile(content string) {
	f.must(os.WriteFile(f.opts.StateFile, []byte(content), 0o600))
}

func (f *fleet) file() string {
	data, err := os.ReadFile(f.opts.StateFile)
	f.must(err)
	return string(data)
}

func TestVersion1(t *testing.T) {
	golden := version1(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(golden)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"as written":   golden,
		"CRLF and BOM": "\ufeff" + strings.ReplaceAll(golden, "\n", "\r\n") + "\r\n",
		"UTF-16":       utf16,
		"capitals":     strings.Replace(golden, `"done"`, `"Done"`, 1),
	} {
		scenario(t, name, func(t *testing.T, f *fleet) {
			f.setFile(content)
			_, err := f.run(time.Hour, agents(8)...)
			wantUnknown(t, err, "agent-05")
			equal(t, "the file, written again", f.file(), golden)

			f.opts.Succeeded = []string{"agent-05"}
			f.finish(agents(8)...)
			equal(t, "commands", slices.Sorted(slices.Values(f.commands)), []string{"agent-04", "agent-06", "agent-08"})
		}, eightHosts)
	}
}

func TestUnusableStateFile(t *testing.T) {
	golden := version1(t)
	edit := func(from, to string) string { return strings.Replace(golden, from, to, 1) }
	for want, content := range map[string]string{
		"it is empty":                              "",
		"damaged: line 12: unexpected end":         golden[:200],
		"damaged: line 2: invalid character":       edit("1,", "1,,"),
		"after top-level value":                    golden + golden,
		"it has no version":                        `{"name": "something else"}`,
		"version 2, and this release reads only":   `{"version": 2, "hosts": {"of": "another form"}}`,
		"it has no hosts":                          `{"version": 1, "cluster": "local"}`,
		`unknown field "stoped"`:                   edit("stopped", "stoped"),
		`"agent-01" has the state "finished"`:      edit("done", "finished"),
		`"agent-01" has the state ""`:              edit(`"state": "done",`, ""),
		`"agent-01" is in it twice`:                edit("agent-08", "agent-01"),
		"a host has no name":                       edit("agent-08", ""),
		`host "agent-02": `:                        edit("shop/prod/db", "db"),
		`for cluster "west", and this is "local"`:  edit("local", "west"),
		"it lacks agent-08; it also has agent-\\n": edit("agent-08", `agent-\n`),
	} {
		scenario(t, want, func(t *testing.T, f *fleet) {
			f.setFile(content)
			_, err := f.run(time.Hour, agents(8)...)
			wantError(t, err, roll.ErrState, f.opts.StateFile, want)
			_, err = roll.Plan(t.Context(), f.newClient(), agents(8), f.opts)
			wantError(t, err, roll.ErrState, want)
			equal(t, "the file", f.file(), content)
			equal(t, "writes and commands", f.writes()+len(f.commands), 0)
		}, eightHosts)
	}
	scenario(t, "a folder, a missing folder and a huge file", func(t *testing.T, f *fleet) {
		f.setFile("{")
		f.must(os.Truncate(f.opts.StateFile, 65<<20))
		for path, want := range map[string]string{t.TempDir(): "not a regular file", filepath.Join(t.TempDir(), "no", "file"): "file.lock", f.opts.StateFile: "larger than"} {
			f.opts.StateFile = path
			_, err := f.run(time.Hour, hostA)
			wantError(t, err, roll.ErrState, want)
		}
		equal(t, "writes", f.writes(), 0)
	})
}

func TestOperatorsWord(t *testing.T) {
	for want, opts := range map[string]roll.Options{
		`"agent-08" as pending, so its command cannot be said to have succeeded`: {Succeeded: []string{"agent-08"}},
		`"agent-01" as done, so its command cannot be said to have failed`:       {Failed: []string{hostA}},
		`"agent-03" as succeeded, so its command cannot be said to have failed`:  {Failed: []string{hostC}},
		`"agent-99" is not one of the roll's hosts`:                              {Succeeded: []string{"agent-05"}, Skip: []string{"agent-99"}},
	} {
		scenario(t, want, func(t *testing.T, f *fleet) {
			f.setFile(version1(t))
			f.opts.Succeeded, f.opts.Failed, f.opts.Skip = opts.Succeeded, opts.Failed, opts.Skip
			_, err := f.run(time.Hour, agents(8)...)
			wantError(t, err, roll.ErrState, want)
			equal(t, "the file", f.file(), version1(t))
		}, eightHosts)
	}
}

func TestStateFile(t *testing.T) {
	scenario(t, "the lock outlasts each write, and covers a link", func(t *testing.T, f *fleet) {
		other := f.opts
		if runtime.GOOS != "windows" {
			other.StateFile += ".link"
			f.must(os.Symlink(f.opts.StateFile, other.StateFile))
		}
		c := f.newClient()
		f.opts.Exec = func(ctx context.Context, host string) error {
			_, runErr := roll.Run(ctx, c, agents(2), other)
			_, planErr := roll.Plan(ctx, c, agents(2), other)
			for _, err := range []error{runErr, planErr} {
				if err == nil || !strings.Contains(err.Error(), "another roll is using") {
					t.Errorf("a second roll got %v", err)
				}
			}
			return f.reboot(ctx, host)
		}
		f.finish(agents(2)...)
		_, err := roll.Run(t.Context(), c, agents(2), other)
		f.must(err)
		equal(t, "commands", f.commands, agents(2))
	})
	scenario(t, "it is the same cluster under another leader", func(t *testing.T, f *fleet) {
		_, err := f.stopAt(roll.EventHostDone, hostA, hostB)
		wantError(t, err, context.Canceled)
		f.Stop(0)
		f.Failover(time.Second)
		f.finish(hostA, hostB)
		equal(t, "commands", f.commands, []string{hostA, hostB})
	}, auroratest.WithEndpoints(2))
}
