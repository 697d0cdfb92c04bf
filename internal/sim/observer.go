package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An ObserverReply is the answer of a host's Thermos observer.
type ObserverReply struct {
	Status int
	Header http.Header
	Body   []byte
}

// SetObserver stops a host's observer, or starts it afresh.
func (s *Scheduler) SetObserver(name string, up bool) error {
	return s.withHost(name, func(h *host) {
		h.observerDown = !up
		h.observerStarted = s.now
	})
}

// AskObserver answers a GET. It returns nil if there is no such host, or its observer is stopped.
func (s *Scheduler) AskObserver(name, path string, query url.Values, byteRange string) *ObserverReply {
	s.lock()
	defer s.unlock()
	h := s.hostByName[name]
	if h == nil || h.observerDown {
		return nil
	}
	o := observer{s, h}
	route, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if route == "j" {
		route, rest, _ = strings.Cut(rest, "/")
		route = "j/" + route
	}
	switch args := strings.Split(rest, "/"); {
	case route == "j/task":
		return o.tasks(strings.Split(cmp.Or(rest, query.Get("task_id")), ","))
	case route == "j/processes":
		return o.processes(strings.Split(query.Get("task_id"), ","))
	case route == "j/process" && (len(args) == 2 || len(args) == 3):
		return o.process(args[0], args[1], append(args, "-1")[2])
	case route == "j/task_ids":
		return o.taskIDs(append(args, "", ""))
	case route == "j/task_id_count":
		active, finished := len(o.list("active")), len(o.list("finished"))
		return jsonReply(object{"active": active, "finished": finished, "all": active + finished})
	case route == "logdata" && len(args) == 4:
		return o.logData(args[0], args[1], args[2], args[3], query)
	case route == "filedata" && len(args) > 1:
		return o.chunk(args[0], args[1:], query)
	case route == "download" && len(args) > 1:
		return o.download(args[0], args[1:], byteRange)
	case route == "task" && o.sandbox(rest) != nil:
		return htmlReply(http.StatusOK, "task "+rest)
	}
	return errorReply(http.StatusNotFound)
}

// An observer is the view of one host's observer, while the model is locked.
type observer struct {
	s    *Scheduler
	host *host
}

// sandbox returns nil for a task that the observer does not know, or has yet to notice.
func (o observer) sandbox(id string) *sandbox {
	t := o.s.tasks[id]
	if t == nil || t.host != o.host {
		return nil
	}
	box := o.s.sandboxOf(t)
	if box == nil || min(o.s.now.Sub(box.started), o.s.now.Sub(o.host.observerStarted)) < o.s.settings.ObserverDelay {
		return nil
	}
	return box
}

func (o observer) tasks(ids []string) *ObserverReply {
	page := object{}
	for _, id := range ids {
		box := o.sandbox(id)
		if box == nil {
			return errorReply(http.StatusInternalServerError)
		}
		byState := map[string][]string{"waiting": {}, "running": {}, "success": {}, "failed": {}, "killed": {}}
		for _, p := range box.processes {
			if len(p.runs) > 0 {
				state := strings.Replace(strings.ToLower(p.latest().state), "lost", "waiting", 1)
				byState[state] = append(byState[state], p.Name)
			}
		}
		entry := o.describe(o.s.tasks[id], "user")
		entry["processes"], entry["resource_consumption"], entry["task"] = byState, nothingUsed(), box.spec
		page[id] = entry
	}
	return jsonReply(page)
}

func (o observer) describe(t *task, roleKey string) object {
	launched := t.sandbox.started.Unix()
	changed := launched
	if ended(t.Status) {
		changed = t.since() / 1000
	}
	return object{
		"task_id": t.id(), "name": t.job.key.Name, roleKey: t.job.key.Role, "state": thermosState(t.Status),
		"launch_timestamp": launched, "state_timestamp": changed, "ports": t.AssignedTask.AssignedPorts,
	}
}

func nothingUsed() object { return object{"cpu": 0, "ram": 0, "disk": 0} }

// list returns the "all", "active" or "finished" tasks, newest first.
func (o observer) list(which string) []*task {
	tasks := slices.DeleteFunc(ranked(maps.Keys(o.host.tasks)), func(t *task) bool {
		return o.sandbox(t.id()) == nil || which != "all" && t.active() != (which == "active")
	})
	slices.SortStableFunc(tasks, func(a, b *task) int { return b.sandbox.started.Compare(a.sandbox.started) })
	return tasks
}

func (o observer) taskIDs(args []string) *ObserverReply {
	which := cmp.Or(args[0], "all")
	offset, badOffset := strconv.ParseUint(cmp.Or(args[1], "0"), 10, 30)
	count, badCount := strconv.ParseUint(cmp.Or(args[2], "20"), 10, 30)
	if badOffset != nil || badCount != nil || !slices.Contains([]string{"all", "active", "finished"}, which) {
		return errorReply(http.StatusInternalServerError)
	}
	tasks, rows := o.list(which), []object{}
	for _, t := range tasks[min(int(offset), len(tasks)):min(int(offset+count), len(tasks))] {
		rows = append(rows, o.describe(t, "role"))
	}
	return jsonReply(object{"tasks": rows, "task_count": len(tasks), "type": which, "offset": offset, "num": count})
}

