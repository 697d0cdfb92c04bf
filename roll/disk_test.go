//go:build linux || darwin

package roll_test

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/drain"
	"github.com/kiruna-sdk/kiruna/roll"
)

// fillDisk returns functions that make this process's writes to files fail after their first bytes, and work again.
func fillDisk(f *fleet) (fill, free func()) {
	var limit syscall.Rlimit
	f.OK(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	set := func(size uint64) {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: limit.Max}); err != nil {
			f.Error(err)
		}
	}
	return func() { set(20) }, func() { set(limit.Cur) }
}

func TestFullDisk(t *testing.T) {
	// The limit would also cut the log that go test keeps for its cache, so the test runs in a process that has none.
	if flag.Lookup("test.testlogfile").Value.String() != "" {
		if out, err := exec.Command(os.Args[0], "-test.run=^TestFullDisk$").CombinedOutput(); err != nil {
			t.Fatalf("%v:\n%s", err, out)
		}
		return
	}
	scenario(t, "before the command", func(f *fleet) {
		fill, free := fillDisk(f)
		f.opts.Drain.OnEvent = func(e drain.Event) {
			if e.Kind == drain.EventHostSafe {
				fill()
			}
		}
		state, err := f.run(time.Hour, hostA, hostB)
		free()
		f.Fails(err, syscall.EFBIG, "cannot write the state file")
		f.Equal("commands", f.commands, []string{})
		f.Equal("mode", f.mode(hostA), none)
		onDisk, err := roll.ReadState(f.opts.StateFile)
		f.OK(err)
		f.Equal("the file", onDisk, state)
		files, err := os.ReadDir(filepath.Dir(f.opts.StateFile))
		f.OK(err)
		f.Equal("files, with the lock", len(files), 2)

		f.opts.Drain.OnEvent = nil
		f.finish(hostA, hostB)
	})
	scenario(t, "after it", func(f *fleet) {
		fill, free := fillDisk(f)
		f.opts.Exec = func(ctx context.Context, host string) error {
			fill()
			return f.reboot(ctx, host)
		}
		_, err := f.run(time.Hour, hostA, hostB)
		free()
		f.Fails(err, syscall.EFBIG, "agent-01: it did succeed")
		_, err = f.run(time.Hour, hostA, hostB)
		f.wantUnknown(err, hostA)
		f.Equal("commands", f.commands, []string{hostA})
	})
}
