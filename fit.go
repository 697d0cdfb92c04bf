package kiruna

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/rpc"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
)

// Offer is what is free on one host, as Mesos has offered it to the scheduler.
type Offer struct {
	// ID is Mesos's. The host's next offer has another.
	ID   string
	Host string
	// Resources includes those that are reserved for the scheduler's Mesos role, which any task may use.
	Resources Resources
	// Revocable is lent from other tasks, and is only for tasks in a revocable tier. It is no part of Resources.
	Revocable Resources
	// Attributes has the values that constraints are matched against. The scheduler writes the number 1 as "1.0".
	Attributes map[string][]string
	// Unavailable means that the scheduler refuses the offer, since maintenance that is planned in Mesos has begun or is
	// six minutes away. That is the default of its -unavailability_threshold, which it does not tell.
	Unavailable bool
	// Raw is the whole offer, as the scheduler's page has it.
	Raw json.RawMessage
}

// Resources is an amount of each thing that a task can ask for, in the units of [Job].
type Resources struct {
	CPU                float64
	RAM, Disk          int64
	GPU, Ports, IPAddr int
}

const unavailabilityThreshold = 6 * time.Minute

// Offers returns the offers that the scheduler holds, sorted by host. A host has none while it is full, and for a few
// seconds after a task starts on it or its offer expires.
func (c *Client) Offers(ctx context.Context) ([]Offer, error) {
	page, err := readPage(ctx, c, "/offers", rpc.ParseOffers)
	if err != nil {
		return nil, err
	}
	soon := cmp.Or(task.Now(c.SchedulerTime()), time.Now()).Add(unavailabilityThreshold)
	offers := make([]Offer, len(page))
	for i, o := range page {
		unavailable := !o.UnavailableFrom.IsZero() && o.UnavailableFrom.Before(soon)
		offers[i] = Offer{o.ID, o.Host, Resources(o.Resources), Resources(o.Revocable), o.Attributes, unavailable, o.Raw}
	}
	return offers, nil
}

// Host is a machine whose Mesos agent the scheduler knows.
type Host struct {
	Name string
	Mode aurora.MaintenanceMode
	// Attributes has the values that constraints are matched against. A value with a comma in it reads as two.
	Attributes map[string][]string
}

// Hosts returns every host that has ever made the scheduler an offer, sorted by name. That includes hosts that are
// full or in maintenance, and those that have since left the cluster.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	agents, err := readPage(ctx, c, "/agents", rpc.ParseAgents)
	var hosts []Host
	for _, agent := range agents {
		hosts = append(hosts, Host(agent))
	}
	return hosts, err
}

// HostsInMaintenance returns the mode of each host that is SCHEDULED, DRAINING or DRAINED. The scheduler leaves out a
// host that is DRAINING and has no tasks, as one may be for a minute after [Client.SLADrainHosts].
func (c *Client) HostsInMaintenance(ctx context.Context) (map[string]aurora.MaintenanceMode, error) {
	return readPage(ctx, c, "/maintenance", rpc.ParseMaintenance)
}

func readPage[T any](ctx context.Context, c *Client, path string, parse func([]byte) (T, error)) (page T, err error) {
	body, err := c.getPage(ctx, path)
	if err != nil {
		return page, err
	}
	page, err = parse(body)
	return page, errors.Wrap(err, path+": malformed reply")
}

// Fit says how many more copies of a task there is room for. It takes no account of quota or preemption.
type Fit struct {
	Count int `json:"count"`
	// Hosts has an entry for each offer, in the same order.
	Hosts []HostFit `json:"hosts"`
	// Uncounted is how many of the job's tasks run on hosts whose attributes are unknown, and so could not be counted
	// against a limit on an attribute such as the rack. Unless it is zero, Count may be too high.
	Uncounted int `json:"uncounted"`
	// NoOffer is how many known hosts have no offer, and so are left out. Unless it is zero, Count may be too low: such
	// a host is full or gone, or has started a task in the last few seconds.
	NoOffer int `json:"no_offer"`
}

// HostFit says how many copies of a task fit on one host.
type HostFit struct {
	Host  string `json:"host"`
	Count int    `json:"count"`
	// Reason tells people why no more fit, as in "not enough RAM".
	Reason string `json:"reason"`
}

// FitOptions is what [FitTask] needs to know that offers don't say.
type FitOptions struct {
	// Overhead is what the executor adds to a task that has one. The scheduler does not tell, so nil means its default
	// for Thermos: 0.25 cores and 128 MB of RAM.
	Overhead *Resources
	// Revocable says that the task's tier is revocable. It then runs on revocable CPUs, and on ordinary RAM.
	Revocable bool
	// Maintenance is from [Client.HostsInMaintenance]. No host in any mode of maintenance counts as room, though the
	// scheduler will use a SCHEDULED one as a last resort.
	Maintenance map[string]aurora.MaintenanceMode
	// Running has the host of each of the job's present tasks, which count against its limit constraints.
	Running []string
	// Hosts is from [Client.Hosts]. It tells of the hosts that have no offer.
	Hosts []Host
}

