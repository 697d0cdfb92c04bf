package monitor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// script answers each call with a result or a refusal.
type script func(args thrift.TStruct) (*aurora.Result_, error)

func (s script) Call(_ context.Context, _ string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	found, err := s(args)
	resp := &aurora.Response{ResponseCode: aurora.ResponseCode_OK, Result_: found}
	switch r := result.(type) {
	case *aurora.ReadOnlySchedulerGetJobUpdateSummariesResult:
		r.Success = resp
	case *aurora.ReadOnlySchedulerGetTasksWithoutConfigsResult:
		r.Success = resp
	case *aurora.AuroraAdminMaintenanceStatusResult:
		r.Success = resp
	}
	return thrift.ResponseMeta{}, err
}

type refusalError aurora.ResponseCode

func (r refusalError) Error() string { return aurora.ResponseCode(r).String() }

func scripted(s script) scheduler {
	return scheduler{client: s, codeOf: func(err error) aurora.ResponseCode {
		if r, ok := errors.AsType[refusalError](err); ok {
			return aurora.ResponseCode(r)
		}
		return aurora.ResponseCode_OK
	}}
}

func job(name string) aurora.JobKey { return aurora.JobKey{Role: "r", Environment: "e", Name: name} }

func TestMalformedSummaryFailsOnlyItsOwnJob(t *testing.T) {
	good, bad := job("good"), job("bad")
	s := scripted(func(thrift.TStruct) (*aurora.Result_, error) {
		return &aurora.Result_{GetJobUpdateSummariesResult_: &aurora.GetJobUpdateSummariesResult_{UpdateSummaries: []*aurora.JobUpdateSummary{
			{Key: &aurora.JobUpdateKey{Job: &bad, ID: "1"}},
			{Key: &aurora.JobUpdateKey{Job: &good, ID: "1"}, State: &aurora.JobUpdateState{}},
		}}}, nil
	})
	answered := 0
	filters := []UpdateFilter{ActiveUpdates(good, ""), ActiveUpdates(bad, "")}
	(&summaryPoll{scheduler: s}).fetch(t.Context(), filters, func(f UpdateFilter, found []*aurora.JobUpdateSummary, err error) {
		answered++
		if ok := err == nil && len(found) == 1; ok != (f.job == good) {
			t.Errorf("%s: got %v, %v", f.job.Name, found, err)
		}
	})
	if answered != 2 {
		t.Errorf("%d answers, want 2", answered)
	}
}

func TestRefusedKeyIsIsolatedInFewRequests(t *testing.T) {
	hosts := make([]string, 256)
	for i := range hosts {
		hosts[i] = string(rune(i))
	}
	for _, tt := range []struct {
		code             aurora.ResponseCode
		bad              []string
		requests, failed int
	}{
		{aurora.ResponseCode_ERROR, hosts[77:78], 19, 1},
		{aurora.ResponseCode_ERROR, hosts[:2], 5, 2},
		{aurora.ResponseCode_ERROR, hosts, 6, 256},
		{aurora.ResponseCode_AUTH_FAILED, hosts[77:78], 1, 256},
	} {
		requests, failed := 0, 0
		s := scripted(func(args thrift.TStruct) (*aurora.Result_, error) {
			requests++
			asked := args.(*aurora.AuroraAdminMaintenanceStatusArgs).Hosts.HostNames
			if slices.ContainsFunc(asked, func(host string) bool { return slices.Contains(tt.bad, host) }) {
				return nil, refusalError(tt.code)
			}
			return &aurora.Result_{MaintenanceStatusResult_: &aurora.MaintenanceStatusResult_{}}, nil
		})
		inChunks(len(hosts), s.readModes)(t.Context(), hosts, func(_ string, _ aurora.MaintenanceMode, err error) {
			if err != nil {
				failed++
			}
		})
		if requests != tt.requests || failed != tt.failed {
			t.Errorf("%v for %d keys: %d failed in %d requests, want %d in %d", tt.code, len(tt.bad), failed, requests, tt.failed, tt.requests)
		}
	}
}

func TestPartsOfJobsShareARequestApartFromWholeJobs(t *testing.T) {
	var (
		mu    sync.Mutex
		asked [][]int32
	)
	s := scripted(func(args thrift.TStruct) (*aurora.Result_, error) {
		mu.Lock()
		defer mu.Unlock()
		q := args.(*aurora.ReadOnlySchedulerGetTasksWithoutConfigsArgs).Query
		asked = append(asked, q.InstanceIds)
		var tasks []*aurora.ScheduledTask
		for _, key := range q.JobKeys {
			for _, id := range []int32{3, 2, 1, 0} {
				if q.InstanceIds == nil || slices.Contains(q.InstanceIds, id) {
					tasks = append(tasks, &aurora.ScheduledTask{AssignedTask: &aurora.AssignedTask{InstanceId: id, Task: &aurora.TaskConfig{Job: key}}})
				}
			}
		}
		return &aurora.Result_{ScheduleStatusResult_: &aurora.ScheduleStatusResult_{Tasks: tasks}}, nil
	})
	keys := []TaskKey{JobTasks(job("a"), 2, 0), JobTasks(job("a"), 1), JobTasks(job("b"), 1), JobTasks(job("a"))}
	want := map[TaskKey][]int32{keys[0]: {0, 2}, keys[1]: {1}, keys[2]: {1}, keys[3]: {0, 1, 2, 3}}
	s.fetchTasks(nil)(t.Context(), keys, func(key TaskKey, tasks []*aurora.ScheduledTask, err error) {
		if err != nil || !slices.EqualFunc(tasks, want[key], func(t *aurora.ScheduledTask, id int32) bool {
			return t.AssignedTask.InstanceId == id && *t.AssignedTask.Task.Job == key.job
		}) {
			t.Errorf("got %v, %v; want instances %v", tasks, err, want[key])
		}
	})
	if slices.SortFunc(asked, slices.Compare); !slices.EqualFunc(asked, [][]int32{nil, {0, 1, 2}}, slices.Equal) {
		t.Errorf("asked for instances %v", asked)
	}
}
