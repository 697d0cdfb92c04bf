package auroratest_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const compactCopy = "testdata/recordings.zip"

var pack = flag.Bool("pack", false, "rewrite "+compactCopy+" from the folder named by KIRUNA_RECORDINGS")

// A step is one line of a recording: a request to a real scheduler, and its reply.
type step struct {
	Step            string
	AtMs            int64 `json:"at_ms"`
	Poll, Settled   bool
	Server          string
	HTTPMethod      string `json:"http_method"`
	Path            string
	RequestHeaders  map[string]string `json:"request_headers"`
	Request         []byte            `json:"request_b64"`
	Status          int
	ResponseHeaders map[string]string `json:"response_headers"`
	Response        []byte            `json:"response_b64"`
}

// A callback is a request that a coordinator received, and its answer.
type callback struct {
	Target   string
	Body     []byte `json:"request_b64"`
	Status   int
	Response string
}

type recording struct {
	name      string
	steps     []step
	callbacks []callback
}

// recordings opens the folder named by KIRUNA_RECORDINGS, or else the compact copy.
func recordings(t *testing.T) fs.FS {
	t.Helper()
	if dir := os.Getenv("KIRUNA_RECORDINGS"); dir != "" {
		return os.DirFS(dir)
	}
	return packedRecordings(t)
}

func packedRecordings(t testing.TB) fs.FS {
	t.Helper()
	archive, err := zip.OpenReader(compactCopy)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = archive.Close() })
	return archive
}

func loadRecordings(t *testing.T) []recording {
	t.Helper()
	dir := recordings(t)
	files, _ := fs.Glob(dir, "*.jsonl") // the pattern is valid
	if len(files) == 0 {
		t.Fatal("no *.jsonl recordings found")
	}
	var all []recording
	for _, file := range files {
		r := recording{name: strings.TrimSuffix(file, ".jsonl"), steps: readLines[step](t, dir, file)}
		if len(r.steps) == 0 {
			t.Fatalf("%s is empty", file)
		}
		r.callbacks = readLines[callback](t, dir, path.Join("callbacks", file))
		all = append(all, r)
	}
	return all
}

// readLines reads a JSON Lines file. One that does not exist has no lines.
func readLines[T any](t testing.TB, dir fs.FS, name string) []T {
	t.Helper()
	data, err := fs.ReadFile(dir, name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	var lines []T
	for in := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff")))); in.More(); {
		var line T
		if err := in.Decode(&line); err != nil {
			t.Fatalf("%s: record %d: %v", name, len(lines)+1, err)
		}
		lines = append(lines, line)
	}
	return lines
}

// TestPack makes the compact copy: every line of every file, less the decoded copies of its bytes.
func TestPack(t *testing.T) {
	if !*pack {
		t.Skip("needs -pack")
	}
	dir := recordings(t)
	top, _ := fs.Glob(dir, "*.jsonl")
	nested, _ := fs.Glob(dir, "*/*.jsonl")
	var buf bytes.Buffer
	archive := zip.NewWriter(&buf)
	for _, name := range append(top, nested...) {
		w, err := archive.Create(name)
		for _, line := range readLines[map[string]json.RawMessage](t, dir, name) {
			delete(line, "request")
			if line["response_b64"] != nil {
				delete(line, "response")
			}
			err = errors.Join(err, json.NewEncoder(w).Encode(line))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(archive.Close(), os.WriteFile(compactCopy, buf.Bytes(), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// thriftReader returns a protocol over a reply's body, or nil if the reply is not Thrift.
func thriftReader(status int, contentType string, body []byte) thrift.TProtocol {
	buf := &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(body)}
	switch {
	case status != 200:
		return nil
	case contentType == binaryType:
		return thrift.NewTBinaryProtocolConf(buf, nil)
	case contentType == "application/vnd.apache.thrift.json":
		return thrift.NewTJSONProtocol(buf)
	}
	return nil
}

// decode reads a step's reply with the generated bindings. It is nil if the reply is no Response.
func (s step) decode() (*aurora.Response, error) {
	in := thriftReader(s.Status, s.ResponseHeaders["Content-Type"], s.Response)
	if in == nil {
		return nil, nil
	}
	_, kind, _, err := in.ReadMessageBegin(ctx)
	if err != nil {
		return nil, err
	}
	if kind == thrift.EXCEPTION {
		return nil, thrift.NewTApplicationException(0, "").Read(ctx, in)
	}
	var result aurora.AuroraAdminSnapshotResult // all results have this shape
	if err := result.Read(ctx, in); err != nil {
		return nil, err
	}
	if result.Success == nil {
		return nil, errors.New("the reply holds no Response")
	}
	return result.Success, in.ReadMessageEnd(ctx)
}

func TestRecordedRepliesDecode(t *testing.T) {
	decoded := 0
	for _, r := range loadRecordings(t) {
		for _, s := range r.steps {
			resp, err := s.decode()
			if err == nil && resp != nil {
				decoded++
				_, err = readMessage(thriftReader(s.Status, s.ResponseHeaders["Content-Type"], s.Response)) // fails on a field that the bindings lack
			}
			if err != nil {
				t.Errorf("%s: %s: %v", r.name, s.Step, err)
			}
		}
	}
	if decoded == 0 {
		t.Error("no reply was decoded")
	}
	t.Logf("%d replies decoded", decoded)
}
