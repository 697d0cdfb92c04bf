package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// The scheduler's messages quote Java objects. This file prints values as Java does.

func text(s string) string {
	if s == null {
		return "null"
	}
	return s
}

func blank(s string) bool { return s == null || strings.TrimSpace(s) == "" }

func jobPath(k aurora.JobKey) string { return k.Role + "/" + k.Environment + "/" + k.Name }

func jobKeyText(k *aurora.JobKey) string {
	if k == nil {
		return "null"
	}
	return fmt.Sprintf("IJobKey{role=%s, environment=%s, name=%s}", text(k.Role), text(k.Environment), text(k.Name))
}

func updateKeyText(k *aurora.JobUpdateKey) string {
	return fmt.Sprintf("IJobUpdateKey{job=%s, id=%s}", jobKeyText(k.Job), text(k.ID))
}

func doubleText(f float64) string {
	s := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(s, ".") {
		s += ".0"
	}
	return s
}

func listText[T any](items []T, format func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = format(item)
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

// declared gives the order in which Java prints the fields of those structs where it is not by id.
var declared = map[string][]int16{
	"JobConfiguration": {9, 7, 4, 5, 6, 8},
	"TaskConfig":       {28, 17, 7, 11, 13, 18, 30, 32, 20, 33, 22, 23, 25, 27, 34, 35, 29},
	"TaskQuery":        {14, 9, 2, 4, 5, 7, 10, 11, 12, 13},
}

// thriftText prints a value as the toString of a generated Java class does.
func thriftText(v reflect.Value) string {
	v = reflect.Indirect(v)
	switch v.Kind() {
	case reflect.Struct:
		if isUnion(v) {
			return "<" + v.Type().Name() + " " + fieldsText(v) + ">"
		}
		return v.Type().Name() + "(" + fieldsText(v) + ")"
	case reflect.Slice:
		var items []reflect.Value
		for _, item := range v.Seq2() {
			items = append(items, item)
		}
		return listText(items, thriftText)
	case reflect.Map:
		m, _ := reflect.TypeAssert[map[string]string](v)
		pairs := listText(slices.Sorted(maps.Keys(m)), func(k string) string { return k + "=" + m[k] })
		return "{" + pairs[1:len(pairs)-1] + "}"
	case reflect.Float64:
		return doubleText(v.Float())
	default:
		if absent(v) {
			return "null"
		}
		return fmt.Sprint(v.Interface())
	}
}

func fieldsText(v reflect.Value) string {
	fields := map[int16]string{}
	for i := range v.NumField() {
		name, id := thriftTag(v.Type().Field(i))
		// Java leaves out the absent fields that its IDL calls optional, which an owner is not.
		if f := v.Field(i); !absent(f) || !nillable(f) || name == "owner" {
			fields[id] = name + ":" + thriftText(f)
		}
	}
	order, ok := declared[v.Type().Name()]
	if !ok {
		order = slices.Sorted(maps.Keys(fields))
	}
	var parts []string
	for _, id := range order {
		if f, ok := fields[id]; ok {
			parts = append(parts, f)
		}
	}
	return strings.Join(parts, ", ")
}

func nillable(v reflect.Value) bool {
	return v.Kind() == reflect.Pointer || v.Kind() == reflect.Slice || v.Kind() == reflect.Map
}

func absent(v reflect.Value) bool {
	switch {
	case !v.IsValid():
		return true
	case nillable(v):
		return v.IsNil()
	case v.CanInt():
		return v.Int() == nullEnum
	default:
		return v.Kind() == reflect.String && v.String() == null
	}
}

// simpleJSON returns what marshals to Java's "simple JSON" form of a Thrift value: fields go by
// name, and enums and booleans are numbers.
func simpleJSON(v reflect.Value) any {
	v = reflect.Indirect(v)
	switch {
	case v.Kind() == reflect.Struct:
		fields := map[string]any{}
		for i := range v.NumField() {
			if name, _ := thriftTag(v.Type().Field(i)); !absent(v.Field(i)) {
				fields[name] = simpleJSON(v.Field(i))
			}
		}
		return fields
	case v.Kind() == reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = simpleJSON(v.Index(i))
		}
		return items
	case v.Kind() == reflect.Bool && v.Bool():
		return 1
	case v.Kind() == reflect.Bool:
		return 0
	case v.CanInt():
		return v.Int()
	default:
		return v.Interface()
	}
}
