package observer_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/kiruna-sdk/kiruna"
	"github.com/kiruna-sdk/kiruna/auroratest"
	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
	"github.com/kiruna-sdk/kiruna/observer"
)

func TestTailCountsLinesAcrossChunksFilesAndRuns(t *testing.T) {
	for _, end := range []string{"", "unfinished"} {
		play(t, func(t *testing.T, r *cluster) {
			r.create(oneProcess, 1)
			long := strings.Repeat("x", 600_000)
			var all string
			for _, part := range []string{"a\nb\n", "RUN", "RUN", "\nc\nsplit by", "ROTATE", " rotation\n", "ROTATE", "ROTATE", long + "\nd\n" + end, "ROTATE"} {
				switch part {
				case "RUN":
					r.newRun()
				case "ROTATE":
					r.rotate()
				default:
					r.write(part)
					all += part
				}
			}
			r.read(observer.Query{}).wantWhole(t, all)
			lines := slices.Collect(strings.Lines(all))
			for n := range len(lines) + 2 {
				r.read(observer.Query{Tail: &n}).wantWhole(t, strings.Join(lines[max(0, len(lines)-n):], ""))
			}
		})
	}
}

func TestTailOfAnEmptyLogThenFollows(t *testing.T) {
	for _, n := range []int{0, 1} {
		play(t, func(t *testing.T, r *cluster) {
			r.create(oneProcess, 1)
			got := r.follow(observer.Query{Tail: &n})
			r.write("a\nb\n")
			time.Sleep(2 * time.Second)
			got.wantWhole(t, "a\nb\n")
		})
	}
}

func TestTailDropsNothingOfATaskThatStartsLater(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.OK(r.Client.CreateJob(t.Context(), jobConfig(oneProcess, 1)))
		got := r.follow(observer.Query{Tail: new(0)})
		r.write("a\nb\n")
		time.Sleep(10 * time.Second)
		got.wantWhole(t, "a\nb\n")
	})
}

func TestPreviousIsTheTaskThatCrashed(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		restart := func() {
			r.OK(r.Client.RestartShards(t.Context(), till, 0))
			time.Sleep(10 * time.Second)
		}
		r.create(oneProcess, 2)
		if err := r.read(observer.Query{Previous: true}).err(); !errors.Is(err, kiruna.ErrNotFound) {
			t.Errorf("with no earlier task: %v", err)
		}
		r.write("restarted\n")
		restart()
		r.read(observer.Query{Previous: true}).wantWhole(t, "restarted\n")
		r.OK(r.Server.WriteStderr(r.task(0).ID, "run", "panic\n"))
		r.crash()
		time.Sleep(time.Second)
		restart()
		r.read(observer.Query{Previous: true, Stderr: true}).wantWhole(t, "panic\n")
		r.read(observer.Query{Stderr: true}).wantWhole(t, "")
	})
}

func TestTheMainProcessIsChosen(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		const odd = "a b?c#d%2e&"
		r.create(`{"task": {"processes": [{"name": "`+odd+`"}, {"name": "run"}, {"name": "stats", "ephemeral": true}, {"name": "tidy", "final": true}],
			"constraints": [{"order": ["`+odd+`", "run", "stats"]}]}}`, 1)
		r.write("main\n")
		r.OK(r.Server.WriteStdout(r.task(0).ID, odd, "odd\n"))
		r.read(observer.Query{}).wantWhole(t, "main\n")
		r.read(observer.Query{Process: odd}).wantWhole(t, "odd\n")
	})
}

func TestEachFailureSaysWhichItIs(t *testing.T) {
	kinds := []error{
		observer.ErrUnreachable, observer.ErrSandboxGone, observer.ErrNotStarted, observer.ErrNotThermos, observer.ErrNoFile,
		observer.ErrNoProcess, kiruna.ErrNotFound,
	}
	for name, test := range map[string]struct {
		data   string
		config func(*aurora.TaskConfig)
		then   func(*cluster)
		query  observer.Query
		want   error
		says   string
	}{
		"observer down": {then: func(r *cluster) { r.OK(r.Server.StopObserver(r.task(0).Host)) }, want: observer.ErrUnreachable, says: "agent-"},
		"sandbox gone":  {then: func(r *cluster) { r.OK(r.Server.DeleteSandbox(r.task(0).ID)) }, want: observer.ErrSandboxGone, says: "agent-"},
		"pending":       {config: func(c *aurora.TaskConfig) { *c.Resources[0].NumCpus = 999 }, want: observer.ErrNotStarted, says: "PENDING"},
		"process waits": {
			data: `{"task": {"processes": [{"name": "run"}, {"name": "tidy", "final": true}]}}`, query: observer.Query{Process: "tidy"},
			want: observer.ErrNotStarted, says: "run is RUNNING",
		},
		"other executor": {config: func(c *aurora.TaskConfig) { c.ExecutorConfig.Name = "compose" }, want: observer.ErrNotThermos, says: "compose"},
		"no executor": {config: func(c *aurora.TaskConfig) {
			c.ExecutorConfig, c.Container = nil, &aurora.Container{Docker: &aurora.DockerContainer{Image: "till"}}
		}, want: observer.ErrNotThermos, says: "no executor"},
		"bad data": {data: "{", want: observer.ErrNotThermos, says: "cannot be read"},
		"console": {
			data: `{"task": {"processes": [{"name": "run", "logger": {"destination": "console"}}]}}`, query: observer.Query{Follow: true},
			want: observer.ErrNoFile, says: `"console"`,
		},
		"no such process":  {query: observer.Query{Process: "../x"}, want: observer.ErrNoProcess, says: "only run"},
		"two processes":    {data: `{"task": {"processes": [{"name": "a"}, {"name": "b"}]}}`, want: observer.ErrNoProcess, says: "a, b"},
		"no such instance": {query: observer.Query{Instances: []int32{7}}, want: kiruna.ErrNotFound, says: "instance 7"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(t *testing.T, r *cluster) {
				config := jobConfig(oneProcess, 1)
				if test.data != "" {
					config = jobConfig(test.data, 1)
				}
				if test.config != nil {
					test.config(config.TaskConfig)
				}
				r.OK(r.Client.CreateJob(t.Context(), config))
				if time.Sleep(10 * time.Second); test.then != nil {
					test.then(r)
				}
				err := r.read(test.query).err()
				for _, kind := range kinds {
					if errors.Is(err, kind) != errors.Is(test.want, kind) || !strings.Contains(err.Error(), test.says) {
						t.Fatalf("got %v; want %v, with %q", err, test.want, test.says)
					}
				}
			}, auroratest.WithExecutors("compose"))
		})
	}
}

