package kiruna_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
)

func scriptedTask(status aurora.ScheduleStatus) *aurora.ScheduledTask {
	return &aurora.ScheduledTask{Status: status, AssignedTask: &aurora.AssignedTask{TaskId: "t", Task: &aurora.TaskConfig{Job: new(aurora.JobKey)}}}
}

// claimingTasks returns a reply whose list of tasks claims a length, and is followed by that many bytes of padding.
func claimingTasks(length uint32, padding int) []byte {
	body := encodeReply("getTasksStatus", taskResponse())
	list := bytes.Index(body, []byte{thrift.LIST, 0, 1, thrift.STRUCT}) + 4
	binary.BigEndian.PutUint32(body[list:], length)
	return slices.Insert(body, list+4, make([]byte, padding)...)
}

//nolint:bodyclose // the client closes them
func TestBadReplies(t *testing.T) {
	tasks := func(resp *aurora.Response) []byte { return encodeReply("getTasksStatus", resp) }
	good := tasks(taskResponse(scriptedTask(aurora.ScheduleStatus_RUNNING)))
	noCode := bytes.Replace(good, []byte{thrift.I32, 0, 1, 0, 0, 0, 1}, nil, 1)
	longString := bytes.Replace(good, []byte{0, 0, 0, 1, 't'}, []byte{0x7f, 0, 0, 0, 't'}, 1)

	for name, tc := range map[string]struct {
		reply *http.Response
		want  string
	}{
		"HTML":           {httpReply(200, "text/html", []byte("<html>Sign in</html>")), "HTML page"},
		"empty":          {binaryReply(nil), "ends early"},
		"cut off":        {binaryReply(good[:len(good)-9]), "cut off"},
		"other method":   {binaryReply(encodeReply("getJobs", taskResponse())), "wrong method name"},
		"no response":    {binaryReply(tasks(nil)), "no response"},
		"no code":        {binaryReply(noCode), "no response code"},
		"unknown code":   {binaryReply(tasks(responseOf(77))), "unknown response code 77"},
		"no result":      {binaryReply(tasks(responseOf(aurora.ResponseCode_OK))), "result is missing"},
		"wrong result":   {binaryReply(tasks(responseWith(aurora.Result_{GetJobsResult_: new(aurora.GetJobsResult_)}))), "result is missing"},
		"empty task":     {binaryReply(tasks(taskResponse(new(aurora.ScheduledTask)))), "no assignedTask"},
		"unknown status": {binaryReply(tasks(taskResponse(scriptedTask(99)))), "unknown status 99"},
		"long list":      {binaryReply(claimingTasks(1<<30, 0)), "length in it is impossible"},
		"negative list":  {binaryReply(claimingTasks(1<<31, 0)), "length in it is impossible"},
		"long string":    {binaryReply(longString), "cut off"},
		"empty elements": {binaryReply(claimingTasks(900_000, 900_000)), "more elements"},
		"too large":      {binaryReply(make([]byte, 1<<20+1)), "limit of 1048576 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			c := scriptedClient(t, func(string) (*http.Response, error) { return tc.reply, nil }, withRetries(0), kiruna.WithMaxReplySize(1<<20))
			var err error
			allocated := bytesAllocated(func() { _, err = c.GetTasksStatus(t.Context(), aurora.TaskQuery{}) })
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want an error with %q", err, tc.want)
			}
			if allocated > 16<<20 {
				t.Errorf("allocated %d bytes under a limit of 1 MiB", allocated)
			}
		})
	}
}

// A long reply is decoded as it arrives, and a short one is not.
func TestLongReplies(t *testing.T) {
	var tasks []*aurora.ScheduledTask
	for i := range 1500 {
		task := scriptedTask(aurora.ScheduleStatus_RUNNING)
		task.AssignedTask.TaskId = strings.Repeat("t", i%300)
		task.FailureCount, task.TaskEvents = int32(-i), []*aurora.TaskEvent{{Timestamp: int64(i-700) << 40}}
		tasks = append(tasks, task)
	}
	tasks[700].AncestorId = strings.Repeat("longer than the buffer", 10_000)
	body := encodeReply("getTasksStatus", taskResponse(tasks...))
	read := func(body io.Reader) ([]*aurora.ScheduledTask, error) {
		return scriptedClient(t, func(string) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, nil
		}, withRetries(0)).GetTasksStatus(t.Context(), aurora.TaskQuery{})
	}

	for _, pieces := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.OneByteReader, iotest.DataErrReader} {
		if got, err := read(pieces(bytes.NewReader(body))); err != nil || !slices.EqualFunc(got, tasks, (*aurora.ScheduledTask).Equals) {
			t.Errorf("got %d tasks that differ from those sent, or %v", len(got), err)
		}
	}
	for _, end := range []int{64 << 10, len(body) / 2, len(body) - 1} {
		for _, rest := range []io.Reader{strings.NewReader(""), iotest.ErrReader(io.ErrUnexpectedEOF)} {
			if got, err := read(io.MultiReader(bytes.NewReader(body[:end]), rest)); got != nil || err == nil || !strings.Contains(err.Error(), "cut off") {
				t.Errorf("cut at byte %d: got %d tasks and %v", end, len(got), err)
			}
		}
	}
}

func bytesAllocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestGzipBomb(t *testing.T) {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, _ = w.Write(make([]byte, 1<<20))
	_ = w.Close()
	bomb := bytes.Repeat(member.Bytes(), 1024)
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(bomb)
	}))
	defer srv.Close()

	c := openClient(t, kiruna.WithURL(srv.URL), kiruna.WithMaxReplySize(1<<20))
	var err error
	allocated := bytesAllocated(func() { _, err = c.GetRoleSummary(t.Context()) })
	if err == nil || !strings.Contains(err.Error(), "larger than the limit") || allocated > 16<<20 {
		t.Errorf("got %v after allocating %d bytes", err, allocated)
	}
}

//nolint:bodyclose // the client closes them
func TestWriteWithBadReplyIsInDoubt(t *testing.T) {
	mode := func(m aurora.MaintenanceMode) *aurora.Response {
		return responseWith(aurora.Result_{DrainHostsResult_: &aurora.DrainHostsResult_{Statuses: []*aurora.HostStatus{{Host: "h", Mode: m}}}})
	}
	for _, reply := range []*http.Response{
		httpReply(200, "text/html", []byte("<html></html>")),
		httpReply(302, "text/html", nil),
		binaryReply(encodeReply("drainHosts", responseOf(aurora.ResponseCode_OK))),
		binaryReply(encodeReply("drainHosts", mode(9))),
	} {
		_, err := scriptedClient(t, func(string) (*http.Response, error) { return reply, nil }).DrainHosts(t.Context(), "h")
		wantMatching(t, err, kiruna.ErrOutcomeUnknown)
	}
}

func TestResponseErrorEscapesControlCharacters(t *testing.T) {
	err := scriptedClient(t, answerCode(aurora.ResponseCode_ERROR, "plain", "\x1b[2Jgone")).Snapshot(t.Context())
	if want := `snapshot: ERROR: plain: \x1b[2Jgone`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

// FuzzReplies gives any bytes to the calls that look into their replies, in both protocols.
func FuzzReplies(f *testing.F) {
	key := kiruna.UpdateKey{Job: aurora.JobKey{Role: "r", Environment: "e", Name: "n"}, ID: "id"}
	summary := &aurora.JobUpdateSummary{Key: key.Thrift(), State: new(aurora.JobUpdateState)}
	details := &aurora.JobUpdateDetails{
		Update:         &aurora.JobUpdate{Summary: summary, Instructions: &aurora.JobUpdateInstructions{Settings: new(aurora.JobUpdateSettings)}},
		UpdateEvents:   []*aurora.JobUpdateEvent{{Status: aurora.JobUpdateStatus_ROLL_FORWARD_PAUSED}},
		InstanceEvents: []*aurora.JobInstanceUpdateEvent{{Action: aurora.JobUpdateAction_INSTANCE_UPDATED}},
	}
	seeds := []struct {
		method string
		result aurora.Result_
	}{
		{"getTasksWithoutConfigs", *taskResponse(scriptedTask(aurora.ScheduleStatus_RUNNING)).Result_},
		{"getJobUpdateDetails", aurora.Result_{GetJobUpdateDetailsResult_: &aurora.GetJobUpdateDetailsResult_{DetailsList: []*aurora.JobUpdateDetails{details}}}},
		{"startJobUpdate", aurora.Result_{StartJobUpdateResult_: &aurora.StartJobUpdateResult_{Key: key.Thrift(), UpdateSummary: summary}}},
		{"drainHosts", aurora.Result_{DrainHostsResult_: &aurora.DrainHostsResult_{Statuses: []*aurora.HostStatus{{Host: "h", Mode: 3}}}}},
		{"getConfigSummary", aurora.Result_{ConfigSummaryResult_: &aurora.ConfigSummaryResult_{Summary: new(aurora.ConfigSummary)}}},
	}
	for _, seed := range seeds {
		f.Add(encodeReply(seed.method, responseWith(seed.result)), false)
		buf := thrift.NewTMemoryBuffer()
		writeReply(thrift.NewTJSONProtocol(buf), seed.method, responseWith(seed.result))
		f.Add(buf.Bytes(), true)
	}

	f.Fuzz(func(t *testing.T, body []byte, json bool) {
		opts := []kiruna.Option{withRetries(0), kiruna.WithMaxReplySize(1 << 20)}
		if json {
			opts = append(opts, kiruna.WithJSONProtocol())
		}
		c := scriptedClient(t, func(string) (*http.Response, error) { return binaryReply(body), nil }, opts...)
		ctx := t.Context()

		if tasks, err := c.GetTasksWithoutConfigs(ctx, aurora.TaskQuery{}); err == nil {
			for _, task := range tasks {
				if task.AssignedTask.Task.Job == nil || !rpc.Known(task.Status) {
					t.Errorf("accepted the task %v", task)
				}
			}
		}
		if got, err := c.GetJobUpdate(ctx, key); err == nil && kiruna.UpdateProgress(got).Key != key {
			t.Errorf("took %v for update %s", got, key)
		}
		request := &aurora.JobUpdateRequest{TaskConfig: &aurora.TaskConfig{Job: &key.Job}}
		if got, err := c.StartJobUpdate(ctx, request, ""); err == nil && got.ID == "" {
			t.Error("started an update with no id")
		}
		if modes, err := c.DrainHosts(ctx, "h"); err == nil && !rpc.Known(modes["h"]) {
			t.Errorf("accepted the modes %v", modes)
		}
		if got, err := c.GetConfigSummary(ctx, key.Job); err == nil && got == nil {
			t.Error("no summary and no error")
		}
	})
}
