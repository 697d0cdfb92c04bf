package cli_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/cli"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
	"github.com/kiruna-sdk/kiruna/internal/test/zktest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // scripts run in real time, and mostly wait; the command line can still change it
	testscript.Main(m, map[string]func(){"kiruna": func() { os.Exit(cli.Main(os.Args[1:])) }})
}

// TestScripts runs each script beside a fake scheduler of its own, which $AURORA_URL names, and the files of
// testdata/jobs. They run in real time, so -short takes a few that use the printers of concurrent work.
func TestScripts(t *testing.T) {
	patterns := []string{"script/*"}
	if testing.Short() {
		patterns = []string{"script/apply*", "script/drain", "script/deploy", "script/lists"}
	}
	runScripts(t, "", patterns...)
}

// TestZooKeeper does the same beside a real ZooKeeper too, which $ZOOKEEPER names.
func TestZooKeeper(t *testing.T) {
	t.Parallel()
	runScripts(t, zktest.Start(t).Addr, "zookeeper/*")
}

func runScripts(t *testing.T, zooKeeper string, patterns ...string) {
	var files []string
	for _, pattern := range patterns {
		files = append(files, rig.Must(filepath.Glob(filepath.Join("testdata", pattern+".txtar")))...)
	}
	testscript.Run(t, testscript.Params{
		Files:               files,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("AURORA_CONFIG_ROOT", env.WorkDir) // never the machine's clusters.json
			env.Setenv("AURORA_POLL_INTERVAL", "10ms")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("ZOOKEEPER", zooKeeper)
			w := &world{}
			env.Values[worldKey{}] = w
			env.Defer(func() { w.srv.Close() })
			env.Setenv("AURORA_URL", w.start())
			return os.CopyFS(env.WorkDir, os.DirFS(filepath.Join("testdata", "jobs")))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":  positive(exits),
			"signal": positive(signal),
			"exited": positive(exited),
			"await":  positive(await),
			"tab":    positive(tab),
			"edit":   positive(edit),
			"expand": positive(expand),
			"fake":   positive(fake),
			"agent":  positive(agent),
			"calls":  calls,
		},
	})
}

func positive(f func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		f(ts, args)
	}
}

// exits CODE PROGRAM ARGS... is exec with an exact exit code. Under --json, it also checks the form of the output.
func exits(ts *testscript.TestScript, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	checkExit(ts, args[0], code, args)
}

func checkExit(ts *testscript.TestScript, want string, code int, args []string) {
	if strconv.Itoa(code) != want {
		ts.Fatalf("exit code %d, want %s", code, want)
	}
	if !slices.Contains(args, "--json") {
		return
	}
	var last string
	for last = range strings.Lines(ts.ReadFile("stdout")) {
		if !json.Valid([]byte(last)) {
			ts.Fatalf("not a line of JSON: %s", last)
		}
	}
	var failure struct {
		ExitCode int `json:"exit_code"`
	}
	_ = json.Unmarshal([]byte(last), &failure) // a list is no failure
	if last == "" || failure.ExitCode != code {
		ts.Fatalf("the last line of JSON does not tell of exit code %d", code)
	}
}

// signal INT|TERM|0 signals the command in the background, and remembers it for exited.
func signal(ts *testscript.TestScript, args []string) {
	w := worldOf(ts)
	w.signalled = ts.BackgroundCmds()[0]
	if s, ok := map[string]os.Signal{"INT": os.Interrupt, "TERM": syscall.SIGTERM}[args[0]]; ok {
		ts.Check(w.signalled.Process.Signal(s))
	}
}

// exited CODE, after signal and wait, checks as exits does.
func exited(ts *testscript.TestScript, args []string) {
	cmd := worldOf(ts).signalled
	checkExit(ts, args[0], cmd.ProcessState.ExitCode(), cmd.Args)
}

// await file NAME [TEXT] waits for a file with that text or any in it, await call METHOD [N] for so many calls, and
// await running N for so many RUNNING tasks.
func await(ts *testscript.TestScript, args []string) {
	eventually(ts, func() bool {
		if args[0] == "file" {
			text, _ := os.ReadFile(ts.MkAbs(args[1])) // it may not be there yet
			return len(text) > 0 && strings.Contains(string(text), append(args, "")[2])
		}
		if args[0] == "running" {
			down := func(task auroratest.Task) bool { return task.Status != aurora.ScheduleStatus_RUNNING }
			return len(slices.DeleteFunc(worldOf(ts).srv.Tasks(), down)) == atoi(ts, args[1])
		}
		return worldOf(ts).srv.Count(args[1]) >= atoi(ts, append(args, "1")[2])
	})
}

// tab WORD... completes a command line. Completion gives up on a slow machine, so it is tried until it offers something.
func tab(ts *testscript.TestScript, args []string) {
	eventually(ts, func() bool {
		ts.Check(ts.Exec("kiruna", append([]string{"__complete"}, args...)...))
		return !strings.HasPrefix(ts.ReadFile("stdout"), ":")
	})
}

func eventually(ts *testscript.TestScript, happened func() bool) {
	for deadline := time.Now().Add(30 * time.Second); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("it did not happen")
		}
	}
}

// edit FILE OLD NEW replaces text in a file.
func edit(ts *testscript.TestScript, args []string) {
	text := ts.ReadFile(args[0])
	if !strings.Contains(text, args[1]) {
		ts.Fatalf("%s does not contain %q", args[0], args[1])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(text, args[1], args[2])), 0o666))
}

// expand FILE replaces the variables in a file.
func expand(ts *testscript.TestScript, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o666))
}

func atoi(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}
