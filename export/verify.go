package export

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/taskconfig"
	"github.com/kiruna-sdk/kiruna/internal/thermos"
	"github.com/kiruna-sdk/kiruna/internal/thermos/unpack"
)

// stored is the configuration that an export must mean.
type stored struct {
	config      *aurora.TaskConfig
	defaultTier string
}

// changes returns what a deploy of job would change, once the scheduler has filled it in.
func (s stored) changes(job kiruna.Job) ([]taskconfig.Change, error) {
	compiled, err := job.Config()
	if err != nil {
		return nil, err
	}
	config := compiled.TaskConfig
	config.Owner, config.Production = s.config.Owner, s.config.Production // the second follows from the tier
	if config.Tier == nil {
		config.Tier = &s.defaultTier
	}
	if len(config.TaskLinks) == 0 {
		config.TaskLinks = map[string]string{}
		for _, port := range taskconfig.Sum(config.Resources).Ports {
			if port == "http" || port == "health" {
				config.TaskLinks[port] = "http://%host%:%port:" + port + "%"
			}
		}
	}
	return taskconfig.Changes(s.config, config), nil
}

// withProcesses returns job with its Thermos data moved into its own fields. It fails if the result would change more
// than what is lost already.
func (s stored) withProcesses(job kiruna.Job, lost []taskconfig.Change) (kiruna.Job, error) {
	payload, err := thermos.Decode(job.Executor.Data)
	if err != nil || len(payload.Task.Processes) == 0 {
		return job, errors.New("it is not a task with processes")
	}
	job = unpack.Into(job, payload)
	changes, err := s.changes(job)
	if invalid, ok := errors.AsType[*kiruna.ValidationError](err); ok { // whose message may repeat a part of a command
		return job, fmt.Errorf("a job file cannot have its %s", invalid.Fields[0].Field)
	}
	if err == nil && !reflect.DeepEqual(changes, lost) {
		err = fmt.Errorf("to write out its processes would change %s", paths(changes))
	}
	return job, err
}

// leaveOutDefaults clears each port and each field of job in turn, and puts it back if that changes more than is lost
// already. So this package need not know any default.
func (s stored) leaveOutDefaults(job *kiruna.Job, lost []taskconfig.Change) {
	same := func() bool {
		changes, err := s.changes(*job)
		return err == nil && reflect.DeepEqual(changes, lost)
	}
	for _, port := range job.Ports {
		before := job.Ports
		job.Ports = slices.DeleteFunc(slices.Clone(before), func(p string) bool { return p == port })
		if !same() {
			job.Ports = before
		}
	}
	clearFields(reflect.ValueOf(job), same)
}

// clearFields clears each optional field in or under v for which allowed then holds.
func clearFields(v reflect.Value, allowed func() bool) {
	switch v.Kind() {
	case reflect.Pointer:
		clearFields(v.Elem(), allowed)
	case reflect.Slice:
		for _, item := range v.Seq2() {
			clearFields(item, allowed)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if value.IsZero() || !strings.HasSuffix(field.Tag.Get("yaml"), ",omitempty") {
				continue
			}
			before := reflect.ValueOf(value.Interface())
			value.SetZero()
			if !allowed() {
				value.Set(before)
				clearFields(value, allowed)
			}
		}
	default:
	}
}
