package jobfile

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

type officialJob struct {
	Role                string                     `yaml:"role"`
	Environment         string                     `yaml:"environment"`
	Name                string                     `yaml:"name"`
	Cluster             string                     `yaml:"cluster"`
	Contact             string                     `yaml:"contact"`
	Instances           int                        `yaml:"instances"`
	Service             bool                       `yaml:"service"`
	Tier                string                     `yaml:"tier"`
	Production          bool                       `yaml:"production"`
	Priority            int                        `yaml:"priority"`
	MaxTaskFailures     int                        `yaml:"max_task_failures"`
	CronSchedule        string                     `yaml:"cron_schedule"`
	CronCollisionPolicy aurora.CronCollisionPolicy `yaml:"cron_collision_policy"`
	Constraints         map[string]string          `yaml:"constraints"`
	TaskLinks           map[string]string          `yaml:"task_links"`
	EnableHooks         bool                       `yaml:"enable_hooks"`
	Metadata            []kiruna.KeyValue          `yaml:"metadata"`
	Task                thermos.Task               `yaml:"task"`
	UpdateConfig        officialUpdate             `yaml:"update_config"`
	HealthCheck         *thermos.HealthCheck       `yaml:"health_check_config"`
	Lifecycle           *thermos.Lifecycle         `yaml:"lifecycle"`
	Announce            *thermos.Announce          `yaml:"announce"`
	ExecutorConfig      kiruna.Executor            `yaml:"executor_config"`
	Container           officialContainer          `yaml:"container"`
	PartitionPolicy     *struct {
		Reschedule *bool         `yaml:"reschedule"`
		Delay      time.Duration `yaml:"delay_secs" unit:"s"`
	} `yaml:"partition_policy"`
	SLAPolicy *struct {
		Count       *int          `yaml:"count"`
		Percentage  *float64      `yaml:"percentage"`
		Duration    time.Duration `yaml:"duration_secs" unit:"s"`
		Coordinator string        `yaml:"coordinator_url"`
		StatusKey   string        `yaml:"status_key"`
	} `yaml:"sla_policy"`
}

type officialUpdate struct {
	BatchSize              int           `yaml:"batch_size"`
	Watch                  time.Duration `yaml:"watch_secs" unit:"s"`
	MaxPerShardFailures    int           `yaml:"max_per_shard_failures"`
	MaxTotalFailures       int           `yaml:"max_total_failures"`
	RollbackOnFailure      bool          `yaml:"rollback_on_failure"`
	WaitForBatchCompletion bool          `yaml:"wait_for_batch_completion"`
	PulseInterval          time.Duration `yaml:"pulse_interval_secs" unit:"s"`
	SLAAware               bool          `yaml:"sla_aware"`
	Strategy               *struct {
		BatchSize  int   `yaml:"batch_size"`
		BatchSizes []int `yaml:"batch_sizes"`
		AutoPause  bool  `yaml:"autopause_after_batch"`
	} `yaml:"update_strategy"`
}

// officialContainer holds the keys of every kind of container: nothing but its keys says which kind one is.
type officialContainer struct {
	Image      *yaml.Node          `yaml:"image"` // text for the Docker containerizer, a mapping for Mesos's
	Parameters []officialParameter `yaml:"parameters"`
	Docker     *struct {
		Image      string              `yaml:"image"`
		Parameters []officialParameter `yaml:"parameters"`
	} `yaml:"docker"`
	Volumes []struct {
		ContainerPath string `yaml:"container_path"`
		HostPath      string `yaml:"host_path"`
		Mode          string `yaml:"mode"`
	} `yaml:"volumes"`
}

type officialParameter struct {
	Key   string `yaml:"name"`
	Value string `yaml:"value"`
}

type officialImage struct {
	Name   string `yaml:"name"`
	Tag    string `yaml:"tag"`
	AppcID string `yaml:"image_id"`
}

func oldKeys() map[string]string {
	const move = "move it into health_checker.http"
	return map[string]string{
		"daemon":                                     "use service",
		"cron_policy":                                "use cron_collision_policy",
		"health_check_interval_secs":                 "use health_check_config.interval_secs",
		"update_config.restart_threshold":            "remove it",
		"health_check_config.endpoint":               move,
		"health_check_config.expected_response":      move,
		"health_check_config.expected_response_code": move,
	}
}

