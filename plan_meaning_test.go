package kiruna_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// fullTills returns jobs that between them set every field of a task configuration, and every key of Thermos data.
func fullTills() []kiruna.Job {
	jobs := make([]kiruna.Job, 4)
	for i := range jobs {
		job := till(3, "v1 {{thermos.ports[http]}}")
		job.Owner, job.Contact, job.GPU, job.IPAddr = new("ada"), "till@example.com", 1, 1
		job.Metadata = []kiruna.KeyValue{{Key: "team", Value: "coins"}, {Key: "team", Value: "notes"}}
		job.Links = map[string]string{"admin": "http://%host%/"}
		job.Constraints = []kiruna.Constraint{{Name: "host", Limit: 3}, {Name: "rack", Negated: true, Values: []string{"x", "y"}}}
		job.URIs = []kiruna.FetchURI{{URI: "http://files/till.tar", OutputFile: "till.tar"}}
		job.Partition = &kiruna.PartitionPolicy{Reschedule: true, Delay: time.Minute}
		job.Processes = append(job.Processes,
			kiruna.Process{Name: "fetch", Command: "true", Logs: &kiruna.ProcessLogs{Rotate: true}},
			kiruna.Process{Name: "unpack", Command: "true", Logs: &kiruna.ProcessLogs{}})
		job.Order = [][]string{{"fetch", "unpack", "serve"}}
		job.Announce, job.Lifecycle = &kiruna.Announce{ZKPath: "/till"}, &kiruna.Lifecycle{}
		job.HealthCheck, job.Ports = &kiruna.HealthCheck{}, []string{"health"}
		job.Production = i > 0
		jobs[i] = job
	}
	jobs[0].Image = &kiruna.Image{Name: "till", Tag: "1"}
	jobs[0].Volumes = []kiruna.Volume{{HostPath: "/a", ContainerPath: "a"}, {HostPath: "/b", ContainerPath: "b"}}
	jobs[1].Image, jobs[1].SLA = &kiruna.Image{Name: "till", AppcID: "sha512-0"}, &kiruna.SLAPolicy{Coordinator: "http://judge/", StatusKey: "go"}
	jobs[2].Docker = &kiruna.Docker{Image: "till:1", Parameters: []kiruna.KeyValue{{Key: "env", Value: "A=1"}, {Key: "env", Value: "A=2"}}}
	jobs[2].SLA = &kiruna.SLAPolicy{Count: new(1), Duration: time.Minute}
	jobs[3].SLA, jobs[3].HealthCheck = &kiruna.SLAPolicy{Percentage: new(50.0), Duration: time.Minute}, &kiruna.HealthCheck{Command: "true"}
	return jobs
}

// leavesOf lists the paths of a type's strings, numbers and switches, by their names in JSON.
func leavesOf(t reflect.Type, path string) (paths []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return leavesOf(t.Elem(), path)
	case reflect.Struct:
		for f := range t.Fields() {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			paths = append(paths, leavesOf(f.Type, path+"."+name)...)
		}
		return paths
	}
	return []string{path}
}

// changeLeaf changes the leaf of v at which *n, counted down, is zero, and returns its path. It returns "" if v has fewer.
func changeLeaf(random *rand.Rand, v reflect.Value, path string, n *int) (changed string) {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return ""
		}
		return changeLeaf(random, v.Elem(), path, n)
	case reflect.Struct:
		for i := 0; i < v.NumField() && changed == ""; i++ {
			name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
			changed = changeLeaf(random, v.Field(i), path+"."+name, n)
		}
		return changed
	case reflect.Slice:
		for i := 0; i < v.Len() && changed == ""; i++ {
			changed = changeLeaf(random, v.Index(i), path, n)
		}
		return changed
	}
	if *n--; *n != -1 {
		return ""
	}
	switch letter := string(rune('a' + random.IntN(26))); {
	case path == ".tier":
		v.SetString("revocable")
	case path == ".executorConfig.name":
		v.SetString("other")
	case v.Kind() == reflect.Map:
		v.SetMapIndex(v.MapKeys()[0], reflect.ValueOf(letter))
	case v.Kind() == reflect.String:
		v.SetString(v.String() + letter)
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.CanFloat():
		v.SetFloat(v.Float() + random.Float64()/1e6)
	case strings.HasSuffix(path, ".ram"), strings.HasSuffix(path, ".disk"):
		v.SetInt(v.Int() + []int64{-1, 1 << 20}[random.IntN(2)])
	default:
		v.SetInt(v.Int() + 1)
	}
	return path
}

