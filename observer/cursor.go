package observer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
)

const (
	overlapSize = 256  // how many bytes are compared to tell one file from another
	maxBackups  = 1000 // older ones are not looked for
)

// A cursor is a place in the output of one run, which rotation spreads over the files stdout, stdout.1 and so on.
//
// An observer gives a file no identity, and a rotation need not even show as a smaller size: the new file may have
// outgrown the old by the next read. But every rotation puts another file at stdout.1. So the cursor looks at that
// after each read, and trusts the read only if it is unchanged. Each read also repeats the last few bytes, which shows
// a file that was truncated, or whose backups are all new.
type cursor struct {
	sandbox sandbox
	path    string // of the current file, escaped for a URL
	keeps   int    // how many backups Thermos keeps

	newest  fingerprint // of backup 1, when index was right
	index   int         // 0 for the current file, or else the backup's number
	offset  int64
	overlap []byte // the bytes just before offset
}

// A fingerprint tells backups apart, as they never change. The zero value stands for no file.
type fingerprint struct {
	exists        bool
	size          int64
	modified, end string
}

// A step is the result of moving a cursor once. It may be empty, and yet not at the end.
type step struct {
	data  []byte
	lost  error // what is missing before the next data
	atEnd bool
}

var (
	errRotatedAway      = errors.New("some output was lost: the log was rotated away or truncated before it was read")
	errMaybeRotatedAway = errors.New("some output may have been lost: rotation keeps no older file than the one that follows")
)

func (c *cursor) file(index int) string {
	if index == 0 {
		return c.path
	}
	return fmt.Sprintf("%s.%d", c.path, index)
}

// next reads on. After an error the cursor has not moved.
func (c *cursor) next(ctx context.Context) (step, error) {
	length := len(c.overlap) + chunkSize
	read, readErr := c.sandbox.read(ctx, c.file(c.index), c.offset-int64(len(c.overlap)), length)
	if readErr != nil && !errors.Is(readErr, errMissing) {
		return step{}, readErr
	}
	newest, err := c.fingerprint(ctx, 1)
	if err == nil && readErr == nil && !newest.exists && c.offset == 0 {
		// Before starting here, be sure that there is no backup: an observer that has just restarted has no files at all.
		_, readErr = c.sandbox.read(ctx, c.path, 0, 1)
	}
	switch {
	case err != nil:
		return step{}, err
	case newest != c.newest:
		return c.findAfterRotation(ctx, newest)
	case readErr != nil:
		return step{}, readErr
	}
	data, same := bytes.CutPrefix(read.data, c.overlap)
	if !same {
		c.moveToStart(c.index)
		return step{lost: errRotatedAway}, nil
	}
	c.moveTo(c.offset+int64(len(data)), read.data)
	fileEnded := len(read.data) < length
	if fileEnded && c.index > 0 {
		c.moveToStart(c.index - 1)
		return step{data: data}, nil
	}
	return step{data: data, atEnd: fileEnded}, nil
}

// moveTo moves within the file. before is what is known of the bytes up to offset.
func (c *cursor) moveTo(offset int64, before []byte) {
	c.offset, c.overlap = offset, bytes.Clone(before[max(0, len(before)-overlapSize):])
}

func (c *cursor) moveToStart(index int) { c.index, c.offset, c.overlap = index, 0, nil }

// findAfterRotation finds the cursor's file under its new name, by how far the backup that was newest has moved.
func (c *cursor) findAfterRotation(ctx context.Context, newest fingerprint) (step, error) {
	if !newest.exists { // a rotation is half done, or the observer has forgotten the task
		return step{}, errMissing
	}
	backups := []fingerprint{newest}
	for len(backups) < maxBackups {
		backup, err := c.fingerprint(ctx, len(backups)+1)
		if err != nil {
			return step{}, err
		}
		if !backup.exists {
			break
		}
		backups = append(backups, backup)
	}
	if again, err := c.fingerprint(ctx, 1); err != nil || again != newest {
		return step{}, err // it has rotated again, so the next step starts over
	}

	var lost error
	switch rotations, oldest := slices.Index(backups, c.newest), len(backups); {
	case rotations > 0 && c.index+rotations <= oldest:
		c.index += rotations
	case c.index > 0:
		c.moveToStart(oldest)
		lost = errRotatedAway
	default: // the file is the oldest backup, or is gone; the overlap will tell, if there is one
		c.index = oldest
		if c.offset == 0 && (c.newest.exists || oldest >= c.keeps) {
			lost = errMaybeRotatedAway
		}
	}
	c.newest = newest
	return step{lost: lost}, nil
}

func (c *cursor) fingerprint(ctx context.Context, index int) (fingerprint, error) {
	end, err := c.sandbox.read(ctx, c.file(index), -1, overlapSize)
	if errors.Is(err, errMissing) {
		return fingerprint{}, nil
	}
	return fingerprint{true, end.fileSize, end.modified, string(end.data)}, err
}

// seekTail moves a new cursor to the start of the run's last n lines, or to its end for none. It returns how many
// lines short the run is; the cursor is then at its start.
func (c *cursor) seekTail(ctx context.Context, n int) (short int, err error) {
	for {
		if c.newest, err = c.fingerprint(ctx, 1); err != nil {
			return 0, err
		}
		short, err = c.scanBack(ctx, n)
		if err != nil {
			return 0, err
		}
		if again, err := c.fingerprint(ctx, 1); err != nil || again == c.newest {
			return short, err
		}
	}
}

// scanBack is seekTail for files that do not rotate meanwhile. It holds one chunk at a time, however long a line is.
func (c *cursor) scanBack(ctx context.Context, n int) (short int, err error) {
	empty := true
	for index := range maxBackups + 1 {
		chunk, err := c.sandbox.read(ctx, c.file(index), -1, chunkSize)
		if errors.Is(err, errMissing) {
			break
		}
		c.moveToStart(index)
		for start := chunk.fileSize - int64(len(chunk.data)); err == nil && len(chunk.data) > 0; {
			for i, b := range slices.Backward(chunk.data) {
				if b == '\n' && !empty { // the very last byte ends a line, and starts none
					n--
				}
				empty = false
				if n == 0 {
					c.moveTo(start+int64(i)+1, chunk.data[:i+1])
					return 0, nil
				}
			}
			if start == 0 {
				break
			}
			length := min(start, chunkSize)
			start -= length
			chunk, err = c.sandbox.read(ctx, c.file(index), start, int(length))
		}
		if err != nil {
			return 0, err
		}
	}
	if !empty {
		n-- // the run's first line
	}
	return n, nil
}
