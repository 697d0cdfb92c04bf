package jobfile

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/internal/text"
)

// format is one way to write a job.
type format struct {
	name string
	// keys are those at the top of a job.
	keys []string
	// native is true of our own format, which alone has variables and defaults.
	native bool
	// australis formats hold one job to a file, and may hold keys that australis ignores.
	australis bool
	// oldKeys maps the paths of keys that the format no longer has to what to do about them.
	oldKeys map[string]string
	read    func(*decoder, *yaml.Node) kiruna.Job
}

// formats lists ours first, to win a tie: a job with only the keys that we share with australis means the same in both.
func formats() []format {
	// "cluster" and "release" tell nothing of the format: australis files may have them, and mean nothing by them.
	ours := slices.DeleteFunc(keysFor[kiruna.Job](), func(k string) bool { return k == "cluster" || k == "release" })
	return []format{
		{name: "a Kiruna job", keys: ours, read: readNative, native: true},
		{name: "an australis job", keys: keysFor[australisJob](), read: readAustralisJob, australis: true},
		{name: "an australis update", keys: keysFor[australisUpdate](), read: readAustralisUpdate, australis: true},
		{name: "a job of the official client", keys: keysFor[officialJob](), read: readOfficial, oldKeys: oldKeys()},
	}
}

func keysFor[T any]() []string { return keysOf(reflect.TypeFor[T]()) }

// detectFormat returns the format that knows most of the keys.
func detectFormat(candidates []format, entries []entry) format {
	known := func(f format) (n int) {
		for _, e := range entries[:min(len(entries), maxKeys)] {
			if indexOfKey(f.keys, e.key) >= 0 {
				n++
			}
		}
		return n
	}
	return slices.MaxFunc(candidates, func(a, b format) int { return known(a) - known(b) })
}

// readNative reads our own format. Unlike a Go struct, a file can tell a zero from an absent key, so a zero that is
// written out must not turn into the default.
func readNative(d *decoder, n *yaml.Node) kiruna.Job {
	var job kiruna.Job
	d.decode(n, &job, "")

	d.refuseZero("cluster", job.Cluster == "" && len(d.clusters) == 0)
	for i, cluster := range d.clusters {
		d.refuseZero(index("cluster", i), cluster == "")
	}
	d.refuseZero("instances", job.Instances == 0)
	d.refuseZero("update.queue", job.Update.Queue == 0)
	d.refuseZero("update.batch_size", job.Update.BatchSize == 0)
	d.refuseZero("update.batches", len(job.Update.Batches) == 0)
	d.refuseZero("update.only", len(job.Update.Only) == 0)
	if d.has("update.watch") && job.Update.Watch == 0 {
		job.Update.NoWatch = true
	}
	if d.has("release.warm_up") && job.Release.WarmUp == 0 {
		job.Release.WarmUp = time.Nanosecond // which is how a Job says "none"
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

func indexOfKey(keys []string, key string) int {
	return slices.IndexFunc(keys, func(k string) bool { return strings.EqualFold(k, key) })
}

// unknownKey reports a key that is not among those that belong at its place.
func (d *decoder) unknownKey(e entry, keys []string, parent string) {
	suggestion, misspelt := text.Nearest(keys, e.key)
	foreign := slices.IndexFunc(d.formats, func(other format) bool {
		// A key of ours in an australis job makes it unclear whose defaults were meant. Other keys there do not.
		return parent == "" && indexOfKey(other.keys, e.key) >= 0 && (!d.format.australis || other.native)
	})
	switch advice := d.format.oldKeys[join(parent, strings.ToLower(e.key))]; {
	case advice != "":
		d.errorf(e.line, parent, "%q is a key of old Aurora clients; %s", e.key, advice)
	case d.format.native && parent == "" && strings.EqualFold(e.key, "defaults"):
		d.errorf(e.line, parent, `%q belongs beside "jobs", which lists the jobs that share them`, e.key)
	case e.key == "resources" && strings.HasPrefix(parent, "task.processes[") && parentOf(parent) == "task.processes":
		d.warnf(e.line, join(parent, e.key), "is ignored, as it is by Thermos")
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
