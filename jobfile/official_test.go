package jobfile_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
)

// official returns a job that has more keys on line 2.
func official(more string) string {
	return `{"role": "r", "environment": "prod", "task": {"resources": {"cpu": 1, "ram": 1048576, "disk": 1048576}, ` +
		`"processes": [{"name": "p", "cmdline": "run {{thermos.ports[http]}}"}]}, "name": "n",` + "\n" + more + "}"
}

func TestOfficialInspectOutput(t *testing.T) {
	text := samples(t)["testdata/official-inspect.json"]
	want := []kiruna.Job{{
		Role: "shop", Environment: "prod", Name: "till", Service: true, Instances: 30, MaxTaskFailures: 1,
		CPU: 1, RAM: 256, Disk: 1024, Tier: "preferred", Production: true, Priority: 2, Contact: "till@example.com",
		Constraints: []kiruna.Constraint{{Name: "host", Limit: 1}, {Name: "rack", Values: []string{"r1", "r2"}, Negated: true}},
		Metadata:    []kiruna.KeyValue{{Key: "mood", Value: "😀 a/b"}},
		Processes: []kiruna.Process{
			{Name: "unpack", Command: "tar xf till.tar", MaxFailures: new(0)},
			{
				Name: "serve", Command: "./till {{thermos.ports[http]}} {{thermos.ports[health]}}", Daemon: true,
				MinDuration: new(10 * time.Second),
				Logs:        &kiruna.ProcessLogs{Destination: "both", Rotate: true, MaxBytes: 1000, Backups: new(2)},
			},
		},
		Order:       [][]string{{"unpack", "serve"}},
		HealthCheck: &kiruna.HealthCheck{Interval: 2500 * time.Millisecond, MaxFailures: 3},
		Announce:    &kiruna.Announce{PrimaryPort: "http", Portmap: map[string]string{"aurora": "http"}},
		Partition:   &kiruna.PartitionPolicy{Reschedule: true, Delay: time.Minute},
		SLA:         &kiruna.SLAPolicy{Count: new(25), Duration: 5 * time.Minute},
		Image:       &kiruna.Image{Name: "shop/till", Tag: "1"},
		Volumes:     []kiruna.Volume{{HostPath: "/etc/ssl", ContainerPath: "/ssl", ReadOnly: true}},
		Update: kiruna.Update{
			Batches: []int{1, 5}, AutoPause: true, Watch: 45 * time.Second, Pulse: time.Minute, SLAAware: true,
			MaxPerInstanceFailures: 1, MaxFailedInstances: 2,
		},
	}}
	for _, text := range []string{text, `{"jobs": [` + text + `]}`} {
		jobs, warnings := read(t, text)
		wantProblems(t, warnings, `f:1: cluster: "north" does not choose the cluster`,
			"f:11: task.processes[0].max_failures: ", "f:12: task.processes[1].daemon: ")
		equal(t, jobs, want)
	}
}

// A Thermos payload is a job in the official schema, so reading one must give the job that compiles to it.
func TestOfficialReadsOurPayload(t *testing.T) {
	payload := func(job kiruna.Job) string {
		config, err := job.Config()
		if err != nil {
			t.Fatal(err)
		}
		return config.TaskConfig.ExecutorConfig.Data
	}
	for _, job := range everyField() {
		if len(job.Processes) > 0 {
			jobs, _ := read(t, payload(job))
			equal(t, payload(jobs[0]), payload(job))
		}
	}
}

func TestOfficialUpdates(t *testing.T) {
	const watch = 45 * time.Second
	for config, want := range map[string]kiruna.Update{
		``: {Queue: 1, Watch: watch},
		`"watch_secs": 0, "rollback_on_failure": false`:                        {Queue: 1, NoWatch: true, NoRollback: true},
		`"batch_size": 3, "wait_for_batch_completion": true`:                   {BatchSize: 3, Watch: watch},
		`"update_strategy": {"batch_size": 3}`:                                 {Queue: 3, Watch: watch},
		`"update_strategy": {"batch_size": 3, "autopause_after_batch": false}`: {BatchSize: 3, Watch: watch},
	} {
		jobs, _ := read(t, official(`"update_config": {`+config+`}`))
		equal(t, jobs[0].Update, want)
	}
}

func TestOfficialContainers(t *testing.T) {
	const docker = `{"image": "i:1", "parameters": [{"name": "env", "value": "A=1"}]}`
	for _, container := range []string{docker, `{"docker": ` + docker + `}`} {
		jobs, _ := read(t, official(`"container": `+container))
		equal(t, jobs[0].Docker, &kiruna.Docker{Image: "i:1", Parameters: []kiruna.KeyValue{{Key: "env", Value: "A=1"}}})
	}
	jobs, _ := read(t, official(`"container": {"image": {"name": "i", "image_id": "sha"}, "volumes": []}`))
	equal(t, jobs[0].Image, &kiruna.Image{Name: "i", AppcID: "sha"})
}

