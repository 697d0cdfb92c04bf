package aurorafile_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/kiruna-sdk/kiruna/aurorafile"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

type object = map[string]any

// sample is what the official client made of one job.
type sample struct {
	Key                        string
	Error, UpdateSettingsError string
	JobConfiguration           object
	UpdateSettings             object
}

func readSamples(t *testing.T, path string) (samples []sample) {
	t.Helper()
	data, err := os.ReadFile(strings.TrimSuffix(path, ".aurora") + ".json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &samples); err != nil {
		t.Fatal(err)
	}
	return samples
}

var sampleFiles = []string{"testdata/conversion.aurora", "testdata/helpers.aurora", "testdata/scopes.aurora", "testdata/updates.aurora"}

func TestSamplesGiveTheOfficialRequest(t *testing.T) {
	rig.Long(t)
	refusals := map[string]string{
		"static_port":       "conversion.aurora:11: announce.portmap: may have a fixed port number only",
		"none":              "conversion.aurora:6: contact: must be text or a number, not NoneType",
		"too_many_failures": "conversion.aurora:27: update_config.max_total_failures: must be below",
		"unset":             `scopes.aurora:4: task.processes[0].cmdline: nothing gives "{{p.unset}}" a value`,
		"escape_unknown":    `nothing gives "{{foo}}" a value`,
		"spaces":            `"{{ role }}" is not a valid reference`,
		"go_template":       `nothing gives "{{.Id}}" a value`,
		"loop":              "still changes after 100 rounds",
		"tier_unset":        `nothing gives "{{tier}}" a value`,
		"ambiguous":         "update_config.update_strategy: cannot be combined",
		"short_pulse":       "update_config.pulse_interval_secs: must be at least 60",
	}
	for _, path := range sampleFiles {
		for _, s := range readSamples(t, path) {
			name := filepath.Base(s.Key)
			t.Run(name, func(t *testing.T) {
				jobs, warnings, err := aurorafile.Load(t.Context(), path, aurorafile.Options{Jobs: []string{s.Key}})
				if name == "batch" {
					// The official client sends it, but the scheduler refuses an SLA-aware update of a job with no SLA.
					if err != nil || jobs[0].Update.SLAAware || !strings.Contains(fmt.Sprint(warnings), "update_config.sla_aware: is ignored") {
						t.Fatalf("got %v, %v, %v; want a job that is not SLA-aware, and a warning", jobs, warnings, err)
					}
					config, _ := jobs[0].Config()
					wantSameMeaning(t, s.JobConfiguration, config)
					jobs := mustLoad(t, fmt.Sprintf("include(%q)\njobs = [jobs[1](sla_policy=CountSlaPolicy(count=1, duration_secs=1))]", absolute(t, path)))
					update, _ := jobs[0].UpdateRequest()
					wantSameMeaning(t, s.UpdateSettings, update.Settings)
					return
				}
				failure := s.Error + s.UpdateSettingsError
				crashed := strings.HasPrefix(failure, "UnicodeDecodeError") || strings.HasPrefix(failure, "AttributeError")
				if failure != "" && !crashed {
					if err == nil || refusals[name] == "" || !strings.Contains(err.Error(), refusals[name]) {
						t.Fatalf("got error %v, want %q, as the official client says %s", err, refusals[name], failure)
					}
					return
				}
				if err != nil || len(jobs) != 1 || jobs[0].Cluster != "c" {
					t.Fatalf("got %v, %v; want one job of cluster c", jobs, err)
				}
				config, _ := jobs[0].Config()
				update, _ := jobs[0].UpdateRequest()
				if s.Error == "" {
					wantSameMeaning(t, s.JobConfiguration, config)
				}
				if failure == "" {
					wantSameMeaning(t, s.UpdateSettings, update.Settings)
				}
			})
		}
	}
}

func wantSameMeaning(t *testing.T, official object, ours any) {
	t.Helper()
	if diff := cmp.Diff(meaning("", official), meaning("", decode(t, ours))); diff != "" {
		t.Errorf("(-official +ours)\n%s", diff)
	}
}

func decode(t *testing.T, v any) (decoded object) {
	t.Helper()
	data, err := json.Marshal(v)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

// meaning returns decoded JSON without what has no effect. The key is that under which v stands.
func meaning(key string, v any) any {
	switch v := v.(type) {
	case object:
		return meaningOfObject(v)
	case []any:
		for i := range v {
			v[i] = meaning("", v[i])
		}
		if slices.Contains([]string{"resources", "constraints", "metadata", "values", "processes"}, key) {
			slices.SortFunc(v, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
	case string:
		var payload object
		if key == "data" && json.Unmarshal([]byte(v), &payload) == nil {
			read := object{} // by the executor
			for _, key := range []string{"role", "environment", "name", "task", "health_check_config", "lifecycle", "announce"} {
				read[key] = payload[key]
			}
			delete(read["task"].(object), "name")
			return meaning("", read)
		}
	case float64:
		if key == "ram" || key == "disk" {
			return int(v) >> 20
		}
	}
	return v
}

func meaningOfObject(v object) object {
	// What stands for the same as nothing.
	absent := map[string]string{
		"production": "false", "slaAware": "false", "taskLinks": "map[]",
		"lifecycle": "map[http:map[graceful_shutdown_endpoint:/quitquitquit graceful_shutdown_wait_secs:5 port:health " +
			"shutdown_endpoint:/abortabortabort shutdown_wait_secs:5]]",
		"health_check_config": "map[health_checker:map[http:map[endpoint:/health expected_response:ok expected_response_code:0]] " +
			"initial_interval_secs:15 interval_secs:10 max_consecutive_failures:0 min_consecutive_successes:1 timeout_secs:1]",
	}
	delete(v, "owner")
	if v["updateStrategy"] != nil { // which overrides these
		delete(v, "updateGroupSize")
		delete(v, "waitForBatchCompletion")
	}
	for key := range v {
		v[key] = meaning(key, v[key])
		if text := fmt.Sprint(v[key]); v[key] == nil || text == "[]" || absent[key] != "" && text == absent[key] {
			delete(v, key)
		}
	}
	return v
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSamplesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	rig.Long(t)
	for _, path := range sampleFiles {
		var options aurorafile.Options
		for _, s := range readSamples(t, path) {
			if s.Error+s.UpdateSettingsError == "" {
				options.Jobs = append(options.Jobs, s.Key)
			}
		}
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		source := string(data) + "\njobs[0] = jobs[0](contact='''a\nb''' \\\n 'c')\n"
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(source)
		want, _, err := load(t, source, options)
		if err != nil {
			t.Fatal(err)
		}
		for name, variant := range map[string]string{
			"CRLF":          strings.ReplaceAll(source, "\n", "\r\n"),
			"BOM":           "\uFEFF" + source,
			"UTF-16":        utf16,
			"blank lines":   "\n \n" + strings.NewReplacer(",\n", ",\n\n", ")\n", ")\n\t\n \n", ":\n", ":\n\n").Replace(source),
			"tabs":          strings.ReplaceAll(source, "\n  ", "\n\t"),
			"no last break": strings.TrimSpace(source),
		} {
			got, _, err := load(t, variant, options)
			if diff := cmp.Diff(want, got); err != nil || diff != "" {
				t.Errorf("%s with %s: %v\n%s", path, name, err, diff)
			}
		}
	}
}
