package auroratest_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	gocmp "github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const binaryType = "application/vnd.apache.thrift.binary"

var (
	ctx = context.Background()
	web = &aurora.JobKey{Role: "www", Environment: "prod", Name: "web"}
)

// connect returns a generated client that speaks the binary protocol over HTTP.
func connect(client *http.Client, url string, headers ...string) *aurora.AuroraAdminClient {
	transport, err := thrift.NewTHttpClientWithOptions(url+"/api", thrift.THttpClientOptions{Client: client})
	if err != nil {
		panic(err)
	}
	h := transport.(*thrift.THttpClient)
	h.DelHeader("Content-Type")
	headers = append(headers, "Content-Type", binaryType, "Accept", binaryType)
	for i := 0; i < len(headers); i += 2 {
		h.SetHeader(headers[i], headers[i+1])
	}
	wire := thrift.NewTBinaryProtocolConf(transport, nil)
	return aurora.NewAuroraAdminClient(thrift.NewTStandardClient(wire, wire))
}

// A scene is a server with helpers that fail the test when a call is refused.
type scene struct {
	*auroratest.Server
	t testing.TB
}

// play runs a test against a server in memory, under synctest.
func play(t *testing.T, test func(*testing.T, scene), opts ...auroratest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, scene{auroratest.Start(t, append(opts, auroratest.WithInMemory())...), t})
	})
}

func (s scene) ok(resp *aurora.Response, err error) *aurora.Result_ {
	s.t.Helper()
	if err != nil || resp.ResponseCode != aurora.ResponseCode_OK {
		s.t.Fatalf("got %v, %v; want OK", resp, err)
	}
	return resp.Result_
}

func (s scene) api(endpoint int) *aurora.AuroraAdminClient {
	return connect(s.Client(), s.URLs[endpoint])
}

// run creates a job and gives it time to start.
func (s scene) run(config *aurora.TaskConfig, instances int32) {
	s.t.Helper()
	s.ok(s.Admin().CreateJob(ctx, job(config, instances)))
	time.Sleep(time.Second)
}

func (s scene) update(config *aurora.TaskConfig, instances int32, settings *aurora.JobUpdateSettings) *aurora.JobUpdateKey {
	s.t.Helper()
	request := &aurora.JobUpdateRequest{TaskConfig: config, InstanceCount: instances, Settings: settings}
	return s.ok(s.Admin().StartJobUpdate(ctx, request, "")).StartJobUpdateResult_.Key
}

func (s scene) details(key *aurora.JobUpdateKey) *aurora.JobUpdateDetails {
	s.t.Helper()
	return s.ok(s.Admin().GetJobUpdateDetails(ctx, key, &aurora.JobUpdateQuery{Key: key})).GetJobUpdateDetailsResult_.DetailsList[0]
}

func (s scene) status(key *aurora.JobUpdateKey) aurora.JobUpdateStatus {
	s.t.Helper()
	found := s.ok(s.Admin().GetJobUpdateSummaries(ctx, &aurora.JobUpdateQuery{Key: key})).GetJobUpdateSummariesResult_
	return found.UpdateSummaries[0].State.Status
}

// states describes every task as "instance STATUS".
func (s scene) states() []string {
	var states []string
	for _, task := range s.Tasks() {
		states = append(states, fmt.Sprint(task.Instance, " ", task.Status))
	}
	return states
}

func service(data string) *aurora.TaskConfig {
	return &aurora.TaskConfig{
		Job: web, IsService: true, MaxTaskFailures: 1,
		Resources:      []*aurora.Resource{{NumCpus: new(0.25)}, {RamMb: new(int64(16))}, {DiskMb: new(int64(16))}},
		ExecutorConfig: &aurora.ExecutorConfig{Name: aurora.AURORA_EXECUTOR_NAME, Data: cmp.Or(data, "v1")},
	}
}

func job(config *aurora.TaskConfig, instances int32) *aurora.JobConfiguration {
	return &aurora.JobConfiguration{Key: config.Job, TaskConfig: config, InstanceCount: instances}
}

func batches(autoPause bool, sizes ...int32) *aurora.JobUpdateSettings {
	return &aurora.JobUpdateSettings{MinWaitInInstanceRunningMs: 1000, UpdateStrategy: &aurora.JobUpdateStrategy{
		VarBatchStrategy: &aurora.VariableBatchJobUpdateStrategy{GroupSizes: sizes, AutopauseAfterBatch: autoPause},
	}}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func hosts(names ...string) *aurora.Hosts { return &aurora.Hosts{HostNames: names} }

func cronJob(schedule string) *aurora.JobConfiguration {
	config := service("FINISH")
	config.IsService, config.Job = false, &aurora.JobKey{Role: "www", Environment: "prod", Name: "report"}
	j := job(config, 1)
	j.CronSchedule = &schedule
	return j
}

// production returns a service that counts against quota, and that SLAs protect.
func production(data string) *aurora.TaskConfig {
	config := service(data)
	config.Tier = new("preferred")
	return config
}

func (s scene) grantQuota() {
	s.t.Helper()
	quota := []*aurora.Resource{{NumCpus: new(100.0)}, {RamMb: new(int64(10000))}, {DiskMb: new(int64(10000))}}
	s.ok(s.Admin().SetQuota(ctx, "www", &aurora.ResourceAggregate{Resources: quota}))
}

// said returns a response's code and messages.
func said(resp *aurora.Response, err error) string {
	if err != nil {
		return "no response"
	}
	text := resp.ResponseCode.String()
	for _, d := range resp.Details {
		text += ": " + d.Message
	}
	return text
}
