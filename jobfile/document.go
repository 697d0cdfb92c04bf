package jobfile

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// jobNode is one job, with what its document says of all its jobs.
type jobNode struct {
	*yaml.Node
	*header
}

// header is the keys that may stand beside "jobs".
type header struct {
	defaults  *yaml.Node
	variables bool
}

// readJobs reads and validates every job in the documents.
func (f *file) readJobs(documents []*yaml.Node) []kiruna.Job {
	var nodes []jobNode
	for _, document := range documents {
		list, shared := f.jobNodes(document)
		nodes = slices.Grow(nodes, len(list))
		for _, n := range list {
			nodes = append(nodes, jobNode{n, shared})
		}
	}
	if len(nodes) == 0 && len(f.errors) == 0 {
		f.errorf(0, "", "%v", ErrNoJobs)
	}
	var jobs []kiruna.Job
	known := formats()
	lines := map[aurora.JobKey]map[string]int{} // by key and cluster
	for _, n := range nodes {
		if f.tooManyErrors() {
			break
		}
		job, ok := f.readJob(unalias(n.Node), n.header, known, len(nodes) == 1)
		if !ok {
			continue
		}
		if lines[job.Key()] == nil {
			lines[job.Key()] = map[string]int{}
		}
		if line, taken := definedOn(lines[job.Key()], job.Cluster); taken {
			f.errorf(n.Line, "", "job %s is already defined on line %d", nameOf(job), line)
		}
		lines[job.Key()][job.Cluster] = n.Line
		jobs = append(jobs, job)
	}
	return jobs
}

// definedOn returns the line of a job that could go to the same cluster, as one that names none could to any.
func definedOn(lineByCluster map[string]int, cluster string) (line int, found bool) {
	if cluster == "" && len(lineByCluster) > 0 {
		return slices.Max(slices.Collect(maps.Values(lineByCluster))), true
	}
	line = cmp.Or(lineByCluster[cluster], lineByCluster[""])
	return line, line > 0
}

// jobNodes returns the jobs of a document, which is a list of them, has one under "jobs", or is one job.
func (f *file) jobNodes(document *yaml.Node) ([]*yaml.Node, *header) {
	document = unalias(document)
	if document.Kind == yaml.SequenceNode {
		return document.Content, &header{}
	}
	for i := 0; i < len(document.Content); i += 2 {
		key := document.Content[i].Value
		if _, misspelt := text.Nearest([]string{"jobs"}, key); strings.EqualFold(key, "jobs") || misspelt && len(document.Content) == 2 {
			var list struct {
				Jobs      []*yaml.Node `yaml:"jobs"`
				Defaults  *yaml.Node   `yaml:"defaults"`
				Variables bool         `yaml:"variables"`
			}
			d := newDecoder(f, document, nil)
			if d.decode(document, &list, ""); list.Defaults != nil && list.Defaults.Kind != yaml.MappingNode {
				d.fail("defaults", "must be a mapping, with keys of a job")
			}
			if len(d.jobErrors()) > 0 || f.tooManyErrors() {
				return nil, nil
			}
			return list.Jobs, &header{list.Defaults, list.Variables}
		}
	}
	return []*yaml.Node{document}, &header{}
}

func (f *file) readJob(n *yaml.Node, shared *header, known []format, alone bool) (kiruna.Job, bool) {
	if n.Kind != yaml.MappingNode {
		f.errorf(n.Line, "", "expected a job, with keys such as role and name")
		return kiruna.Job{}, false
	}
	d := newDecoder(f, n, shared.defaults)
	d.formats, d.format = known, known[0]
	d.strict = shared.variables || f.options.Strict || len(f.options.Variables) > 0
	values := countValues(n)
	if shared.defaults != nil {
		values += countValues(shared.defaults)
	}
	switch {
	case values > maxJobValues:
		f.errorf(n.Line, "", "the job has more than the limit of %d keys and values", maxJobValues)
		return kiruna.Job{}, false
	case shared.defaults == nil:
		d.format = detectFormat(known, newDecoder(&file{}, n, nil).entries(n, "")) // a throwaway decoder, or errors would come twice
	case !f.checkTree(shared.defaults, 0): // they count once for each job
		return kiruna.Job{}, false
	}
	if d.format.australis && !alone {
		f.errorf(n.Line, "", "%s must be alone in its file, since australis reads only the first", d.format.name)
	}
	job := d.format.read(d, n)
	if len(d.jobErrors()) == 0 { // or else Validate would only repeat what could not be read
		problems := fieldErrors(job)
		for _, problem := range problems[:min(len(problems), maxProblems)] {
			d.fail(d.origin(problem.Field), "%s", d.hideValues(problem.Message))
		}
		for _, warning := range job.Warnings() {
			d.warn(d.origin(warning.Field), "%s", d.hideValues(warning.Message))
		}
	}
	if nameOf(job).IsElsewhere(f.options.Cluster) && len(f.options.Jobs) == 0 && len(d.jobErrors()) == 0 {
		d.warn("cluster", "is not %.64q, so the job is skipped (job %s)", f.options.Cluster, nameOf(job))
	}
	return job, len(d.jobErrors()) == 0
}

// withDefaults returns the entries of a mapping, and then those of its defaults that it does not give. A null drops a
// default. Two keys are the same if fold makes them equal.
func (d *decoder) withDefaults(mapping entry, path string, fold func(string) string) []entry {
	own := d.entries(mapping.value, path)
	if mapping.defaults == nil || mapping.defaults.Kind != yaml.MappingNode {
		return own
	}
	inherited := d.entries(mapping.defaults, path)
	defaults, given := map[string]*yaml.Node{}, map[string]bool{}
	for _, e := range inherited {
		defaults[fold(e.key)] = unalias(e.value)
	}
	var entries []entry
	for _, e := range own {
		e.defaults, given[fold(e.key)] = defaults[fold(e.key)], true
		switch value := unalias(e.value); {
		case e.defaults == nil || !isNull(value):
			entries = append(entries, e)
		case value.Value == "":
			d.errorf(e.line, join(path, e.key), "has no value; give it one, leave it out to take the default, or write null to drop that")
		}
	}
	return append(entries, slices.DeleteFunc(inherited, func(e entry) bool { return given[fold(e.key)] })...)
}
