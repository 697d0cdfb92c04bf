package rpc

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

func TestFitMessage(t *testing.T) {
	x := func(n int) string { return strings.Repeat("x", n) }
	for _, tc := range []struct{ message, suffix, want string }{
		{"", "", ""},
		{x(1024), "", x(1024)},
		{x(1025), "", x(1023) + "…"},
		{x(1020), " [t]", x(1020) + " [t]"},
		{x(1021), " [t]", x(1019) + "… [t]"},
		{strings.Repeat("é", 1024), "", strings.Repeat("é", 1024)},
		{x(1022) + "🚀", "", x(1022) + "🚀"},
		{x(1022) + "🚀x", "", x(1022) + "…"},
		{x(1023) + "🚀", "", x(1023) + "…"},
		{x(1023) + "\xff\xff", "", x(1023) + "…"},
	} {
		if got := FitMessage(tc.message, tc.suffix); got != tc.want {
			t.Errorf("%d bytes and %q gave %d units, ending in %q", len(tc.message), tc.suffix, len(utf16.Encode([]rune(got))), got[max(0, len(got)-12):])
		}
	}
}

func TestOnlyKnownMethodsAreResent(t *testing.T) {
	for rpc := range reflect.TypeFor[aurora.AuroraAdmin]().Methods() {
		method := strings.ToLower(rpc.Name[:1]) + rpc.Name[1:]
		reads := strings.HasPrefix(method, "get") || slices.Contains([]string{"populateJobConfig", "maintenanceStatus", "listBackups", "queryRecovery"}, method)
		if (ClassOf(method) == Read) != reads {
			t.Errorf("%s has the class %v", method, ClassOf(method))
		}
	}
	if ClassOf("getSomethingNew") != Once || ClassOf("/offers") != Read {
		t.Error("an unknown RPC must never be resent, and a page is a read")
	}
}

func TestInParts(t *testing.T) {
	var query aurora.TaskQuery
	for i := range MaxQueryTerms + 1 {
		query.TaskIds = append(query.TaskIds, fmt.Sprint(i), fmt.Sprint(i))
		query.SlaveHosts = append(query.SlaveHosts, fmt.Sprint(i))
	}
	sizes := func(q *aurora.TaskQuery) ([]int, error) { return []int{len(q.TaskIds), len(q.SlaveHosts)}, nil }
	if got, err := InParts(query, sizes); err != nil || fmt.Sprint(got) != "[500 500 500 1 1 500 1 1]" {
		t.Errorf("the parts have the sizes %v (%v)", got, err)
	}
	if got, err := InParts(query, func(*aurora.TaskQuery) ([]int, error) { return []int{1}, errors.ErrUnsupported }); got != nil || err == nil {
		t.Errorf("a part failed, yet got %v, %v", got, err)
	}
	query.Limit = new(int32(5))
	if got, err := InParts(query, sizes); err != nil || fmt.Sprint(got) != "[501 501]" {
		t.Errorf("a page was split into %v (%v)", got, err)
	}
}

func TestIncompleteRepliesAreRefused(t *testing.T) {
	ok := &aurora.Response{ResponseCode: aurora.ResponseCode_OK}
	key := &aurora.JobUpdateKey{Job: new(aurora.JobKey), ID: "u"}
	summary := &aurora.JobUpdateSummary{Key: key, State: new(aurora.JobUpdateState)}
	if err := errors.Join(CheckResponse("snapshot", ok), CheckSummary(summary)); err != nil {
		t.Error(err)
	}
	for want, err := range map[string]error{
		"no response code":      CheckResponse("snapshot", new(aurora.Response)),
		"result is missing":     CheckResponse("getQuota", ok),
		"OK, but":               CheckResponse("startJobUpdate", ok),
		"no configuration with": CheckTask(&aurora.ScheduledTask{AssignedTask: new(aurora.AssignedTask)}),
		"no summary":            CheckDetails(&aurora.JobUpdateDetails{Update: new(aurora.JobUpdate)}),
		"no state":              CheckSummary(&aurora.JobUpdateSummary{Key: key}),
		"unknown status 99":     CheckSummary(&aurora.JobUpdateSummary{Key: key, State: &aurora.JobUpdateState{Status: 99}}),
		"no instructions":       CheckDetails(&aurora.JobUpdateDetails{Update: &aurora.JobUpdate{Summary: summary}}),
		"no stats":              CheckJobSummary(new(aurora.JobSummary)),
		"no key":                CheckJobConfiguration(new(aurora.JobConfiguration)),
		"group of instances":    CheckConfigGroup(new(aurora.ConfigGroup)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
