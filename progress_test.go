package kiruna_test

import (
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// recordedDetails reads every update's details from the conversations with scheduler 0.27.0, less task configs and
// timestamps. Each is named by its recording and line.
func recordedDetails(t testing.TB) map[string]*aurora.JobUpdateDetails {
	t.Helper()
	data, err := os.ReadFile("testdata/update-details.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]*aurora.JobUpdateDetails{}
	for line := range strings.Lines(string(data)) {
		var r struct {
			Name    string
			Details *aurora.JobUpdateDetails
		}
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		all[r.Name] = r.Details
	}
	return all
}

// tally is the part of a Progress that the tables below spell out.
type tally struct {
	Status                             string
	Seq, Batch, Batches                int
	Updated, Failed, RolledBack, Total int
}

func tallyOf(p kiruna.Progress) tally {
	status := p.Status.String()
	if p.AutoPaused {
		status = "auto"
	}
	return tally{status, p.Seq, p.Batch, p.Batches, p.Updated, p.Failed, p.RolledBack, p.Total}
}

// The expectations are model-labelled, from each scenario's request and events and not from UpdateProgress. At the
// nth auto-pause the batch is n, and an update that succeeds after n pauses has n+1 batches.
func TestUpdateProgressOnRecordings(t *testing.T) {
	const (
		auto, done, back = "auto", "ROLLED_FORWARD", "ROLLED_BACK"
		rolling, pulse   = "ROLLING_FORWARD", "ROLL_FORWARD_AWAITING_PULSE"
	)
	want := map[string]tally{ // status, seq, batch, batches, updated, failed, rolled back, total
		"autopause-batch-exact:5":             {auto, 2, 1, 2, 2, 0, 0, 4},
		"autopause-batch-exact:8":             {done, 4, 2, 2, 4, 0, 0, 4},
		"autopause-batch:5":                   {auto, 2, 1, 3, 2, 0, 0, 5},
		"autopause-batch:8":                   {auto, 4, 2, 3, 4, 0, 0, 5},
		"autopause-batch:11":                  {done, 6, 3, 3, 5, 0, 0, 5},
		"autopause-crash-no-rollback:5":       {"FAILED", 2, 1, 2, 0, 1, 0, 2},
		"autopause-crash-single-batch:6":      {back, 3, 1, 1, 0, 1, 2, 2},
		"autopause-crash-tolerated:5":         {auto, 2, 1, 3, 0, 1, 0, 3},
		"autopause-crash-tolerated:8":         {auto, 4, 2, 3, 0, 2, 0, 3},
		"autopause-crash-tolerated:11":        {done, 6, 3, 3, 0, 3, 0, 3},
		"autopause-crash-variable:5":          {auto, 2, 1, 3, 0, 1, 0, 6},
		"autopause-crash-variable:8":          {auto, 4, 2, 3, 0, 3, 0, 6},
		"autopause-crash-variable:11":         {done, 6, 3, 3, 0, 6, 0, 6},
		"autopause-crash:6":                   {back, 3, 1, 2, 0, 1, 2, 4},
		"autopause-grow-same-config:5":        {auto, 2, 1, 2, 2, 0, 0, 3},
		"autopause-grow-same-config:8":        {done, 4, 2, 2, 3, 0, 0, 3},
		"autopause-manual:5":                  {"ROLL_FORWARD_PAUSED", 2, 1, 3, 0, 0, 0, 3},
		"autopause-manual:9":                  {auto, 4, 1, 3, 1, 0, 0, 3},
		"autopause-manual:15":                 {auto, 6, 2, 3, 2, 0, 0, 3},
		"autopause-manual:20":                 {back, 8, 2, 3, 2, 0, 2, 3},
		"autopause-new-job:3":                 {auto, 2, 1, 2, 1, 0, 0, 3},
		"autopause-new-job:6":                 {done, 4, 2, 2, 3, 0, 0, 3},
		"autopause-no-wait:5":                 {auto, 2, 1, 3, 1, 0, 0, 3},
		"autopause-no-wait:8":                 {auto, 4, 2, 3, 2, 0, 0, 3},
		"autopause-no-wait:11":                {done, 6, 3, 3, 3, 0, 0, 3},
		"autopause-only-these-instances:5":    {auto, 2, 1, 2, 1, 0, 0, 3},
		"autopause-only-these-instances:8":    {done, 4, 2, 2, 3, 0, 0, 3},
		"autopause-shrink-same-config:5":      {auto, 2, 1, 2, 1, 0, 0, 3},
		"autopause-shrink-same-config:8":      {done, 4, 2, 2, 3, 0, 0, 3},
		"autopause-shrink:5":                  {auto, 2, 1, 3, 2, 0, 0, 5},
		"autopause-shrink:8":                  {auto, 4, 2, 3, 4, 0, 0, 5},
		"autopause-shrink:11":                 {done, 6, 3, 3, 5, 0, 0, 5},
		"autopause-single-batch:5":            {done, 2, 1, 1, 2, 0, 0, 2},
		"autopause-sla-aware:10":              {auto, 2, 1, 2, 2, 0, 0, 3},
		"autopause-sla-aware:15":              {done, 4, 2, 2, 3, 0, 0, 3},
		"autopause-task-lost-while-paused:6":  {auto, 2, 1, 3, 1, 0, 0, 3},
		"autopause-task-lost-while-paused:13": {auto, 4, 2, 3, 2, 0, 0, 3},
		"autopause-task-lost-while-paused:17": {done, 6, 3, 3, 3, 0, 0, 3},
		"autopause-variable-surplus:5":        {auto, 2, 1, 2, 1, 0, 0, 3},
		"autopause-variable-surplus:8":        {done, 4, 2, 2, 3, 0, 0, 3},
		"autopause-variable:5":                {auto, 2, 1, 3, 1, 0, 0, 6},
		"autopause-variable:8":                {auto, 4, 2, 3, 3, 0, 0, 6},
		"autopause-variable:11":               {done, 6, 3, 3, 6, 0, 0, 6},
		"coordinator-update:9":                {done, 2, 2, 2, 2, 0, 0, 2},
		"invalid-updates:30":                  {done, 2, 1, 1, 2, 0, 0, 2},
		"json-protocol:9":                     {done, 2, 2, 2, 2, 0, 0, 2},
		"pending-reasons:21":                  {rolling, 1, 1, 1, 0, 0, 0, 1},
		"update-batch:8":                      {done, 2, 3, 3, 5, 0, 0, 5},
		"update-batch:14":                     {done, 2, 2, 2, 5, 0, 0, 5},
		"update-batch:19":                     {done, 2, 0, 0, 5, 0, 0, 5},
		"update-controls:15":                  {"ABORTED", 4, 1, 2, 0, 0, 0, 2},
		"update-controls:55":                  {rolling, 3, 1, 2, 0, 0, 0, 2},
		"update-crash-no-rollback:5":          {"FAILED", 2, 1, 3, 0, 1, 0, 3},
		"update-crash-rollback:6":             {back, 3, 1, 3, 0, 1, 1, 3},
		"update-crash-rollback:11":            {back, 3, 1, 1, 0, 1, 1, 1},
		"update-crash-tolerated:7":            {done, 2, 2, 2, 0, 2, 0, 2},
		"update-crash-tolerated:14":           {done, 2, 1, 1, 1, 0, 0, 1},
		"update-create-and-noop:4":            {done, 2, 1, 1, 2, 0, 0, 2},
		"update-create-and-noop:11":           {done, 2, 1, 1, 1, 0, 0, 1},
		"update-create-and-noop:16":           {done, 2, 1, 1, 1, 0, 0, 1},
		"update-pulse:4":                      {pulse, 1, 0, 2, 0, 0, 0, 2},
		"update-pulse:14":                     {pulse, 5, 1, 2, 0, 0, 0, 2},
		"update-pulse:19":                     {pulse, 7, 2, 2, 1, 0, 0, 2},
		"update-pulse:23":                     {done, 9, 2, 2, 2, 0, 0, 2},
		"update-pulse:34":                     {"ABORTED", 6, 0, 2, 0, 0, 0, 2},
		"update-queries:38":                   {done, 2, 0, 0, 1, 0, 0, 1},
		"update-queries:39":                   {done, 2, 0, 0, 1, 0, 0, 1},
		"update-queries:40":                   {"ABORTED", 2, 0, 0, 0, 0, 0, 1},
		"update-queries:41a":                  {"ROLL_FORWARD_PAUSED", 2, 0, 0, 0, 0, 0, 1},
		"update-queries:41b":                  {"ABORTED", 2, 0, 0, 0, 0, 0, 1},
		"update-queries:41c":                  {done, 2, 0, 0, 1, 0, 0, 1},
		"update-queries:43":                   {done, 2, 0, 0, 1, 0, 0, 1},
		"update-queue:7":                      {done, 2, 0, 0, 4, 0, 0, 4},
		"update-sla-aware:12":                 {done, 2, 1, 1, 3, 0, 0, 3},
		"update-variable-batch:9":             {done, 2, 4, 4, 6, 0, 0, 6},
	}
	got := map[string]tally{}
	for name, details := range recordedDetails(t) {
		got[name] = tallyOf(kiruna.UpdateProgress(details))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("progress (-want +got):\n%s", diff)
	}
}

func TestUpdateProgressOfEditedRecordings(t *testing.T) {
	addEvent := func(d *aurora.JobUpdateDetails, id int32, action aurora.JobUpdateAction) {
		d.InstanceEvents = append(d.InstanceEvents, &aurora.JobInstanceUpdateEvent{InstanceId: id, Action: action})
	}
	for name, tt := range map[string]struct {
		edit func(*aurora.JobUpdateDetails)
		want tally
	}{
		"the last outcome is not stored yet": {
			func(d *aurora.JobUpdateDetails) { d.InstanceEvents = d.InstanceEvents[:7] },
			tally{"auto", 4, 2, 3, 3, 0, 0, 5},
		},
		"the first batch was right already": {
			func(d *aurora.JobUpdateDetails) { d.InstanceEvents = d.InstanceEvents[4:] },
			tally{"auto", 4, 2, 3, 4, 0, 0, 5},
		},
		"an updated instance fails on replay": {
			func(d *aurora.JobUpdateDetails) { addEvent(d, 0, aurora.JobUpdateAction_INSTANCE_UPDATE_FAILED) },
			tally{"auto", 4, 2, 3, 3, 1, 0, 5},
		},
		"an updated instance has its SLA checked on replay": {
			func(d *aurora.JobUpdateDetails) { addEvent(d, 3, aurora.JobUpdateAction_INSTANCE_UPDATING) },
			tally{"auto", 4, 2, 3, 4, 0, 0, 5},
		},
		"a person pauses in the scheduler's words": {
			func(d *aurora.JobUpdateDetails) { d.UpdateEvents[3].User = new("mallory") },
			tally{"ROLL_FORWARD_PAUSED", 4, 2, 3, 4, 0, 0, 5},
		},
		"a range is absurd": {
			func(d *aurora.JobUpdateDetails) { d.Update.Instructions.DesiredState.Instances[0].Last = math.MaxInt32 },
			tally{"auto", 4, 0, 0, 0, 0, 0, 0},
		},
	} {
		t.Run(name, func(t *testing.T) {
			details := recordedDetails(t)["autopause-batch:8"]
			tt.edit(details)
			if got := tallyOf(kiruna.UpdateProgress(details)); got != tt.want {
				t.Errorf("got %+v, want %+v", got, tt.want)
			}
		})
	}
}

// Programs read this JSON, so its names are fixed.
func TestProgressJSON(t *testing.T) {
	p := kiruna.UpdateProgress(recordedDetails(t)["autopause-crash-no-rollback:5"])
	p.Key.ID = "u1"
	p.Problems = []kiruna.Problem{{Instance: 0, TaskID: "t1", Status: aurora.ScheduleStatus_FAILED, Message: "exit 1"}}
	got, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	key, err := json.Marshal(p.Key)
	if err != nil {
		t.Fatal(err)
	}
	want := `{"key":` + string(key) + `,"seq":2,"status":"FAILED","batch":1,"batches":2,"updated":0,"failed":1,"total":2,` +
		`"rolled_back":0,"auto_paused":false,"message":"Latest failure: instance 0 exited.",` +
		`"instances":[{"id":0,"batch":1,"state":"FAILED"},{"id":1,"batch":2,"state":"WAITING"}],` +
		`"problems":[{"instance":0,"task_id":"t1","status":"FAILED","message":"exit 1"}]}`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	var again kiruna.Progress
	if err := json.Unmarshal(got, &again); err != nil || !cmp.Equal(again, p) {
		t.Errorf("read back as %+v, %v", again, err)
	}
}

func TestProgressStringQuotesMessages(t *testing.T) {
	p := kiruna.UpdateProgress(recordedDetails(t)["autopause-manual:5"])
	p.Problems = []kiruna.Problem{{Instance: 2, Status: aurora.ScheduleStatus_FAILED, Message: "\x1b[2J\nbye"}}
	want := `ROLL_FORWARD_PAUSED (by "aurora": "by hand"), batch 1/3, 0 of 3 instances updated; instance 2 FAILED: "\x1b[2J\nbye"`
	if got := p.String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func FuzzUpdateProgress(f *testing.F) {
	for _, details := range recordedDetails(f) {
		seed, err := json.Marshal(details)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Add([]byte(`null`))
	f.Add([]byte(`{"update":{"summary":{"key":{}},"instructions":{"initialState":[null]}},"updateEvents":[null],"instanceEvents":[null]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var details *aurora.JobUpdateDetails
		if json.Unmarshal(data, &details) != nil {
			t.Skip()
		}
		p := kiruna.UpdateProgress(details)
		if p.Batch > p.Batches || p.Batches > p.Total || p.Total != len(p.Instances) ||
			p.Updated+p.Failed > p.Total || p.RolledBack > p.Total {
			t.Errorf("counts disagree: %+v", tallyOf(p))
		}
		if p.Status == aurora.JobUpdateStatus_ROLLED_FORWARD && (p.Updated+p.Failed != p.Total || p.Batch != p.Batches) {
			t.Errorf("succeeded with work left: %+v", tallyOf(p))
		}
	})
}
