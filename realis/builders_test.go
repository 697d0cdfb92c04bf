package realis

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func valueRule(name string, negated bool, values ...string) *aurora.Constraint {
	return &aurora.Constraint{Name: name, Constraint: &aurora.TaskConstraint{Value: &aurora.ValueConstraint{Negated: negated, Values: values}}}
}

func TestBuildersSetEveryField(t *testing.T) {
	want := &aurora.TaskConfig{
		Job: &till, IsService: true, Priority: 3, MaxTaskFailures: 4, Production: new(true), Tier: new("preferred"),
		ExecutorConfig: &aurora.ExecutorConfig{Name: "compose", Data: "{}"},
		Resources: []*aurora.Resource{
			{NumCpus: new(0.5)}, {RamMb: new(int64(64))}, {DiskMb: new(int64(128))},
			{NamedPort: new("http")}, {NamedPort: new("admin")}, {NamedPort: new("org.apache.aurora.port.2")},
		},
		MesosFetcherUris: []*aurora.MesosFetcherURI{
			{Value: "a.tar", Extract: new(true), Cache: new(false)}, {Value: "b.tar", Extract: new(true), Cache: new(false)},
		},
		Metadata: []*aurora.Metadata{{Key: "team", Value: "till"}},
		Constraints: []*aurora.Constraint{
			valueRule("rack", true, "1", "2"),
			{Name: "host", Constraint: &aurora.TaskConstraint{Limit: &aurora.LimitConstraint{Limit: 2}}},
			valueRule("dedicated", false, "shop/db"),
		},
		Container: &aurora.Container{Docker: &aurora.DockerContainer{
			Image: "till:1", Parameters: []*aurora.DockerParameter{{Name: "net", Value: "host"}},
		}},
		PartitionPolicy: &aurora.PartitionPolicy{Reschedule: true, DelaySecs: new(int64(30))},
	}
	docker := NewDockerContainer().Image("till:1").AddParameter("net", "host")

	update := NewJobUpdate().Role("shop").Environment("prod").Name("till").IsService(true).Priority(3).TaskMaxFailure(4).
		Production(true).Tier("preferred").ExecutorName("compose").ExecutorData("{}").CPU(9).CPU(0.5).RAM(64).Disk(128).
		AddNamedPorts("http", "admin").AddPorts(1).AddURIs(true, false, "a.tar", "b.tar").AddLabel("team", "till").
		AddValueConstraint("rack", true, "1", "2").AddLimitConstraint("host", 2).AddDedicatedConstraint("shop", "db").
		Container(docker).PartitionPolicy(true, 30)
	rig.OK(t, update.BuildThermosPayload()) // with no Thermos, it changes nothing
	wantEqual(t, update.TaskConfig(), want)
	wantEqual(t, update.JobKey(), till)

	job := NewJob().Role("shop").Environment("prod").Name("till").IsService(true).Priority(3).MaxFailure(4).
		Production(true).Tier("preferred").ExecutorName("compose").ExecutorData("{}").CPU(0.5).RAM(64).Disk(128).
		AddNamedPorts("http", "admin").AddPorts(1).AddURIs(true, false, "a.tar", "b.tar").AddLabel("team", "till").
		AddValueConstraint("rack", true, "1", "2").AddLimitConstraint("host", 2).AddDedicatedConstraint("shop", "db").
		Container(docker).PartitionPolicy(true, 30).
		GPU(2).InstanceCount(5).CronSchedule("* * * * *").CronCollisionPolicy(aurora.CronCollisionPolicy_CANCEL_NEW)
	want.Owner = &aurora.Identity{User: "shop"}
	want.Resources = append(want.Resources, &aurora.Resource{NumGpus: new(int64(2))})
	wantEqual(t, job.JobConfig(), &aurora.JobConfiguration{
		Key: &till, Owner: want.Owner, TaskConfig: want, InstanceCount: 5,
		CronSchedule: new("* * * * *"), CronCollisionPolicy: aurora.CronCollisionPolicy_CANCEL_NEW,
	})
	wantEqual(t, ResourcesToMap(job.TaskConfig().Resources), map[string]float64{"cpus": 0.5, "mem": 64, "disk": 128, "ports": 3, "gpus": 2})
}

