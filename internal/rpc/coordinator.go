package rpc

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	coordinatorTimeout = time.Minute // the scheduler's default
	maxVerdict         = 1 << 20
)

// AskCoordinator asks a job's SLA coordinator whether a task may stop, as the scheduler would during an update. It
// returns "" for a yes, and otherwise what the answer was. An error means that there was none.
func AskCoordinator(
	ctx context.Context, client *http.Client, policy *aurora.CoordinatorSlaPolicy, cluster string, t *aurora.ScheduledTask,
) (refusal string, err error) {
	job := t.AssignedTask.Task.Job
	name := fmt.Sprintf("%s/%s/%s/%s/%d", cluster, job.Role, job.Environment, job.Name, t.AssignedTask.InstanceId)
	config, err := simpleJSON(ctx, *t)
	if err != nil {
		return "", err
	}
	body, err := json.Marshal(struct {
		Task   string          `json:"task"`
		Config json.RawMessage `json:"taskConfig"`
	}{name, config})
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, coordinatorTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, policy.CoordinatorUrl, bytes.NewReader(body))
	if err != nil {
		return "", errors.New("its address is not a URL")
	}
	req.URL.RawQuery = url.Values{"task": {name}}.Encode()
	direct := *client
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	resp, err := direct.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Sprintf("HTTP %d", resp.StatusCode), nil
	}
	key := "drain"
	if policy.StatusKey != nil {
		key = *policy.StatusKey
	}
	return readVerdict(resp.Body, key), nil
}

// readVerdict is as strict as the scheduler, which takes only booleans and strings under any key.
func readVerdict(body io.Reader, key string) (refusal string) {
	var answer map[string]any
	if json.NewDecoder(io.LimitReader(body, maxVerdict)).Decode(&answer) != nil {
		return "not a JSON object"
	}
	for name, value := range answer {
		switch value.(type) {
		case float64, []any, map[string]any:
			return fmt.Sprintf("%.64q is neither a boolean nor a string", name)
		}
	}
	if !strings.EqualFold(fmt.Sprint(answer[key]), "true") {
		return fmt.Sprintf("%.64q is not true", key)
	}
	return ""
}

func simpleJSON(ctx context.Context, t aurora.ScheduledTask) (json.RawMessage, error) {
	t.AncestorId = cmp.Or(t.AncestorId, Absent)
	buffer := thrift.NewTMemoryBuffer()
	p := &absentWriter{TProtocol: javaJSON{thrift.NewTSimpleJSONProtocolConf(buffer, nil)}}
	err := errors.Join(t.Write(ctx, p), p.Flush(ctx))
	return buffer.Bytes(), err
}

// javaJSON writes simple JSON as Thrift for Java does: collections have no header, and booleans are numbers.
type javaJSON struct{ *thrift.TSimpleJSONProtocol }

func (p javaJSON) WriteListBegin(context.Context, thrift.TType, int) error {
	return p.OutputListBegin()
}

func (p javaJSON) WriteSetBegin(context.Context, thrift.TType, int) error { return p.OutputListBegin() }

func (p javaJSON) WriteMapBegin(context.Context, thrift.TType, thrift.TType, int) error {
	return p.OutputObjectBegin()
}

func (p javaJSON) WriteMapEnd(context.Context) error { return p.OutputObjectEnd() }

func (p javaJSON) WriteBool(ctx context.Context, value bool) error {
	if value {
		return p.WriteI32(ctx, 1)
	}
	return p.WriteI32(ctx, 0)
}
