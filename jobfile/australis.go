package jobfile

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// maxAustralisPorts keeps one short line from asking for a list of any length.
const maxAustralisPorts = 1000

type australisJob struct {
	Role                string                     `yaml:"role"`
	Environment         string                     `yaml:"environment"`
	Name                string                     `yaml:"name"`
	CPU                 float64                    `yaml:"cpu"`
	RAM                 int64                      `yaml:"ram" unit:"MB"`
	Disk                int64                      `yaml:"disk" unit:"MB"`
	GPU                 int                        `yaml:"gpu"`
	Port                int                        `yaml:"port"`
	Instances           int                        `yaml:"instances"`
	Service             bool                       `yaml:"service"`
	MaxFailures         int                        `yaml:"maxFailures"`
	Tier                string                     `yaml:"tier"`
	Priority            int                        `yaml:"priority"`
	Production          bool                       `yaml:"production"`
	Labels              map[string]string          `yaml:"labels"`
	CronSchedule        string                     `yaml:"cronSchedule"`
	CronCollisionPolicy aurora.CronCollisionPolicy `yaml:"cronCollisionPolicy"`
	URIs                []struct {
		URI     string `yaml:"uri"`
		Extract bool   `yaml:"extract"`
		Cache   bool   `yaml:"cache"`
	} `yaml:"uris"`
	Thermos []struct {
		Name string `yaml:"name"`
		Cmd  string `yaml:"cmd"`
	} `yaml:"thermos"`
	Executor  kiruna.Executor `yaml:"executor"`
	Container struct {
		Docker struct {
			Name string `yaml:"name"`
			Tag  string `yaml:"tag"`
		} `yaml:"docker"`
	} `yaml:"container"`
	ValueConstraints []struct {
		Name    string   `yaml:"name"`
		Values  []string `yaml:"values"`
		Negated bool     `yaml:"negated"`
	} `yaml:"valueConstraints"`
	LimitConstraints []struct {
		Name  string `yaml:"name"`
		Limit int    `yaml:"limit"`
	} `yaml:"limitConstraints"`

	// australis's own samples have an updateSettings block that it never reads. The other two are keys of ours that
	// are too harmless to make the format ambiguous.
	UpdateSettings ignored `yaml:"updateSettings"`
	Owner          ignored `yaml:"owner"`
	Contact        ignored `yaml:"contact"`
}

type australisUpdate struct {
	JobConfig      australisJob      `yaml:"jobConfig"`
	UpdateSettings australisSettings `yaml:"updateSettings"`
}

type australisSettings struct {
	InstanceCount          int                    `yaml:"instanceCount"`
	MaxPerInstanceFailures int                    `yaml:"maxPerInstanceFailures"`
	MaxFailedInstances     int                    `yaml:"maxFailedInstances"`
	MinTimeInRunning       time.Duration          `yaml:"minTimeInRunning"`
	RollbackOnFailure      bool                   `yaml:"rollbackOnFailure"`
	InstanceRanges         []kiruna.InstanceRange `yaml:"instanceRanges"`
	PulseTimeout           time.Duration          `yaml:"pulseTimeout"`
	SLAAware               bool                   `yaml:"slaAware"`
	Strategy               struct {
		VariableBatch struct {
			GroupSizes []int `yaml:"groupSizes"`
			AutoPause  bool  `yaml:"autoPause"`
		} `yaml:"variableBatch"`
		Batch struct {
			GroupSize int  `yaml:"groupSize"`
			AutoPause bool `yaml:"autoPause"`
		} `yaml:"batch"`
		Queue struct {
			GroupSize int `yaml:"groupSize"`
		} `yaml:"queue"`
	} `yaml:"strategy"`
}

func readAustralisJob(d *decoder, n *yaml.Node) kiruna.Job {
	var a australisJob
	d.decode(n, &a, "")
	return a.job(d, "")
}

func readAustralisUpdate(d *decoder, n *yaml.Node) kiruna.Job {
	var a australisUpdate
	d.decode(n, &a, "")
	job := a.JobConfig.job(d, "jobConfig")
	if !job.Service && !d.failedAt("jobConfig.service") {
		d.fail("jobConfig.service", "must be true: the scheduler updates only services")
	}
	if job.Cron != "" {
		d.warn("jobConfig.cronSchedule", "is ignored in an update")
		job.Cron = ""
	}
	count := a.UpdateSettings.InstanceCount
	d.requirePositive("updateSettings.instanceCount", count)
	if count > 0 && job.Instances > 0 && count != job.Instances {
		d.warn("jobConfig.instances", "is ignored: updateSettings.instanceCount makes it %d", count)
	}
	job.Instances = count
	d.origins["instances"] = "updateSettings.instanceCount"
	job.Update = a.UpdateSettings.update(d)
	return job
}