func TestNewJobIsEmptyAndLive(t *testing.T) {
	job := NewJob()
	wantEqual(t, job.JobConfig(), &aurora.JobConfiguration{Key: &aurora.JobKey{}, TaskConfig: &aurora.TaskConfig{
		Job:       &aurora.JobKey{},
		Resources: []*aurora.Resource{{NumCpus: new(0.0)}, {RamMb: new(int64(0))}, {DiskMb: new(int64(0))}},
		Container: &aurora.Container{Mesos: &aurora.MesosContainer{}},
	}})
	job.AuroraTask().Name("till")
	wantEqual(t, job.JobConfig().Key.Name, "till")
}

func TestAddPortsNeverRepeatsAName(t *testing.T) {
	task := NewTask().AddNamedPorts("org.apache.aurora.port.1").AddPorts(1).Clone().AddPorts(1).AddPorts(-1)
	wantEqual(t, task.TaskConfig().Resources[3:], []*aurora.Resource{
		{NamedPort: new("org.apache.aurora.port.1")}, {NamedPort: new("org.apache.aurora.port.2")}, {NamedPort: new("org.apache.aurora.port.3")},
	})
}

func TestContainersShowLaterEdits(t *testing.T) {
	mesos, docker := NewMesosContainer(), NewDockerContainer()
	builtMesos, builtDocker := mesos.Build(), docker.Build()
	mesos.AppcImage("till", "sha").AddVolume("/host", "/inside", aurora.Mode_RO)
	docker.Image("till:2")
	wantEqual(t, builtDocker.Docker.Image, "till:2")
	wantEqual(t, builtMesos.Mesos, &aurora.MesosContainer{
		Image:   &aurora.Image{Appc: &aurora.AppcImage{Name: "till", ImageId: "sha"}},
		Volumes: []*aurora.Volume{{HostPath: "/host", ContainerPath: "/inside", Mode: aurora.Mode_RO}},
	})
	mesos.DockerImage("till", "3")
	wantEqual(t, builtMesos.Mesos.Image, &aurora.Image{Docker: &aurora.DockerImage{Name: "till", Tag: "3"}})
}

// scribble gives everything that v reaches a value of its own, in place where it can, and counts on from *n.
func scribble(v reflect.Value, n *int64) {
	*n++
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		scribble(v.Elem(), n)
	case reflect.Struct:
		for i := range v.NumField() {
			scribble(v.Field(i), n)
		}
	case reflect.Slice:
		if v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		scribble(v.Index(0), n)
	case reflect.Map:
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		v.SetMapIndex(reflect.ValueOf(string(rune(*n))), reflect.ValueOf("link"))
	case reflect.String:
		v.SetString(string(rune(*n)))
	case reflect.Bool:
		v.SetBool(!v.Bool())
	case reflect.Float64:
		v.SetFloat(float64(*n))
	default:
		v.SetInt(*n)
	}
}

// Every field counts, so a volume's two paths and the SLA policy do, and so will any that the IDL gains.
func TestCopiesLoseNothingAndShareNothing(t *testing.T) {
	for name, copyOf := range map[string]func(*aurora.TaskConfig) *aurora.TaskConfig{
		"TaskFromThrift":      func(c *aurora.TaskConfig) *aurora.TaskConfig { return TaskFromThrift(c).TaskConfig() },
		"JobUpdateFromConfig": func(c *aurora.TaskConfig) *aurora.TaskConfig { return JobUpdateFromConfig(c).TaskConfig() },
		"Clone":               func(c *aurora.TaskConfig) *aurora.TaskConfig { return (&AuroraTask{config: c}).Clone().TaskConfig() },
		"JobUpdateFromAuroraTask": func(c *aurora.TaskConfig) *aurora.TaskConfig {
			return JobUpdateFromAuroraTask(&AuroraTask{config: c}).TaskConfig()
		},
	} {
		t.Run(name, func(t *testing.T) {
			var original, want *aurora.TaskConfig
			scribble(reflect.ValueOf(&want).Elem(), new(int64))
			scribble(reflect.ValueOf(&original).Elem(), new(int64))
			got := copyOf(original)
			scribble(reflect.ValueOf(original), new(int64(1000)))
			wantEqual(t, got, want)
		})
	}
}

