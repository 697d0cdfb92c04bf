package app

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/pflag"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli/connect"
	"github.com/kiruna-sdk/kiruna/internal/task"
	"github.com/kiruna-sdk/kiruna/observer"
)

// Suggest returns an indented command line that reaches the same scheduler as this one did.
func (a *App) Suggest(args ...string) string {
	a.Settings.Flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			args = append(args, flagArguments(f)...)
		}
	})
	return commandLine(args)
}

func flagArguments(f *pflag.Flag) []string {
	if f.NoOptDefVal != "" {
		return []string{"--" + f.Name + "=" + connect.ValueOf(f)}
	}
	return []string{"--" + f.Name, connect.ValueOf(f)}
}

func commandLine(args []string) string { return "  kiruna " + shellescape.QuoteCommand(args) }

// SuggestLogs returns, by task id, the command that prints a crashed task's errors, for those that have such a log.
func (a *App) SuggestLogs(ctx context.Context, crashes []*aurora.ScheduledTask, observerURL string) map[string]string {
	var ids []string
	for _, t := range crashes {
		if task.Was(t, aurora.ScheduleStatus_STARTING) && t.Status != aurora.ScheduleStatus_LOST {
			ids = append(ids, t.AssignedTask.TaskId)
		}
	}
	if len(ids) == 0 { // which would be every task
		return nil
	}
	tasks, _ := a.Client.GetTasksStatus(ctx, aurora.TaskQuery{TaskIds: ids}) // without them there are other things to suggest
	words := []string{"job", "logs", "--previous", "--stderr"}
	if observerURL != "" {
		words = append(words, "--observer-url", observerURL)
	}
	commands := map[string]string{}
	for _, t := range tasks {
		if assigned := t.AssignedTask; observer.HasLog(assigned.Task) {
			commands[assigned.TaskId] = a.SuggestWith(words, kiruna.FormatJobKey(*assigned.Task.Job), fmt.Sprint(assigned.InstanceId))
		}
	}
	return commands
}

// SuggestWith is suggest, unindented, for a command of two words and its flags, with names that others have chosen. One
// that begins with a dash is not taken for a flag.
func (a *App) SuggestWith(words []string, names ...string) string {
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "-") }) {
		return strings.TrimSpace(a.Suggest(slices.Concat(words[:2], names, words[2:])...))
	}
	return strings.TrimSpace(a.Suggest(words...)) + " -- " + shellescape.QuoteCommand(names)
}
