// Jobschema writes the JSON Schema of Kiruna's job files. It is a command, so that no importer of the SDK builds its
// library.
package main

//go:generate go run . ../../jobfile/schema.json

import (
	"encoding/json"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

type schema = jsonschema.Schema

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: jobschema FILE")
	}
	data, err := generate()
	if err == nil {
		err = os.WriteFile(os.Args[1], data, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func generate() ([]byte, error) {
	job, err := jsonschema.For[kiruna.Job](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*schema{
		reflect.TypeFor[string]():                     ref("text"),
		reflect.TypeFor[bool]():                       ref("switch"),
		reflect.TypeFor[int]():                        ref("integer"),
		reflect.TypeFor[float64]():                    ref("number"),
		reflect.TypeFor[int64]():                      ref("size"),
		reflect.TypeFor[time.Duration]():              ref("duration"),
		reflect.TypeFor[aurora.CronCollisionPolicy](): ref("collision"),
		reflect.TypeFor[[]kiruna.KeyValue]():          ref("pairs"),
	}})
	if err != nil {
		return nil, err
	}
	loosen(job, false)
	clusters := &schema{Type: "array", Items: ref("text"), MinItems: new(1)}
	job.Properties["cluster"] = &schema{AnyOf: []*schema{ref("text"), clusters}}
	job.Properties["release"].Properties["on_failure"] = ref("action")
	definitions := values()
	definitions["job"], definitions["jobs"] = job, &schema{Type: "array", Items: ref("job")}
	data, err := json.MarshalIndent(&schema{
		Schema:      "https://json-schema.org/draft/2020-12/schema",
		Title:       "Kiruna job file",
		Description: "One job, a list of jobs, or jobs with shared defaults. The keys are explained in docs/reference/job-files.md.",
		If:          &schema{Type: "object", Required: []string{"jobs"}},
		Then: object(map[string]*schema{
			"jobs": ref("jobs"), "defaults": ref("job"), "variables": {Type: "boolean"},
		}),
		Else: &schema{If: &schema{Type: "array"}, Then: ref("jobs"), Else: ref("job")},
		Defs: definitions,
	}, "", "  ")
	return append(data, '\n'), err
}

// loosen lets any key be null, which drops a default. A key may also be absent, since defaults may give it, unless it
// is in a list: lists are not merged.
func loosen(s *schema, inList bool) {
	if !inList {
		s.Required = nil
	}
	for _, property := range s.Properties {
		if property.Ref != "" {
			property.Types = nil // for a pointer, the library adds "null" to a reference that has no type of its own
		} else if property.Type != "" {
			property.Type, property.Types = "", []string{"null", property.Type}
		}
		loosen(property, inList)
	}
	if s.Items != nil {
		loosen(s.Items, true)
	}
}

// values returns the forms that a file has for Go's types. Any of them may be text with a variable in it.
func values() map[string]*schema {
	value := func(description, pattern string, types ...string) *schema {
		pattern = `^(` + pattern + `)$|\$\{var\.[\w.-]+\}`
		return &schema{Description: description, Types: append(types, "string", "null"), Pattern: pattern}
	}
	const decimal = `(\d+\.?\d*|\.\d+)`
	const size = `\d+|` + decimal + ` ?([Bb]|[KMGTkmgt][Ii]?[Bb]?)`
	const duration = `0|(` + decimal + `(ns|us|µs|ms|s|m|h))+`
	return map[string]*schema{
		"text":      {Types: []string{"string", "number", "boolean", "null"}},
		"switch":    value("true or false.", "true|false|yes|no|on|off", "boolean"),
		"integer":   value("A whole number.", `[+-]?\d+`, "integer"),
		"number":    value("A number, such as 2 or 0.5.", decimal, "number"),
		"size":      value("A size, such as 512MB or 1.5GiB.", size, "integer"),
		"duration":  value("A duration with its unit, such as 500ms, 30s or 1h30m.", duration),
		"collision": value("KILL_EXISTING or CANCEL_NEW.", "KILL_EXISTING|CANCEL_NEW|kill_existing|cancel_new"),
		"action":    value("hold or rollback.", "hold|rollback"),
		"pairs": {
			Description:          "A mapping, or a list of key and value in which a key may repeat.",
			Types:                []string{"object", "array", "null"},
			AdditionalProperties: ref("text"),
			Items:                object(map[string]*schema{"key": ref("text"), "value": ref("text")}),
		},
	}
}

func ref(name string) *schema { return &schema{Ref: "#/$defs/" + name} }

// object returns the schema of a mapping with no other keys than these.
func object(properties map[string]*schema) *schema {
	return &schema{Type: "object", Properties: properties, AdditionalProperties: &schema{Not: &schema{}}}
}
