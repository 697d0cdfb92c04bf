package job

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
	"github.com/kiruna-sdk/kiruna/internal/cli/app"
	"github.com/kiruna-sdk/kiruna/internal/text"
	"github.com/kiruna-sdk/kiruna/observer"
)

func (a commands) logsCommand() *cobra.Command {
	var (
		query       observer.Query
		tail        int
		observerURL string
		cmd         *cobra.Command
	)
	cmd = a.Command("logs JOB [INSTANCE]", "Print a process's output", 1, 2, func(ctx context.Context, args []string) error {
		if cmd.Flags().Changed("tail") {
			query.Tail = &tail
		}
		if len(args) == 2 {
			id, err := strconv.ParseUint(args[1], 10, 31)
			if err != nil {
				return app.Usagef("%.100q is not an instance's number", args[1])
			}
			query.Instances = []int32{int32(id)}
		}
		key, err := a.ConnectToJob(ctx, args[0])
		if err != nil {
			return err
		}
		observers, err := a.observers(observerURL)
		if err != nil {
			return err
		}
		return (&logPrinter{App: a.App, job: key, query: query, shown: map[int32]string{}}).print(ctx, observers)
	})
	cmd.Long = `Print a process's output, from the Thermos observer on its task's host. With no
INSTANCE it prints that of every instance, each line behind the instance's number.`
	cmd.ValidArgsFunction = a.CompleteJobs
	flags := cmd.Flags()
	flags.StringVar(&query.Process, "process", "", "the process's `name`, if it is not the main one")
	flags.BoolVar(&query.Stderr, "stderr", false, "print standard error instead of standard output")
	flags.BoolVarP(&query.Follow, "follow", "f", false, "keep printing, through new runs and tasks")
	flags.IntVar(&tail, "tail", 0, "start this many `lines` before the end")
	flags.BoolVar(&query.Previous, "previous", false, "read the task that crashed last")
	addObserverURL(cmd, &observerURL)
	app.SetRules(cmd, app.Explained(app.Excludes("previous", "follow"), "that task has ended"))
	return cmd
}

func addObserverURL(cmd *cobra.Command, url *string) {
	cmd.Flags().StringVar(url, "observer-url", "", "the observers' `address`, if not "+observer.DefaultURL)
}

// observers returns a client for the observers of a.client's hosts, given the value of --observer-url.
func (a commands) observers(url string) (*observer.Client, error) {
	observers, err := observer.New(a.Client, observer.Options{URL: cmp.Or(url, os.Getenv("AURORA_OBSERVER_URL"))})
	if err != nil {
		return nil, app.UsageError(err)
	}
	a.Defers = append(a.Defers, observers.Close)
	return observers, nil
}

// logPrinter prints the output of a job's instances.
type logPrinter struct {
	*app.App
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

func (v *logPrinter) merged() bool { return len(v.query.Instances) != 1 }

// exact reports whether the bytes go out as they are.
func (v *logPrinter) exact() bool { return !v.merged() && !v.Out.JSON && !v.Out.Terminal() }

func (v *logPrinter) print(ctx context.Context, observers *observer.Client) error {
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
	summary := fmt.Errorf("the output of %s could not be read in full", app.Plural(skipped, "task"))
	return app.Advise(summary, v.AdviceFor(v.adviseOn(firstSkip))...)
}

func (v *logPrinter) adviseOn(err error) error {
	switch {
	case errors.Is(err, observer.ErrNoProcess):
		return app.UsageError(err)
	case errors.Is(err, observer.ErrNotStarted) && !v.query.Previous:
		return app.Advise(err, "If a task crashed before it, --previous reads that. To see why it waits:",
			v.Suggest("job", "status", kiruna.FormatJobKey(v.job)))
	}
	return err
}

func (v *logPrinter) describe(e observer.Event) logJSON {
	return logJSON{Type: e.Kind, Job: kiruna.FormatJobKey(v.job), Instance: e.Instance, TaskID: e.TaskID, Host: e.Host, Process: e.Process, Run: e.Run}
}

func (v *logPrinter) printNews(e observer.Event) {
	news := v.describe(e)
	if e.Reason != nil {
		news.Reason = e.Reason.Error()
	}
	v.Out.Emit(news)
	switch before := v.shown[e.Instance]; {
	case e.Kind == observer.Skipped:
		v.Out.Notef("Skipped %v.", e.Reason)
	case e.Kind == observer.Waiting:
		v.Out.Notef("Waiting for instance %d: %v.", e.Instance, e.Reason)
	case e.Kind == observer.Lost:
		v.Out.Notef("Instance %d: %v.", e.Instance, e.Reason)
	case e.Kind != observer.Began:
	case before == e.TaskID:
		v.Out.Notef("Instance %d: run %d of process %s.", e.Instance, e.Run, e.Process)
	case before != "" || v.query.Previous:
		v.Out.Notef("Instance %d: task %s on %s.", e.Instance, e.TaskID, e.Host)
	}
	if e.Kind == observer.Began {
		if e.Reason != nil && v.shown[e.Instance] == "" {
			v.Out.Notef("Instance %d: %v.", e.Instance, e.Reason)
		}
		v.shown[e.Instance] = e.TaskID
	}
}

func (v *logPrinter) printOutput(e observer.Event) {
	switch {
	case v.exact():
		_, _ = v.Out.Write(e.Data) // Write keeps the error, and ends the context
	case v.Out.JSON:
		for line := range bytes.Lines(e.Data) {
			output := v.describe(e)
			output.Text = string(line)
			if !utf8.Valid(line) {
				output.Base64 = line
			}
			v.Out.Emit(output)
		}
	default:
		prefix := ""
		if v.merged() {
			prefix = fmt.Sprintf("[%d] ", e.Instance)
		}
		_, _ = v.Out.Write(formatLines(e.Data, prefix, v.Out.Terminal())) // as above
	}
}

// formatLines puts a prefix before each line, and a newline after the last. For a terminal it escapes all control
// characters but tabs and the lines' ends.
func formatLines(data []byte, prefix string, terminal bool) []byte {
	var out bytes.Buffer
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSuffix(line, "\n")
		if terminal {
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
