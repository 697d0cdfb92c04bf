package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// convert returns the job that comes nearest to a stored configuration. It trusts no conversion: each is compiled
// again, and compared with what is stored.
func convert(config *aurora.TaskConfig, defaultTier string) Result {
	r := Result{Job: jobOf(config), Exact: true}
	want := stored{config, defaultTier}
	lost, err := want.changes(r.Job)
	if err != nil {
		return r // finish reports it
	}
	if len(lost) > 0 {
		r.differs("cannot express %s", paths(lost))
	}
	if e := r.Job.Executor; e != nil && e.Name == aurora.AURORA_EXECUTOR_NAME {
		if job, err := want.withProcesses(r.Job, lost); err == nil {
			r.Job = job
		} else {
			r.Notes = append(r.Notes, fmt.Sprintf("its Thermos data is kept whole under executor, since %v", err))
		}
	}
	want.leaveOutDefaults(&r.Job, lost)
	return r
}

// jobOf copies a configuration, with its executor's data whole. What the scheduler keeps in sets is sorted.
func jobOf(c *aurora.TaskConfig) kiruna.Job {
	sum := taskconfig.Sum(c.Resources)
	job := kiruna.Job{
		Role: c.Job.Role, Environment: c.Job.Environment, Name: c.Job.Name,
		CPU: sum.CPU, RAM: sum.RAM, Disk: sum.Disk, GPU: int(sum.GPU), IPAddr: int(sum.IPAddr), Ports: sum.Ports,
		Service: c.IsService, MaxTaskFailures: int(c.MaxTaskFailures), Tier: c.GetTier(), Priority: int(c.Priority),
		Constraints: constraintsOf(c.Constraints), SLA: slaOf(c.SlaPolicy), Contact: c.GetContactEmail(),
		Links: maps.Clone(c.TaskLinks),
	}
	setContainer(&job, cmp.Or(c.Container, new(aurora.Container)))
	if p := c.PartitionPolicy; p != nil {
		job.Partition = &kiruna.PartitionPolicy{Reschedule: p.Reschedule, Delay: seconds(p.GetDelaySecs())}
	}
	if e := c.ExecutorConfig; e != nil && e.Name+e.Data != "" {
		job.Executor = &kiruna.Executor{Name: e.Name, Data: e.Data}
	}
	for _, u := range c.MesosFetcherUris {
		job.URIs = append(job.URIs, kiruna.FetchURI{
			URI: u.Value, Extract: u.GetExtract(), Cache: u.GetCache(), OutputFile: u.GetOutputFile(),
		})
	}
	for _, m := range c.Metadata {
		job.Metadata = append(job.Metadata, kiruna.KeyValue{Key: m.Key, Value: m.Value})
	}
	sortByText(job.Constraints)
	sortByText(job.URIs)
	sortByText(job.Metadata)
	return job
}

// sortByText orders structs by their first field, and so on.
func sortByText[T any](items []T) {
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
}

func constraintsOf(set []*aurora.Constraint) (constraints []kiruna.Constraint) {
	for _, c := range set {
		constraint := kiruna.Constraint{Name: c.Name}
		if rule := c.Constraint; rule != nil && rule.Limit != nil {
			constraint.Limit = int(rule.Limit.Limit)
		} else if rule != nil && rule.Value != nil {
			constraint.Values, constraint.Negated = slices.Sorted(slices.Values(rule.Value.Values)), rule.Value.Negated
		}
		constraints = append(constraints, constraint)
	}
	return constraints
}

func slaOf(policy *aurora.SlaPolicy) *kiruna.SLAPolicy {
	policy = cmp.Or(policy, new(aurora.SlaPolicy))
	if p := policy.CountSlaPolicy; p != nil {
		return &kiruna.SLAPolicy{Count: new(int(p.Count)), Duration: seconds(p.DurationSecs)}
	}
	if p := policy.PercentageSlaPolicy; p != nil {
		return &kiruna.SLAPolicy{Percentage: new(p.Percentage), Duration: seconds(p.DurationSecs)}
	}
	if p := policy.CoordinatorSlaPolicy; p != nil {
		return &kiruna.SLAPolicy{Coordinator: p.CoordinatorUrl, StatusKey: p.GetStatusKey()}
	}
	return nil
}

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

func setContainer(job *kiruna.Job, c *aurora.Container) {
	if c.Docker != nil {
		job.Docker = &kiruna.Docker{Image: c.Docker.Image}
		for _, p := range c.Docker.Parameters {
			job.Docker.Parameters = append(job.Docker.Parameters, kiruna.KeyValue{Key: p.Name, Value: p.Value})
		}
	}
	if c.Mesos == nil {
		return
	}
	if image := c.Mesos.Image; image != nil && image.Docker != nil {
		job.Image = &kiruna.Image{Name: image.Docker.Name, Tag: image.Docker.Tag}
	} else if image != nil && image.Appc != nil {
		job.Image = &kiruna.Image{Name: image.Appc.Name, AppcID: image.Appc.ImageId}
	}
	for _, v := range c.Mesos.Volumes {
		job.Volumes = append(job.Volumes, kiruna.Volume{
			HostPath: v.HostPath, ContainerPath: v.ContainerPath, ReadOnly: v.Mode == aurora.Mode_RO,
		})
	}
}