// job converts the job, whose keys are under the path at.
func (a australisJob) job(d *decoder, at string) kiruna.Job {
	for _, key := range d.formats[0].keys {
		d.origins[key] = join(at, key)
	}
	d.rename(at, map[string]string{
		"max_task_failures": "maxFailures", "processes": "thermos", "order": "thermos", "metadata": "labels",
		"cron": "cronSchedule", "cron_collision": "cronCollisionPolicy", "docker.image": "container.docker.name",
	})
	d.requirePositive(join(at, "instances"), a.Instances)
	job := kiruna.Job{
		Role: a.Role, Environment: a.Environment, Name: a.Name,
		Service: a.Service, Instances: a.Instances, MaxTaskFailures: a.MaxFailures,
		CPU: a.CPU, RAM: a.RAM, Disk: a.Disk, GPU: a.GPU, Ports: a.ports(d, at),
		Tier: a.Tier, Priority: a.Priority, Production: a.Production, Constraints: a.constraints(d, at),
		Cron: a.CronSchedule, CronCollision: a.CronCollisionPolicy,
	}
	for _, key := range slices.Sorted(maps.Keys(a.Labels)) {
		job.Metadata = append(job.Metadata, kiruna.KeyValue{Key: key, Value: a.Labels[key]})
	}
	for _, u := range a.URIs {
		job.URIs = append(job.URIs, kiruna.FetchURI{URI: u.URI, Extract: u.Extract, Cache: u.Cache})
	}
	a.setProgram(&job, d, at)
	return job
}

func (a australisJob) ports(d *decoder, at string) []string {
	if a.Port < 0 || a.Port > maxAustralisPorts {
		d.fail(join(at, "port"),
			"is how many ports, not a port's number, and must be between 0 and %d", maxAustralisPorts)
		return nil
	}
	var names []string
	for i := range a.Port {
		names = append(names, "org.apache.aurora.port."+strconv.Itoa(i))
	}
	return names
}

func (a australisJob) constraints(d *decoder, at string) []kiruna.Constraint {
	var all []kiruna.Constraint
	add := func(key string, i int, c kiruna.Constraint) {
		d.origins[index("constraints", len(all))] = index(join(at, key), i)
		all = append(all, c)
	}
	for i, c := range a.ValueConstraints {
		add("valueConstraints", i, kiruna.Constraint{Name: c.Name, Values: c.Values, Negated: c.Negated})
	}
	for i, c := range a.LimitConstraints {
		add("limitConstraints", i, kiruna.Constraint{Name: c.Name, Limit: c.Limit})
	}
	return all
}

// setProgram takes the first of thermos, executor and container, as australis does.
func (a australisJob) setProgram(job *kiruna.Job, d *decoder, at string) {
	thermos, executor, container := join(at, "thermos"), join(at, "executor"), join(at, "container")
	switch {
	case len(a.Thermos) > 0:
		var order []string
		for i, p := range a.Thermos {
			job.Processes = append(job.Processes, kiruna.Process{Name: p.Name, Command: p.Cmd})
			order = append(order, p.Name)
			d.origins[index("processes", i)+".command"] = index(thermos, i) + ".cmd"
			d.origins[index("order[0]", i)] = index(thermos, i)
		}
		job.Order = [][]string{order}
		d.overridden(thermos, executor, container)
	case a.Executor.Name != "":
		job.Executor = &a.Executor
		d.overridden(executor, container)
	case d.has(container):
		job.Docker = &kiruna.Docker{Image: a.image(d, container+".docker")}
		if d.has(executor) {
			d.warn(executor, "is ignored, since it has no name")
		}
	case len(d.jobErrors()) == 0:
		d.fail(at, "the job has nothing to run: give it thermos, an executor with a name, or a container")
	}
}

func (a australisJob) image(d *decoder, path string) string {
	name, tag := a.Container.Docker.Name, a.Container.Docker.Tag
	switch {
	case name == "" || tag == "":
		return name
	case strings.Contains(name, ":"):
		d.warn(path+".tag", "is ignored, as it is by australis, since the name has a colon; put the tag in the name")
		return name
	default:
		d.origins["docker.image"] = path
		return name + ":" + tag
	}
}

// update keeps australis's defaults, which are to watch for no time and not to roll back.
func (s australisSettings) update(d *decoder) kiruna.Update {
	d.rename("updateSettings", map[string]string{
		"update.watch": "minTimeInRunning", "update.pulse": "pulseTimeout", "update.sla_aware": "slaAware",
		"update.max_per_instance_failures": "maxPerInstanceFailures", "update.only": "instanceRanges",
		"update.max_failed_instances": "maxFailedInstances", "update.batches": "strategy.variableBatch.groupSizes",
		"update.batch_size": "strategy.batch.groupSize", "update.queue": "strategy.queue.groupSize",
	})
	u := kiruna.Update{
		Watch: s.MinTimeInRunning, NoWatch: s.MinTimeInRunning == 0, NoRollback: !s.RollbackOnFailure,
		MaxPerInstanceFailures: s.MaxPerInstanceFailures, MaxFailedInstances: s.MaxFailedInstances,
		Only: s.InstanceRanges, Pulse: s.PulseTimeout, SLAAware: s.SLAAware,
	}
	const at = "updateSettings.strategy."
	switch {
	case d.has(at + "variableBatch"):
		u.Batches, u.AutoPause = s.Strategy.VariableBatch.GroupSizes, s.Strategy.VariableBatch.AutoPause
		if sizes := at + "variableBatch.groupSizes"; len(u.Batches) == 0 && !d.failedAt(sizes) {
			d.fail(sizes, "needs at least one size")
		}
		d.overridden(at+"variableBatch", at+"batch", at+"queue")
	case d.has(at + "batch"):
		u.BatchSize, u.AutoPause = s.Strategy.Batch.GroupSize, s.Strategy.Batch.AutoPause
		d.requirePositive(at+"batch.groupSize", u.BatchSize)
		d.overridden(at+"batch", at+"queue")
	case d.has(at + "queue"):
		u.Queue = s.Strategy.Queue.GroupSize
		d.requirePositive(at+"queue.groupSize", u.Queue)
	}
	return u
}
