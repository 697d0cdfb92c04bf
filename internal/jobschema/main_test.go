package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v3"

	"github.com/kiruna-sdk/kiruna/internal/test/jobtest"
	"github.com/kiruna-sdk/kiruna/jobfile"
)

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile("../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestSchemaIsFresh(t *testing.T) {
	if want, err := generate(); err != nil || !bytes.Equal(readFile(t, "jobfile/schema.json"), want) {
		t.Errorf("jobfile/schema.json is out of date: run go generate ./internal/jobschema (%v)", err)
	}
}

// validator returns a function that checks each YAML document of a text against the published schema.
func validator(t *testing.T) func(text string) error {
	t.Helper()
	var published jsonschema.Schema
	if err := json.Unmarshal(readFile(t, "jobfile/schema.json"), &published); err != nil {
		t.Fatal(err)
	}
	resolved, err := published.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
			var document any
			if err := documents.Decode(&document); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				t.Fatal(err)
			}
			if err := resolved.Validate(document); err != nil {
				return err
			}
		}
	}
}

func TestSchemaAcceptsOurFiles(t *testing.T) {
	validate := validator(t)
	texts := []string{
		"instances: ${var.n}\nram: ${var.n}GB\nservice: ${var.on}\ncpu: ${var.cpu}\nupdate:\n  watch: ${var.watch}",
		"[{ram: 1.5GiB, disk: 64, image: {name: a, tag: 1.10}, finalization_wait: 1h30m}]",
		"{defaults: {cluster: [a, b], release: {bake: 5m, on_failure: rollback}}, jobs: [{release: {after: [a]}}]}",
	}
	for _, path := range []string{"examples/jobs/till.yaml", "examples/jobs/reports.yaml", "jobfile/testdata/every-field.yaml", "jobfile/testdata/shared.yaml"} {
		texts = append(texts, string(readFile(t, path)))
	}
	r := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		var out strings.Builder
		if err := jobfile.Write(&out, jobtest.Random(r)); err != nil {
			t.Fatal(err)
		}
		texts = append(texts, out.String())
	}
	for _, text := range texts {
		if err := validate(text); err != nil {
			t.Errorf("%v\n%s", err, text)
		}
	}
}

func TestSchemaRefusesMistakes(t *testing.T) {
	validate := validator(t)
	for _, text := range []string{
		"instanses: 1", "[{update: {wacth: 1s}}]", "{defaults: {rma: 1}, jobs: []}", "{default: {}, jobs: []}", "jobs: [{processes: [{name: a}]}]",
		"ram: 1XB", "instances: many", "instances: 1.5", "update: {watch: 30}", "cron_collision: WAIT", "metadata: [{name: a}]", "ports: a",
		"cluster: []", "release: {on_failure: revert}", "release: {after: a}", "secrets: [a]",
	} {
		if validate(text) == nil {
			t.Errorf("accepted %s", text)
		}
	}
}