func readOfficial(d *decoder, n *yaml.Node) kiruna.Job {
	o := officialJob{
		MaxTaskFailures: 1,
		UpdateConfig:    officialUpdate{BatchSize: 1, Watch: 45 * time.Second, RollbackOnFailure: true},
	}
	d.decode(n, &o, "")
	d.rename("", map[string]string{
		"cron": "cron_schedule", "cron_collision": "cron_collision_policy", "executor": "executor_config",
		"partition.delay": "partition_policy.delay_secs", "sla": "sla_policy",
		"sla.duration": "sla_policy.duration_secs", "sla.coordinator": "sla_policy.coordinator_url",
	})
	d.refuseZero("instances", o.Instances == 0)
	d.refuseZero("name", o.Name == "")
	if !d.has("name") && len(o.Task.Processes) > 0 {
		o.Name = cmp.Or(o.Task.Name, o.Task.Processes[0].Name)
		d.warn("name", "is not given, so the job is named %.64q, after its task", o.Name)
	}
	job := kiruna.Job{
		Role: o.Role, Environment: o.Environment, Name: cmp.Or(o.Name, o.Task.Name),
		Service: o.Service, Instances: cmp.Or(o.Instances, 1), MaxTaskFailures: o.MaxTaskFailures,
		Tier: o.Tier, Production: o.Production, Priority: o.Priority, Constraints: o.constraints(d),
		Cron: o.CronSchedule, CronCollision: o.CronCollisionPolicy, Contact: o.Contact,
		Metadata: append([]kiruna.KeyValue(nil), o.Metadata...), Update: o.UpdateConfig.update(d),
	}
	o.setPolicies(&job, d)
	o.Container.set(&job, d)
	o.warnIgnored(d)
	refuseTemplates(d)
	return o.withTask(job, d)
}

func (o officialJob) warnIgnored(d *decoder) {
	if o.Cluster != "" && o.Cluster != d.options.Cluster {
		d.warn("cluster",
			"%.64q does not choose the cluster: the job goes to the scheduler that you connect to", o.Cluster)
	}
	if o.EnableHooks {
		d.warn("enable_hooks", "is ignored: hooks are Python code")
	}
	if len(o.TaskLinks) > 0 {
		d.warn("task_links", "is ignored, as it is by the official client")
	}
}

// dockerTemplate matches a template of Docker's own, such as {{.Name}}, with the escapes that carry it through the
// official client. That client takes off up to three more than "aurora job inspect" does.
var dockerTemplate = regexp.MustCompile(`\{\{&{1,3}(\.[A-Z][\w.]*)\}\}`)

// refuseTemplates refuses placeholders that the official client would fill in, and we would send as they are.
// Job.Validate judges those that Thermos gets.
func refuseTemplates(d *decoder) {
	for _, path := range slices.Sorted(maps.Keys(d.given)) {
		top, value := path[:strings.IndexAny(path+".", ".[")], d.given[path].value.Value
		if top == "container" && strings.HasSuffix(path, ".value") {
			value = dockerTemplate.ReplaceAllString(value, "")
		}
		sent := slices.Contains([]string{"contact", "constraints", "metadata", "container", "sla_policy"}, top)
		if open := slices.DeleteFunc(thermos.Placeholders(value), thermos.FillsIn); sent && len(open) > 0 {
			d.fail(path, `has a {{placeholder}} that only the official client can fill in; "aurora job inspect --write-json" does so`)
		}
	}
}

// constraints reads values of the forms "limit:N", "a,b" and "!a,b".
func (o officialJob) constraints(d *decoder) []kiruna.Constraint {
	var all []kiruna.Constraint
	for i, name := range slices.Sorted(maps.Keys(o.Constraints)) {
		path, c := join("constraints", name), kiruna.Constraint{Name: name}
		for _, part := range []string{"", ".name", ".limit", ".values[0]"} {
			d.origins[index("constraints", i)+part] = path
		}
		if limit, isLimit := strings.CutPrefix(o.Constraints[name], "limit:"); isLimit {
			var err error
			if c.Limit, err = parseInt(strings.TrimSpace(limit)); err != nil {
				d.fail(path, "the limit %.64q %v", limit, err)
			}
		} else if values, negated := strings.CutPrefix(o.Constraints[name], "!"); values != "" {
			c.Values, c.Negated = strings.Split(values, ","), negated
		}
		all = append(all, c)
	}
	return all
}