// createAs creates a job as another tool would, in a role with ample quota.
func (r *cluster) createAs(config *aurora.TaskConfig, instances int32) {
	r.Helper()
	ample := []*aurora.Resource{{NumCpus: new(1e3)}, {RamMb: new(int64(1e6))}, {DiskMb: new(int64(1e6))}}
	rig.Must(r.Server.Admin().SetQuota(r.Ctx, config.Job.Role, &aurora.ResourceAggregate{Resources: ample}))
	r.OK(r.Client.CreateJob(r.Ctx, &aurora.JobConfiguration{Key: config.Job, TaskConfig: config, InstanceCount: instances}))
}

// wantChangeIn checks that a job which was stored with another configuration plans as changed under a path.
func wantChangeIn(t *testing.T, job kiruna.Job, stored *aurora.TaskConfig, path string) {
	t.Helper()
	onRig(t, func(r *cluster) {
		r.createAs(stored, 3)
		plan := r.plan(job, kiruna.DeployOptions{})
		under := func(c kiruna.FieldChange) bool { return strings.HasPrefix(c.Path, path) }
		if len(plan.Updated) != 3 || !slices.ContainsFunc(plan.Changes[0].Fields, under) {
			r.Errorf("no change under %s in the plan for\n%s\n%s", path, rig.Must(json.Marshal(stored)), plan)
		}
	}, auroratest.WithExecutors("other"))
}

func wantEveryLeaf[T any](t *testing.T, changed map[string]bool) {
	t.Helper()
	for _, path := range leavesOf(reflect.TypeFor[T](), "") {
		if !changed[path] {
			t.Errorf("%s was never changed", path)
		}
	}
}

func TestPlanSeesAChangeToEachField(t *testing.T) {
	rig.Long(t)
	random, changed := rand.New(rand.NewPCG(1, 0)), map[string]bool{}
	for _, job := range fullTills() {
		job.Production, job.Tier = true, "preferred"
		for i := 0; ; i++ {
			stored := rig.Must(job.Config()).TaskConfig
			path := changeLeaf(random, reflect.ValueOf(stored), "", new(i))
			if path == "" {
				break
			}
			if changed[path] = true; taskconfig.Same(stored, rig.Must(job.Config()).TaskConfig) {
				t.Errorf("a change to %s means the same", path)
			}
			switch field := strings.Split(path, ".")[1]; {
			case field == "job": // it is another job
			case field == "production": // the scheduler overwrites it
			case field == "tier" && job.SLA != nil: // the scheduler refuses it
			default:
				wantChangeIn(t, job, stored, field)
			}
		}
	}
	wantEveryLeaf[aurora.TaskConfig](t, changed)
}

func TestPlanSeesAChangeToEachKeyOfThermosData(t *testing.T) {
	rig.Long(t)
	random, changed := rand.New(rand.NewPCG(2, 0)), map[string]bool{}
	for _, job := range []kiruna.Job{fullTills()[0], fullTills()[3]} {
		for i := 0; ; i++ {
			stored := rig.Must(job.Config()).TaskConfig
			var payload thermos.Job
			if err := json.Unmarshal([]byte(stored.ExecutorConfig.Data), &payload); err != nil {
				t.Fatal(err)
			}
			path := changeLeaf(random, reflect.ValueOf(&payload), "", new(i))
			if path == "" {
				break
			}
			changed[path], stored.ExecutorConfig.Data = true, rig.Must(payload.Encode())
			if slices.Contains([]string{".cluster", ".name", ".task.name"}, path) {
				onRig(t, func(r *cluster) { r.wantNoRestart(job, stored) })
				continue
			}
			path, _, _ = strings.Cut(path, ".processes.")
			wantChangeIn(t, job, stored, "executorConfig.data"+strings.TrimSuffix(path, ".order"))
		}
	}
	wantEveryLeaf[thermos.Job](t, changed)
}

