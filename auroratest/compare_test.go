package auroratest_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// Replies are compared as trees read straight from the wire, since the generated structs cannot tell
// an absent field from an empty one.
type (
	object = map[string]any
	list   = []any
	set    []any
)

func readMessage(in thrift.TProtocol) (tree object, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("unreadable message: %v", r)
		}
	}()
	name, kind, seq, err := in.ReadMessageBegin(ctx)
	check(err)
	tree = object{"method": name, "kind": kind, "seq": seq}
	if kind != thrift.EXCEPTION {
		tree["body"] = readTree(in, thrift.STRUCT, reflect.TypeFor[aurora.AuroraAdminSnapshotResult]())
		return tree, nil
	}
	x := thrift.NewTApplicationException(0, "")
	check(x.Read(ctx, in))
	if tree["exception"] = x.TypeId(); x.TypeId() != thrift.PROTOCOL_ERROR { // whose wording varies
		tree["text"] = x.Error()
	}
	return tree, nil
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// readTree reads a value, taking the names of fields and enums from t.
func readTree(in thrift.TProtocol, wire thrift.TType, t reflect.Type) any {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch wire {
	case thrift.STRUCT:
		return readObject(in, t)
	case thrift.LIST:
		return readList(in, t, in.ReadListBegin, in.ReadListEnd)
	case thrift.SET:
		return set(readList(in, t, in.ReadSetBegin, in.ReadSetEnd))
	case thrift.MAP:
		_, values, size, err := in.ReadMapBegin(ctx)
		check(err)
		entries := object{}
		for range size {
			key := rig.Must(in.ReadString(ctx))
			entries[key] = readTree(in, values, t.Elem())
		}
		check(in.ReadMapEnd(ctx))
		return entries
	case thrift.STRING:
		return rig.Must(in.ReadString(ctx))
	case thrift.BOOL:
		return rig.Must(in.ReadBool(ctx))
	case thrift.DOUBLE:
		return rig.Must(in.ReadDouble(ctx))
	case thrift.I64:
		return rig.Must(in.ReadI64(ctx))
	default:
		return fmt.Sprint(reflect.ValueOf(rig.Must(in.ReadI32(ctx))).Convert(t))
	}
}

func readObject(in thrift.TProtocol, t reflect.Type) object {
	rig.Must(in.ReadStructBegin(ctx))
	fields := object{}
	for {
		_, wire, id, err := in.ReadFieldBegin(ctx)
		if check(err); wire == thrift.STOP {
			check(in.ReadStructEnd(ctx))
			return fields
		}
		known := len(fields)
		for f := range t.Fields() {
			if name, ok := strings.CutSuffix(f.Tag.Get("thrift"), fmt.Sprint(",", id)); ok {
				fields[name] = readTree(in, wire, f.Type)
			}
		}
		if len(fields) == known {
			panic(fmt.Sprintf("%v has no field %d", t, id))
		}
		check(in.ReadFieldEnd(ctx))
	}
}

func readList(in thrift.TProtocol, t reflect.Type,
	begin func(context.Context) (thrift.TType, int, error), end func(context.Context) error,
) list {
	wire, size, err := begin(ctx)
	check(err)
	items := list{}
	for range size {
		items = append(items, readTree(in, wire, t.Elem()))
	}
	check(end(ctx))
	return items
}

