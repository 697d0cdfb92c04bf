package cli_test

import (
	"strconv"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// agent start makes the script's observers notice tasks at once. agent ACTION INSTANCE [TEXT] acts on an instance's
// latest task, and its process "run". TEXT has Go's escapes.
func agent(ts *testscript.TestScript, args []string) {
	w := worldOf(ts)
	if args[0] == "start" {
		w.replace(ts, auroratest.WithObserverDelay(0))
		return
	}
	var task auroratest.Task
	for _, t := range w.srv.Tasks() {
		if int(t.Instance) == atoi(ts, args[1]) {
			task = t
		}
	}
	text, err := strconv.Unquote(`"` + append(args, "")[2] + `"`)
	ts.Check(err)
	switch args[0] {
	case "stdout":
		ts.Check(w.srv.WriteStdout(task.ID, "run", text))
	case "stderr":
		ts.Check(w.srv.WriteStderr(task.ID, "run", text))
	case "rotate":
		ts.Check(w.srv.RotateLogs(task.ID, "run"))
	case "new-run":
		ts.Check(w.srv.NewRun(task.ID, "run"))
	case "crash":
		ts.Check(w.srv.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, text))
	case "delete-sandbox":
		ts.Check(w.srv.DeleteSandbox(task.ID))
	case "stop-observer":
		ts.Check(w.srv.StopObserver(task.Host))
	default:
		ts.Fatalf("unknown action %q", args[0])
	}
}
