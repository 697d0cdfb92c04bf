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
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/roll"
)

var eightHosts = auroratest.WithHosts(auroratest.Hosts(8)...)

// version1 returns a file of the first format, with a host in each state. It must never be changed.
func version1(t testing.TB) string {
	data, err := os.ReadFile("testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n") // as Git may check it out
}

func (f *fleet) setFile(content string) {
	f.OK(os.WriteFile(f.opts.StateFile, []byte(content), 0o600))
}

func (f *fleet) file() string {
	data, err := os.ReadFile(f.opts.StateFile)
	f.OK(err)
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
		scenario(t, name, func(f *fleet) {
			f.setFile(content)
			_, err := f.run(time.Hour, agents(8)...)
			f.wantUnknown(err, "agent-05")
			f.Equal("the file, written again", f.file(), golden)

			f.opts.Succeeded = []string{"agent-05"}
			f.finish(agents(8)...)
			f.Equal("commands", slices.Sorted(slices.Values(f.commands)), []string{"agent-04", "agent-06", "agent-08"})
		}, eightHosts)
	}
}

// The files were written by the first release, as it rolled three hosts and had come to each state with the second.
func TestFilesOfTheFirstReleaseAreCarriedOn(t *testing.T) {
	for state, commands := range map[roll.HostState][]string{
		roll.HostDraining: {hostB, hostC}, roll.HostFailed: {hostB, hostC}, roll.HostRunning: {hostC},
		roll.HostSucceeded: {hostC}, roll.HostReturned: {hostC}, roll.HostDone: {hostC},
	} {
		scenario(t, string(state), func(f *fleet) {
			f.start(pinned("db", hostB), hostB)
			f.setFile(string(rig.Must(os.ReadFile("testdata/first-release/" + string(state) + ".json"))))
			if state != roll.HostReturned && state != roll.HostDone {
				f.ok(f.Server.Admin().DrainHosts(f.Ctx, hostSet(hostB)))
			}
			if state == roll.HostRunning {
				f.opts.Succeeded = []string{hostB}
			}
			time.Sleep(5 * time.Minute)
			f.finish(hostA, hostB, hostC)
			f.Equal("commands", f.commands, commands)
			f.Equal("the pinned job", f.tasksOf("db")[0].Status, running)
		}, realOffers, forEver)
	}
	scenario(t, "crashes on its hosts count from when they were done", func(f *fleet) {
		f.start(pinned("db", hostB), hostB)
		time.Sleep(5 * time.Minute)
		f.setFile(strings.ReplaceAll(string(rig.Must(os.ReadFile("testdata/first-release/done.json"))), "T00:02", "T00:06"))
		f.ok(f.Server.Admin().DrainHosts(f.Ctx, hostSet(hostB)))
		time.Sleep(2 * time.Minute)
		f.locked(func() { f.crashing["db"] = true })
		f.ok(f.Server.Admin().EndMaintenance(f.Ctx, hostSet(hostB)))
		time.Sleep(5 * time.Minute)
		_, err := f.run(time.Hour, hostA, hostB, hostC)
		f.Fails(err, roll.ErrCrashing, hostB)
	}, auroratest.WithClockSkew(3*time.Hour))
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
		`offer_job "shop/prod/db", which is not`:   edit(`"state": "done",`, `"state": "done", "offer_job": "shop/prod/db",`),
		"a host has no name":                       edit("agent-08", ""),
		`host "agent-02": `:                        edit("shop/prod/db", "db"),
		`for cluster "west", and this is "local"`:  edit("local", "west"),
		"it lacks agent-08; it also has agent-\\n": edit("agent-08", `agent-\n`),
	} {
		scenario(t, want, func(f *fleet) {
			f.setFile(content)
			_, err := f.run(time.Hour, agents(8)...)
			f.Fails(err, roll.ErrState, f.opts.StateFile, want)
			_, err = roll.Plan(f.Ctx, f.newClient(), agents(8), f.opts)
			f.Fails(err, roll.ErrState, want)
			f.Equal("the file", f.file(), content)
			f.Equal("writes and commands", f.writes()+len(f.commands), 0)
		}, eightHosts)
	}
	scenario(t, "a folder, a missing folder and a huge file", func(f *fleet) {
		f.setFile("{")
		f.OK(os.Truncate(f.opts.StateFile, 65<<20))
		for path, want := range map[string]string{f.TempDir(): "not a regular file", filepath.Join(f.TempDir(), "no", "file"): "file.lock", f.opts.StateFile: "larger than"} {
			f.opts.StateFile = path
			_, err := f.run(time.Hour, hostA)
			f.Fails(err, roll.ErrState, want)
		}
		f.Equal("writes", f.writes(), 0)
	})
}

func TestOperatorsWord(t *testing.T) {
	for want, opts := range map[string]roll.Options{
		`"agent-08" as pending, so its command cannot be said to have succeeded`: {Succeeded: []string{"agent-08"}},
		`"agent-01" as done, so its command cannot be said to have failed`:       {Failed: []string{hostA}},
		`"agent-03" as succeeded, so its command cannot be said to have failed`:  {Failed: []string{hostC}},
		`"agent-99" is not one of the roll's hosts`:                              {Succeeded: []string{"agent-05"}, Skip: []string{"agent-99"}},
	} {
		scenario(t, want, func(f *fleet) {
			f.setFile(version1(f))
			f.opts.Succeeded, f.opts.Failed, f.opts.Skip = opts.Succeeded, opts.Failed, opts.Skip
			_, err := f.run(time.Hour, agents(8)...)
			f.Fails(err, roll.ErrState, want)
			f.Equal("the file", f.file(), version1(f))
		}, eightHosts)
	}
}

func TestStateFile(t *testing.T) {
	scenario(t, "the lock outlasts each write, and covers a link", func(f *fleet) {
		other := f.opts
		if runtime.GOOS != "windows" {
			other.StateFile += ".link"
			f.OK(os.Symlink(f.opts.StateFile, other.StateFile))
		}
		c := f.newClient()
		f.opts.Exec = func(ctx context.Context, host string) error {
			_, runErr := roll.Run(ctx, c, agents(2), other)
			_, planErr := roll.Plan(ctx, c, agents(2), other)
			for _, err := range []error{runErr, planErr} {
				if err == nil || !strings.Contains(err.Error(), "another roll is using") {
					f.Errorf("a second roll got %v", err)
				}
			}
			return f.reboot(ctx, host)
		}
		f.finish(agents(2)...)
		_, err := roll.Run(f.Ctx, c, agents(2), other)
		f.OK(err)
		f.Equal("commands", f.commands, agents(2))
	})
	scenario(t, "it is the same cluster under another leader", func(f *fleet) {
		_, err := f.stopAt(roll.EventHostDone, hostA, hostB)
		f.Fails(err, context.Canceled)
		f.Server.Stop(0)
		f.Server.Failover(time.Second)
		f.finish(hostA, hostB)
		f.Equal("commands", f.commands, []string{hostA, hostB})
	}, auroratest.WithEndpoints(2))
}
