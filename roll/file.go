package roll

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// maxStateSize is enough for several hundred thousand hosts.
const maxStateSize = 64 << 20

// ReadState reads a state file, even while a roll has it. The error matches [ErrState], and [fs.ErrNotExist] too if
// there is no such file.
func ReadState(path string) (State, error) {
	s, err := readState(path)
	return s, stateError(path, err)
}

func stateError(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w %s: %w", ErrState, text.Escape(path), err)
}

func readState(path string) (State, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return State{}, err
	case !info.Mode().IsRegular():
		return State{}, errors.New("it is not a regular file")
	case info.Size() == 0: // which may be all that is left of a roll's
		return State{}, errors.New("it is empty; to begin a roll, name a file that does not exist")
	case info.Size() > maxStateSize:
		return State{}, fmt.Errorf("it is larger than %d MB", maxStateSize>>20)
	}
	f, err := os.Open(path)
	if err != nil {
		return State{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(text.NewReader(f))
	if err != nil {
		return State{}, err
	}
	return parseState(data)
}

// stateFile is a state file whose lock this process holds. The lock is on a file beside it, since each write replaces
// the state file itself. That file is never removed: two processes could then each lock their own.
type stateFile struct {
	path string
	lock *flock.Flock
}

// lockState takes the lock of a state file. With readOnly it creates nothing, and only keeps a roll from starting.
func lockState(path string, readOnly bool) (*stateFile, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil { // so that all its names share one lock
		path = target
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, stateError(path, errors.New("it is not a regular file"))
	}
	f := &stateFile{path, flock.New(path+".lock", flock.SetPermissions(0o666))}
	try := f.lock.TryLock
	if readOnly {
		f.lock = flock.New(f.lock.Path(), flock.SetFlag(os.O_RDONLY))
		try = f.lock.TryRLock
	}
	switch locked, err := try(); {
	case readOnly && errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, stateError(path, err)
	case !locked:
		return nil, fmt.Errorf("another roll is using %s", text.Escape(path))
	}
	return f, nil
}

func (f *stateFile) unlock() { _ = f.lock.Unlock() } // the lock ends with the process at the latest

// write replaces the file with one that is whole and on the disk, or else leaves it as it was.
func (f *stateFile) write(s State) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(f.path); err == nil {
		mode = info.Mode().Perm()
	}
	if err = atomicwriter.WriteFile(f.path, append(data, '\n'), mode); err == nil {
		err = syncFolder(filepath.Dir(f.path))
	}
	if err != nil {
		return fmt.Errorf("cannot write the state file: %w", err)
	}
	return nil
}

// syncFolder makes a rename outlast a power cut. Windows has no such call.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