func (o observer) processes(ids []string) *ObserverReply {
	page := object{}
	for _, id := range ids {
		latest := object{}
		for _, p := range orZero(o.sandbox(id)).processes {
			if len(p.runs) > 0 {
				latest[p.Name] = p.describeRun(len(p.runs) - 1)
			}
		}
		page[id] = latest
	}
	return jsonReply(page)
}

func (o observer) process(id, name, run string) *ObserverReply {
	if p := orZero(o.sandbox(id)).process(name); p != nil {
		if n, ok := p.runNumber(run); ok {
			return jsonReply(p.describeRun(n))
		}
	}
	return jsonReply(object{})
}

// runNumber reads a run as Python reads an index: -1 is the latest.
func (p *process) runNumber(text string) (int, bool) {
	n, err := strconv.Atoi(text)
	if n < 0 {
		n += len(p.runs)
	}
	return n, err == nil && n >= 0 && n < len(p.runs)
}

// describeRun gives no return code: the real one leaves it out when it is 0, and for a FAILED run.
func (p *process) describeRun(n int) object {
	run := p.runs[n]
	page := object{"process_name": p.Name, "process_run": n, "state": run.state, "start_time": unixSeconds(run.start)}
	switch run.state {
	case "RUNNING":
		page["used"] = nothingUsed()
	case "SUCCESS", "KILLED":
		page["stop_time"] = unixSeconds(run.stop)
	}
	return page
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func (o observer) logData(id, name, run, stream string, query url.Values) *ObserverReply {
	box := o.sandbox(id)
	if box == nil {
		return jsonReply(object{})
	}
	p := box.process(name)
	if p == nil {
		return errorReply(http.StatusInternalServerError)
	}
	n, ok := p.runNumber(run)
	if !ok || stream != "stdout" && stream != "stderr" {
		return jsonReply(object{})
	}
	return o.chunk(id, []string{".logs", name, strconv.Itoa(n), stream}, query)
}

func (o observer) chunk(id string, path []string, query url.Values) *ObserverReply {
	file, found := orZero(o.sandbox(id)).file(path)
	offset, badOffset := strconv.Atoi(cmp.Or(query.Get("offset"), "-1"))
	length, badLength := strconv.Atoi(cmp.Or(query.Get("length"), "-1"))
	switch {
	case !found || badOffset != nil || badLength != nil:
		return jsonReply(object{})
	case offset < -1:
		return errorReply(http.StatusInternalServerError)
	case offset == -1:
		offset = len(file.data)
	}
	data := file.data[min(offset, len(file.data)):]
	if length >= 0 {
		data = data[:min(length, len(data))]
	}
	page := object{"offset": offset, "length": len(data)}
	if len(data) > 0 { // encoding/json writes U+FFFD for what is not UTF-8
		page["data"] = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(string(data))
	}
	return jsonReply(page)
}

func (o observer) download(id string, path []string, byteRange string) *ObserverReply {
	file, found := orZero(o.sandbox(id)).file(path)
	if !found {
		return errorReply(http.StatusNotFound)
	}
	header := http.Header{"Accept-Ranges": {"bytes"}, "Last-Modified": {file.modified.UTC().Format(http.TimeFormat)}}
	if byteRange == "" {
		return &ObserverReply{http.StatusOK, header, file.data}
	}
	start, end := parseRange(byteRange, len(file.data))
	if start >= end {
		return errorReply(http.StatusRequestedRangeNotSatisfiable) // which does not give the size
	}
	header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, end-1, len(file.data)))
	return &ObserverReply{http.StatusPartialContent, header, file.data[start:end]}
}

// parseRange reads the first range of a Range header. One that is malformed, or past the end, is empty.
func parseRange(header string, size int) (start, end int) {
	ranges, inBytes := strings.CutPrefix(header, "bytes=")
	first, _, _ := strings.Cut(ranges, ",")
	from, to, isRange := strings.Cut(first, "-")
	a, badFrom := strconv.Atoi(cmp.Or(from, "0"))
	b, badTo := strconv.Atoi(cmp.Or(to, strconv.Itoa(size)))
	switch {
	case !inBytes || !isRange || badFrom != nil || badTo != nil || b < 0:
		return 0, 0
	case from == "":
		return max(0, size-b), size
	}
	return a, min(b, size-1) + 1
}

func jsonReply(page object) *ObserverReply {
	body, _ := json.Marshal(page) // it holds only strings, numbers and JSON that has been parsed
	return &ObserverReply{http.StatusOK, http.Header{"Content-Type": {"application/json"}}, body}
}

func errorReply(status int) *ObserverReply { return htmlReply(status, http.StatusText(status)) }

func htmlReply(status int, title string) *ObserverReply {
	page := "<html><body><h1>" + html.EscapeString(title) + "</h1></body></html>\n"
	return &ObserverReply{status, http.Header{"Content-Type": {"text/html; charset=UTF-8"}}, []byte(page)}
}