var (
	// generated matches the ids and names that differ between runs. They keep their length.
	generated  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|scheduler-backup(-\d+){5}`)
	httpDate   = regexp.MustCompile(`\w{3}, \d\d.\w{3}.\d{4} [\d:]{8} GMT`)
	penalty    = regexp.MustCompile(`\d+ ms for flapping`)
	quotedSet  = regexp.MustCompile(`\[[^\[\]]*\]`)
	setMember  = regexp.MustCompile(`[^\[\], {][^\],{]*(\{[^}]*\})?`)
	markup     = regexp.MustCompile(`(?s)<!--.*?-->|<script.*?</script>|<[^>]*>`)
	timeFields = regexp.MustCompile(`(?i)timestamp|^nextCronRunMs$|^forceMaintenanceCountdownMs$`)
)

func masked(text string) string { return generated.ReplaceAllString(text, "<id>") }

func render(tree any) string { return string(rig.Must(json.MarshalIndent(tree, "", " "))) }

// canonical rewrites a tree so that what may differ between runs does not show, generated ids apart.
// name is that of the field that holds it.
func canonical(name string, tree any) any {
	switch v := tree.(type) {
	case object:
		return canonicalObject(name, v)
	case set:
		if name == "tasks" {
			return canonical(name, list(v))
		}
		items := canonical(name, list(v)).(list)
		slices.SortStableFunc(items, func(a, b any) int { return cmp.Compare(masked(render(a)), masked(render(b))) })
		return object{"set": items}
	case list:
		if name == "instanceEvents" {
			v = canonicalEvents(v)
		}
		if name == "tasks" {
			slices.SortFunc(v, func(a, b any) int { return cmp.Compare(taskOrder(a), taskOrder(b)) })
		}
		for i := range v {
			v[i] = canonical(name, v[i])
		}
		return v
	}
	if timeFields.MatchString(name) {
		return fmt.Sprintf("<time as %T>", tree)
	}
	if text, ok := tree.(string); ok && name == "reason" { // a set of vetoes
		return strings.Join(slices.Sorted(strings.SplitSeq(text, ",")), ",")
	}
	if text, ok := tree.(string); ok && name == "message" {
		return quotedSet.ReplaceAllStringFunc(penalty.ReplaceAllString(text, "<time>"), func(members string) string {
			return fmt.Sprint(slices.Sorted(slices.Values(setMember.FindAllString(members, -1))))
		})
	}
	return tree
}

func canonicalObject(name string, fields object) object {
	if name == "assignedTask" && fields["slaveHost"] != nil && reflect.ValueOf(at(fields, "task", "constraints")).Len() == 0 {
		fields["slaveId"] = strings.ReplaceAll(fields["slaveId"].(string), fields["slaveHost"].(string), "<host>")
		fields["slaveHost"] = "<host>"
	}
	for key, v := range fields {
		if fields[key] = canonical(key, v); name == "assignedPorts" {
			fields[key] = "<port>"
		}
	}
	return fields
}

func at(tree any, path ...string) any {
	for _, name := range path {
		fields, _ := tree.(object)
		tree = fields[name]
	}
	return tree
}

// taskOrder sorts tasks by job, instance and age.
func taskOrder(task any) string {
	id := masked(at(task, "assignedTask", "taskId").(string))
	return fmt.Sprintf("%s %020d", id, at(at(task, "taskEvents").(list)[0], "timestamp"))
}

// canonicalEvents drops the order of events within a batch, and keeps the order of batches: it sorts
// by instance, and marks the start of work on each with how many had been finished by then.
func canonicalEvents(events list) list {
	finished := 0
	for _, e := range events {
		e := e.(object)
		switch action := e["action"].(string); {
		case e["message"] != nil:
		case action == "INSTANCE_UPDATING" || action == "INSTANCE_ROLLING_BACK":
			e["finishedBefore"] = finished
		default:
			finished++
		}
	}
	slices.SortStableFunc(events, func(a, b any) int {
		return cmp.Compare(at(a, "instanceId").(string), at(b, "instanceId").(string))
	})
	return events
}

// describe renders a step's reply for comparison. Status 0 is no reply.
func (s step) describe() string {
	status, contentType, body, headers := s.Status, s.ResponseHeaders["Content-Type"], s.Response, object{}
	for name, value := range s.ResponseHeaders {
		headers[http.CanonicalHeaderKey(name)] = httpDate.ReplaceAllString(value, "<time>")
	}
	for _, name := range []string{"Server", "Date", "Content-Length", "Transfer-Encoding", "Connection"} {
		delete(headers, name) // the library's name, and its framing
	}
	var content any = string(body)
	switch in := thriftReader(status, contentType, body); {
	case status == http.StatusNotFound || status == http.StatusInternalServerError:
		content = nil
		delete(headers, "Content-Type")
	case in != nil:
		content = canonical("", rig.Must(readMessage(in)))
		if q := s.taskQuery(); q.GetLimit() > 0 || q.GetOffset() > 0 {
			// Tasks have no order, so of one page of them only the size counts.
			if reply, ok := at(content, "body", "success").(object); ok && reply["result"] != nil {
				reply["result"] = strings.Count(render(reply["result"]), `"taskId"`)
			}
		}
	case contentType == "application/json":
		content = canonicalJSON(body)
	case strings.HasPrefix(strings.ToLower(string(body)), "<!doctype html>"):
		content = strings.Fields(markup.ReplaceAllString(string(body), " "))
	}
	return render(object{"status": status, "headers": headers, "content": content})
}

// canonicalJSON is canonical for plain JSON, which does not say which arrays are sets.
func canonicalJSON(body []byte) any {
	var markSets func(name string, tree any) any
	markSets = func(name string, tree any) any {
		switch v := tree.(type) {
		case object:
			for key := range v {
				v[key] = markSets(key, v[key])
			}
		case list:
			for i := range v {
				v[i] = markSets(name, v[i])
			}
			if !slices.Contains([]string{"taskEvents", "volumes", "parameters"}, name) {
				return set(v)
			}
		}
		return tree
	}
	var tree any
	if err := json.Unmarshal(body, &tree); err != nil {
		return string(body)
	}
	return canonical("", markSets("", tree))
}
