package kiruna_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"io/fs"
	"slices"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// tapedCall is a call to a real scheduler, with the bytes of its request and reply.
type tapedCall struct {
	Step     string `json:"step"`
	Method   string `json:"method"`
	Request  []byte `json:"request_b64"`
	Response []byte `json:"response_b64"`
}

// TestPlanMatchesRecordings gives the fake the jobs and updates that a real scheduler was given. It plans each update
// first, and compares the plan with the real scheduler's own replies: the batches with its instance events, and the
// instances with its diffs.
func TestPlanMatchesRecordings(t *testing.T) {
	archive, err := zip.OpenReader("auroratest/testdata/recordings.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	names, err := fs.Glob(archive, "autopause-*.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var updates, diffs int
	for _, name := range append(names, "update-batch.jsonl", "update-variable-batch.jsonl", "update-diff.jsonl") {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *cluster) {
				calls, before := r.readTape(archive, name), updates+diffs
				for i, call := range calls {
					switch call.Method {
					case "createJob":
						var args aurora.AuroraSchedulerManagerCreateJobArgs
						r.decodeTaped(call.Request, &args)
						r.Create(tillLike(args.Description.TaskConfig, args.Description.InstanceCount))
					case "getJobUpdateDiff":
						diffs += r.planTapedDiff(call)
					case "startJobUpdate":
						updates += r.planTapedUpdate(call, calls[i:])
					}
				}
				if updates+diffs == before {
					r.Fatal("nothing was compared")
				}
			})
		})
	}
	t.Logf("compared the batches of %d updates, and %d diffs", updates, diffs)
}

// planTapedUpdate plans an update and then makes it. It returns 1 if the later calls show batches to compare, or else 0.
func (r *cluster) planTapedUpdate(start tapedCall, later []tapedCall) (compared int) {
	var args aurora.AuroraSchedulerManagerStartJobUpdateArgs
	r.decodeTaped(start.Request, &args)
	job := tillFor(args.Request)
	plan := r.plan(job, kiruna.DeployOptions{})
	_, err := r.Client.Deploy(r.Ctx, job, kiruna.DeployOptions{})
	r.OK(err)

	key := r.tapedReply(start).Result_.StartJobUpdateResult_.Key
	var last *aurora.JobUpdateDetails
	for _, call := range later {
		if call.Method != "getJobUpdateDetails" {
			continue
		}
		for _, details := range r.tapedReply(call).Result_.GetJobUpdateDetailsResult_.DetailsList {
			if details.Update.Summary.Key.Equals(key) {
				last = details
			}
		}
	}
	if last == nil || plan.Queue > 0 {
		return 0
	}
	want, got := batchesInEvents(last.InstanceEvents), plan.Batches
	if last.Update.Summary.State.Status != aurora.JobUpdateStatus_ROLLED_FORWARD {
		got = got[:min(len(got), max(len(want), 1))] // it stopped short
	}
	for _, ids := range got {
		slices.Sort(ids) // events within a batch have no order
	}
	r.Equal(start.Step, got, want)
	return 1
}

// batchesInEvents begins a new batch whenever an instance starts with no other in progress.
func batchesInEvents(events []*aurora.JobInstanceUpdateEvent) (batches [][]int32) {
	inProgress := map[int32]bool{}
	for _, e := range events {
		switch {
		case e.Action != aurora.JobUpdateAction_INSTANCE_UPDATING:
			delete(inProgress, e.InstanceId)
		case len(inProgress) == 0:
			inProgress[e.InstanceId], batches = true, append(batches, []int32{e.InstanceId})
		case !inProgress[e.InstanceId]:
			last := &batches[len(batches)-1]
			inProgress[e.InstanceId], *last = true, append(*last, e.InstanceId)
			slices.Sort(*last)
		}
	}
	return batches
}

// planTapedDiff returns 1 if it compared a plan with the diff, and 0 if the diff is of nothing that Deploy would send.
func (r *cluster) planTapedDiff(call tapedCall) (compared int) {
	if slices.Contains([]string{"to 0 instances", "only an instance out of range", "no settings", "invalid config", "not a service"}, call.Step) {
		return 0
	}
	var args aurora.ReadOnlySchedulerGetJobUpdateDiffArgs
	r.decodeTaped(call.Request, &args)
	plan, diff := r.plan(tillFor(args.Request), kiruna.DeployOptions{}), r.tapedReply(call).Result_.GetJobUpdateDiffResult_
	var want [][]int32
	for _, groups := range [][]*aurora.ConfigGroup{diff.Add, diff.Update, diff.Remove, diff.Unchanged} {
		var ranges []*aurora.Range
		for _, group := range groups {
			ranges = append(ranges, group.Instances...)
		}
		ids, err := task.RangeIDs(ranges)
		r.OK(err)
		want = append(want, slices.Sorted(slices.Values(ids)))
	}
	r.Equal(call.Step, [][]int32{plan.Added, plan.Updated, plan.Removed, plan.Unchanged}, want)
	return 1
}

// tillLike returns a till with a recorded job's name, count and version.
func tillLike(config *aurora.TaskConfig, count int32) kiruna.Job {
	job := till(int(count), config.ExecutorConfig.Data)
	job.Name = config.Job.Name
	return job
}

// tillFor returns a till with a recorded request's strategy and scope. Its update tolerates a version that crashes.
func tillFor(request *aurora.JobUpdateRequest) kiruna.Job {
	job, settings := tillLike(request.TaskConfig, request.InstanceCount), request.Settings
	job.Update = kiruna.Update{Watch: time.Second, MaxFailedInstances: job.Instances}
	switch strategy := settings.UpdateStrategy; {
	case strategy == nil && settings.WaitForBatchCompletion:
		job.Update.BatchSize = int(settings.UpdateGroupSize)
	case strategy == nil:
		job.Update.Queue = int(settings.UpdateGroupSize)
	case strategy.BatchStrategy != nil:
		job.Update.BatchSize = int(strategy.BatchStrategy.GroupSize)
	default:
		for _, size := range strategy.VarBatchStrategy.GroupSizes {
			job.Update.Batches = append(job.Update.Batches, int(size))
		}
	}
	for _, only := range settings.UpdateOnlyTheseInstances {
		job.Update.Only = append(job.Update.Only, kiruna.InstanceRange{First: int(only.First), Last: int(only.Last)})
	}
	return job
}

func (r *cluster) readTape(archive fs.FS, name string) (calls []tapedCall) {
	data, err := fs.ReadFile(archive, name)
	r.OK(err)
	for line := range bytes.Lines(data) {
		var call tapedCall
		r.OK(json.Unmarshal(line, &call))
		calls = append(calls, call)
	}
	return calls
}

func (r *cluster) tapedReply(call tapedCall) *aurora.Response {
	var result aurora.ReadOnlySchedulerGetJobUpdateDetailsResult // every RPC's result has this shape
	r.decodeTaped(call.Response, &result)
	return result.Success
}

func (r *cluster) decodeTaped(message []byte, into thrift.TStruct) {
	protocol := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportR(bytes.NewReader(message)), nil)
	_, _, _, err := protocol.ReadMessageBegin(r.Ctx)
	r.OK(err)
	r.OK(into.Read(r.Ctx, protocol))
}
