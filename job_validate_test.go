package kiruna_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// invalidFieldsOf returns the fields that Validate complains of, separated by spaces.
func invalidFieldsOf(t *testing.T, job kiruna.Job) string {
	t.Helper()
	err := job.Validate()
	_, configErr := job.Config()
	_, requestErr := job.UpdateRequest()
	wantSameJobPart(t, []error{configErr, requestErr}, []error{err, err})
	invalid, ok := errors.AsType[*kiruna.ValidationError](err)
	if !ok {
		return ""
	}
	var fields []string
	for _, problem := range invalid.Fields {
		fields = append(fields, problem.Field)
	}
	return strings.Join(fields, " ")
}

func TestAJobCannotHaveTheNameOfALease(t *testing.T) {
	job := kiruna.Job{Role: "r", Environment: "prod", Name: "till.kiruna-lease", CPU: 1, RAM: 1, Disk: 1}
	job.Docker = &kiruna.Docker{Image: "till"}
	if err := job.Validate(); err == nil || !strings.Contains(err.Error(), "is the name of a lease") {
		t.Errorf("got %v", err)
	}
}

func TestValidateReportsEveryProblem(t *testing.T) {
	wantSameJobPart(t, invalidFieldsOf(t, kiruna.Job{}), "role environment name cpu ram disk processes")
}

func TestValidateFields(t *testing.T) {
	type job = kiruna.Job
	tooBig := math.MaxInt32
	tooBig++ // negative where int has 32 bits, and so just as bad
	for _, c := range []struct {
		want   string
		change func(*job)
	}{
		{"", func(j *job) { j.Environment, j.Tier, j.Instances, j.GPU, j.Priority = "qa", "gold", 100000, 8, -1 }},
		{"", func(j *job) { j.Instances, j.Update.MaxPerInstanceFailures = 4000, 1000 }},
		{"", func(j *job) { j.SLA = &kiruna.SLAPolicy{Count: new(5), Duration: 24 * time.Hour} }},
		{"", func(j *job) { j.Instances, j.SLA = 20, &kiruna.SLAPolicy{Percentage: new(95.0)} }},
		{"", func(j *job) { j.Constraints = []kiruna.Constraint{{Name: "dedicated", Values: []string{"*/db"}}} }},
		{"role environment name", func(j *job) { j.Role, j.Environment, j.Name = "a b", "prod\n", strings.Repeat("x", 256) }},
		{"owner tier", func(j *job) { j.Owner, j.Tier = new("a/b"), "é" }},
		{"instances max_task_failures", func(j *job) { j.Instances, j.MaxTaskFailures = -1, -2 }},
		{"instances gpu ip_addr", func(j *job) { j.Instances, j.GPU, j.IPAddr = tooBig, tooBig, -1 }},
		{"cpu", func(j *job) { j.CPU = math.NaN() }},
		{"cpu", func(j *job) { j.CPU = math.Inf(1) }},
		{"ram disk", func(j *job) { j.RAM, j.Disk = 1<<43, -1 }},
		{"ports[0] ports[1]", func(j *job) { j.Ports = []string{"8080", ""} }},
		{"ports[0]", func(j *job) { j.Ports, j.Announce = []string{"aurora"}, &kiruna.Announce{} }},
		{"contact metadata[0].key links", func(j *job) {
			j.Contact, j.Metadata, j.Links = "\xff", []kiruna.KeyValue{{}}, map[string]string{"a": "\xff"}
		}},
		{"constraints[0] constraints[1] constraints[2].negated constraints[3] constraints[4].values[0]", func(j *job) {
			j.Constraints = []kiruna.Constraint{
				{Name: "a"}, {Name: "a", Limit: 1, Values: []string{"x"}}, {Name: "a", Limit: 1, Negated: true},
				{Name: "dedicated", Limit: 1}, {Name: "dedicated", Values: []string{"db/main"}},
			}
		}},
		{"sla sla.status_key", func(j *job) { j.SLA = &kiruna.SLAPolicy{StatusKey: "k"} }},
		{"sla.percentage sla.duration", func(j *job) { j.SLA = &kiruna.SLAPolicy{Percentage: new(math.NaN()), Duration: 1} }},
		{"sla.percentage", func(j *job) { j.Instances, j.SLA = 2, &kiruna.SLAPolicy{Percentage: new(95.0)} }},
		{"sla.count", func(j *job) { j.Instances, j.SLA = 2, &kiruna.SLAPolicy{Count: new(2)} }},
		{"sla.coordinator", func(j *job) { j.SLA = &kiruna.SLAPolicy{Coordinator: "host:80"} }},
		{"partition.delay", func(j *job) { j.Partition = &kiruna.PartitionPolicy{Delay: -time.Second} }},
		{"executor.name executor.data", func(j *job) { j.Executor = &kiruna.Executor{Data: "d"} }},
		{"executor", func(j *job) { j.Processes, j.Executor = nil, &kiruna.Executor{Name: aurora.AURORA_EXECUTOR_NAME} }},
		{"announce", func(j *job) { j.Processes, j.Docker, j.Announce = nil, &kiruna.Docker{Image: "i"}, &kiruna.Announce{} }},
		{"docker.image image", func(j *job) { j.Docker, j.Image = &kiruna.Docker{}, &kiruna.Image{Name: "i", Tag: "t"} }},
		{"", func(j *job) { j.Docker = &kiruna.Docker{Image: "[::1]:5000/shop/till_x:1.0-@sha256:0a"} }},
		{"", func(j *job) { j.Image = &kiruna.Image{Name: "r.invalid:5000/till", Tag: "V1.4_rc-1@sha256:0a"} }},
		{"docker.image", func(j *job) { j.Docker = &kiruna.Docker{Image: "till:${TAG}"} }},
		{"docker.image", func(j *job) { j.Docker = &kiruna.Docker{Image: "till:"} }},
		{"image.name image.tag", func(j *job) { j.Image = &kiruna.Image{Name: "$REGISTRY/till", Tag: "${TAG}"} }},
		{"image.tag", func(j *job) { j.Image = &kiruna.Image{Name: "till", Tag: "feature/x"} }},
		{"image.appc_id", func(j *job) { j.Image = &kiruna.Image{Name: "till", AppcID: "{{id}}"} }},
		{"processes[0].name", func(j *job) { j.Processes[0].Name = "cpu100%" }},
		{"image volumes[0].container_path uris[0].uri", func(j *job) {
			j.Image, j.Volumes, j.URIs = &kiruna.Image{Name: "i"}, []kiruna.Volume{{HostPath: "/"}}, []kiruna.FetchURI{{}}
		}},
		{"", func(j *job) { j.Cron = "*/15 0-6 * * MON" }},
		{"cron", func(j *job) { j.Cron = "@daily" }},
		{"cron_collision cron", func(j *job) {
			j.Service, j.Cron, j.CronCollision = true, "* * * * *", aurora.CronCollisionPolicy_RUN_OVERLAP
		}},
		{"processes[1].command processes[1].name processes[2].name processes[2].min_duration", func(j *job) {
			j.Processes = append(j.Processes, kiruna.Process{Name: "serve"}, kiruna.Process{Name: ".x", Command: "x", MinDuration: new(time.Millisecond)})
		}},
		{"processes[0].logs.destination processes[0].logs.rotate", func(j *job) {
			j.Processes[0].Logs = &kiruna.ProcessLogs{Destination: "syslog", MaxBytes: 1}
		}},
		{"health_check health_check.endpoint health_check.expected_status health_check.timeout", func(j *job) {
			j.HealthCheck = &kiruna.HealthCheck{Endpoint: "ready", ExpectedStatus: 7, Timeout: -1}
		}},
		{"health_check.command health_check.command", func(j *job) {
			j.Announce, j.HealthCheck = &kiruna.Announce{}, &kiruna.HealthCheck{Command: "nc {{thermos.ports[aurora]}}", Endpoint: "/"}
		}},
		{"lifecycle.port", func(j *job) { j.Lifecycle = &kiruna.Lifecycle{} }},
		{"lifecycle.disabled", func(j *job) { j.Lifecycle = &kiruna.Lifecycle{Disabled: true, Port: "p"} }},
		{"announce.portmap announce.portmap", func(j *job) { j.Announce = &kiruna.Announce{Portmap: map[string]string{"a": "a", "b": "70000"}} }},
		{"update.batches[1] update update.auto_pause", func(j *job) { j.Update = kiruna.Update{Queue: 1, Batches: []int{1, 0}, AutoPause: true} }},
		{"update.watch update.no_watch update.pulse", func(j *job) { j.Update = kiruna.Update{Watch: 25 * 24 * time.Hour, NoWatch: true, Pulse: -1} }},
		{"update.sla_aware update.only[0].last", func(j *job) {
			j.Update = kiruna.Update{SLAAware: true, Only: []kiruna.InstanceRange{{First: 2, Last: 1}}}
		}},
	} {
		t.Run(c.want, func(t *testing.T) {
			j := smallestJob()
			c.change(&j)
			wantSameJobPart(t, invalidFieldsOf(t, j), c.want)
		})
	}
}

