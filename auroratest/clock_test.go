package auroratest_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

func (s scene) header(path string) http.Header {
	_, header, _ := s.get(0, path)
	return header
}

func TestClockSkew(t *testing.T) {
	for _, skew := range []time.Duration{0, time.Hour, -10 * time.Second} {
		var running atomic.Value
		hook := auroratest.WithTaskHook(func(c auroratest.TaskChange) { running.Store(c.Time) }) // the last change
		play(t, func(t *testing.T, s scene) {
			start := time.Now()
			equal(t, "Date", s.header("/health").Get("Date"), start.Add(skew).UTC().Format(http.TimeFormat))
			key := s.update(service(""), 1, batches(false, 1))
			time.Sleep(time.Second)
			equal(t, "the hook's time of RUNNING", running.Load().(time.Time).Sub(start), 160*time.Millisecond)

			events := s.ok(s.Admin().GetTasksStatus(ctx, &aurora.TaskQuery{})).ScheduleStatusResult_.Tasks[0].TaskEvents
			equal(t, "time of RUNNING", events[3].Timestamp, start.Add(skew).UnixMilli()+160)
			equal(t, "time of the update", s.details(key).UpdateEvents[0].TimestampMs, start.Add(skew).UnixMilli())
		}, auroratest.WithClockSkew(skew), hook)
	}
}

func TestDateHeader(t *testing.T) {
	for transport, opts := range map[string][]auroratest.Option{"sockets": nil, "memory": {auroratest.WithInMemory()}} {
		t.Run(transport, func(t *testing.T) {
			s := scene{auroratest.Start(t, append(opts, auroratest.WithClockSkew(time.Hour), auroratest.WithDateSkew(-3*time.Hour))...), t}
			date := rig.Must(http.ParseTime(s.header("/nowhere").Get("Date")))
			equal(t, "how far Date is off", time.Until(date).Round(time.Hour), -2*time.Hour)

			s = scene{auroratest.Start(t, append(opts, auroratest.WithoutDate())...), t}
			equal(t, "Date when dropped", s.header("/health").Values("Date"), nil)
		})
	}
}
