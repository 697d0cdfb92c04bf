package aurorafile

import (
	"bytes"
	"fmt"
	"strings"

	"go.starlark.net/starlark"

	"github.com/kiruna-sdk/kiruna/aurorafile/internal/pystachio"
	"github.com/kiruna-sdk/kiruna/aurorafile/internal/python"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
)

// officialJSON returns what "aurora job inspect --write-json" prints for the job.
func officialJSON(job *pystachio.Object) ([]byte, error) {
	// The official client settles the tier by production, or production by the tier.
	switch tier := textOf(job, "tier"); tier {
	case "":
		return fillWithTier(job)
	case "preferred", "preemptible", "revocable":
		return fillWith(job, "production", starlark.Bool(tier == "preferred"))
	}
	with, err := fillWith(job, "production", starlark.True)
	if err != nil {
		return nil, err
	}
	without, err := fillWith(job, "production", starlark.False)
	with = bytes.Replace(with, []byte(`"production":true`), []byte(`"production":false`), 1)
	if err == nil && !bytes.Equal(with, without) {
		err = python.Unsupported("{{production}} with a tier of the cluster's own", "bind another name")
		return nil, python.At(job.Where("tier"), err)
	}
	return fill(job)
}

// fillWithTier gives a job one of the stock tiers. The official client checks the job before it does so, which is why
// {{tier}} needs a binding, and why the field then beats that binding.
func fillWithTier(job *pystachio.Object) ([]byte, error) {
	if _, err := fill(job); err != nil {
		return nil, err
	}
	if textOf(job, "production") == "True" {
		return fillWith(job, "tier", starlark.String("preferred"))
	}
	return fillWith(job, "tier", starlark.String("preemptible"))
}

func fillWith(job *pystachio.Object, field string, v starlark.Value) ([]byte, error) {
	job, err := job.With(field, v)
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

func checkOpen(reference string) error {
	switch {
	// The reader of the JSON judges what is still escaped.
	case thermos.FillsIn(reference), strings.HasPrefix(reference, "{{&"):
		return nil
	case strings.HasPrefix(reference, "{{docker.image["):
		return python.Unsupported("looking up {{docker.image}} in a registry", "write the image's name and digest")
	default:
		return fmt.Errorf("nothing gives %.64q a value; bind it, in the file or with --bind", reference)
	}
}