const fitHostsTimeout = 5 * time.Second

// Fit says how many instances of a job the cluster has room for now, beside those that the job has. It only reads.
// For overhead, see [FitOptions]. If [Client.Hosts] fails or takes over 5 s, it knows only the hosts that have an
// offer.
func (c *Client) Fit(ctx context.Context, job Job, overhead *Resources) (Fit, error) {
	task, err := job.compile()
	if err != nil {
		return Fit{}, err
	}
	opts := FitOptions{Overhead: overhead}
	if opts.Revocable, err = c.inRevocableTier(ctx, task); err != nil {
		return Fit{}, err
	}
	offers, err := c.Offers(ctx)
	if err != nil {
		return Fit{}, err
	}
	if opts.Maintenance, err = c.HostsInMaintenance(ctx); err != nil {
		return Fit{}, err
	}
	query := aurora.TaskQuery{JobKeys: []*aurora.JobKey{task.Job}, Statuses: aurora.SLAVE_ASSIGNED_STATES}
	placed, err := c.GetTasksWithoutConfigs(ctx, query)
	if err != nil {
		return Fit{}, err
	}
	for _, t := range placed {
		opts.Running = append(opts.Running, t.AssignedTask.SlaveHost)
	}
	ctx, cancel := context.WithTimeout(ctx, fitHostsTimeout)
	defer cancel()
	opts.Hosts, _ = c.Hosts(ctx) // a proxy may hide the page, and Uncounted then says if that matters
	return FitTask(task, offers, opts)
}

func (c *Client) inRevocableTier(ctx context.Context, task *aurora.TaskConfig) (bool, error) {
	tiers, err := c.GetTierConfigs(ctx)
	if err != nil {
		return false, err
	}
	name := valueOr(task.Tier, tiers.DefaultTierName)
	for _, tier := range tiers.Tiers {
		if tier.Name == name {
			return tier.Settings["revocable"] == "true", nil
		}
	}
	return false, errors.Errorf("the cluster has no tier %q", name)
}

// FitTask says how many copies of a task fit in the offers, by the scheduler's rules on resources, constraints and
// dedicated hosts. It fills the offers in order. Where limits cut across each other, as racks and power feeds may,
// another order could fit more or fewer.
func FitTask(task *aurora.TaskConfig, offers []Offer, opts FitOptions) (Fit, error) {
	f, err := newFitter(task, opts)
	if err != nil {
		return Fit{}, err
	}
	fit := Fit{Hosts: make([]HostFit, len(offers))}
	attributes := make(map[string]map[string][]string, len(offers)) // by host
	for _, offer := range offers {
		attributes[offer.Host] = offer.Attributes
	}
	for _, host := range opts.Hosts {
		if _, offered := attributes[host.Name]; !offered {
			attributes[host.Name] = host.Attributes
			fit.NoOffer++
		}
	}
	fit.Uncounted = f.countRunning(attributes)
	for i, offer := range offers {
		fit.Hosts[i] = f.room(offer)
		f.place(offer.Attributes, fit.Hosts[i].Count)
		fit.Count += fit.Hosts[i].Count
	}
	return fit, nil
}

// fitter places copies of one task.
type fitter struct {
	FitOptions
	task   *aurora.TaskConfig
	need   Resources
	placed map[hostAttribute]int
}

type hostAttribute struct{ name, value string }

func newFitter(task *aurora.TaskConfig, opts FitOptions) (*fitter, error) {
	if task == nil {
		return nil, errors.New("no task given")
	}
	for _, c := range task.Constraints {
		if c == nil || c.Constraint == nil || c.Constraint.CountSetFieldsTaskConstraint() != 1 {
			return nil, errors.New("each constraint needs either values or a limit")
		}
	}
	if slices.Contains(task.Resources, nil) {
		return nil, errors.New("the task has a nil resource")
	}
	sum := taskconfig.Sum(task.Resources)
	need := Resources{sum.CPU, sum.RAM, sum.Disk, int(sum.GPU), len(sum.Ports), int(sum.IPAddr)}
	if need == (Resources{}) || !need.valid() {
		return nil, errors.Errorf("the task must ask for some resource, and for no negative or absurd amount: %+v", need)
	}
	overhead := valueOr(opts.Overhead, Resources{CPU: 0.25, RAM: 128})
	if !overhead.valid() {
		return nil, errors.Errorf("the executor's overhead has a negative or absurd amount: %+v", overhead)
	}
	if task.ExecutorConfig != nil {
		need = need.plus(overhead)
	}
	return &fitter{opts, task, need, make(map[hostAttribute]int)}, nil
}

