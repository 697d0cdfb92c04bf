package jobfile

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// format is one way to write a job.
type format struct {
	name string
	// keys are those at the top of a job.
	keys []string
	// australis formats hold one job to a file, and may hold keys that australis ignores.
	australis bool
	// oldKeys maps the paths of keys that the format no longer has to what to do about them.
	oldKeys map[string]string
	read    func(*decoder, *yaml.Node) kiruna.Job
}

// formats lists ours first, to win a tie: a job with only the keys that we share with australis means the same in both.
func formats() []format {
	return []format{
		{name: "a Kiruna job", keys: keysOf(reflect.TypeFor[kiruna.Job]()), read: readNative},
		{name: "an australis job", keys: keysOf(reflect.TypeFor[australisJob]()), read: readAustralisJob, australis: true},
		{name: "an australis update", keys: keysOf(reflect.TypeFor[australisUpdate]()), read: readAustralisUpdate, australis: true},
		{name: "a job of the official client", keys: keysOf(reflect.TypeFor[officialJob]()), read: readOfficial, oldKeys: oldOfficialKeys()},
	}
}

// detectFormat returns the format that knows most of the keys, where a misspelt key counts half.
func detectFormat(candidates []format, entries []entry) format {
	entries = entries[:min(len(entries), maxKeys)]
	best, bestScore := candidates[0], 0
	for _, candidate := range candidates {
		score := 0
		for _, e := range entries {
			if indexOfKey(candidate.keys, e.key) >= 0 {
				score += 2
			} else if _, misspelt := nearest(candidate.keys, e.key); misspelt {
				score++
			}
		}
		if score == 2*len(entries) {
			return candidate
		} else if score > bestScore {
			best, bestScore = candidate, score
		}
	}
	return best
}

// readJobs reads and validates every job in the documents.
func (f *file) readJobs(documents []*yaml.Node) []kiruna.Job {
	var nodes []*yaml.Node
	for _, document := range documents {
		nodes = append(nodes, f.jobNodes(document)...)
	}
	if len(nodes) == 0 && len(f.errors) == 0 {
		f.errorf(0, "", "the file has no jobs")
	}
	var jobs []kiruna.Job
	known := formats()
	lines := map[aurora.JobKey]int{}
	for _, n := range nodes {
		if f.tooManyErrors() {
			break
		}
		job, ok := f.readJob(unalias(n), known, len(nodes) == 1)
		if !ok {
			continue
		}
		if line, taken := lines[job.Key()]; taken {
			f.errorf(n.Line, "", "job %s/%s/%s is already defined on line %d", job.Role, job.Environment, job.Name, line)
		}
		lines[job.Key()] = n.Line
		jobs = append(jobs, job)
	}
	return jobs
}

// jobNodes returns the jobs of a document, which is a list of them, has one under "jobs", or is one job.
func (f *file) jobNodes(document *yaml.Node) []*yaml.Node {
	document = unalias(document)
	if document.Kind == yaml.SequenceNode {
		return document.Content
	}
	for i := 0; i < len(document.Content); i += 2 {
		key := document.Content[i].Value
		if _, misspelt := nearest([]string{"jobs"}, key); strings.EqualFold(key, "jobs") || misspelt && len(document.Content) == 2 {
			var list struct {
				Jobs []*yaml.Node `yaml:"jobs"`
			}
			d := newDecoder(f, document)
			if d.decode(document, &list, ""); len(d.jobErrors()) > 0 || f.tooManyErrors() {
				return nil
			}
			return list.Jobs
		}
	}
	return []*yaml.Node{document}
}

func (f *file) readJob(n *yaml.Node, known []format, alone bool) (kiruna.Job, bool) {
	if n.Kind != yaml.MappingNode {
		f.errorf(n.Line, "", "expected a job, with keys such as role and name")
		return kiruna.Job{}, false
	}
	if countValues(n) > maxJobValues {
		f.errorf(n.Line, "", "the job has more than the limit of %d keys and values", maxJobValues)
		return kiruna.Job{}, false
	}
	d := newDecoder(f, n)
	d.format = detectFormat(known, newDecoder(&file{}, n).entries(n, "")) // a throwaway decoder, or errors would come twice
	d.formats = known
	if d.format.australis && !alone {
		f.errorf(n.Line, "", "%s must be alone in its file, since australis reads only the first", d.format.name)
	}
	job := d.format.read(d, n)
	if len(d.jobErrors()) == 0 { // or else Validate would only repeat what could not be read
		problems := fieldErrors(job)
		for _, problem := range problems[:min(len(problems), maxProblems)] {
			d.fail(d.origin(problem.Field), "%s", problem.Message)
		}
		for _, warning := range job.Warnings() {
			d.warn(d.origin(warning.Field), "%s", warning.Message)
		}
	}
	return job, len(d.jobErrors()) == 0
}

// readNative reads our own format. Unlike a Go struct, a file can tell a zero from an absent key, so a zero that is
// written out must not turn into the default.
func readNative(d *decoder, n *yaml.Node) kiruna.Job {
	var job kiruna.Job
	d.decode(n, &job, "")

	d.refuseZero("instances", job.Instances == 0)
	d.refuseZero("update.queue", job.Update.Queue == 0)
	d.refuseZero("update.batch_size", job.Update.BatchSize == 0)
	d.refuseZero("update.batches", len(job.Update.Batches) == 0)
	d.refuseZero("update.only", len(job.Update.Only) == 0)
	if d.has("update.watch") && job.Update.Watch == 0 {
		job.Update.NoWatch = true
	}
	if h := job.HealthCheck; h != nil {
		d.refuseZero("health_check.interval", h.Interval == 0)
		d.refuseZero("health_check.timeout", h.Timeout == 0)
	}
	for i, p := range job.Processes {
		if p.Logs != nil {
			d.refuseZero(index("processes", i)+".logs.max_bytes", p.Logs.MaxBytes == 0)
		}
	}
	return job
}

func fieldErrors(job kiruna.Job) []kiruna.FieldError {
	if invalid, ok := errors.AsType[*kiruna.ValidationError](job.Validate()); ok {
		return invalid.Fields
	}
	return nil
}

// unknownKey reports a key that is not among those that belong at its place.
func (d *decoder) unknownKey(e entry, keys []string, parent string) {
	suggestion, misspelt := nearest(keys, e.key)
	foreign := slices.IndexFunc(d.formats, func(other format) bool {
		// A key of ours in an australis job makes it unclear whose defaults were meant. Other keys there do not.
		return parent == "" && indexOfKey(other.keys, e.key) >= 0 && (!d.format.australis || other.name == d.formats[0].name)
	})
	switch advice := d.format.oldKeys[join(parent, strings.ToLower(e.key))]; {
	case advice != "":
		d.errorf(e.line, parent, "%q is a key of old Aurora clients; %s", e.key, advice)
	case misspelt:
		d.errorf(e.line, parent, "unknown key %.64q; did you mean %q?", e.key, suggestion)
	case foreign >= 0:
		d.errorf(e.line, parent, "%q is a key of %s, but the other keys make this %s; formats cannot be mixed",
			e.key, d.formats[foreign].name, d.format.name)
	case d.format.australis:
		d.warnf(e.line, parent, "unknown key %.64q is ignored, as it is by australis", e.key)
	default:
		d.errorf(e.line, parent, "unknown key %.64q; the nearest is %q", e.key, suggestion)
	}
}
