package sim

import (
	"cmp"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

const (
	defaultTier        = "preemptible"
	maxSLADurationSecs = 7200
)

var (
	identifier   = regexp.MustCompile(`^[\w.-]+$`)
	environments = regexp.MustCompile(`^(prod|devel|test|staging\d*)$`)

	tiers = map[string]struct{ preemptible, revocable bool }{
		"preferred":   {},
		"preemptible": {preemptible: true},
		"revocable":   {preemptible: true, revocable: true},
	}
	executorOverhead = resources{cpu: 0.25, ram: 128}
)

// A config is a task configuration that has been checked and filled in. It never changes.
type config struct {
	*aurora.TaskConfig
	stripped     *aurora.TaskConfig // without executor data; nil if there is no executor
	requested    resources          // what counts against quota
	withOverhead resources          // what it takes up on a host
	dedicated    bool
}

func (c *config) equal(other *config) bool { return c.Equals(other.TaskConfig) }

func validIdentifier(s string) bool { return len(s) <= 255 && identifier.MatchString(s) }

func validKey(k *aurora.JobKey) bool {
	return k != nil && validIdentifier(k.Role) && validIdentifier(k.Environment) && validIdentifier(k.Name)
}

// checkJob checks a job and fills in its task configuration, or returns the refusal.
func (s *Scheduler) checkJob(j *aurora.JobConfiguration) (*config, *aurora.Response) {
	switch {
	case j == nil:
		return nil, bareFailure()
	case j.TaskConfig == nil:
		return nil, invalid("Job configuration must have taskConfig set.")
	case j.InstanceCount <= 0:
		return nil, invalid("Instance count must be positive.")
	case !validKey(j.Key):
		return nil, invalid("Job key %s is invalid.", jobKeyText(j.Key))
	case !environments.MatchString(j.Key.Environment):
		return nil, invalid("Job environment %s doesn't match: %s", j.Key.Environment, environments)
	case j.Owner != nil && !validIdentifier(j.Owner.User):
		return nil, invalid("Job user contains illegal characters: %s", text(j.Owner.User))
	}
	c, refusal := s.checkTask(j.TaskConfig, j.InstanceCount)
	if refusal == nil && j.GetCronSchedule() != "" && c.IsService {
		return nil, invalid("A service task may not be run on a cron schedule: %s", thriftText(reflect.ValueOf(j)))
	}
	return c, refusal
}

// checkTask checks a task configuration and fills it in, or returns the refusal.
func (s *Scheduler) checkTask(t *aurora.TaskConfig, instances int32) (*config, *aurora.Response) {
	t.Tier = cmp.Or(t.Tier, new(defaultTier))
	t.Container = cmp.Or(t.Container, &aurora.Container{Mesos: &aurora.MesosContainer{Volumes: []*aurora.Volume{}}})
	tier, known := tiers[*t.Tier]
	t.Production = new(!tier.preemptible && !tier.revocable)
	switch {
	case !validIdentifier(*t.Tier):
		return nil, invalid("Tier contains illegal characters: %s", *t.Tier)
	case !known:
		return nil, invalid("Invalid tier '%s' in TaskConfig.", *t.Tier)
	case !validKey(t.Job):
		return nil, invalid("Job key %s is invalid.", jobKeyText(t.Job))
	}
	refusal := cmp.Or(s.checkExecutor(t), checkDedicated(t), s.checkContainer(t), checkResources(t),
		s.checkFeatures(t), s.checkSLAPolicy(t, instances))
	if refusal != nil {
		return nil, refusal
	}
	if t.Container.Docker != nil && s.settings.DockerParameters != nil {
		t.Container.Docker.Parameters = s.settings.DockerParameters
	}
	if len(t.TaskLinks) == 0 {
		for _, r := range t.Resources {
			if name := r.GetNamedPort(); name == "http" || name == "health" {
				t.TaskLinks[name] = "http://%host%:%port:" + name + "%"
			}
		}
	}
	return newConfig(t), nil
}

func newConfig(t *aurora.TaskConfig) *config {
	c := &config{TaskConfig: t, requested: total(t.Resources), dedicated: dedicatedConstraint(t) != nil}
	c.withOverhead = c.requested
	if t.ExecutorConfig != nil {
		stripped := *t
		stripped.ExecutorConfig = &aurora.ExecutorConfig{Name: t.ExecutorConfig.Name, Data: null}
		c.stripped = &stripped
		c.withOverhead = c.requested.plus(executorOverhead, 1)
	}
	if tiers[*t.Tier].revocable {
		c.withOverhead[revocableCPU], c.withOverhead[cpu] = c.withOverhead[cpu], 0
	}
	return c
}

func total(set []*aurora.Resource) resources {
	var sum resources
	for _, r := range set {
		sum[cpu] += r.GetNumCpus()
		sum[ram] += float64(r.GetRamMb())
		sum[disk] += float64(r.GetDiskMb())
		sum[gpus] += float64(r.GetNumGpus())
		sum[ips] += float64(r.GetIpAddr())
		if r.NamedPort != nil {
			sum[ports]++
		}
	}
	return sum
}

func (s *Scheduler) checkExecutor(t *aurora.TaskConfig) *aurora.Response {
	switch e := t.ExecutorConfig; {
	case e == nil && t.Container.Docker == nil:
		return invalid("Configuration may not be null.")
	case e == nil:
		return nil
	case e.Name == null:
		return invalid("Executor name may not be left unset.")
	case e.Name != aurora.AURORA_EXECUTOR_NAME && !slices.Contains(s.settings.Executors, e.Name):
		return invalid("Configuration for executor '%s' doesn't exist.", e.Name)
	}
	return nil
}

func dedicatedConstraint(t *aurora.TaskConfig) *aurora.Constraint {
	if i := slices.IndexFunc(t.Constraints, func(c *aurora.Constraint) bool { return c.Name == dedicated }); i >= 0 {
		return t.Constraints[i]
	}
	return nil
}

func checkDedicated(t *aurora.TaskConfig) *aurora.Response {
	c := dedicatedConstraint(t)
	switch {
	case c == nil:
		return nil
	case c.Constraint == nil:
		return bareFailure()
	case c.Constraint.Value == nil:
		return invalid("A dedicated constraint must be of value type.")
	case len(c.Constraint.Value.Values) != 1:
		return invalid("A dedicated constraint must have exactly one value")
	}
	if role, _, _ := strings.Cut(c.Constraint.Value.Values[0], "/"); role != "*" && role != t.Job.Role {
		return invalid("Only %s may use hosts dedicated for that role.", role)
	}
	return nil
}

func (s *Scheduler) checkContainer(t *aurora.TaskConfig) *aurora.Response {
	const wrongType = "This scheduler is not configured to allow the container type %s"
	strict := s.settings.Stock || s.settings.DockerOnly
	switch d := t.Container.Docker; {
	case d == nil && s.settings.DockerOnly:
		return invalid(wrongType, "MESOS")
	case d == nil:
		return nil
	case d.Image == null:
		return invalid("A container must specify an image.")
	case len(d.Parameters) > 0 && (strict || s.settings.DockerParameters != nil):
		return invalid("This scheduler is configured to disallow Docker parameters.")
	case t.ExecutorConfig == nil && strict:
		return invalid("This scheduler is configured to require an executor for Docker-based tasks.")
	case s.settings.Stock && !s.settings.DockerOnly:
		return invalid(wrongType, "DOCKER")
	}
	return nil
}

func resourceName(r *aurora.Resource) string {
	switch {
	case r.NumCpus != nil:
		return resourceNames[cpu]
	case r.RamMb != nil:
		return resourceNames[ram]
	case r.DiskMb != nil:
		return resourceNames[disk]
	case r.NumGpus != nil:
		return resourceNames[gpus]
	case r.IpAddr != nil:
		return resourceNames[ips]
	default:
		return resourceNames[ports]
	}
}

func checkResources(t *aurora.TaskConfig) *aurora.Response {
	seen, repeated := map[string]bool{}, map[string]bool{}
	for _, r := range t.Resources {
		name := resourceName(r)
		if seen[name] && r.NamedPort == nil {
			repeated[name] = true
		}
		seen[name] = true
	}
	if len(repeated) > 0 {
		names := slices.Sorted(maps.Keys(repeated))
		return invalid("Multiple resource values are not supported for %s", strings.Join(names, ", "))
	}
	sum := total(t.Resources)
	for kind, name := range []string{cpu: "num_cpus", ram: "ram_mb", disk: "disk_mb"} {
		if !(sum[kind] > 0) {
			return invalid("%s must be greater than 0.0", name)
		}
	}
	return nil
}

func (s *Scheduler) checkFeatures(t *aurora.TaskConfig) *aurora.Response {
	switch {
	case !s.settings.Stock:
		return nil
	case slices.ContainsFunc(t.Resources, (*aurora.Resource).IsSetNumGpus):
		return invalid("GPU resource support is disabled in this cluster.")
	case len(t.MesosFetcherUris) > 0:
		return invalid("Mesos Fetcher for individual jobs is disabled in this cluster.")
	case len(orZero(t.Container.Mesos).Volumes) > 0:
		return invalid("This scheduler is configured to disallow container volumes.")
	}
	return nil
}

func (s *Scheduler) checkSLAPolicy(t *aurora.TaskConfig, instances int32) *aurora.Response {
	if t.SlaPolicy == nil {
		return nil
	}
	const tooLong = "%s: durationSecs=%d must be less than cluster-wide maximum of %d secs."
	count, percent, n := t.SlaPolicy.CountSlaPolicy, t.SlaPolicy.PercentageSlaPolicy, float64(instances)
	switch {
	case !*t.Production:
		return invalid("Tier '%s' does not support SlaPolicy.", *t.Tier)
	case t.SlaPolicy.CoordinatorSlaPolicy != nil:
		return nil
	case int(instances) < s.slaMinInstances():
		return invalid("Job with fewer than %d instances cannot have Percentage/Count SlaPolicy.", s.slaMinInstances())
	case count != nil && count.Count >= int64(instances):
		return invalid("Current CountSlaPolicy: count=%d will not allow any instances to be killed. "+
			"Must be less than instanceCount=%d.", count.Count, instances)
	case count != nil && count.DurationSecs > maxSLADurationSecs:
		return invalid(tooLong, "CountSlaPolicy", count.DurationSecs, maxSLADurationSecs)
	case percent != nil && n-float64(n*(percent.Percentage/100)) < 1:
		return invalid("Current PercentageSlaPolicy: percentage=%f will not allow any instances to be killed. "+
			"Must be less than %f.", percent.Percentage, (n-1)/n*100)
	case percent != nil && percent.DurationSecs > maxSLADurationSecs:
		return invalid(tooLong, "PercentageSlaPolicy", percent.DurationSecs, maxSLADurationSecs)
	}
	return nil
}

func (s *Scheduler) populateJobConfig(a *aurora.ReadOnlySchedulerPopulateJobConfigArgs) *aurora.Response {
	c, refusal := s.checkJob(a.Description)
	switch {
	case refusal == nil:
		return result(&aurora.Result_{PopulateJobResult_: &aurora.PopulateJobResult_{TaskConfig: c.TaskConfig}})
	case refusal.ResponseCode == aurora.ResponseCode_INVALID_REQUEST:
		return invalid("Invalid configuration: %s", refusal.Details[0].Message)
	default:
		return refusal
	}
}

func (*Scheduler) getTierConfigs(*aurora.ReadOnlySchedulerGetTierConfigsArgs) *aurora.Response {
	r := &aurora.GetTierConfigResult_{DefaultTierName: defaultTier}
	for _, name := range slices.Sorted(maps.Keys(tiers)) {
		r.Tiers = append(r.Tiers, &aurora.TierConfig{Name: name, Settings: map[string]string{
			"preemptible": strconv.FormatBool(tiers[name].preemptible),
			"revocable":   strconv.FormatBool(tiers[name].revocable),
		}})
	}
	return result(&aurora.Result_{GetTierConfigResult_: r})
}
