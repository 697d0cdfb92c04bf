package auroratest

import (
	"net/http"
	"strings"
	"time"
)

const (
	// observersPath is where an endpoint serves the hosts' observers, since the hosts' names are made up. A real
	// scheduler has no such page, so a client can ask for it to learn which kind it has.
	observersPath     = "/observers/"
	observersTemplate = observersPath + "{host}"
	observerPort      = ":1338"
)

// WithObserverDelay sets how long an observer takes to notice a task, after the task has reached STARTING or the
// observer has restarted. The default is 5 s, the longest that a real one takes.
func WithObserverDelay(d time.Duration) Option { return func(o *options) { o.model.ObserverDelay = d } }

// WithSimulatedOutput makes each process print a line as it starts, another every 5 s, and its task's message if that
// fails. Without it, a log holds only what the test writes.
func WithSimulatedOutput() Option { return func(o *options) { o.model.SimulatedOutput = true } }

// ObserverURL returns the address of a host's Thermos observer, which the first endpoint serves. A server in memory
// also answers at http://HOST:1338, through [Server.Client].
func (s *Server) ObserverURL(host string) string { return s.URL + observersPath + host }

// WriteStdout appends text, which need not be UTF-8, to the standard output of a process's latest run. The file
// rotates if the process's logger says so. It fails unless the task has started, has not ended, and has that process.
func (s *Server) WriteStdout(taskID, process, text string) error {
	return s.model.WriteLog(taskID, process, "stdout", text)
}

// WriteStderr is [Server.WriteStdout] for standard error.
func (s *Server) WriteStderr(taskID, process, text string) error {
	return s.model.WriteLog(taskID, process, "stderr", text)
}

// RotateLogs renames a process's stdout to stdout.1, and so on, and does the same for stderr. It keeps as many
// backups as the process's logger says, or 5. Like Thermos, it leaves an empty file alone.
func (s *Server) RotateLogs(taskID, process string) error { return s.model.RotateLogs(taskID, process) }

// NewRun fails a process's latest run and starts the next, which has files of its own. The task goes on.
func (s *Server) NewRun(taskID, process string) error { return s.model.NewRun(taskID, process) }

// DeleteSandbox deletes a task's files, as Mesos does to free a disk. Its observer no longer knows the task.
func (s *Server) DeleteSandbox(taskID string) error { return s.model.DeleteSandbox(taskID) }

// StopObserver makes a host's observer drop every connection. Its tasks go on, and can still write.
func (s *Server) StopObserver(host string) error { return s.model.SetObserver(host, false) }

// RestartObserver starts a host's observer afresh, whether or not it was stopped. It knows no task until the delay of
// [WithObserverDelay] has passed.
func (s *Server) RestartObserver(host string) error { return s.model.SetObserver(host, true) }

// serveObservers answers a request under observersPath. Like a real observer, it needs no login and no leader.
func (s *Server) serveObservers(r *http.Request) *reply {
	host, path, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, observersPath), "/")
	if host == "" {
		return newReply(http.StatusOK, plainText, observersTemplate)
	}
	return s.serveObserver(host, path, r)
}

func (s *Server) serveObserver(host, path string, r *http.Request) *reply {
	answer := s.model.AskObserver(host, path, r.URL.Query(), r.Header.Get("Range"))
	if answer == nil {
		return nil
	}
	return &reply{status: answer.Status, header: answer.Header, body: answer.Body}
}