func (o officialJob) setPolicies(job *kiruna.Job, d *decoder) {
	if p := o.PartitionPolicy; p != nil {
		job.Partition = &kiruna.PartitionPolicy{Reschedule: p.Reschedule == nil || *p.Reschedule, Delay: p.Delay}
	}
	if p := o.SLAPolicy; p != nil {
		job.SLA = new(kiruna.SLAPolicy(*p))
		if p.Count != nil || p.Percentage != nil {
			d.require("sla_policy.duration_secs")
		}
	} else if job.Update.SLAAware { // such a job can be created, and so may be running
		job.Update.SLAAware = false
		d.warn("update_config.sla_aware",
			"is ignored, since the job has no sla_policy and the scheduler would refuse the update")
	}
}

func (o officialUpdate) update(d *decoder) kiruna.Update {
	d.rename("update_config", map[string]string{
		"update.watch": "watch_secs", "update.pulse": "pulse_interval_secs", "update.sla_aware": "sla_aware",
		"update.max_per_instance_failures": "max_per_shard_failures", "update": "update_strategy",
		"update.max_failed_instances": "max_total_failures", "update.batches": "update_strategy.batch_sizes",
	})
	u := kiruna.Update{
		Watch: o.Watch, NoWatch: o.Watch == 0, NoRollback: !o.RollbackOnFailure, Pulse: o.PulseInterval,
		MaxPerInstanceFailures: o.MaxPerShardFailures, MaxFailedInstances: o.MaxTotalFailures, SLAAware: o.SLAAware,
	}
	const strategy = "update_config.update_strategy"
	size, sizePath, inBatches := o.BatchSize, "update_config.batch_size", o.WaitForBatchCompletion
	if s := o.Strategy; s != nil {
		if o.BatchSize != 1 || o.WaitForBatchCompletion {
			d.fail(strategy, "cannot be combined with update_config's own batch_size or wait_for_batch_completion")
		}
		u.Batches, u.AutoPause = s.BatchSizes, s.AutoPause
		d.refuseZero(strategy+".batch_sizes", len(s.BatchSizes) == 0)
		size, sizePath, inBatches = s.BatchSize, strategy+".batch_size", d.has(strategy+".autopause_after_batch")
	}
	d.refuseZero(sizePath, size == 0)
	d.origins["update.queue"], d.origins["update.batch_size"] = sizePath, sizePath
	switch {
	case len(u.Batches) > 0:
		u.BatchSize = size // to be refused, if both are given
	case inBatches:
		u.BatchSize = cmp.Or(size, 1)
	default:
		u.Queue = cmp.Or(size, 1)
	}
	return u
}

func (c officialContainer) set(job *kiruna.Job, d *decoder) {
	d.rename("", map[string]string{
		"docker": "container", "image": "container.image", "image.appc_id": "container.image.image_id",
		"volumes": "container.volumes",
	})
	switch {
	case c.Docker != nil:
		d.origins["docker"] = "container.docker"
		job.Docker = officialDocker(c.Docker.Image, c.Docker.Parameters)
		if c.Image != nil || len(c.Parameters) > 0 {
			d.fail("container.docker", "cannot be combined with image or parameters")
		}
	case c.Image != nil && c.Image.Kind == yaml.ScalarNode:
		job.Docker = officialDocker(c.Image.Value, c.Parameters)
	case len(c.Parameters) > 0:
		d.fail("container.parameters", "are for the Docker containerizer, whose image is given as text")
	case c.Image != nil:
		var image officialImage
		d.decode(c.Image, &image, "container.image")
		job.Image = new(kiruna.Image(image))
	}
	for i, v := range c.Volumes {
		mode := strings.ToUpper(v.Mode)
		if mode != "RO" && mode != "RW" {
			d.fail(index("container.volumes", i)+".mode", "must be RO or RW")
		}
		job.Volumes = append(job.Volumes, kiruna.Volume{
			HostPath: v.HostPath, ContainerPath: v.ContainerPath, ReadOnly: mode == "RO",
		})
	}
}

func officialDocker(image string, parameters []officialParameter) *kiruna.Docker {
	docker := &kiruna.Docker{Image: image}
	for _, p := range parameters {
		p.Value = dockerTemplate.ReplaceAllString(p.Value, "{{$1}}")
		docker.Parameters = append(docker.Parameters, kiruna.KeyValue(p))
	}
	return docker
}