func TestAYoungTaskIsWaitedForAndNotCalledGone(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.OK(r.Client.CreateJob(t.Context(), jobConfig(oneProcess, 1)))
		time.Sleep(200 * time.Millisecond)
		r.write("young\n")
		got := r.read(observer.Query{})
		if got.wantWhole(t, "young\n"); len(got.of(observer.Waiting)) != 1 {
			t.Errorf("waits: %v", got.of(observer.Waiting))
		}
	})
}

func TestOtherInstancesGoOnAndShareOneWait(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(oneProcess, 10)
		for i := range int32(8) {
			r.OK(r.Server.DeleteSandbox(r.task(i).ID))
		}
		r.OK(r.Server.WriteStdout(r.task(8).ID, "run", "eight\n"))
		r.OK(r.Server.WriteStdout(r.task(9).ID, "run", "removed\n"))
		_, err := r.Client.KillInstances(t.Context(), till, 9)
		r.OK(err)
		time.Sleep(time.Second)
		start, got := time.Now(), r.read(observer.Query{})
		if took := time.Since(start); len(got.of(observer.Skipped)) != 8 || got.text(8) != "eight\n" || got.text(9) != "" || took > 8*time.Second {
			t.Errorf("after %v: %v", took, got.events)
		}
	})
}

func TestWholeLines(t *testing.T) {
	output := func(instance int32, text string) observer.Event {
		return observer.Event{Kind: observer.Output, Instance: instance, Data: []byte(text)}
	}
	long := strings.Repeat("€", 30_000)
	var got []string
	for e, err := range observer.WholeLines(func(yield func(observer.Event, error) bool) {
		for _, e := range []observer.Event{
			output(0, "a\nb"), output(1, "x\xe2"), {Kind: observer.Waiting}, output(0, "c\nd"), output(1, "\x82\xac\n"), {Kind: observer.Began},
			output(1, long+"\xe2\x82"), output(1, "\xac"),
		} {
			yield(e, nil)
		}
		yield(observer.Event{}, errors.New("stopped"))
	}) {
		if !utf8.Valid(e.Data) {
			t.Errorf("a character is cut, in %d bytes", len(e.Data))
		}
		if got = append(got, string(e.Data)); e.Kind != observer.Output {
			got[len(got)-1] = string(e.Kind)
		}
		if err != nil {
			got[len(got)-1] = err.Error()
		}
	}
	if want := []string{"a\n", "waiting", "bc\n", "x€\n", "d", "began", long, "€", "stopped"}; !slices.Equal(got, want) {
		t.Errorf("got %.20q, want %.20q", got, want)
	}
}

func TestProcessNamedWithATemplate(t *testing.T) {
	play(t, func(t *testing.T, r *cluster) {
		r.create(`{"task": {"processes": [{"name": "{{thermos.user}}-worker-{{mesos.instance}}"}]}}`, 1)
		r.OK(r.Server.WriteStdout(r.task(0).ID, "shop-worker-0", "hello\n"))
		for _, name := range []string{"", "shop-worker-0", "{{thermos.user}}-worker-{{mesos.instance}}"} {
			got := r.read(observer.Query{Process: name})
			got.wantWhole(t, "hello\n")
			r.Equal("the process", got.of(observer.Began)[0].Process, "shop-worker-0")
		}
	})
}

func TestOutputThatThermosHoldsBackIsToldOf(t *testing.T) {
	play(t, func(_ *testing.T, r *cluster) {
		r.create(`{"task": {"processes": [{"name": "run", "logger": {"destination": "both"}}]}}`, 1)
		r.Fails(r.read(observer.Query{}).of(observer.Began)[0].Reason, nil, "holds output back")
	})
}