func TestOfficialCustomExecutor(t *testing.T) {
	jobs, warnings := read(t, official(`"executor_config": {"name": "compose", "data": "d"}`))
	wantProblems(t, warnings, "f:1: task.processes: are not run")
	equal(t, jobs, []kiruna.Job{{
		Role: "r", Environment: "prod", Name: "n", Instances: 1, MaxTaskFailures: 1, CPU: 1, RAM: 1, Disk: 1,
		Ports: []string{"http"}, Executor: &kiruna.Executor{Name: "compose", Data: "d"},
		Update: kiruna.Update{Queue: 1, Watch: 45 * time.Second},
	}})
}

func TestOfficialSettingsWithNoEffect(t *testing.T) {
	jobs, warnings := read(t, official(`"health_check_config": {"interval_secs": 3}, "lifecycle": {"http": {"port": "admin"}},
		"enable_hooks": true, "task_links": {"a": "b"}`))
	wantProblems(t, warnings, "f:1: task: is passed to Thermos whole", "f:2: health_check_config: has no effect", "f:2: lifecycle: has no effect",
		"f:3: enable_hooks: is ignored", "f:3: task_links: is ignored")
	equal(t, jobs[0].HealthCheck, nil)
}

func TestOfficialNameDefaultsToTheTasks(t *testing.T) {
	jobs, warnings := read(t, strings.Replace(official(`"service": true`), `"name": "n",`, "", 1))
	wantProblems(t, warnings, `f:1: name: is not given, so the job is named "p"`)
	equal(t, jobs[0].Name, "p")
}

func TestOfficialKeysOfOldClients(t *testing.T) {
	const old = "is a key of old Aurora clients; "
	refusals{
		"restart_threshold": {official(`"update_config": {"restart_threshold": 60}`), `f:2: update_config: "restart_threshold" ` + old + "remove it"},
		"endpoint":          {official(`"health_check_config": {"Endpoint": "/"}`), `f:2: health_check_config: "Endpoint" ` + old + "move it"},
		"response":          {official(`"health_check_config": {"expected_response": ""}`), `f:2: health_check_config: "expected_response" ` + old},
		"daemon":            {official(`"daemon": true`), `f:2: "daemon" ` + old + "use service"},
		"not in our format": {native + "daemon: true", `f:8: unknown key "daemon"`},
	}.run(t)
}

func TestOfficialEmptyCommand(t *testing.T) {
	text := official(`"container": {"image": "till:1"}`)
	jobs, warnings := read(t, strings.Replace(text, "run {{thermos.ports[http]}}", "", 1))
	wantProblems(t, warnings, "f:1: task: is passed to Thermos whole")
	equal(t, strings.Contains(jobs[0].Executor.Data, `"cmdline":""`), true)
	wantErrors(t, strings.Replace(text, `, "cmdline": "run {{thermos.ports[http]}}"`, "", 1), "f:1: task.processes[0].cmdline: is required")
}

func TestOfficialRefusals(t *testing.T) {
	refusals{
		"misspelt":       {official(`"instancs": 2`), `f:2: unknown key "instancs"; did you mean "instances"?`},
		"zero instances": {official(`"instances": 0`), "f:2: instances: must not be zero"},
		"empty name":     {strings.Replace(official(`"tier": "t"`), `"n"`, `""`, 1), "f:1: name: must not be zero or empty"},
		"RAM in MB":      {strings.Replace(official(`"tier": "t"`), "1048576", "512", 1), "f:1: task.resources.ram: is in bytes"},
		"bad limit":      {official(`"constraints": {"host": "limit:x"}`), `f:2: constraints.host: the limit "x"`},
		"others' hosts":  {official(`"constraints": {"dedicated": "db/a"}`), `f:2: constraints.dedicated: only role "db"`},
		"template":       {official(`"container": {"image": "{{docker.image[a][b]}}"}`), "f:2: container.image: has a {{placeholder}}"},
		"bad cron":       {official(`"cron_schedule": "@daily"`), "f:2: cron_schedule: "},
		"no duration":    {official(`"sla_policy": {"count": 0}`), "f:2: sla_policy.duration_secs: is required"},
		"endless watch":  {official(`"update_config": {"watch_secs": 1e30}`), `f:2: update_config.watch_secs: "1e30" is out of range`},
		"two sizes": {
			official(`"update_config": {"batch_size": 2, "update_strategy": {"batch_size": 3}}`),
			"f:2: update_config.update_strategy: cannot be combined",
		},
	}.run(t)
}
