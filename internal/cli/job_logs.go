package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/observer"
)

func (a *app) logsCommand() *cobra.Command {
	var (
		query       observer.Query
		tail        int
		observerURL string
		cmd         *cobra.Command
	)
	cmd = a.command("logs JOB [INSTANCE]", "Print a process's output", 1, 2, func(ctx context.Context, args []string) error {
		if cmd.Flags().Changed("tail") {
			query.Tail = &tail
		}
		if len(args) == 2 {
			id, err := strconv.ParseUint(args[1], 10, 31)
			if err != nil {
				return usagef("%.100q is not an instance's number", args[1])
			}
			query.Instances = []int32{int32(id)}
		}
		key, err := a.connectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		observers, err := a.observers(observerURL)
		if err != nil {
			return err
		}
		return (&logView{app: a, job: key, query: query, shown: map[int32]string{}}).print(ctx, observers)
	})
	cmd.Long = `Print a process's output, from the Thermos observer on its task's host. With no
INSTANCE it prints that of every instance, each line behind the instance's number.`
	cmd.ValidArgsFunction = a.completeJobs
	flags := cmd.Flags()
	flags.StringVar(&query.Process, "process", "", "the process's `name`, if it is not the main one")
	flags.BoolVar(&query.Stderr, "stderr", false, "print standard error instead of standard output")
	flags.BoolVarP(&query.Follow, "follow", "f", false, "keep printing, through new runs and tasks")
	flags.IntVar(&tail, "tail", 0, "start this many `lines` before the end")
	flags.BoolVar(&query.Previous, "previous", false, "read the task that crashed last")
	addObserverURL(cmd, &observerURL)
	setRules(cmd, explained(excludes("previous", "follow"), "that task has ended"))
	return cmd
}

func addObserverURL(cmd *cobra.Command, url *string) {
	cmd.Flags().StringVar(url, "observer-url", "", "the observers' `address`, if not "+observer.DefaultURL)
}

// observers returns a client for the observers of a.client's hosts, given the value of --observer-url.
func (a *app) observers(url string) (*observer.Client, error) {
	observers, err := observer.New(a.client, observer.Options{URL: cmp.Or(url, os.Getenv("AURORA_OBSERVER_URL"))})
	if err != nil {
		return nil, usageError(err)
	}
	a.defers = append(a.defers, observers.Close)
	return observers, nil
}

// logView prints the output of a job's instances.
type logView struct {
	*app
	job   aurora.JobKey
	query observer.Query
	shown map[int32]string // the task that each instance's output last came from
}

type logJSON struct {
	Type     observer.Kind `json:"type"`
	Job      string        `json:"job"`
	Instance int32         `json:"instance"`
	TaskID   string        `json:"task_id"`
	Host     string        `json:"host,omitempty"`
	Process  string        `json:"process,omitempty"`
	Run      int           `json:"run"`
	Text     string        `json:"text,omitempty"`
	Base64   []byte        `json:"base64,omitempty"` // the exact bytes, if they are not UTF-8
	Reason   string        `json:"reason,omitempty"`
}

func (v *logView) merged() bool { return len(v.query.Instances) != 1 }

// exact reports whether the bytes go out as they are.
func (v *logView) exact() bool { return !v.merged() && !v.out.JSON && !v.out.Terminal() }

func (v *logView) print(ctx context.Context, observers *observer.Client) error {
	events := observers.Logs(ctx, v.job, v.query)
	if !v.exact() {
		events = observer.WholeLines(events)
	}
	var (
		skipped   int
		firstSkip error
	)
	for e, err := range events {
		switch {
		case e.Kind == observer.Output:
			v.printOutput(e)
		case err == nil:
			v.printNews(e)
		case e.Kind != observer.Skipped:
			return err
		case !v.query.Follow && !v.merged():
			return v.adviseOn(err)
		default:
			skipped, firstSkip, e.Reason = skipped+1, cmp.Or(firstSkip, err), err
			v.printNews(e)
		}
	}
	if skipped == 0 {
		return nil
	}
	summary := fmt.Errorf("the output of %s could not be read in full", plural(skipped, "task"))
	return advise(summary, adviceOf(v.adviseOn(firstSkip))...)
}

func (v *logView) adviseOn(err error) error {
	switch name := kiruna.FormatJobKey(v.job); {
	case errors.Is(err, observer.ErrNoProcess):
		return advise(usageError(err), "Name one with --process.")
	case errors.Is(err, observer.ErrUnreachable):
		return advise(err, "If the observers listen elsewhere, give --observer-url or set AURORA_OBSERVER_URL.")
	case errors.Is(err, observer.ErrNotStarted) && !v.query.Previous:
		return advise(err, "If a task crashed before it, --previous reads that. To see why it waits:", v.suggest("job", "status", name))
	case errors.Is(err, observer.ErrSandboxGone):
		return advise(kindedError{kindNotFound, err}, "Mesos deletes sandboxes as they age, and to free a host's disk.")
	}
	return err
}

func (v *logView) describe(e observer.Event) logJSON {
	return logJSON{Type: e.Kind, Job: kiruna.FormatJobKey(v.job), Instance: e.Instance, TaskID: e.TaskID, Host: e.Host, Process: e.Process, Run: e.Run}
}

func (v *logView) printNews(e observer.Event) {
	news := v.describe(e)
	if e.Reason != nil {
		news.Reason = e.Reason.Error()
	}
	v.out.Emit(news)
	switch before := v.shown[e.Instance]; {
	case e.Kind == observer.Skipped:
		v.out.Notef("Skipped %v.", e.Reason)
	case e.Kind == observer.Waiting:
		v.out.Notef("Waiting for instance %d: %v.", e.Instance, e.Reason)
	case e.Kind == observer.Lost:
		v.out.Notef("Instance %d: %v.", e.Instance, e.Reason)
	case e.Kind != observer.Began:
	case before == e.TaskID:
		v.out.Notef("Instance %d: run %d of process %s.", e.Instance, e.Run, e.Process)
	case before != "" || v.query.Previous:
		v.out.Notef("Instance %d: task %s on %s.", e.Instance, e.TaskID, e.Host)
	}
	if e.Kind == observer.Began {
		v.shown[e.Instance] = e.TaskID
	}
}

func (v *logView) printOutput(e observer.Event) {
	switch {
	case v.exact():
		_, _ = v.out.Write(e.Data) // Write keeps the error, and ends the context
	case v.out.JSON:
		for line := range bytes.Lines(e.Data) {
			output := v.describe(e)
			if output.Text = string(line); !utf8.Valid(line) {
				output.Base64 = line
			}
			v.out.Emit(output)
		}
	default:
		prefix := ""
		if v.merged() {
			prefix = fmt.Sprintf("[%d] ", e.Instance)
		}
		_, _ = v.out.Write(formatLines(e.Data, prefix, v.out.Terminal())) // as above
	}
}

// formatLines puts a prefix before each line, and a newline after the last. For a terminal it escapes all control
// characters but tabs and the lines' ends.
func formatLines(data []byte, prefix string, terminal bool) []byte {
	var out bytes.Buffer
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSuffix(line, "\n"); terminal {
			cells := strings.Split(strings.TrimSuffix(line, "\r"), "\t")
			for i, cell := range cells {
				cells[i] = text.Escape(cell)
			}
			line = strings.Join(cells, "\t")
		}
		out.WriteString(prefix + line + "\n")
	}
	return out.Bytes()
}
