package realis

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
)

// ThermosExecutor describes what Thermos runs. The zero value is ready to use. For health checks and announcing, see
// [kiruna.Job].
type ThermosExecutor struct {
	Task  ThermosTask        `json:"task"`
	order *ThermosConstraint // the one among Task.Constraints that the methods keep
}

// ThermosTask holds processes, and the order in which they run.
type ThermosTask struct {
	// Processes is keyed by name. In JSON it is an array, sorted by name.
	Processes   map[string]*ThermosProcess `json:"processes"`
	Constraints []*ThermosConstraint       `json:"constraints"`
	// Resources is not submitted: the payload has those of the [AuroraTask].
	Resources thermosResources `json:"resources"`
}

// ThermosConstraint names processes that run one after another.
type ThermosConstraint struct {
	Order []string `json:"order,omitempty"`
}

type thermosResources struct {
	CPU  *float64 `json:"cpu,omitempty"`
	Disk *int64   `json:"disk,omitempty"`
	RAM  *int64   `json:"ram,omitempty"`
	GPU  *int64   `json:"gpu,omitempty"`
}

// ThermosProcess is one command of a task. Its fields are those of [kiruna.Process], with MinDuration in seconds.
type ThermosProcess struct {
	Name        string `json:"name"`
	Cmdline     string `json:"cmdline"`
	Daemon      bool   `json:"daemon"`
	Ephemeral   bool   `json:"ephemeral"`
	MaxFailures int    `json:"max_failures"`
	MinDuration int    `json:"min_duration"`
	Final       bool   `json:"final"`
}

// NewThermosProcess returns a process with Thermos's defaults: it fails at its first failure, and runs are 5 s apart.
func NewThermosProcess(name, command string) ThermosProcess {
	return ThermosProcess{Name: name, Cmdline: command, MaxFailures: 1, MinDuration: 5}
}

// AddProcess adds a process, to run after those added before. One of the same name is replaced in its place.
func (t *ThermosExecutor) AddProcess(process ThermosProcess) *ThermosExecutor {
	if t.Task.Processes == nil {
		t.Task.Processes = make(map[string]*ThermosProcess)
	}
	t.Task.Processes[process.Name] = &process
	if order := t.sequence(); !slices.Contains(order.Order, process.Name) {
		order.Order = append(order.Order, process.Name)
	}
	return t
}

// ProcessOrder replaces the order. Processes that it leaves out start at once.
func (t *ThermosExecutor) ProcessOrder(names ...string) *ThermosExecutor {
	t.sequence().Order = slices.Clone(names)
	return t
}

func (t *ThermosExecutor) sequence() *ThermosConstraint {
	if t.order == nil {
		t.order = new(ThermosConstraint)
		t.Task.Constraints = append(t.Task.Constraints, t.order)
	}
	return t.order
}

// Clone returns a complete copy, which shares nothing with t. That of nil is nil.
func (t *ThermosExecutor) Clone() *ThermosExecutor {
	if t == nil {
		return nil
	}
	c := &ThermosExecutor{Task: deepcopy.Of(t.Task)}
	if i := slices.Index(t.Task.Constraints, t.order); i >= 0 {
		c.order = c.Task.Constraints[i]
	}
	return c
}

// payload returns the executor's data for a task.
func (t *ThermosExecutor) payload(config *aurora.TaskConfig) (string, error) {
	amounts := ResourcesToMap(config.Resources)
	job := kiruna.Job{
		Role: config.Job.Role, Environment: config.Job.Environment, Name: config.Job.Name,
		CPU: amounts["cpus"], RAM: int64(amounts["mem"]), Disk: int64(amounts["disk"]), GPU: int(amounts["gpus"]),
	}
	for _, p := range t.Task.sortedProcesses() {
		job.Processes = append(job.Processes, kiruna.Process{
			Name: p.Name, Command: p.Cmdline, Daemon: p.Daemon, Ephemeral: p.Ephemeral, Final: p.Final,
			MaxFailures: new(p.MaxFailures), MinDuration: new(seconds(int64(p.MinDuration))),
		})
	}
	for _, c := range t.Task.Constraints {
		if c != nil && len(c.Order) > 0 {
			job.Order = append(job.Order, c.Order)
		}
	}
	return job.ThermosPayload()
}

// gorealisPayload returns the data that gorealis gave a task, apart from the order of its processes. It has no job key,
// and its sizes are about a thousandth of the true ones.
func (t *ThermosExecutor) gorealisPayload(config *aurora.TaskConfig) (string, error) {
	const bytesPerMB = 1026
	amounts, task := ResourcesToMap(config.Resources), t.Task
	task.Resources = thermosResources{
		CPU: new(amounts["cpus"]), GPU: new(int64(amounts["gpus"])),
		RAM: new(int64(amounts["mem"]) * bytesPerMB), Disk: new(int64(amounts["disk"]) * bytesPerMB),
	}
	data, err := json.Marshal(ThermosExecutor{Task: task})
	return string(data), errors.Wrap(err, "encode the Thermos payload")
}

func (t *ThermosTask) sortedProcesses() []*ThermosProcess {
	processes := []*ThermosProcess{}
	for _, name := range slices.Sorted(maps.Keys(t.Processes)) {
		if p := t.Processes[name]; p != nil {
			processes = append(processes, p)
		}
	}
	return processes
}

// thermosTaskJSON is a ThermosTask with its processes in an array.
type thermosTaskJSON[P any] struct {
	Processes   []P                  `json:"processes"`
	Constraints []*ThermosConstraint `json:"constraints,omitempty"`
	Resources   thermosResources     `json:"resources"`
}

// MarshalJSON implements [json.Marshaler]. The same task always gives the same bytes, whether it is marshalled by value
// or through a pointer.
func (t ThermosTask) MarshalJSON() ([]byte, error) {
	return json.Marshal(thermosTaskJSON[*ThermosProcess]{t.sortedProcesses(), t.Constraints, t.Resources})
}

// UnmarshalJSON implements [json.Unmarshaler]. What a process leaves out takes Thermos's default.
func (t *ThermosTask) UnmarshalJSON(data []byte) error {
	var task thermosTaskJSON[json.RawMessage]
	if err := json.Unmarshal(data, &task); err != nil {
		return errors.Wrap(err, "read a Thermos task")
	}
	processes := make(map[string]*ThermosProcess, len(task.Processes))
	for _, raw := range task.Processes {
		p := NewThermosProcess("", "")
		if err := json.Unmarshal(raw, &p); err != nil {
			return errors.Wrap(err, "read a Thermos process")
		}
		processes[p.Name] = &p
	}
	*t = ThermosTask{processes, task.Constraints, task.Resources}
	return nil
}
