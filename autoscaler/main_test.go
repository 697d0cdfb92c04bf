package main

import (
	"bytes"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

// await asks for the till's status, as the agent does each round, until it is as wanted.
func (a *agent) await(ready bool, count int) agentStatus {
	a.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		s, err := a.status(tillPolicy)
		if err == nil && s.ready == ready && s.count == count {
			return s
		}
		if time.Now().After(deadline) {
			a.Fatalf("got status %+v and error %v, want ready %v and count %d", s, err, ready, count)
		}
	}
}

func TestBuiltPluginScalesAJob(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	const password, token = "the-password", "the-nomad-token"
	f := fake{rig.T{TB: t}, auroratest.Start(t, auroratest.WithEndpoints(2), auroratest.WithLogin("scaler", password))}
	f.create(service("till", 2, "v1"))
	var log bytes.Buffer
	path := build(t)
	start := func() *agent {
		a := startAgent(f, path, &log, "AURORA_PASSWORD="+password)
		name, kind := a.pluginInfo()
		f.Equal("name and type", []any{name, kind}, []any{"aurora", uint64(3)})
		f.OK(a.setConfig(block{"url": strings.Join(f.srv.URLs, ","), "user": "scaler", "poll-interval": "50ms", "nomad_token": token}))
		return a
	}
	a := start()
	a.await(true, 2)
	unknown, err := a.status(block{"job": "shop/prod/tilt"})
	f.OK(err)
	f.Equal("an unknown job is ready", unknown.ready, false)

	t.Log("a dry run")
	f.OK(a.scale(tillPolicy, -1, directionNone, `{"nomad_autoscaler.dry_run":true,"nomad_autoscaler.dry_run.count":5}`))
	f.Equal("writes", f.writes(), 0)

	t.Log("up")
	f.OK(a.scale(tillPolicy, 5, directionUp, "null"))
	a.await(true, 5)
	f.Equal("instances", f.instances(), []int32{0, 1, 2, 3, 4})
	call := f.srv.Calls("startJobUpdate")[0]
	lease := call.Args.(*aurora.AuroraSchedulerManagerStartJobUpdateArgs).Request.Metadata[0].Value
	f.Equal("user and reason", []any{call.User, strings.Contains(lease, "Scaled to 5: load")}, []any{"scaler", true})

	t.Log("during an update")
	abort := f.startUpdate(5)
	a.await(false, 5)
	f.fails(a.scale(tillPolicy, 3, directionDown, "{}"), codes.Aborted, "skipped")
	f.Equal("writes", f.writes(), 1)
	abort()
	a.await(true, 5)

	t.Log("down, as the leader dies")
	f.srv.Stop(0)
	a.await(false, 5)
	f.srv.Failover(500 * time.Millisecond)
	shrunk := time.Now().Truncate(time.Millisecond)
	f.OK(a.scale(tillPolicy, 3, directionDown, "{}"))
	a.await(true, 3)
	f.Equal("instances", f.instances(), []int32{0, 1, 2})
	f.Equal("leader", f.srv.Leader(), 1)

	t.Log("after a restart")
	a.client.Kill()
	a = start()
	lastEvent, err := strconv.ParseInt(a.await(true, 3).meta["nomad_autoscaler.last_event"], 10, 64)
	f.OK(err)
	if at := time.Unix(0, lastEvent); at.Before(shrunk) || at.After(time.Now()) {
		t.Errorf("the last event is at %v, and the shrink began at %v", at, shrunk)
	}

	a.client.Kill() // which waits for the log to be written
	for phrase, want := range map[string]bool{"dry run": true, "scaled": true, "skipped": true, password: false, token: false} {
		if strings.Contains(log.String(), phrase) != want {
			t.Errorf("%q in the log: want %v\n%s", phrase, want, &log)
		}
	}
}

// BenchmarkThousandPolicies evaluates 1,000 policies each second, through the built plugin.
func BenchmarkThousandPolicies(b *testing.B) {
	f := fake{rig.T{TB: b}, auroratest.Start(b, auroratest.WithCallLimit(0))}
	policies := f.createMany(1000)
	a := startAgent(f, build(b), io.Discard)
	f.OK(a.setConfig(block{"url": f.srv.URL}))
	round := func() time.Duration {
		began := time.Now()
		for _, policy := range policies {
			s, err := a.status(policy)
			if f.OK(err); s.count != 1 {
				b.Fatalf("%v has the status %+v", policy, s)
			}
		}
		return time.Since(began)
	}
	round()
	starting := f.srv.Count()
	time.Sleep(2 * time.Second) // for the last jobs to join the others' polls

	f.srv.ResetCalls()
	var busy time.Duration
	ticker := time.NewTicker(time.Second)
	for b.Loop() {
		busy += round()
		<-ticker.C
	}
	b.ReportMetric(0, "ns/op") // it would be the ticker's
	b.ReportMetric(float64(f.srv.Count())/float64(b.N), "requests/round")
	b.ReportMetric(float64(starting), "requests/start")
	b.ReportMetric(float64(busy.Microseconds())/float64(b.N*len(policies)), "µs/status")
}