func TestValidateOrder(t *testing.T) {
	job := smallestJob()
	job.Processes = []kiruna.Process{
		{Name: "a", Command: "x"}, {Name: "b", Command: "x"}, {Name: "c", Command: "x"},
		{Name: "daemon", Command: "x", Daemon: true}, {Name: "final", Command: "x", Final: true},
		{Name: "e1", Command: "x", Ephemeral: true}, {Name: "e2", Command: "x", Ephemeral: true},
	}
	for orders, want := range map[string]string{
		"a b daemon, a c daemon, b e1 e2, final": "",
		"a nobody b":                             "order[0][1]",
		"a b, ":                                  "order[1]",
		"a a":                                    "order",
		"a b, b c, c a":                          "order",
		"daemon a":                               "order[0][1]",
		"e1 a":                                   "order[0][1]",
		"a final":                                "order[0][1]",
	} {
		job.Order = nil
		for order := range strings.SplitSeq(orders, ",") {
			job.Order = append(job.Order, strings.Fields(order))
		}
		if got := invalidFieldsOf(t, job); got != want {
			t.Errorf("%q: got problems with %q, want %q", orders, got, want)
		}
	}
}

func TestValidatePlaceholders(t *testing.T) {
	for command, valid := range map[string]bool{
		"run {{thermos.ports[a-b.c]}}{{mesos.instance}}": true,
		`echo '{"a":{"b":1}}' ${x} {{}} '{''{.Id}}'`:     true,
		"run {{thermos.port[http]}}":                     false,
		"run {{ mesos.instance }}":                       false,
		"run {{thermos.ports[]}}":                        false,
		"run {{thermos.ports[80]}}":                      false,
		"run {{thermos.ports[p{{mesos.instance}}]}}":     false,
		"docker inspect -f {{.Id}}":                      false,
		"run \x00":                                       false,
	} {
		job := smallestJob()
		job.Processes[0].Command = command + " --password hunter2"
		err := job.Validate()
		if (err == nil) != valid || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", command, err)
		}
	}
}
