//go:build linux || darwin

package roll_test

import (
	"context"
	"os"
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
	f.must(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	set := func(size uint64) {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: limit.Max}); err != nil {
			f.t.Error(err)
		}
	}
	return func() { set(20) }, func() { set(limit.Cur) }
}

func TestFullDisk(t *testing.T) {
	scenario(t, "before the command", func(t *testing.T, f *fleet) {
		fill, free := fillDisk(f)
		f.opts.Drain.OnEvent = func(e drain.Event) {
			if e.Kind == drain.EventHostSafe {
				fill()
			}
		}
		state, err := f.run(time.Hour, hostA, hostB)
		free()
		wantError(t, err, syscall.EFBIG, "cannot write the state file")
		equal(t, "commands", f.commands, nil)
		equal(t, "mode", f.mode(hostA), none)
		onDisk, err := roll.ReadState(f.opts.StateFile)
		f.must(err)
		equal(t, "the file", onDisk, state)
		files, err := os.ReadDir(filepath.Dir(f.opts.StateFile))
		f.must(err)
		equal(t, "files, with the lock", len(files), 2)

		f.opts.Drain.OnEvent = nil
		f.finish(hostA, hostB)
	})
	scenario(t, "after it", func(t *testing.T, f *fleet) {
		fill, free := fillDisk(f)
		f.opts.Exec = func(ctx context.Context, host string) error {
			fill()
			return f.reboot(ctx, host)
		}
		_, err := f.run(time.Hour, hostA, hostB)
		free()
		wantError(t, err, syscall.EFBIG, "agent-01: it did succeed")
		_, err = f.run(time.Hour, hostA, hostB)
		wantUnknown(t, err, hostA)
		equal(t, "commands", f.commands, []string{hostA})
	})
}
