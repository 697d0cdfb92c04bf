package aurorafile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

const (
	maxSourceSize = 1 << 20
	// maxOpenedSize is for a file that is read with open(), which may be a program to take a checksum of.
	maxOpenedSize = 64 << 20
)

// files is what a job file may read.
type files struct {
	workingDir string
	// named holds the files that the caller has named, which may be anywhere.
	named []string
	// roots holds the working directory and those of the named files, with links followed.
	roots  []string
	onRead func(path string)
}

func newFiles(onRead func(path string), named ...string) (*files, error) {
	workingDir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	f := &files{workingDir: workingDir, named: named, onRead: onRead}
	for _, path := range append([]string{"."}, named...) {
		if _, err := os.Stat(path); err != nil {
			return nil, err
		}
		root, err := filepath.EvalSymlinks(beside(f.absolute(path), "."))
		if err != nil {
			return nil, err
		}
		f.roots = append(f.roots, root)
	}
	return f, nil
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

func (f *files) read(path string, limit int64) ([]byte, error) {
	file, err := f.open(path)
	if pathError, ok := errors.AsType[*os.PathError](err); ok {
		err = pathError.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %.200q: %w", path, err)
	}
	defer file.Close()
	return text.ReadAtMost(file, fmt.Sprintf("%.200q", path), limit, "MiB")
}

func (f *files) open(path string) (*os.File, error) {
	if slices.Contains(f.named, path) {
		return os.Open(path)
	}
	if f.onRead != nil {
		f.onRead(path)
	}
	// Links are followed here only to find the root. OpenInRoot then sees to it that they do not lead out.
	target, err := filepath.EvalSymlinks(f.absolute(path))
	if err != nil {
		target = f.absolute(path)
	}
	for _, root := range f.roots {
		name, outside := filepath.Rel(root, target)
		if outside != nil || !filepath.IsLocal(name) {
			continue
		}
		if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
			return nil, errors.New("it is not a regular file") // to open a pipe could take for ever
		}
		return os.OpenInRoot(root, name)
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
