package kiruna

import (
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/lease"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// ValidationError lists everything that is wrong with a [Job].
type ValidationError struct {
	Fields []FieldError
}

// Error gives every problem, on one line.
func (e *ValidationError) Error() string {
	problems := make([]string, len(e.Fields))
	for i, f := range e.Fields {
		problems[i] = f.Error()
	}
	return "invalid job: " + strings.Join(problems, "; ")
}

// FieldError is one problem with one field of a [Job].
type FieldError struct {
	// Field is the field's path as a job file spells it, such as "cpu" or "processes[1].command".
	Field string
	// Message says what is wrong, for people to read.
	Message string
}

// Error gives the field and its problem.
func (e FieldError) Error() string { return e.Field + ": " + e.Message }

// Validate returns a [*ValidationError] with every problem that would make any scheduler refuse the job, or its tasks
// fail to start. It leaves to the scheduler what depends on a cluster's flags: environments, tiers, executors,
// container types, GPUs, volumes, URIs, and limits on size. See also [Job.Warnings].
func (j Job) Validate() error {
	var c jobChecker
	c.names(j)
	c.atLeast("instances", j.Instances, 0)
	c.atLeast("max_task_failures", j.MaxTaskFailures, -1)
	c.atLeast("priority", j.Priority, math.MinInt32)
	c.resources(j)
	for i, constraint := range j.Constraints {
		c.constraint(indexedField("constraints", i), constraint, j.Role)
	}
	if j.SLA != nil {
		c.sla(*j.SLA)
		c.slaAllowsOneDown(*j.SLA, j.Instances)
	}
	if j.Partition != nil {
		c.seconds("partition.delay", j.Partition.Delay)
	}
	c.executor(j)
	c.thermos(j)
	c.container(j)
	c.cron(j)
	c.text("contact", j.Contact)
	c.keyValues("metadata", j.Metadata)
	for _, name := range slices.Sorted(maps.Keys(j.Links)) {
		c.text("links", name+" "+j.Links[name])
	}
	c.update(j.Update, j.SLA != nil)
	c.release(j)
	if len(c.problems) > 0 {
		return &ValidationError{Fields: c.problems}
	}
	return nil
}

const (
	bytesPerMB = 1 << 20
	maxMB      = math.MaxInt64 / bytesPerMB // Thermos takes sizes in bytes
)

var (
	// These are looser than Docker's grammar, so as to refuse only what no registry can have. A tag may end in a
	// digest.
	imageName = regexp.MustCompile(`^[\w.:@/+~\[\]-]*[\w.-]$`)
	imageTag  = regexp.MustCompile(`^\w[\w.-]{0,127}(@[\w.+-]+:\w+)?$`)
)

// jobChecker collects a job's problems. Its messages never repeat a whole command, URL or executor's data, which may
// hold secrets, and quote what they do repeat.
type jobChecker struct {
	problems []FieldError
}

func (c *jobChecker) failf(field, format string, args ...any) {
	c.problems = append(c.problems, FieldError{Field: field, Message: fmt.Sprintf(format, args...)})
}

// require records a problem unless ok, and returns ok.
func (c *jobChecker) require(ok bool, field, format string, args ...any) bool {
	if !ok {
		c.failf(field, format, args...)
	}
	return ok
}

func (c *jobChecker) names(j Job) {
	c.identifier("role", j.Role)
	c.identifier("environment", j.Environment)
	c.identifier("name", j.Name)
	c.require(!lease.IsKey(j.Key()), "name", "%.64q is the name of a lease", j.Name)
	if j.Cluster != "" {
		c.identifier("cluster", j.Cluster)
	}
	if owner := valueOr(j.Owner, ""); owner != "" {
		c.identifier("owner", owner)
	}
	if j.Tier != "" {
		c.identifier("tier", j.Tier)
	}
}

func (c *jobChecker) resources(j Job) {
	c.require(j.CPU > 0 && !math.IsInf(j.CPU, 1), "cpu", "must be a number of cores above 0, not %v", j.CPU)
	c.megabytes("ram", j.RAM)
	c.megabytes("disk", j.Disk)
	c.atLeast("gpu", j.GPU, 0)
	c.atLeast("ip_addr", j.IPAddr, 0)
	for i, port := range j.Ports {
		field := indexedField("ports", i)
		// Data that is given whole may use a number as the name of a port.
		if len(j.Processes) > 0 || j.Executor == nil || !thermos.IsPortNumber(port) {
			c.portName(field, port)
		}
		c.require(!j.Announce.payload().IsAlias(port), field, "%.64q is also an alias in announce.portmap", port)
	}
}

func (c *jobChecker) constraint(field string, k Constraint, role string) {
	c.requiredText(field+".name", k.Name)
	c.atLeast(field+".limit", k.Limit, 0)
	for i, value := range k.Values {
		c.text(indexedField(field+".values", i), value)
	}
	if !c.require((len(k.Values) > 0) != (k.Limit != 0), field, "needs either values or a limit above 0") {
		return
	}
	c.require(k.Limit == 0 || !k.Negated, field+".negated", "applies to values, not to a limit")
	if k.Name != "dedicated" {
		return
	}
	if c.require(len(rpc.SortedSet(k.Values)) == 1, field, "a dedicated constraint needs exactly one value") {
		owner, allowed := dedicatedTo(k.Values[0], role)
		c.require(allowed, field+".values[0]", "only role %.64q may use these dedicated hosts", owner)
	}
}

// dedicatedTo returns the role that a value of the attribute "dedicated" names, and whether role may ask for it.
func dedicatedTo(value, role string) (owner string, allowed bool) {
	owner, _, _ = strings.Cut(value, "/")
	return owner, owner == role || owner == "*"
}

func (c *jobChecker) sla(p SLAPolicy) {
	c.require(countTrue(p.Count != nil, p.Percentage != nil, p.Coordinator != "") == 1,
		"sla", "needs exactly one of count, percentage and coordinator")
	c.atLeast("sla.count", valueOr(p.Count, 0), 0)
	percentage := valueOr(p.Percentage, 0)
	c.require(percentage >= 0 && percentage < 100, "sla.percentage",
		"must be at least 0 and below 100, not %v", percentage)
	c.seconds("sla.duration", p.Duration)
	if p.Coordinator == "" {
		c.require(p.StatusKey == "", "sla.status_key", "needs a coordinator")
		return
	}
	u, err := url.Parse(p.Coordinator)
	c.require(err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https") && utf8.ValidString(p.Coordinator),
		"sla.coordinator", "must be an http or https URL")
	c.require(p.Duration == 0, "sla.duration", "does not apply to a coordinator")
	c.text("sla.status_key", p.StatusKey)
}

// slaAllowsOneDown skips a job with no Instances, which may be deployed at the size that it has in the cluster.
func (c *jobChecker) slaAllowsOneDown(p SLAPolicy, instances int) {
	if instances <= 0 {
		return
	}
	const problem = "would let none of %d instances be taken down"
	const rounding = 1e-9
	c.require(valueOr(p.Count, 0) < instances, "sla.count", problem, instances)
	most := 100 * float64(instances-1) / float64(instances)
	if percentage := valueOr(p.Percentage, 0); percentage > most+rounding && percentage < 100 {
		c.failf("sla.percentage", problem, instances)
	}
}

func (c *jobChecker) executor(j Job) {
	if j.Executor == nil {
		c.require(len(j.Processes) > 0 || j.Docker != nil,
			"processes", "the job has nothing to run: give it processes, an executor or a docker image")
		return
	}
	c.requiredText("executor.name", j.Executor.Name)
	c.text("executor.data", j.Executor.Data)
	c.require(j.Executor.Data == "" || len(j.Processes) == 0, "executor.data", "cannot be combined with processes")
	c.require(j.Executor.Name != aurora.AURORA_EXECUTOR_NAME || j.Executor.Data != "" || len(j.Processes) > 0,
		"executor", "is Thermos, which needs processes or data")
}

func (c *jobChecker) container(j Job) {
	if j.Docker != nil {
		c.image("docker.image", j.Docker.Image, imageName)
		c.keyValues("docker.parameters", j.Docker.Parameters)
		c.require(j.Image == nil, "image", "is for the Mesos containerizer, and cannot be combined with docker")
		c.require(len(j.Volumes) == 0, "volumes", `are for the Mesos containerizer: give docker a "volume" parameter`)
	}
	if j.Image != nil {
		c.image("image.name", j.Image.Name, imageName)
		if j.Image.Tag != "" {
			c.image("image.tag", j.Image.Tag, imageTag)
		}
		if j.Image.AppcID != "" {
			c.image("image.appc_id", j.Image.AppcID, imageName)
		}
		c.require((j.Image.Tag == "") != (j.Image.AppcID == ""), "image", "needs either a tag or an appc_id")
	}
	for i, v := range j.Volumes {
		field := indexedField("volumes", i)
		c.requiredText(field+".host_path", v.HostPath)
		c.requiredText(field+".container_path", v.ContainerPath)
	}
	for i, u := range j.URIs {
		field := indexedField("uris", i)
		c.requiredText(field+".uri", u.URI)
		c.text(field+".output_file", u.OutputFile)
	}
}

func (c *jobChecker) image(field, s string, pattern *regexp.Regexp) {
	if c.require(strings.TrimSpace(s) != "", field, "is required") {
		c.require(pattern.MatchString(s), field, "%.200q cannot name an image; was a variable left unfilled?", s)
	}
}

func (c *jobChecker) cron(j Job) {
	c.require(j.CronCollision == aurora.CronCollisionPolicy_KILL_EXISTING ||
		j.CronCollision == aurora.CronCollisionPolicy_CANCEL_NEW,
		"cron_collision", "must be KILL_EXISTING or CANCEL_NEW")
	if j.Cron == "" {
		return
	}
	c.require(!j.Service, "cron", "a service cannot run on a schedule")
	if err := taskconfig.CheckSchedule(j.Cron); err != nil {
		c.failf("cron", "%v", err)
	}
}

func (c *jobChecker) update(u Update, hasSLA bool) {
	c.atLeast("update.queue", u.Queue, 0)
	c.atLeast("update.batch_size", u.BatchSize, 0)
	for i, size := range u.Batches {
		c.atLeast(indexedField("update.batches", i), size, 1)
	}
	c.require(countTrue(u.Queue != 0, u.BatchSize != 0, len(u.Batches) > 0) <= 1,
		"update", "may have only one of queue, batch_size and batches")
	c.require(u.Queue == 0 || !u.AutoPause, "update.auto_pause", "needs batches, and a queue has none")
	c.millis("update.watch", u.Watch)
	c.require(!u.NoWatch || u.Watch == 0, "update.no_watch", "cannot be combined with watch")
	c.millis("update.pulse", u.Pulse)
	c.atLeast("update.max_per_instance_failures", u.MaxPerInstanceFailures, 0)
	c.atLeast("update.max_failed_instances", u.MaxFailedInstances, 0)
	c.require(hasSLA || !u.SLAAware, "update.sla_aware", "needs the job to have an sla")
	for i, r := range u.Only {
		field := indexedField("update.only", i)
		c.atLeast(field+".first", r.First, 0)
		c.atLeast(field+".last", r.Last, max(r.First, 0))
	}
	c.keyValues("update.metadata", u.Metadata)
}

func (c *jobChecker) millis(field string, d time.Duration) {
	const most = math.MaxInt32 * time.Millisecond
	c.require(d >= 0 && d <= most, field, "must be between 0s and %v, not %v", most, d)
}

func (c *jobChecker) keyValues(field string, items []KeyValue) {
	for i, item := range items {
		c.requiredText(indexedField(field, i)+".key", item.Key)
		c.text(indexedField(field, i)+".value", item.Value)
	}
}

func (c *jobChecker) identifier(field, s string) {
	if c.require(s != "", field, "is required") {
		c.require(task.IsIdentifier(s), field, "%.64q must be at most 255 letters, digits, '_', '-' and '.'", s)
	}
}

// text refuses bytes that the scheduler would replace, so that what it stores would never equal what was sent.
func (c *jobChecker) text(field, s string) {
	c.require(utf8.ValidString(s), field, "is not valid UTF-8")
}

func (c *jobChecker) requiredText(field, s string) {
	c.require(strings.TrimSpace(s) != "", field, "is required")
	c.text(field, s)
}

// atLeast checks a number that must also fit in 32 bits.
func (c *jobChecker) atLeast(field string, n, least int) {
	c.require(n >= least, field, "must be at least %d, not %d", least, n)
	c.require(n <= math.MaxInt32, field, "must be at most %d, not %d", math.MaxInt32, n)
}

func (c *jobChecker) megabytes(field string, n int64) {
	c.require(n > 0, field, "must be at least 1 MB, not %d", n)
	c.require(n <= maxMB, field, "must be at most %d MB, not %d", int64(maxMB), n)
}

func (c *jobChecker) seconds(field string, d time.Duration) {
	c.require(d >= 0 && d%time.Second == 0, field, "must be a whole number of seconds, 0 or more, not %v", d)
}

func indexedField(field string, i int) string { return field + "[" + strconv.Itoa(i) + "]" }

func countTrue(conditions ...bool) (n int) {
	for _, ok := range conditions {
		if ok {
			n++
		}
	}
	return n
}