// countRunning places the job's present tasks, and returns how many it could not, if that matters.
func (f *fitter) countRunning(byHost map[string]map[string][]string) (uncounted int) {
	spansHosts := slices.ContainsFunc(f.task.Constraints, func(c *aurora.Constraint) bool {
		return c.Constraint.Limit != nil && c.Name != "host"
	})
	for _, host := range f.Running {
		if attributes, ok := byHost[host]; ok {
			f.place(attributes, 1)
		} else if spansHosts {
			uncounted++
		}
	}
	return uncounted
}

func (f *fitter) place(attributes map[string][]string, copies int) {
	for name, values := range attributes {
		for _, value := range rpc.SortedSet(values) {
			f.placed[hostAttribute{name, value}] += copies
		}
	}
}

// room returns how many more copies an offer takes.
func (f *fitter) room(offer Offer) HostFit {
	if reason := f.veto(offer); reason != "" {
		return HostFit{Host: offer.Host, Reason: reason}
	}
	fit := HostFit{Host: offer.Host, Count: math.MaxInt32}
	free, cpu := offer.Resources, "CPU"
	if f.Revocable {
		free.CPU, cpu = offer.Revocable.CPU, "revocable CPU"
	}
	// Mesos counts in thousandths. In floating point, 0.3 would hold 0.1 only twice.
	fit.limitBy(cpu, int64(math.Round(free.CPU*1000)), int64(math.Ceil(f.need.CPU*1000-1e-6)))
	fit.limitBy("RAM", free.RAM, f.need.RAM)
	fit.limitBy("disk", free.Disk, f.need.Disk)
	fit.limitBy("GPUs", int64(free.GPU), int64(f.need.GPU))
	fit.limitBy("ports", int64(free.Ports), int64(f.need.Ports))
	fit.limitBy("IP addresses", int64(free.IPAddr), int64(f.need.IPAddr))
	for _, c := range f.task.Constraints {
		if limit := c.Constraint.Limit; limit != nil {
			for _, value := range offer.Attributes[c.Name] {
				fit.atMost(int64(limit.Limit)-int64(f.placed[hostAttribute{c.Name, value}]), "limit on "+c.Name+" reached")
			}
		}
	}
	return fit
}

// veto, as the scheduler calls it, says why a host may not run the task at all, or returns "".
func (f *fitter) veto(offer Offer) string {
	if mode, ok := f.Maintenance[offer.Host]; ok && mode != aurora.MaintenanceMode_NONE {
		return "in maintenance (" + mode.String() + ")"
	}
	if offer.Unavailable {
		return "about to be unavailable"
	}
	_, dedicated := offer.Attributes["dedicated"]
	if dedicated && !taskconfig.IsDedicated(f.task) {
		return "dedicated host"
	}
	for _, c := range f.task.Constraints {
		values, met := offer.Attributes[c.Name] // a limit needs only the attribute
		if want := c.Constraint.Value; want != nil {
			if c.Name == "dedicated" && slices.ContainsFunc(want.Values, f.isAnotherRoles) {
				return "asks for another role's dedicated hosts"
			}
			met = want.Negated != slices.ContainsFunc(values, func(v string) bool { return slices.Contains(want.Values, v) })
		}
		if !met {
			return "constraint on " + c.Name + " not met"
		}
	}
	return ""
}

// isAnotherRoles reports whether the scheduler would refuse the task for asking for this value of "dedicated".
func (f *fitter) isAnotherRoles(value string) bool {
	if f.task.Job == nil {
		return false
	}
	_, allowed := dedicatedTo(value, f.task.Job.Role)
	return !allowed
}

func (h *HostFit) limitBy(resource string, free, need int64) {
	if need > 0 {
		h.atMost(free/need, "not enough "+resource)
	}
}

func (h *HostFit) atMost(copies int64, reason string) {
	if copies = max(copies, 0); copies < int64(h.Count) {
		h.Count, h.Reason = int(copies), reason
	}
}

func (r Resources) plus(s Resources) Resources {
	return Resources{r.CPU + s.CPU, r.RAM + s.RAM, r.Disk + s.Disk, r.GPU + s.GPU, r.Ports + s.Ports, r.IPAddr + s.IPAddr}
}

// valid is false for a NaN too, and for amounts so large that sums of them could overflow.
func (r Resources) valid() bool {
	return r.CPU >= 0 && r.CPU <= math.MaxInt32 && min(r.RAM, r.Disk) >= 0 && max(r.RAM, r.Disk) <= maxMB &&
		min(r.GPU, r.Ports, r.IPAddr) >= 0
}
