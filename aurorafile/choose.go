package aurorafile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// candidate is one of a file's jobs.
type candidate struct {
	*pystachio.Object
	// key is the cluster, role, environment and name.
	key [4]string
	// json is the official JSON, once the job has been chosen.
	json []byte
}

// unknown stands in a key for a part that is not set, or cannot be filled in.
const unknown = "?"

func (c candidate) String() string { return fmt.Sprintf("%.300s", strings.Join(c.key[:], "/")) }

func (c candidate) cluster() string { return c.key[0] }

func (c candidate) isNamed(name string) bool {
	parts := strings.Split(name, "/")
	return len(parts) != 2 && len(parts) <= len(c.key) && slices.Equal(parts, c.key[len(c.key)-len(parts):])
}

// fault returns err as a problem with a field of the job, which it names since many jobs may share the line.
func (c candidate) fault(field string, err error) error {
	return python.At(c.Where(field), &pystachio.FieldError{Field: field, Err: fmt.Errorf("%w (job %s)", err, c)})
}

func (e *evaluation) candidate(job *pystachio.Object) (candidate, error) {
	var pairs []starlark.Value
	for _, name := range slices.Sorted(maps.Keys(e.options.Bindings)) {
		pairs = append(pairs, starlark.String(name), starlark.String(e.options.Bindings[name]))
	}
	for _, s := range []starlark.String{"mesos.role", "{{role}}", "thermos.user", "{{role}}", "mesos.cluster", "{{cluster}}"} {
		pairs = append(pairs, s)
	}
	bindings, err := e.machine.Dict(pairs...)
	if err == nil {
		job, err = job.Bind(bindings)
	}
	if err != nil {
		return candidate{}, err
	}
	c := candidate{Object: job}
	for i, name := range []string{"cluster", "role", "environment", "name"} {
		c.key[i] = cmp.Or(textOf(job, name), unknown)
	}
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
	elsewhere := func(c candidate) bool {
		// A job whose cluster cannot be told is kept, to be refused for that.
		return e.options.Cluster != "" && c.cluster() != e.options.Cluster && c.cluster() != unknown && !strings.Contains(c.cluster(), "{{")
	}
	for _, name := range e.options.Jobs {
		named := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return !c.isNamed(name) })
		switch here := slices.DeleteFunc(slices.Clone(named), elsewhere); {
		case len(named) == 0:
			return nil, fmt.Errorf("the file has no job %.300q, only %s", name, text.List(all, ", "))
		case len(here) == 0:
			return nil, fmt.Errorf("job %.300q is not for cluster %.64q; the file has %s", name, e.options.Cluster, text.List(named, ", "))
		case len(here) > 1:
			return nil, fmt.Errorf("job %.300q could be any of %s", name, text.List(here, ", "))
		}
	}
	var chosen []candidate
	seen := map[[4]string]bool{}
	for _, c := range all {
		switch everything := len(e.options.Jobs) == 0; {
		case !everything && (elsewhere(c) || !slices.ContainsFunc(e.options.Jobs, c.isNamed)):
		case elsewhere(c):
			e.warn(c.fault("cluster", fmt.Errorf("is not %.64q, so the job is skipped", e.options.Cluster)))
		case seen[c.key] && !slices.Contains(c.key[:], unknown):
			return nil, python.At(c.Where(""), fmt.Errorf("job %s is in the list twice", c))
		default:
			chosen, seen[c.key] = append(chosen, c), true
		}
	}
	return chosen, nil
}
