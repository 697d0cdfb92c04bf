package aurorafile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/internal/task"
)

// candidate is one of a file's jobs.
type candidate struct {
	*pystachio.Object
	name task.JobName
}

// unknown stands in a name for a part that is not set, or cannot be filled in.
const unknown = "?"

// fault returns err as a problem with a field of the job, which it names since many jobs may share the line.
// An error that has a line already keeps it.
func (c candidate) fault(field string, err error) error {
	if placed, ok := errors.AsType[*python.Error](err); ok {
		placed.Err = fmt.Errorf("%w (job %s)", placed.Err, c.name)
		return err
	}
	return python.At(c.Where(field), &pystachio.FieldError{Field: field, Err: fmt.Errorf("%w (job %s)", err, c.name)})
}

func (e *evaluation) candidate(job *pystachio.Object) (candidate, error) {
	var pairs []starlark.Value
	for _, name := range slices.Sorted(maps.Keys(e.options.Bindings)) {
		pairs = append(pairs, starlark.String(name), starlark.String(e.options.Bindings[name]))
	}
	standard := []starlark.String{"mesos.role", "{{role}}", "thermos.user", "{{role}}", "mesos.cluster", "{{cluster}}"}
	for _, s := range standard {
		pairs = append(pairs, s)
	}
	bindings, err := e.machine.Dict(pairs...)
	if err == nil {
		job, err = job.Bind(bindings)
	}
	if err != nil {
		return candidate{}, err
	}
	part := func(field string) string { return cmp.Or(textOf(job, field), unknown) }
	cluster := textOf(job, "cluster")
	if strings.Contains(cluster, "{{") {
		cluster = "" // so that the job is refused for that, and not skipped as another cluster's
	}
	c := candidate{Object: job, name: task.JobName{cluster, part("role"), part("environment"), part("name")}}
	return c, python.At(job.Where(""), e.machine.Stopped())
}

// textOf returns a field of the job, or "" if there is something wrong with it, which a chosen job's check will report.
func textOf(job *pystachio.Object, name string) string {
	field, _ := job.Field(name)
	if field == nil {
		return ""
	}
	s, _ := field.Text()
	return s
}

// choose returns the jobs that the options ask for.
func (e *evaluation) choose(all []candidate) ([]candidate, error) {
	cluster := e.options.Cluster
	for _, c := range all {
		if len(e.options.Jobs) == 0 && c.name.IsElsewhere(cluster) {
			e.warn(c.fault("cluster", fmt.Errorf("is not %.64q, so the job is skipped", cluster)))
		}
	}
	chosen, err := task.ChooseJobs(all, func(c candidate) task.JobName { return c.name }, e.options.Jobs, cluster)
	seen := map[task.JobName]bool{}
	for _, c := range chosen {
		if seen[c.name] && !slices.Contains(c.name[:], unknown) {
			return nil, python.At(c.Where(""), fmt.Errorf("job %s is in the list twice", c.name))
		}
		seen[c.name] = true
	}
	return chosen, err
}
