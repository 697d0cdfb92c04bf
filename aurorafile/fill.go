package aurorafile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
)

// officialJSON returns what "aurora job inspect --write-json" prints for the job.
func officialJSON(job *pystachio.Object) ([]byte, error) {
	// The official client asks the scheduler whether the tier is a production one, and sets the field by that.
	switch tier := textOf(job, "tier"); tier {
	case "":
		return fill(job)
	case "preferred", "preemptible", "revocable":
		return fillAs(job, tier == "preferred")
	}
	with, err := fillAs(job, true)
	if err != nil {
		return nil, err
	}
	without, err := fillAs(job, false)
	if err == nil && !bytes.Equal(without, bytes.Replace(with, []byte(`"production":true`), []byte(`"production":false`), 1)) {
		return nil, python.At(job.Where("tier"), python.Unsupported("{{production}} with a tier of the cluster's own", "bind another name"))
	}
	return fill(job)
}

func fillAs(job *pystachio.Object, production starlark.Bool) ([]byte, error) {
	job, err := job.With("production", production)
	if err != nil {
		return nil, err
	}
	return fill(job)
}

func fill(job *pystachio.Object) (_ []byte, err error) {
	for range 2 { // as the official client does, so that {{&name}} cannot carry braces through
		if job, err = job.Fill(); err != nil {
			return nil, err
		}
	}
	if err := job.Check(checkOpen); err != nil {
		return nil, err
	}
	return job.JSON()
}

// executorsOwn matches the references that the executor fills in.
var executorsOwn = regexp.MustCompile(`^\{\{(mesos\.instance|mesos\.hostname|thermos\.task_id|thermos\.ports\[[\w./-]+\])\}\}$`)

func checkOpen(reference string) error {
	switch {
	case executorsOwn.MatchString(reference):
		return nil
	case strings.HasPrefix(reference, "{{docker.image["):
		return python.Unsupported("looking up {{docker.image}} in a registry", "write the image's name and digest")
	default:
		return fmt.Errorf("nothing gives %.64q a value; bind it, in the file or with --bind", reference)
	}
}

// inJob adds the name of the job to an error from filling it in.
func inJob(c candidate, err error) error {
	if placed, ok := errors.AsType[*python.Error](err); ok {
		placed.Err = fmt.Errorf("%w (job %s)", placed.Err, c.name)
		return err
	}
	return c.fault("", err)
}
