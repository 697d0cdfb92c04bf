package jobfile

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/deepcopy"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// jobNode is one job, with the defaults of its document, if it has any.
type jobNode struct{ job, defaults *yaml.Node }

// readJobs reads and validates every job in the documents.
func (f *file) readJobs(documents []*yaml.Node) []kiruna.Job {
	var nodes []jobNode
	for _, document := range documents {
		list, defaults := f.jobNodes(document)
		nodes = slices.Grow(nodes, len(list))
		for _, n := range list {
			nodes = append(nodes, jobNode{unalias(n), defaults})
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
		for _, job := range f.readJob(n, known, len(nodes) == 1) {
			if lines[job.Key()] == nil {
				lines[job.Key()] = map[string]int{}
			}
			if line, taken := definedOn(lines[job.Key()], job.Cluster); taken {
				f.errorf(n.job.Line, "", "job %s is already defined on line %d", nameOf(job), line)
			}
			lines[job.Key()][job.Cluster] = n.job.Line
			jobs = append(jobs, job)
		}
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
func (f *file) jobNodes(document *yaml.Node) (jobs []*yaml.Node, defaults *yaml.Node) {
	document = unalias(document)
	if document.Kind == yaml.SequenceNode {
		return document.Content, nil
	}
	if !listsJobs(document) {
		return []*yaml.Node{document}, nil
	}
	var list struct {
		Jobs      []*yaml.Node `yaml:"jobs"`
		Defaults  *yaml.Node   `yaml:"defaults"`
		Variables bool         `yaml:"variables"` // which stored files have, and which changes nothing
	}
	d := newDecoder(f, document, nil)
	d.decode(document, &list, "")
	if list.Defaults != nil && list.Defaults.Kind != yaml.MappingNode {
		d.fail("defaults", "must be a mapping, with keys of a job")
	}
	if len(d.jobErrors()) > 0 || f.tooManyErrors() {
		return nil, nil
	}
	return list.Jobs, list.Defaults
}

// listsJobs reports whether a document has the key "jobs", or a misspelling of it as its only key.
func listsJobs(document *yaml.Node) bool {
	for i := 0; i < len(document.Content); i += 2 {
		if strings.EqualFold(document.Content[i].Value, "jobs") {
			return true
		}
	}
	if len(document.Content) != 2 {
		return false
	}
	_, misspelt := text.Nearest([]string{"jobs"}, document.Content[0].Value)
	return misspelt
}

// readJob returns a job once for each of its clusters, or nothing if it has recorded an error.
func (f *file) readJob(n jobNode, known []format, alone bool) []kiruna.Job {
	if n.job.Kind != yaml.MappingNode {
		f.errorf(n.job.Line, "", "expected a job, with keys such as role and name")
		return nil
	}
	d := newDecoder(f, n.job, n.defaults)
	d.formats, d.format = known, known[0]
	values := countValues(n.job)
	if n.defaults != nil {
		values += countValues(n.defaults)
	}
	size := f.expandedSize
	switch {
	case values > maxJobValues:
		f.errorf(n.job.Line, "", "the job has more than the limit of %d keys and values", maxJobValues)
		return nil
	case n.defaults == nil:
		quiet := newDecoder(&file{}, n.job, nil) // or errors would come twice
		d.format = detectFormat(known, quiet.entries(n.job, ""))
	case !f.checkTree(n.defaults, 0): // they count once for each job
		return nil
	}
	if d.format.australis && !alone {
		f.errorf(n.job.Line, "", "%s must be alone in its file, since australis reads only the first", d.format.name)
	}
	job := d.format.read(d, n.job)
	job.Secrets = slices.Clone(f.secrets)
	jobs := []kiruna.Job{job}
	if len(d.clusters) > 0 {
		jobs = d.inEachCluster(job, f.expandedSize-size)
	}
	for _, job := range jobs {
		d.validate(job)
	}
	if len(d.jobErrors()) > 0 || f.tooManyErrors() {
		return nil
	}
	d.tellCaller(jobs)
	return jobs
}

// inEachCluster copies a job for each cluster of its list. Each copy counts against the limit on the expanded file:
// the job's own text, and what its defaults and variables have added to that.
func (d *decoder) inEachCluster(job kiruna.Job, added int) (jobs []kiruna.Job) {
	for _, job.Cluster = range d.clusters {
		if !d.grow(added) || !d.checkTree(d.given[""].value, 0) {
			return nil
		}
		jobs = append(jobs, deepcopy.Of(job))
	}
	return jobs
}

// validate reports a job's errors and warnings at the lines that they come from.
func (d *decoder) validate(job kiruna.Job) {
	if len(d.jobErrors()) > 0 {
		return // Validate would only repeat what could not be read
	}
	problems := fieldErrors(job)
	for _, problem := range problems[:min(len(problems), maxProblems)] {
		d.fail(d.origin(problem.Field), "%s", d.hideValues(problem.Message))
	}
	for _, warning := range job.Warnings() {
		d.warn(d.origin(warning.Field), "%s", d.hideValues(warning.Message))
	}
}

// tellCaller warns if a valid job is left out for its clusters, and calls Options.OnAfter.
func (d *decoder) tellCaller(jobs []kiruna.Job) {
	isHere := func(job kiruna.Job) bool { return !nameOf(job).IsElsewhere(d.options.Cluster) }
	if len(d.options.Jobs) == 0 && !slices.ContainsFunc(jobs, isHere) {
		d.warn("cluster", "is not %.64q, so the job is skipped (job %s)", d.options.Cluster, nameOf(jobs[0]))
	}
	var lines []int
	for i := range jobs[0].Release.After {
		lines = append(lines, d.line(index("release.after", i)))
	}
	if len(lines) == 0 || d.options.OnAfter == nil {
		return
	}
	for _, job := range jobs {
		d.options.OnAfter(job, lines)
	}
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
			d.errorf(e.line, join(path, e.key),
				"has no value; give it one, leave it out to take the default, or write null to drop that")
		}
	}
	return append(entries, slices.DeleteFunc(inherited, func(e entry) bool { return given[fold(e.key)] })...)
}
