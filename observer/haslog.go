package observer

import "github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"

// HasLog reports whether a task's output can be read without naming a process: it is a Thermos task with one main
// process, which logs to a file. The configuration must have its executor data.
func HasLog(config *aurora.TaskConfig) bool {
	_, err := chooseProcess(config, "")
	return err == nil
}
