package cli_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// world is what the commands of one script share.
type world struct {
	srv       *auroratest.Server
	faults    []func()
	signalled *exec.Cmd
}

type worldKey struct{}

func worldOf(ts *testscript.TestScript) *world { return ts.Value(worldKey{}).(*world) }

const quick = 5 * time.Millisecond

// start starts a quick fake, which puts a job's first tasks on agent-01, and returns its URL.
func (w *world) start(opts ...auroratest.Option) string {
	w.srv = auroratest.NewServer(append([]auroratest.Option{
		auroratest.WithTimings(auroratest.Timings{Schedule: quick, Start: quick, Run: quick, Kill: quick, SlowKill: time.Minute, DrainPoll: quick}),
		auroratest.WithPlacement(func(task auroratest.Task) string {
			if task.AncestorID == "" {
				return "agent-01"
			}
			return "agent-12"
		}),
	}, opts...)...)
	return w.srv.URL
}

func (w *world) replace(ts *testscript.TestScript, opts ...auroratest.Option) {
	w.srv.Close()
	ts.Setenv("AURORA_URL", w.start(opts...))
}

// hostile is text that a terminal would obey: a colour, a second line, an 8-bit escape and a change of direction.
const hostile = "x\x1b[31m\nforged\u009b\u202e"

// fake sets the scene on the script's scheduler.
func fake(ts *testscript.TestScript, args []string) {
	w := worldOf(ts)
	switch args[0] {
	case "login": // USER PASSWORD
		w.replace(ts, auroratest.WithLogin(args[1], args[2]))
	case "hosts": // NAME..., where "self" is this machine in a domain, and "hostile" is that text
		self, err := os.Hostname()
		ts.Check(err)
		var hosts []auroratest.Host
		for _, name := range args[1:] {
			hosts = append(hosts, auroratest.Host{Name: cmp.Or(map[string]string{"self": self + ".example.com", "hostile": hostile}[name], name)})
		}
		w.replace(ts, auroratest.WithHosts(hosts...))
	case "hostile-crashes":
		w.replace(ts, auroratest.WithOutcomes(func(auroratest.Task) auroratest.Outcome {
			return auroratest.Outcome{Exit: aurora.ScheduleStatus_FAILED, Message: hostile}
		}))
	case "timings": // SCHEDULE RUN: how long it takes to place a task or begin a cron run, and until a crash
		schedule, errSchedule := time.ParseDuration(args[1])
		run, errRun := time.ParseDuration(args[2])
		ts.Check(cmp.Or(errSchedule, errRun))
		w.replace(ts, auroratest.WithTimings(auroratest.Timings{Schedule: schedule, Run: run, Start: quick, Kill: quick, Throttle: quick}))
	case "hanging": // INSTANCE...: their tasks stay in STARTING
		w.replace(ts, auroratest.WithOutcomes(func(task auroratest.Task) auroratest.Outcome {
			return auroratest.Outcome{Hang: slices.Contains(args[1:], strconv.Itoa(int(task.Instance)))}
		}))
	case "skew": // DURATION: the scheduler's clock is so far ahead
		skew, err := time.ParseDuration(args[1])
		ts.Check(err)
		w.replace(ts, auroratest.WithClockSkew(skew), auroratest.WithObserverDelay(0))
	case "refuse": // METHOD: a proxy answers it with 403
		w.faults = append(w.faults, w.srv.Inject(auroratest.Fault{Method: args[1], Kind: auroratest.StatusBefore, Status: http.StatusForbidden}))
	case "mark": // HOST...: put them in maintenance, as another tool might
		_, err := w.srv.Admin().StartMaintenance(context.Background(), &aurora.Hosts{HostNames: args[1:]})
		ts.Check(err)
	case "second": // another cluster, at $SECOND_URL
		second := auroratest.NewServer()
		ts.Defer(second.Close)
		ts.Setenv("SECOND_URL", second.URL)
	case "tls": // a proxy at $TLS_URL that demands a client certificate; its own is certs/ca.pem, with certs/key.pem
		serveTLS(ts, w.srv.URL)
	case "drop": // METHOD: lose its requests
		w.faults = append(w.faults, w.srv.Inject(auroratest.Fault{Method: args[1], Kind: auroratest.DropBefore}))
	case "hang": // METHOD, or '' for all: apply it, and keep the reply back
		w.faults = append(w.faults, w.srv.Inject(auroratest.Fault{Method: args[1], ReplyDelay: time.Hour}))
	case "crash": // INSTANCE: its RUNNING tasks fail
		for _, task := range w.srv.Tasks() {
			if task.Status == aurora.ScheduleStatus_RUNNING && int(task.Instance) == atoi(ts, args[1]) {
				ts.Check(w.srv.ReportTask(task.ID, aurora.ScheduleStatus_FAILED, "out of memory"))
			}
		}
	case "mend":
		for _, remove := range w.faults {
			remove()
		}
	case "step-down":
		w.srv.StepDown()
	case "elect":
		ts.Check(w.srv.Elect(0))
	case "reset": // the counts of calls
		w.srv.ResetCalls()
	case "update-key": // put the last update's key in $UPDATE
		resp, err := w.srv.Admin().GetJobUpdateSummaries(context.Background(), &aurora.JobUpdateQuery{})
		ts.Check(err)
		ts.Setenv("UPDATE", kiruna.UpdateKeyOf(resp.Result_.GetJobUpdateSummariesResult_.UpdateSummaries[0].Key).String())
	default:
		ts.Fatalf("unknown scene %q", args[0])
	}
}

func serveTLS(ts *testscript.TestScript, backend string) {
	target, err := url.Parse(backend)
	ts.Check(err)
	proxy := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(target))
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0) // scripts fail handshakes on purpose
	proxy.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	proxy.StartTLS()
	ts.Defer(proxy.Close)
	ts.Setenv("TLS_URL", proxy.URL)

	key, err := x509.MarshalPKCS8PrivateKey(proxy.TLS.Certificates[0].PrivateKey)
	ts.Check(err)
	ts.Check(os.Mkdir(ts.MkAbs("certs"), 0o777))
	for name, block := range map[string]pem.Block{"ca": {Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}, "key": {Type: "PRIVATE KEY", Bytes: key}} {
		ts.Check(os.WriteFile(ts.MkAbs("certs/"+name+".pem"), pem.EncodeToMemory(&block), 0o600))
	}
}

// [!] calls N [METHOD...] checks how many calls the scheduler has had, of any method if none is named.
func calls(ts *testscript.TestScript, negated bool, args []string) {
	if got := worldOf(ts).srv.Count(args[1:]...); (got == atoi(ts, args[0])) == negated {
		ts.Fatalf("there were %d calls", got)
	}
}
