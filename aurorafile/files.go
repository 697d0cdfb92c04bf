package aurorafile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	maxSourceSize = 1 << 20
	// maxOpenedSize is for a file that is read with open(), which may be a program to take a checksum of.
	maxOpenedSize = 64 << 20
)

// files is what a job file may read. Each path is read once.
type files struct {
	workingDir string
	roots      []*os.Root
	contents   map[string][]byte
	onRead     func(path string)
}

// openFiles reads the files that the caller has named, which may be anywhere, and allows the directories of those.
func openFiles(paths ...string) (_ *files, err error) {
	f := &files{contents: map[string][]byte{}}
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	if f.workingDir, err = os.Getwd(); err != nil {
		return nil, err
	}
	if err := f.allow(f.workingDir); err != nil {
		return nil, err
	}
	for i, path := range paths {
		if path == "" && i > 0 {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(f.keep(path, file, maxSourceSize), f.allow(beside(f.absolute(path), "."))); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f *files) allow(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err == nil {
		f.roots = append(f.roots, root)
	}
	return err
}

func (f *files) close() {
	for _, root := range f.roots {
		root.Close()
	}
}

// beside returns path as seen from the directory of file. It is not cleaned, since link/.. is not where the link is.
func beside(file, path string) string {
	if dir, _ := filepath.Split(file); !filepath.IsAbs(path) {
		return dir + path
	}
	return path
}

func (f *files) absolute(path string) string {
	return beside(f.workingDir+string(filepath.Separator), path)
}

// keep reads and closes file, up to one byte past the limit.
func (f *files) keep(path string, file *os.File, limit int) error {
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	f.contents[path] = data
	return err
}

func (f *files) read(path string, limit int) ([]byte, error) {
	if _, known := f.contents[path]; !known {
		if f.onRead != nil {
			f.onRead(path)
		}
		file, err := f.open(path)
		if err == nil {
			err = f.keep(path, file, limit)
		}
		if pathError, ok := errors.AsType[*os.PathError](err); ok {
			err = pathError.Err
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %.200q: %w", path, err)
		}
	}
	if len(f.contents[path]) > limit {
		return nil, fmt.Errorf("%.200q is larger than the limit of %d MiB", path, limit>>20)
	}
	return f.contents[path], nil
}

func (f *files) open(path string) (*os.File, error) {
	// Links are followed here only to find the root. The root then sees to it that they do not lead out.
	target, err := filepath.EvalSymlinks(f.absolute(path))
	if err != nil {
		target = f.absolute(path)
	}
	for _, root := range f.roots {
		name, outside := filepath.Rel(root.Name(), target)
		if outside != nil || !filepath.IsLocal(name) {
			continue
		}
		if info, err := root.Stat(name); err == nil && !info.Mode().IsRegular() {
			return nil, errors.New("it is not a regular file") // to open a pipe could take for ever
		}
		return root.Open(name)
	}
	return nil, errors.New(
		"it is under neither the working directory nor that of the job file; run from a folder above both")
}

func (f *files) data(path string) ([]byte, error) { return f.read(path, maxOpenedSize) }

func (f *files) source(path string) (string, error) {
	data, err := f.read(path, maxSourceSize)
	if err == nil {
		data, err = io.ReadAll(text.NewReader(bytes.NewReader(data)))
	}
	return string(data), err
}