func TestPlanSeesTheOrderOfLists(t *testing.T) {
	jobs := fullTills()
	volumes, parameters := rig.Must(jobs[0].Config()).TaskConfig, rig.Must(jobs[2].Config()).TaskConfig
	slices.Reverse(volumes.Container.Mesos.Volumes)
	slices.Reverse(parameters.Container.Docker.Parameters)
	wantChangeIn(t, jobs[0], volumes, "container.mesos.volumes")
	wantChangeIn(t, jobs[2], parameters, "container.docker.parameters")
}

// respell writes decoded Thermos data in another way, at random: in any order, with any spacing, and with or without
// each default.
func respell(random *rand.Rand, key string, value any) string {
	defaults := map[string]any{
		"max_failures": 1.0, "min_duration": 5.0, "daemon": false, "ephemeral": false, "final": false, "gpu": 0.0,
		"max_concurrency": 0.0, "finalization_wait": 30.0, "destination": "file", "mode": "standard", "backups": 5.0,
		"log_size": 104857600.0, "endpoint": "/health", "expected_response": "ok", "expected_response_code": 0.0,
		"initial_interval_secs": 15.0, "interval_secs": 10.0, "timeout_secs": 1.0, "max_consecutive_failures": 0.0,
		"min_consecutive_successes": 1.0, "port": "health", "graceful_shutdown_endpoint": "/quitquitquit",
		"shutdown_endpoint": "/abortabortabort", "graceful_shutdown_wait_secs": 5.0, "shutdown_wait_secs": 5.0,
		"primary_port": "http", "portmap": map[string]any{"aurora": "http"}, "constraints": []any{}, "cluster": "default",
	}
	var parts []string
	join := func(shuffle bool) string {
		if shuffle {
			random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
		}
		return strings.Join(parts, []string{",", ", ", ",\n\t"}[random.IntN(3)])
	}
	switch v := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if !reflect.DeepEqual(v[key], defaults[key]) || random.IntN(2) == 0 {
				parts = append(parts, fmt.Sprintf("%q: %s", key, respell(random, key, v[key])))
			}
		}
		return "{" + join(true) + "}"
	case []any:
		for _, item := range v {
			parts = append(parts, respell(random, "", item))
		}
		return "[" + join(key != "order") + "]"
	case float64:
		if key == "ram" || key == "disk" {
			v += float64(random.IntN(1 << 20))
		}
		return fmt.Sprintf("%.*f", random.IntN(2), v)
	}
	return string(rig.Must(json.Marshal(value)))
}

func TestAnotherSpellingRestartsNothing(t *testing.T) {
	for seed := range uint64(60) {
		onRig(t, func(r *cluster) {
			random := rand.New(rand.NewPCG(seed, 3))
			job := append(fullTills(), till(3, "v1"))[seed%5]
			other := job
			if job.Owner, other.Owner = nil, new("grace"); job.Order != nil {
				other.Order = [][]string{{"unpack", "serve"}, {"fetch"}, {"fetch", "unpack"}}
			} else {
				other.HealthCheck, other.Lifecycle = &kiruna.HealthCheck{}, &kiruna.Lifecycle{}
				other.Ports, job.Ports = []string{"health"}, []string{"health"}
			}
			job.Lifecycle = nil
			stored := rig.Must(other.Config()).TaskConfig
			var payload map[string]any
			r.OK(json.Unmarshal([]byte(stored.ExecutorConfig.Data), &payload))
			payload["service"], payload["enable_hooks"] = true, false
			stored.ExecutorConfig.Data = respell(random, "", payload)
			slices.Reverse(stored.Resources)
			slices.Reverse(stored.Metadata)
			r.wantNoRestart(job, stored)
		})
	}
}