func TestCopyOfASparseConfig(t *testing.T) {
	config := &aurora.TaskConfig{PartitionPolicy: &aurora.PartitionPolicy{}, MesosFetcherUris: []*aurora.MesosFetcherURI{{Value: "a"}}}
	got := TaskFromThrift(config).Name("till").RAM(1).TaskConfig()
	config.Job, config.Resources = &aurora.JobKey{Name: "till"}, []*aurora.Resource{{RamMb: new(int64(1))}}
	wantEqual(t, got, config)
}

func TestUpdateSettings(t *testing.T) {
	settings := func(u *JobUpdate) *aurora.JobUpdateSettings {
		request, err := u.submission()
		rig.OK(t, err)
		return request.Settings
	}
	wantEqual(t, settings(NewJobUpdate()), &aurora.JobUpdateSettings{UpdateGroupSize: 1, MinWaitInInstanceRunningMs: 45_000, RollbackOnFailure: true})

	u := NewJobUpdate().BatchSize(2).WaitForBatchCompletion(true).WatchTime(1500*time.Microsecond).MaxPerInstanceFailures(3).
		MaxFailedInstances(4).RollbackOnFail(false).PulseIntervalTimeout(1000*time.Hour).SlaAware(true).
		AddInstanceRange(0, 1).AddInstanceRange(5, 5).AddInstanceRange(0, 1).QueueUpdateStrategy(6)
	wantEqual(t, settings(u), &aurora.JobUpdateSettings{
		UpdateGroupSize: 2, WaitForBatchCompletion: true, MinWaitInInstanceRunningMs: 1, MaxPerInstanceFailures: 3,
		MaxFailedInstances: 4, BlockIfNoPulsesAfterMs: new(int32(math.MaxInt32)), SlaAware: new(true),
		UpdateOnlyTheseInstances: []*aurora.Range{{First: 0, Last: 1}, {First: 5, Last: 5}},
		UpdateStrategy:           &aurora.JobUpdateStrategy{QueueStrategy: &aurora.QueueJobUpdateStrategy{GroupSize: 6}},
	})
	wantEqual(t, settings(u.BatchUpdateStrategy(true, 7)).UpdateStrategy,
		&aurora.JobUpdateStrategy{BatchStrategy: &aurora.BatchJobUpdateStrategy{GroupSize: 7, AutopauseAfterBatch: true}})
	wantEqual(t, settings(u.VariableBatchStrategy(true, 1, 2)).UpdateStrategy,
		&aurora.JobUpdateStrategy{VarBatchStrategy: &aurora.VariableBatchJobUpdateStrategy{GroupSizes: []int32{1, 2}, AutopauseAfterBatch: true}})
}

func TestSeveralPortsAndRepeatsReachTheScheduler(t *testing.T) {
	inBubble(t, func(r scene) {
		job := tillJob(1).AddNamedPorts("http", "admin", "http").AddURIs(true, true, "a", "a").AddLabel("k", "v").AddLabel("k", "v").
			AddValueConstraint("rack", true, "x", "y", "x").AddValueConstraint("rack", true, "y", "x")
		r.launch(job)
		wantEqual(r, len(job.TaskConfig().Metadata), 2)
		tasks, err := r.c.GetTaskStatus(nil)
		r.OK(err)
		task := tasks[0].AssignedTask
		if task.AssignedPorts["http"] == 0 || task.AssignedPorts["admin"] == 0 {
			r.Errorf("ports = %v, want http and admin", task.AssignedPorts)
		}
		wantEqual(r, []int{len(task.Task.Metadata), len(task.Task.MesosFetcherUris), len(task.Task.Constraints)}, []int{1, 1, 1})
	})
}

func TestStates(t *testing.T) {
	for _, s := range TerminalUpdateStates() {
		wantEqual(t, ActiveJobUpdateStates[s], false)
	}
	wantEqual(t, []int{len(TerminalUpdateStates()), len(ActiveJobUpdateStates), len(AwaitingPulseJobUpdateStates)}, []int{5, 6, 2})
	wantEqual(t, []int{len(ActiveStates), len(SlaveAssignedStates), len(LiveStates), len(TerminalStates)}, []int{10, 8, 6, 4})
	wantEqual(t, []ResourceType{CPU, RAM, DISK, GPU}, []ResourceType{0, 1, 2, 3})
}
