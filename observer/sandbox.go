package observer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	chunkSize = 256 << 10 // the most new bytes that one request asks for
	maxJSON   = 4 << 20
)

// errMissing is a 404: the file does not exist, or the observer does not know the task.
var errMissing = errors.New("the log file is missing")

// A sandbox is one task's directory, as its host's observer serves it.
type sandbox struct {
	client *Client
	base   string // the observer's address
	taskID string
}

// A processRun is the latest run of a process. Runs count from 0.
type processRun struct {
	Number int    `json:"process_run"`
	State  string `json:"state"`
}

// started reports whether the run has opened its files.
func (r processRun) started() bool {
	return r.State != "" && r.State != "WAITING" && r.State != "FORKED"
}

// processes returns the processes that Thermos has launched: none, if the observer does not know the task.
func (s sandbox) processes(ctx context.Context) (map[string]processRun, error) {
	resp, err := s.client.get(ctx, s.base+"/j/processes?task_id="+url.QueryEscape(s.taskID), "")
	if err != nil {
		return nil, s.unreachable(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, s.unexpected(resp)
	}
	var tasks map[string]map[string]processRun
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxJSON)).Decode(&tasks); err != nil {
		return nil, s.unreachable(fmt.Errorf("its answer is no list of processes: %w", err))
	}
	return tasks[s.taskID], nil
}

// A part is some of a file's bytes. If there are none, nothing is known of the file but that it exists.
type part struct {
	data     []byte
	fileSize int64
	modified string
}

// read returns up to length bytes of a file from offset, or from its end if offset is negative.
//
// It uses /download, since /logdata and /filedata replace what is not UTF-8, and any character that a chunk cuts.
func (s sandbox) read(ctx context.Context, path string, offset int64, length int) (part, error) {
	byteRange := fmt.Sprintf("%d-%d", offset, offset+int64(length)-1)
	if offset < 0 {
		byteRange = strconv.Itoa(-length)
	}
	resp, err := s.client.get(ctx, s.base+"/download/"+url.PathEscape(s.taskID)+"/"+path, byteRange)
	if err != nil {
		return part{}, s.unreachable(err)
	}
	defer func() {
		_, _ = io.CopyN(io.Discard, resp.Body, 4<<10) // an error page, read so that the connection can be used again
		resp.Body.Close()
	}()
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound:
		return part{}, errMissing
	case status == http.StatusRequestedRangeNotSatisfiable, status == http.StatusOK && resp.ContentLength == 0:
		return part{}, nil
	case status != http.StatusPartialContent:
		return part{}, s.unexpected(resp)
	}
	var first, last int64
	p := part{modified: resp.Header.Get("Last-Modified")}
	_, err = fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &p.fileSize)
	if offset < 0 {
		offset = max(0, p.fileSize-int64(length))
	}
	if err != nil || first != offset || last < first || last+1 != min(offset+int64(length), p.fileSize) {
		return part{}, s.unreachable(errors.New("it sent other bytes than were asked for"))
	}
	p.data = make([]byte, last+1-first)
	if _, err := io.ReadFull(resp.Body, p.data); err != nil {
		return part{}, s.unreachable(err)
	}
	return p, nil
}

func (s sandbox) unreachable(cause error) error {
	return fmt.Errorf("%w at %s: %v", ErrUnreachable, s.base, cause) //nolint:errorlint // a request's timeout must not pass for the caller's
}

func (s sandbox) unexpected(resp *http.Response) error {
	answer := strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", http.StatusText(resp.StatusCode)))
	switch resp.StatusCode / 100 {
	case 2:
		answer += ", and ignored the Range header"
	case 3:
		answer += ", and redirects are not followed"
	}
	return s.unreachable(errors.New("it answered " + answer))
}
